"""Targets for the index at the end of a closed file."""

import io
import struct
import zlib
from contextlib import redirect_stderr
from datetime import datetime
from unittest.mock import patch

import msgspec

from sidecar.trail import blocks
from sidecar.trail.console import Console
from sidecar.trail.folder import LocalFolder
from sidecar.trail.index import FOOTER_BYTES, Query
from sidecar.trail.reader import Logs
from tests.history.events import event, lines, timestamp
from tests.history.stores import closed, closed_name
from tests.tools.fuzz.target import scratch, target

LINES = [lines(event("update", f"n{n % 3}", at=n, auditID=f"id-{n}")) for n in range(9)]
with patch.object(blocks, "_BLOCK_BYTES", 1000):
    FILE = closed(LINES)
INDEX_START = FILE.rindex(b"\x50\x2a\x4d\x18") + 8
CONTENTS_START = len(FILE) - FOOTER_BYTES - struct.unpack_from("<I", FILE, len(FILE) - FOOTER_BYTES)[0]
BLOCKS, BUCKETS = msgspec.msgpack.decode(FILE[CONTENTS_START:-FOOTER_BYTES])
QUESTIONS = [
    (Query(), LINES),
    (Query(names=["n1"]), LINES[1::3]),
    (Query(audit_ids=["id-8"]), LINES[8:]),
    (Query(since=datetime.fromisoformat(timestamp(5))), LINES[5:]),
]


def _answers(content):
    """For each question, the lines that were read and those that match."""
    with scratch() as root, redirect_stderr(io.StringIO()):
        (root / closed_name(1)).write_bytes(content)
        logs = Logs([], Console(), [LocalFolder(root)])
        return [
            ([each.line for each in logs.one_after_another(query)], wanted) for query, wanted in QUESTIONS
        ]


@target([b"\0\0", b"\0\1x", b"\x50\4\0\0\0\0", b"\x90\xff", b"\xa0\0more"])
def damaged(data):
    """Damage to the index hides no event. The input is a place, how many bytes go, and what comes instead."""
    place, count = [*data[:2], 0, 0][:2]
    start = INDEX_START + place % (len(FILE) - INDEX_START)
    for found, wanted in _answers(FILE[:start] + data[2:] + FILE[start + count :]):
        assert [line for line in found if line in wanted] == wanted


@target(
    [
        msgspec.json.encode(BLOCKS),
        b"[[-5,1,0,2e9]]",
        b"[[4611686018427387904,1,0,2e9]]",
        b"[[0,1,1e308,1e308]]",
    ],
    b"-1|0|1e308|4294967296|9223372036854775807|[1,1,0,0],",
)
def forged(data):
    """An index that passes its checks may hide events, which is for `verify` to find, but invents none.

    The input is the list of blocks in JSON. One more block makes their sizes fit the file.
    """
    try:
        listed = msgspec.json.decode(data, type=list[tuple[int, int, float, float]])
        rest = sum(block[0] for block in BLOCKS) - sum(block[0] for block in listed)
        contents = msgspec.msgpack.encode([listed + [(rest, 1, 0.0, 2e9)] * bool(rest), BUCKETS])
    except (ValueError, OverflowError):
        return
    footer = struct.pack("<II", len(contents), zlib.crc32(contents)) + FILE[8 - FOOTER_BYTES :]
    for found, wanted in _answers(FILE[:CONTENTS_START] + contents + footer):
        assert set(found) <= set(LINES)
        if any(abs(time) > 1e12 for block in listed for time in block[2:]):  # no index, and so a full scan
            assert set(wanted) <= set(found)
