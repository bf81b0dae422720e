"""Makes a large pair of audit logs, and measures each command that reads logs on them.

python -m tests.tools.benchmark.logs                  # a million events; needs 8 GB of temporary space
python -m tests.tools.benchmark.logs --events=50000 --against=../release --only='diff|state'
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import uuid
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from statistics import median

import msgspec

from sidecar.audit.event import Event
from tests.rig.trail import write_trail

ROOT = Path(__file__).parents[3]
START = datetime(2026, 3, 4, tzinfo=UTC)
VERBS = {"get": 35, "list": 25, "watch": 5, "create": 8, "update": 15, "patch": 10, "delete": 2}
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [
        {"level": "None", "userGroups": ["system:serviceaccounts"], "verbs": ["get", "list", "watch"]},
        {"level": "Request", "resources": [{"group": "shop.example", "resources": ["carts"]}]},
        {"level": "Metadata"},
    ],
}

# getrusage would count this process's memory too, which a child has between fork and exec.
MEASURED = """
import re, runpy, sys, time
try:
    runpy.run_module("sidecar", run_name="__main__")
finally:
    peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
    print(time.process_time(), peak, file=sys.stderr)
"""


def request(number, rng, objects=None, items=6):
    """kube-apiserver's event and the sidecar's, as the default policy records them."""
    [verb] = rng.choices(list(VERBS), list(VERBS.values()))
    # Unless their number is given, new objects keep coming, so that the state behind --diff grows.
    if objects:
        serial = rng.randrange(objects)
    else:
        serial = number if verb == "create" else rng.randrange(number // 10 + 1)
    namespace, name = f"team-{serial % 40}", f"cart-{serial}"
    uri = f"/apis/shop.example/v1/namespaces/{namespace}/carts"
    uri += {"create": "?fieldManager=till", "list": "?limit=500", "watch": "?watch=true"}.get(
        verb, f"/{name}"
    )
    user = {
        "username": f"user-{rng.randrange(200)}@example.com",
        "groups": ["clerks", "system:authenticated"],
    }
    if rng.random() < 0.7:
        account = f"system:serviceaccount:{namespace}:till"
        user = {"username": account, "groups": ["system:serviceaccounts", "system:authenticated"]}
    ref = {"resource": "carts", "namespace": namespace, "apiGroup": "shop.example", "apiVersion": "v1"}
    reads = verb in ("get", "list", "watch")

    def at(milliseconds):
        when = START + timedelta(milliseconds=number * 80 + milliseconds)
        return when.isoformat(timespec="microseconds").replace("+00:00", "Z")

    common = {
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": "Metadata" if reads else "RequestResponse",
        "auditID": str(uuid.UUID(int=rng.getrandbits(128))),
        "stage": "ResponseComplete",
        "requestURI": uri,
        "verb": verb,
        "user": user,
        "sourceIPs": [f"10.0.{serial % 250}.7"],
        "userAgent": "till/v2.4.1 (linux/amd64) kubernetes/0123abc",
        "objectRef": ref if verb in ("list", "watch") else ref | {"name": name},
        "responseStatus": {"metadata": {}, "code": 201 if verb == "create" else 200},
    }
    front = common | {"requestReceivedTimestamp": at(0), "stageTimestamp": at(9)}
    front["annotations"] = {
        "authorization.k8s.io/decision": "allow",
        "authorization.k8s.io/reason": 'RBAC: allowed by ClusterRoleBinding "clerks" of ClusterRole "clerks"',
    }
    if number % 50 == 0:
        front |= {"user": {"username": "admin"}, "impersonatedUser": user}
    sidecar = common | ({} if reads else bodies(verb, namespace, name, number, rng, items))
    sidecar |= {"requestReceivedTimestamp": at(1), "stageTimestamp": at(8)}
    sidecar["annotations"] = {"audit-sidecar/event-id": f"{rng.getrandbits(96):024x}"}
    return front, sidecar


def bodies(verb, namespace, name, number, rng, items):
    if verb == "delete":
        return {"responseObject": {"kind": "Status", "apiVersion": "v1", "status": "Success"}}
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": "till"}}
    lines = [{"name": f"article-{n}", "count": 1, "price": "12.50", "gift": False} for n in range(items)]
    rng.choice(lines)["count"] = rng.randrange(9)
    sent = {"kind": "Cart", "apiVersion": "shop.example/v1", "metadata": metadata, "spec": {"lines": lines}}
    stored = sent | {"metadata": metadata | {"uid": f"uid-of-{name}", "resourceVersion": str(number)}}
    return {"requestObject": {"spec": sent["spec"]} if verb == "patch" else sent, "responseObject": stored}


def write_logs(directory, events, objects, items):
    """The sidecar's log of `events` events, and half as many of kube-apiserver's with their partners."""
    rng = random.Random(1)
    paths = [directory / name for name in ("audit.log", "kube-apiserver.log", "half.log")]
    with paths[0].open("wb") as whole, paths[1].open("wb") as fronts, paths[2].open("wb") as half:
        for number in range(events):
            front, sidecar = request(number, rng, objects, items)
            line = msgspec.json.encode(sidecar) + b"\n"
            whole.write(line)
            if number < events // 2:
                fronts.write(msgspec.json.encode(front) + b"\n")
                half.write(line)


def write_other_forms(log):
    """The same events in the order of ten replicas' logs, and as strings inside envelopes."""
    replicas, wrapped = log.with_name("replicas.log"), log.with_name("wrapped.log")
    with replicas.open("wb") as output:
        for replica in range(10):
            with log.open("rb") as lines:
                output.writelines(
                    b"[pod/web-%d/audit] " % replica + line for line in islice(lines, replica, None, 10)
                )
    with log.open() as lines, wrapped.open("wb") as output:
        output.writelines(msgspec.json.encode({"date": 1.5, "log": line}) + b"\n" for line in lines)


