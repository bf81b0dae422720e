"""The work that is measured with no cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.tools.benchmark import traffic
from tests.tools.benchmark.contenders import Collecting, OurSidecar, Relay
from tests.tools.benchmark.objects import GROUP, WORDS
from tests.tools.benchmark.traffic import KIB, MIB


@dataclass(frozen=True)
class Workload:
    title: str
    exchanges: Callable[[], list[traffic.Exchange]]
    rivals: tuple[str, ...] = ()
    sink: str = "log"
    at_once: int = 16
    pause: float = 0  # between a caller's requests, so that none waits for the last one's event
    http2: bool = True
    reconnect: bool = False
    rsa: bool = False  # a serving certificate with an RSA-2048 key, not ECDSA
    ours: type[OurSidecar] = OurSidecar  # the part of the product to measure
    policy: list[dict] | None = None
    idle_watches: int = 0
    backlog: int = 0  # measure only the delivery of this many events, spooled during an outage
    per_byte: bool = False


def _size(size):
    return f"{size / MIB:.3g} MiB" if size >= MIB else f"{size / KIB:g} KiB"


def _long_policy(rules):
    """Rules of every kind that the traffic passes by, then one like the default for writes."""
    kinds = [
        lambda n: {"users": [f"system:serviceaccount:ops:{WORDS[n % 10]}-{n}"], "verbs": ["create", "get"]},
        lambda n: {"userGroups": [f"oidc:vendor-{n}", f"oidc:guest-{n}"]},
        lambda n: {"namespaces": [f"sandbox-{n}"], "resources": [{"group": GROUP}]},
        lambda n: {"resources": [{"group": GROUP, "resources": [f"widget{n}s", f"widget{n}s/status"]}]},
        lambda n: {"nonResourceURLs": [f"/debug/{n}/*"]},
    ]
    passed_by = [{"level": "Metadata"} | kinds[n % len(kinds)](n) for n in range(rules - 1)]
    return [*passed_by, {"level": "RequestResponse"}]


def _workloads(times):
    """With each workload's own measure of size multiplied."""

    def sized(title, make, size, **options):
        size *= times
        return Workload(title.format(_size(size)), lambda: make(size), **options)

    def create(title, **options):
        return Workload(title, lambda: traffic.creates(KIB), **options)

    peer, nginx = {"rivals": ("peer",), "sink": "webhook"}, {"rivals": ("nginx",)}
    streamed = nginx | {"at_once": 4, "per_byte": True}
    recorded = {"policy": [{"level": "RequestResponse"}], "at_once": 2}
    alone = {"rivals": ("peer", "nginx", "direct"), "sink": "webhook", "at_once": 1, "pause": 0.002}
    return {
        "create-webhook": sized("{} create, to the webhook", traffic.creates, KIB, **peer),
        "create-log": sized("{} create, to the log", traffic.creates, KIB, **nginx),
        "update-64k": sized("{} update", traffic.updates, 64 * KIB, **peer, at_once=4),
        "update-1m": sized("{} update", traffic.updates, MIB, **peer, at_once=2),
        "get": sized("{} GET", traffic.gets, 3 * KIB // 2, rivals=("peer", "nginx")),
        "list": sized("{} list", traffic.lists, 10 * MIB, **streamed),
        "list-recorded": sized(
            "{} list, recorded with its body", traffic.recorded_lists, 20 * KIB, **recorded
        ),
        "watch": sized("busy watch of {} objects", traffic.watches, 2 * KIB, **streamed),
        "tunnel": sized("tunnel, {} each way", traffic.tunnels, 8 * MIB, **streamed, http2=False),
        "latency": sized("{} create, one connection", traffic.creates, KIB, **alone),
        "idle-watches": create(f"create beside {1000 * times:,} idle watches", idle_watches=1000 * times),
        "gzip": sized("{} update, gzipped answer", traffic.gzipped_updates, 160 * KIB, at_once=4),
        "yaml": sized("{} apply in YAML", traffic.yaml_applies, KIB),
        "cbor": sized("{} create in CBOR", traffic.cbor_creates, KIB),
        "protobuf": sized("{} create in protobuf", traffic.protobuf_creates, KIB),
        "redaction": sized("{} create with secrets", lambda size: traffic.creates(size, secrets=True), KIB),
        "package": sized("{} package of YAML files", traffic.package_updates, 100 * KIB, at_once=4),
        "policy": create(f"create under {200 * times:,} policy rules", policy=_long_policy(200 * times)),
        "groups": Workload(
            f"create by a user in {500 * times:,} groups",
            lambda: traffic.creates_by_joiners(500 * times),
            at_once=4,
        ),
        "handshake": create(
            f"create on a new TLS connection, {16 * times} at once",
            **nginx,
            at_once=16 * times,
            http2=False,
            reconnect=True,
        ),
        "relay": sized(
            "{} GET through the API relay", traffic.own_gets, 3 * KIB // 2, **nginx, ours=Relay, http2=False
        ),
        "collect": sized("`collect`, for a {} create", traffic.creates, KIB, sink="webhook", ours=Collecting),
        "backlog": create(f"draining {2000 * times:,} spooled events", sink="webhook", backlog=2000 * times),
    }


TENFOLD = "-x10"
WORKLOADS = _workloads(1)
WORKLOADS |= {name + TENFOLD: replace(large, rivals=()) for name, large in _workloads(10).items()}
WORKLOADS |= {
    f"{name}-http1": replace(WORKLOADS[name], http2=False, rivals=("nginx",))
    for name in ("create-log", "get", "watch")
}
WORKLOADS["create-log-quiet"] = replace(
    WORKLOADS["latency"], title="1 KiB create, to the log, one connection", sink="log", rivals=("nginx",)
)
WORKLOADS["handshake-rsa"] = replace(
    WORKLOADS["handshake"], title="create on a new TLS connection, RSA certificate", rsa=True
)
