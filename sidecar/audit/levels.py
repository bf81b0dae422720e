"""How much of a request is recorded, and at which points in its life."""

from enum import StrEnum
from typing import Final


class Level(StrEnum):
    NONE = "None"
    METADATA = "Metadata"
    REQUEST = "Request"
    REQUEST_RESPONSE = "RequestResponse"


class Stage(StrEnum):
    REQUEST_RECEIVED = "RequestReceived"
    RESPONSE_STARTED = "ResponseStarted"
    RESPONSE_COMPLETE = "ResponseComplete"
    PANIC = "Panic"


FINAL_STAGES: Final = frozenset({Stage.RESPONSE_COMPLETE, Stage.PANIC})