def write_chained(log):
    with log.open("rb") as lines:
        pod = write_trail(log.parent, map(msgspec.json.Decoder(Event).decode, lines))
    pod.public_key.rename(log.with_name("key.pem"))
    pod.log.rename(log.with_name("chained.log"))


def commands(events):
    """Each with the files that it reads, by their names in the folder."""
    halfway = (START + timedelta(milliseconds=events * 40)).strftime("%Y-%m-%dT%H:%M")
    return [
        "show audit.log",
        "show chained.log",
        "show --user=user-7@example.com audit.log",
        "show -o json audit.log",
        "show --diff audit.log",
        "show --diff chained.log",
        "show --diff --user=user-7@example.com audit.log",
        "show --summary audit.log",
        "show -o csv audit.log",
        "show replicas.log",
        "show wrapped.log",
        "state audit.log",
        f"state --at={halfway} -o json audit.log",
        f"state --at={halfway} -n team-7 audit.log",
        "budget audit.log",
        "budget --audit-policy-file policy.json audit.log",
        "join kube-apiserver.log half.log",
        "verify --key key.pem chained.log",
    ]


def measure(checkout, directory, command):
    """CPU seconds and peak resident MiB of one command, start-up included."""
    result = subprocess.run(
        [sys.executable, "-c", MEASURED, *command.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
    )
    if result.returncode:
        raise SystemExit(f"`{command}` of {checkout} failed: {result.stderr}")
    seconds, kib = result.stderr.split()[-2:]
    return float(seconds), int(kib) / 1024


def report(directory, args):
    print(f"{args.events:,} events of {(directory / 'audit.log').stat().st_size / args.events:,.0f} bytes\n")
    columns = ["Events per CPU second", "Peak memory"] + ["Times as fast as the other"] * bool(args.against)
    print(f"| Command | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}", flush=True)
    for command in filter(re.compile(args.only).search, commands(args.events)):
        ours, ratios = [], []
        for _ in range(args.rounds):  # in turns, so that a busy machine slows both
            ours.append(measure(args.build, directory, command))
            if args.against:
                ratios.append(measure(args.against, directory, command)[0] / ours[-1][0])
        seconds, mib = map(median, zip(*ours, strict=True))
        cells = [f"{round(args.events / seconds, -2):,.0f}", f"{mib:.0f} MiB"]
        cells += [f"{median(ratios):.2f}x"] if ratios else []
        print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--events", type=int, default=1_000_000)
    add("--objects", type=int, help="how many there are (default: new ones keep coming)")
    add("--items", type=int, default=6, help="of 60 bytes, in each object")
    add(
        "--build", type=Path, default=ROOT, help="a folder with a compiled `sidecar`, to measure that instead"
    )
    add("--against", type=Path, metavar="CHECKOUT", help="other source to run the same commands from")
    add("--only", default="", metavar="REGEX", help="run the commands that match")
    add("--rounds", type=int, default=1)
    add("--keep", type=Path, help="a folder that keeps the logs for the next run with the same sizes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="logs-benchmark-") as scratch:
        directory = args.keep or Path(scratch)
        if not (directory / "policy.json").exists():
            directory.mkdir(exist_ok=True)
            write_logs(directory, args.events, args.objects, args.items)
            write_other_forms(directory / "audit.log")
            write_chained(directory / "audit.log")
            (directory / "policy.json").write_text(json.dumps(POLICY))
        report(directory, args)


if __name__ == "__main__":
    main()
