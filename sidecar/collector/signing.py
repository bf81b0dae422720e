"""The digests on disk, and the key that signs the next. Every method blocks on the disk."""

import logging
import os
from pathlib import Path
from typing import Final

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sidecar.collector.closing import FILE_MODE
from sidecar.support.files import ensure_file
from sidecar.trail import digests
from sidecar.trail.digests import Anchor, Digest

log: Final = logging.getLogger(__name__)

# Version 1 is the 32 bytes of an Ed25519 key. The name ends in the number of the digest that it will sign.
_KEY_FILE: Final = ".digest-key-v1-"


class Signer:
    """Goes on from `newest`, which is None in a new store."""

    def __init__(self, directory: Path, key_dir: Path, newest: Digest | None, anchor: Anchor) -> None:
        self._directory, self._key_dir = directory, key_dir
        (directory / digests.DIRECTORY).mkdir(0o750, exist_ok=True)
        key_dir.mkdir(0o700, parents=True, exist_ok=True)
        names = (path.relative_to(directory).as_posix() for path in (directory / digests.DIRECTORY).iterdir())
        self.number = max(map(digests.digest_number, names), default=0) + 1  # of the next digest
        self._newest = newest
        self._key = self._stored_key() or self._new_key(self.number)
        self.anchor = anchor if newest else Anchor(self.key)
        self.has_lost_key = bool(newest and newest.next_key != self.key)
        if self.has_lost_key:
            log.error("the key for the next digest is not in %s, so a new one signs it", key_dir)

    @property
    def key(self) -> str:
        return digests.public_text(self._key)

    def read_draft(self) -> Digest | None:
        """None unless it is genuine. After a kill it may be the draft that became the newest digest."""
        try:
            draft = digests.parse((self._directory / digests.DRAFT).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        signers = [(self.number, self.key)]
        if self._newest:
            signers += (self._newest.number, self._newest.key), (self.number, self._newest.next_key)
        return draft if draft.progress and (draft.number, draft.key) in signers else None

    def sign_draft(self, draft: Digest) -> bytes:
        return digests.sign(draft, self._key)

    def write_draft(self, signed: bytes) -> None:
        _write(self._directory / digests.DRAFT, signed, FILE_MODE)

    def write_digest(self, digest: Digest) -> int:
        """Moves on to a new key, and returns the digest's size. Call `erase_old_keys` next."""
        next_key = self._new_key(self.number + 1)
        digest.next_key = digests.public_text(next_key)
        stored = digests.sign(digest, self._key)
        _write(self._directory / digests.digest_name(self.number), stored, FILE_MODE)
        self.number, self._key, self._newest = self.number + 1, next_key, digest
        self.anchor = Anchor(self.anchor.first_key, digests.hash_of(stored))
        return len(stored)

    def erase_old_keys(self) -> None:
        for path in self._key_dir.glob(f"{_KEY_FILE}*"):
            if path != self._key_path(self.number):
                # Overwritten first, since the blocks of a deleted file can still be read from the device.
                with path.open("r+b", buffering=0) as file:
                    file.write(bytes(32))
                    os.fsync(file.fileno())
                path.unlink()

    def _key_path(self, number: int) -> Path:
        return self._key_dir / f"{_KEY_FILE}{number}"

    def _stored_key(self) -> Ed25519PrivateKey | None:
        try:
            return Ed25519PrivateKey.from_private_bytes(self._key_path(self.number).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _new_key(self, number: int) -> Ed25519PrivateKey:
        key = Ed25519PrivateKey.generate()
        _write(self._key_path(number), key.private_bytes_raw(), 0o600)
        return key


def sync_directory(path: Path) -> None:
    directory = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _write(path: Path, content: bytes, mode: int) -> None:
    ensure_file(path, content, mode)
    sync_directory(path.parent)
