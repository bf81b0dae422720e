"""The stretches of a text that are to be hidden, and what a body has lost."""

import base64
from typing import Final

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from sidecar.audit.fingerprint_model import MARKER, Fingerprints
from sidecar.codec.json_text import encode
from sidecar.redaction.model import FingerprintKey
from sidecar.support.cache import Cache

# A start and an end, in bytes.
Span = tuple[int, int]

MARKER_BYTES: Final = MARKER.encode()


class Found:
    """What a search has found in one text.

    `in_doubt` says that some of it goes for a reason other than its own name or format. A caller can bring
    that about for any value, so the event must say that it may lack something that was written.
    """

    def __init__(self, spans: list[Span], secrets: list[bytes], in_doubt: bool) -> None:
        self.spans = spans  # merged
        self.secrets = secrets  # what the spans hold, decoded where they are in base64
        self.in_doubt = in_doubt


NOTHING: Final = Found([], [], False)


def merged(spans: list[Span]) -> list[Span]:
    """In order, and with those that overlap or touch made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def hide_spans(text: bytes, spans: list[Span]) -> str:
    """`text` with the marker in place of each span. The spans must be merged."""
    pieces, position = [], 0
    for start, end in spans:
        pieces.append(text[position:start])
        position = end
    pieces.append(text[position:])
    if len(pieces) == 2 and not b"".join(pieces).strip():
        return MARKER
    # An operator's pattern may end inside a character.
    return MARKER_BYTES.join(pieces).decode(errors="replace")


# A key, an index, or the index and the name of a list's item that has one.
Step = str | int | tuple[int, str]

_MOST_PLACES: Final = 1000
_MOST_FINGERPRINT_BYTES: Final = 32 * 1024
_FINGERPRINT_DIGITS: Final = 16


class Places:
    """Places in a body, with what was hidden at each. An annotation has room only for the first."""

    def __init__(self) -> None:
        self.first: dict[tuple[Step, ...], list[bytes]] = {}
        self.further = 0

    def add(self, path: tuple[Step, ...], values: list[bytes]) -> None:
        if len(self.first) < _MOST_PLACES:
            self.first.setdefault(path, []).extend(values)
        else:
            self.further += 1

    def extend(self, other: "Places") -> None:
        for path, values in other.first.items():
            self.add(path, values)
        self.further += other.further

    def count(self) -> int:
        return len(self.first) + self.further


def spell_place(path: tuple[Step, ...], steps: Cache[str | int, str]) -> str:
    """As in `.spec.users[0].token`. `steps` spells each one, since a key may itself hold a secret."""
    return "".join([steps.get(step[0] if isinstance(step, tuple) else step) for step in path])


class HiddenValues:
    """The secrets that one body has lost, and their places."""

    def __init__(self) -> None:
        self.values: list[bytes] = []
        self.all = Places()
        self.in_doubt = Places()

    def add(self, path: list[Step], values: list[bytes], in_doubt: bool) -> None:
        self.values += values
        self.all.add(tuple(path), values)
        if in_doubt:
            self.in_doubt.add(tuple(path), values)

    def extend(self, other: "HiddenValues") -> None:
        self.values += other.values
        self.all.extend(other.all)
        self.in_doubt.extend(other.in_doubt)

    def doubt_unless_among(self, confirmed: list[bytes]) -> None:
        """A Secret is sent with `stringData`, and stored in base64."""
        known = set(confirmed)
        for path, values in self.all.first.items():
            if not all(each in known or base64.b64encode(each) in known for each in values):
                self.in_doubt.add(path, values)
        self.in_doubt.further = max(self.in_doubt.further, self.all.further)

    def fingerprints(self, key: FingerprintKey, owner: list[str], steps: Cache[str | int, str]) -> str:
        """The annotation. Each fingerprint is bound to `owner` and its path, so it equals no other one."""
        values: dict[str, str] = {}
        bound_to: set[bytes] = set()
        room = _MOST_FINGERPRINT_BYTES
        keyed = HMAC(key.secret, SHA256())
        for path, secrets in self.all.first.items():
            spelled = spell_place(path, steps).removeprefix(".")
            room -= len(spelled) + _FINGERPRINT_DIGITS + 10
            if room < 0:
                break
            # An item that moves in its list keeps its fingerprint, unless another item has the same name.
            binding = encode([owner, [[step[1]] if isinstance(step, tuple) else step for step in path]])
            if binding in bound_to:
                binding = encode([owner, path])
            bound_to.add(binding)
            digest = keyed.copy()
            digest.update(binding + encode(secrets))
            values[spelled] = digest.finalize().hex()[:_FINGERPRINT_DIGITS]
        return encode(Fingerprints(key.id, values)).decode()
