"""Keeping up with the cluster for as long as the process runs, by polls and watches."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Final

from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.clock import Clock
from sidecar.support.errors import ConfigError
from sidecar.support.pacing import Backoff

log = logging.getLogger(__name__)

# Also bounds how long a connection that died in silence can hide a change.
_WATCH_SECONDS: Final = 60
_SHORTEST_PAUSE: Final = 0.2
_LONGEST_PAUSE: Final = 4.0

Data = dict[str, str]


def poll(clock: Clock, seconds: float, attempt: Callable[[], object], action: str) -> None:
    """Calls `attempt` on a thread, `seconds` after each success, and with a back-off after a failure.

    `action` follows "cannot" in the log. It begins once the ports are open, since the first call imports.
    """

    def for_ever() -> None:
        backoff = Backoff(_SHORTEST_PAUSE, _LONGEST_PAUSE)
        while True:
            started, wait = time.monotonic(), seconds
            try:
                attempt()
            except Exception as error:  # were this thread to end, the data would go stale for good
                unexpected = not isinstance(error, ApiError | ConfigError)
                log.warning("cannot %s: %s", action, error, exc_info=unexpected or None)
                wait = 0
            if wait or time.monotonic() - started > _LONGEST_PAUSE:
                backoff.reset()
            time.sleep(wait or backoff.next_wait())

    clock.callLater(0, threading.Thread(target=for_ever, name=action, daemon=True).start)


def watch_data(
    client: ApiClient, resource: str, namespace_and_name: str, report: Callable[[Data | None], object]
) -> None:
    """For a minute, reports each version of a ConfigMap's or a Secret's data, and None while it is absent."""
    namespace, name = namespace_and_name.split("/")
    # A Role may cover this one name, and then a list or watch without the selector is forbidden.
    path, selector = f"/api/v1/namespaces/{namespace}/{resource}", f"metadata.name={name}"
    listing = client.get(path, fieldSelector=selector)
    report(_data(listing["items"][0]) if listing["items"] else None)
    version = listing["metadata"]["resourceVersion"]
    for event in client.watch(path, _WATCH_SECONDS, fieldSelector=selector, resourceVersion=version):
        report(None if event["type"] == "DELETED" else _data(event["object"]))


def _data(found: dict[str, Any]) -> Data:
    return dict(found.get("data") or {})
