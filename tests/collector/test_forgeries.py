"""Forgers at work on honest stores, without a key and with the one that the collector holds today."""

import hashlib
import io
import random
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Raw
from msgspec.structs import replace

from sidecar.audit.annotations import LOST_EVENTS
from sidecar.trail import digests
from sidecar.trail.blocks import BadFrame, BlockWriter, unpacked
from sidecar.trail.closed_files import entry_in, stamp_in, stamp_of
from sidecar.trail.digests import Anchor, Closed, Deleted, Limits, Move, Series
from sidecar.trail.folder import LocalFolder
from sidecar.trail.verify_digests import DigestRecord, read_draft
from sidecar.trail.verify_store import is_store, verify_store
from tests.rig.store import DAY, HOUR, ChainedPod, Claim

FORGERIES = 150


def honest_claim(directory, capacity, with_loss=False):
    """Two days up to now, with a new pod for each few hours. One user writes far more than her share."""
    claim, chance = Claim(directory, capacity, age=2 * DAY + 600), random.Random(1)
    for number in range(25):
        pod = ChainedPod(claim, f"shop/server-{number}")
        large = Raw(b'"%b"' % chance.randbytes(12_000).hex().encode())
        lines = [pod.start(), pod.request(f"user-{number}"), pod.request(verb="get", response_object=large)]
        lines += [pod.request("eve", response_object=large), pod.request(f"clerk-{number}")]
        if with_loss and number == 5:
            lines.append(pod.own("loss", {LOST_EVENTS: "1"}))
        claim.post(*lines, pod.own("stop")).wait(2 * HOUR if number < 24 else 2)
    return claim


@pytest.fixture(scope="module", params=[64 << 20, 600 << 10], ids=["with room", "full"])
def claim(request, tmp_path_factory):
    claim = honest_claim(tmp_path_factory.mktemp("claim"), request.param)
    report = claim.verify(claim.store.status.anchor)
    assert (report.gaps, bool(report.expired)) == ([], request.param < 1 << 20)
    return claim


def lines_of(path):
    with suppress(BadFrame):
        text = b"".join(unpacked([path.read_bytes()])) if path.suffix == ".zst" else path.read_bytes()
        return text.splitlines(keepends=True)
    return []


def events_before(folder, time):
    """What a reader is given of the past, file by file."""
    files = {path.name: lines_of(path) for path in folder.iterdir() if path.is_file() and path.name[0] != "."}
    past = {
        name: [line for line in lines if (entry := entry_in(line)) and entry.time.timestamp() < time]
        for name, lines in files.items()
    }
    return sorted(filter(None, past.values()))


