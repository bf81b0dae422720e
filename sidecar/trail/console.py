"""The output of a log command: results on stdout, and remarks and progress on stderr, in order."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Self

from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError
from sidecar.support.tables import table_lines

_FIRST_PROGRESS_SECONDS = 1.0
_PROGRESS_SECONDS = 0.2
_PENDING_BYTES = 256 * 1024
_BEYOND_ASCII = re.compile("[^\0-~]+")


class Style(IntEnum):
    PLAIN = 0
    BOLD = 1
    DIM = 2
    RED = 31
    GREEN = 32
    YELLOW = 33


class Console:
    def __init__(self) -> None:
        self.is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._pending = bytearray()
        self._progress_due = time.monotonic() + _FIRST_PROGRESS_SECONDS if sys.stderr.isatty() else None
        self._progress_shown = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._erase_progress()
        self.flush()

    def paint(self, text: str, style: Style) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.is_coloured and style else text

    def print(self, text: str = "") -> None:
        """Writes a line. Whatever `text` quotes from an event must have been through `printable`."""
        self._write(f"{text}\n".encode())

    def print_table(self, rows: Iterable[Sequence[str]], numbers: int) -> None:
        """The first `numbers` columns align to the right. An empty row is a gap, and a heading follows it."""
        is_heading = False
        for line in table_lines(rows, right_aligned=numbers):
            self.print(self.paint(line, Style.DIM if is_heading else Style.PLAIN))
            is_heading = not line

    def print_json(self, line: bytes) -> None:
        """Writes lines of JSON, with escapes for the characters that a terminal would act on."""
        if not line.isascii() or 0x7F in line:
            line = _BEYOND_ASCII.sub(_escape_unprintable, line.decode()).encode()
        self._write(line.replace(b"\r", b""))  # which JSON allows only as blank space

    def tell(self, remark: str) -> None:
        self._erase_progress()
        self.flush()
        print(f"audit-sidecar: {printable(remark)}", file=sys.stderr)

    def progress(self, doing: str, done: int, total: int) -> None:
        """Shows a percentage on a terminal, or `done` as bytes if `total` is unknown or too small."""
        if self._progress_due is None or time.monotonic() < self._progress_due:
            return
        self._progress_due, self._progress_shown = time.monotonic() + _PROGRESS_SECONDS, True
        amount = f"{done / total:.0%}" if 0 < done <= total else size(done)
        print(f"\r{doing}: {amount}\x1b[K", end="", file=sys.stderr, flush=True)

    def flush(self) -> None:
        if self._pending:
            if sys.stdout.isatty():
                self._erase_progress()
            pending, self._pending = self._pending, bytearray()
            try:
                while pending:  # an unbuffered stdout may take only a part
                    del pending[: sys.stdout.buffer.write(pending)]
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise ConfigError(f"cannot write the output: {error.strerror}") from None

    def _write(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) > _PENDING_BYTES:
            self.flush()

    def _erase_progress(self) -> None:
        if self._progress_shown:
            self._progress_shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:,.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _escape_unprintable(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]
