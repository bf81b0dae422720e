"""The figures that a release is held to."""

from dataclasses import dataclass

from tests.tools.benchmark.workloads import TENFOLD

MOST_GROWTH = 11  # of CPU, for ten times the size


@dataclass(frozen=True)
class Target:
    """A limit on one of the sidecar's figures, as a multiple of the rival's figure if there is a rival.

    With a `baseline`, it is a multiple of the sidecar's own figure in that workload.
    """

    workload: str
    figure: str
    rival: str | None
    must: float
    goal: float | None = None
    baseline: str | None = None

    @property
    def is_minimum(self):
        return self.figure.startswith("requests per")

    def is_met_by(self, value):
        return value >= self.must if self.is_minimum else value <= self.must


_THROUGH_THE_AGGREGATOR = ("aggregator-20", "aggregator-100", "aggregator-400")
_PLAIN_JSON = "create-log" + TENFOLD
TARGETS = [
    Target("create-webhook", "requests per CPU-second", "peer", 9, 12),
    *(Target(name, "requests per CPU-second", "peer", 4.5, 6) for name in _THROUGH_THE_AGGREGATOR),
    *(Target(name, "requests per second", "peer", 2, 2.5) for name in _THROUGH_THE_AGGREGATOR),
    *(Target(name, "CPU", "nginx", 2.3, 1.8) for name in ("create-log-http1", "create-log")),
    Target("create-log-quiet", "CPU", "nginx", 3.5, 2.5),
    *(Target(name, "CPU", "nginx", 2.1, 1.5) for name in ("get-http1", "get")),
    *(Target(name, "CPU", "nginx", 1.7, 1.5) for name in ("watch-http1", "watch")),
    *(Target(name, "CPU", "nginx", 2) for name in ("list", "tunnel", "relay")),
    Target("update-64k", "requests per CPU-second", "peer", 5.5, 8),
    Target("update-1m", "requests per CPU-second", "peer", 4.5, 8),
    *(Target(name + TENFOLD, "CPU", None, 3, 2, _PLAIN_JSON) for name in ("redaction", "cbor", "protobuf")),
    Target("yaml" + TENFOLD, "CPU", None, 5, 3, _PLAIN_JSON),
    Target("latency", "added p50", "peer", 0.5, 0.3),
    Target("idle-watches" + TENFOLD, "peak MiB", None, 256, 160),
    Target("idle", "peak MiB", None, 72, 50),
    Target("idle", "seconds to start", None, 1),
    Target("collect", "requests per CPU-second", None, 10_000),
]