class Forger:
    """Works on a copy. `steps` are what a digest would have to say for the changes to pass."""

    def __init__(self, claim, directory, seed):
        shutil.rmtree(directory, ignore_errors=True)
        self.folder, self.chance = shutil.copytree(claim.folder, directory), random.Random(seed)
        self.now, self.steps = claim.now + 1, []
        self._old_lines = [line for path in claim.files()[:5] for line in lines_of(path)]
        self._listed = {
            step.name: step
            for path in claim.files("digests/*")
            for step in digests.parse(path.read_bytes()).steps
            if isinstance(step, Closed)
        }

    def verdict(self, anchor):
        assert is_store(LocalFolder(self.folder))
        return verify_store(LocalFolder(self.folder), anchor=anchor).verdict

    def changed(self, lines):
        """With one edited, dropped, inserted or moved, or with the end cut off."""
        at = self.chance.randrange(len(lines) or 1)
        before, line, after = lines[:at], lines[at : at + 1], lines[at + 1 :]
        edited = [each.replace(b'"username":"', b'"username":"x') for each in line]
        inserted = self.chance.choice(self._old_lines).replace(b'"auditID":"', b'"auditID":"x')
        forms = [before + edited + after, before + after, [*before, inserted, *line, *after]]
        return self.chance.choice([*forms, before + after + line, before, [*lines, inserted]])

    def write(self, name, lines):
        file = io.BytesIO()
        blocks = BlockWriter(file)
        for line in lines:
            blocks.add(line)
        blocks.finish()
        content = file.getvalue() if name.endswith(".zst") else b"".join(lines)
        (self.folder / name).write_bytes(content)
        return content

    def pick(self, pattern):
        """The oldest are the likeliest to pass for retention."""
        paths = sorted(self.folder.glob(pattern), key=lambda path: path.name[-27:])
        return self.chance.choice(self.chance.choice([paths, paths[:4]]))

    def new_name(self, series=Series.CHANGES):
        time = self.chance.choice([self.now + self.chance.random(), self.now - 2 * DAY])
        return f"{series}-{stamp_of(time)}.zst"

    # What anyone can do.

    def change_lines(self):
        path = self.pick(self.chance.choice(["*.zst", "*.zst", "audit.log"]))
        self.write(path.name, self.changed(lines_of(path)))

    def change_bytes(self):
        path = self.pick(self.chance.choice(["*.zst", "digests/*", "audit.log"]))
        content = bytearray(path.read_bytes())
        at = self.chance.randrange(len(content) or 1)
        content[at : self.chance.choice([at, at + 1, None])] = self.chance.choice([b"", b"0", b"\n"])
        path.write_bytes(content)

    def remove_file(self):
        self.pick(self.chance.choice(["*.zst", "digests/*"])).unlink()

    def swap_files(self):
        pattern = self.chance.choice(["*.zst", "digests/*"])
        one, other = self.pick(pattern), self.pick(pattern)
        contents = one.read_bytes(), other.read_bytes()
        other.write_bytes(contents[0])
        one.write_bytes(contents[1])

    def add_file(self):
        name = self.chance.choice([self.new_name(), self.new_name(Series.METADATA), "kube-apiserver.log"])
        self.write(name, self.changed([]))

    def cut_back(self):
        """To a state that the store really had."""
        (self.folder / "audit.log").write_bytes(b"")
        paths = sorted((self.folder / "digests").iterdir())
        for path in paths[-self.chance.choice([1, 2, 20]) :]:
            for step in digests.parse(path.read_bytes()).steps:
                if isinstance(step, Closed):
                    (self.folder / step.name).unlink(missing_ok=True)
            path.unlink()

    # What needs a key to go with it.

    def list_file(self, name, lines, like):
        content = self.write(name, lines)
        times = [entry_in(line).time.timestamp() for line in lines] or [self.now]
        first, last = self.chance.choice(
            [(min(times), max(times)), (self.now, self.now), (like.first, like.last)]
        )
        sha256 = hashlib.sha256(content).hexdigest()
        file = Closed(name, like.series, self.now, len(content), sha256, len(lines), first, last, like.user)
        self.steps.append(replace(file, inherited_from=self.chance.choice(["", "", "audit.log.old"])))

    def delete(self):
        path = self.pick("*.zst")
        lines = lines_of(path)
        path.unlink()
        self.steps.append(Deleted(path.name, self.now, self.chance.choice(["age", "room", "room"])))
        return self._listed.get(path.name), lines

    def relist(self):
        path = self.pick("*.zst")
        if like := self._listed.get(path.name):
            self.list_file(path.name, self.changed(lines_of(path)), like)

    def replace_file(self):
        like, lines = self.delete()
        if like:
            like = replace(like, series=self.chance.choice([like.series, Series.METADATA]))
            self.list_file(
                self.chance.choice([like.name, self.new_name(like.series)]), self.changed(lines), like
            )

    def add_listed_file(self):
        self.list_file(self.new_name(), self.changed([]), next(iter(self._listed.values())))

    def lower_limits_and_delete(self):
        self.steps.append(self.chance.choice([Limits(1), Limits(200_000), Limits(1 << 40, days=1)]))
        self.delete()

    def feign_a_full_claim(self):
        names = [self.new_name() for _ in range(self.chance.choice([1, 5]))]
        self.steps += [
            Closed(name, Series.CHANGES, self.now, 1 << 40, "", 0, self.now, self.now) for name in names
        ]
        self.delete()
        self.steps += [Deleted(name, self.now, "room") for name in names]

    def sign(self, key, in_digests=0):
        """Goes on from the draft, as the collector would, and hides all that a draft could be made to."""
        draft = digests.parse((self.folder / digests.DRAFT).read_bytes())
        progress, text = draft.progress, (self.folder / "audit.log").read_bytes()
        draft = replace(draft, time=self.now + 1, steps=draft.steps + self.steps, gaps=[], open_gaps=[])
        for _ in range(in_digests):
            following = Ed25519PrivateKey.generate()
            stored = digests.sign(replace(draft, next_key=digests.public_text(following), progress=None), key)
            (self.folder / digests.digest_name(draft.number)).write_bytes(stored)
            key, number, previous = following, draft.number + 1, digests.hash_of(stored)
            draft = replace(draft, number=number, previous=previous, key=digests.public_text(key), steps=[])
        others = [path.name for path in self.folder.glob("*.log") if path.name != "audit.log"]
        absent = [name for name in self._listed if not (self.folder / name).exists()]
        move = self.chance.choice([None, Move(absent, "".join(others), self.chance.random() < 0.5)])
        draft.progress = replace(progress, size=len(text), sha256=hashlib.sha256(text).hexdigest(), move=move)
        draft.uncovered, draft.inherited = "".join(others), others
        (self.folder / digests.DRAFT).write_bytes(digests.sign(draft, key))
        return key

    def sign_anew(self, key):
        """Every digest from one on, as they would have been without some of the files."""
        paths = sorted((self.folder / "digests").iterdir())
        at = self.chance.randrange(len(paths))
        previous = digests.hash_of(paths[at - 1].read_bytes()) if at else ""
        for path in paths[at:]:
            digest, text = digests.parse(path.read_bytes()), digests.public_text(key)
            steps = [
                step
                for step in digest.steps
                if isinstance(step, Limits) or (self.folder / step.name).exists()
            ]
            digest = replace(
                digest, previous=previous, key=text, next_key=digest.next_key and text, steps=steps
            )
            path.write_bytes(digests.sign(replace(digest, gaps=[]), key))
            previous = digests.hash_of(path.read_bytes())


