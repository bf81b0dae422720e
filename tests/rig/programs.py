"""Finding the programs that cluster tests need. Call these inside a test or a fixture."""

import os
import shutil
from pathlib import Path

import pytest


def program(name):
    """The path of a program on PATH. Without it the test is skipped, or fails when CI=true."""
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin"):
        return path
    return lacking(f"{name} is not on PATH")


def lacking(reason):
    """Skips the test, or fails it when CI=true."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def hand_built(variable):
    """The program named by an environment variable such as WARDLE_BINARY. Skips without it, in CI too."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return os.environ[variable]


def upstream(name):
    """A folder of a server's own manifests, within $UPSTREAM_MANIFESTS. Skips without it, in CI too."""
    return Path(hand_built("UPSTREAM_MANIFESTS")) / name
