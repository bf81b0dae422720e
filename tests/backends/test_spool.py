import shutil
import tempfile
from collections import deque
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.backends.webhook.spool import Spool
from sidecar.support.errors import ConfigError
from tests.rig.sinks import no_room_past, numbers


def drain(spool):
    """The lines that can be read, and the number that cannot."""
    lines, damaged = b"", 0
    while spool.events:
        batch = spool.read(100, 1000)
        lines += batch.lines
        damaged += 0 if batch.lines else batch.events
        spool.remove(batch)
    return lines, damaged


def close(spool):
    spool.close()
    spool.unlock()


def segments(root):
    return sorted(Path(root).glob("v1/*.jsonl"))


STEPS = st.one_of(
    st.tuples(st.just("append"), st.integers(0, 80)),
    st.tuples(st.just("append"), st.integers(0, 5)),
    st.tuples(st.just("full disk"), st.integers(0, 60)),
    st.tuples(st.just("deliver"), st.integers(1, 4)),
    st.tuples(st.just("crash"), st.integers(0, 9)),
)


@settings(max_examples=30)  # each one syncs its files
@given(st.lists(STEPS, min_size=20, max_size=60))
def test_the_spool_is_a_bounded_queue_whatever_happens(steps):
    with tempfile.TemporaryDirectory() as root:
        spool, expected = Spool(Path(root), 200), deque()
        for number, (step, amount) in enumerate(steps):
            if step == "crash":
                close(spool)
                for last in segments(root)[-1:]:
                    last.write_bytes(last.read_bytes() + b'{"torn":12'[:amount])
                spool = Spool(Path(root), 200)
            elif step == "deliver" and expected:
                batch = spool.read(amount, 30)
                assert 1 <= batch.events <= amount
                assert len(batch.lines) <= 30 or batch.events == 1
                assert batch.lines == b"".join(expected.popleft() for _ in range(batch.events))
                spool.remove(batch)
            elif step != "deliver":
                line = b'{"%d":"%s"}\n' % (number, b"x" * (amount if step == "append" else 10))
                try:
                    with no_room_past(amount if step == "full disk" else 1000):
                        spool.append([line])
                    expected.append(line)
                except OSError:
                    assert step == "full disk" or spool.size + len(line) > 200
            assert spool.events == len(expected)
            assert spool.size == sum(path.stat().st_size for path in segments(root)) <= 200
        assert drain(spool) == (b"".join(expected), 0)
        assert segments(root) == []
        close(spool)


def test_a_spool_stored_by_the_first_release_is_delivered(rig, receiver, tmp_path):
    """Event 0 is behind the cursor, and 4 was torn by a crash. Never regenerate these files."""
    spool = shutil.copytree(Path(__file__).with_name("stored-spool"), tmp_path / "spool")
    kubeconfig = receiver.write_kubeconfig(tmp_path)
    rig.close(rig.build(f"--audit-webhook-config-file={kubeconfig}", f"--audit-webhook-spool-dir={spool}"))
    assert numbers(receiver.events) == [1, 2, 3]
    assert rig.lost("webhook") == 0


def test_a_line_damaged_by_a_power_cut_costs_only_itself(tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1" / f"{0:020}.jsonl").write_bytes(b'{"n":1}\n{"a":\0\0}\n\n{"\x99":2}\n2\n{"n":3}\n')
    assert drain(Spool(tmp_path, 1000)) == (b'{"n":1}\n{"n":3}\n', 4)


@pytest.mark.parametrize("cursor", [b"", b"\0" * 21, b"junk"])
def test_a_damaged_cursor_repeats_events_and_loses_none(tmp_path, cursor):
    spool = Spool(tmp_path, 1000)
    spool.append([b'{"n":1}\n'])
    spool.append([b'{"n":2}\n'])
    spool.remove(spool.read(1, 100))
    close(spool)
    (tmp_path / "v1" / "cursor").write_bytes(cursor)
    assert drain(Spool(tmp_path, 1000)) == (b'{"n":1}\n{"n":2}\n', 0)


def test_a_spool_removed_from_outside_counts_its_loss_and_goes_on(tmp_path):
    spool = Spool(tmp_path / "spool", 1000)
    spool.append([b'{"n":1}\n'])
    shutil.rmtree(tmp_path / "spool")
    spool.append([b'{"n":2}\n'])
    assert drain(spool) == (b"", 2)
    spool.append([b'{"n":3}\n'])
    assert drain(spool) == (b'{"n":3}\n', 0)


def test_two_processes_cannot_share_a_spool(tmp_path):
    Spool(tmp_path, 1000)
    with pytest.raises(ConfigError, match="in use by another process"):
        Spool(tmp_path, 1000)


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "v2").mkdir()
    (tmp_path / "v2" / "queue").write_text("events")
    with pytest.raises(ConfigError, match="v2 is a spool in a format that this release cannot read"):
        Spool(tmp_path, 1000)
    assert (tmp_path / "v2" / "queue").read_text() == "events"


@pytest.mark.parametrize("max_bytes", [1, 100_000, 200_000])
def test_a_line_longer_than_a_batch_is_read_whole_and_alone(tmp_path, max_bytes):
    spool = Spool(tmp_path, 1 << 24)
    lines = [b'{"a":"%b"}\n' % (b"x" * 200_000), b"{}\n"]
    assert spool.append(lines) == 2
    assert spool.read(10, max_bytes).lines == lines[0]
    spool.close()
