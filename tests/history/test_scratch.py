"""What moves to disk when a log is large, with the bounds so low that small inputs pass them."""

import random

import pytest

from sidecar.history.budget import tally
from sidecar.history.objects import states
from sidecar.trail import scratch
from tests.history.events import cart, event, sidecar_event


@pytest.mark.parametrize("disorder", [0, 2, 50, 10**6])
@pytest.mark.parametrize("count", [0, 1, 16, 21, 2000])
def test_rows_come_back_sorted(monkeypatch, count, disorder):
    monkeypatch.setattr(scratch, "_CACHE_KIB", 1)
    rng = random.Random(count)
    rows = [
        (n + rng.randint(0, disorder), rng.randbytes(rng.choice([100] * 20 + [5000]))) for n in range(count)
    ]
    with scratch.scratch_database() as database:
        table = scratch.SortedTable(database, "rows", "key, value", order="key")
        for row in rows:
            table.add(*row)
        assert list(table.select("key, value")) == sorted(rows, key=lambda row: row[0])


def test_the_bounds_change_no_answer(run, monkeypatch):
    rng, log = random.Random(1), []
    for second in range(300):
        name = f"cart-{rng.randrange(20)}"
        if second % 70 == 69:
            log.append(event("deletecollection", "", at=second))
        else:
            log.append(sidecar_event("update", name, at=second, responseObject=cart(second + 1, size=second)))
    log += log[:50]
    rng.shuffle(log)
    commands = ["show"], ["show", "--diff"], ["show", "--summary"], ["state"], ["join", []], ["budget"]
    in_memory = [run(*command, log) for command in commands]
    assert "~ spec.size" in in_memory[1].out
    monkeypatch.setattr(scratch, "_CACHE_KIB", 1)
    monkeypatch.setattr(tally, "_IDENTITIES_IN_MEMORY", 7)
    monkeypatch.setattr(states, "_MEMORY_BYTES", 1000)
    assert [run(*command, log) for command in commands] == in_memory
