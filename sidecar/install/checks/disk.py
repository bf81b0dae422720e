"""Whether the log and the spool fit their volumes, since an overgrown emptyDir gets its pod evicted."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator

from sidecar.config import backend_flags
from sidecar.gocompat.flags import quantity
from sidecar.install.checks.findings import Finding, failed, ok, unknown
from sidecar.install.checks.live import Installation
from sidecar.install.command_line import last


def room(installation: Installation) -> Iterator[Finding]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    backend_flags.add_flags(parser)
    try:
        args, _ = parser.parse_known_args(list(map(str, installation.public_flags)))
    except argparse.ArgumentError as error:
        yield unknown(f"the sidecar's {error}", "write out a valid value")
        return
    needs: defaultdict[str, float] = defaultdict(float)
    for path, mebibytes in _largest_sizes(args, last(installation.public_flags, "pki-dir")):
        if mount := installation.public_container.mount_of(path):
            needs[mount.name] += mebibytes
    for name, need in needs.items():
        if limit := installation.server.pod.volume(name).get("emptyDir", {}).get("sizeLimit"):
            amount = "unlimited room" if math.isinf(need) else f"{need:.0f} MiB"
            fact = f"events may take {amount} of volume {name}, which is limited to {limit}"
            remedy = "raise its sizeLimit, or lower the maxsize and maxbackup flags"
            yield ok(fact) if need * 2**20 <= quantity(limit) else failed(fact, remedy)


def _largest_sizes(args: argparse.Namespace, pki_dir: str) -> Iterator[tuple[str, float]]:
    """Each place that events are written to, and the most MiB that they take there."""
    if args.audit_log_path:
        files = 1 + (args.audit_log_maxbackup or math.inf) + args.audit_log_compress
        yield args.audit_log_path, (args.audit_log_maxsize or math.inf) * files
    if args.audit_webhook_config_file or args.audit_collector:
        own = args.audit_webhook_spool_dir
        yield str(own or pki_dir), backend_flags.spool_mib(args.audit_webhook_spool_maxsize, bool(own))
