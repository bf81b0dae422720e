"""The journal of writes in flight, and what the next start makes of it."""

import gzip
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.audit.annotations import CHAIN, CONTINUES, INCOMPLETE
from sidecar.audit.event import NO_OBJECT, User
from sidecar.backends.journal import Journal
from sidecar.backends.log_file import LineStream
from sidecar.backends.output import QueuedLine, _write_batch
from sidecar.support.errors import ConfigError
from tests.rig.audit_log import of_requests, read_events
from tests.rig.sinks import event, log_lines, no_room_past
from tests.rig.trail import TrailPod, own_events


@pytest.fixture
def pod(rig):
    return TrailPod(rig)


def arrival(number, **fields):
    return event(number, response_object=NO_OBJECT, response_status=None, **fields)


def outcomes(events):
    return [(each["auditID"], INCOMPLETE in each["annotations"]) for each in events]


def inherited(journal):
    return {entry.slots[0]: (entry.outputs, line) for entry, line in journal.inherited}


STEPS = st.tuples(
    st.sampled_from(["add", "add", "release", "kill"]), st.sampled_from([0, 1, 2044, 2045, 90_000])
)


@given(st.lists(STEPS, max_size=30))
def test_exactly_the_unreleased_notes_outlive_the_process(steps):
    with tempfile.TemporaryDirectory() as directory:
        journal, expected, entries = Journal(path := Path(directory, "journal")), {}, {}
        for number, (step, size) in enumerate([*steps, ("kill", 0)]):
            if step == "add":
                line = bytes([65 + number]) * size
                entry = journal.add(line + b"\n", 3)
                expected[entry.slots[0]], entries[entry.slots[0]] = (3, line), entry
            elif step == "release" and expected:
                slot = sorted(expected)[size % len(expected)]
                bits, line = expected.pop(slot)
                entries[slot].release(1 if bits == 3 else 2)
                expected |= {slot: (2, line)} if bits == 3 else {}
            elif step == "kill":
                journal.close()
                journal = Journal(path)
                entries = {entry.slots[0]: entry for entry, _ in journal.inherited}
                assert inherited(journal) == expected
        journal.close()


def test_a_full_journal_says_so_and_recovers(rig, tmp_path):
    journal = Journal(tmp_path / "journal")
    notes = [journal.add(b"{}\n", 1) for _ in range(4097)]
    slots = [entry.slots[0] if entry else 0 for entry in notes]
    assert (len(set(slots)), slots[-1], rig.metric("audit_sidecar_journal_overflows_total")) == (4097, 0, 1)
    notes[7].release(1)
    assert journal.add(b"{}\n", 1).slots == notes[7].slots


def test_a_second_release_leaves_alone_the_write_that_has_the_slot_now(tmp_path):
    journal = Journal(tmp_path / "journal")
    (first := journal.add(b"first\n", 3)).release()
    second = journal.add(b"second\n", 3)
    first.release()
    first.mark_finished(1)
    third = journal.add(b"third\n", 3)
    journal.close()
    assert second.slots == first.slots
    assert inherited(Journal(tmp_path / "journal")) == {
        second.slots[0]: (3, b"second"),
        third.slots[0]: (3, b"third"),
    }


def test_a_journal_that_cannot_grow_keeps_what_it_has(tmp_path):
    journal = Journal(tmp_path / "journal")
    with no_room_past((tmp_path / "journal").stat().st_size):
        assert sum(bool(journal.add(b"{}\n", 1)) for _ in range(200)) == 128


def test_two_processes_cannot_share_a_journal(tmp_path):
    Journal(tmp_path / "journal")
    with pytest.raises(ConfigError, match="in use by another process"):
        Journal(tmp_path / "journal")


def test_only_a_write_without_a_final_event_gets_one_and_only_once(pod):
    backends = pod.start().backends
    notes = [backends.journal(arrival(number)) for number in range(4)]
    backends.record(event(0), None, notes[0])
    notes[1].release()
    pod.record(event(2))  # as if the kill came between its write and the release of its note
    pod.kill().start().stop().start().stop()
    assert outcomes(read_events(pod.log)) == [("audit-0", False), ("audit-2", False), ("audit-3", True)]


