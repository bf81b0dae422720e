"""Flag syntax as Kubernetes' Go programs read it, so that operators can paste what they have."""

import argparse
import math
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, Final

# Every spelling that strconv.ParseBool takes.
BOOLEANS: Final = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)

_SECONDS: Final = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER: Final = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
_TERM: Final = re.compile(rf"{_NUMBER}({'|'.join(_SECONDS)})")
_QUANTITY: Final = re.compile(rf"{_NUMBER}(?:([KMGTPE])i|([mkMGTPE])|[eE]([-+]?[0-9]{{1,2}}))?")


def duration(text: str) -> float:
    """A Go duration such as `1m30s`, in seconds."""
    if text != "0" and (not text or _TERM.sub("", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 500ms, 30s or 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))


def boolean(text: str) -> bool:
    if text not in BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return BOOLEANS[text]


def quantity(text: str) -> int:
    """A Kubernetes quantity such as `512Mi`, `1.5G` or `1e6`, rounded up to a whole number."""
    found = _QUANTITY.fullmatch(text)
    if found is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a quantity such as 256Ki, 512Mi or 1G")
    number, binary, decimal, exponent = found.groups()
    if binary:
        return math.ceil(Decimal(number) * (1 << 10 * (1 + "KMGTPE".index(binary))))
    power = 3 * ("m kMGTPE".index(decimal) - 1) if decimal else int(exponent or 0)
    return math.ceil(Decimal(number).scaleb(power))


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of zero or more")
    return int(text)


def port(text: str) -> int:
    if count(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port")
    return int(text)


def matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
        return text

    return parse


def optional_path(text: str) -> Path | None:
    """`--flag=` is the same as no flag."""
    return Path(text) if text else None


def comma_list(text: str) -> list[str]:
    return text.split(",") if text else []


# Keyword sets for `add_argument`. A switch is `--flag` or `--flag=false`; repeated lists add up.
SWITCH: Final[dict[str, Any]] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
LIST: Final[dict[str, Any]] = {"type": comma_list, "action": "extend", "metavar": "A,B"}

# How a value is read, by the placeholder that stands for it in the help.
_PLACEHOLDERS: Final[dict[str, dict[str, Any]]] = {
    "BOOL": SWITCH | {"default": False},
    "A,B": LIST,
    "PORT": {"type": port},
    "DURATION": {"type": duration},
    "QPS": {"type": float},
    **{name: {"type": optional_path} for name in ("FILE", "DIR")},
    **{name: {"type": count} for name in ("N", "MIB", "BYTES", "DAYS")},
}


class FlagSet:
    """Declares flags as the help shows them, such as `-o --output=DIR`. `prefix` begins each usage."""

    def __init__(self, group: argparse._ActionsContainer, prefix: str = "") -> None:
        self._group, self._prefix = group, prefix

    def add(self, usage: str, summary: str, **given: Any) -> None:
        """`given` is for `add_argument`. The help names the default, unless `summary` describes it."""
        names, _, placeholder = usage.partition("=")
        options = {"metavar": placeholder, **_PLACEHOLDERS.get(placeholder, {})} if placeholder else {}
        if given.get("default") and "(default: " not in summary:
            summary += " (default: %(default)s)"
        self._group.add_argument(*(self._prefix + names).split(), help=summary, **options | given)
