"""The measurements that need a real control plane. It shares the rig's core."""

import time
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from tests.rig.aggregated import flunder_api
from tests.rig.control_plane import token
from tests.tools.benchmark import traffic, usage
from tests.tools.benchmark.contenders import CONTENDERS, DefaultInstall, OurSidecar, Peer, read_logs
from tests.tools.benchmark.driver import Rig
from tests.tools.benchmark.measure import Run, Sample, Trial
from tests.tools.benchmark.objects import API_VERSION
from tests.tools.benchmark.setting import endpoint

# Flow control exempts this group, so the front queues and refuses nothing.
ADMIN = traffic.Caller("admin", ("system:masters", "system:authenticated"))


def _trusting(setting, front):
    return setting.replace(
        front_proxy_ca_file=front.front_proxy_ca.cert_file, trust_flags=front.sidecar_flags
    )


@contextmanager
def through_aggregator(at_once, setting, front, *, ours=OurSidecar, way="through the aggregator"):
    proxies = {"sidecar": ours, "peer": Peer}
    setting = _trusting(setting, front)
    exchanges = [replace(each, caller=replace(ADMIN, token=token("admin"))) for each in traffic.creates(1024)]
    traffic_file = traffic.write_traffic(setting.directory / "through-aggregator", exchanges)
    client = endpoint(setting.client, front.serving_ca)

    @contextmanager
    def start(contender):
        with (
            setting.scratch() as scratch,
            proxies[contender](setting, scratch, "webhook") as proxy,
            # HTTP/1.1 as far as the aggregator, which leaves it more of the core that they share.
            Rig(setting, scratch, traffic_file, front.port, client, proxy, http2=False) as rig,
        ):
            run = Run(rig, proxy, exchanges)

            def measure():
                with front.aggregate(API_VERSION, proxy.port):
                    run.warm_up(3 * setting.seconds, AtOnce=at_once)
                    # The aggregator chooses the version of HTTP, unseen by the rig.
                    return replace(run.timed(3 * setting.seconds, AtOnce=at_once), http2=None)

            yield measure
            run.verify()

    yield Trial(f"1 KiB create {way}, {at_once} at once", tuple(proxies), start)


@contextmanager
def idle(setting, front):
    """With trust read from the cluster's ConfigMap, and the webhook on."""
    setting = _trusting(setting, front)

    def measure(contender):
        with setting.scratch() as scratch, CONTENDERS[contender](setting, scratch, "webhook") as proxy:
            time.sleep(setting.seconds)
            return Sample(peak_mib=usage.memory_mib(proxy.process.pid, "VmHWM"), start=proxy.start_seconds)

    yield Trial("idle in a cluster", ("sidecar", "peer"), lambda name: nullcontext(partial(measure, name)))


@contextmanager
def own_audit_flags(setting, front):
    """What a real server's own audit log adds to its CPU, under the sidecar's default policy.

    One server runs both, since two would differ by more than the cost sought: its policy ignores one
    namespace. The creates are dry runs, which are audited alike and keep etcd out of the figure.
    """
    namespaces = {"server, not auditing": "unaudited", "server, with its own log": "audited"}
    audited = {"level": "RequestResponse", "omitStages": ["RequestReceived"], "omitManagedFields": True}
    policy = [audited | {"namespaces": ["audited"]}, {"level": "None"}]
    client = endpoint(front.client_ca.issue("admin", groups=["system:masters"]), front.client_ca)
    with ExitStack() as stack:
        directory = stack.enter_context(setting.scratch())
        api = stack.enter_context(flunder_api(front, directory, policy=policy))
        usage.pin(api.server.daemon.process.pid, setting.proxy_core)
        client["CA"] = str(api.sidecar.backend_pki_dir / "ca.crt")
        runs = {}
        for contender, namespace in namespaces.items():
            exchanges = traffic.dry_runs(ADMIN, namespace)
            traffic_file = traffic.write_traffic(directory / namespace, exchanges)
            server = SimpleNamespace(
                measured_pids=[api.server.daemon.process.pid],
                sink="log",
                audited_methods=["POST"] if namespace == "audited" else [],
                logged_events=lambda: read_logs(api.server.directory.glob("audit*.log")),
            )
            rig = stack.enter_context(Rig(setting, directory, traffic_file, api.server.port, client))
            runs[contender] = Run(rig, server, exchanges)

        @contextmanager
        def start(contender):
            runs[contender].warm_up(2 * setting.seconds, AtOnce=16)
            yield lambda: runs[contender].timed(2 * setting.seconds, AtOnce=16)
            runs[contender].verify()

        yield Trial("1 KiB create, straight to a real server", tuple(namespaces), start)


TRIALS = {
    **{f"aggregator-{n}": partial(through_aggregator, n) for n in (20, 100, 400)},
    "default-install": partial(
        through_aggregator, 20, ours=DefaultInstall, way="from the aggregator to the collector's disk"
    ),
    "idle": idle,
    "server-flags": own_audit_flags,
}
