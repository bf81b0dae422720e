"""An index spares a reader work, and never changes an answer."""

import random
from datetime import datetime
from pathlib import Path

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.trail.blocks import BadFrame, read_indexes, unpacked
from sidecar.trail.console import Console
from sidecar.trail.folder import LocalFolder
from sidecar.trail.index import Query
from sidecar.trail.reader import Logs
from tests.history.events import cart, compact, lines, own_event, sidecar_event, timestamp
from tests.history.stores import closed, closed_name, read_port, remote_folder, write_store

STORED = Path(__file__).with_name("stored-index-v1.zst")
NAMES = ["x", "y", "z", "é", "*name"]


def random_log(rng, count):
    """Large events, so that a few make several blocks."""
    log, versions = [], {}
    for second in range(count):
        name = rng.choice(NAMES)
        version = versions[name] = versions.get(name, 0) + 1
        stored = cart(version, name, size=rng.randrange(3), padding="p" * rng.choice([0, 60_000]))
        common = {"at": second + rng.choice([0, 0, -5]), "auditID": f"id-{second}"}
        log += rng.choices(
            [
                sidecar_event("update", name, responseObject=stored, **common),
                sidecar_event("create", "", responseObject=stored, **common),
                sidecar_event("get", name, responseObject=stored, **common),
                sidecar_event("delete", name, **common),
                sidecar_event("deletecollection", "", **common),
                sidecar_event("deletecollection", "", responseObject={"items": [stored]}, **common),
                own_event("loss", second),
                own_event("checkpoint", second),
            ],
            [8, 3, 3, 1, 1, 1, 1, 1],
        )
    texts = [compact(each) + b"\n" for each in log]
    for place in rng.sample(range(count), rng.randrange(3)):
        torn, needs_repair = texts[place][:90] + b"\n", texts[place].replace(b'"auditID"', b'"AuditId"')
        texts[place] = rng.choice([torn, needs_repair])
    return texts


def with_bad_index(rng, content):
    frame = content.rindex(b"\x50\x2a\x4d\x18")
    place = rng.randrange(frame + 8, len(content))
    flipped = content[:place] + bytes([content[place] ^ 1 << rng.randrange(8)]) + content[place + 1 :]
    of_another_file = closed(random_log(rng, 9))
    return rng.choice(
        [
            content[:frame],
            flipped,
            content[:frame] + of_another_file[of_another_file.rindex(b"\x50\x2a\x4d\x18") :],
        ]
    )


QUESTIONS = st.tuples(
    st.sampled_from([("show",), ("show", "--all-stages", "-o", "json"), ("show", "--diff"), ("state",)]),
    st.lists(
        st.one_of(
            st.sampled_from(NAMES).map("--name={}".format),
            st.integers(0, 40).map("--audit-id=id-{}".format),
            st.integers(0, 40).map(timestamp).map("--since={}".format),
            st.integers(0, 40).map(timestamp).map("--until={}".format),
        ),
        min_size=1,
        max_size=2,
    ),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.integers(0, 2**32), QUESTIONS)
def test_an_index_that_is_sound_missing_or_damaged_changes_no_answer(run, tmp_path_factory, seed, question):
    rng = random.Random(seed)
    log = random_log(rng, 40)
    parts = {closed_name(1): log[:15], closed_name(2): log[15:35]}
    sound = {name: closed(part) for name, part in parts.items()}

    def answer(files):
        store = write_store(tmp_path_factory.mktemp("store"), files | {"audit.log": b"".join(log[35:])})
        return run(*question[0], store, *question[1]).out

    scanned = answer({name: zstandard.compress(b"".join(part)) for name, part in parts.items()})
    assert answer(sound) == scanned
    assert answer({name: with_bad_index(rng, content) for name, content in sound.items()}) == scanned


@pytest.fixture(scope="module")
def large_store(tmp_path_factory):
    rng = random.Random(1)

    def line(number):
        name = f"cart-{number % 4000}"
        stored = cart(number, name, note=rng.randbytes(300).hex())
        return lines(sidecar_event("update", name, at=number, auditID=f"id-{number}", responseObject=stored))

    files = {closed_name(n): closed(map(line, range(n * 4000, (n + 1) * 4000))) for n in range(5)}
    return write_store(tmp_path_factory.mktemp("large"), files)


def moment(seconds):
    return datetime.fromisoformat(timestamp(seconds))


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        (Query(audit_ids=["id-12345"]), [12345]),
        (Query(names=["cart-7"]), range(7, 20000, 4000)),
        (Query(since=moment(9000), until=moment(9100)), range(9000, 9100)),
        (Query(names=["cart-7"], since=moment(9000)), [12007, 16007]),
    ],
)
def test_a_question_fetches_a_small_part_of_the_store(large_store, query, numbers):
    with read_port(large_store) as port:
        remote = remote_folder(port)
        found = {
            entry.audit_id: entry.place for entry in Logs([], Console(), [remote]).one_after_another(query)
        }
    for number in numbers:
        assert found[f"id-{number}"] == f"collector/{closed_name(number // 4000)}:{number % 4000 + 1}"
    assert sum(remote.received) < sum(LocalFolder(large_store).sizes().values()) / 20


