import argparse

import pytest

from sidecar.cli.serve_flags import add_recording_flags
from sidecar.config.memory import MIB, MemoryBudget


def parsed(*arguments):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_recording_flags(parser)
    return parser.parse_args(arguments)


def test_the_default_is_the_limit_that_the_components_set():
    assert parsed().memory == MemoryBudget(512 * MIB)


def test_the_limit_may_be_given_as_the_downward_api_gives_it():
    assert parsed("--memory-limit=1073741824").memory == parsed("--memory-limit=1Gi").memory


@pytest.mark.parametrize("mib", [256, 384, 512, 4096])
def test_every_limit_has_room_for_the_decoders_and_for_several_of_the_largest_writes(mib):
    budget = MemoryBudget(mib * MIB)
    assert 6 * (6 * MIB) < budget.ledger_bytes <= budget.limit - budget.decoder_bytes - 100 * MIB


def test_a_limit_that_cannot_work_is_refused_with_the_least_that_can():
    with pytest.raises(argparse.ArgumentError, match="128Mi is too little; the least is 256Mi"):
        parsed("--memory-limit=128Mi")
