"""Secrets in text that are known by their name: a name, a separator and a value, in whatever format.

Hyperscan has found where each suspicious name ends. What stands before the name and after it shows how far
the value goes. The work for one name is bounded, or else moves on past all that it has read.
"""

import re
from typing import Final

from sidecar.codec.cpu_budget import CpuBudget
from sidecar.redaction import text_values as values
from sidecar.redaction.clues import name_before
from sidecar.redaction.hidden import Span
from sidecar.redaction.names import (
    LONGEST_HARMLESS,
    NameKind,
    is_secret,
    is_secret_number,
    is_secret_pair,
    kind_of,
    kind_of_member,
    name_within,
)
from sidecar.redaction.text_values import QUOTE, line_before, members_at, opens_collection, scalar_at
from sidecar.support.patterns import compile_pattern

# What may stand before a name in its line.
_STARTS_LINE: Final = compile_pattern(
    rb"(?:\xef\xbb\xbf)?([ \t]*+(?:- ++)*+)(?:(?:[#;]++|//|export|set|ENV|ARG) *+)?(?:%s)?" % QUOTE
)
_PAIR_KEY: Final = compile_pattern(
    rb"(?:%s)?\b(?i:name|key|path)(?:%s)? ?[:=] *(?:%s[\w ]{0,24})?\Z" % (QUOTE, QUOTE, QUOTE)
)
_NETRC: Final = compile_pattern(rb"\blogin \S+ \Z")
_OPENS_ELEMENT: Final = compile_pattern(rb"<(?:\w{1,16}:)?\Z")
_OPENS_PAIR: Final = compile_pattern(rb"([\[\]-],? ?)?\[ ?(?:%s)?\Z" % QUOTE)
_SETS: Final = compile_pattern(rb"(?:set|setx|ENV|[Ss]et[Ee]nv|[_-]header) \Z")
_BRACKET: Final = compile_pattern(rb"[{\[][^}\]]*+\Z")

# What may follow it.
_SEPARATOR: Final = compile_pattern(
    rb"(%s)?\]?(?:==(?! )|!=|([ \t]*+)([:?+]=|=>|=(?!=)|:(?!:|//))([ \t]*+))" % QUOTE
)
_NEXT_ARGUMENT: Final = compile_pattern(
    rb"(?:%s)?(?:(,)\s{0,200}+|[ \t\r]{0,9}+\n\s{0,200}+(- ++)|(?:[ \t]|\\\r?\n){1,200}+)" % QUOTE
    + rb"(?!(?:%s)?(?:--[a-z]|-[A-Za-z]\b)|[|&;<>\]])" % QUOTE
)
_SECOND_ARGUMENT: Final = compile_pattern(rb"""["'], ?(?=["'])""")  # define('DB_PASSWORD', '…')
_SECOND_ITEM: Final = compile_pattern(rb"""(?:%s)?, ?(?=[^,\]\n]{1,4096}+\])""" % QUOTE)
_ELEMENT_CONTENT: Final = compile_pattern(rb"(?: [^<>]{0,256}+(?<!/))?>\s{0,200}+(?:<[Vv]alue>|(?!<\w))")
# After the attribute that names an element of XML, or a part of a form.
_NAMED_CONTENT: Final = compile_pattern(rb'"(?:>(?=[^\s<])|\r\n\r\n)')
_QUOTED_NEXT: Final = compile_pattern(rb"[ (](?=%s\S)" % QUOTE)
_SWITCH: Final = compile_pattern(rb"/[\w-]++:(?!\s|r[ow]\b|/[a-z])")  # /password:…, but not /volume:/mount
# A property in XML, and a variable in Terraform.
_VALUE_NEARBY: Final = compile_pattern(rb'</name>\s{0,64}+<value>|" \{[^{}]{0,256}?\bdefault *+= *+')
_LETTERS_AND_DIGITS: Final = compile_pattern(rb"(?=\S{0,64}\d)(?=\S{0,64}[A-Za-z])\S{6}")
_LAST_WORD: Final = compile_pattern(rb"""[ \t]++(?=(?:"[^"\n]{1,200}"|\S{1,200}+);?[ \t]*+\r?(?:\n|\Z))""")
_ONLY_WORDS: Final = compile_pattern(
    rb"""\S{1,200}+(?: [^\s=/|&$"'<>\\#-][^\s=/|&$"']{0,64}+){1,16}+\r?(?:\n|\Z)"""
)
_IS: Final = compile_pattern(rb" is:? (?=\S{0,64}\d)")
# As apimachinery's field.Error goes on after the name of a field. Some quote the value.
_FIELD_ERROR: Final = compile_pattern(
    rb'((?:Invalid|Unsupported|Duplicate) value: (?=\\*"))|[A-Z][a-z]+ value\b|Forbidden:|Not found:|Too long'
)
_PLAIN_WORD: Final = compile_pattern(rb"[A-Za-z][a-z]{0,15}[.,]?(?:\s|\Z)")
_PORT_OR_TAG: Final = compile_pattern(rb"(?:v?[\d.]{1,12}|latest)(?![\w!])")
_VALUE_KEY: Final = compile_pattern(rb"(?i:value|\bdefault)(?:%s)? ?[:=][ \t]*+" % QUOTE)
_EDGE_OF_BRACKETS: Final = compile_pattern(rb"[{<]\W{0,9}+\w{1,64}+\W{0,9}[:= ]|\}|/>")
_ANCHOR: Final = compile_pattern(rb" &([\w-]++) ++")
_INDENT: Final = compile_pattern(rb"\n([ \t]*+)(?=[^\s#])")


