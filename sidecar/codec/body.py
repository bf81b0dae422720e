"""A body before it is decoded."""

from typing import Final

# Holds on the wire and again after unpacking.
MAX_BODY_BYTES: Final = 20 << 20
# How much of a larger body is kept, to name the object from.
BEGINNING_BYTES: Final = 64 << 10


class Body:
    """A body as it was on the wire, with its raw header values (empty if absent)."""

    def __init__(
        self, data: bytes = b"", content_type: bytes = b"", content_encoding: bytes = b"", cut: bool = False
    ) -> None:
        self.data = data
        self.content_type = content_type
        self.content_encoding = content_encoding
        self.cut = cut  # `data` is only the beginning
