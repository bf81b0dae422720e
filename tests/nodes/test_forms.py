"""Each form is installed, upgraded and removed by the manual's own commands, while writes go on."""

import pytest

from tests.nodes.rig.manual import CURRENT, AdmissionPolicy, Helm, Kustomize, Manifests
from tests.nodes.rig.servers import stand_in
from tests.nodes.rig.site import COLLECTOR
from tests.nodes.rig.writes import Writes

pytestmark = pytest.mark.nodes

FAMILY = "IPv4"


@pytest.fixture(params=[Kustomize, Helm, AdmissionPolicy])
def form(request, site):
    chosen = request.param(site, stand_in(site.cluster))
    chosen.deploy()
    return chosen


def sidecar_images(pod):
    return [container["image"] for container in pod["spec"].get("initContainers", [])]


def test_installing_and_removing_loses_no_write(site, form):
    site.wait_for_api()
    with Writes(site.cluster) as writes:
        form.install(CURRENT)
        form.verify()
        collector = site.wait_for_collector()
        writes.wait_for_more()
        form.remove()
        writes.wait_for_more(audited=False)
        assert sidecar_images(site.server()) == []

    # Other servers may need it.
    assert site.wait_for_collector()["metadata"]["uid"] == collector["metadata"]["uid"]
    site.assert_collected_once(writes.audited)
    site.assert_whole()


def test_upgrading_loses_no_write(site, form, previous_release):
    if not previous_release:
        pytest.skip("this copy of the project lacks its history")
    form.install(previous_release)
    site.wait_for_collector()
    # That release's commands could restart the server before its admission policy was in force.
    if not sidecar_images(site.server()):
        site.restart_server()
    site.wait_for_api()
    site.disown_containers()
    running = site.cluster.kubectl("exec", "-nkube-system", COLLECTOR, "--", "audit-sidecar", "--version")
    assert running.split()[1] == previous_release.version

    with Writes(site.cluster) as writes:
        writes.wait_for_more()
        form.install(CURRENT)
        form.verify()
        [image] = sidecar_images(site.server())
        writes.wait_for_more()

    assert image.endswith(f":{CURRENT.version}")
    assert site.wait_for_collector()["spec"]["containers"][0]["image"] == image
    site.assert_collected_once(writes.audited)
    assert site.assert_whole()["olderEvents"] >= 10


def test_a_rollout_with_the_sidecar_fails_no_more_requests_than_one_without(site):
    def roll(audited):
        with Writes(site.cluster) as writes:
            site.restart_server()
            writes.wait_for_more(audited)
        print(f"{len(writes.failed)} of {len(writes.all)} writes failed", *writes.failed, sep="\n")
        return writes

    form = Manifests(site, stand_in(site.cluster))
    form.deploy()
    site.wait_for_api()
    without = roll(audited=False)
    form.install(CURRENT)
    site.server()
    with_sidecar = roll(audited=True)
    form.remove()

    assert sidecar_images(site.server()) == []
    assert len(with_sidecar.failed) <= len(without.failed)
    site.assert_collected_once(with_sidecar.audited)
