import gzip
import io
import json
import tarfile
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.trail.formats import splitter
from tests.history.events import compact, decode, event, lines

AWKWARD = {"items": [{"auditID": "inner"}], "text": 'a "}] \\', "é": "\n{"}
EVENTS = [event("patch", at=n, requestObject=AWKWARD) for n in range(3)]
INDENTED = "".join(json.dumps(each, indent=2) + "\n" for each in EVENTS)
ITEMS = [{k: v for k, v in each.items() if k not in ("kind", "apiVersion")} for each in EVENTS]


def event_list(items):
    return {"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "metadata": {}, "items": items}


def prefixed(prefix):
    return b"".join(prefix + lines(each) for each in EVENTS)


FORMS = {
    "lines": lines(*EVENTS),
    "no last newline": lines(*EVENTS).rstrip(),
    "CRLF": lines(*EVENTS).replace(b"\n", b"\r\n"),
    "CR": lines(*EVENTS).replace(b"\n", b"\r"),
    "byte order marks, after cat": prefixed(b"\xef\xbb\xbf"),
    "blank lines and indents": prefixed(b" \n\n\t"),
    "comments": prefixed(b"# from {production}\n// and\n```json\n"),
    "tail of several files": prefixed(b"\n==> audit.log <==\n"),
    "no newlines": b"".join(map(compact, EVENTS)),
    "kubectl logs --timestamps": prefixed(b"2026-03-04T05:06:07.123456789Z "),
    "kubectl logs --prefix --timestamps": prefixed(b"[pod/web-0/audit] 2026-03-04T06:06:07.1+01:00 "),
    "jq": INDENTED.encode(),
    "pasted with an indent": textwrap.indent(INDENTED, "  ").encode(),
    "array": compact(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2).encode(),
    "webhook batches": lines(event_list(ITEMS[:2]), event_list([]), event_list(None), event_list(ITEMS[2:])),
    "indented list": json.dumps(event_list(ITEMS), indent="\t").encode(),
    "list with sorted keys": json.dumps(event_list(ITEMS), indent=2, sort_keys=True).encode(),
    "list with an item to a line": b'{"kind":"EventList","items":[\n%s\n]}'
    % b",\n".join(map(compact, ITEMS)),
    "empty indented list": json.dumps(event_list(None), indent=2).encode() + b"\n" + lines(*EVENTS),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_the_same_events(run, form, pack):
    result = run("show", "-o", "json", pack(FORMS[form]))
    assert (result.values, result.err, result.status) == (EVENTS, "", 0)


@given(st.sampled_from(list(FORMS)), st.integers(60, 600))
def test_a_long_line_may_be_split_anywhere(form, piece_bytes):
    assert decode(FORMS[form], piece_bytes) == (EVENTS, [])


@pytest.mark.parametrize("indent", [None, 2])
def test_an_event_cut_anywhere_costs_only_itself(indent):
    first, second, third = (json.dumps(each, indent=indent).encode() + b"\n" for each in EVENTS)
    for length in range(1, len(second) - 1):
        events, damage = decode(first + second[:length] + b"\n" + third)
        assert events == [EVENTS[0], EVENTS[2]]
        assert damage == [(first.count(b"\n") + 1, "the event is cut short")]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"[INFO] listening", "not JSON"),
        (b'2026-03-04T05:06:07.08Z AUDIT: id="7c1e" stage="Panic"', "the legacy format cannot be read"),
        (b'{"kind":"Event",}', "JSON is malformed"),
        (b'{"kind":"Pod"}', "not an audit event, and there is none inside it"),
        (b'{"kind":"Status","message":"Unauthorized"}', "not an audit event"),
        (
            b'{"kind":"Event","involvedObject":{},"message":"Pulled"}',
            "these are the Events that",
        ),
        (compact(event(stageTimestamp="noon")), "not an audit event: 'noon' is not a time"),
        (compact(event(requestURI=None)), "not an audit event: Object missing required field `requestURI`"),
        (compact({"message": compact(EVENTS[1]).decode()[:200]}), "the event is cut short"),
        (compact(EVENTS[1])[30:], "a piece of JSON whose start is missing"),
        (b'2026-03-04,"{""kind"":""Event""}"', "CSV cannot be read"),
        (b"insertId: 7c1e\n  nested: 1", "YAML cannot be read"),
        (b'[0] tail.0: [[1.0, {}], {"kind"=>"Event"}]', "Fluent Bit's own notation"),
        (b"<!DOCTYPE html>", "this is HTML"),
    ],
)
def test_a_damaged_line_is_named_and_the_rest_is_read(run, line, problem):
    result = run("show", lines(EVENTS[0]) + line + b"\n" + lines(EVENTS[2]), "-o", "json")
    assert result.values == [EVENTS[0], EVENTS[2]]
    [complaint] = result.err.splitlines()
    assert complaint.startswith(f"audit-sidecar: 1.log:2: {problem}")
    assert result.status == 1


