import pytest

from tests.rig.api import StandInApi
from tests.rig.collector import Collector
from tests.rig.receiver import Receiver


@pytest.fixture
def start_collector(tmp_path):
    started = []

    def start(*flags):
        started.append(Collector(tmp_path / "collector", *flags).start())
        return started[-1]

    yield start
    for collector in started:
        collector.kill()
        print(collector.stderr())  # pytest shows it beside a failure


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def api(tmp_path):
    api = StandInApi(tmp_path)
    yield api
    api.stop()


@pytest.fixture
def forward(receiver, tmp_path):
    """The flag that makes a collector forward to `receiver`."""
    return f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}"