def test_the_first_version_of_the_index_stays_readable(tmp_path):
    store = write_store(tmp_path, {closed_name(1): STORED.read_bytes()})
    [index] = read_indexes(LocalFolder(store), LocalFolder(store).sizes()).values()
    assert [block.lines for block in index.blocks] == [243, 57]

    def found(**query):
        return [entry.audit_id for entry in Logs([str(store)], Console()).one_after_another(Query(**query))]

    assert found(names=["cart-7"]) == ["id-7", "id-107", "id-207"]
    assert found(audit_ids=["id-299"]) == ["id-299"]
    assert found(since=moment(280)) == [f"id-{number}" for number in range(243, 300)]


@given(st.lists(st.binary(), max_size=4), st.integers(1, 50))
def test_frames_unpack_however_they_are_split(contents, size):
    packed = b"".join(map(zstandard.compress, contents))
    chunks = [packed[start : start + size] for start in range(0, len(packed), size)]
    assert b"".join(unpacked(chunks)) == b"".join(contents)
    if packed:
        with pytest.raises(BadFrame, match="middle"):
            list(unpacked([packed[:-1]]))


def test_a_damaged_block_is_reported_and_the_others_are_read(run, tmp_path):
    log = [sidecar_event(at=number, padding="p" * 200_000) for number in range(3)]
    content = bytearray(closed(map(lines, log)))
    content[40] ^= 1
    result = run("show", "--name=x", write_store(tmp_path / "store", {closed_name(1): content}))
    assert (result.status, len(result.lines)) == (1, 2)
    assert f"{closed_name(1)}:1: a block cannot be unpacked" in result.err


def test_zstd_is_read_wherever_gzip_is_and_a_cut_is_reported(run):
    packed = zstandard.compress(lines(sidecar_event())) + zstandard.compress(lines(sidecar_event(at=1)))
    assert (run("show", packed).status, len(run("show", packed).lines)) == (0, 2)
    cut = run("show", packed[:-20])
    assert (cut.status, len(cut.lines)) == (1, 1)
    assert "ends in the middle of a zstd frame" in cut.err


class ChangingFolder(LocalFolder):
    """Takes one step of closing the open file before each of a reader's calls, after `quiet_calls`."""

    def __init__(self, path, log, quiet_calls):
        super().__init__(write_store(path, {"audit.log": b"".join(log)}))
        rotated = path / "audit.log.2026-03-04T05-00-00.001"
        self._steps = [
            *[lambda: None] * quiet_calls,
            lambda: ((path / "audit.log").rename(rotated), (path / "audit.log").touch()),
            lambda: (path / closed_name(1)).write_bytes(closed(log[:1])),
            lambda: (path / closed_name(1, "reads")).write_bytes(closed(log[1:])),
            rotated.unlink,
        ]

    def sizes(self):
        self._step()
        return super().sizes()

    def read(self, *where):
        self._step()
        return super().read(*where)

    def _step(self):
        if self._steps:
            self._steps.pop(0)()


@pytest.mark.parametrize("quiet_calls", range(5))
def test_each_event_is_read_once_while_the_open_file_is_closed(tmp_path, quiet_calls):
    log = [lines(sidecar_event(auditID=each)) for each in "ab"]
    logs = Logs([], Console(), [ChangingFolder(tmp_path, log, quiet_calls)])
    assert sorted(entry.audit_id for entry in logs.one_after_another()) == ["a", "b"]
    assert logs.exit_status == 0


def test_a_file_that_is_being_closed_is_read_in_one_form_and_an_unfinished_line_is_not_damage(run, tmp_path):
    first, second = (lines(sidecar_event(at=number)) for number in range(2))
    files = {"audit.log.2026-03-04T05-00-00.001": first + second, closed_name(1): closed([first])}
    result = run("budget", "-o", "json", write_store(tmp_path / "store", files | {"audit.log": first[:50]}))
    assert result.status == 0
    assert result.out == run("budget", "-o", "json", first + second).out


@pytest.mark.parametrize("query", [Query(), Query(names=["x"])])
def test_a_file_that_retention_deletes_meanwhile_is_reported(tmp_path, capsys, query):
    files = {closed_name(number): closed([lines(sidecar_event())]) for number in range(2)}
    logs = Logs([str(write_store(tmp_path, files))], Console())
    entries = logs.one_after_another(query)
    next(entries)
    (tmp_path / closed_name(1)).unlink()
    assert (list(entries), logs.exit_status) == ([], 1)
    assert "deleted this file while it was being read" in capsys.readouterr().err