@pytest.mark.parametrize("prefix", [b"", b"[pod/web-0/audit] ", b"2026-03-04T05:06:07.123456789Z "])
def test_a_diagnostic_is_neither_an_event_nor_damage(prefix):
    diagnostic = prefix + b"2026-03-04T05:06:07Z WARNING refused " + lines(EVENTS[1])
    assert decode(diagnostic + prefixed(prefix)) == (EVENTS, [])


def test_a_list_that_ends_early_gives_its_items_and_says_so():
    text = b'\n{"kind":"EventList","items":[\n%s,\n' % compact(ITEMS[0])
    assert decode(text) == (EVENTS[:1], [(2, "the list is cut short")])


def test_reports_of_damage_are_limited(run):
    complaints = run("show", b"junk\n" * 1000 + lines(event())).err.splitlines()
    assert len(complaints) == 21
    assert complaints[-1] == "audit-sidecar: 1.log: 980 more damaged lines"


def test_the_limit_is_on_an_event_and_not_on_a_list(monkeypatch):
    monkeypatch.setattr(splitter, "MAX_EVENT_MIB", 1)
    large, too_large = (event(requestObject="x" * size) for size in (2**19, 2**21))
    events, damage = decode(lines(event_list([large] * 5), too_large, EVENTS[0]), 2**16)
    assert events == [*[large] * 5, EVENTS[0]]
    assert damage == [(2, "the event is larger than 1 MiB")]


@pytest.mark.parametrize(
    ("sent", "read"),
    [(b"\xff", "\ufffd"), (rb"\ud800", "\ufffd"), (rb"\uDC00\ud83d\ude00\\ud800", "\ufffd😀\\ud800")],
)
def test_broken_text_in_a_body_does_not_hide_the_write(sent, read):
    [found], damage = decode(lines(event("patch", requestObject="@")).replace(b"@", sent))
    assert (found["requestObject"], damage) == (read, [])


@pytest.mark.parametrize("command", [["show", "--diff"], ["show", "--diff", "-ojson"], ["join", []]])
def test_no_depth_of_nesting_hides_a_write(run, command):
    depths = [*range(850, 1010), 10_000]
    log = b"".join(
        lines(event("patch", requestObject={"a": "@"})).replace(b'"@"', b"[" * depth + b"]" * depth)
        for depth in depths
    )
    result = run(*command, log)
    assert result.out.count("2026-03-04T05:00:00") in (len(depths), 2 * len(depths))
    assert "nested too deeply; only 200 levels were read" in result.err


def test_gzip_files_that_were_concatenated_are_read_whole(run):
    text = lines(*(event(at=n) for n in range(2000)))
    result = run("show", "-ojson", gzip.compress(text[:1000]) + gzip.compress(text[1000:]))
    assert (result.status, result.out) == (0, text.decode())


def test_a_gzip_file_that_ends_early_gives_what_it_has(run):
    events = [event(at=n) for n in range(2000)]
    result = run("show", gzip.compress(lines(*events))[:-200], "-o", "json")
    assert len(result.values) > 1900
    assert result.values == events[: len(result.values)]
    assert "1.log: the rest cannot be unpacked" in result.err
    assert result.status == 1


def test_rotated_files_and_replicas_are_shown_in_order_of_time(run, tmp_path):
    events = [event(at=n) for n in range(5)]
    folder = tmp_path / "logs"
    folder.mkdir()
    (folder / "audit.log").write_bytes(lines(events[4]))
    (folder / "audit.log.2026-03-04T05-00-03.000.gz").write_bytes(gzip.compress(lines(events[0], events[2])))
    (folder / "audit.log.2026-03-04T05-00-04.000.gz.partial").write_bytes(b"\x1f\x8b")
    result = run("show", "-o", "json", folder, [events[1], events[3]], folder / "audit.log")
    assert (result.values, result.err) == (events, "")


def tar_archive():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("audit.log"))
    return data.getvalue()


@pytest.mark.parametrize(
    ("log", "problem"),
    [
        ("missing.log", "cannot read missing.log: No such file or directory"),
        (lines(event()).decode().encode("utf-16"), "1.log is UTF-16 text; save it as UTF-8"),
        (b"\xfd7zXZ\0", "1.log is compressed, but not with gzip or zstd; unpack it first"),
        (tar_archive(), "1.log is a tar archive; unpack it first"),
    ],
    ids=["missing", "UTF-16", "zstd", "tar"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(run, log, problem):
    result = run("budget", log)
    assert (result.status, result.err) == (2, f"audit-sidecar: {problem}\n")
