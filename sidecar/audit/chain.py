"""The hash chain: how it stands in a line, and the writer that links lines.

Version 1 is permanent. The log and the webhook each have a chain, because they may get different forms of an
event. A run is what one process wrote, and a digest is the SHA-256 of a line with its newline, in hex. These
annotations, under `audit-sidecar/`, make the chain:

    chain       The link `1:CHAIN:RUN:NUMBER:DIGEST`, always last. The digest is that of the line before, or
                zeros for a run's first.
    seal        On own events, `KEY-ID:DIGEST:SIGNATURE`. The digest is that of the line without this
                annotation. The Ed25519 signature, in base64, is of `audit-sidecar chain v1 DIGEST`.
    public-key  On own events since release 0.3.0, the key of that signature, raw in base64.
    continues   On a start event, the link that the last run's next line would have had. After a kill during a
                write, each possible one.
    replaced    For each line that a receiver refused, `LINK/DIGEST/DIGEST`: its own digest, and that of the
                smaller form if one was accepted.
"""

import base64
import hashlib
import os
import re
from pathlib import Path
from typing import Final

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from sidecar.audit.annotations import CHAIN, SEAL
from sidecar.audit.key import AuditKey, key_id
from sidecar.support.files import MappedFile

VERSION: Final = 1
NO_DIGEST: Final = "0" * 64  # what the first line of a run has for its predecessor
# A sidecar writes an own event at least this often, so that a longer silence means that it is gone.
IDLE_CHECKPOINT_SECONDS: Final = 120.0

_END: Final = b"}}\n"  # annotations are an event's last field
_LINK_OPENING: Final = b',"%b":"' % CHAIN.encode()
_LINK_CLOSING: Final = b'"' + _END
_SEAL: Final = re.compile(r"[0-9a-f]{16}:([0-9a-f]{64}):([A-Za-z0-9+/]{86}==)")
_LINK: Final = re.compile(rf"{VERSION}:([\w-]{{1,64}}):([0-9]{{1,15}}):([0-9]{{1,15}}):([0-9a-f]{{64}})")

# The writer's file has a header and two slots. One is in force while the other is rewritten, so a kill
# tears nothing.
_SLOT_IN_FORCE: Final = 0  # one byte
_UNREPORTED: Final = slice(8, 16)  # little-endian
_RUN: Final = slice(16, 128)  # the first link of the latest run, padded with zeros
_HEADER_BYTES: Final = 128
_SLOT_BYTES: Final = 8128


class Link:
    """A line's place: its chain, the run of the sidecar, its number in that run, and the line before it."""

    def __init__(self, chain: str, run: int, number: int, previous_digest: str) -> None:
        self.chain, self.run, self.number, self.previous_digest = chain, run, number, previous_digest


def parse_link(text: str) -> Link | None:
    found = _LINK.fullmatch(text)
    return Link(found[1], int(found[2]), int(found[3]), found[4]) if found else None


class Replacement:
    """What the sidecar says of a line that its receiver refused. A smaller form may have been accepted."""

    def __init__(self, link: Link, line_digest: str, substitute_digest: str) -> None:
        self.link, self.digest, self.substitute_digest = link, line_digest, substitute_digest


def parse_replacements(annotation: str) -> list[Replacement]:
    replacements = []
    for each in annotation.split():
        text, line_digest, substitute_digest = [*each.split("/"), "", ""][:3]
        if link := parse_link(text):
            replacements.append(Replacement(link, line_digest[:64], substitute_digest))
    return replacements


def digest(line: bytes) -> str:
    """The SHA-256 of a line with its newline."""
    return hashlib.sha256(line).hexdigest()


def with_link(line: bytes, link: bytes) -> bytes:
    """The line, which must have annotations, with the link as the last of them."""
    return b"".join((memoryview(line)[: -len(_END)], _LINK_OPENING, link, _LINK_CLOSING))


def link_of(line: bytes) -> str:
    """The link that `with_link` put in the line, or an empty string."""
    start = line.rfind(_LINK_OPENING, -300)
    found = start >= 0 and line.endswith(_LINK_CLOSING)
    return line[start + len(_LINK_OPENING) : -len(_LINK_CLOSING)].decode(errors="replace") if found else ""


