"""The measurement of `overlay`, at the usual size and at ten times it."""

import os
import subprocess
from contextlib import contextmanager, nullcontext
from functools import partial

from tests.install.bases import server
from tests.tools.benchmark.measure import Sample, Trial
from tests.tools.benchmark.objects import as_yaml
from tests.tools.benchmark.packages import package
from tests.tools.benchmark.setting import BenchmarkError, on_core
from tests.tools.benchmark.traffic import KIB
from tests.tools.benchmark.workloads import TENFOLD


@contextmanager
def _trial(times, setting):
    """A server's own manifests among those of a whole release. Start-up is included."""
    with setting.scratch() as scratch:
        manifests, others = scratch / "manifests.yaml", package(0, 100 * KIB * times)["spec"]["resources"]
        manifests.write_bytes(b"---\n".join([*map(as_yaml, server()), *map(str.encode, others.values())]))
        command = setting.audit_sidecar("overlay", f"--output={scratch / 'component'}", manifests)

        def measure():
            with on_core(setting.proxy_core), subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, used = os.wait4(process.pid, 0)
            if status or not (scratch / "component" / "kustomization.yaml").exists():
                raise BenchmarkError("overlay wrote no component")
            return Sample(cpu=used.ru_utime + used.ru_stime)

        yield Trial(
            f"`overlay` on {100 * times:,} KiB of manifests", ("sidecar",), lambda _: nullcontext(measure)
        )


TRIALS = {"overlay": partial(_trial, 1), "overlay" + TENFOLD: partial(_trial, 10)}
