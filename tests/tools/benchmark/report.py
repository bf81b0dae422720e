"""The figures as Markdown tables."""

import platform
import re
import subprocess
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import median_high

from tests.tools.benchmark.measure import Sample
from tests.tools.benchmark.targets import MOST_GROWTH, TARGETS
from tests.tools.benchmark.workloads import TENFOLD

_FIGURES = "\n## Figures\n"


@dataclass
class Result:
    title: str
    samples: dict[str, list[Sample]]  # by contender

    def median(self, contender):
        columns = [[getattr(run, field.name) for run in self.samples[contender]] for field in fields(Sample)]
        return Sample(*(None if None in column else median_high(column) for column in columns))

    def added(self, contender, percentile):
        """Latency beyond that of no proxy at all, where that was measured too."""
        if contender == "direct" or "direct" not in self.samples:
            return None
        return getattr(self.median(contender), percentile) - getattr(self.median("direct"), percentile)

    def figure(self, contender, name):
        sample = self.median(contender)
        return {
            "requests per CPU-second": sample.cpu and 1 / sample.cpu,
            "requests per second": sample.rate,
            "CPU": sample.cpu,
            "added p50": self.added(contender, "p50"),
            "peak MiB": sample.peak_mib,
            "seconds to start": sample.start,
        }[name]


def _number(value, scale=1, unit=""):
    if value is None:
        return ""
    value *= scale
    return f"{value:,.{0 if abs(value) >= 100 or unit == '%' else 1 if abs(value) >= 10 else 2}f}{unit}"


def _table(heading, columns, rows):
    """Without the columns that no row fills; nothing at all if there are no rows."""
    filled = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    lines = [[row[index] for index in filled] for row in (columns, ["---"] * len(columns), *rows)]
    return (
        "\n".join([f"### {heading}", "", *(f"| {' | '.join(line)} |" for line in lines), ""]) if rows else ""
    )


def _targets(results):
    for target in TARGETS:
        result = results.get(target.workload)
        if not result or not {"sidecar", target.rival or "sidecar"} <= result.samples.keys():
            continue
        value = result.figure("sidecar", target.figure)
        if value is None:
            continue
        unit, what = "", target.figure
        if target.rival:
            value /= result.figure(target.rival, target.figure)
            unit, what = "x", f"{what}, against {target.rival}"
        elif target.baseline:
            if not (baseline := results.get(target.baseline)):
                continue
            value /= baseline.figure("sidecar", target.figure)
            unit, what = "x", f"{what}, against a {baseline.title}"
        must = f"{'at least' if target.is_minimum else 'at most'} {target.must:,g}{unit}"
        goal = f"{target.goal:,g}{unit}" if target.goal else ""
        measured = [_number(value, unit=unit), "met" if target.is_met_by(value) else "**missed**"]
        yield [result.title, _protocol(result.median("sidecar")), what, must, goal, *measured]
    for usual, large in _pairs(results):
        if (growth := _factor(usual, large)) > MOST_GROWTH:
            must = f"at most {MOST_GROWTH}x"
            yield [large.title, "", "growth of CPU", must, "", _number(growth, unit="x"), "**missed**"]


def _protocol(sample):
    return {True: "2", False: "1.1", None: ""}[sample.http2]


def _cells(result, contender):
    """Every figure of one row, by the heading of its column."""
    sample, costs = result.median(contender), [each.cpu for each in result.samples[contender]]
    spread = (max(costs) - min(costs)) / sample.cpu if sample.cpu and costs[1:] else None
    return {
        "Work": result.title,
        "HTTP": _protocol(sample),
        "Contender": contender,
        "CPU µs/request": _number(sample.cpu, 1e6),
        "CPU µs/MiB": _number(sample.moved_mib and sample.cpu / sample.moved_mib, 1e6),
        "Spread": _number(spread, 100, "%"),
        "Requests/s": _number(sample.rate),
        "MiB/s": _number(sample.moved_mib and sample.rate * sample.moved_mib),
        "p99 ms": _number(sample.p99, 1e3),
        "Added p50 µs": _number(result.added(contender, "p50"), 1e6),
        "Added p99 µs": _number(result.added(contender, "p99"), 1e6),
        "Peak MiB": _number(sample.peak_mib),
        "Its core busy": _number(sample.proxy_busy, 100, "%"),
        "Seconds to start": _number(sample.start),
    }


_LOAD = ["Peak MiB", "Its core busy"]
# A row goes to the first table whose first column it fills.
_TABLES = {
    "At rest": ["Seconds to start", "Peak MiB"],
    "Latency on one connection": ["Added p50 µs", "Added p99 µs", "CPU µs/request"],
    "Streams": ["CPU µs/MiB", "Spread", "MiB/s", *_LOAD],
    "Requests": ["CPU µs/request", "Spread", "Requests/s", "p99 ms", *_LOAD],
}


def _medians(results):
    """Work that only the sidecar did, at both sizes, is left to the table of growth."""
    rows = [
        _cells(result, contender)
        for name, result in results.items()
        if len(result.samples) > 1 or not {name.removesuffix(TENFOLD), _tenfold(name)} <= results.keys()
        for contender in result.samples
    ]
    for heading, headings in _TABLES.items():
        columns = ["Work", "HTTP", "Contender", *headings]
        yield _table(heading, columns, [[row[each] for each in columns] for row in rows if row[headings[0]]])
        rows = [row for row in rows if not row[headings[0]]]


def _tenfold(name):
    return name.removesuffix(TENFOLD) + TENFOLD


def _pairs(results):
    """The sidecar's results at the usual size and at ten times that."""
    for name, usual in results.items():
        if name + TENFOLD in results and "sidecar" in usual.samples:
            yield usual, results[name + TENFOLD]


def _factor(usual, large):
    return large.median("sidecar").cpu / usual.median("sidecar").cpu


def _growth(results):
    for usual, large in _pairs(results):
        before, after = usual.median("sidecar"), large.median("sidecar")
        cpu = [_number(before.cpu, 1e6), _number(after.cpu, 1e6), _number(_factor(usual, large), unit="x")]
        yield [usual.title, large.title, *cpu, _number(before.peak_mib), _number(after.peak_mib)]


def method(setting, rounds):
    build = subprocess.check_output(setting.audit_sidecar("--version"), text=True).strip()
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured with {build} on {cpu[1] if cpu else platform.machine()}.\n"
        f"Figures are medians of {rounds} interleaved runs of {setting.seconds:g} s (longer in a cluster)."
    )


def targets(results):
    """`results` are by the name of their workload."""
    columns = ["Work", "HTTP", "Figure", "Must", "Goal", "Measured", "Result"]
    return _table("Targets", columns, list(_targets(results)))


def figures(results):
    growth = ["Usual", "Ten times", "CPU µs", "then", "Growth", "Peak MiB", "then"]
    tables = [
        *reversed(list(_medians(results))),
        _table("The sidecar at ten times the size", growth, list(_growth(results))),
    ]
    return "\n".join(filter(None, tables))


def with_figures(page, text):
    """The text of docs/performance.md, with `text` in place of its last section."""
    return f"{page[: page.index(_FIGURES)]}{_FIGURES}\n{text}"
