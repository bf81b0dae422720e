"""The collector's signed digests, version 1, as they are stored. No I/O.

A digest says what happened in the store since the digest before, which it names by its hash. It also names
the key that must sign the next. The key that signed it is then erased, so nobody can sign it anew.

Between two digests there is a draft of the next. The draft is replaced every few seconds, covers the open
file too, and is all the state that the collector needs after a kill.

A file holds `{"digest":BODY,"signature":"BASE64"}` and a newline. The Ed25519 signature is of
`audit-sidecar digest v1 BODY`. Hashes are SHA-256 in hex, keys are raw in base64, and times are in seconds
since 1970.
"""

import base64
import hashlib
import math
import re
from collections import deque
from enum import StrEnum
from typing import Annotated, Final, Literal, NamedTuple

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Meta, Struct

from sidecar.audit.chain import is_signature
from sidecar.trail.verdict import Gap, Time

DIRECTORY: Final = "digests"
DRAFT: Final = f"{DIRECTORY}/latest.json"
DIGEST_SECONDS: Final = 3600.0

_RECENT_DIGESTS: Final = 12
_SIGNED_PREFIX: Final = b"audit-sidecar digest v1 "
_STORED: Final = re.compile(rb'\{"digest":(.*),"signature":"([A-Za-z0-9+/=]{88})"\}\n')
_NAME: Final = re.compile(rf"{DIRECTORY}/([0-9]{{8}})\.json")

_FileSize = Annotated[int, Meta(ge=0, le=2**40)]


class _Model(Struct, omit_defaults=True, rename="camel"):
    pass


class _Value(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class Series(StrEnum):
    """The kinds of closed files. Each value begins the names of its files."""

    CHANGES = "audit"  # and the sidecars' own events
    READS = "reads"  # and refusals, dry runs and checkpoints
    EXCESS = "user"  # one user's changes past their share
    METADATA = "metadata"  # what is left of a deleted EXCESS file


class Limits(_Value, tag="limits", frozen=True):
    room: int  # in bytes, for the closed files and the digests
    days: int = 0  # 0 is no limit


class Closed(_Value, tag="closed", frozen=True):
    name: str
    series: Series
    time: Time
    size: _FileSize
    sha256: str
    events: int
    first: Time  # the earliest and the latest of its events' times
    last: Time
    user: str = ""
    inherited_from: str = ""  # the file in which a release without digests had kept these events


class Deleted(_Value, tag="deleted", frozen=True):
    name: str
    time: Time
    reason: Literal["age", "room"]


Step = Limits | Closed | Deleted


class Sender(_Value, frozen=True):
    """Who sent a batch, as their credential names them."""

    name: str  # a service account's username, or the name in a certificate
    pod: str = ""  # as NAMESPACE/NAME
    pod_uid: str = ""


Position = tuple[int, int]  # a run, and a line's number in it


class Part(_Model):
    """A stretch of a chain that has arrived without a hole."""

    first: Position
    last: Position
    last_digest: str
    start: Time
    end: Time
    due: Time  # when a hole before it stops being a delay, by the collector's clock
    follows: list[tuple[Position, str]] = []  # each line that may stand before it, with that line's digest
    is_head: bool = False  # nothing before it is wanted
    last_kind: str = ""  # of its last line, if that is one of the sidecar's own events


class Chain(_Model):
    """How far one pod's chain has arrived."""

    id: str
    pod: str
    parts: list[Part]
    repeated: Part | None = None  # lines at used places, until they prove to be those that were there
    sender: Sender | None = None  # unknown if a kill came before the first draft that had it
    key: str = ""  # empty for release 0.2.0
    key_run: int = 0
    sealed_at: Time = 0  # the time of its latest own event
    heard_at: Time = 0  # by the collector's clock, as `due` is
    due: Time | None = None  # when its silence becomes a gap; None once that gap is final


class Move(_Model):
    """What is done in the folder between two drafts. A kill may leave any part of it undone."""

    names: list[str]  # of the closed files that are put in place or deleted
    source: str = ""  # the plain file that they are made of, which is removed last
    rotates: bool = False  # first of all, the open file is renamed to `source`


class Progress(_Model):
    """What only a draft says."""

    open_file: str
    size: _FileSize
    sha256: str
    events: int
    stopped: bool = False  # the collector has ended, so the file cannot be any longer
    move: Move | None = None


class Digest(_Model, kw_only=True):
    version: Literal[1]
    number: int  # from 1
    previous: str
    time: Annotated[float, Meta(ge=0, le=2e11)]
    key: str
    next_key: str = ""  # empty in a draft
    complete_until: Time  # each sender was heard up to here, or has a gap
    steps: list[Step] = []  # in the order in which they happened
    gaps: list[Gap] = []  # that have become final
    open_gaps: list[Gap] = []  # that may yet be filled; only the newest digest's count
    chains: list[Chain] = []  # those that were heard since the digest before; in a draft, all
    inherited: list[str] = []  # files of an earlier release that wait to be closed
    uncovered: str = ""  # another log in the same folder
    progress: Progress | None = None


class Anchor(NamedTuple):
    """What is kept away from the store, to tell it from a store that was made anew or cut short."""

    first_key: str
    digest: str = ""  # the hash of any one digest

    def __str__(self) -> str:
        return f"{self.first_key}:{self.digest}"


class Cutoff:
    """The time before which nothing can be added to a store: twelve digests and twelve hours ago.

    An honest event is that late only if its node had no network for half a day. The collector's clock may be
    set back as far as this, so one that has jumped ahead can return, but the cutoff never goes back.
    """

    def __init__(self) -> None:
        self.time = -math.inf
        self._recent: deque[float] = deque(maxlen=_RECENT_DIGESTS)

    def add(self, digest: Digest) -> None:
        self._recent.append(digest.time)
        if len(self._recent) == _RECENT_DIGESTS:
            self.time = max(self.time, min(*self._recent, digest.time - _RECENT_DIGESTS * DIGEST_SECONDS))


_decode_digest: Final = msgspec.json.Decoder(Digest).decode


def parse_anchor(text: str) -> Anchor:
    found = re.fullmatch("([A-Za-z0-9+/]{43}=)(?::([0-9a-f]{64})?)?", text.strip())
    if not found:
        raise ValueError("an anchor is a public key in base64, and may go on with a colon and a SHA-256")
    return Anchor(found[1], found[2] or "")


def digest_name(number: int) -> str:
    return f"{DIRECTORY}/{number:08d}.json"


def digest_number(name: str) -> int:
    """0 if the file is not a digest."""
    found = _NAME.fullmatch(name)
    return int(found[1]) if found else 0


def hash_of(stored: bytes) -> str:
    return hashlib.sha256(stored).hexdigest()


def public_text(key: Ed25519PrivateKey) -> str:
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def sign(digest: Digest, key: Ed25519PrivateKey) -> bytes:
    body = msgspec.json.encode(digest)
    return b'{"digest":%b,"signature":"%b"}\n' % (body, base64.b64encode(key.sign(_SIGNED_PREFIX + body)))


def parse(stored: bytes) -> Digest:
    """Raises ValueError unless the key that the digest names has signed it. Whose key is for the caller."""
    found = _STORED.fullmatch(stored)
    if not found:
        raise ValueError("it is not a signed digest")
    try:
        digest = _decode_digest(found[1])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a digest of version 1: {error}") from None
    if not is_signature(found[2].decode(), _SIGNED_PREFIX + found[1], digest.key):
        raise ValueError("its signature is not valid")
    return digest
