"""Examining one installation, topic by topic."""

from collections.abc import Callable, Container, Iterator
from functools import partial

from sidecar.install.checks import (
    audit_key,
    boundary,
    delivery,
    disk,
    health,
    prerequisites,
    presence,
    serving,
)
from sidecar.install.checks.cluster import PERMISSIONS
from sidecar.install.checks.findings import Finding, unknown
from sidecar.install.checks.live import Installation
from sidecar.kube.client import ApiError

Topic = Callable[[Installation], Iterator[Finding]]

_ALWAYS: dict[str, Topic] = {
    "admission": presence.admission,
    "version": prerequisites.version,
    "nodes": prerequisites.nodes,
    "trust": prerequisites.trust,
    "rbac": prerequisites.permissions,
    "certificate": serving.certificate,
    "key": audit_key.secret,
    "api": prerequisites.availability,
}
_ONCE_INSTALLED: dict[str, Topic] = {
    "boundary": boundary.boundary,
    "pods": health.pods,
    "rules": health.rules,
    "events": delivery.events,
    "network": delivery.network,
    "disk": disk.room,
}


def examine(
    installation: Installation, expect_sidecar: bool, skipped: Container[str] = ()
) -> Iterator[tuple[str, Finding]]:
    topics: dict[str, Topic] = {"sidecar": partial(presence.presence, expected=expect_sidecar), **_ALWAYS}
    for name, topic in (topics | _ONCE_INSTALLED if installation.sidecar else topics).items():
        try:
            yield from ((name, finding) for finding in ([] if name in skipped else topic(installation)))
        except ApiError as error:
            yield name, unknown(str(error), PERMISSIONS if error.code == 403 else "try again")
