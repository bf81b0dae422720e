from tests.tools.redaction_rates.__main__ import GENERATORS, leaks, shapes


def test_at_most_one_generated_secret_in_twenty_leaks():
    assert len(shapes()) >= 200
    assert len(list(leaks(seed=2))) <= len(shapes()) * len(GENERATORS) / 20
