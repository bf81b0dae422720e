"""What the API relay changes: the front proxy that the authentication ConfigMap names."""

import base64
import re
from typing import Final

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec import Raw

from sidecar.audit.request_info import RequestInfo
from sidecar.authn.configmap import NAME, NAMESPACE
from sidecar.support.patterns import compile_pattern
from sidecar.tls.pod_pki import SIDECAR_NAME

MAX_DOCUMENT_BYTES: Final = 32 << 20  # one object, or one event of a watch

_NAME: Final = NAME.encode()
_METADATA_BEGINS: Final = (b'"metadata":{', b'"metadata": {')
_STRING_TEXT: Final = rb'(?:[^"\\]++|\\.)*+'
_rest_of_string: Final = compile_pattern(_STRING_TEXT, re.DOTALL).match
_to_next_bracket: Final = compile_pattern(rb'(?:[^]["{}]++|"%b")*+' % _STRING_TEXT, re.DOTALL).match
_decode_array: Final = msgspec.json.Decoder(list[Raw] | None).decode
_decode_object: Final = msgspec.json.Decoder(dict[str, Raw]).decode


def may_return_configmap(info: RequestInfo) -> bool:
    """Whether the response to this request can hold the authentication ConfigMap."""
    if info.resource != "configmaps" or info.api_group or info.namespace not in ("", NAMESPACE):
        return False
    return info.name == NAME or (not info.name and info.verb in ("list", "watch"))


def as_json(accept: bytes) -> bytes:
    """`accept` with JSON for every encoding. Kubernetes' clients decode whichever one the response names."""
    clauses = [clause.partition(b";") for clause in accept.split(b",")]
    return b",".join([b"application/json" + semicolon + options for _, semicolon, options in clauses])


def trusting_the_sidecar(pod_ca: x509.Certificate) -> dict[str, str]:
    """The keys of the ConfigMap that make a server believe the sidecar's headers, and nobody else's."""
    return {
        "requestheader-client-ca-file": pod_ca.public_bytes(Encoding.PEM).decode(),
        "requestheader-allowed-names": f'["{SIDECAR_NAME}"]',
        "requestheader-username-headers": '["X-Remote-User"]',
        "requestheader-uid-headers": '["X-Remote-Uid"]',
        "requestheader-group-headers": '["X-Remote-Group"]',
        "requestheader-extra-headers-prefix": '["X-Remote-Extra-"]',
    }


class ConfigMapRewriter:
    """Rewrites one JSON response as it arrives. What it cannot read raises ValueError.

    It holds at most one object: an element of a list's or Table's array, or else a whole top-level object,
    of which a watch has many. A ConfigMap has no array at its top level, so one shows that this is a list.
    """

    def __init__(self, replacements: dict[str, str], is_watch: bool) -> None:
        self._replacements = replacements
        self.is_watch = is_watch
        self._held = bytearray()
        self._scanned = 0
        self._depth = 0
        self._in_string = False
        self._in_list = False
        self._in_metadata = False  # of a list's item
        self._is_passing = False  # the rest of an item whose metadata shows it to be another ConfigMap

    def held_bytes(self) -> int:
        return len(self._held)

    def feed(self, piece: bytes, last: bool) -> bytes:
        """What can be passed on now."""
        self._held += piece
        output: list[bytes] = []
        while bracket := self._next_bracket():
            self._depth += 1 if bracket in b"[{" else -1
            output.append(self._in_list_at(bracket) if self._in_list else self._outside_list_at(bracket))
        if self._is_passing:
            output.append(self._take(self._scanned))
        if len(self._held) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        if last and self._depth:
            raise ValueError("it is truncated")
        if self._depth == 0:
            output.append(self._take_blanks(self._scanned))
        return b"".join(output)

    def _outside_list_at(self, bracket: bytes) -> bytes:
        if bracket == b"{" and self._depth == 1:
            return self._take_blanks(self._scanned - 1)
        if self._depth == 0:
            return bytes(self._rewrite(Raw(self._take(self._scanned))))
        self._in_list = bracket == b"[" and self._depth == 2
        return b""

    def _in_list_at(self, bracket: bytes) -> bytes:
        """The list is at depth 1, its array at 2, an item at 3, and the item's metadata at 4."""
        end, opens = self._scanned, bracket in b"[{"
        if opens and self._depth == 3:
            return self._take(end - 1)
        if opens and self._depth == 4:
            self._in_metadata = self._held.endswith(_METADATA_BEGINS, 0, end)
        elif not opens and self._depth == 3 and self._in_metadata:
            self._is_passing = self._is_passing or self._held.find(_NAME, 0, end) < 0
        elif not opens and self._depth == 2:
            was_passing, self._is_passing = self._is_passing, False
            item = self._take(end)
            return item if was_passing else bytes(self._rewrite(Raw(item)))
        elif self._depth == 0:
            self._in_list = False
            return self._take(end)
        return b""

    def _next_bracket(self) -> bytes:
        """Scans on to just behind the next bracket that is in no string. Empty if none has come yet."""
        while True:
            found = (_rest_of_string if self._in_string else _to_next_bracket)(self._held, self._scanned)
            assert found is not None
            end = self._scanned = found.end()
            character = bytes(self._held[end : end + 1])
            if not character or character == b"\\":  # the second half of an escape has yet to come
                return b""
            self._scanned = end + 1
            if character != b'"':
                return character
            self._in_string = not self._in_string

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        self._scanned -= size
        return taken

    def _take_blanks(self, size: int) -> bytes:
        """What stands between top-level objects."""
        blanks = self._take(size)
        if blanks.strip():
            raise ValueError("it is not a JSON object")
        return blanks

    def _rewrite(self, raw: Raw) -> Raw:
        """`raw` is a ConfigMap, a watch event, the Table in one, or a Table's row."""
        if _NAME not in bytes(raw):
            return raw
        members = _decode_object(raw)
        if "object" in members:
            members["object"] = self._rewrite(members["object"])
        if "rows" in members:
            members["rows"] = _encode([self._rewrite(row) for row in _decode_array(members["rows"]) or []])
        if "data" in members:
            metadata = msgspec.json.decode(members["metadata"])
            if (metadata.get("namespace"), metadata.get("name")) == (NAMESPACE, NAME):
                members["data"] = _encode(msgspec.json.decode(members["data"]) | self._replacements)
        return _encode(members)


def _encode(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def traces_of(certificate: x509.Certificate) -> list[bytes]:
    """Bytes that show a copy of `certificate`: as DER, as PEM, or as PEM within base64 at any offset."""
    # The last full line of the PEM text is mostly signature, which no other certificate shares.
    line = [line for line in certificate.public_bytes(Encoding.PEM).splitlines() if len(line) == 64][-1]
    return [base64.b64decode(line), line, *(base64.b64encode(line[at : at + 60]) for at in range(3))]


class TraceFinder:
    """Looks for any of `traces` in a body that arrives in pieces."""

    def __init__(self, traces: list[bytes]) -> None:
        self._traces = traces
        self._overlap = max([len(trace) for trace in traces])
        self._tail = b""

    def finds_in(self, piece: bytes) -> bool:
        text = self._tail + piece
        self._tail = text[-self._overlap :]
        return any(text.find(trace) >= 0 for trace in self._traces)
