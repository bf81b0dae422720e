"""Following the ConfigMap in which kube-apiserver tells aggregated servers whom to trust."""

import logging
from collections.abc import Callable
from typing import Final

from prometheus_client import Counter

from sidecar.kube.client import ApiClient
from sidecar.kube.following import Data, Follower

log = logging.getLogger(__name__)

NAME: Final = "extension-apiserver-authentication"
NAMESPACE: Final = "kube-system"

_FAILURES: Final = Counter("audit_sidecar_trust_lookup_failures", f"Failed reads and watches of {NAME}.")


def follow_configmap(client: ApiClient, report: Callable[[Data | None], object]) -> None:
    """Starts a thread that reports each version's data, and None when it is absent or cannot be read."""

    def changed(data: Data | None) -> None:
        if data is None:
            log.warning("%s/%s does not exist; trust stays as it is", NAMESPACE, NAME)
        report(data)

    def failed() -> None:
        _FAILURES.inc()
        report(None)

    Follower(client, "configmaps", f"{NAMESPACE}/{NAME}", changed, failed).start()
