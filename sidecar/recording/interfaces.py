"""What a request and its record know of each other."""

from collections.abc import Callable
from typing import Protocol

from sidecar.http.responses import ResponseHead


class BodyFlow(Protocol):
    """What a capture can ask of the request whose bodies it copies."""

    def waits_for_caller(self) -> bool:
        """Whether it is the caller, and not the server or the sidecar, that the request is waiting for."""

    def resume(self) -> None:
        """Goes on reading a body that was held back."""

    def evict(self) -> None:
        """Drops the caller. An unfinished upload is cancelled, and a response is read to its end."""


class Audit(Protocol):
    """The record of one request. RequestAudit is the implementation, and describes the methods."""

    def add_request_body(self, piece: bytes, flow: BodyFlow) -> bool: ...
    def begin_response(self, head: ResponseHead) -> None: ...
    def add_response_body(self, piece: bytes, flow: BodyFlow) -> bool: ...
    def end(
        self, request_whole: bool, response_whole: bool, incomplete: str, stored: Callable[[], None]
    ) -> bool: ...
    def panic(self) -> None: ...
