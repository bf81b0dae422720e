"""The flags that say where a log command finds its events: in files, or in a cluster's collector."""

import argparse
import gc
from typing import TYPE_CHECKING, Final

from sidecar.cli.shared_flags import config_map_name
from sidecar.support.errors import ConfigError
from sidecar.trail.console import Console
from sidecar.trail.reader import LOG_HELP, Logs

if TYPE_CHECKING:
    from sidecar.trail.cluster import ClusterCollector

_DEFAULT_COLLECTOR: Final = "kube-system/audit-collector"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="*", metavar="LOG", help=f"{LOG_HELP} (the default)")
    add = parser.add_argument_group("reading a cluster").add_argument
    add("--cluster", action="store_true", help="read the cluster's collector in place of files")
    add("--kubeconfig", metavar="FILE", help="as for kubectl")
    add("--context", metavar="NAME", help="as for kubectl")
    add("--collector", type=config_map_name, metavar="NAMESPACE/NAME", help=f"default: {_DEFAULT_COLLECTOR}")


def open_logs(
    args: argparse.Namespace,
    console: Console,
    salvage: bool = False,
    collector: "ClusterCollector | None" = None,
) -> Logs:
    """`collector` is for a command that has already called `collector_of`."""
    collect_garbage_seldom()
    if collector := collector or collector_of(args):
        return Logs([], console, [collector.log], collector.kube_apiserver_log, salvage)
    return Logs(args.logs, console, salvage=salvage)


def collect_garbage_seldom() -> None:
    """Events make no cycles, and by default they and every module would be searched for some."""
    gc.freeze()
    gc.set_threshold(20_000)


def collector_of(args: argparse.Namespace) -> "ClusterCollector | None":
    """None without --cluster."""
    if not args.cluster:
        if args.kubeconfig or args.context or args.collector:
            raise ConfigError("--kubeconfig, --context and --collector need --cluster")
        return None
    if args.logs:
        raise ConfigError(f"--cluster reads the collector in place of files, so leave out {args.logs[0]}")
    from sidecar.trail.cluster import ClusterCollector  # slow to import, and files need none of it

    return ClusterCollector(args.collector or _DEFAULT_COLLECTOR, args.kubeconfig, args.context)
