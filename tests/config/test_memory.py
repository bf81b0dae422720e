import argparse

import pytest

from sidecar.cli.serve_flags import add_recording_flags
from sidecar.config.memory import MIB, MemoryBudget


def parsed(*arguments):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_recording_flags(parser)
    return parser.parse_args(arguments)


def test_the_default_has_room_for_ten_thousand_watches():
    assert parsed().memory == MemoryBudget()
    assert parsed().memory.max_watches >= 10_000


def test_the_limit_may_be_given_as_the_downward_api_gives_it():
    assert parsed("--memory-limit=1073741824").memory == parsed("--memory-limit=1Gi").memory


def test_the_smallest_limit_still_has_room_for_watches():
    assert MemoryBudget(256 * MIB).max_watches >= 1000


def test_a_limit_that_cannot_work_is_refused_with_the_least_that_can():
    with pytest.raises(argparse.ArgumentError, match="128Mi is too little; the least is 256Mi"):
        parsed("--memory-limit=128Mi")