def with_seal_and_link(line: bytes, link: bytes, key: AuditKey) -> bytes:
    """As `with_link`, and signed. The signature covers the link, and so every line before this one."""
    unsealed = digest(with_link(line, link))
    signature = base64.b64encode(key.private_key.sign(signed_message(unsealed))).decode()
    return with_link(line[: -len(_END)] + _seal_member(f"{key.id}:{unsealed}:{signature}") + _END, link)


def is_sealed(line: bytes, seal: str, public_key: str) -> bool:
    """Whether the seal is the line's own. Its signature is checked unless `public_key` is empty."""
    found = _SEAL.fullmatch(seal)
    if not found or digest(line.replace(_seal_member(seal), b"", 1)) != found[1]:
        return False
    if not public_key:
        return True
    signed = is_signature(found[2], signed_message(found[1]), public_key)
    return signed and seal.startswith(key_id(_decode_key(public_key)))


def is_signature(signature: str, message: bytes, public_key: str) -> bool:
    """Both are in base64. Nothing covers a last signature's text, so only its one right spelling counts."""
    try:
        raw = base64.b64decode(signature)
        _decode_key(public_key).verify(raw, message)
    except (ValueError, InvalidSignature):
        return False
    return base64.b64encode(raw).decode() == signature


def _decode_key(text: str) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(base64.b64decode(text, validate=True))


def signed_message(unsealed_digest: str) -> bytes:
    return f"audit-sidecar chain v{VERSION} {unsealed_digest}".encode()


def _seal_member(seal: str) -> bytes:
    return f',"{SEAL}":"{seal}"'.encode()


class ChainWriter:
    """Links lines as they are stored, so a line that cannot be stored leaves no gap.

    A run that is killed cannot write its end, so the file keeps it for the next run to publish: the link that
    the next line would get. During a write there are several possible ends, one for each line in it.
    """

    def __init__(self, path: Path, backend: str, key: AuditKey) -> None:
        self._key = key
        self._file = MappedFile(path, _HEADER_BYTES + 2 * _SLOT_BYTES)
        self._memory = self._file.memory
        latest = parse_link(self._memory[_RUN].rstrip(b"\0").decode(errors="replace"))
        chain, run = (latest.chain, latest.run + 1) if latest else (f"{os.urandom(8).hex()}-{backend}", 1)
        self._prefix = f"{VERSION}:{chain}:{run}:"
        self._number = 1
        self._link = f"{self._prefix}1:{NO_DIGEST}".encode()
        self._memory[_RUN] = self._link.ljust(_RUN.stop - _RUN.start, b"\0")
        self._slot = self._memory[_SLOT_IN_FORCE] & 1
        start = _HEADER_BYTES + self._slot * _SLOT_BYTES
        # Until this run has stored a line, the chain still ends where the run before left it.
        self._ends = self._memory[start : start + _SLOT_BYTES].partition(b"\0")[0] if latest else b""
        self.inherited_ends = self._ends.decode(errors="replace").strip()
        self._ahead: list[bytes] = []  # for each line that is linked but not stored, the link after it

    def link(self, line: bytes, sealed: bool) -> bytes:
        link = self._ahead[-1] if self._ahead else self._link
        line = with_seal_and_link(line, link, self._key) if sealed else with_link(line, link)
        self._ahead.append(f"{self._prefix}{self._number + len(self._ahead) + 1}:{digest(line)}".encode())
        return line

    def before_storing(self) -> None:
        self._save(b" ".join([self._ends, *self._ahead])[: _SLOT_BYTES - 1])

    def stored(self, count: int) -> None:
        self._ends = self._link = self._ahead[count - 1]
        self._number += count
        del self._ahead[:count]
        if self._ahead:
            self.before_storing()
        else:
            self._save(self._ends)

    def abandon(self) -> None:
        """Takes back the lines that were linked and not stored."""
        self._ahead.clear()
        self._save(self._ends)

    def unreported_losses(self) -> int:
        """How many lost events the chain has yet to mention. The event loop keeps this, not the writer."""
        return int.from_bytes(self._memory[_UNREPORTED], "little")

    def add_unreported_losses(self, events: int) -> None:
        self._memory[_UNREPORTED] = max(self.unreported_losses() + events, 0).to_bytes(8, "little")

    def close(self) -> None:
        self._file.close()

    def _save(self, ends: bytes) -> None:
        self._slot ^= 1
        start = _HEADER_BYTES + self._slot * _SLOT_BYTES
        self._memory[start : start + len(ends) + 1] = ends + b"\0"
        self._memory[_SLOT_IN_FORCE] = self._slot
