"""Events that were lost. Each loss is counted and logged at once, and kept until every output has said so."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Final

import prometheus_client

from sidecar.audit.annotations import SEAL
from sidecar.audit.chain import ChainWriter, digest, link_of
from sidecar.support.diagnostics import log_bug

log: Final = logging.getLogger(__name__)

_LOST: Final = prometheus_client.Counter("apiserver_audit_error", "Events that a backend lost.", ["plugin"])
for _plugin in ("log", "webhook", "truncate"):
    _LOST.labels(_plugin)


def count_lost(plugin: str, cause: object, events: int = 1) -> None:
    _LOST.labels(plugin).inc(events)
    log.error("%s lost %d event(s): %s", plugin, events, cause)


def explain(error: Exception) -> str:
    """Why a store failed, in words that are fit for the trail."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    log_bug("storing events")
    return f"an internal error ({type(error).__name__})"


class Unreported:
    """The losses that one output has yet to write a `loss` event for. Its chain keeps their number."""

    def __init__(self, output: str, chain: ChainWriter | None) -> None:
        self.output, self.chain = output, chain
        self.by_cause: Counter[str] = Counter()
        self.replaced: list[str] = []  # as in the annotation REPLACED
        if chain and (events := chain.unreported_losses()):
            self.by_cause["an earlier run ended before it could say why"] = events


class Losses:
    """Tells every output of a loss. The collector writes no events of its own, so it has none to tell."""

    def __init__(self, outputs: Sequence[Unreported] = ()) -> None:
        self._outputs = outputs

    def add(self, cause: str, events: int) -> None:
        for output in self._outputs:
            output.by_cause[cause] += events
            if output.chain:
                output.chain.add_unreported_losses(events)

    def lose(self, output: str, cause: str, events: int = 1, plugin: str = "") -> None:
        count_lost(plugin or output, cause, events)
        self.add(f"the {output}: {cause}", events)

    def replace(self, line: bytes, substitute: bytes | None) -> None:
        """The receiver refused a line that is in the chain, so `verify` needs its digest to get past it."""
        is_own = f'"{SEAL}":'.encode() in line[-500:]  # reporting those would feed on itself
        link = link_of(line)
        for output in self._outputs:
            if link and not is_own and output.output == "webhook":
                output.replaced.append(f"{link}/{digest(line)}/{digest(substitute) if substitute else ''}")
