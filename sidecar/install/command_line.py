"""A container's long flags, read as Go's pflag reads them."""

from collections.abc import Iterable
from dataclasses import dataclass

from sidecar.gocompat.flags import BOOLEANS
from sidecar.install.model import Container

# pflag never gives a boolean the next word. For flags of unknown type, a next word without a dash is taken.
_BOOLEAN_FLAGS = (
    "authentication-skip-lookup",
    "authentication-tolerate-lookup-failure",
    "disable-http2-serving",
)


@dataclass(frozen=True)
class Flag:
    name: str
    value: str
    places: tuple[tuple[str, int], ...]  # its one or two words, as ("command" or "args", index)

    def __str__(self) -> str:
        return f"--{self.name}={self.value}"


def parse_flags(container: Container) -> list[Flag]:
    given = [*container.command, *container.args]
    places = [("command", i) for i in range(len(container.command))]
    places += [("args", i) for i in range(len(container.args))]
    flags = []
    for position, word in enumerate(given):
        if not word.startswith("--") or word == "--":
            continue
        spelling, equals, value = word[2:].partition("=")
        name, width = spelling.replace("_", "-"), 1  # component-base accepts either separator
        if not equals:
            value = "true"
            if name not in _BOOLEAN_FLAGS and position + 1 < len(given) and given[position + 1][:1] != "-":
                value, width = given[position + 1], 2
        flags.append(Flag(name, value, tuple(places[position : position + width])))
    return flags


def words(settings: dict[str, str]) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.items()]


def values(flags: Iterable[Flag], name: str) -> list[str]:
    """The value of every occurrence. Those of a list flag add up."""
    return [flag.value for flag in flags if flag.name == name]


def is_on(flags: Iterable[Flag], name: str) -> bool:
    return BOOLEANS.get(last(flags, name), False)


def last(flags: Iterable[Flag], name: str) -> str:
    """The value in force of a scalar flag. Empty means unset, as it does to the server."""
    return ["", *values(flags, name)][-1]
