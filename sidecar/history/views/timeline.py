"""Events and their diffs as text for people, one line for each request."""

from typing import Final

from sidecar.audit.annotations import CONTENT_MISSING, JOIN, POD
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.objects.diffs import Diff
from sidecar.history.views.change_text import describe_changes, shortened
from sidecar.history.views.view import View
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import dry_run, object_name
from sidecar.trail.console import Console, Style, clock
from sidecar.trail.entry import AMBIGUOUS, Entry

_WIDEST_USER: Final = 32


class Timeline(View):
    """Lines may be printed as they come, so the column of users widens when it has to."""

    def __init__(self, console: Console, wide: bool) -> None:
        self._console = console
        self._wide = wide
        self._user_width = 12
        self._second: float | None = None
        self._clock = ""

    def write(self, entry: Entry, diff: Diff | None) -> None:
        paint = self._console.paint
        user = entry.user.username or "(unknown)"
        if entry.impersonated_user:
            user = f"{user} as {entry.impersonated_user.username}"
        text = printable(f"{entry.verb:6}  {entry.code or '-':3}  {_target(entry)}")
        if entry.verb in WRITE_VERBS:
            text = paint(text, Style.BOLD)
        if self._wide:
            origin = f"from={','.join(entry.source_ips) or '-'}  pod={entry.annotations.get(POD, '-')}"
            text += paint(printable(f"  {origin}  agent={entry.user_agent or '-'}"), Style.DIM)
        for remark in remarks(entry):
            text += "  " + paint(printable(f"[{remark}]"), Style.RED if entry.failed else Style.YELLOW)
        if diff:
            lines = [(f"({note})", Style.DIM) for note in diff.notes] + describe_changes(diff)
            text += "".join([f"\n    {paint(printable(line), style)}" for line, style in lines])
        if (second := entry.time.timestamp() // 1) != self._second:
            self._second, self._clock = second, paint(clock(second), Style.DIM)
        user = printable(user)
        if self._user_width < len(user) <= _WIDEST_USER:
            self._user_width = len(user)
        self._console.print(f"{self._clock}  {user.ljust(self._user_width)}  {text}")


def _target(entry: Entry) -> str:
    if not (ref := entry.object_ref):
        return entry.path
    if not (name := ref.name or object_name(entry)):
        return f"{entry.resource} in {ref.namespace}" if ref.namespace else entry.resource
    return f"{entry.resource} {ref.namespace}/{name}" if ref.namespace else f"{entry.resource} {name}"


def remarks(entry: Entry) -> list[str]:
    """What a reader must know about an event, beyond who did what."""
    found = [progress] if (progress := _progress(entry)) else []
    if CONTENT_MISSING in entry.annotations:
        found.append("what was written is not recorded")
    if entry.annotations.get(JOIN) == AMBIGUOUS:
        found.append("not joined: several requests look alike")
    return found


def _progress(entry: Entry) -> str:
    status = entry.response_status
    if status and status.code >= 400:
        cause = shortened(status.message or status.reason)
        return f"{'dry run ' if dry_run(entry) else ''}failed{': ' if cause else ''}{cause}"
    if entry.stage in FINAL_STAGES:
        return dry_run(entry) if entry.verb in WRITE_VERBS else "ended" if entry.verb == "watch" else ""
    if entry.stage is Stage.REQUEST_RECEIVED:
        return "received"
    return status.message if status and not entry.is_request else "started"
