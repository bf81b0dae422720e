"""The figures as Markdown tables."""

from dataclasses import dataclass, fields
from statistics import median

from tests.benchmark.measure import Sample
from tests.benchmark.workloads import TARGETS, TENFOLD


@dataclass
class Result:
    title: str
    samples: dict[str, list[Sample]]  # by contender

    def median(self, contender):
        columns = [[getattr(run, field.name) for run in self.samples[contender]] for field in fields(Sample)]
        return Sample(*(None if None in column else median(column) for column in columns))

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
            "seconds to listen": sample.start,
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
        "\n".join([f"## {heading}", "", *(f"| {' | '.join(line)} |" for line in lines), ""]) if rows else ""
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
        met = value >= target.bound if target.relation == "at least" else value <= target.bound
        goal = f"{target.relation} {target.bound:g}{unit}"
        yield [result.title, what, goal, _number(value, unit=unit), "met" if met else "**missed**"]


_FIGURES = ["Work", "Contender", "CPU µs/request", "Spread", "CPU µs/MiB", "Requests/s", "p50 µs", "p99 µs"]
_FIGURES += ["Added p50 µs", "Added p99 µs", "Peak MiB", "Its core busy", "Rig busy", "Start s"]


def _figures(results):
    for result in results.values():
        for contender, samples in result.samples.items():
            sample, costs = result.median(contender), [each.cpu for each in samples]
            yield [
                result.title,
                contender,
                _number(sample.cpu, 1e6),
                _number((max(costs) - min(costs)) / sample.cpu, 100, "%") if sample.cpu and costs[1:] else "",
                _number(sample.moved_mib and sample.cpu and sample.cpu / sample.moved_mib, 1e6),
                _number(sample.rate),
                *(_number(latency, 1e6) for latency in (sample.p50, sample.p99)),
                *(_number(result.added(contender, percentile), 1e6) for percentile in ("p50", "p99")),
                _number(sample.peak_mib),
                *(_number(share, 100, "%") for share in (sample.proxy_busy, sample.rig_busy)),
                _number(sample.start),
            ]


def _growth(results):
    for name, result in results.items():
        large = results.get(name + TENFOLD)
        if large and "sidecar" in result.samples:
            before, after = result.median("sidecar"), large.median("sidecar")
            cpu = [
                _number(before.cpu, 1e6),
                _number(after.cpu, 1e6),
                _number(after.cpu / before.cpu, unit="x"),
            ]
            yield [result.title, large.title, *cpu, _number(before.peak_mib), _number(after.peak_mib)]


def markdown(results):
    """`results` are by the name of their workload."""
    growth = ["Usual", "Ten times", "CPU µs/request", "then", "Growth", "Peak MiB", "then"]
    tables = [
        _table("Targets", ["Work", "Figure", "Target", "Measured", "Result"], list(_targets(results))),
        _table("Medians", _FIGURES, list(_figures(results))),
        _table("The sidecar at ten times the size", growth, list(_growth(results))),
    ]
    return "\n".join(filter(None, tables))
