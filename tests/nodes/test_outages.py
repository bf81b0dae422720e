"""Drains, a collector that is away, and a sidecar that is killed, on a cluster that has only IPv6."""

import os
import time
from datetime import datetime

import pytest

from tests.nodes.rig.cluster import DEADLINE, NODES, status_of
from tests.nodes.rig.servers import stand_in
from tests.nodes.rig.site import COLLECTOR
from tests.nodes.rig.writes import Writes
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.nodes

FAMILY = "IPv6"
# For how long the collector is away, at least. The product promises 600.
ABSENCE = int(os.environ.get("COLLECTOR_ABSENCE_SECONDS", "0"))


def scale_collector(site, replicas):
    site.cluster.kubectl("scale", "-nkube-system", "statefulset/audit-collector", f"--replicas={replicas}")


def test_draining_the_node_that_has_everything_loses_no_write(site):
    first, second = NODES
    site.cluster.kubectl("cordon", second)
    site.install(stand_in(site.cluster))
    site.cluster.kubectl("uncordon", second)

    with Writes(site.cluster) as writes:
        writes.wait_for_more()
        site.cluster.drain(first)
        writes.wait_for_more()

    assert [pod["spec"]["nodeName"] for pod in (site.server(), site.wait_for_collector())] == [second] * 2
    site.assert_collected_once(writes.audited)
    site.assert_whole()


@pytest.mark.timeout(600 + ABSENCE)
def test_no_write_is_lost_while_the_collector_is_away_and_each_node_is_drained(site):
    site.install(stand_in(site.cluster))
    first_server = site.server()

    with Writes(site.cluster) as writes:
        scale_collector(site, 0)
        site.cluster.kubectl(
            "wait", "-nkube-system", "--for=delete", f"--timeout={DEADLINE}s", f"pod/{COLLECTOR}"
        )
        back_at = time.monotonic() + ABSENCE
        for node in NODES:
            writes.wait_for_more()
            site.cluster.drain(node)
        writes.wait_for_more()
        time.sleep(max(0, back_at - time.monotonic()))
        scale_collector(site, 1)
        site.wait_for_collector()
        writes.wait_for_more()

    assert site.server()["metadata"]["uid"] != first_server["metadata"]["uid"]
    site.assert_collected_once(writes.audited)
    site.assert_whole()


def test_delivery_resumes_as_soon_as_a_replaced_collector_is_ready(site):
    site.install(stand_in(site.cluster))

    with Writes(site.cluster) as writes:
        writes.wait_for_more()
        site.cluster.kubectl("delete", "-nkube-system", f"pod/{COLLECTOR}")
        [ready] = [
            each for each in site.wait_for_collector()["status"]["conditions"] if each["type"] == "Ready"
        ]
        name = wait_until(lambda: not (write := site.create()).failure and write.name, "a write")
        wait_until(lambda: name in site.times_collected(), "its event", DEADLINE)
        delay = time.time() - datetime.fromisoformat(ready["lastTransitionTime"]).timestamp()

    print(f"delivered {delay:.1f} s after the collector was ready")
    # The aim is 3 s. This leaves room for a busy machine, but not for a connection attempt's 30 s.
    assert delay < 15
    site.assert_collected_once(writes.audited)
    site.assert_whole()


def test_a_killed_sidecar_comes_back_without_the_server_or_a_loss(site):
    site.install(stand_in(site.cluster))
    pod = site.server()

    with Writes(site.cluster) as writes:
        writes.wait_for_more()
        site.cluster.kill(pod, "audit-sidecar")
        killed = time.time()
        wait_until(lambda: status_of(site.server(), "audit-sidecar")["restartCount"], "a restart", DEADLINE)
        writes.wait_for_more()

    back = max((each.ended for each in writes.failed), default=killed)
    print(f"the last write failed {back - killed:.1f} s after the kill")
    assert status_of(site.server(), "wardle-server")["restartCount"] == 0
    site.assert_collected_once(writes.audited)
