"""Callers and a server for tests that put a real sidecar under load."""

import json
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.rig.client import identity
from tests.rig.http2 import Http2Client
from tests.rig.server import FLUNDERS, Response, flunder

YAML = {"Content-Type": "application/yaml"}
OMITTED = "audit-sidecar/body-omitted"
LARGEST_BODY = 3 * 2**20  # that a Kubernetes server takes
# 1.6 kB that expand to 7.9 MB.
SMALL_ALIAS_BOMB = b"a0: &a0 %b\n" % (b"x" * 1200) + b"".join(
    b"a%d: &a%d [%b]\n" % (level + 1, level + 1, b"*a%d," % level * 9) for level in range(4)
)


def serve(request):
    """Refuses `eve`, answers YAML with metadata alone, and echoes JSON in chunks, as Go does."""
    body, request.body = request.body, b""  # the server keeps its requests
    if request.values("X-Remote-User") == ["eve"]:
        message = 'flunders is forbidden: User "eve" cannot create resource "flunders"'
        return Response(403, {"kind": "Status", "apiVersion": "v1", "message": message, "code": 403})
    if size := re.search(r"limit=(\d+)", request.target):
        items = [flunder(f"{n:06}", {"reference": "x" * 880}) for n in range(int(size[1]))]
        return Response(200, {"kind": "FlunderList", "metadata": {}, "items": items})
    if body.startswith(b"{"):
        return Response(201, iter([body]))
    return Response(
        201, {"kind": "PartialObjectMetadata", "metadata": {"name": "a", "uid": str(uuid.uuid4())}}
    )


def json_of(size, **spec):
    empty = flunder("a", spec | {"reference": ""}, uid="u")
    missing = size - len(compact(empty))
    # Plain words, since redaction would spend most of a test's time on judging one of megabytes.
    padded = empty | {"spec": spec | {"reference": ("some text " * (missing // 10 + 1))[:missing]}}
    return compact(padded)


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def alias_bomb():
    """60 KB that expand to 2.9 MB."""
    anchored = ("y" * 47 + ",") * 1000
    return f"kind: Flunder\nspec:\n  a: &a [{anchored}]\n  b: [{'*a,' * 60}]\n  c: {'x' * 11_000}\n".encode()


def connect(pod, user, protocol="HTTP/1.1"):
    if protocol == "HTTP/2":
        return Http2Client(pod.sidecar.port, pod.front_proxy, identity(user))
    client = pod.aggregator(user)
    client.connection.timeout = 300
    return client


def create_at_once(pod, user, bodies, headers=(), protocol="HTTP/1.1", retrying=False):
    """Each on a connection of its own. Gives the status codes. client-go is `retrying` after a 429."""

    def create(body):
        while (status := send(body)) == 429 and retrying:
            time.sleep(1)
        return status

    def send(body):
        with connect(pod, user, protocol) as client:
            if protocol == "HTTP/2":
                client.connect().socket.settimeout(300)
            return client.request("POST", FLUNDERS, body, headers).status

    with ThreadPoolExecutor(len(bodies)) as threads:
        return list(threads.map(create, bodies))
