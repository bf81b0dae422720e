"""From the bytes of one log to its entries, in the order in which they stand."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Final

import msgspec
from msgspec import Raw

from sidecar.trail.entry import Entry
from sidecar.trail.formats.envelopes import Found, Remains, describe_eventless, find_events
from sidecar.trail.formats.event import exact_entry, salvaged_entry
from sidecar.trail.formats.lines import mentions_event, without_prefix
from sidecar.trail.formats.runtime import PartJoiner
from sidecar.trail.formats.splitter import Damage, Document, Splitter

_BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"
# A file that was truncated under its writer has a hole, which reads as NULs.
_NULS: Final = re.compile(rb"\0+")
# Comments, Markdown's fences, and what `tail` and `grep` print between files.
_REMARK: Final = re.compile(rb"\s*(?:#|//|```|==> .* <==|--\s*$)")
# A message of several lines indents what it quotes, which may be a caller's body.
_QUOTED_JSON: Final = re.compile(rb"(?:\[pod/\S+ )?[ \t]+\{")
# One or two words, such as a pod and a time, which are too few to be a program's message.
_SHORT_PREFIX: Final = re.compile(rb'(?!#|//)(?:[^\s"{=\0]++ ){1,2}(?=\{")')


def decode_event(text: bytes) -> Entry:
    """One event in JSON. Raises ValueError if `text` is anything else."""
    found = find_events(text)
    entries = [each for each in found if isinstance(each, Entry)]
    if len(entries) != 1:
        raise ValueError(found[0] if found and not entries else "not one audit event")
    return entries[0]


def decode_stored(line: bytes) -> Entry:
    """The entry again, from its own `line`."""
    try:
        return exact_entry(line)
    except RecursionError:  # it was first read with more stack to spare
        return decode_event(line)


def decode_log(pieces: Iterable[bytes], report: Callable[[Damage], None]) -> Iterator[Entry]:
    decoder = LogDecoder(report)
    return chain(decoder.decode(pieces), decoder.finish())


def _plain_entry(line: bytes) -> Entry | None:
    """A shortcut for the common lines. The rest of the decoder would find the same event, only slowly."""
    if line[0] != 0x7B and (prefix := _SHORT_PREFIX.match(line)):
        line = line[prefix.end() :]
    try:
        return exact_entry(line) if line[0] == 0x7B else None
    except (ValueError, RecursionError):
        return None


class LogDecoder:
    """Takes the layers off a line: NULs, a container runtime's framing, a prefix, and envelopes.

    An event that is cut short is reported. With `salvage`, what survives of it is also given as an entry.
    """

    def __init__(
        self, report: Callable[[Damage], None], salvage: bool = False, source: str = "", first_line: int = 1
    ) -> None:
        self.source = source
        self.last_entry: Entry | None = None
        self._report = report
        self._salvage = salvage
        self._line_number = first_line - 1
        self._splitter = Splitter()
        self._joiner = PartJoiner()
        self._line_ended = True
        self._in_message = False  # the last line was a program's own, and a stack trace may follow
        self._after_damage = False  # indented lines may then be the inside of an event
        self._skipping_line = False
        self._after_nul = False

    def decode(self, pieces: Iterable[bytes]) -> Iterator[Entry]:
        """`pieces` are the next lines with their newlines, except that a long line may come in several."""
        for piece in pieces:
            starts_line, self._line_ended = self._line_ended, piece[-1] == 0x0A
            self._line_number += starts_line
            if starts_line and self._splitter.depth:
                if self._splitter.defer(piece):
                    continue
            elif starts_line and (entry := _plain_entry(piece)):
                self._in_message = False
                yield self._placed(entry, self._line_number)
                continue
            yield from self._feed(piece, self._line_number, starts_line)

    def finish(self) -> Iterator[Entry]:
        for line_number, text in self._joiner.finish():
            yield from self._read_line(text, line_number, from_container=True)
        yield from self._decode(self._splitter.finish())

    def _feed(self, piece: bytes, line_number: int, starts_line: bool) -> Iterator[Entry]:
        for index, text in enumerate(_NULS.split(piece) if 0 in piece else [piece]):
            self._after_nul |= index > 0
            if not text:
                continue
            if starts_line or self._after_nul:
                self._after_nul = False
                yield from self._start_line(text.removeprefix(_BYTE_ORDER_MARK), line_number)
            elif not self._skipping_line:
                yield from self._split(text, line_number)

    def _start_line(self, line: bytes, line_number: int) -> Iterator[Entry]:
        if (joined := self._joiner.add(line, line_number)) is None:
            yield from self._read_line(line, line_number, from_container=line.startswith(b"[pod/"))
        for first_line, text in joined or ():
            yield from self._read_line(text, first_line, from_container=True)

    def _read_line(self, line: bytes, line_number: int, from_container: bool) -> Iterator[Entry]:
        self._skipping_line = True
        if _REMARK.match(line) or (self._in_message and _QUOTED_JSON.match(line)):
            return
        if (text := without_prefix(line)) is None:
            self._in_message = True
            return
        if self._splitter.holds_text and _starts_record(text):
            yield from self._decode(self._splitter.interrupt())
        if not self._splitter.depth:
            if not self._splitter.open_envelopes and self._is_noise(text, from_container):
                return
            self._in_message = self._after_damage = False
            if not self._splitter.open_envelopes and text.endswith(b"\n") and not text[:1].isspace():
                try:
                    found = find_events(text)  # the splitter would agree, ten times as slowly
                except ValueError:
                    pass
                else:
                    if found or not from_container:  # which may print any JSON of its own
                        yield from self._entries(Document(line_number, text), found)
                    return
        self._skipping_line = False
        yield from self._split(text, line_number)

    def _is_noise(self, text: bytes, from_container: bool) -> bool:
        """Whether a line between documents is blank, a program's output, or damage that was reported."""
        if _starts_record(text):
            return False
        if (self._in_message or from_container) and text.strip() != b"[" and not mentions_event(text):
            return True
        return text.isspace() or (self._after_damage and text.startswith((b" ", b"\t", b"}", b"]")))

    def _split(self, text: bytes, line_number: int) -> Iterator[Entry]:
        found = self._splitter.feed(text, line_number)
        if found and isinstance(found[-1], Damage):
            self._after_damage = self._skipping_line = True
        return self._decode(found)

    def _decode(self, split: list[Document | Damage]) -> Iterator[Entry]:
        for each in split:
            if isinstance(each, Damage):
                self._report(each)
                continue
            found: list[Found]
            try:
                found = [Remains(each.text)] if each.is_cut_short else find_events(each.text)
            except ValueError as error:
                found = [str(error)]
            yield from self._entries(each, found)

    def _entries(self, document: Document, found: list[Found]) -> Iterator[Entry]:
        if not found and not document.is_member and (problem := describe_eventless(document.text)):
            found = [problem]
        for each in found:
            if isinstance(each, str):
                self._report(Damage(document.line_number, each))
            elif entry := each if isinstance(each, Entry) else self._salvaged(each):
                yield self._placed(entry, document.line_number)

    def _placed(self, entry: Entry, line_number: int) -> Entry:
        entry.source, entry.line_number, self.last_entry = self.source, line_number, entry
        return entry

    def _salvaged(self, remains: Remains) -> Entry | None:
        if not self._salvage:
            return None
        neighbours_time = (
            Raw(msgspec.json.encode(self.last_entry.stage_timestamp)) if self.last_entry else None
        )
        entry = salvaged_entry(remains.text, remains.time) if remains.time else None
        return entry or salvaged_entry(remains.text, neighbours_time)


def _starts_record(line: bytes) -> bool:
    """An object within an indented event is itself indented, and has its keys on later lines."""
    return line.startswith(b"{") or (line.lstrip().startswith(b"{") and b'"auditID"' in line)
