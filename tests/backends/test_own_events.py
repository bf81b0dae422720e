"""What a real sidecar says of its own trail."""

import base64
import hashlib
import json

import pytest

from sidecar.audit.annotations import LOST_EVENTS, OWN_EVENT, POD, POLICY_HASH, PUBLIC_KEY, REDACTION_HASH
from sidecar.cli.main import main
from tests.rig.audit_log import write_policy
from tests.rig.sinks import FINAL_EVENTS, create, log_lines
from tests.rig.trail import TrailPod, own_events
from tests.rig.waiting import wait_until


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_settings_changes_are_recorded_whatever_the_policy(start_pod, tmp_path):
    (rules := tmp_path / "redaction.yaml").write_text("rules: []\n")
    pod = start_pod(f"--audit-redaction-file={rules}", policy="Metadata")

    def settings():
        return [
            (
                each["annotations"][OWN_EVENT],
                each["annotations"][POLICY_HASH],
                each["annotations"][REDACTION_HASH],
            )
            for each in own_events(log_lines(pod.sidecar.log_path))
            if POLICY_HASH in each["annotations"]
        ]

    expected = [("start", sha256(pod.policy_file), sha256(rules))]
    for kind, change in [
        ("policy", lambda: write_policy(pod.policy_file, "None")),
        ("redaction", lambda: rules.write_text("rules: [] # none yet\n")),
    ]:
        change()
        expected.append((kind, sha256(pod.policy_file), sha256(rules)))
        wait_until(lambda: settings() == expected, f"an event for the new {kind}")
    assert pod.sidecar.stop() == 0
    assert json.loads(log_lines(pod.sidecar.log_path)[-1])["annotations"][OWN_EVENT] == "stop"


def test_every_event_names_its_pod_and_has_the_operators_annotations(start_pod):
    flags = ["--audit-annotation=cluster=north", '--audit-annotation=example.com/note=a="b"']
    pod = start_pod(*flags, env={"POD_NAME": "shop-1", "POD_NAMESPACE": "shops"})
    create(pod, 1)
    pod.sidecar.stop()
    events = [json.loads(line) for line in log_lines(pod.sidecar.log_path)]
    assert {"start", "create", "stop"} <= {each["verb"] for each in events}
    wanted = {POD: "shops/shop-1", "cluster": "north", "example.com/note": 'a="b"'}
    assert all(wanted.items() <= each["annotations"].items() for each in events)


@pytest.mark.parametrize("annotation", ["cluster", "=north", "audit-sidecar/pod=other", "a=\udcff"])
def test_a_bad_annotation_is_refused(annotation, capsys):
    with pytest.raises(SystemExit):
        main(["serve", f"--audit-annotation={annotation}"])
    assert "argument --audit-annotation" in capsys.readouterr().err


def test_events_lost_to_a_full_spool_are_in_both_trails(start_pod, receiver, tmp_path):
    receiver.stop()
    spool = [
        f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}",
        "--audit-webhook-spool-maxsize=1",
    ]
    pod = start_pod(*spool, policy=FINAL_EVENTS)
    create(pod, 60, padding=10_000)
    lost = pod.sidecar.metric("apiserver_audit_error_total", plugin="webhook")
    receiver.start()
    assert pod.sidecar.stop() == 0
    (received := tmp_path / "received").write_bytes(b"\n".join(post.body for post in receiver.posts))
    sent = [json.dumps(each).encode() for post in receiver.posts for each in post.events]
    for lines in log_lines(pod.sidecar.log_path), sent:
        losses = own_events(lines, "loss")
        assert sum(int(each["annotations"][LOST_EVENTS]) for each in losses) == lost > 0
        assert "the spool is full" in losses[0]["responseStatus"]["message"]
    assert (main(["verify", str(received)]), main(["verify", str(pod.sidecar.log_path)])) == (1, 0)


def test_an_idle_sidecar_signs_every_two_minutes_and_names_its_public_key(rig):
    pod = TrailPod(rig).start()
    for seconds, lines in (0, 1), (110, 1), (10, 2), (110, 2), (10, 3):
        rig.skip(seconds)
        rig.run_until(lambda lines=lines: len(pod.lines()) == lines)
    written = [each["annotations"] for each in own_events(pod.stop().lines())]
    assert [each[OWN_EVENT] for each in written] == ["start", "checkpoint", "checkpoint", "stop"]
    assert {base64.b64decode(each[PUBLIC_KEY]) for each in written} == {pod.key.public_key.public_bytes_raw()}
