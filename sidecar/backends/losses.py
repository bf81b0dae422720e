"""Events that were lost. Each loss is counted and logged at once, and kept until every output has said so."""

import logging
from collections import Counter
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


class Losses:
    """The losses that each output has yet to write a `loss` event for. Its chain keeps their number.

    `chains` has each output's chain, by its name. The collector writes no events of its own, and gives none.
    """

    def __init__(self, chains: dict[str, ChainWriter | None]) -> None:
        self.chains = chains
        self.by_cause: dict[str, Counter[str]] = {output: Counter() for output in chains}
        self.replaced: dict[str, list[str]] = {output: [] for output in chains}  # as in REPLACED
        for output, chain in chains.items():
            if chain and (events := chain.unreported_losses()):
                self.by_cause[output]["an earlier run ended before it could say why"] = events

    def add(self, cause: str, events: int = 1) -> None:
        """Has the trail of every output mention them. `cause` never quotes a request."""
        for output, chain in self.chains.items():
            self.by_cause[output][cause] += events
            if chain:
                chain.add_unreported_losses(events)

    def lose(self, output: str, cause: str, events: int = 1, plugin: str = "") -> None:
        count_lost(plugin or output, cause, events)
        self.add(f"the {output}: {cause}", events)

    def replace(self, line: bytes, substitute: bytes | None) -> None:
        """The receiver refused a line that is in the chain, so `verify` needs its digest to get past it."""
        is_own = f'"{SEAL}":'.encode() in line[-500:]  # reporting those would feed on itself
        if (link := link_of(line)) and not is_own and "webhook" in self.replaced:
            sent = digest(substitute) if substitute else ""
            self.replaced["webhook"].append(f"{link}/{digest(line)}/{sent}")
