"""The CPU time that decoding may take in one place, and the ways in which it ends early.

A call into a C library cannot be interrupted, so each step is paid for beforehand, at a rough price.
"""

import math
from enum import IntEnum, auto
from typing import Final

# Nanoseconds for each byte.
SKIMMING: Final = 1  # JSON that is checked or split but not decoded, and gzip
EXPANDING: Final = 10  # what YAML aliases may add
SEARCHING: Final = 10  # JSON with a clue to a secret, which is scanned once at each of its upper levels
DECODING: Final = 50  # JSON that becomes Python objects, which are then walked
CONVERTING: Final = 250  # any other encoding
# Nanoseconds for each value, since dense text costs more than its length suggests.
PER_VALUE: Final = 1000


class Cause(IntEnum):
    INVALID = auto()  # not an API object at all, so the server did not read one from it either
    TOO_LARGE = auto()  # for the limit that it was read with
    OUT_OF_MEMORY = auto()  # a decoder with more might succeed
    OTHER = auto()


class Problem:
    """Why a body is left out of an event. Code goes by the `cause`, and the event says the `text`."""

    def __init__(self, text: str = "", cause: Cause = Cause.OTHER) -> None:  # pickling needs the defaults
        self.text = text
        self.cause = cause


class Unreadable(Exception):
    """The body is left out. The text goes into the event, so it never quotes the body."""

    def __init__(self, text: str, cause: Cause = Cause.OTHER) -> None:
        super().__init__(text)
        self.problem = Problem(text, cause)


class OverBudget(Exception):
    """The job must start again in a decoder process that has more time."""


class CpuBudget:
    """The time that is left for one request's bodies.

    Running out raises OverBudget. If no decoder can take over, give an `omission_reason`: running out then
    raises Unreadable, and costs only the body in hand.
    """

    def __init__(self, nanoseconds: float = math.inf, omission_reason: str = "") -> None:
        self._left = nanoseconds
        self._omission_reason = omission_reason

    def spend(self, nanoseconds: int) -> None:
        if nanoseconds > self._left:
            raise Unreadable(self._omission_reason) if self._omission_reason else OverBudget()
        self._left -= nanoseconds


def count_values(text: bytes) -> int:
    """About how many values JSON or YAML has."""
    return len(text) - len(text.translate(None, b",\n[{"))
