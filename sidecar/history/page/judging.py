"""The trail's verdict, which is worked out beside the pages because it may take minutes."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Final

from sidecar.support.errors import ConfigError
from sidecar.trail.console import Console
from sidecar.trail.digests import Anchor
from sidecar.trail.reader import Logs, reading
from sidecar.trail.verdict import Report
from sidecar.trail.verify_log import verify_log
from sidecar.trail.verify_store import verify_store

_LARGEST_STORE_TO_READ: Final = 64 << 20

# What `verify` found, and what was left unchecked or why nothing was.
Judgement = tuple[Report | None, str]


def judge_later(
    logs: Logs, names: Sequence[str], console: Console, get_anchor: Callable[[], Anchor | None]
) -> Future[Judgement]:
    future: Future[Judgement] = Future()

    def judge() -> None:
        try:
            future.set_result(_judge(logs, names, console, get_anchor))
        except ConfigError as error:
            future.set_result((None, str(error)))

    threading.Thread(target=judge, daemon=True).start()
    return future


def _judge(
    logs: Logs, names: Sequence[str], console: Console, get_anchor: Callable[[], Anchor | None]
) -> Judgement:
    if logs.has_only_stores and len(logs.stores) == 1:
        [store] = logs.stores
        with reading(str(store)):
            anchor = get_anchor()  # first, since it may name a digest that is written meanwhile
            is_small = sum(store.sizes().values()) <= _LARGEST_STORE_TO_READ
            report = verify_store(store, anchor=anchor, read_files=is_small)
        rest = ["reads every file"] * (not is_small) + ["checks an anchor"] * (not anchor)
        return report, f"verify also {' and '.join(rest)}" if rest else ""
    if logs.stores or not names or not all(os.path.isfile(name) or os.path.isdir(name) for name in names):
        return None, "that needs files, or one collector's folder"
    report = verify_log(Logs(names, console), running=True)
    return (
        (report, "verify --key also checks the signatures")
        if report.pods
        else (None, "these events have no chain")
    )
