"""Cuts JSON that is not one value to a line into documents that are small enough to decode.

Only brackets and strings are followed here. An envelope that is large or cut short is opened: its members
become documents of their own. So a list of any length costs the memory of one item. An event is never opened.
"""

import re
from typing import Final, NamedTuple

from sidecar.codec.json_text import cut_below
from sidecar.support.patterns import compile_pattern
from sidecar.trail.formats.envelopes import CUT_SHORT, DEEPEST_ENVELOPE, is_callers_text
from sidecar.trail.formats.lines import NO_START, describe_unreadable

# Two bodies of the largest size that the sidecar records, and room to spare.
MAX_EVENT_MIB = 64
_LARGE_ENVELOPE_BYTES: Final = 256 * 1024

_STRING: Final = compile_pattern(rb'"(?:[^"\\\n]++|\\.)*+"')
_UP_TO_BRACKET: Final = compile_pattern(rb'(?:[^"{}\[\]]++|%b)*+' % _STRING.pattern)
_KEY: Final = compile_pattern(rb'"([\w.@-]{1,64})"\s*:')
_BETWEEN_DOCUMENTS: Final = compile_pattern(rb"(?:[\s,]|\xef\xbb\xbf)*+")
_BETWEEN_MEMBERS: Final = compile_pattern(rb"(?:[\s,:\d.+-]|true|false|null|(?<=\d)[eE])*+")
_DOCUMENT_START: Final = compile_pattern(rb'\{|\[\s*+(?:[{\["\]]|\Z)')  # and not `[INFO]`
_UNFINISHED_WORD: Final = compile_pattern(rb"[a-zE\xef\xbb]{1,5}")


class Document(NamedTuple):
    line_number: int
    text: bytes
    is_member: bool = False  # of an envelope that was opened
    is_cut_short: bool = False


class Damage(NamedTuple):
    line_number: int
    problem: str


