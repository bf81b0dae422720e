"""Times as people write them: a date, an age, or a count since 1970."""

import re
from datetime import UTC, datetime, timedelta
from typing import Final

_SECONDS: Final = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TERM: Final = re.compile(r"(\d+\.?\d*|\.\d+)(ms|[smhdw]) ?", re.ASCII)
_AGE: Final = re.compile(rf"((?:{_TERM.pattern})+)(?:ago)?", re.ASCII)
# In seconds, milliseconds, microseconds or nanoseconds, each from 2001 on.
_EPOCH: Final = re.compile(r"(\d{10})(?:\.(\d+)|((?:\d{3}){0,3}))", re.ASCII)
# As in the name of a rotated log. ISO 8601 would read the minutes as a zone.
_DASHED: Final = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d)((?:-\d\d){1,2})(?![\d:])")
# fromisoformat alone takes any character between the date and the time, even a digit.
_ISO: Final = re.compile(r"(?:\d{4}-\d\d-\d\d|\d{8})(?:[T ]\d\d(?:[:\d].*|Z)?)?", re.ASCII)
# So that a margin can be added to any time.
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


def parse_time(text: str) -> datetime:
    """A time with no zone is UTC. Raises ValueError."""
    words = text.strip()
    try:
        if age := _AGE.fullmatch(words):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(age[1]))
            return datetime.now(UTC) - timedelta(seconds=seconds)
        if epoch := _EPOCH.fullmatch(words):
            fraction = (epoch[2] or epoch[3]).ljust(6, "0")[:6]
            return datetime.fromtimestamp(int(epoch[1]), UTC).replace(microsecond=int(fraction))
        words = words.upper().removesuffix("UTC").rstrip()
        words = _DASHED.sub(lambda found: found[1] + found[2].replace("-", ":"), words)
        if _ISO.fullmatch(words):
            when = datetime.fromisoformat(words)
            when = when if when.tzinfo else when.replace(tzinfo=UTC)
            return min(max(when, _EARLIEST), _LATEST).astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is neither a time such as 2026-03-04T05:06 nor an age such as 90m or 1d12h")


def parse_last_instant(text: str) -> datetime:
    """Times are printed without their fraction, so one that has none stands for all of its second."""
    time = parse_time(text)
    return time if time.microsecond or "." in text else time.replace(microsecond=999_999)