@pytest.mark.parametrize(
    ("flag", "paddings"),
    [
        pytest.param("--audit-log-maxsize=1", [900_000, 10, 200_000, 10], id="across a rotation"),
        pytest.param("--audit-log-maxsize=0", [10, *[3_000_000] * 3], id="a batch of many MiB"),
        pytest.param("--audit-log-maxsize=0", [10, 9_000_000], id="a line of many MiB"),
    ],
)
def test_a_kill_at_any_point_of_a_batch_leaves_one_event_for_each_write(pod, monkeypatch, flag, paddings):
    backends, write, copies = pod.start(flag).record(event(9)).backends, os.write, []

    def copy_files():
        copies.append(shutil.copytree(pod.directory, pod.directory.with_name(f"killed-{len(copies)}")))

    def write_between_copies(fd, data):
        if b'"auditID"' not in data:
            return write(fd, data)
        copy_files()
        written = write(fd, data)
        copy_files()
        return written

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_between_copies)
        notes = [backends.journal(arrival(number)) for number in range(len(paddings))]
        for number, padding in enumerate(paddings):
            backends.record(event(number, padding), None, notes[number])
        pod.stop()
    assert len(copies) >= 4
    for copy in copies:
        restarted = TrailPod(pod.rig, copy.name).start(flag).stop()
        logged = sorted(each["auditID"] for each in of_requests(map(json.loads, log_lines(restarted.log))))
        assert logged == [f"audit-{number}" for number in [*range(len(paddings)), 9]]
        shutil.rmtree(copy)


def test_a_line_that_cannot_be_stored_keeps_its_note_until_its_loss_is_counted(tmp_path):
    journal = Journal(tmp_path / "journal")
    note = journal.add(b"{}\n", 1)
    queued = QueuedLine(b"{}\n", "ana", None, note)
    _write_batch([queued], LineStream(-1), None, 1)
    journal.close()
    assert queued.failure
    assert inherited(Journal(tmp_path / "journal")) == {note.slots[0]: (1, b"{}")}


def test_a_log_in_the_legacy_format_is_read_back_too(pod):
    backends = pod.start("--audit-log-format=legacy").backends
    for number in range(2):
        backends.journal(arrival(number))
    pod.record(event(0)).kill().start("--audit-log-format=legacy").stop()
    assert re.findall(r'id="(audit-.)".* response="(...)"', pod.log.read_text()) == [
        ("audit-0", "201"),
        ("audit-1", "500"),
    ]


def test_a_write_that_was_counted_as_lost_gets_no_event_after_a_kill(pod):
    note = pod.start().record(event(0)).backends.journal(arrival(1))
    with no_room_past(pod.log.stat().st_size):
        pod.backends.record(event(1), None, note)
        pod.rig.run_until(lambda: pod.rig.lost("log") == 1)
    pod.kill().start().stop()
    assert outcomes(read_events(pod.log)) == [("audit-0", False)]


def test_a_reused_audit_id_does_not_hide_a_write(pod):
    pod.start().record(event(0)).backends.journal(
        arrival(0, request_received_timestamp="2026-03-04T05:06:08.000000Z")
    )
    pod.kill().start().stop()
    assert outcomes(read_events(pod.log)) == [("audit-0", False), ("audit-0", True)]


def test_a_caller_cannot_pad_a_write_out_of_the_journal(pod):
    padding = "\x01" * 500_000
    pod.start().backends.journal(
        arrival(0, request_uri=padding, user=User(username="ana", groups=(padding,) * 9))
    )
    pod.kill().start().stop()
    [recovered] = read_events(pod.log)
    assert (recovered["user"]["username"], recovered["objectRef"]["name"]) == ("ana", "c")


def test_files_in_the_first_format_are_taken_up(pod):
    """A run that was killed after two lines, with two writes in flight. Never regenerate these files."""
    (state := pod.directory / "pki" / "trail-v1").mkdir()
    for stored in Path(__file__).with_name("stored-trail-v1").iterdir():
        (state / stored.stem).write_bytes(gzip.decompress(stored.read_bytes()))
    pod.start().stop()
    assert [len(each["user"]["groups"]) for each in read_events(pod.log)] == [3, 200]
    [start] = own_events(pod.lines(), "start")
    assert start["annotations"][CHAIN].split(":")[2:4] == ["2", "1"]
    assert start["annotations"][CONTINUES].split(":")[2:4] == ["1", "3"]


def test_damaged_files_do_not_stop_the_start(pod):
    pod.start().stop()
    for path in (pod.directory / "pki" / "trail-v1").iterdir():
        path.write_bytes(b"\xff\x07junk" * 1000)
    pod.start().record(event(0)).stop()
    assert outcomes(read_events(pod.log)) == [("audit-0", False)]
    assert "journal is damaged" in json.dumps(own_events(pod.lines(), "loss"))
