"""The figures that `budget` computes. The Structs here are its JSON output."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Final

from msgspec import Struct
from msgspec.structs import astuple

from sidecar.audit.policy import Policy
from sidecar.audit.policy_model import PolicyRule
from sidecar.history.budget.reachability import unreachable_rules, useless_values
from sidecar.history.budget.replay import NO_RULE, Replay
from sidecar.history.budget.tally import DIMENSIONS, UniqueRequests, Volume, VolumeTally
from sidecar.support.errors import ConfigError
from sidecar.trail.entry import Entry
from sidecar.trail.scratch import scratch_database

DAY: Final = 86_400
_SHORTEST_SPAN: Final = 1.0


class _Model(Struct, rename="camel", omit_defaults=True):
    pass


class Cost(_Model):
    """A volume of events. The rates are absent if the log spans less than a second."""

    events: int
    bytes: int
    events_per_day: float | None = None
    bytes_per_day: float | None = None


class Share(Cost, kw_only=True):
    name: str


class RuleStatus(StrEnum):
    OK = "ok"
    UNMATCHED = "unmatched"  # by any event in this log
    SHADOWED = "shadowed"  # for every event in this log that it matches
    UNREACHABLE = "unreachable"  # by any request at all


class RuleCost(_Model):
    index: int | None  # None for the requests that match no rule
    rule: PolicyRule | None
    status: RuleStatus
    shadowed_by: list[int] = []
    useless_values: list[str] = []
    before: Cost | None = None
    after: Cost | None = None
    unsized_events: int = 0
    estimated_events: int = 0


class LostWrites(_Model):
    user: str
    verb: str
    resource: str
    events: int


class Forecast(_Model):
    after: Cost
    lost_write_count: int
    lost_writes: list[LostWrites]
    writes_losing_bodies: int


class Usage(_Model):
    first: datetime
    last: datetime
    total: Cost
    by: dict[str, list[Share]]


class Budget(_Model):
    usage: Usage | None = None
    rules: list[RuleCost] | None = None
    forecast: Forecast | None = None


def check_rules(policy: Policy) -> list[RuleCost]:
    unreachable = unreachable_rules(policy)
    return [
        RuleCost(
            index=number,
            rule=rule,
            status=RuleStatus.UNREACHABLE if number in unreachable else RuleStatus.OK,
            shadowed_by=unreachable.get(number, []),
            useless_values=list(useless_values(rule)),
        )
        for number, rule in enumerate(policy.rules)
    ]


def measure(entries: Iterable[Entry], policy: Policy | None, top: int) -> Budget:
    with scratch_database() as database:
        tally = VolumeTally(database, "logged")
        replay = policy and Replay(policy, VolumeTally(database, "lost"))
        requests = UniqueRequests(database)
        for entry in requests.among(entries):
            tally.add(entry)
            if replay:
                replay.add(entry)
        first, last = requests.first, requests.last
        if first > last:
            raise ConfigError("there are no events to measure")

        seconds = (last - first).total_seconds()
        shares = {
            dimension: [
                Share(*astuple(_cost(volume, seconds)), name=key[dimension])
                for key, volume in tally.largest(dimension, by="bytes", limit=top)
            ]
            for dimension in DIMENSIONS
        }
        usage = Usage(first=first, last=last, total=_cost(tally.total(), seconds), by=shares)
        if not replay:
            return Budget(usage)
        replay.finish()
        return Budget(usage, _rule_costs(replay, seconds), _forecast(replay, seconds, top))


def _rule_costs(replay: Replay, seconds: float) -> list[RuleCost]:
    costs = check_rules(replay.policy)
    if NO_RULE in replay.uses:
        costs.append(RuleCost(index=None, rule=None, status=RuleStatus.OK))
    for cost in costs:
        number = NO_RULE if cost.index is None else cost.index
        if use := replay.uses.get(number):
            cost.before, cost.after = _cost(use.before, seconds), _cost(use.after, seconds)
            cost.unsized_events, cost.estimated_events = use.unsized, use.estimated
            cost.status = RuleStatus.OK  # it did apply, as to a user whose name has a star
        elif cost.status is RuleStatus.OK:
            cost.shadowed_by = replay.shadowing(number)
            cost.status = RuleStatus.SHADOWED if cost.shadowed_by else RuleStatus.UNMATCHED
    return costs


def _forecast(replay: Replay, seconds: float, top: int) -> Forecast:
    uses = replay.uses.values()
    after = Volume(sum(use.after.events for use in uses), sum(use.after.bytes for use in uses))
    lost = replay.lost_writes.largest("user", "verb", "resource", by="events", limit=top)
    return Forecast(
        after=_cost(after, seconds),
        lost_write_count=replay.lost_writes.total().events,
        lost_writes=[LostWrites(**key, events=volume.events) for key, volume in lost],
        writes_losing_bodies=sum(use.writes_losing_bodies for use in uses),
    )


def _cost(volume: Volume, seconds: float) -> Cost:
    if seconds < _SHORTEST_SPAN:
        return Cost(volume.events, volume.bytes)
    days = seconds / DAY
    return Cost(volume.events, volume.bytes, round(volume.events / days, 2), round(volume.bytes / days, 2))
