"""Makes a large pair of audit logs, and measures each command that reads logs on them.

python -m tests.tools.benchmark.logs                  # a million events; needs 8 GB of temporary space
python -m tests.tools.benchmark.logs --events=50000
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import uuid
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import msgspec

from sidecar.audit.event import Event
from tests.rig.trail import write_trail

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
import re, sys, time
from sidecar.cli import main as cli
status = cli.main(sys.argv[1:])
peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
print(time.process_time(), peak, file=sys.stderr)
sys.exit(status)
"""


def request(number, rng, objects=None):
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
    sidecar = common | ({} if reads else bodies(verb, namespace, name, number, rng))
    sidecar |= {"requestReceivedTimestamp": at(1), "stageTimestamp": at(8)}
    sidecar["annotations"] = {"audit-sidecar/event-id": f"{rng.getrandbits(96):024x}"}
    return front, sidecar


def bodies(verb, namespace, name, number, rng):
    if verb == "delete":
        return {"responseObject": {"kind": "Status", "apiVersion": "v1", "status": "Success"}}
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": "till"}}
    lines = [{"name": f"article-{n}", "count": 1, "price": "12.50", "gift": False} for n in range(6)]
    rng.choice(lines)["count"] = rng.randrange(9)
    sent = {"kind": "Cart", "apiVersion": "shop.example/v1", "metadata": metadata, "spec": {"lines": lines}}
    stored = sent | {"metadata": metadata | {"uid": f"uid-of-{name}", "resourceVersion": str(number)}}
    return {"requestObject": {"spec": sent["spec"]} if verb == "patch" else sent, "responseObject": stored}


def write_logs(directory, events):
    """The sidecar's log of `events` events, and half as many of kube-apiserver's with their partners."""
    rng = random.Random(1)
    paths = [directory / name for name in ("audit.log", "kube-apiserver.log", "half.log")]
    with paths[0].open("wb") as whole, paths[1].open("wb") as fronts, paths[2].open("wb") as half:
        for number in range(events):
            front, sidecar = request(number, rng)
            line = msgspec.json.encode(sidecar) + b"\n"
            whole.write(line)
            if number < events // 2:
                fronts.write(msgspec.json.encode(front) + b"\n")
                half.write(line)
    return paths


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
    return replicas, wrapped


def write_chained(log):
    with log.open("rb") as lines:
        return write_trail(log.parent, map(msgspec.json.Decoder(Event).decode, lines))


def measure(*arguments):
    """CPU seconds and peak resident MiB of one command, start-up included."""
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise SystemExit(f"{arguments} failed: {result.stderr}")
    seconds, kib = result.stderr.split()[-2:]
    return float(seconds), int(kib) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    events = parser.parse_args().events
    with tempfile.TemporaryDirectory(prefix="logs-benchmark-") as directory:
        log, front, half = write_logs(Path(directory), events)
        replicas, wrapped = write_other_forms(log)
        pod = write_chained(log)
        at = f"--at={(START + timedelta(milliseconds=events * 40)).isoformat()}"  # halfway
        policy = Path(directory, "policy.json")
        policy.write_text(json.dumps(POLICY))
        print(f"{events:,} events of {log.stat().st_size / events:,.0f} bytes on average\n")
        print("| Command | Events per CPU second | Peak memory |\n|---|--:|--:|", flush=True)
        for label, *arguments in [
            ("show", "show", log),
            ("show --user=…", "show", "--user=user-7@example.com", log),
            ("show -o json", "show", "-o", "json", log),
            ("show --diff", "show", "--diff", log),
            ("show --diff --user=…", "show", "--diff", "--user=user-7@example.com", log),
            ("show --summary", "show", "--summary", log),
            ("show -o csv", "show", "-o", "csv", log),
            ("show replicas.log", "show", replicas),
            ("show wrapped.log", "show", wrapped),
            ("state", "state", log),
            ("state --at=… -o json", "state", at, "-o", "json", log),
            ("state --at=… -n …", "state", at, "-n", "team-7", log),
            ("budget", "budget", log),
            ("budget --audit-policy-file=…", "budget", f"--audit-policy-file={policy}", log),
            ("join", "join", front, half),
            ("verify --key=…", "verify", f"--key={pod.public_key}", pod.log),
        ]:
            seconds, mib = measure(*arguments)
            print(f"| `{label}` | {round(events / seconds, -3):,.0f} | {mib:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