class Splitter:
    """Is fed lines, or pieces of long ones. After damage it starts afresh on the next line."""

    def __init__(self) -> None:
        self.depth = 0  # of brackets within the current document; 0 between documents
        self.open_envelopes = bytearray()  # the opening bracket of each
        self._text = bytearray()  # from the start of the current document
        self._scanned = 0
        self._line_number = 0  # of the start of `_text`
        self._envelope_line = 0
        self._is_event = False  # whether the current document is known to be one
        self._found: list[Document | Damage] = []
        # A document that is indented as a whole may be the inside of an event. What follows it tells.
        self._doubtful: list[Document] = []

    @property
    def holds_text(self) -> bool:
        """Of an unfinished document, or of a word between documents that NULs have cut off."""
        return bool(self._text)

    def feed(self, piece: bytes, line_number: int) -> list[Document | Damage]:
        if not self._text:
            self._line_number = line_number
        self._text += piece
        self._scan()
        if self._scanned < len(self._text) and piece.endswith(b"\n"):  # in the middle of a string
            self._salvage()
            self._abandon(CUT_SHORT)
        elif len(self._text) > MAX_EVENT_MIB << 20:
            self._abandon(f"the event is larger than {MAX_EVENT_MIB} MiB")
        return self._take_found()

    def defer(self, line: bytes) -> bool:
        """Takes an indented line that cannot end the current document, to scan it with a later one."""
        if line[0] not in b" \t" or 0x7D in line or 0x5D in line or len(self._text) > _LARGE_ENVELOPE_BYTES:
            return False
        self._text += line
        return True

    def interrupt(self) -> list[Document | Damage]:
        """Ends the current document, because a line that is a record of its own comes next."""
        awaits_item = self._text.rstrip().endswith((b"[", b","))
        self._salvage()
        if self._text or not (awaits_item and self.open_envelopes.endswith(b"[")):
            self._abandon(CUT_SHORT)
        return self._take_found()

    def finish(self) -> list[Document | Damage]:
        self._found += self._doubtful
        self._salvage()
        if self._text:
            self._abandon(CUT_SHORT)
        elif self.open_envelopes:
            self._found.append(Damage(self._envelope_line, "the list is cut short"))
        return self._take_found()

    def _scan(self) -> None:
        while self._scan_document() if self.depth else self._scan_between():
            pass

    def _scan_between(self) -> bool:
        """Takes one step between documents. False if it needs more text."""
        text = self._text
        if self._doubtful and (following := text.lstrip()[:1]):
            doubtful, self._doubtful = self._doubtful, []
            if following in b",]}":
                self._abandon(NO_START)
            else:
                self._found += doubtful
        self._drop(_end_of(_BETWEEN_MEMBERS if self.open_envelopes else _BETWEEN_DOCUMENTS, text, 0))
        if not text or _UNFINISHED_WORD.fullmatch(text):
            return False
        if _DOCUMENT_START.match(text) or (self.open_envelopes and text[0] == 0x5B):
            self.depth, self._scanned, self._is_event = 1, 1, False
        elif self.open_envelopes and text[0] in b"}]":
            self.open_envelopes.pop()
            self._drop(1)
        elif self.open_envelopes and text[0] == 0x22:
            return self._scan_string()
        else:
            if b"}" in text or b"]" in text:
                # What came before on this line may be the middle of an event, and so a caller's body.
                self._found = [each for each in self._found if each.line_number != self._line_number]
            self._abandon(describe_unreadable(bytes(text)))
        return True

    def _scan_string(self) -> bool:
        end = _end_of(_STRING, self._text, 0)
        if end in (0, len(self._text)):
            return False
        if (key := _KEY.match(self._text)) and is_callers_text(key[1].decode()):
            # The envelope is an event after all. Its remaining members stay together.
            self.open_envelopes.pop()
            self._text[:0] = b"{"
            self.depth, self._scanned, self._is_event = 1, 1, True
        else:
            self._emit(end)
        return True

    def _scan_document(self) -> bool:
        """Scans to the end of the current document, or opens it. False if it needs more text."""
        text = self._text
        while self.depth:
            if self._scanned > _LARGE_ENVELOPE_BYTES and not self._is_event and self._open():
                return True
            at = self._scanned = _end_of(_UP_TO_BRACKET, text, self._scanned)
            if at == len(text) or text[at] == 0x22:
                return False
            self._scanned += 1
            self.depth += 1 if text[at] in b"{[" else -1
        self._emit(self._scanned)
        return True

    def _open(self) -> bool:
        """Goes on inside the current document, unless it is an event."""
        if len(self.open_envelopes) == DEEPEST_ENVELOPE or self._is_in_event():
            self._is_event = True
            return False
        if not self.open_envelopes:
            self._envelope_line = self._line_number
        self.open_envelopes.append(self._text[0])
        self.depth = 0
        self._drop(1)
        return True

    def _is_in_event(self) -> bool:
        own_members = cut_below(bytes(self._text[: self._scanned]), 1)
        return any(is_callers_text(key.decode()) for key in _KEY.findall(own_members))

    def _salvage(self) -> None:
        """Finds the whole members of a document that will not be finished."""
        self._scan()
        while self.depth and not self._is_event and self._open():
            self._scan()

    def _emit(self, length: int) -> None:
        text = bytes(self._text[:length])
        document = Document(self._line_number, text, is_member=bool(self.open_envelopes))
        last_line = text[text.rfind(b"\n") + 1 :]
        if not self.open_envelopes and last_line[:-1].isspace():
            self._doubtful.append(document)
        else:
            self._found.append(document)
        self._drop(length)

    def _drop(self, length: int) -> None:
        self._line_number += self._text.count(b"\n", 0, length)
        del self._text[:length]
        self._scanned = 0

    def _abandon(self, problem: str) -> None:
        if problem == CUT_SHORT and self._is_event and self._text:
            self._found.append(Document(self._line_number, bytes(self._text), is_cut_short=True))
        is_envelope_cut = problem == CUT_SHORT and self.open_envelopes and not self._is_event
        self._found.append(Damage(self._envelope_line if is_envelope_cut else self._line_number, problem))
        self._text.clear()
        self.open_envelopes.clear()
        self.depth = self._scanned = 0

    def _take_found(self) -> list[Document | Damage]:
        found, self._found = self._found, []
        return found


def _end_of(pattern: re.Pattern[bytes], text: bytearray, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