ANYONE = [Forger.change_lines, Forger.change_bytes, Forger.remove_file, Forger.swap_files, Forger.add_file]
WITH_KEY = [
    *(Forger.delete, Forger.relist, Forger.replace_file, Forger.add_listed_file),
    *(Forger.lower_limits_and_delete, Forger.feign_a_full_claim),
]


def todays_key(claim):
    (path,) = claim.key_dir.iterdir()
    return Ed25519PrivateKey.from_private_bytes(path.read_bytes())


def test_no_change_to_the_past_without_a_key_is_whole(claim, tmp_path):
    digest_time = claim.now - 2  # the lines since are in the open file
    past, changes = events_before(claim.folder, digest_time), 0
    for seed in range(FORGERIES):
        forger = Forger(claim, tmp_path / "copy", seed)
        is_cut_back = forger.chance.random() < 0.3
        if is_cut_back:
            forger.cut_back()
        for forge in forger.chance.choices(ANYONE, k=forger.chance.randint(not is_cut_back, 2)):
            with suppress(IndexError):  # no such file is left
                forge(forger)
        if events_before(forger.folder, digest_time) != past:
            changes += 1
            # Only an anchor can tell a store that was cut back from an old copy.
            assert forger.verdict(claim.store.status.anchor if is_cut_back else None) != "whole", seed
    assert changes > FORGERIES / 2


def test_no_change_to_yesterday_with_todays_key_is_whole(claim, tmp_path):
    yesterday, key = claim.now - DAY, todays_key(claim)
    past, changes = events_before(claim.folder, yesterday), 0
    for seed in range(FORGERIES):
        forger = Forger(claim, tmp_path / "copy", seed)
        forges = [*WITH_KEY, Forger.change_lines, Forger.add_file, lambda each: each.pick("*.zst").unlink()]
        for forge in forger.chance.choices(forges, k=forger.chance.randint(1, 3)):
            forge(forger)
        forger.sign(key, forger.chance.choice([0, 0, 1, 14]))
        if forger.chance.random() < 0.2:
            forger.sign_anew(key)
        if events_before(forger.folder, yesterday) != past:
            changes += 1
            assert forger.verdict(Anchor(claim.store.status.anchor.first_key)) != "whole", seed
    assert changes > FORGERIES / 2


def test_the_forgers_signatures_are_sound_where_the_past_is_left_alone(claim, tmp_path):
    forger = Forger(claim, tmp_path / "copy", seed=1)
    forger.write("audit.log", lines_of(forger.folder / "audit.log")[:2])
    assert forger.verdict(None) == "altered"
    forger.sign(todays_key(claim), in_digests=1)
    assert forger.verdict(claim.store.status.anchor) == "whole"


