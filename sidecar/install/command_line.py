"""A container's long flags, read as Go's pflag reads them."""

from dataclasses import dataclass

from sidecar.gocompat.flags import BOOLEANS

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


class Flags(list[Flag]):
    def values(self, name: str) -> list[str]:
        """The value of every occurrence. Those of a list flag add up."""
        return [flag.value for flag in self if flag.name == name]

    def last(self, name: str) -> str:
        """The value in force of a scalar flag. Empty means unset, as it does to the server."""
        return ["", *self.values(name)][-1]

    def is_on(self, name: str) -> bool:
        return BOOLEANS.get(self.last(name), False)


def parse_flags(command: list[str], args: list[str]) -> Flags:
    given, flags = [*command, *args], Flags()
    places = [("command", i) for i in range(len(command))] + [("args", i) for i in range(len(args))]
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
