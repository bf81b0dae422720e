import math

from sidecar.support.pacing import TokenBucket


def test_a_burst_is_followed_by_the_steady_rate():
    bucket, now, times = TokenBucket(per_second=2, burst=3), 100, []
    for _ in range(6):
        now = max(now, bucket.ready_at)
        bucket.take(now)
        times.append(now)
    assert times == [100, 100, 100, 100.5, 101, 101.5]


def test_a_refusal_takes_nothing_and_rest_earns_no_more_than_the_burst():
    bucket = TokenBucket(per_second=10, burst=100)
    asked = [(0, 100), (0, 1), (1, 10), (1, 1), (1000, 101), (1000, 100)]
    assert [bucket.try_take(*each) for each in asked] == [True, False, True, False, False, True]


def test_a_clock_that_is_set_back_costs_nothing():
    bucket = TokenBucket(per_second=1, burst=2)
    assert [bucket.try_take(now) for now in (1000, 0, 0, 1)] == [True, True, False, True]


def test_an_infinite_burst_is_always_ready():
    bucket = TokenBucket(per_second=1, burst=math.inf)
    bucket.take(100, 10**9)
    assert bucket.ready_at < 0
