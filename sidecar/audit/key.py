"""The audit key: an Ed25519 key that signs checkpoints, and the key of fingerprints that goes with it."""

import hashlib
import hmac
import logging
from pathlib import Path
from typing import Final

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from sidecar.support.errors import ConfigError
from sidecar.support.files import ensure_file

log: Final = logging.getLogger(__name__)

# Version 1 is an unencrypted PKCS #8 key in PEM.
POD_KEY_FILE: Final = "audit-key-v1.pem"


class AuditKey:
    def __init__(self, private_key: Ed25519PrivateKey, is_given: bool = False) -> None:
        self.private_key, self._is_given = private_key, is_given
        self.public_key = private_key.public_key()
        self.id = key_id(self.public_key)
        self.fingerprint_key = hmac.digest(
            private_key.private_bytes_raw(), b"audit-sidecar fingerprints v1", "sha256"
        )
        self.fingerprint_key_id = self.id

    def share_fingerprint_key(self, key: bytes) -> None:
        """Takes the key that the collector gives to all pods of a server, unless the operator gave one."""
        if not self._is_given and key != self.fingerprint_key:
            self.fingerprint_key, self.fingerprint_key_id = key, hashlib.sha256(key).hexdigest()[:16]
            log.info("fingerprint key %s, from the collector", self.fingerprint_key_id)


def key_id(public_key: Ed25519PublicKey) -> str:
    """A short public name for a key, by which readers of a log tell two keys apart."""
    return hashlib.sha256(public_key.public_bytes_raw()).hexdigest()[:16]


def load_audit_key(key_file: Path | None, own_dir: Path) -> AuditKey:
    """The key that --audit-key-file names, or else the one that is kept in `own_dir` across restarts."""
    try:
        given = _given_key(key_file) if key_file else None
    except (OSError, ValueError) as error:
        raise ConfigError(f"--audit-key-file: {error}") from None
    try:
        key = AuditKey(given or _pod_key(own_dir / POD_KEY_FILE), is_given=bool(given))
    except OSError as error:
        raise ConfigError(f"cannot keep the audit key in {own_dir}: {error}") from None
    log.info("audit key %s, %s", key.id, f"from {key_file}" if given else "made for this pod")
    return key


def _given_key(path: Path) -> Ed25519PrivateKey | None:
    """A directory is the mount of an optional Secret, which is empty if there is no such Secret."""
    if not path.is_dir():
        return _read_key(path)
    # The kubelet's own entries begin with two dots.
    entries = [entry for entry in path.iterdir() if not entry.name.startswith("..")]
    return key_among({each.name: each.read_bytes() if each.is_file() else b"" for each in entries}, str(path))


def key_among(files: dict[str, bytes], source: str) -> Ed25519PrivateKey | None:
    """The one key in a Secret's files, or None if it has no files. Raises ValueError."""
    if not files:
        return None
    names = [name for name, content in files.items() if b"PRIVATE KEY-----" in content]
    if len(names) != 1:
        raise ValueError(f"{source} must be empty or hold one private key in PEM, and it holds {len(names)}")
    return _parse_key(files[names[0]], f"{source}/{names[0]}")


def _pod_key(path: Path) -> Ed25519PrivateKey:
    if path.exists():
        try:
            return _read_key(path)
        except ValueError:
            log.warning("%s is damaged; making a new audit key", path)
    key = Ed25519PrivateKey.generate()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    ensure_file(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), 0o600)
    return key


def _read_key(path: Path) -> Ed25519PrivateKey:
    return _parse_key(path.read_bytes(), str(path))


def _parse_key(pem: bytes, source: str) -> Ed25519PrivateKey:
    try:
        key = load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError(
            f"{source} is not an unencrypted Ed25519 private key in PEM;"
            " `openssl genpkey -algorithm ed25519` makes one"
        )
    return key
