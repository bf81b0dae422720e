"""Targets for the commands that read audit logs."""

import gzip
import io
import json
from contextlib import redirect_stderr, redirect_stdout

from sidecar.cli import main as cli
from sidecar.trail.decoding import decode_log
from sidecar.trail.entry import members_of
from tests.history.events import cart, event, lines, scale, sidecar_event
from tests.history.test_gke import log_entry
from tests.rig.audit_log import write_policy
from tests.tools.fuzz.target import scratch, target

WORDS = (
    b'{"|"}|":[|],|\\"|\\u001b|\\ud800|\xc2\x9b|\xef\xbb\xbf|\r\n|null|1e999|"items":|"EventList"|"Table"|"Panic"|'
    b'"ResponseStarted"|?dryRun=All|%2F|"deletecollection"|"patch"|"managedFields":|"finalizers":|0001-|9999-|+23:59'
)

LAST = event("delete", "the-last-one")
CREATE = {"verb": "create", "code": 201, "auditID": "id"}
STORY = [
    event(**CREATE, user="admin", impersonatedUser={"username": "ana"}),
    sidecar_event(**CREATE, requestObject=cart(), responseObject=cart(1, lines=[{"name": "a"}])),
    sidecar_event("patch", at=2, query="a=%20", responseObject=cart(2, metadata={"managedFields": []})),
    sidecar_event("deletecollection", "", at=3, responseObject={"items": [cart(2)]}),
]
SEEDS = [
    lines(*STORY),
    lines({"kind": "EventList", "items": STORY[:2]}),
    json.dumps({"items": STORY[1:3], "kind": "EventList"}, indent=1).encode(),
    b"[pod/a/b] 2026-03-04T05:06:07Z " + lines(STORY[0]),
    lines({"hits": [{"log": json.dumps(STORY[1])}, {"_source": STORY[2] | {"level": None}}]}),
    b"2026-03-04T05:06:07Z stdout P {\n2026-03-04T05:06:07Z stdout F " + lines(STORY[1])[1:],
    lines(log_entry("create", response=cart(1)), scale(2, 5)),
    b'{""}p\0[pod/',
]


@target(SEEDS, WORDS)
def log_reader(data):
    """Whatever is read is one line of JSON, and no damage reaches beyond its own line into a whole event."""
    for piece_bytes in (2**20, 97):
        stream, damage = io.BytesIO(data + b"\n" + lines(LAST)), []
        entries = list(decode_log(iter(lambda s=stream, n=piece_bytes: s.readline(n), b""), damage.append))
        assert lines(LAST) in [entry.line for entry in entries]
        for entry in entries:
            assert entry.line.decode().index("\n") == len(entry.line.decode()) - 1
            assert "auditID" in members_of(entry.line)
        assert all(1 <= each.line_number <= data.count(b"\n") + 1 for each in damage)


def _run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        assert cli.main(list(map(str, arguments))) in (0, 1, 2)
    text = out.buffer.getvalue().decode()
    assert (text + err.getvalue()).replace("\n", "").isprintable()
    return text


@target([*SEEDS, gzip.compress(SEEDS[0], mtime=0)], WORDS)
def log_commands(data):
    """No log makes a command crash or write a control code, and join neither invents nor loses a request."""
    with scratch() as directory:
        (log := directory / "audit.log").write_bytes(data)
        policy = write_policy(directory / "policy.json", "RequestResponse", omitManagedFields=True)
        _run("show", "--diff", log)
        _run("state", "--at=2026-03-04T05:00:02", log)
        _run("budget", f"--audit-policy-file={policy}", log)
        read, joined = _run("show", "--all-stages", "-ojson", log), _run("join", log, log)
    assert joined.count("\n") <= read.count("\n")
    assert _audit_ids(joined) == _audit_ids(read)


def _audit_ids(text):
    return {entry.audit_id for entry in decode_log(io.BytesIO(text.encode()), print) if entry.is_request}
