"""`audit-sidecar verify`: says whether a trail is whole, incomplete or altered."""

import argparse
import base64
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from sidecar.audit.key import key_id
from sidecar.cli import log_source
from sidecar.cli.filter_flags import moment
from sidecar.gocompat.flags import FlagSet
from sidecar.kube.collector import ANCHOR_KEY
from sidecar.support.clock import whole_seconds
from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError
from sidecar.trail.console import Console, Style, counted
from sidecar.trail.digests import Anchor, parse_anchor
from sidecar.trail.folder import LocalFolder
from sidecar.trail.reader import Logs, reading
from sidecar.trail.verdict import Report, TrailScope, Verdict
from sidecar.trail.verify_log import verify_log
from sidecar.trail.verify_store import is_store, verify_store

_MOST_GAPS_SHOWN: Final = 50


def add_flags(parser: argparse.ArgumentParser) -> None:
    log_source.add_flags(parser)
    add = FlagSet(parser).add
    add("--since=TIME", "judge from this time on: 2026-03-04T05:06 (UTC), or 90m ago", type=moment)
    add("--until=TIME", "judge up to this time", type=moment)
    add("--pod=A,B", "judge only these pods, each of which must be in the trail")
    parser.add_argument(
        "-o",
        "--output",
        choices=["text", "json"],
        default="text",
        help="json prints one object, with the verdict",
    )
    add(
        "--anchor=KEY[:HASH]",
        "as an earlier verify printed it, or from the ConfigMap; the digests must agree with it",
        type=_anchor,
    )
    add = FlagSet(parser.add_argument_group("for logs that are not a collector's folder")).add
    add(
        "--key=PUBLIC.pem",
        "the public half of --audit-key-file; repeat it if the key was replaced",
        type=Path,
        action="append",
        default=[],
    )
    add("--running", "the sidecars are still running, and the logs are up to date", action="store_true")
    add(
        "--running-pod=NAME", "as --running, for this pod alone; may be repeated", action="append", default=[]
    )
    add(
        "--gaps-only",
        "ask only whether events are missing, for copies that a pipeline has re-encoded",
        action="store_true",
    )


def run(args: argparse.Namespace) -> int:
    scope = TrailScope(
        since=args.since.timestamp() if args.since else -math.inf,
        until=args.until.timestamp() if args.until else math.inf,
        pods=args.pod or (),
    )
    if scope.since > scope.until:
        raise ConfigError("--since is after --until")
    with Console() as console:
        report = _verify(args, scope, console)
        if report.anchor and args.key:
            report.remarks.append("--key was not used, since the digests name each pod's key")
        if args.output == "json":
            console.print_json(_as_json(report))
        else:
            _print(console, report, args.gaps_only)
    return 0 if report.verdict is Verdict.WHOLE else 1


def _verify(args: argparse.Namespace, scope: TrailScope, console: Console) -> Report:
    keys = dict(map(_read_public_key, args.key))
    if collector := log_source.collector_of(args):
        with reading(str(collector.log)):
            anchor = args.anchor or published_anchor(collector.published())
            return verify_store(collector.log, scope, anchor)
    logs = Logs(args.logs, console)
    folders = [LocalFolder(Path(name)) for name in args.logs if Path(name).is_dir()]
    stores = logs.stores or [folder for folder in folders if args.anchor or is_store(folder)]
    if stores or args.anchor:
        if len(stores) != 1 or len(args.logs) != 1 or (logs.stores and not logs.has_only_stores):
            raise ConfigError("name one log folder of a collector, and nothing else")
        with reading(str(stores[0])):
            return verify_store(stores[0], scope, args.anchor)
    return verify_log(
        logs, scope, keys=keys, running=args.running, running_pods=args.running_pod, gaps_only=args.gaps_only
    )


def _anchor(text: str) -> Anchor:
    try:
        return parse_anchor(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def published_anchor(published: dict[str, str]) -> Anchor:
    try:
        return parse_anchor(published.get(ANCHOR_KEY, ""))
    except ValueError:
        raise ConfigError(
            "the collector's ConfigMap has no anchor; try again soon, or give verify --anchor"
        ) from None


def _read_public_key(path: Path) -> tuple[str, str]:
    """Its ID, and the key in base64."""
    try:
        key = load_pem_public_key(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"--key: cannot read {path}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise ConfigError(
            f"--key: {path} is not an Ed25519 public key in PEM; `openssl pkey -in KEY -pubout` makes one"
        )
    return key_id(key), base64.b64encode(key.public_bytes_raw()).decode()


def _as_json(report: Report) -> bytes:
    def with_times(members: dict[str, object]) -> dict[str, object]:
        return {name: _time(value) if isinstance(value, float) else value for name, value in members.items()}

    members = {
        "verdict": report.verdict,
        "since": _time(report.since),
        "until": _time(report.until),
        "events": report.events,
        "laterEvents": report.later_events,
        "olderEvents": report.older_events,
        "signed": report.signed,
        "anchor": report.anchor,
        "pods": report.pods,
        "gaps": [with_times(msgspec.structs.asdict(gap)) for gap in report.gaps],
        "expired": [with_times(each._asdict()) for each in report.expired],
        "remarks": report.remarks,
    }
    return msgspec.json.encode(members) + b"\n"


def _time(seconds: float) -> str | None:
    return whole_seconds(seconds) if math.isfinite(seconds) else None


def _print(console: Console, report: Report, gaps_only: bool) -> None:
    for gap in report.gaps[:_MOST_GAPS_SHOWN]:
        console.print(printable(gap.describe()))
    if (hidden := len(report.gaps) - _MOST_GAPS_SHOWN) > 0:
        console.print(f"and {hidden:,} more, which -o json lists")
    is_whole = report.verdict is Verdict.WHOLE
    period = f" from {_time(report.since)} to {_time(report.until)}" * math.isfinite(
        report.since + report.until
    )
    size = f"{counted(report.events, 'event')} of {counted(len(report.pods), 'pod')}"
    verdict = f"The trail is {report.verdict}{period} ({size})."
    console.print(console.paint(verdict, Style.GREEN if is_whole else Style.RED))
    for remark in _remarks(report, gaps_only):
        console.print(printable(remark))


def _remarks(report: Report, gaps_only: bool) -> Iterator[str]:
    """What the verdict does not say."""
    if report.later_events:
        yield f"It does not vouch for {counted(report.later_events, 'event')} after the newest signature."
    if report.older_events:
        older = counted(report.older_events, "event")
        yield f"It has {older} older than the digests, which prove only that these have not changed since."
    for each in report.expired:
        if each.user:
            yield f"Retention has cut the writes of {each.user} past their share, up to {_time(each.end)}."
    yield from (f"{remark}." for remark in report.remarks)
    if report.anchor:
        yield f"Anchor: {report.anchor}"
    elif gaps_only:
        yield "Contents and signatures were not checked."
    elif report.verdict is Verdict.WHOLE and not report.signed:
        yield "A forger could have rebuilt it: give --key to tell."
