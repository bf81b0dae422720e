"""Objects as `state` prints them, in YAML or JSON."""

import json
from collections import Counter
from typing import Final

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.history.objects.snapshots import Snapshot, describe_request, snapshot_of
from sidecar.history.objects.states import ObjectKey, Presence
from sidecar.history.reconstruction import Reconstruction
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import JsonObject
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import encode_members, qualified

_MOST_DELETIONS_NAMED: Final = 10


def print_objects(past: Reconstruction, output: str, console: Console) -> None:
    counts: Counter[str] = Counter()
    for key, state, doubt in past.objects():
        if state.presence is not Presence.DELETED:
            snapshot = snapshot_of(key, state, doubt)
            counts[snapshot.provenance.certainty] += 1
            _print(key, snapshot, output, console)
            continue
        counts["deleted"] += 1
        if counts["deleted"] <= _MOST_DELETIONS_NAMED:
            console.tell(f"{_title(key)} was deleted by {describe_request(state.origin)}")
    for remark in past.remarks():
        console.tell(remark)
    shares = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    console.tell(f"{counted(counts.total(), 'object')}: {shares}" if counts else "no objects to show")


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