# How far from a name its line may begin, and the `value` of its pair may stand.
_NEAR: Final = 512
# How many collections with suspicious names may be read inside each other. The next is hidden unread.
_MOST_OVERLAPS: Final = 8
_DEEPEST: Final = 100
_NANOSECONDS_PER_MEMBER: Final = 4000

# These end like a password and take an address.
_NGINX_UPSTREAMS: Final = (b"proxy_pass", b"fastcgi_pass", b"uwsgi_pass", b"grpc_pass")


class Assignments:
    """Reads the assignments of one text, which must be given in order. `spans` collects the secrets."""

    def __init__(self, text: bytes, budget: CpuBudget) -> None:
        self._text = text
        self._budget = budget
        self.spans: list[Span] = []
        # How far values of each sort have been read, so that nothing is read again and again.
        self._hidden_until = 0
        self._distant_until = 0
        self._collection_ends: list[int] = []
        self._anchors: dict[bytes, int] | None = None

    def read(self, end: int) -> None:
        """Reads what is assigned to the name that ends at `end`."""
        if end <= self._hidden_until:
            return
        text = self._text
        start, kind = name_before(text, end)
        if kind is NameKind.ORDINARY:
            return
        name, before = text[start:end], line_before(text, start)
        if separator := _SEPARATOR.match(text, end, end + _NEAR):
            self._after_separator(kind, name, before, separator)
        elif pair_key := _PAIR_KEY.search(before, max(0, len(before) - 48)):
            if before.endswith(b'="') and (content := _NAMED_CONTENT.match(text, end)):
                self._scalar(kind, content.end(), values.IN_ELEMENT)
            else:
                self._value_of_pair(kind, before[: pair_key.start()], start - len(before), end)
        elif name.startswith(b"-") and not before.endswith((b"}", b")")):
            if argument := _NEXT_ARGUMENT.match(text, end):
                style = values.LINE if argument[2] else values.IN_BRACKETS if argument[1] else values.WORD
                self._scalar(kind, argument.end(), style)
        elif (item := _SECOND_ITEM.match(text, end)) and (pair := _OPENS_PAIR.search(before[-16:])):
            self._second_item(name.decode(), item.end(), among_pairs=bool(pair[1]))
        elif (content := _ELEMENT_CONTENT.match(text, end)) and _OPENS_ELEMENT.search(before[-18:]):
            self._scalar(kind, content.end(), values.IN_ELEMENT)
        elif nearby := _VALUE_NEARBY.match(text, end):
            self._distant_scalar(kind, nearby.end(), values.IN_ELEMENT, -1)
        elif before[-2:-1] == b"(" and (second := _SECOND_ARGUMENT.match(text, end)):
            self._scalar(kind, second.end(), values.WORD)
        elif kind in (NameKind.PASSWORD, NameKind.SECRET) or _SETS.search(before[-8:]):
            self._after_space(kind, name, before, end)

    def _after_separator(
        self, kind: NameKind, name: bytes, before: bytes, separator: re.Match[bytes]
    ) -> None:
        text, start = self._text, separator.end()
        quoted_name, is_colon = bool(separator[1]), separator[3] == b":"
        line = _STARTS_LINE.fullmatch(before)
        in_quotes = before.endswith((b'"', b"'")) and not quoted_name
        column = len(line[1]) if line and is_colon and not in_quotes else -1
        if is_colon and not quoted_name:
            if error := _FIELD_ERROR.match(text, start):
                if error[1]:
                    self._scalar(kind, error.end(), values.WORD)
                return
            if self._colon_assigns_nothing(kind, name, before, start):
                return
        if opens_collection(text, start, column):
            # The lines below a comment are not its members.
            if b"#" not in before or text[start] in b"[{":
                self._collection(name.decode(), start, column)
            return
        if is_colon or separator[2]:
            if in_quotes:
                style = values.IN_QUOTES
            elif line and not (quoted_name and before.endswith(b'"')):
                style = values.LINE
            else:
                style = values.IN_BRACKETS if quoted_name or _BRACKET.search(before[-128:]) else values.WORD
        elif separator[4] and not line:
            return  # an empty value, and then another word
        else:
            style = self._style_after_equals(name, before, bool(line), start)
        self._scalar(kind, start, style, column)

    def _colon_assigns_nothing(self, kind: NameKind, name: bytes, before: bytes, start: int) -> bool:
        text = self._text
        if name.startswith(b"/") and before[-1:] in b" \t\"'" and _SWITCH.match(text, start - len(name) - 1):
            return False  # as programs for Windows take it
        if name.startswith(b"/") or before.endswith(b":"):
            return True  # a file in an error message, a URL's user, or part of an ARN
        is_tight = text[start - 1 : start] == b":" and text[start : start + 1] not in b"\r\n"
        if is_tight and (b"/" in name or _PORT_OR_TAG.match(text, start)):
            return True  # an image or a host
        # As in "invalid token: expired".
        in_sentence = before[-2:].rstrip().isalpha() and not _STARTS_LINE.fullmatch(before)
        return in_sentence and kind is not NameKind.PASSWORD and _PLAIN_WORD.match(text, start) is not None

    def _style_after_equals(
        self, name: bytes, before: bytes, starts_line: bool, start: int
    ) -> re.Pattern[bytes]:
        is_variable_or_flag = name.startswith(b"-") or name.isupper()
        if before.endswith((b"?", b"&")):
            return values.IN_QUERY
        if before.endswith(b";") or (before.endswith(b"; ") and not is_variable_or_flag):
            return values.IN_CONNECTION_STRING
        if is_variable_or_flag and before.endswith((b'"', b"'")):
            return values.IN_QUOTES
        # A passphrase in a dotenv file has spaces, but so has `PGPASSWORD=x psql -h db`.
        if starts_line and _ONLY_WORDS.match(self._text, start):
            return values.LINE
        return values.WORD if is_variable_or_flag and not before.endswith(b",") else values.WORD_AMONG_PAIRS

    def _after_space(self, kind: NameKind, name: bytes, before: bytes, end: int) -> None:
        """As in redis.conf, .netrc, a Dockerfile, SQL, or a note that says what the password is."""
        text = self._text
        if name in _NGINX_UPSTREAMS:
            return
        starts_line, is_password = not before.strip(), kind is NameKind.PASSWORD
        # `secret "db"` names an object.
        is_quoted = (is_password or name.lower().endswith(b"token")) and _QUOTED_NEXT.match(text, end)
        if told := _IS.match(text, end):
            self._scalar(kind, told.end(), values.WORD_AMONG_PAIRS)
        elif is_quoted or (text.startswith(b" ", end) and _NETRC.search(before[-80:])):
            self._scalar(kind, end + 1, values.WORD)
        elif last := _LAST_WORD.match(text, end):
            # The last two words of a sentence look the same, so something else must speak for a setting.
            is_directive = starts_line and (b"_" in name or (is_password and name.islower()))
            is_set = _SETS.search(before[-8:])
            could_be = starts_line or is_password or not name.islower()
            if is_directive or is_set or (could_be and _LETTERS_AND_DIGITS.match(text, last.end())):
                self._scalar(kind, last.end(), values.WORD)

    def _value_of_pair(self, kind: NameKind, before_key: bytes, line_start: int, end: int) -> None:
        """Finds the `value` beside a `name`, `key` or `path`, in the same item or brackets."""
        text = self._text
        low, high = max(0, line_start - _NEAR), end + _NEAR
        line = _STARTS_LINE.fullmatch(before_key)
        column = len(line[1]) if line else -1
        if line:
            low, high = _lines_of_item(text, end, column, low, high)
        else:
            edges = [each.start() for each in _EDGE_OF_BRACKETS.finditer(text, low, high)]
            low = max([at for at in edges if at < end and text[at] in b"{<"], default=low)
            high = min([at for at in edges if at > end or (at == end and text[at] in b"{<")], default=high)
        key = _VALUE_KEY.search(text, end, high) or _VALUE_KEY.search(text, low, end)
        if key:
            self._distant_scalar(kind, key.end(), values.LINE if line else values.IN_BRACKETS, column)

    def _second_item(self, name: str, start: int, among_pairs: bool) -> None:
        text = self._text
        start, end = scalar_at(text, start, values.IN_BRACKETS, -1, min(len(text), start + 8 * _NEAR))
        if is_secret_pair(name, text[start:end].decode(errors="replace"), among_pairs):
            self.spans.append((start, end))

    def _distant_scalar(self, kind: NameKind, start: int, style: re.Pattern[bytes], column: int) -> None:
        """Other names may stand between this value and its own, and they must still be read."""
        if start > self._distant_until:
            hidden_until = self._hidden_until
            self._scalar(kind, start, style, column)
            self._distant_until = max(self._distant_until, self._hidden_until)
            self._hidden_until = hidden_until

    def _collection(self, name: str, start: int, column: int) -> None:
        text = self._text
        self._collection_ends = [end for end in self._collection_ends if end > start]
        if len(self._collection_ends) >= _MOST_OVERLAPS:
            self._hidden_until = min(self._collection_ends)
            self.spans.append((start, self._hidden_until))
            return
        end = start
        parents = [(-1, name)]
        for key, depth, (value_start, end) in members_at(text, start, column):
            self._budget.spend(_NANOSECONDS_PER_MEMBER)
            while parents[-1][0] >= depth:
                parents.pop()
            parent = parents[-1][1]
            if end == value_start and len(parents) < _DEEPEST:
                # What is under a suspicious key is read when that key's turn comes.
                parents.append((depth, name_within(parent, key) if kind_of(key) is NameKind.ORDINARY else ""))
            elif parent:
                is_hidden = self._judge(kind_of_member(parent, key), value_start, end)
                if not is_hidden and column >= 0 and opens_collection(text, value_start, -1):
                    self._collection(name_within(parent, key), value_start, -1)
        self._collection_ends.append(end)

    def _scalar(self, kind: NameKind, start: int, style: re.Pattern[bytes], column: int = -1) -> None:
        text = self._text
        limit = min(len(text), start + 2 * LONGEST_HARMLESS)
        value_start, end = scalar_at(text, start, style, column, limit)
        if self._judge(kind, value_start, end):
            if limit < len(text):
                self.spans[-1] = scalar_at(text, start, style, column, len(text))
            self._hidden_until = self.spans[-1][1]
            if column >= 0 and text[start : start + 1] == b"*":
                self._follow_alias(kind, text[start + 1 : end])

    def _follow_alias(self, kind: NameKind, anchor: bytes) -> None:
        """In YAML, `password: *x` has the value that was written after `&x`."""
        text = self._text
        if self._anchors is None:
            self._anchors = {each[1]: each.end() for each in _ANCHOR.finditer(text)}
        if start := self._anchors.pop(anchor, 0):
            self._judge(kind, *scalar_at(text, start, values.LINE, -1, min(len(text), start + 8 * _NEAR)))

    def _judge(self, kind: NameKind, start: int, end: int) -> bool:
        value = self._text[start:end].decode(errors="replace")
        is_count = value.isdigit() and self._text[start - 2 : start] in (b": ", b'":')
        secret = is_secret_number(kind, value) if is_count else is_secret(kind, value)
        if secret:
            self.spans.append((start, end))
        return secret


def _lines_of_item(text: bytes, position: int, column: int, low: int, high: int) -> Span:
    """The lines around `position` that are indented to `column` at least, between `low` and `high`."""

    def goes_on(line_break: int) -> bool:
        indent = _INDENT.match(text, line_break, high)
        return indent is None or len(indent[1]) >= column

    start, end = text.rfind(b"\n", low, position), text.find(b"\n", position, high)
    while start >= 0 and goes_on(start):
        start = text.rfind(b"\n", low, start)
    while end >= 0 and goes_on(end):
        end = text.find(b"\n", end + 1, high)
    return max(low, start), high if end < 0 else end
