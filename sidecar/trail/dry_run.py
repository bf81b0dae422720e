"""Whether a write asked the server not to keep it."""

from enum import StrEnum
from typing import Final

import msgspec
from msgspec import Struct

from sidecar.audit.annotations import BODY_OMITTED
from sidecar.audit.request_info import WRITE_VERBS, parse_query
from sidecar.trail.entry import Entry

# These reach a container or another server, which knows nothing of dry runs.
CONNECTING_SUBRESOURCES: Final = frozenset({"attach", "exec", "portforward", "proxy"})


class DryRun(StrEnum):
    NO = ""
    YES = "dry run"
    UNSURE = "dry run, unless its unrecorded body said otherwise"


class _DeleteOptions(Struct, rename="camel"):
    dry_run: list[str] | None = None


def dry_run(entry: Entry) -> DryRun:
    ref = entry.object_ref
    if entry.verb not in WRITE_VERBS or not ref or ref.subresource in CONNECTING_SUBRESOURCES:
        return DryRun.NO
    deletes = entry.verb.startswith("delete")
    # A delete that has a body takes no options from its URL (DeleteResource in endpoints/handlers/delete.go).
    if deletes and entry.request_object:
        try:
            options = msgspec.json.decode(entry.request_object, type=_DeleteOptions)
        except (ValueError, RecursionError):
            return DryRun.NO
        return DryRun.YES if options.dry_run else DryRun.NO
    _, _, query = entry.request_uri.partition("?")
    if not query or "dryRun" not in parse_query(query):
        return DryRun.NO
    had_no_body = entry.response_object and BODY_OMITTED not in entry.annotations
    return DryRun.UNSURE if deletes and not had_no_body else DryRun.YES
