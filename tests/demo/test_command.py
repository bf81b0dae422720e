import json
import os
import re
import subprocess
import sys

import pytest


@pytest.fixture
def demo(tmp_path):
    def run(*flags):
        # As in a pod. A demo that believed this would fail for want of a service account.
        env = os.environ | {"TMPDIR": str(tmp_path), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        command = [sys.executable, "-m", "sidecar", "demo", *flags]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        assert list(tmp_path.iterdir()) == []
        return result.stdout

    return run


def test_the_demo_shows_what_kube_apiserver_misses(demo):
    lines = demo().splitlines()
    rows = {words[0]: words[1:] for words in map(str.split, lines) if words}

    assert rows["user.username"] == ["ana", "ana"]
    theirs, ours = rows["name"]
    assert theirs == "(missing)"
    assert ours.startswith("demo-")
    assert rows["metadata.name"] == ["(missing)", ours]
    assert rows["spec.password"] == ["(missing)", "[REDACTED]"]
    assert not any(line.endswith("(missing)") for line in lines)


def test_the_demo_shows_a_diff_without_the_passwords_and_catches_a_forgery(demo):
    _, diff, whole, forged = demo().split("$ audit-sidecar ")

    assert 'spec.flavor: "lemon" → "lime"' in diff
    assert "spec.password" in diff
    assert "hunter2" not in diff
    assert "swordfish" not in diff
    assert re.fullmatch(
        r".*\n *The trail is whole from \S+ to \S+ \(4 events of 1 pod\)\.\n\n.*\n\n *", whole
    )
    assert "altered: forged.log:3 is not the event that forged.log:4 names" in forged
    assert "The trail is altered" in forged


def test_json_is_the_logged_event_without_the_password(demo):
    output = demo("--json")
    event = json.loads(output)

    assert event["objectRef"]["uid"] == event["responseObject"]["metadata"]["uid"]
    assert "password" in event["requestObject"]["spec"]
    assert "hunter2" not in output
