"""The escrow: what an event has lost to redaction, encrypted to a key whose private half is kept elsewhere.

Version 1 of the annotation is `v1:KEY-ID:BASE64`. The last part is one HPKE message (RFC 9180, base mode,
X25519, HKDF-SHA256, AES-256-GCM) that holds a JSON list of pairs: a path from the top of the event, and the
JSON text of the value that stood there.
"""

import base64
import hashlib
from pathlib import Path
from typing import Any, Final

import msgspec
from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from msgspec import Raw

from sidecar.support.errors import ConfigError

# A path, and the JSON text that belongs there. As text it can nest deeper than a parser would follow.
Original = tuple[list[str | int], str]

_VERSION: Final = "v1"
_SUITE: Final = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_INFO: Final = b"audit-sidecar escrow v1"
# The plaintext is padded to a multiple of this, so that its length does not give away a password's.
_BLOCK: Final = 256
_HOW_TO_MAKE: Final = (
    "`openssl genpkey -algorithm x25519 -out escrow.pem` makes a private key,"
    " and `openssl pkey -in escrow.pem -pubout` prints its public half"
)

_decode_container: Final[Any] = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


class EscrowError(Exception):
    """An annotation cannot be opened. The message says why."""


def parse_public_key(pem: bytes, source: str) -> bytes:
    """The key's 32 bytes, which unlike a key object can be sent to a decoder process. Raises ConfigError."""
    if b"PRIVATE KEY" in pem:
        raise ConfigError(f"{source} holds a private key, which must stay out of the cluster; {_HOW_TO_MAKE}")
    try:
        key = load_pem_public_key(pem)
        if isinstance(key, X25519PublicKey):
            X25519PrivateKey.generate().exchange(key)  # fails for a key to which nothing can be encrypted
            return key.public_bytes_raw()
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise ConfigError(f"{source} is not an X25519 public key in PEM; {_HOW_TO_MAKE}")


def load_public_key(path: Path) -> bytes:
    """Raises ConfigError."""
    return parse_public_key(_read(path), str(path))


def load_private_key(path: Path) -> X25519PrivateKey:
    """Raises ConfigError."""
    try:
        key = load_pem_private_key(_read(path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, X25519PrivateKey):
        raise ConfigError(f"{path} is not an unencrypted X25519 private key in PEM")
    return key


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the escrow key: {error}") from None


def key_id(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()[:16]


def differences(path: list[str | int], original: bytes, recorded: bytes) -> list[Original]:
    """The smallest values of the JSON text `original` that `recorded` does not have in their place."""
    found: list[Original] = []
    pending = [(path, Raw(original), Raw(recorded))]
    while pending:
        path, before, after = pending.pop()
        if before == after:
            continue
        old, new = _children(before), _children(after)
        if old and old.keys() == new.keys():
            pending += [([*path, step], old[step], new[step]) for step in old if old[step] != new[step]]
        else:
            found.append((path, bytes(before).decode()))
    return found


def seal(originals: list[Original], public_key: bytes) -> str:
    """The value of the annotation."""
    plain = msgspec.json.encode(originals)
    plain += b" " * (-len(plain) % _BLOCK)
    sealed = _SUITE.encrypt(plain, X25519PublicKey.from_public_bytes(public_key), _INFO)
    return f"{_VERSION}:{key_id(public_key)}:{base64.b64encode(sealed).decode()}"


def restore(fields: dict[str, bytes], annotation: str, key: X25519PrivateKey) -> dict[str, bytes]:
    """`fields` of an event, such as requestObject, as JSON text with their hidden values back in place.

    A field that was sealed whole, such as requestURI, is added. Raises EscrowError.
    """
    originals = _unseal(annotation, key)
    restored = dict(fields)
    try:
        for name, inside in _by_first_step(originals).items():
            if text := _put_back(fields.get(str(name), b""), inside):
                restored[str(name)] = text
    except (ValueError, RecursionError):
        raise EscrowError("the escrow does not fit its event") from None
    return restored


def _unseal(annotation: str, key: X25519PrivateKey) -> list[Original]:
    version, _, rest = annotation.partition(":")
    sealed_to, _, sealed = rest.partition(":")
    if version != _VERSION:
        raise EscrowError("the escrow has a format that this release does not know")
    if sealed_to != key_id(key.public_key().public_bytes_raw()):
        raise EscrowError(f"the escrow is for another key, {sealed_to[:16]!r}")
    try:
        return msgspec.json.decode(_SUITE.decrypt(base64.b64decode(sealed), key, _INFO), type=list[Original])
    except (InvalidTag, ValueError):
        raise EscrowError("the escrow is damaged") from None


def _put_back(text: bytes, originals: list[Original]) -> bytes:
    """A value whose place is gone, as after truncation, is left out."""
    if not originals[0][0]:
        return originals[0][1].encode()
    children = _children(Raw(text))
    if not children:
        return text
    for step, inside in _by_first_step(originals).items():
        if step in children:
            children[step] = Raw(_put_back(bytes(children[step]), inside))
    return msgspec.json.encode(children if text.startswith(b"{") else list(children.values()))


def _by_first_step(originals: list[Original]) -> dict[str | int, list[Original]]:
    groups: dict[str | int, list[Original]] = {}
    for path, text in originals:
        if path:
            groups.setdefault(path[0], []).append((path[1:], text))
    return groups


def _children(value: Raw) -> dict[str | int, Raw]:
    """An object's members or an array's elements, undecoded. Anything else has none."""
    if bytes(memoryview(value)[:1]) not in (b"{", b"["):
        return {}
    children = _decode_container(value)
    return children if isinstance(children, dict) else dict(enumerate(children))
