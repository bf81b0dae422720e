"""The characters of a YAML stream, and the three ways in which a scalar is written in it."""

import codecs
import re
from typing import Final

from sidecar.support.patterns import compile_pattern

# CR, CRLF and NEL have become LF. The other two count as line breaks, but are not folded.
BREAKS: Final = "\n\u2028\u2029"

_FORBIDDEN: Final = compile_pattern(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_SPACE: Final = rf" \t{BREAKS}"
_DOCUMENT_MARKER: Final = compile_pattern(rf"(?:---|\.\.\.)(?![^{_SPACE}])")

# Tokens are short, so compiled code reads one letter by letter in less time than it takes to call a pattern.
_TAB: Final = 0x09
_BLANK: Final = 0x20
_HASH: Final = 0x23
_COLON: Final = 0x3A

_QUOTED: Final = compile_pattern(r""" "(?:[^"\\]++|\\.)*+" | '(?:[^']++|'')*+' """, re.DOTALL | re.VERBOSE)
_BLANKS: Final = rf"[{_SPACE}]{{2,}}+|[{BREAKS}]"
_IN_SINGLE_QUOTES: Final = compile_pattern(f"''|{_BLANKS}")
_HEX: Final = "[0-9a-fA-F]"
_IN_DOUBLE_QUOTES: Final = compile_pattern(
    rf"\\(?:[{BREAKS}][{_SPACE}]*+|x{_HEX}{{2}}|u{_HEX}{{4}}|U{_HEX}{{8}}|.)|{_BLANKS}"
)
_ESCAPES: Final = dict(
    zip("0abt\tnvfre \"'\\/N_LP", "\0\a\b\t\t\n\v\f\r\x1b \"'\\/\x85\xa0\u2028\u2029", strict=True)
)

_BLOCK_HEADER: Final = compile_pattern(
    rf"[|>]([-+]?)([1-9]?)([-+]?)[ \t]*+(?:#[^{BREAKS}]*+)?(?:[{BREAKS}]|\Z)"
)
_BLOCK_LINE: Final = compile_pattern(rf"( *+)([^{BREAKS}]*+)([{BREAKS}]?)")


class YamlError(ValueError):
    """Lines count from 1, and 0 means that the place is unknown. The message never quotes a value."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line


def _is_blank(code: int) -> bool:
    return code in (_BLANK, _TAB)


def _is_break(code: int) -> bool:
    return code in (0x0A, 0x2028, 0x2029)


class YamlText:
    """Each method that reads a scalar takes the position of its start, and gives its value and its end."""

    def __init__(self, data: bytes) -> None:
        # Go checks the text only as far as it reads, so what is not valid counts only once it is reached.
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = data[: len(data) // 2 * 2].decode("utf-16", "surrogatepass")
        else:
            text = data.decode("utf-8-sig", "surrogateescape")
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\x85", "\n")
        forbidden = _FORBIDDEN.search(text)
        self.text = text[: forbidden.start()] if forbidden else text
        self._ends_early = forbidden is not None
        self._breaks = [each for each in BREAKS if each in self.text]

    def check_end(self) -> None:
        if self._ends_early:
            raise self.error("control characters and invalid UTF-8 are not allowed", len(self.text))

    def error(self, cause: str, position: int) -> YamlError:
        return YamlError(cause, self.text.count("\n", 0, position) + 1)

    def has_document_marker(self, position: int) -> bool:
        return _DOCUMENT_MARKER.match(self.text, position) is not None

    def line_start(self, start: int, end: int, default: int) -> int:
        """Where the last line that begins between `start` and `end` does so."""
        for line_break in self._breaks:
            default = max(default, self.text.rfind(line_break, start, end) + 1)
        return default

    def ends_word(self, position: int) -> bool:
        """Whether a blank, a line break or the end of the text is at `position`."""
        if position >= len(self.text):
            return True
        code = ord(self.text[position])
        return _is_blank(code) or _is_break(code)

    def gap(self, position: int, with_comments: bool) -> tuple[int, int]:
        """The end of the blanks and line breaks here, and the start of the last line among them or -1."""
        text, line_start, in_comment = self.text, -1, False
        while position < len(text):
            code = ord(text[position])
            if _is_break(code):
                line_start, in_comment = position + 1, False
            elif code == _HASH and with_comments:
                in_comment = True
            elif not (in_comment or _is_blank(code)):
                break
            position += 1
        return position, line_start

    def plain_scalar(self, start: int, indent: int, in_flow: bool) -> tuple[str, int]:
        text = self.text
        end = self._end_of_plain_line(start, in_flow)
        first_line = text[start:end]
        further: list[str] = []
        while end > start:
            following, line_start = self.gap(end, False)
            if line_start < 0 or (following - line_start <= indent and not in_flow):
                break
            if text.startswith("#", following) or (
                following == line_start and self.has_document_marker(following)
            ):
                break
            line_end = self._end_of_plain_line(following, in_flow)
            if line_end == following:
                break
            further += [_fold(text[end:following]), text[following:line_end]]
            end = line_end
        return first_line + "".join(further) if further else first_line, end

    def _end_of_plain_line(self, position: int, in_flow: bool) -> int:
        text, end = self.text, position
        while position < len(text):
            code = ord(text[position])
            if (code == _HASH and position > end) or (code == _COLON and self.ends_word(position + 1)):
                break
            if in_flow and text[position] in ",?[]{}":
                break
            position += 1
            if _BLANK < code < 0x2028 or not (_is_blank(code) or _is_break(code)):
                end = position
            elif _is_break(code):
                break
        return end

    def quoted_scalar(self, start: int) -> tuple[str, int]:
        found = _QUOTED.match(self.text, start)
        if found is None:
            self.check_end()
            raise self.error("found unexpected end of stream in a quoted scalar", len(self.text))
        special = _IN_DOUBLE_QUOTES if self.text[start] == '"' else _IN_SINGLE_QUOTES
        try:
            return special.sub(_unescape, found[0][1:-1]), found.end()
        except (KeyError, ValueError, OverflowError):
            raise self.error("found an invalid escape in a quoted scalar", start) from None

    def block_scalar(self, start: int, outer_indent: int) -> tuple[str, int]:
        header = _BLOCK_HEADER.match(self.text, start)
        if header is None:
            raise self.error("expected a comment or a line break after | or >", start)
        folds, chomping = header[0][0] == ">", header[1] or header[3]
        indent = max(outer_indent, 0) + int(header[2]) if header[2] else 0
        least_indent = max(outer_indent, 0) + 1
        pieces: list[str] = []
        empty_lines: list[str] = []
        last_break, last_was_indented = "", False
        end = header.end()
        for line in _BLOCK_LINE.finditer(self.text, end):
            spaces, rest, line_break = line.groups()
            least_indent = max(least_indent, len(spaces))
            if rest and not indent:
                indent = least_indent
            if rest and len(spaces) < indent:
                break
            content = spaces[indent:] + rest if indent else ""
            end = line.end()
            if not content:
                empty_lines.append(line_break)
                continue
            is_indented = content[0] in " \t"
            if folds and last_break == "\n" and not is_indented and not last_was_indented:
                last_break = "" if empty_lines else " "
            pieces.append(last_break + "".join(empty_lines) + content)
            empty_lines.clear()
            last_break, last_was_indented = line_break, is_indented
        ending = "" if chomping == "-" else last_break + "".join(empty_lines if chomping == "+" else ())
        return "".join(pieces) + ending, end


def _fold(gap: str) -> str:
    """Blanks with line breaks in them: one break becomes a space, and of several the first is dropped."""
    breaks = gap.replace(" ", "").replace("\t", "")
    return (breaks.removeprefix("\n") or " ") if breaks else gap


def _unescape(found: re.Match[str]) -> str:
    written = found[0]
    if written == "''":
        return "'"
    if written[0] != "\\":
        return _fold(written)
    if written[1] in BREAKS:
        return written[2:].replace(" ", "").replace("\t", "")
    if len(written) == 2:
        return _ESCAPES[written[1]]
    return chr(int(written[2:], 16)).encode().decode()  # which refuses a surrogate
