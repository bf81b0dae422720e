"""One run of one workload through one contender."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import rsa

from tests.rig.audit_log import write_policy
from tests.tools.benchmark import traffic, usage
from tests.tools.benchmark.contenders import CONTENDERS, Peer
from tests.tools.benchmark.driver import Rig
from tests.tools.benchmark.setting import BenchmarkError
from tests.tools.benchmark.verify import missing_events


@dataclass
class Sample:
    """What one run showed, in seconds unless the name says otherwise. None is what it did not measure."""

    rate: float | None = None  # requests a second
    cpu: float | None = None  # a request's, until its event is delivered
    p50: float | None = None
    p99: float | None = None
    peak_mib: float | None = None
    moved_mib: float | None = None  # by one request
    proxy_busy: float | None = None  # the share of its core
    start: float | None = None
    http2: bool | None = None


@dataclass(frozen=True)
class Trial:
    """A workload that is ready to be run, by any of the contenders named.

    `start(contender)` is a context manager. It gives a function that makes one run and returns its Sample,
    and at its end checks the events of all the runs.
    """

    title: str
    contenders: tuple[str, ...]
    start: Callable[[str], AbstractContextManager[Callable[[], Sample]]]
    only_once: bool = False


class Run:
    """Load on a proxy, with every event accounted for."""

    def __init__(self, rig, proxy, exchanges):
        self.rig, self.proxy, self.exchanges = rig, proxy, exchanges
        self.audited = exchanges[0].method in proxy.audited_methods
        self.requests = 0

    def load(self, **load):
        report = self.rig.order(Load=load)
        self.requests += report["requests"]
        return report

    def await_delivery(self):
        if self.audited and self.proxy.sink == "webhook":
            return self.rig.order(Await=self.requests)["seconds"]
        if self.proxy.sink == "collector":
            self.proxy.await_empty_spool()
        return 0

    def _cpu(self):
        return sum(map(usage.cpu_seconds, self.proxy.measured_pids))

    def _peak_mib(self):
        return sum(usage.memory_mib(pid, "VmHWM") for pid in self.proxy.measured_pids)

    def warm_up(self, seconds, **load):
        """Opens the connections, fills caches and starts any worker."""
        self.load(Seconds=seconds / 4, **load)
        self.await_delivery()

    def timed(self, seconds, **load):
        with self.rig.setting.observer(self.proxy):
            cpu = self._cpu()
            report = self.load(Seconds=seconds, **load)
            busy = self._cpu() - cpu
            self.await_delivery()
            cpu = self._cpu() - cpu
        requests, seconds = report["requests"], report["seconds"]
        sample = Sample(requests / seconds, p50=report["p50"], p99=report["p99"], http2=report["http2"])
        if self.proxy.measured_pids:
            sample.cpu, sample.proxy_busy = cpu / requests, busy / seconds
            sample.peak_mib = self._peak_mib()
        return sample

    def drained(self, backlog):
        self.rig.order(Refuse=True)
        self.load(AtOnce=16, Requests=backlog)
        with self.rig.setting.observer(self.proxy):
            cpu = self._cpu()
            self.rig.order(Refuse=False)
            seconds = self.await_delivery()
            return Sample(backlog / seconds, (self._cpu() - cpu) / backlog, peak_mib=self._peak_mib())

    def verify(self):
        if self.audited:
            events = self.rig.received_events if self.proxy.sink == "webhook" else self.proxy.logged_events
            await_events(events, self.exchanges, self.requests, isinstance(self.proxy, Peer))


def await_events(events, exchanges, requests, keeps_managed_fields=False):
    """A stream's final event may follow its last byte, so the log gets a moment."""
    deadline = time.monotonic() + 10
    while missing := missing_events(events(), exchanges, requests, keeps_managed_fields=keeps_managed_fields):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{missing} of {requests} requests have no event")
        time.sleep(0.1)


@contextmanager
def prepared(setting, workload):
    """Makes the workload's traffic once, for all its runs."""
    exchanges = workload.exchanges()
    load = {"AtOnce": workload.at_once, "Reconnect": workload.reconnect, "Pause": workload.pause}
    proxies = CONTENDERS | {"sidecar": workload.ours}
    if workload.rsa:
        setting = setting.replace(
            serving=setting.authority.serving(key=rsa.generate_private_key(65537, 2048))
        )

    def measure(run):
        sample = run.drained(workload.backlog) if workload.backlog else run.timed(setting.seconds, **load)
        if workload.per_byte:
            sample.moved_mib = (len(exchanges[0].request) + len(exchanges[0].response)) / usage.MIB
        return sample

    @contextmanager
    def start(contender):
        with (
            setting.scratch() as scratch,
            proxies[contender](setting, scratch, workload.sink, flags) as proxy,
            Rig(
                setting, scratch, traffic_file, proxy.port, proxy.client_endpoint, proxy, http2=workload.http2
            ) as rig,
        ):
            run = Run(rig, proxy, exchanges)
            if workload.idle_watches:
                rig.order(Hold=workload.idle_watches)
            run.warm_up(setting.seconds, **load)
            yield lambda: measure(run)
            run.verify()

    with setting.scratch() as shared:
        traffic_file = shared / "traffic"
        traffic.write_traffic(traffic_file, exchanges + traffic.watches(2 * traffic.KIB, 1, "idle"))
        flags = []
        if workload.policy:
            usual = {"omitStages": ["RequestReceived"], "omitManagedFields": True}
            flags.append(f"--audit-policy-file={write_policy(shared / 'policy', workload.policy, **usual)}")
        # Each further outage would meet a longer back-off.
        yield Trial(workload.title, ("sidecar", *workload.rivals), start, only_once=bool(workload.backlog))
