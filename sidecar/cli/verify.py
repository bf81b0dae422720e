"""`audit-sidecar verify`: proves from its hash chains and signatures that a trail is whole."""

import argparse
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Final

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from sidecar.audit.key import key_id
from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError
from sidecar.trail.console import Console, Style, counted
from sidecar.trail.reader import LOG_HELP, Logs
from sidecar.trail.scratch import scratch_database
from sidecar.trail.verify_chain import ChainCheck
from sidecar.trail.verify_index import TrailIndex

_MOST_FAULTS_SHOWN: Final = 20  # for one chain


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="*", metavar="LOG", help=f"{LOG_HELP} (the default)")
    add(
        "--key",
        type=Path,
        action="append",
        default=[],
        metavar="PUBLIC.pem",
        help="the public half of --audit-key-file; repeat it if the key was replaced",
    )
    add(
        "--running",
        action="store_true",
        help="the sidecars are still running, so their trails have no end yet",
    )
    add(
        "--running-pod",
        action="append",
        default=[],
        metavar="NAME",
        help="as --running, for this pod alone; may be repeated",
    )
    add(
        "--gaps-only",
        action="store_true",
        help="ask only whether events are missing, for copies that a pipeline has re-encoded",
    )


def run(args: argparse.Namespace) -> int:
    keys = {key_id(key): key for key in map(_read_public_key, args.key)}
    with Console() as console, scratch_database() as database:
        logs, index = Logs(args.logs, console), TrailIndex(database, keys, gaps_only=args.gaps_only)
        index.add_all(logs.one_after_another())
        checks = _check_chains(index, args)
        for check in checks:
            _print_chain(console, check)
        faults = _faults_outside_chains(index, logs)
        for fault in faults:
            _print_fault(console, fault)
        if logs.cut_short:
            torn = counted(logs.cut_short, "torn line")
            console.print(f"{torn}, such as a kill or a full disk leaves, held no event and did not count.")
        fault_count = len(faults) + sum(len(check.faults) for check in checks)
        whole, verdict = _verdict(checks, fault_count, signed=bool(keys), gaps_only=args.gaps_only)
        console.print(console.paint(verdict, Style.GREEN if whole else Style.RED))
    return 0 if whole else 1


def _check_chains(index: TrailIndex, args: argparse.Namespace) -> list[ChainCheck]:
    """In the order in which they began."""
    checks = [ChainCheck(index, list(runs)) for _, runs in groupby(index.runs(), attrgetter("chain"))]
    checks.sort(key=attrgetter("first_time"))
    later: dict[tuple[str, str], ChainCheck] = {}
    for check in reversed(checks):
        is_named = check.pod in args.running_pod or check.pod.rpartition("/")[2] in args.running_pod
        check.check_end(running=args.running or is_named, next_chain=later.get((check.pod, check.backend)))
        later[check.pod, check.backend] = check
    return checks


def _read_public_key(path: Path) -> Ed25519PublicKey:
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
    return key


def _faults_outside_chains(index: TrailIndex, logs: Logs) -> list[str]:
    faults = [
        f"{place}: {counted(events, 'unchained event')} in this file, from here on: written by release 0.1.0"
        " or another program, or inserted"
        for place, events in index.unchained.values()
    ]
    if damaged := logs.damaged - logs.cut_short:
        faults.append(f"{counted(damaged, 'place')} in the input could not be read as events")
    if not (faults or index.runs()):
        faults.append("there are no events in the input")
    return faults


def _verdict(checks: list[ChainCheck], faults: int, *, signed: bool, gaps_only: bool) -> tuple[bool, str]:
    """Whether the trail passes, and the last words of the report."""
    events = counted(sum(check.events for check in checks), "event")
    if faults:
        return False, f"The trail is not proved whole: {counted(faults, 'fault')}."
    if gaps_only:
        return True, f"There are no gaps in {events}. Their contents and signatures were not checked."
    if any(check.reencoded for check in checks):
        return False, (
            f"There are no gaps in {events}, but the copy was re-encoded, so no more could be checked."
            " If that is enough, give --gaps-only."
        )
    if not signed:
        return (
            True,
            f"The chain of {events} is whole, but a forger could have rebuilt it: give --key to tell.",
        )
    return True, f"The trail of {events} is whole, and its signatures are valid."


def _print_chain(console: Console, check: ChainCheck) -> None:
    console.print(console.paint(printable(check.title), Style.BOLD))
    for remark in check.history:
        console.print(f"  {printable(remark)}")
    for fault in check.faults[:_MOST_FAULTS_SHOWN]:
        _print_fault(console, fault, indent="  ")
    if (hidden := len(check.faults) - _MOST_FAULTS_SHOWN) > 0:
        console.print(f"  and {counted(hidden, 'more fault')}")
    console.print()


def _print_fault(console: Console, fault: str, indent: str = "") -> None:
    console.print(f"{indent}{console.paint('FAULT', Style.RED)} {printable(fault)}")
