"""The table of contents of a closed file, as it is stored in MessagePack."""

from typing import Annotated

from msgspec import Meta, Struct

# With a negative one, any other could be larger than the file although their sum fits it.
_Count = Annotated[int, Meta(ge=0)]


class Block(Struct, array_like=True, gc=False):
    """One zstd frame of whole lines."""

    packed_bytes: _Count
    lines: _Count
    earliest: float  # of its events' stageTimestamps, in seconds since 1970
    latest: float


class Bucket(Struct, array_like=True, gc=False):
    packed_bytes: _Count
    crc: int


class Contents(Struct, array_like=True):
    blocks: list[Block]
    buckets: list[Bucket]
