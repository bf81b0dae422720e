"""What one line of text is: JSON behind a prefix, a program's own message, or something unreadable."""

import re
from typing import Final

# An object's first key, and before it the start of any array that holds the object.
_JSON_START: Final = re.compile(rb'(?:\[[\d.,\s]{0,40}){0,4}\{\s*"[^"\\]*+"\s*:')
_JSON_ITSELF: Final = re.compile(rb'["{}\],]|\[\s*["\[{]')
_SUFFIX: Final = re.compile(rb'[ \t][^"{}\[\]]*\n')
_LONGEST_PREFIX: Final = 4096

# How a message begins in klog, in most other loggers, in logfmt and in Go's `log`.
_MESSAGE_HEADER: Final = re.compile(
    rb"\b[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ \S+:\d+\]"
    rb"|:\d\d:\d\d\S*\s+\[?(?i:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)[\]:]?(?=\s)"
    rb"|\bmsg=|\b\d{4}/\d\d/\d\d \d\d:\d\d:\d\d|^Defaulted container"
)
# Text without any of these holds no part of an event worth reporting.
_EVENT_WORDS: Final = (b"uditI", b"udit_id", b"uditid", b"requestURI", b"stageTimestamp", b"protoPayload")

NO_START: Final = "a piece of JSON whose start is missing"
_UNREADABLE: Final = {
    rb' AUDIT: id="': "the legacy format cannot be read; log with --audit-log-format=json",
    rb'""\w+"":|^"?@?\w+"?(?:,"?@?\w+"?)+\s*$': "CSV cannot be read; export the log as JSON",
    rb'"\w+"=>': "Fluent Bit's own notation cannot be read; set its format to json_lines",
    rb"^(?:---\s*$|(?:- )?[a-z]\w+:(?: \S+)?\s*$)": "YAML cannot be read; export the log as JSON",
    rb"(?i)^<(?:!doctype|html|\?xml)": "this is HTML or XML, perhaps an error page, and not a log",
    rb'":|^[\]}]': NO_START,
}


def mentions_event(text: bytes) -> bool:
    return any(map(text.__contains__, _EVENT_WORDS))


def without_prefix(line: bytes) -> bytes | None:
    """The JSON in a line, without the text around it. None if the line is a program's own message.

    A line that has no prefix comes back as it is. Text in which a JSON key ends is no prefix: it is the
    middle of an event, and what follows it may be a caller's body.
    """
    if _JSON_ITSELF.match(line.lstrip()):
        return line
    start = _JSON_START.search(line, 0, _LONGEST_PREFIX)
    before = line[: start.start() if start else _LONGEST_PREFIX]
    if (header := _MESSAGE_HEADER.search(before)) and (not start or before[header.end() :].strip()):
        return line if b'":' in before[: header.start()] else None
    if not start or b'":' in before:
        return line
    end = max(line.rfind(b"}"), line.rfind(b"]")) + 1
    return line[start.start() : end] + b"\n" if _SUFFIX.fullmatch(line, end) else line[start.start() :]


def describe_unreadable(text: bytes) -> str:
    start = text[:_LONGEST_PREFIX]
    return next(
        (problem for pattern, problem in _UNREADABLE.items() if re.search(pattern, start)), "not JSON"
    )
