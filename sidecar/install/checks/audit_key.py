"""Whether the sidecar can start with the audit key that the operator has given it."""

import base64
from collections.abc import Iterator

from sidecar.audit.key import AuditKey, key_among
from sidecar.install import layout
from sidecar.install.checks.cluster import get_if_visible
from sidecar.install.checks.findings import Finding, failed, ok
from sidecar.install.checks.live import Installation


def secret(installation: Installation) -> Iterator[Finding]:
    """Says nothing unless there is such a Secret and the user may read it, as few should."""
    if installation.sidecar and not installation.server.pod.volume(layout.KEY_SECRET):
        return
    path = f"/api/v1/namespaces/{installation.namespace}/secrets/{layout.KEY_SECRET}"
    data = (get_if_visible(installation.client, path) or {}).get("data") or {}
    source = f"Secret {layout.KEY_SECRET}"
    try:
        key = key_among({name: base64.b64decode(text or "") for name, text in data.items()}, source)
    except ValueError as error:
        yield failed(
            f"{str(error).partition(';')[0]}, so the sidecar cannot start",
            "put in it one key from `openssl genpkey -algorithm ed25519`, or delete it",
        )
    else:
        if key:
            yield ok(f"{source} holds the audit key {AuditKey(key).id}")
