"""Tells the operator what the store has found, unasked: in metrics, in the log and in Kubernetes Events."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from prometheus_client import Gauge

from sidecar.collector.store import Status
from sidecar.kube.client import ApiClient, ApiError
from sidecar.net.reactor import Reactor
from sidecar.support.clock import whole_seconds
from sidecar.support.metrics import Tally
from sidecar.support.threads import in_thread, repeat_job
from sidecar.trail.retention import DAY_SECONDS
from sidecar.trail.verdict import Gap, GapKind

log: Final = logging.getLogger(__name__)

_CHECK_SECONDS: Final = 2.0
_LONGEST_MESSAGE: Final = 1000

_GAPS: Final = Tally("audit_sidecar_collector_gaps", "Gaps found in the trail, by kind.", ["kind"]).counts
_USED: Final = Gauge("audit_sidecar_collector_retention_used_ratio", "At 1, the oldest writes are deleted.")
_EXPECTED: Final = Gauge(
    "audit_sidecar_collector_retention_expected_seconds",
    "How long writes will be kept, at their rate so far.",
)
_GOAL: Final = Gauge("audit_sidecar_collector_retention_goal_seconds", "How long they are to be kept.")


def export_retention(status: Callable[[], Status], goal_days: int) -> None:
    _GOAL.set(goal_days * DAY_SECONDS)
    _USED.set_function(lambda: used_ratio(status()))
    _EXPECTED.set_function(lambda: expected_retention(status(), time.time()))


def used_ratio(status: Status) -> float:
    return min(status.used_bytes / status.limit_bytes, 1.0) if status.limit_bytes else 0.0


def expected_retention(status: Status, now: float) -> float:
    """The age of the oldest write at the moment when the room is used up."""
    used = used_ratio(status)
    return (now - status.oldest_write) / used if used and status.oldest_write else math.inf


class GapAlarm:
    """Reports each gap once. `announce` names the ConfigMap that the Events are about, if there is one."""

    def __init__(
        self, reactor: Reactor, gaps: Callable[[], Sequence[Gap]], api: ApiClient | None, announce: str | None
    ) -> None:
        self._reactor, self._gaps, self._api, self._announce = reactor, gaps, api, announce
        self._counted: set[str] = set()
        self._posted: set[str] = set()
        _GAPS.update({(kind,): 0 for kind in GapKind})
        repeat_job(reactor, _CHECK_SECONDS, self._check, "looking for gaps")

    async def _check(self) -> None:
        gaps = {_identity(gap): gap for gap in self._gaps()}
        for identity in gaps.keys() - self._counted:
            _GAPS[gaps[identity].kind,] += 1
            log.error("the trail has a gap: %s", gaps[identity].describe())
        self._counted = set(gaps)
        self._posted &= self._counted
        if self._api and self._announce and (unposted := self._counted - self._posted):
            identity = unposted.pop()  # one at a time, so that a flood of gaps is none for the API
            post = partial(_post_event, self._api, self._announce, identity, gaps[identity])
            if await in_thread(self._reactor, post):
                self._posted.add(identity)


def _identity(gap: Gap) -> str:
    """It stays the same while the gap grows, and across restarts."""
    return hashlib.sha256(repr((str(gap.kind), gap.pod, gap.start)).encode()).hexdigest()[:16]


def _post_event(api: ApiClient, config_map: str, identity: str, gap: Gap) -> bool:
    (namespace, name), now = config_map.split("/"), whole_seconds(time.time())
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{name}.{identity}"},
        "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name},
        "type": "Warning",
        "reason": "AuditSenderSilent" if gap.kind is GapKind.SILENCE else "AuditTrailGap",
        "message": gap.describe()[:_LONGEST_MESSAGE],
        "source": {"component": "audit-collector"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        api.post(f"/api/v1/namespaces/{namespace}/events", event)
    except ApiError as error:
        if error.code != 409:  # an earlier run has posted it
            log.warning("cannot post an Event about a gap: %s", error)
            return False
    return True
