"""The keys with which sidecars make fingerprints: one for all pods of a service account.

Whoever has such a key and the log can test guesses at a secret. So the keys derive from one that is kept in
--pki-dir, apart from the log, and each goes only to its own service account.
"""

import hmac
import logging
import os
from pathlib import Path
from typing import Final

from sidecar.net.reactor import Reactor
from sidecar.support.files import ensure_file
from sidecar.support.threads import in_thread

log: Final = logging.getLogger(__name__)

_FILE: Final = "fingerprint-key-v1"  # the root key's bytes, and nothing else
_KEY_BYTES: Final = 32


class FingerprintKeys:
    """The collector makes the root key. Its standby is given it, and has none before that."""

    def __init__(self, directory: Path, make: bool) -> None:
        self._path = directory / _FILE
        self.root = self._path.read_bytes() if self._path.exists() else b""
        if make and len(self.root) != _KEY_BYTES:
            self.root = os.urandom(_KEY_BYTES)
            ensure_file(self._path, self.root, 0o600)

    def adopt(self, reactor: Reactor, root: bytes) -> None:
        if root != self.root:
            self.root = root
            saved = in_thread(reactor, lambda: ensure_file(self._path, root, 0o600))
            saved.addErrback(lambda failure: log.warning("cannot save %s: %s", self._path, failure.value))

    def key_of(self, account: str) -> bytes:
        return self.root and hmac.digest(self.root, account.encode(), "sha256")
