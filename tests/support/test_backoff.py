from sidecar.support.pacing import Backoff


def test_waits_double_up_to_a_cap_with_jitter_and_start_over():
    backoff = Backoff(1, longest=10)
    for _ in range(2):
        ratios = [backoff.next_wait() / least for least in (1, 2, 4, 8, 10, 10)]
        assert all(1 <= ratio <= 1.2 for ratio in ratios)
        assert len(set(ratios)) > 1
        backoff.reset()


def test_a_first_wait_above_the_cap_is_kept():
    backoff = Backoff(60, longest=10)
    assert all(60 <= backoff.next_wait() <= 72 for _ in range(3))


def test_a_wait_can_be_lengthened_but_not_shortened():
    assert 45 <= Backoff(1, longest=10).next_wait(at_least=45) <= 54
    assert 1 <= Backoff(1, longest=10).next_wait(at_least=0.1) <= 1.2
