"""One write's audit with the real recorder and log, and a made-up caller and server."""

import json

import pytest

from sidecar.audit.event import User
from sidecar.audit.key import load_audit_key
from sidecar.audit.policy_file import DEFAULT_POLICY
from sidecar.authn.callers import vouch_for
from sidecar.config.memory import MemoryAccounts, MemoryBudget
from sidecar.config.reloading import Reloading
from sidecar.proxy.interfaces import Input
from sidecar.recording.recorder import Recorder
from sidecar.recording.request_audit import RequestAudit
from sidecar.redaction.rules_file import DEFAULT_REDACTION
from sidecar.support.clock import timestamp
from tests.proxy.fakes import Scene, head
from tests.rig.audit_log import read_events
from tests.rig.server import FLUNDERS, flunder


def begin_write(rig, log):
    recorder = Recorder(
        rig.reactor,
        Reloading("policy", [], lambda: DEFAULT_POLICY),
        Reloading("redaction", [], lambda: DEFAULT_REDACTION),
        rig.build(f"--audit-log-path={log}"),
        load_audit_key(None, log.parent),
        memory=(memory := MemoryAccounts(1 << 26)),
        decoder_bytes=MemoryBudget().decoder_bytes,
        read_event_bytes=1 << 18,
    )
    scene, caller = Scene(target=f"{FLUNDERS}/a/scale"), vouch_for(User("ana"))
    info, origin = scene.prepared.info, ("id", FLUNDERS, (), "", timestamp(0.0))
    audit = RequestAudit(recorder, recorder.decide(caller, info, True), info, True, caller, None, *origin)
    audit.begin(b"", b"", -1)
    scene.prepared.audit = audit
    return scene, memory


def test_a_large_write_keeps_its_memory_until_its_event_is_stored(rig, tmp_path):
    log = tmp_path / "audit.log"
    scene, memory = begin_write(rig, log)
    body = json.dumps(flunder("a") | {"spec": {"note": "some words " * 2000}}).encode()

    scene.give(Input.PREPARED).answer(body, head(201), complete=True)
    assert memory.bodies.held >= len(body)
    assert not read_events(log)

    rig.run_until(lambda: memory.bodies.held == 0)
    assert [event["responseStatus"]["code"] for event in read_events(log)] == [201]
    assert scene.caller.code == 201


@pytest.mark.parametrize(
    ("failing", "recorded", "answered"), [("server.send_body", 500, 500), ("server.read_body", 201, None)]
)
def test_a_write_that_meets_a_bug_has_one_event_at_the_stage_panic(
    rig, tmp_path, failing, recorded, answered
):
    log = tmp_path / "audit.log"
    scene, _ = begin_write(rig, log)
    scene.failing_call = failing

    scene.give(Input.PREPARED).answer(json.dumps(flunder("a")).encode(), head(201), complete=True)
    rig.run_until(lambda: read_events(log))

    [event] = read_events(log)
    assert (event["stage"], event["responseStatus"]["code"]) == ("Panic", recorded)
    assert (event["user"]["username"], event["verb"], event["objectRef"]["name"]) == ("ana", "create", "a")
    assert event["annotations"]["audit-sidecar/incomplete"] == "an internal error in the sidecar"
    assert (scene.caller.code, scene.caller.aborted) == (answered, answered is None)
