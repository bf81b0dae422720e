import errno
import gzip
import math
import os
import shutil
import stat
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.backends.log_file import Backups, LineFile
from tests.rig.sinks import log_lines, no_descriptors_left, no_room_past
from tests.rig.waiting import wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "audit.log"


def open_file(path, max_bytes=math.inf, max_count=0, **options):
    return LineFile(path, max_bytes, Backups(path, max_count, **options))


def backups_of(path):
    return sorted(path.parent.glob("audit.log.*"))


def backup_from(path, **ago):
    backup = Path(f"{path}.{datetime.now(UTC) - timedelta(**ago):%Y-%m-%dT%H-%M-%S}.000")
    backup.parent.mkdir(exist_ok=True)
    backup.write_bytes(b"old\n")
    return backup


@settings(max_examples=30)  # each one syncs its files
@given(st.lists(st.integers(0, 30), max_size=20), st.integers(1, 40))
def test_rotation_keeps_every_line_whole_and_in_order(lengths, limit):
    lines = [b"%d%s\n" % (number, b"x" * length) for number, length in enumerate(lengths)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "audit.log")
        file = open_file(path, limit)
        stored = 0
        while stored < len(lines):
            stored += file.append(lines[stored : stored + 3])
        file.close()
        contents = [each.read_bytes() for each in [*backups_of(path), path]]
    assert [line for content in contents for line in content.splitlines(keepends=True)] == lines
    assert all(len(content) <= limit or content.count(b"\n") == 1 for content in contents)


def test_only_the_newest_backups_stay_and_none_looks_like_a_log(path):
    file = open_file(path, 2, max_count=2)
    (path.parent / "audit.log.mine").touch()
    (path.parent / "audit.log.9999-99-99T99-99-99.999").touch()
    for number in range(6):
        file.append([b"%d\n" % number])
    assert [each.read_bytes() for each in backups_of(path)] == [b"3\n", b"4\n", b"", b""]
    assert list(path.parent.glob("*.log")) == [path]


def test_a_clock_set_back_does_not_cost_the_newest_backup(path):
    backup_from(path, hours=-1)
    file = open_file(path, 2, max_count=1)
    file.append([b"1\n"])
    file.append([b"2\n"])
    assert [each.read_bytes() for each in backups_of(path)] == [b"1\n"]


def test_backups_expire_by_the_date_in_their_name(path):
    backup_from(path, days=2, minutes=1)
    young = backup_from(path, days=1, hours=23)
    Backups(path, 0, max_days=2).tidy()
    assert backups_of(path) == [young]


def test_backups_are_compressed_even_after_a_crash_half_way(path):
    Path(f"{backup_from(path, days=1)}.gz.partial").write_bytes(b"\x1f\x8b")
    file = open_file(path, 4, compress=True)
    file.append([b"new\n"])
    file.append([b"now\n"])
    wait_until(lambda: [each.suffix for each in backups_of(path)] == [".gz", ".gz"])
    assert [gzip.decompress(each.read_bytes()) for each in backups_of(path)] == [b"old\n", b"new\n"]
    assert {stat.S_IMODE(each.stat().st_mode) for each in backups_of(path)} == {0o640}


@pytest.mark.parametrize("umask", [0, 0o077])
def test_the_group_can_read_and_the_world_cannot(path, umask):
    before = os.umask(umask)
    try:
        file = open_file(path, 2)
        file.append([b"1\n"])
        file.append([b"2\n"])
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()] == [0o640, 0o640]


def test_a_line_torn_by_a_crash_stays_apart_from_the_next(path):
    path.parent.mkdir()
    path.write_bytes(b'{"a":1}\n{"b')
    open_file(path).append([b'{"c":3}\n'])
    assert path.read_bytes() == b'{"a":1}\n{"b\n{"c":3}\n'


def test_writing_resumes_on_a_new_line_when_space_returns(path):
    file = open_file(path)
    with no_room_past(7):
        file.append([b"one\n"])
        for line in (b"second\n", b"third\n"):
            with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
                file.append([line])
    file.append([b"fourth\n"])
    assert path.read_bytes() == b"one\nsec\nfourth\n"


def test_a_line_that_lacks_only_its_newline_is_not_reported_lost(path):
    file = open_file(path)
    with no_room_past(3):
        file.append([b"one\n"])
    file.append([b"two\n"])
    assert path.read_bytes() == b"one\ntwo\n"


@pytest.mark.parametrize(
    "disturb",
    [Path.unlink, lambda path: path.rename(path.with_name("moved")), lambda path: shutil.rmtree(path.parent)],
    ids=["removed", "renamed", "directory removed"],
)
def test_a_file_taken_away_is_made_again(path, disturb):
    file = open_file(path)
    file.append([b"before\n"])
    disturb(path)
    wait_until(lambda: file.append([b"after\n"]) and path.exists())
    assert path.read_bytes() == b"after\n"


def test_a_write_that_is_cut_short_counts_its_whole_lines(path):
    file = open_file(path)
    with no_room_past(10):
        assert file.append([b"one\n", b"two\n", b"three\n"]) == 2
    file.append([b"four\n"])
    assert path.read_bytes() == b"one\ntwo\nth\nfour\n"


def test_the_log_rotates_and_loses_nothing_when_descriptors_run_out(path):
    file = open_file(path, 4)
    with no_descriptors_left() as take_the_free_ones:
        for number in range(100):
            file.append([b"%03d\n" % number])
            file.sync()
            take_the_free_ones()
    assert log_lines(path) == [b"%03d" % number for number in range(100)]
    assert len(backups_of(path)) > 50
