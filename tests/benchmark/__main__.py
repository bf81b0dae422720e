"""Measures the sidecar beside the Go peer and nginx, checks every answer and event, and prints Markdown.

    python -m tests.benchmark --peer=/path/to/apiservice-audit-proxy         # everything
    python -m tests.benchmark create-log --contender=sidecar --rounds=1      # one figure, for tuning
    python -m tests.benchmark create-log --contender=sidecar --rounds=1 --seconds=10 --profile=stacks.txt

It needs Linux, two idle cores, go and nginx; the rows in a cluster also need etcd and kube-apiserver.
"""

import argparse
import os
import sys
import tempfile
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

from tests.benchmark.measure import prepared
from tests.benchmark.profiling import profiled
from tests.benchmark.report import Result, markdown
from tests.benchmark.setting import BenchmarkError, Setting, on_core
from tests.benchmark.workloads import WORKLOADS


def parse(argv):
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [*WORKLOADS]
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all of\n" + "\n".join(names))
    add("--peer", default=os.environ.get("PEER_BINARY"), help="the peer's binary (default: $PEER_BINARY)")
    add("--contender", action="append", help="sidecar, peer, nginx or direct; may be repeated")
    add("--rounds", type=int, default=3, help="runs of each contender, taken in turn (default: 3)")
    add("--seconds", type=float, default=1, help="the length of a run (default: 1)")
    add("--profile", type=Path, metavar="FILE", help="sample the sidecar with py-spy, which slows it")
    args = parser.parse_args(argv)
    if unknown := set(args.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    args.workloads = args.workloads or names
    return args


def take_turns(args, title, contenders, measure):
    """Interleaved, so that a slow minute of the machine falls on all of them."""
    result = Result(title, {contender: [] for contender in contenders})
    for _ in range(args.rounds):
        for contender in contenders:
            print(f"{title}: {contender}", file=sys.stderr)
            result.samples[contender].append(measure(contender))
    return result


def run_workload(args, setting, name):
    workload = WORKLOADS[name]
    contenders = args.contender or [c for c in ("sidecar", *workload.rivals) if c != "peer" or args.peer]
    observer = partial(profiled, args.profile) if args.profile else nullcontext
    with prepared(setting, workload, args.seconds, observer) as measure:
        return take_turns(args, workload.title, contenders, measure)


def main(argv=None):
    args = parse(argv)
    if not args.peer:
        print("Leaving out the peer: give --peer or set PEER_BINARY.", file=sys.stderr)
    results, failed = {}, []
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
        setting = Setting(Path(directory), args.peer)
        with on_core(setting.rig_core):
            for name in args.workloads:
                try:
                    results[name] = run_workload(args, setting, name)
                except (BenchmarkError, pytest.skip.Exception) as error:
                    print(f"{name}:", *traceback.format_exception_only(error), file=sys.stderr)
                    failed.append(name)
    print(markdown(results))
    if failed:
        print(f"**No figures for {', '.join(failed)}:** the reasons are on standard error.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
