"""What the collector reports unasked, and how much room it gives its store."""

import math
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from sidecar.collector import volume
from sidecar.collector.announcing import address_data
from sidecar.collector.monitoring import GapAlarm, expected_retention
from sidecar.collector.store import Status
from sidecar.collector.volume import ClaimSize, room_for_log
from sidecar.config.memory import MIB
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import STANDBY
from sidecar.support.errors import ConfigError
from sidecar.trail.digests import Anchor
from tests.authn.test_tokens import Reactor
from tests.rig.server import Response
from tests.rig.store import DAY, HOUR, ChainedPod, Claim


def test_a_silent_sender_is_counted_once_and_its_event_is_posted_until_the_api_takes_it(api, tmp_path):
    claim, reactor, answers = Claim(tmp_path), Reactor(), [500, 201]
    api.handler = lambda _: Response(answers.pop(0), {})
    GapAlarm(reactor, lambda: claim.store.status.gaps, ApiClient(str(api.kubeconfig)), "audit/collector")
    claim.post(ChainedPod(claim).start()).wait(HOUR / 2)

    for _ in range(4):
        reactor.advance(2)
        if not reactor.getDelayedCalls():
            reactor.deliver()
        claim.wait(60)
    _, request = api.requests
    assert (request.target, request.json()["reason"]) == (
        "/api/v1/namespaces/audit/events",
        "AuditSenderSilent",
    )
    assert "shop/server-1" in request.json()["message"]
    assert REGISTRY.get_sample_value("audit_sidecar_collector_gaps_total", {"kind": "silence"}) == 1


@pytest.mark.parametrize(("used", "days"), [(0, math.inf), (25, 40), (100, 10), (130, 10)])
def test_ten_days_of_writes_tell_how_long_writes_will_be_kept(used, days):
    status = Status(Anchor(""), [], oldest_write=DAY, used_bytes=used, limit_bytes=100)
    assert expected_retention(status, now=11 * DAY) == days * DAY


@pytest.mark.parametrize(
    ("claim_mib", "spool_mib", "maxbackup", "room_mib"),
    [(100, 0, 0, 75), (100, 25, 0, 50), (100, 0, 2, 30), (0, 0, 0, None)],
    ids=["the claim", "with a spool", "the flags", "an unknown claim"],
)
def test_the_claim_limits_a_log_on_a_larger_disk(tmp_path, claim_mib, spool_mib, maxbackup, room_mib):
    flags, claim = SimpleNamespace(maxsize=10, maxbackup=maxbackup), SimpleNamespace(bytes=claim_mib * MIB)
    assert room_for_log(flags, tmp_path, claim, spool_mib * MIB, 1) == (room_mib and room_mib * MIB)


def test_the_standby_announces_its_own_port_of_an_ipv6_service():
    spec = {"clusterIP": "fd00::9", "ports": [{"name": "https", "port": 1}, {"name": "standby", "port": 2}]}
    api = SimpleNamespace(get={"/api/v1/namespaces/audit/services/collector": {"spec": spec}}.get)
    announced = address_data(api, "audit/collector", STANDBY, None, "PEM")
    assert announced == {"standby-server": "https://[fd00::9]:2", "standby-ca.crt": "PEM"}


def test_a_claim_without_a_size_is_a_failure_to_read_it(api, monkeypatch):
    claims, attempts = [{}, {"status": {"capacity": {"storage": "2Mi"}}}], []
    api.handler = lambda _: Response(200, claims.pop(0))
    # The real thread never ends, and would go on calling a port that a later test may have.
    monkeypatch.setattr(volume, "poll", lambda _clock, _seconds, attempt, _action: attempts.append(attempt))
    claim = ClaimSize(Reactor(), ApiClient(str(api.kubeconfig)), "audit/log")
    [read] = attempts
    with pytest.raises(ConfigError, match="it has none yet"):
        read()
    assert claim.bytes == 0
    read()
    assert claim.bytes == 2 * MIB
