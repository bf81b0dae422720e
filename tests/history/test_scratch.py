"""What moves to disk when a log is large, with the bounds so low that small inputs pass them."""

import random

import pytest

from sidecar.history import batches, chronology, sorting
from sidecar.history.objects import states
from sidecar.trail.scratch import ScratchFile
from tests.history.events import cart, event, sidecar_event


@pytest.fixture
def lower_bounds(monkeypatch):
    def lower():
        monkeypatch.setattr(batches, "BATCH_BYTES", 500)
        monkeypatch.setattr(sorting, "_MEMORY_BYTES", 2000)
        monkeypatch.setattr(sorting, "_MOST_RUNS", 3)
        monkeypatch.setattr(states, "_MEMORY_BYTES", 1000)

    return lower


@pytest.mark.parametrize("disorder", [0, 2, 50, 10**6])
@pytest.mark.parametrize("count", [0, 1, 21, 2000])
def test_rows_come_back_sorted(lower_bounds, count, disorder):
    lower_bounds()
    rng, sorter = random.Random(count), sorting.Sorter()
    rows = [(n + rng.randint(0, disorder), f"row {n}", rng.choice([100] * 20 + [5000])) for n in range(count)]
    for row in rows:
        sorter.add([row])
    assert [row for batch in sorter.drain() for row in batch] == sorted(rows)


def test_bytes_are_read_back_from_memory_and_from_disk():
    file, pieces = ScratchFile(memory_bytes=100), [bytes([n]) * (n * 7 % 150) for n in range(60)]
    places = []
    for piece in pieces:
        places.append((file.append(piece), len(piece)))
        assert [file.read(*place) for place in places] == pieces[: len(places)]


def test_the_bounds_change_no_answer(run, lower_bounds, monkeypatch):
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
    lower_bounds()
    monkeypatch.setattr(chronology, "BATCH_BYTES", 500)
    assert [run(*command, log) for command in commands] == in_memory
