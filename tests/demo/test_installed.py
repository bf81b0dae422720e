"""The demo as a newcomer gets it: installed by pip into an empty environment, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.programs import program

# These need a package index.
pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def built_wheel(pip, directory):
    run(pip, "wheel", "--no-deps", CHECKOUT, cwd=directory)
    [wheel] = directory.glob("*.whl")
    return wheel


def git_url(pip, directory):
    """The last commit, so a file that was never added is missed here."""
    program("git")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_demo_runs_when_installed_from(source, tmp_path):
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    pip, command = (tmp_path / "environment" / "bin" / name for name in ("pip", "audit-sidecar"))
    run(pip, "install", "--no-compile", source(pip, tmp_path), cwd=tmp_path)

    event = json.loads(run(command, "demo", "--json", cwd=tmp_path))

    assert event["objectRef"]["name"].startswith("demo-")
    assert event["objectRef"]["name"] == event["responseObject"]["metadata"]["name"]
