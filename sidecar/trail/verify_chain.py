"""The check of one chain: what one pod's sidecar wrote to one backend, over all its runs."""

from collections.abc import Iterator
from typing import Final

from sidecar.audit.annotations import CONTINUES, OWN_EVENT, POLICY_HASH, REDACTION_HASH
from sidecar.audit.chain import parse_link
from sidecar.trail.console import clock, counted
from sidecar.trail.entry import Entry
from sidecar.trail.verify_index import ChainedLine, RecordedRun, TrailIndex

# A checkpoint follows within ten seconds. The rest allows for a disk that was slow.
_LONGEST_UNSIGNED_SECONDS: Final = 30
_SETTINGS: Final = {POLICY_HASH: "policy", REDACTION_HASH: "redaction"}


class ChainCheck:
    """Walks the runs in order. After `check_end`, `history` says what happened, `faults` what is wrong."""

    def __init__(self, index: TrailIndex, runs: list[RecordedRun]) -> None:
        self.history: list[str] = []
        self.faults: list[str] = []
        self.events = 0
        self.reencoded = any(run.reencoded for run in runs)
        self._index = index
        self._settings: dict[str, str] = {}
        self._unsigned_count, self._unsigned_since = 0, 0.0  # of the events after the last seal
        before: tuple[RecordedRun, ChainedLine] | None = None
        for run in runs:
            first, last = self._walk(run)
            if before:
                self._check_continuation(*before, run, first)
            else:
                self.first_time = first.time
                self._tell_beginning(run, first)
            for _, event in sorted(run.own_events.items()):
                self._tell_own_event(event)
            before = run, last
        self._last_run, self._last_line = run, last
        self.pod, self.backend = run.pod, run.chain.rpartition("-")[2]
        self.title = (
            f"pod {self.pod}, {self.backend}: {counted(self.events, 'event')} in {counted(len(runs), 'run')}"
        )

    def _walk(self, run: RecordedRun) -> tuple[ChainedLine, ChainedLine]:
        """Checks each line against the next, and returns the first and the last."""
        if not run.reencoded:
            for fault, places in run.broken_seals.items():
                others = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
                self.faults.append(f"{places[0]}{others}: {fault}")
        numbered = self._with_replacements(run)
        held = next(numbered)
        first, self._unsigned_count = held[0], 0
        for versions in numbered:
            last, line = held[0], versions[0]
            if line.number > last.number + 1:
                missing = counted(line.number - last.number - 1, "event")
                self.faults.append(f"{line.place}: {missing} missing before this one, after {last.place}")
                self._accept(run, held, None)
            else:
                self._accept(run, held, versions)
            held = versions
        return first, self._accept(run, held, None)

    def _with_replacements(self, run: RecordedRun) -> Iterator[list[ChainedLine]]:
        """The run's lines, with those that a receiver refused put back as the sidecar described them."""
        replacements = self._index.replacements.get((run.chain, run.number), {})
        number = 0
        for versions in self._index.versions(run):
            while number and number + 1 < versions[0].number and number + 1 in replacements:
                number += 1
                yield [replacements[number].original]
            number = versions[0].number
            if known := replacements.get(number):
                accounted_for = (known.original.digest, known.substitute_digest)
                versions = [known.original, *(line for line in versions if line.digest not in accounted_for)]
            yield versions
        while (number := number + 1) in replacements:
            yield [replacements[number].original]

    def _accept(
        self, run: RecordedRun, versions: list[ChainedLine], following: list[ChainedLine] | None
    ) -> ChainedLine:
        """Picks the line that the following one vouches for, and reports the others."""
        line = versions[0]
        if not run.reencoded and (
            len(versions) > 1 or (following and following[0].previous_digest != line.digest)
        ):
            vouched = {each.previous_digest for each in following or []}
            line = next((each for each in versions if each.digest in vouched), line)
            if following and line.digest not in vouched:
                self.faults.append(f"{line.place}: changed; the next event ({following[0].place}) disagrees")
            self.faults += [
                f"{other.place}: inserted or changed; {line.place} has the same number in the chain"
                for other in versions
                if other is not line
            ]
        self.events += 1
        self._unsigned_count = 0 if line.sealed else self._unsigned_count + 1
        if self._unsigned_count <= 1:
            self._unsigned_since = line.time
        return line

    def _tell_beginning(self, run: RecordedRun, first: ChainedLine) -> None:
        if first.number > 1:
            self._tell(
                first.time, f"begins at {first.place}, after {counted(first.number - 1, 'earlier event')}"
            )
        elif run.number > 1:
            self._tell(first.time, f"begins at {first.place}, after {counted(run.number - 1, 'earlier run')}")
        else:
            self._tell(first.time, f"begins at {first.place}, with the pod's first start")

    def _check_continuation(
        self, run: RecordedRun, last: ChainedLine, later: RecordedRun, first: ChainedLine
    ) -> None:
        """A run's start event says where the run before it ended."""
        how = "after a stop" if _is_stop(run, last) else "after a kill or a crash"
        self._tell(last.time, f"pause of {max(first.time - last.time, 0):,.1f} s {how}")
        if first.number > 1:
            missing = counted(first.number - 1, "event")
            self.faults.append(f"{first.place}: {missing} missing before this one, at the start of its run")
            return
        claims = " ".join(event.annotations.get(CONTINUES, "") for event in later.own_events.values())
        ends = [link for text in claims.split() if (link := parse_link(text))]
        if any(
            (end.run, end.number) == (run.number, last.number + 1)
            and (run.reencoded or end.previous_digest == last.digest)
            for end in ends
        ):
            return
        if not ends:
            fault = "the run has no end, and the next does not say where it ended"
        elif ends[0].run != run.number:
            fault = f"a whole run is missing between this event and {first.place}"
        elif ends[0].number > last.number + 1:
            fault = f"{counted(ends[0].number - last.number - 1, 'event')} cut off after this one"
        else:
            fault = f"changed or inserted; the next run ({first.place}) says that this one ended otherwise"
        self.faults.append(f"{last.place}: {fault}")

    def check_end(self, *, running: bool, next_chain: "ChainCheck | None") -> None:
        """`next_chain` is one that the same pod began later, for the same backend."""
        run, last = self._last_run, self._last_line
        if _is_stop(run, last):
            return
        state, advice = "still running", "give --running if the sidecar still runs"
        if next_chain:
            state = "broken off"
            advice = (
                f"the pod began a new chain at {clock(next_chain.first_time)}, as it does when its node has"
                f" restarted; if that is what happened, give --running-pod={self.pod} to accept the open end"
            )
        if not running:
            self.faults.append(
                f"{last.place}: the run has no end, so events may have been cut off after this one; {advice}"
            )
            return
        unsigned = 0 if run.reencoded else self._unsigned_count
        self._tell(last.time, f"{state}, with {counted(unsigned, 'event')} after its last checkpoint")
        # Or a forger would only have to drop the checkpoints, and rebuild the chain.
        overdue = last.time - self._unsigned_since > _LONGEST_UNSIGNED_SECONDS
        if unsigned and self._index.has_keys and (overdue or unsigned == self.events):
            self.faults.append(f"{last.place}: no checkpoint covers the last {counted(unsigned, 'event')}")

    def _tell_own_event(self, event: Entry) -> None:
        time, kind = event.time.timestamp(), event.annotations[OWN_EVENT]
        if kind in ("stop", "loss"):
            self._tell(time, event.response_status.message if event.response_status else kind)
        for key, name in _SETTINGS.items():
            if version := event.annotations.get(key, "")[:12]:
                # A restart can bring a change as well as a reload can.
                if version != self._settings.get(key, version) or (
                    kind == name and key not in self._settings
                ):
                    self._tell(time, f"{name} changed from {self._settings.get(key, 'another')} to {version}")
                self._settings[key] = version

    def _tell(self, time: float, remark: str) -> None:
        self.history.append(f"{clock(time)}  {remark}")


def _is_stop(run: RecordedRun, line: ChainedLine) -> bool:
    event = run.own_events.get(line.number)
    return event is not None and event.annotations[OWN_EVENT] == "stop"
