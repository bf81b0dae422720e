"""The two things a list's query adds to its attributes: whether it watches, and the one name it selects.

The server takes the name only if every list option parses. Policy rules match on that name, so the
grammars of apimachinery's `fields` and `labels` packages are followed closely.
"""

import re
from collections.abc import Mapping

from sidecar.support.patterns import compile_pattern

Options = Mapping[str, list[str]]

_INTEGER = compile_pattern("([-+]?)0*([0-9]{1,19})")
_DNS_LABEL = "[a-z0-9]++(?:-++[a-z0-9]++)*+"
_DNS_SUBDOMAIN = compile_pattern(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*+")

_FIELD_TERM = compile_pattern(r"(?:[^\\,]|\\.?)++", re.DOTALL)
_FIELD_TEST = compile_pattern(r"(?>([^=]*?)(!=|==|=))((?:[^\\,=]|\\[\\,=])*+)")
_ESCAPED = compile_pattern(r"\\(.)")

_LABEL_NAME = compile_pattern("[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_BLANK = r"[ \t\r\n]*+"
_WORD = r"[^=!(),<> \t\r\n]"
_LABEL_REQUIREMENT = compile_pattern(
    rf"""{_BLANK} (?P<absent>!)? {_BLANK} (?P<key>{_WORD}++) {_BLANK}
    (?(absent) | (?: (?:==|!=|=) {_BLANK} (?P<value>{_WORD}*+)
                   | [<>] {_BLANK} (?P<number>{_WORD}++)
                   | (?:in|notin) {_BLANK} \( (?P<values>[^)]*+) \) )? )
    {_BLANK} (?: ,(?!\Z) | \Z )""",
    re.VERBOSE,
)


def wants_watch(options: Options) -> bool:
    """Go's EqualFold takes a long s for an s, as `casefold` does."""
    return "watch" in options and options["watch"][0].casefold() not in ("0", "false")


def selected_name(options: Options) -> str:
    if "fieldSelector" not in options:
        return ""
    name = _required_name(options["fieldSelector"][0])
    usable = (
        name not in ("", ".", "..")
        and "/" not in name
        and "%" not in name
        and all(_is_int64(options[key][0]) for key in ("limit", "timeoutSeconds") if key in options)
        and ("labelSelector" not in options or _is_label_selector(options["labelSelector"][0]))
    )
    return name if usable else ""


def is_dns_subdomain(text: str) -> bool:
    return len(text) <= 253 and _DNS_SUBDOMAIN.fullmatch(text) is not None


def _required_name(field_selector: str) -> str:
    names = []
    for term in sorted(_FIELD_TERM.findall(field_selector)):
        test = _FIELD_TEST.fullmatch(term)
        if test is None:
            return ""
        if test[1] == "metadata.name" and test[2] != "!=":
            names.append(test[3])
    return _ESCAPED.sub(r"\1", names[0]) if names else ""


def _is_int64(text: str) -> bool:
    integer = _INTEGER.fullmatch(text)
    return integer is not None and -(2**63) <= int(integer[1] + integer[2]) < 2**63


def _is_label_selector(selector: str) -> bool:
    # Go's lexer swallows a NUL that ends a token, and takes any other for the end of the text.
    selector = re.sub(r"(?<=[^ \t\r\n\0])\0", " ", selector).partition("\0")[0].rstrip(" \t\r\n")
    position = 0
    while position < len(selector):
        requirement = _LABEL_REQUIREMENT.match(selector, position)
        if requirement is None:
            return False
        prefix, slash, name = requirement["key"].rpartition("/")
        number = requirement["number"]
        values = (requirement["value"] or number or requirement["values"] or "").split(",")
        if not (
            _LABEL_NAME.fullmatch(name)
            and (not slash or is_dns_subdomain(prefix))
            and (not number or _is_int64(number))
            and all(_LABEL_NAME.fullmatch(word) for value in values if (word := value.strip(" \t\r\n")))
        ):
            return False
        position = requirement.end()
    return True
