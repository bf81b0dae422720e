"""How a place in an API object is written in annotations and diffs, as in `spec.users[0].token`."""

import re
from collections.abc import Iterable
from typing import Final

import msgspec

# The annotation in which `kubectl apply` keeps a copy of the object.
LAST_APPLIED: Final = "kubectl.kubernetes.io/last-applied-configuration"

_PLAIN_KEY: Final = re.compile(r"[\w-]+", re.ASCII)


def spell_step(step: str | int) -> str:
    """`.key`, `["unusual/key"]` or `[0]`."""
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if _PLAIN_KEY.fullmatch(step) else f"[{msgspec.json.encode(step).decode()}]"


def spell_path(steps: Iterable[str | int]) -> str:
    return "".join(map(spell_step, steps)).removeprefix(".")
