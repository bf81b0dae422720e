"""Starts the trail, and has it say which policy and redaction rules are in force."""

from pathlib import Path
from typing import Any

from sidecar.audit.annotations import POLICY_HASH, REDACTION_HASH
from sidecar.audit.key import AuditKey
from sidecar.backends.fanout import Backends
from sidecar.backends.setup import pod_annotation
from sidecar.config.reloading import Reloading
from sidecar.net.reactor import Reactor


def start_trail(
    reactor: Reactor,
    pki_dir: Path,
    annotations: dict[str, str],
    backends: Backends,
    key: AuditKey,
    policy: Reloading[Any],
    redaction: Reloading[Any],
) -> None:
    def settings() -> dict[str, str]:
        return {POLICY_HASH: _version(policy), REDACTION_HASH: _version(redaction)}

    backends.start(pki_dir, key, annotations=pod_annotation() | annotations, settings=settings())
    policy.follow(reactor, lambda: backends.report_change("policy", "the audit policy changed", settings()))
    redaction.follow(
        reactor, lambda: backends.report_change("redaction", "the redaction rules changed", settings())
    )


def _version(config: Reloading[Any]) -> str:
    return "invalid" if config.fallen_back else config.sha256 or "built-in"
