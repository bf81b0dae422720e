"""Fixtures for every suite. The classes behind them are described in tests/support/."""

import pytest
from hypothesis import settings

from tests.support.control_plane import ControlPlane
from tests.support.node import measured_node
from tests.support.sidecar import Pod

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def start_pod(tmp_path):
    """`start_pod(*flags, handler=..., policy=..., env=...)` gives a running Pod that ends with the test."""
    pods = []

    def start(*flags, **options):
        pods.append(Pod(tmp_path / f"pod-{len(pods)}", *flags, **options))
        return pods[-1].start()

    yield start
    for pod in pods:
        pod.close()


@pytest.fixture
def pod(start_pod):
    return start_pod()


@pytest.fixture(scope="session")
def front(tmp_path_factory):
    """The one ControlPlane that all cluster tests share."""
    with ControlPlane(tmp_path_factory.mktemp("front")).running() as control_plane:
        yield control_plane


@pytest.fixture
def node(front, tmp_path_factory):
    with measured_node(front, tmp_path_factory.mktemp("node")) as name:
        yield name
