"""Whether the log and the spool fit their volumes, since an overgrown emptyDir gets its pod evicted."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sidecar.config.settings import LOG_BACKUPS, LOG_MIB, spool_mib
from sidecar.gocompat.flags import quantity
from sidecar.install.checks.findings import Finding, failed, ok, unknown
from sidecar.install.checks.live import Installation
from sidecar.install.command_line import Flag, is_on, last


def room(installation: Installation) -> Iterator[Finding]:
    try:
        sizes = list(_largest_sizes(installation.public_flags))
    except ValueError as error:
        yield unknown(f"the sidecar's {error}", "write out a valid value")
        return
    needs: defaultdict[str, float] = defaultdict(float)
    for path, mebibytes in sizes:
        if mount := installation.public_container.mount_of(path):
            needs[mount.name] += mebibytes
    for name, need in needs.items():
        if limit := installation.server.pod.volume(name).get("emptyDir", {}).get("sizeLimit"):
            amount = "unlimited room" if math.isinf(need) else f"{need:.0f} MiB"
            fact = f"events may take {amount} of volume {name}, which is limited to {limit}"
            remedy = "raise its sizeLimit, or lower the maxsize and maxbackup flags"
            yield ok(fact) if need * 2**20 <= quantity(limit) else failed(fact, remedy)


def _largest_sizes(flags: Sequence[Flag]) -> Iterator[tuple[str, float]]:
    """Each place that events are written to, and the most MiB that they take there."""

    def number(name: str, default: int) -> int:
        if not (text := last(flags, name) or str(default)).isdecimal():
            raise ValueError(f"--{name} is {text!r}, which is not a whole number")
        return int(text)

    if path := last(flags, "audit-log-path"):
        backups = number("audit-log-maxbackup", LOG_BACKUPS) or math.inf
        files = 1 + backups + is_on(flags, "audit-log-compress")
        yield path, (number("audit-log-maxsize", LOG_MIB) or math.inf) * files
    if last(flags, "audit-webhook-config-file") or last(flags, "audit-collector"):
        own = last(flags, "audit-webhook-spool-dir")
        yield own or last(flags, "pki-dir"), spool_mib(number("audit-webhook-spool-maxsize", 0), bool(own))
