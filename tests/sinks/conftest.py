import pytest

from tests.support.receiver import Receiver
from tests.support.sinks import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.stop()


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
