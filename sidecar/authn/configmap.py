"""Following the ConfigMap in which kube-apiserver tells aggregated servers whom to trust."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Final

from prometheus_client import Counter

from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.pacing import Backoff

log = logging.getLogger(__name__)

NAME: Final = "extension-apiserver-authentication"
NAMESPACE: Final = "kube-system"

_PATH: Final = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
# The reader Role covers this one name, so a list or watch without the selector is forbidden.
_SELECTOR: Final = f"metadata.name={NAME}"
# Also bounds how long a connection that died in silence can hide a change.
_WATCH_SECONDS: Final = 60
_SHORTEST_PAUSE: Final = 0.2
_LONGEST_PAUSE: Final = 4.0

_FAILURES: Final = Counter("audit_sidecar_trust_lookup_failures", f"Failed reads and watches of {NAME}.")

Data = dict[str, str]


def follow_configmap(client: ApiClient, report: Callable[[Data | None], object]) -> None:
    """Starts a thread that reports each version's data, and None when it is absent or cannot be read."""
    threading.Thread(target=_follow, args=(client, report), name="configmap", daemon=True).start()


def _follow(client: ApiClient, report: Callable[[Data | None], object]) -> None:
    backoff = Backoff(_SHORTEST_PAUSE, _LONGEST_PAUSE)
    while True:
        started = time.monotonic()
        try:
            _list_and_watch(client, report)
        except Exception as error:  # were this thread to end, trust would go stale for good
            _FAILURES.inc()
            unexpected = not isinstance(error, ApiError)
            log.warning("cannot follow kube-system/%s: %s", NAME, error, exc_info=unexpected or None)
            report(None)
        if time.monotonic() - started > _LONGEST_PAUSE:
            backoff.reset()
        time.sleep(backoff.next_wait())


def _list_and_watch(client: ApiClient, report: Callable[[Data | None], object]) -> None:
    listing = client.get(_PATH, fieldSelector=_SELECTOR)
    report(_data(listing["items"][0] if listing["items"] else None))
    version = listing["metadata"]["resourceVersion"]
    for event in client.watch(_PATH, _WATCH_SECONDS, fieldSelector=_SELECTOR, resourceVersion=version):
        report(_data(None if event["type"] == "DELETED" else event["object"]))


def _data(configmap: dict[str, Any] | None) -> Data | None:
    if configmap is None:
        log.warning("kube-system/%s does not exist; trust stays as it is", NAME)
        return None
    return dict(configmap.get("data") or {})
