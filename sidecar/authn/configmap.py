"""Following the ConfigMap in which kube-apiserver tells aggregated servers whom to trust."""

import logging
from collections.abc import Callable
from typing import Final

from prometheus_client import Counter

from sidecar.kube.client import ApiClient
from sidecar.kube.following import Data, poll, watch_data
from sidecar.net.reactor import Reactor

log = logging.getLogger(__name__)

NAME: Final = "extension-apiserver-authentication"
NAMESPACE: Final = "kube-system"

_FAILURES: Final = Counter("audit_sidecar_trust_lookup_failures", f"Failed reads and watches of {NAME}.")


def follow_configmap(reactor: Reactor, client: ApiClient, apply: Callable[[Data | None], object]) -> None:
    """Gives `apply` each version's data, and None when it is absent or cannot be read."""

    def report(data: Data | None) -> None:
        if data is None:
            log.warning("%s/%s does not exist; trust stays as it is", NAMESPACE, NAME)
        reactor.callFromThread(apply, data)

    def watch() -> None:
        try:
            watch_data(client, "configmaps", f"{NAMESPACE}/{NAME}", report)
        except Exception:
            _FAILURES.inc()
            reactor.callFromThread(apply, None)
            raise

    poll(reactor, 0, watch, f"follow {NAMESPACE}/{NAME}")
