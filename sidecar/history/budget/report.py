"""A budget as text for people."""

from collections.abc import Iterator, Sequence
from typing import Final

from sidecar.audit.policy_model import GroupResources, PolicyRule
from sidecar.history.budget.costs import DAY, Budget, Cost, Forecast, RuleCost, RuleStatus, Usage
from sidecar.support.clock import whole_seconds
from sidecar.support.diagnostics import printable
from sidecar.trail.console import Console, Style, counted, size

_LONGEST_RULE: Final = 70


def print_budget(budget: Budget, policy_name: str, console: Console) -> None:
    if budget.usage:
        _print_usage(budget.usage, console)
    if budget.usage and budget.rules and budget.forecast:
        _print_rules(budget.usage.total, budget.rules, budget.forecast, policy_name, console)
        _print_losses(budget.forecast, console)
    elif budget.rules:
        count = counted(len(budget.rules), "rule")
        if idle := sum(rule.status is RuleStatus.UNREACHABLE for rule in budget.rules):
            console.print(printable(f"{policy_name} loads, but {idle} of its {count} can never apply."))
        else:
            console.print(printable(f"{policy_name} is a valid policy of {count}."))
        for remark in _idle_rules(budget.rules):
            console.print(console.paint(remark, Style.YELLOW))
        console.print(console.paint("To see what it costs, add a log, or - for standard input.", Style.DIM))


def _print_usage(usage: Usage, console: Console) -> None:
    total, seconds = usage.total, (usage.last - usage.first).total_seconds()
    console.print(
        f"{counted(total.events, 'event')} and {size(total.bytes)} in {_span(seconds)},"
        f" from {whole_seconds(usage.first.timestamp())} to {whole_seconds(usage.last.timestamp())}."
    )
    if total.events_per_day is None:
        console.print("That is too short for a daily rate, so the figures below are totals.")
    else:
        events, volume = _figures(total)
        caveat = ", if the rest of the day is like it" if seconds < DAY else ""
        console.print(console.paint(f"That is {events} events and {volume} a day{caveat}.", Style.BOLD))

    rows: list[Sequence[str]] = []
    for dimension, shares in usage.by.items():
        rows += [(), (*_headings(total), "SHARE", dimension.upper())]
        rows += [(*_figures(s), f"{s.bytes / total.bytes:.1%}", s.name or "(none)") for s in shares]
        if rest := total.bytes - sum(share.bytes for share in shares):
            rows.append(("", "", f"{rest / total.bytes:.1%}", "(all others)"))
    console.print_table(rows, numbers=3)


def _print_rules(
    before: Cost, rules: list[RuleCost], forecast: Forecast, name: str, console: Console
) -> None:
    unsized = sum(rule.unsized_events for rule in rules)
    events, volume = _figures(forecast.after)
    console.print()
    volume = f"{'at least ' if unsized else ''}{volume}{'' if before.events_per_day is None else ' a day'}"
    headline = f"With {name}: {events} events and {volume} ({forecast.after.bytes / before.bytes - 1:+.0%})."
    console.print(console.paint(printable(headline), Style.BOLD))

    events_heading, bytes_heading = _headings(before)
    rows: list[Sequence[str]] = [
        (),
        ("RULE", events_heading, "AFTER", bytes_heading, "AFTER", "LEVEL", "FOR"),
    ]
    for rule in rules:
        (old_events, old_bytes), (new_events, new_bytes) = _figures(rule.before), _figures(rule.after)
        figures = old_events, new_events, old_bytes, f"≥ {new_bytes}" if rule.unsized_events else new_bytes
        if rule.rule:
            rows.append((str(rule.index), *figures, rule.rule.level, _describe(rule.rule)))
        else:
            rows.append(("-", *figures, "None", "whatever matches no rule"))
    console.print_table(rows, numbers=5)

    console.print()
    for remark in _idle_rules(rules):
        console.print(console.paint(remark, Style.YELLOW))
    if unsized:
        console.print(f"≥: the log lacks the bodies that {counted(unsized, 'event')} would hold.")
    if estimated := sum(rule.estimated_events for rule in rules):
        console.print(
            f"AFTER includes an estimate for {counted(estimated, 'event')} at stages the log omits."
        )
    console.print("Requests that the log's own policy left out are not counted.")


def _print_losses(forecast: Forecast, console: Console) -> None:
    console.print()
    if forecast.writes_losing_bodies:
        console.print(f"{counted(forecast.writes_losing_bodies, 'write')} would be recorded without bodies.")
    if not forecast.lost_write_count:
        console.print(console.paint("Every write in the log would still be recorded.", Style.GREEN))
        return
    lost = counted(forecast.lost_write_count, "write")
    console.print(console.paint(f"{lost} in the log would no longer be recorded:", Style.RED))
    rows: list[Sequence[str]] = [(), ("WRITES", "VERB", "RESOURCE", "USER")]
    rows += [(f"{each.events:,}", each.verb, each.resource, each.user) for each in forecast.lost_writes]
    if rest := forecast.lost_write_count - sum(each.events for each in forecast.lost_writes):
        rows.append((f"{rest:,}", "(all others)", "", ""))
    console.print_table(rows, numbers=1)


def _idle_rules(rules: list[RuleCost]) -> Iterator[str]:
    for rule in rules:
        earlier = f"rule{'s' * (len(rule.shadowed_by) > 1)} {', '.join(map(str, rule.shadowed_by))}"
        if rule.status is RuleStatus.UNREACHABLE:
            reason = f"it is shadowed by {earlier}" if rule.shadowed_by else "it describes no request"
            yield f"Rule {rule.index} can never apply: {reason}."
        elif rule.status is RuleStatus.SHADOWED:
            yield f"Rule {rule.index} is shadowed by {earlier} for all that it matches in this log."
        elif rule.status is RuleStatus.UNMATCHED:
            yield f"Rule {rule.index} matches nothing in this log."
        yield from (printable(f"Rule {rule.index}: {problem}.") for problem in rule.useless_values)


def _describe(rule: PolicyRule) -> str:
    selectors = {
        "verbs": rule.verbs,
        "resources": [name for entry in rule.resources or () for name in _resource_names(entry)],
        "urls": rule.non_resource_urls,
        "namespaces": rule.namespaces,
        "users": rule.users,
        "groups": rule.user_groups,
    }
    text = " ".join(f"{key}={','.join(values)}" for key, values in selectors.items() if values)
    return text[: _LONGEST_RULE - 1] + "…" if len(text) > _LONGEST_RULE else text or "everything"


def _resource_names(entry: GroupResources) -> Iterator[str]:
    names = f"({','.join(entry.resource_names)})" if entry.resource_names else ""
    for spelling in entry.resources or ["*"]:
        resource, slash, subresource = spelling.partition("/")
        yield f"{resource}{'.' if entry.group else ''}{entry.group or ''}{slash}{subresource}{names}"


def _headings(cost: Cost) -> tuple[str, str]:
    return ("EVENTS", "BYTES") if cost.events_per_day is None else ("EVENTS/DAY", "BYTES/DAY")


def _figures(cost: Cost | None) -> tuple[str, str]:
    if not cost:
        return "-", "-"
    if cost.events_per_day is None or cost.bytes_per_day is None:
        return f"{cost.events:,}", size(cost.bytes)
    rate = cost.events_per_day
    return f"{rate:.2f}" if 0 < rate < 1 else f"{rate:,.0f}", size(cost.bytes_per_day)


def _span(seconds: float) -> str:
    for unit, length in (("days", DAY), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} seconds"
