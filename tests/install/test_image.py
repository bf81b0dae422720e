"""The Dockerfile and its lock files agree with the rest of the project."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sidecar.install import layout
from tests.install.bases import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.mark.parametrize(
    ("lock", "wanted"),
    [
        ("requirements.txt", PROJECT["project"]["dependencies"]),
        ("build-requirements.txt", PROJECT["build-system"]["requires"]),
    ],
)
def test_the_lock_file_satisfies_pyproject(lock, wanted):
    """If not, run the command at the top of the lock file."""
    text = (ROOT / ".ci" / lock).read_text()
    pins = dict(re.findall(r"^([\w.-]+)==(\S+).*\\\n +--hash=", text, re.MULTILINE))
    for requirement in map(Requirement, wanted):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
    assert "://" not in text


def test_the_image_runs_as_the_user_that_the_components_name():
    assert f"\nUSER {layout.USER}:{layout.USER}\n" in (ROOT / "Dockerfile").read_text()
