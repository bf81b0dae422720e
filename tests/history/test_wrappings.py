"""Logs as providers and pipelines hand them over."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.trail.decoding import decode_log
from tests.history.events import cart, compact, decode, event, lines

TIME = "2026-03-04T05:06:07.123456789Z"
FORGED = event("delete", "forged", user="bob")
# A caller has planted an event wherever it can.
PLANTED = {"a": FORGED, "items": [FORGED, FORGED], "text": compact(FORGED).decode()}
EVENTS = [event("patch", at=n, userAgent=compact(FORGED).decode(), requestObject=PLANTED) for n in range(3)]
TEXTS = [compact(each).decode() for each in EVENTS]
KLOG = "I0304 05:06:07.123456       1 secure_serving.go:213] Serving securely on [::]:443"


def each_line(template, texts=TEXTS):
    return "".join(template.replace("@", text) + "\n" for text in texts).encode()


def each_record(wrap):
    return lines(*map(wrap, TEXTS))


def parts(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def cri(text, size=10**6, stream="stdout"):
    *first, last = parts(text, size)
    return [f"{TIME} {stream} P {part}" for part in first] + [f"{TIME} {stream} F {last}"]


def docker(text, size=10**6):
    return [{"log": part, "stream": "stdout", "time": TIME} for part in parts(text + "\n", size)]


WRAPPINGS = {
    "a node's name": each_line("master-0.example.internal @"),
    "time and stream": each_line(f"{TIME} kube-apiserver-audit-0123 @"),
    "grep -Hn": each_line("audit.log:12:@\n--"),
    "cat -n": each_line("     1\t@"),
    "colour": each_line("\x1b[32mweb-0\x1b[0m \x1b[1maudit\x1b[0m @"),
    "labels in braces": each_line(f'{TIME} {{app="web", level="info"}} {{}} @'),
    "syslog": each_line(f'<14>1 {TIME} node audit - - [origin ip="192.0.2.1"] @'),
    "a logger's header": each_line(f"{TIME} INFO @"),
    "columns on both sides": each_line("EVENTS\t3901\t@\t1772600767000"),
    "a tag and a time in an array": each_line("tail.0: [1772600767.5, @]"),
    "bare strings": each_record(lambda text: text),
    "a string": each_record(lambda text: {"date": 1772600767.5, "log": text}),
    "a string in an object": each_record(lambda text: {"properties": {"log": text, "stream": "stdout"}}),
    "a string in a string": each_record(lambda text: {"message": json.dumps({"log": text + "\n"})}),
    "a prefix in a string": each_record(lambda text: {"log": f"{TIME} stdout F {text}"}),
    "an envelope behind a prefix": each_line("node-1 @", [json.dumps({"MESSAGE": text}) for text in TEXTS]),
    "text and parsed": each_record(lambda text: {"log": text, "log_processed": json.loads(text)}),
    "a promoted field": each_record(lambda text: {"auditID": json.loads(text)["auditID"], "message": text}),
    "a repeated field": each_record(lambda text: {"agent": compact(FORGED).decode(), "message": text}),
    "a pod's annotations": each_record(lambda text: {"kubernetes": {"annotations": PLANTED}, "log": text}),
    "search hits": compact({"took": 1, "hits": {"hits": [{"_source": each} for each in EVENTS]}}),
    "indented messages": json.dumps({"events": [{"message": text} for text in TEXTS]}, indent=4).encode(),
    "pairs in streams": compact({"result": [{"stream": {}, "values": [["1", text] for text in TEXTS]}]}),
    "batches end to end": b"".join(compact({"logEvents": [{"message": text}]}) for text in TEXTS),
    "a map": compact({str(number): each for number, each in enumerate(EVENTS)}),
    "other logs among them": each_record(lambda text: {"records": [{"log": KLOG}, {"log": text}]}),
    "empty pages": each_line('{"events": [], "nextToken": "x"}\n@'),
    "CRI": each_line("@", [line for text in TEXTS for line in cri(text)]),
    "CRI in parts, with CRLF": each_line("@\r", [line for text in TEXTS for line in cri(text, 100)]),
    "CRI with stderr between parts": each_line(
        f"@\n{TIME} stderr F any text", [line for text in TEXTS for line in cri(text, 100)]
    ),
    "CRI under grep": each_line("0.log:@", [line for text in TEXTS for line in cri(text, 100)]),
    "Docker in parts": lines(*(part for text in TEXTS for part in docker(KLOG) + docker(text, 100))),
    "CRI parts through a shipper": lines(
        *(
            {"stream": "stdout", "_p": line.split()[2], "log": line.split(" ", 3)[3]}
            for text in TEXTS
            for line in cri(text, 100)
        )
    ),
    "NULs": each_line("\0" * 5000 + "@"),
    "klog": each_line(f"{KLOG}\nTrace[1]: [0.5s] END\n@"),
    "a message that quotes an event": each_line(f"{KLOG} body {compact(FORGED).decode()}\n@"),
    "a message of several lines": each_line(f"{KLOG} body=<\n\t{compact(FORGED).decode()}\n >\n@"),
    "a message about a request": each_line('{"ts":1.5,"msg":"timeout","verb":"GET","auditID":"7c1e"}\n@'),
    "JSON messages": each_line('{"level":"info","ts":1772600767.5,"msg":"listening"}\n@'),
    "logfmt": each_line(f'time="{TIME}" level=info msg="listening"\n@'),
    "a stack trace": each_line(f'{TIME} ERROR failed\n  Traceback:\n    File "x.py"\n  KeyError: 1\n@'),
    "any output of a pod": each_line(
        '[pod/web-0/web] starting up\n[pod/web-0/web] with {"port": 1}\n[pod/web-0/audit] @'
    ),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_wrapping_gives_the_events_with_their_own_bytes_and_no_forgery(wrapping):
    damage = []
    entries = decode_log(WRAPPINGS[wrapping].splitlines(keepends=True), damage.append)
    assert ([entry.original for entry in entries], damage) == ([lines(each) for each in EVENTS], [])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("prefix", [b"", b"node-1 "])
def test_no_end_of_an_event_gives_what_a_caller_planted_in_it(prefix, indent):
    text = json.dumps(EVENTS[0], indent=indent, sort_keys=True).encode()
    for cut in range(1, len(text) - 1):
        if text[cut] not in b"{[ " and (cut % 17 or text[cut] == ord('"')):
            continue
        for piece in (text[:cut], text[cut:]):
            events, _ = decode(prefix + piece + b"\n" + lines(EVENTS[1]))
            assert events == [EVENTS[1]], piece


def test_a_part_that_is_exactly_a_planted_event_is_not_one():
    forged = compact(FORGED).decode()
    before, _, after = TEXTS[0].partition(forged)
    rotated = [f"{TIME} stdout P {forged}", f"{TIME} stdout F {after}"]
    assert decode(each_line("@", [f"{TIME} stdout P {before}", *rotated])) == (EVENTS[:1], [])
    assert decode(each_line("@", rotated)) == ([], [(1, "a piece of JSON whose start is missing")])


@pytest.mark.parametrize(
    "carrier",
    [
        EVENTS[0] | {"stage": "Never"},
        {"request_object": PLANTED, "requestObject.a": FORGED},
        {"kind": "ConfigMap", "apiVersion": "v1", "metadata": {}, "data": PLANTED},
    ],
)
def test_what_is_not_an_event_does_not_give_up_a_callers_text(carrier):
    events, damage = decode(lines(carrier))
    assert (events, len(damage)) == ([], 1)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_large_envelope_is_read_as_it_comes_and_a_cut_one_gives_what_it_has(indent):
    many = [event(at=n) for n in range(1500)]
    whole = json.dumps({"data": [{"n": 1e-7, "values": [["1", json.dumps(e)] for e in many]}]}, indent=indent)
    pieces = iter(part.encode() for line in whole.splitlines(keepends=True) for part in parts(line, 5000))
    entries = decode_log(pieces, pytest.fail)
    assert json.loads(next(entries).line) == many[0]
    assert sum(map(len, pieces)) > len(whole) / 2

    assert decode(whole.encode(), 5000) == (many, [])
    events, damage = decode(whole.encode()[:-100])
    assert (events, len(damage)) == (many[:-1], 1)


ENVELOPES = st.lists(st.sampled_from(["member", "array", "string"]), max_size=5)


@settings(max_examples=60)
@given(ENVELOPES, st.sampled_from([None, 2]), st.booleans())
def test_envelopes_nest_in_any_way(layers, indent, sort_keys):
    values = EVENTS
    for layer in layers:
        if layer == "array":
            values = [values]
        else:
            values = [{"at": TIME, "of": json.dumps(each) if layer == "string" else each} for each in values]
    text = "\n".join(json.dumps(each, indent=indent, sort_keys=sort_keys) for each in values)
    assert decode(text.encode()) == (EVENTS, [])


WRITE = event("update", at=1, requestObject=cart(), responseObject=cart(2, empty=None))
NO_TIMES = {"requestReceivedTimestamp": None, "stageTimestamp": None}
TABLE_ROW = {
    "AuditId": WRITE["auditID"],
    "RequestUri": WRITE["requestURI"],
    "SourceIps": json.dumps(WRITE["sourceIPs"]),
    "RequestReceivedTime": WRITE["stageTimestamp"],
    "StageReceivedTime": WRITE["stageTimestamp"],
    **{key[0].upper() + key[1:]: WRITE[key] for key in ("level", "stage", "verb", "objectRef")},
    **{key: json.dumps(WRITE[key]) for key in ("user", "responseStatus", "requestObject", "responseObject")},
}


@pytest.mark.parametrize(
    "changed",
    [
        WRITE | NO_TIMES | {"timestamp": "2026-03-04T05:00:01Z"},
        WRITE | NO_TIMES | {"@timestamp": 1772600401000},
        WRITE | dict.fromkeys(NO_TIMES, "2026-03-04 05:00:01.00"),
        WRITE | {"stageTimestamp": 1772600401.0, "requestReceivedTimestamp": "2026-03-04 06:00:01 +0100 UTC"},
        WRITE | {"level": "info", "k8s_audit_level": "RequestResponse"},
        WRITE | {"level": 6},
        WRITE | {"annotations": None, "impersonatedUser": {"username": None}, "userAgent": None},
        WRITE | {"user": {"username": "ana", "groups": None}, "sourceIPs": "10.0.0.9"},
        WRITE | {"responseStatus": {"code": "200"}},
        TABLE_ROW,
    ],
)
def test_what_a_pipeline_changed_is_put_back(run, changed):
    result = run("show", "-ojson", [changed])
    assert ({key: result.values[0][key] for key in WRITE}, result.err) == (WRITE, "")
    assert run("show", [changed]).out == run("show", [WRITE]).out


def test_a_null_body_is_no_body(run):
    logged = event("delete", query="dryRun=All") | {"requestObject": None, "responseObject": None}
    assert "unless its unrecorded body" in run("show", [logged]).out


def test_folders_are_read_at_any_depth(run, tmp_path):
    deep = tmp_path / "logs/2026/03"
    deep.mkdir(parents=True)
    (deep / "up").symlink_to(tmp_path / "logs")
    for folder, each in zip([deep, deep.parent, deep.parent.parent], EVENTS, strict=True):
        (folder / "audit.log").write_bytes(lines(each))
    assert run("show", "-ojson", "logs").values == EVENTS
    (deep / "old.zip").write_bytes(b"PK\3\4")
    result = run("show", "-ojson", "logs")
    assert (result.values, result.status) == (EVENTS, 1)
    assert "old.zip:1: this file is a zip archive" in result.err


def test_the_wrong_containers_log_is_named(run):
    assert "1.log holds no audit events, only other messages" in run("show", each_line("@", [KLOG])).err


def test_an_event_knows_its_line():
    text = b"\n" + each_line("@", cri(TEXTS[0], 1500)) + lines(*EVENTS[1:])
    numbers = [entry.line_number for entry in decode_log(text.splitlines(keepends=True), pytest.fail)]
    assert numbers == [2, text.count(b"\n") - 1, text.count(b"\n")]
