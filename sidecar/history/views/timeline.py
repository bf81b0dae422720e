"""Events and their diffs as text for people, one line for each request."""

from typing import Final

from sidecar.audit.annotations import (
    CONTENT_HIDDEN,
    CONTENT_MISSING,
    DAMAGED,
    JOIN,
    NOT_FOUND,
    OTHER_VERSION,
    OUTCOME_UNKNOWN,
    POD,
    READ_BACK,
    READ_FAILED,
    REVEALED,
)
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.listing import View
from sidecar.history.objects.model import Diff
from sidecar.history.views.change_text import describe_diff, shortened, style_of
from sidecar.support.clock import whole_seconds
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import DryRun, dry_run, object_name
from sidecar.trail.console import Console, Style
from sidecar.trail.entry import AMBIGUOUS, Entry

_WIDEST_USER: Final = 32
_READ_BACKS: Final = {
    OTHER_VERSION: "read back after a later write",
    NOT_FOUND: "not found when read back",
    READ_FAILED: "could not be read back",
}


class Timeline(View):
    """Lines may be printed as they come, so the column of users widens when it has to."""

    def __init__(self, console: Console, wide: bool) -> None:
        self._console = console
        self._wide = wide
        self._user_width = 12

    def render(self, entry: Entry, diff: Diff | None) -> str:
        """The time, the user and the rest, with tabs between them."""
        console, user = self._console, entry.user.username or "(unknown)"
        if entry.impersonated_user:
            user = f"{user} as {entry.impersonated_user.username}"
        code = str(entry.code or "-")
        text = printable(f"{entry.verb.ljust(6)}  {code.ljust(3)}  {_target(entry)}")
        if entry.verb in WRITE_VERBS:
            text = console.paint(text, Style.BOLD)
        if self._wide:
            origin = f"from={','.join(entry.source_ips) or '-'}  pod={entry.annotations.get(POD, '-')}"
            text += console.paint(printable(f"  {origin}  agent={entry.user_agent or '-'}"), Style.DIM)
        for remark in remarks(entry):
            text += "  " + console.paint(
                printable(f"[{remark}]"), Style.RED if entry.is_refused else Style.YELLOW
            )
        if diff:
            lines = describe_diff(diff)
            if console.is_coloured or not "".join(lines).isprintable():
                lines = [console.paint(printable(line), style_of(line)) for line in lines]
            text = "\n    ".join([text, *lines])
        return f"{console.paint(whole_seconds(entry.time.timestamp()), Style.DIM)}\t{printable(user)}\t{text}"

    def write(self, rendered: str) -> None:
        clock, user, text = rendered.split("\t", 2)
        if self._user_width < len(user) <= _WIDEST_USER:
            self._user_width = len(user)
        self._console.print(f"{clock}  {user.ljust(self._user_width)}  {text}")


def _target(entry: Entry) -> str:
    if not (ref := entry.object_ref):
        return entry.path
    if not (name := ref.name or object_name(entry)):
        return f"{entry.resource} in {ref.namespace}" if ref.namespace else entry.resource
    return f"{entry.resource} {ref.namespace}/{name}" if ref.namespace else f"{entry.resource} {name}"


def remarks(entry: Entry) -> list[str]:
    """What a reader must know about an event, beyond who did what."""
    found = [progress] if (progress := _progress(entry)) else []
    annotations = entry.annotations
    if DAMAGED in annotations:
        found.append(f"damaged: {annotations[DAMAGED]}")
    if CONTENT_MISSING in annotations:
        found.append("what was written is not recorded")
    if CONTENT_HIDDEN in annotations:
        found.append(f"incomplete: hidden in {shortened(annotations[CONTENT_HIDDEN])}")
    if REVEALED in annotations:
        found.append("revealed with the escrow key")
    if READ_BACK in annotations:
        found.append(_READ_BACKS.get(annotations[READ_BACK], "read back"))
    if annotations.get(JOIN) == AMBIGUOUS:
        found.append("not joined: several requests look alike")
    return found


def _progress(entry: Entry) -> str:
    status = entry.response_status
    if status and status.code >= 400:
        cause = shortened(entry.annotations.get(OUTCOME_UNKNOWN) or status.message or status.reason)
        trial = dry_run(entry)
        outcome = "outcome unknown" if entry.is_outcome_unknown and trial is not DryRun.YES else "failed"
        return f"{'dry run ' if trial and outcome == 'failed' else ''}{outcome}{': ' if cause else ''}{cause}"
    if entry.stage in FINAL_STAGES:
        return dry_run(entry) if entry.verb in WRITE_VERBS else "ended" if entry.verb == "watch" else ""
    if entry.stage is Stage.REQUEST_RECEIVED:
        return "received"
    return status.message if status and not entry.is_request else "started"
