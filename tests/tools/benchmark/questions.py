"""Times questions to a collector's folder against DuckDB on the same events as plain lines."""

import argparse
import itertools
import random
import resource
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from sidecar.audit.annotations import EVENT_ID
from sidecar.cli import log_source
from sidecar.cli.main import main as run_command
from sidecar.support.clock import timestamp
from sidecar.trail.folder import LocalFolder
from tests.history.stores import closed, closed_name, read_port, remote_folder, write_store
from tests.tools.benchmark.logs import START, request

OBJECTS = 20_000
SERIALS = 1000  # objects whose numbers differ by this have one namespace and one caller's address
FORMS = 50_000
FILE_BYTES = 32 << 20
COLUMNS = """{auditID: 'VARCHAR', stageTimestamp: 'VARCHAR', verb: 'VARCHAR', "user": 'JSON',
    objectRef: 'STRUCT(name VARCHAR)', responseObject: 'JSON'}"""


def many_lines():
    """As in logs.py, among OBJECTS objects. They are filled-in forms, which is quicker."""
    rng, forms, start = random.Random(1), [], START.timestamp()
    for _ in range(FORMS):
        event = request(0, rng, objects=SERIALS)[1]
        serial = int(event["objectRef"].get("name", "cart-0").removeprefix("cart-"))
        event |= {"auditID": "%(id)s", "requestReceivedTimestamp": "%(from)s", "stageTimestamp": "%(to)s"}
        event["annotations"] = {EVENT_ID: "%(event)024x"}
        form = msgspec.json.encode(event).decode().replace(f"cart-{serial}", "cart-%(serial)d")
        forms.append((serial, form.replace('"resourceVersion":"0"', '"resourceVersion":"%(number)d"') + "\n"))
    for number in itertools.count():
        (serial, form), digits = rng.choice(forms), rng.randbytes(16).hex()
        values = {
            "id": f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}",
            "from": timestamp(start + number * 0.08 + 0.001),
            "to": timestamp(start + number * 0.08 + 0.008),
            "event": rng.getrandbits(96),
            "serial": serial + rng.randrange(0, OBJECTS, SERIALS),
            "number": number,
        }
        yield (form % values).encode()


def write_events(directory, gib):
    """As a store, whose open file is half full, and as one plain file."""
    lines, store = many_lines(), write_store(directory / "store", {})

    def take(size):
        taken = []
        while size > 0:
            taken.append(next(lines))
            size -= len(taken[-1])
        plain.writelines(taken)
        return taken

    with (directory / "plain.jsonl").open("wb") as plain:
        for number in range(int(gib * 2**30 / FILE_BYTES)):
            (store / closed_name(number)).write_bytes(closed(take(FILE_BYTES)))
        (store / "audit.log").write_bytes(b"".join(take(FILE_BYTES / 2)))


def questions(plain):
    """Each as our arguments and as DuckDB's condition, which leaves DuckDB only the search."""
    with plain.open("rb") as file:
        file.seek(plain.stat().st_size // 2)
        audit_id = msgspec.json.decode(file.readlines(100_000)[1])["auditID"]
    since, until = ((START + timedelta(hours=hour)).strftime("%Y-%m-%dT%H:%M") for hour in (2, 3))
    by_name = "objectRef.name = 'cart-4711'"
    return {
        "One hour": (
            ["show", f"--since={since}", f"--until={until}"],
            f"stageTimestamp BETWEEN '{since}' AND '{until}'",
        ),
        "One audit ID": (["show", f"--audit-id={audit_id}"], f"auditID = '{audit_id}'"),
        "One object's diffs": (["show", "--diff", "--name=cart-4711"], by_name),
        "One object's state": (["state", "--name=cart-4711"], by_name),
    }


def cpu_seconds(command, rounds):
    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return median(once() for _ in range(rounds))


def bytes_fetched(store, arguments):
    with read_port(store) as port, open("/dev/null", "w") as nowhere, redirect_stdout(nowhere):
        remote = remote_folder(port)
        collector = SimpleNamespace(log=remote, kube_apiserver_log=None)
        with patch.object(log_source, "collector_of", lambda _: collector):
            run_command(arguments)
    assert remote.received
    return sum(remote.received)


def report(directory, duckdb, rounds):
    store, plain = directory / "store", directory / "plain.jsonl"
    stored = sum(LocalFolder(store).sizes().values())
    print(f"{plain.stat().st_size / 2**30:.1f} GiB of events take {stored / 2**20:,.0f} MiB\n")
    print("| Question | CPU seconds | DuckDB's | Ratio | Of the store fetched |\n|---|--:|--:|--:|--:|")
    for label, (arguments, condition) in questions(plain).items():
        query = f"SELECT * FROM read_ndjson('{plain}', columns={COLUMNS}) WHERE {condition}"
        ours = cpu_seconds([sys.executable, "-m", "sidecar", *arguments, store], rounds)
        theirs = cpu_seconds([duckdb, "-csv", "-c", query], rounds)
        share = bytes_fetched(store, arguments) / stored
        print(f"| {label} | {ours:.2f} | {theirs:.1f} | {theirs / ours:.1f}x | {share:.1%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duckdb", default="duckdb", help="its command-line program")
    parser.add_argument("--gib", type=float, default=10, help="of plain events")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the events for the next run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="questions-") as scratch:
        directory = args.keep or Path(scratch)
        if not (directory / "store/audit.log").exists():
            write_events(directory, args.gib)
        report(directory, args.duckdb, args.rounds)


if __name__ == "__main__":
    main()
