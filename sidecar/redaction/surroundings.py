"""The patterns that show how a name in a text is tied to its value, or that it has none."""

from typing import Final

from sidecar.redaction.text_values import QUOTE
from sidecar.support.patterns import compile_pattern

# What may stand before a name in its line.
STARTS_LINE: Final = compile_pattern(
    rb"(?:\xef\xbb\xbf)?([ \t]*+(?:- ++)*+)(?:(?:[#;]++|//|export|set|ENV|ARG) *+)?(?:%s)?" % QUOTE
)
PAIR_KEY: Final = compile_pattern(
    rb"(?:%s)?\b(?i:name|key|path)(?:%s)? ?[:=] *(?:%s[\w ]{0,24})?\Z" % (QUOTE, QUOTE, QUOTE)
)
NETRC: Final = compile_pattern(rb"\blogin \S+ \Z")
OPENS_ELEMENT: Final = compile_pattern(rb"<(?:\w{1,16}:)?\Z")
OPENS_PAIR: Final = compile_pattern(rb"([\[\]-],? ?)?\[ ?(?:%s)?\Z" % QUOTE)
SETS: Final = compile_pattern(rb"(?:set|setx|ENV|[Ss]et[Ee]nv|[_-]header) \Z")
BRACKET: Final = compile_pattern(rb"[{\[][^}\]]*+\Z")

# What may follow it.
SEPARATOR: Final = compile_pattern(
    rb"(%s)?\]?(?:==(?! )|!=|([ \t]*+)([:?+]=|=>|=(?!=)|:(?!:|//))([ \t]*+))" % QUOTE
)
NEXT_ARGUMENT: Final = compile_pattern(
    rb"(?:%s)?(?:(,)\s{0,200}+|[ \t\r]{0,9}+\n\s{0,200}+(- ++)|(?:[ \t]|\\\r?\n){1,200}+)" % QUOTE
    + rb"(?!(?:%s)?(?:--[a-z]|-[A-Za-z]\b)|[|&;<>\]])" % QUOTE
)
SECOND_ARGUMENT: Final = compile_pattern(rb"""["'], ?(?=["'])""")  # define('DB_PASSWORD', '…')
SECOND_ITEM: Final = compile_pattern(rb"""(?:%s)?, ?(?=[^,\]\n]{1,4096}+\])""" % QUOTE)
ELEMENT_CONTENT: Final = compile_pattern(rb"(?: [^<>]{0,256}+(?<!/))?>\s{0,200}+(?:<[Vv]alue>|(?!<\w))")
# After the attribute that names an element of XML, or a part of a form.
NAMED_CONTENT: Final = compile_pattern(rb'"(?:>(?=[^\s<])|\r\n\r\n)')
QUOTED_NEXT: Final = compile_pattern(rb"[ (](?=%s\S)" % QUOTE)
SWITCH: Final = compile_pattern(rb"/[\w-]++:(?!\s|r[ow]\b|/[a-z])")  # /password:…, but not /volume:/mount
# A property in XML, and a variable in Terraform.
VALUE_NEARBY: Final = compile_pattern(rb'</name>\s{0,64}+<value>|" \{[^{}]{0,256}?\bdefault *+= *+')
LETTERS_AND_DIGITS: Final = compile_pattern(rb"(?=\S{0,64}\d)(?=\S{0,64}[A-Za-z])\S{6}")
LAST_WORD: Final = compile_pattern(rb"""[ \t]++(?=(?:"[^"\n]{1,200}"|\S{1,200}+);?[ \t]*+\r?(?:\n|\Z))""")
ONLY_WORDS: Final = compile_pattern(
    rb"""\S{1,200}+(?: [^\s=/|&$"'<>\\#-][^\s=/|&$"']{0,64}+){1,16}+\r?(?:\n|\Z)"""
)
IS: Final = compile_pattern(rb" is:? (?=\S{0,64}\d)")
# As apimachinery's field.Error goes on after the name of a field. Some quote the value.
FIELD_ERROR: Final = compile_pattern(
    rb'((?:Invalid|Unsupported|Duplicate) value: (?=\\*"))|[A-Z][a-z]+ value\b|Forbidden:|Not found:|Too long'
)
PLAIN_WORD: Final = compile_pattern(rb"[A-Za-z][a-z]{0,15}[.,]?(?:\s|\Z)")
PORT_OR_TAG: Final = compile_pattern(rb"(?:v?[\d.]{1,12}|latest)(?![\w!])")
VALUE_KEY: Final = compile_pattern(rb"(?i:value|\bdefault)(?:%s)? ?[:=][ \t]*+" % QUOTE)
EDGE_OF_BRACKETS: Final = compile_pattern(rb"[{<]\W{0,9}+\w{1,64}+\W{0,9}[:= ]|\}|/>")
ANCHOR: Final = compile_pattern(rb" &([\w-]++) ++")
INDENT: Final = compile_pattern(rb"\n([ \t]*+)(?=[^\s#])")
