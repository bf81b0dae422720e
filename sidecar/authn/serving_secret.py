"""--tls-secret: the files of the serving certificate, kept like a Secret that the server renews.

The kubelet would update a mounted Secret only a minute after the server and the aggregator have gone over to
the new certificate. The API would be down for that long, and the server's liveness probe would fail.
"""

import base64
import logging

from sidecar.config.settings import ListenerTls
from sidecar.kube.client import ApiClient
from sidecar.kube.following import Data, poll, watch_data
from sidecar.support.clock import Clock
from sidecar.support.errors import ConfigError
from sidecar.support.files import ensure_file

log = logging.getLogger(__name__)


def follow_secret(clock: Clock, client: ApiClient | None, secret: str, tls: ListenerTls) -> None:
    """Each file gets the key of its own name, and stays as it is while the Secret is absent."""
    if not (client and tls.cert_file and tls.private_key_file):
        raise ConfigError(
            "--tls-secret needs --tls-cert-file and --tls-private-key-file, "
            "and outside a pod --authentication-kubeconfig"
        )
    paths = [tls.cert_file, tls.private_key_file]

    def write(data: Data | None) -> None:
        if data is None:
            return
        if missing := [path.name for path in paths if path.name not in data]:
            log.warning("Secret %s has no key %s", secret, missing[0])
            return
        for path in paths:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            ensure_file(path, base64.b64decode(data[path.name]), 0o600)

    poll(clock, 0, lambda: watch_data(client, "secrets", secret, write), f"follow {secret}")
