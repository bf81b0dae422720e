import json
from dataclasses import dataclass

import pytest

from sidecar.cli import main as cli
from tests.history.events import lines


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

    @property
    def values(self):
        return [json.loads(line) for line in self.lines]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in `tmp_path`. An argument that is a list of events, or bytes, becomes a file."""
    monkeypatch.chdir(tmp_path)

    def as_text(position, argument):
        if not isinstance(argument, list | bytes):
            return str(argument)
        path = tmp_path / f"{position}.log"
        path.write_bytes(lines(*argument) if isinstance(argument, list) else argument)
        return path.name

    def run_command(*arguments):
        status = cli.main([as_text(*each) for each in enumerate(arguments)])
        return Result(status, *capsys.readouterr())

    return run_command


@pytest.fixture
def diffs(run):
    """The lines under each event that is shown."""

    def show(*log, flags=()):
        blocks = f"\n{run('show', '--diff', list(log), *flags).out}".split("\n2026-03-04T05:")[1:]
        return [[line.strip() for line in block.splitlines()[1:]] for block in blocks]

    return show
