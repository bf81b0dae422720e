"""`audit-sidecar state`: objects as they were at one time."""

import argparse
import json
from collections import Counter
from typing import Final

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.history import selection
from sidecar.history.objects.snapshots import Snapshot, describe_request, snapshot_of
from sidecar.history.objects.states import ObjectKey, Presence
from sidecar.history.reconstruction import Reconstruction
from sidecar.history.selection import Selection
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import JsonObject
from sidecar.trail.console import Console, add_output_flag, counted
from sidecar.trail.entry import encode_members, qualified
from sidecar.trail.reader import LOG_HELP, Logs
from sidecar.trail.scratch import scratch_database

_MOST_DELETIONS_NAMED: Final = 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="*", metavar="LOG", help=f"{LOG_HELP} (the default)")
    parser.add_argument(
        "--at",
        type=selection.moment,
        metavar="TIME",
        help="such as 2026-03-04T05:06 (UTC), or 90m ago (default: the end of the log)",
    )
    add_output_flag(parser, "json prints one object to a line", default="yaml")
    selection.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    with Console() as console, scratch_database() as database:
        logs = Logs(args.logs, console)
        past = Reconstruction(database, Selection(args), args.at, needs_diffs=bool(args.changed))
        past.replay(logs.one_after_another())
        counts: Counter[str] = Counter()
        for key, state, doubt in past.selected_objects():
            if state.presence is not Presence.DELETED:
                snapshot = snapshot_of(key, state, doubt)
                counts[snapshot.provenance.certainty] += 1
                _print(key, snapshot, args.output, console)
                continue
            counts["deleted"] += 1
            if counts["deleted"] <= _MOST_DELETIONS_NAMED:
                console.tell(f"{_title(key)} was deleted by {describe_request(state.witness)}")
        for remark in past.remarks():
            console.tell(remark)
        shares = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
        console.tell(f"{counted(counts.total(), 'object')}: {shares}" if counts else "no objects to show")
    return logs.exit_status


def _print(key: ObjectKey, snapshot: Snapshot, output: str, console: Console) -> None:
    if output == "json":
        console.print_json(encode_members(snapshot.content | {"auditState": snapshot.provenance}))
        return
    comments = [f"{_title(key)}: {snapshot.provenance.certainty}", *snapshot.provenance.notes]
    console.print(
        "\n".join(["---", *(f"# {printable(line)}" for line in comments), _as_yaml(snapshot.content)])
    )


def _as_yaml(content: JsonObject) -> str:
    try:
        is_printable = json.dumps(content, ensure_ascii=False).isprintable()
        return dump_yaml(content, allow_unicode=is_printable).removesuffix("\n")
    except RecursionError:
        return json.dumps(content)  # which is YAML too


def _title(key: ObjectKey) -> str:
    resource = qualified(key.resource, key.api_group)
    return f"{resource} {key.namespace}/{key.name}" if key.namespace else f"{resource} {key.name}"