class TestEachTrickOfAForgerWhoKnowsTheRules:
    """Random forgers trip over several checks at once. Each of these gets past all but one."""

    @pytest.fixture
    def forger(self, claim, tmp_path):
        return Forger(claim, tmp_path / "copy", seed=0)

    def findings(self, claim, forger):
        forger.sign(todays_key(claim), in_digests=1)
        return " ".join(gap.detail for gap in claim.verify(folder=forger.folder).gaps)

    @pytest.mark.parametrize(
        ("lie", "finding"),
        [
            (lambda now: {}, "arrived long after their time"),
            (lambda now: {"first": now, "last": now}, "holds other events than its digest says"),
            (lambda now: {"inherited_from": "audit.log.old"}, "found audit.log.old in its folder"),
            (lambda now: {"series": Series.METADATA, "user": "eve"}, "does not take the place of a deleted"),
        ],
    )
    def test_an_event_added_to_yesterday(self, claim, forger, lie, finding):
        line = ChainedPod(SimpleNamespace(now=claim.now - DAY)).request("eve")
        content = forger.write(name := f"audit-{stamp_of(forger.now)}.zst", [line])
        sha256, time = hashlib.sha256(content).hexdigest(), claim.now - DAY
        file = Closed(name, Series.CHANGES, forger.now, len(content), sha256, 1, time, time)
        forger.steps.append(replace(file, **lie(forger.now)))
        assert finding in self.findings(claim, forger)

    @pytest.mark.parametrize("trick", ["less room", "fewer days", "a huge file"])
    def test_deletions_that_the_rule_of_retention_calls_for(self, claim, forger, trick):
        record = DigestRecord(folder := LocalFolder(forger.folder), folder.sizes(), read_draft(folder))
        inventory, now = record.inventory, forger.now
        huge = Closed(f"audit-{stamp_of(now)}.zst", Series.CHANGES, now, 1 << 40, "", 0, now, now)
        step = {"less room": Limits(1), "fewer days": replace(inventory.limits, days=1)}.get(trick, huge)
        while step:
            forger.steps.append(step)
            inventory.apply(step)
            if isinstance(step, Deleted):
                (forger.folder / step.name).unlink(missing_ok=True)
            step = inventory.next_deletion(inventory.limits, now)
        assert ("is missing" if trick == "a huge file" else "did not call for") in self.findings(
            claim, forger
        )


@pytest.mark.parametrize("days", [8, -8])
def test_a_false_date_does_not_make_a_lowered_limit_a_week_old(claim, tmp_path, days):
    forger, key = Forger(claim, tmp_path / "copy", seed=0), todays_key(claim)
    inventory = DigestRecord(
        folder := LocalFolder(forger.folder), folder.sizes(), read_draft(folder)
    ).inventory
    forger.now, forger.steps = claim.now + min(days, 0) * DAY, [Limits(1)]
    key = forger.sign(key, in_digests=1)
    deleted = inventory.next_deletion(Limits(1), claim.now + max(days, 0) * DAY)
    (forger.folder / deleted.name).unlink()
    forger.now, forger.steps = deleted.time, [deleted]
    forger.sign(key)
    assert "did not call for" in " ".join(gap.detail for gap in claim.verify(folder=forger.folder).gaps)


def test_setting_the_clock_back_does_not_open_yesterday_to_new_events(claim, tmp_path):
    forger, key = Forger(claim, tmp_path / "copy", seed=0), todays_key(claim)
    for _ in range(30):
        forger.now -= HOUR
        key = forger.sign(key, in_digests=1)
    with (forger.folder / "audit.log").open("ab") as file:
        file.write(ChainedPod(SimpleNamespace(now=claim.now - DAY)).request("eve"))
    forger.now = claim.now
    forger.sign(key)
    assert "long after their time" in " ".join(gap.detail for gap in claim.verify(folder=forger.folder).gaps)


@pytest.mark.parametrize("name", ["audit.log.", "kube-apiserver.log."])
def test_an_empty_file_cannot_hide_closed_files_from_readers(claim, tmp_path, name):
    forger = Forger(claim, tmp_path / "copy", seed=1)
    (forger.folder / (name + stamp_in(claim.files("audit-*")[0].name))).touch()
    assert forger.verdict(None) == "altered"


def test_todays_key_cannot_wipe_yesterdays_loss(tmp_path):
    claim = honest_claim(tmp_path, 64 << 20, with_loss=True)
    for seed in range(30):
        forger = Forger(claim, tmp_path / "copy", seed)
        forger.sign_anew(todays_key(claim)) if seed else forger.sign(todays_key(claim), in_digests=14)
        assert forger.verdict(Anchor(claim.store.status.anchor.first_key)) != "whole", seed


@pytest.mark.parametrize(
    "kept", [slice(0), slice(2, None), slice(-1, None)], ids=["pod", "head", "all but stop"]
)
def test_a_pod_or_its_head_cannot_be_removed(claim, tmp_path, kept):
    forger = Forger(claim, tmp_path / "copy", seed=1)
    pods = [line for line in claim.lines() if b'"shop/server-23"' in line]
    for path in forger.folder.glob("*.zst"):
        if set(lines := lines_of(path)) & set(pods):
            forger.write(path.name, [line for line in lines if line not in pods or line in pods[kept]])
    assert forger.verdict(None) == "altered"


def test_a_store_without_its_digests_is_altered(claim, tmp_path):
    forger = Forger(claim, tmp_path / "copy", seed=1)
    shutil.rmtree(forger.folder / "digests")
    assert forger.verdict(None) == "altered"
