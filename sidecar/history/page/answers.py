"""What the page shows for the query of its address."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, Final, NamedTuple

import msgspec

from sidecar.history.listing import Listing
from sidecar.history.objects.model import Diff, Presence
from sidecar.history.objects.snapshots import describe_request, object_as_it_was
from sidecar.history.objects.states import ObjectKey
from sidecar.history.page.catalog import Catalog
from sidecar.history.page.chart import Chart
from sidecar.history.reconstruction import Reconstruction
from sidecar.history.selection import Filters, parse_networks, parse_statuses
from sidecar.history.times import parse_last_instant, parse_time
from sidecar.history.views.objects import as_yaml
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import Entry
from sidecar.trail.scratch import scratch_database

_MOST_ROWS: Final = 50
_MOST_OBJECTS: Final = 20
# The latest matches are looked for among ever more events. Beyond the last step, the reader is asked first.
_SEARCH_STEPS: Final = (1000, 8000, 64_000, 300_000)
_LONGEST_INDENTED: Final = 256 * 1024
_TICK: Final = timedelta(microseconds=1)


class Row(NamedTuple):
    entry: Entry
    diff: Diff | None


class _LatestRows:
    """A View."""

    def __init__(self) -> None:
        self._latest: deque[Row | str] = deque(maxlen=_MOST_ROWS)

    def render(self, entry: Entry, diff: Diff | None) -> Row | str:
        return Row(entry, diff) if diff else entry.line.decode()

    def write(self, rendered: Row | str) -> None:
        self._latest.append(rendered)

    def rows(self) -> list[Row]:
        return [
            Row(decode_stored(row.encode()), None) if isinstance(row, str) else row for row in self._latest
        ]


def answer(catalog: Catalog, params: Mapping[str, str]) -> dict[str, Any]:
    """The template's values. Raises ValueError if a parameter cannot be used."""
    filters = _filters(params)
    since = filters.since.timestamp() if filters.since else catalog.first
    until = filters.until.timestamp() if filters.until else catalog.last + 0.001
    values: dict[str, Any] = {"chart": Chart(catalog.portions, since, max(since, until))}
    if "at" in params:
        return values | _objects(
            catalog, replace(filters, since=None, until=None), parse_last_instant(params["at"])
        )
    if "event" in params:
        return values | _events(catalog, filters, parse_time(params["event"]))
    if "before" in params:
        filters = replace(filters, until=parse_time(params["before"]))
    return values | _latest(catalog, replace(filters, writes=not (filters.verb or "reads" in params)))


def _filters(params: Mapping[str, str]) -> Filters:
    """Each parameter is named as the flag of `show`."""
    values: dict[str, Any] = {}
    for field in fields(Filters):
        if text := params.get(field.name.replace("_", "-")):
            if field.name in ("since", "until"):
                values[field.name] = parse_time(text)
            elif field.name in ("source_ip", "status"):
                values[field.name] = (parse_statuses if field.name == "status" else parse_networks)(text)
            else:  # a name may itself hold a comma
                values[field.name] = field.default is False or list(filter(None, {text, *text.split(",")}))
    return Filters(**values)


def _latest(catalog: Catalog, filters: Filters) -> dict[str, Any]:
    rows: list[Row] = []
    remarks: list[str] = []
    older = None  # the time before which the search can go on
    for period in _periods(catalog, filters):
        found, said = _listed(catalog, period, with_diffs=bool(filters.changed))
        rows, remarks = (found + rows)[-_MOST_ROWS:], remarks + said
        older = period.since if period.since != filters.since else None
        if len(rows) == _MOST_ROWS:
            # The next page begins with the oldest row again, since others may share its time.
            oldest = rows[0].entry.time
            older = oldest + _TICK * (oldest != rows[-1].entry.time)
            break
    if rows and not filters.changed:
        ids = [row.entry.audit_id for row in rows]
        again = replace(filters, audit_id=ids, since=rows[0].entry.time, until=rows[-1].entry.time + _TICK)
        diffs = {entry.line: diff for entry, diff in _listed(catalog, again, with_diffs=True)[0]}
        rows = [Row(row.entry, diffs.get(row.entry.line)) for row in rows]
    return {"rows": rows[::-1], "older": older and older.isoformat(), "remarks": dict.fromkeys(remarks)}


def _periods(catalog: Catalog, filters: Filters) -> Iterator[Filters]:
    """The filters for one period after another, going back in time."""
    until, events = filters.until, 0
    steps = [] if filters.query().keys() else list(_SEARCH_STEPS)  # with a key, the index finds them all
    for portion in catalog.portions if steps else ():
        if until and portion.latest >= until.timestamp():
            continue
        events += portion.events
        since = datetime.fromtimestamp(portion.latest, UTC)
        if filters.since and since <= filters.since:
            break
        if events > steps[0]:
            yield replace(filters, since=since, until=until)
            until, events = since, 0
            if not (steps := steps[1:]):
                return
    yield replace(filters, until=until)


def _listed(catalog: Catalog, filters: Filters, with_diffs: bool) -> tuple[list[Row], list[str]]:
    listing = Listing(catalog.source(), filters, with_diffs, latest := _LatestRows())
    listing.show()
    return latest.rows(), list(listing.remarks())


def _events(catalog: Catalog, filters: Filters, time: datetime) -> dict[str, Any]:
    """Callers choose their audit IDs, so it takes the time as well to name an event."""
    rows, remarks = _listed(
        catalog, replace(filters, since=time, until=time + _TICK, all_stages=True), with_diffs=True
    )
    texts = [_indented(row.entry.line).decode().split("\n") for row in rows]
    return {"events": list(zip(rows, texts, strict=True)), "remarks": remarks}


def _indented(line: bytes) -> bytes:
    """Deep nesting makes a text hundreds of times as long, so a large event stays as it is."""
    return msgspec.json.format(line) if len(line) < _LONGEST_INDENTED else line


def _objects(catalog: Catalog, filters: Filters, at: datetime) -> dict[str, Any]:
    objects: list[tuple[ObjectKey, str, list[str], list[str]]] = []
    with scratch_database() as database:
        past = Reconstruction(catalog.source(), filters, at, database)
        for key, state, doubt in islice(past.objects(), _MOST_OBJECTS + 1):
            if state.presence is Presence.DELETED:
                objects.append((key, "deleted", [f"by {describe_request(state.origin)}", doubt], []))
            else:
                content, provenance = object_as_it_was(key, state, doubt)
                objects.append((key, provenance.certainty, provenance.notes, as_yaml(content).split("\n")))
        remarks = list(past.remarks())
    if len(objects) > _MOST_OBJECTS:
        remarks.append(f"these are the first {_MOST_OBJECTS} objects; `audit-sidecar state` prints them all")
    return {"objects": objects[:_MOST_OBJECTS], "at": at, "remarks": remarks}
