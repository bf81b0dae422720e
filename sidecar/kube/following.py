"""Following one ConfigMap or Secret with a watch."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Final

from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.pacing import Backoff

log = logging.getLogger(__name__)

# Also bounds how long a connection that died in silence can hide a change.
_WATCH_SECONDS: Final = 60
_SHORTEST_PAUSE: Final = 0.2
_LONGEST_PAUSE: Final = 4.0

Data = dict[str, str]


class Follower:
    """Once started, a thread gives each version's data to `report`, and None while the object is absent."""

    def __init__(
        self,
        client: ApiClient,
        resource: str,
        namespace_and_name: str,
        report: Callable[[Data | None], object],
        on_failure: Callable[[], object] | None = None,
    ) -> None:
        self._client, self._report, self._on_failure = client, report, on_failure
        self._resource, self._name = resource, namespace_and_name

    def start(self) -> None:
        threading.Thread(target=self._follow, name=self._resource, daemon=True).start()

    def _follow(self) -> None:
        backoff = Backoff(_SHORTEST_PAUSE, _LONGEST_PAUSE)
        while True:
            started = time.monotonic()
            try:
                self._list_and_watch()
            except Exception as error:  # were this thread to end, the data would go stale for good
                unexpected = not isinstance(error, ApiError)
                log.warning("cannot follow %s: %s", self._name, error, exc_info=unexpected or None)
                if self._on_failure:
                    self._on_failure()
            if time.monotonic() - started > _LONGEST_PAUSE:
                backoff.reset()
            time.sleep(backoff.next_wait())

    def _list_and_watch(self) -> None:
        namespace, name = self._name.split("/")
        # A Role may cover this one name, and then a list or watch without the selector is forbidden.
        path, selector = f"/api/v1/namespaces/{namespace}/{self._resource}", f"metadata.name={name}"
        listing = self._client.get(path, fieldSelector=selector)
        self._report(_data(listing["items"][0]) if listing["items"] else None)
        version = listing["metadata"]["resourceVersion"]
        for event in self._client.watch(
            path, _WATCH_SECONDS, fieldSelector=selector, resourceVersion=version
        ):
            self._report(None if event["type"] == "DELETED" else _data(event["object"]))


def _data(found: dict[str, Any]) -> Data:
    return dict(found.get("data") or {})
