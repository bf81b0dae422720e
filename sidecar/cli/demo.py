"""`audit-sidecar demo`: two writes through a real sidecar, and what its log then shows and proves."""

import argparse
import json
import subprocess
import tempfile
import textwrap
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sidecar.demo.comparison import side_by_side
from sidecar.demo.pod import AUDIT_SIDECAR, running_pod

_FLUNDERS = "/apis/wardle.example.com/v1alpha1/namespaces/default/flunders"
_FLUNDER = {
    "apiVersion": "wardle.example.com/v1alpha1",
    "kind": "Flunder",
    "metadata": {"generateName": "demo-"},
    "spec": {"flavor": "lemon", "password": "hunter2"},
}

_REPORT = """\
These requests pass through a real sidecar, between two stand-ins on loopback:

    kube-apiserver  -->  audit-sidecar serve  -->  aggregated server

1. ana creates a Flunder with a password, and lets the server choose its name.
   This is what each audit log says about it, at level RequestResponse:

{table}

   kube-apiserver passes an aggregated API's bodies on unread. The left column
   is our event cut down to what it logs; the right is from the sidecar's log.

2. bob changes the flavor and the password. The log shows who changed what,
   and holds neither password:

{diff}

3. The log is chained and signed, so it can be proved whole:

{whole}

   Then someone replaces "bob" with "eve" in a copy:

{forged}

The whole event:   audit-sidecar demo --json
Your own server:   audit-sidecar overlay --help"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only the create's event, as it was logged")


def run(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="audit-sidecar-demo-") as name:
        directory = Path(name)
        log = _audit_two_writes(directory)
        create = next(line for line in log.splitlines() if json.loads(line)["user"]["username"] == "ana")
        if args.json:
            print(create)
            return 0
        (directory / "forged.log").write_text(log.replace('"bob"', '"eve"'), encoding="utf-8")
        parts = {
            "table": side_by_side(json.loads(create)),
            "diff": _transcript(directory, "show --diff --user=bob audit.log"),
            "whole": _transcript(directory, "verify --key=public.pem audit.log"),
            "forged": _transcript(directory, "verify --key=public.pem forged.log"),
        }
    print(_REPORT.format_map({key: textwrap.indent(text, "   ") for key, text in parts.items()}))
    return 0


def _audit_two_writes(directory: Path) -> str:
    """Returns the sidecar's log, and leaves it in `directory` beside the public key."""
    key = Ed25519PrivateKey.generate()
    (directory / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (directory / "public.pem").write_bytes(public)
    with running_pod(directory, "--audit-log-path=audit.log", "--audit-key-file=key.pem") as write:
        flunder = write("ana", "POST", _FLUNDERS, _FLUNDER)
        flunder["spec"] = {"flavor": "lime", "password": "swordfish"}
        write("bob", "PUT", f"{_FLUNDERS}/{flunder['metadata']['name']}", flunder)
    return (directory / "audit.log").read_text(encoding="utf-8")


def _transcript(directory: Path, arguments: str) -> str:
    """Runs a command, and returns it with its output as a terminal would show them."""
    command = [*AUDIT_SIDECAR, *arguments.split()]
    result = subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return f"$ audit-sidecar {arguments}\n{result.stdout.strip()}"
