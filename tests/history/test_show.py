import argparse
import csv
import json
from datetime import UTC, datetime, timedelta

import pytest

from sidecar.audit.annotations import CONTENT_MISSING, POD
from sidecar.cli.filter_flags import moment
from tests.history.events import cart, event, own_event, timestamp, write

FORBIDDEN = {"metadata": {}, "status": "Failure", "reason": "Forbidden", "message": "not yours", "code": 403}


def test_the_timeline(run):
    log = [
        event("create", stage="RequestReceived", responseStatus=None),
        event("create", code=201),
        event("list", "", at=1, user="bob"),
        event("watch", "", at=2, stage="ResponseStarted"),
        event("patch", at=3, query="dryRun=All", subresource="status"),
        event("delete", at=4, user="admin", impersonatedUser={"username": "bob"}, responseStatus=FORBIDDEN),
        event(at=5, user="", code=401, stage="ResponseStarted", objectRef=None, requestURI="/metrics?x=1"),
        event("watch", "", at=2, took=60),
    ]
    assert run("show", log).lines == [
        "2026-03-04T05:00:00Z  ana           create  201  carts.shop.example a/x",
        "2026-03-04T05:00:01Z  bob           list    200  carts.shop.example in a",
        "2026-03-04T05:00:02Z  ana           watch   200  carts.shop.example in a  [started]",
        "2026-03-04T05:00:03Z  ana           patch   200  carts.shop.example/status a/x  [dry run]",
        "2026-03-04T05:00:04Z  admin as bob  delete  403  carts.shop.example a/x  [failed: not yours]",
        "2026-03-04T05:00:05Z  (unknown)     get     401  /metrics  [failed]",
        "2026-03-04T05:01:02Z  ana           watch   200  carts.shop.example in a  [ended]",
    ]


LOG = [
    event("create", "x", at=0, stage="RequestReceived", responseStatus=None),
    event("create", "x", at=1),
    event("get", "y", at=2, user="system:serviceaccount:a:till", code=404),
    event("update", "x", at=3, user="admin", impersonatedUser={"username": "ana"}, subresource="status"),
    event("list", at=4, user="bob", objectRef={"resource": "pods", "namespace": "b"}),
    event("get", at=5, user="bob", objectRef=None, requestURI="/healthz"),
]


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ("", [1, 2, 3, 4, 5]),
        ("--all-stages --verb=create", [0, 1]),
        ("--user=ana", [1, 3]),
        ("--user=admin,bob --user=an", [3, 4, 5]),
        ("--user=*:service*:till", [2]),
        ("--verb=GET,list", [2, 4, 5]),
        ("--writes", [1, 3]),
        ("--resource=carts", [1, 2, 3]),
        ("--resource=*.shop.example", [1, 2, 3]),
        ("--resource=carts/status,pods", [3, 4]),
        ("--resource=carts.shop.example/status", [3]),
        ("--resource=/healthz", [5]),
        ("-n b", [4]),
        ("--name=x", [1, 3]),
        ("--failed", [2]),
        (f"--since={timestamp(2)} --until={timestamp(4)}", [2, 3]),
        ("--since=2026-03-04T06:00:05+01:00", [5]),
        ("--user=bob --verb=get", [5]),
    ],
)
def test_filters(run, flags, chosen):
    assert run("show", LOG, "-o", "json", *flags.split()).values == [LOG[number] for number in chosen]


def test_an_empty_result_is_said_to_be_one(run):
    result = run("show", LOG, "--user=nobody")
    assert (result.status, result.out, result.err) == (0, "", "audit-sidecar: no events to show\n")


@pytest.mark.parametrize(
    ("text", "hours"),
    [("1h30m", 1.5), ("90m ago", 1.5), ("2d", 48), ("1w", 168), ("1d12h", 36), ("1.5d ago", 36)],
)
def test_a_time_may_be_an_age(text, hours):
    age = timedelta(hours=hours)
    assert datetime.now(UTC) - age <= moment(text) <= datetime.now(UTC) - age


@pytest.mark.parametrize(
    "text",
    [
        *[
            "2026-03-04T05:06",
            "2026-03-04 05:06:00 UTC",
            "2026-03-04 05:06:00 +0000 UTC",
            "2026-03-04t05:06z",
        ],
        *["2026-03-04T06:06+01:00", "2026-03-04T00:06-05", "20260304T050600Z"],
        *["2026-03-04T05-06", "2026-03-04T05-06-00.000"],
        *["1772600760", "1772600760.0", "1772600760000", "1772600760000000000"],
    ],
)
def test_a_time_is_read_as_it_was_meant(text):
    assert moment(text) == datetime(2026, 3, 4, 5, 6, tzinfo=UTC)


def test_epoch_milliseconds_that_look_like_a_date_are_not_one():
    assert moment("1798010112345") == datetime(2026, 12, 23, 7, 15, 12, 345_000, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    ["04/03/2026", "yesterday", "5", "9999999999d", "ms", "ago", "20260304050607", "2026-03-04T05-06:00"],
)
def test_a_time_that_is_unclear_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="neither a time"):
        moment(text)


@pytest.mark.parametrize(
    ("write", "remark"),
    [
        (event("update", query="fieldManager=x&dry%52un=All"), "[dry run]"),
        (event("update", query="fieldManager=dryRun"), ""),
        (event("update", query="dryRun=All", code=409), "[dry run failed]"),
        (event("update", query="dryRun=All", code=504), "[dry run failed]"),
        (event("create", query="dryRun=All", subresource="exec"), ""),
        (event("get", query="dryRun=All"), ""),
        (event("delete", requestObject={"dryRun": ["All"]}), "[dry run]"),
        (event("delete", query="dryRun=All", responseObject={"kind": "Status"}), "[dry run]"),
        (event("delete", query="dryRun=All", requestObject={"kind": "DeleteOptions"}), ""),
        (event("delete", query="dryRun=All"), "[dry run, unless its unrecorded body said otherwise]"),
    ],
)
def test_a_dry_run_is_what_the_server_takes_for_one(run, write, remark):
    assert run("show", [write]).out.partition("a/x")[2].strip() == remark


@pytest.mark.parametrize(
    "command",
    [["show", flag] for flag in ("-owide", "--diff", "-ojson", "-ocsv", "--summary")]
    + [["state"], ["budget"]],
)
def test_text_from_events_cannot_act_on_a_terminal(run, command):
    text = "\x1b[2J\x9b\x7f\r\n\u202e\u2028\U000e0001é"
    log = [
        event("create", text, user=text, responseObject=cart(1, **{text: text})),
        event("update", responseStatus={"code": 500, "message": text}, impersonatedUser={"username": text}),
        event(text, objectRef=None, requestURI=text),
        event(stage=text),
    ]
    result = run(*command, log)
    assert (result.out + result.err).replace("\n", "").isprintable()
    assert "[2J" in result.out


def test_json_output_keeps_the_value_of_what_it_escapes(run):
    logged = event(userAgent="\x9b\x7f\u202e\U000e0001é")
    result = run("show", "-ojson", json.dumps(logged, ensure_ascii=False, separators=(",\r", ":")).encode())
    assert result.out.rstrip("\n").isprintable()
    assert result.values == [logged]


ASKED = [
    event(at=0, sourceIPs=["192.0.2.7", "10.0.0.1"], auditID="first", code=403),
    event(at=1, sourceIPs=["::ffff:192.0.2.200"], code=503)
    | {"user": {"uid": "user-1", "groups": ["clerks"]}},
    write(2, size=1, sourceIPs=["2001:db8::1", "junk"], impersonatedUser={"groups": ["system:masters"]}),
    event("delete", at=3, responseObject={"kind": "Status", "details": {"uid": "uid-1"}}),
]


@pytest.mark.parametrize(
    ("flag", "chosen"),
    [
        ("--group=clerks", [1]),
        ("--group=system:*", [2]),
        ("--impersonated", [2]),
        ("--source-ip=192.0.2.7", [0]),
        ("--source-ip=192.0.2.0/24,2001:db8::/32", [0, 1, 2]),
        ("--uid=uid-1", [2, 3]),
        ("--uid=user-1", [1]),
        ("--audit-id=first", [0]),
        ("--status=403", [0]),
        ("--status=5xx,40*", [0, 1]),
    ],
)
def test_the_filters_of_an_investigation(run, flag, chosen):
    assert run("show", ASKED, "-ojson", flag).values == [ASKED[number] for number in chosen]


@pytest.mark.parametrize("flag", ["--status=forbidden", "--status=40", "--source-ip=node-1"])
def test_a_filter_that_could_match_nothing_is_refused(run, flag):
    with pytest.raises(SystemExit, match="2"):
        run("show", [], flag)


def pod(version, image, tier="gold"):
    labels = {"labels": {"shop.example/tier": tier}}
    stored = cart(version, metadata=labels, containers=[{"name": "web", "image": image}], size=version)
    return event("update", at=version, responseObject=stored)


@pytest.mark.parametrize(
    ("field", "seconds"),
    [
        ("spec.containers.image", [2]),
        ("spec.containers[name=web].image", [2]),
        (".spec.containers", [2]),
        ("*.image", [2]),
        ('metadata.labels["shop.example/tier"]', [3]),
        ("metadata.labels.shop.example/tier", [3]),
        ("spec.size", [2, 3]),
        ("spec.siz", []),
    ],
)
def test_writes_are_chosen_by_the_field_that_they_changed(run, field, seconds):
    log = [pod(1, "a"), pod(2, "b"), pod(3, "b", "tin"), event("patch", at=4)]
    result = run("show", log, f"--changed={field}", f"--since={timestamp(2)}", "-ojson")
    assert [each["stageTimestamp"] for each in result.values] == list(map(timestamp, seconds))
    assert "--changed cannot tell for 1 write" in result.err


@pytest.mark.parametrize("flags", [[], ["--diff"], ["--resource=carts"]])
def test_a_name_finds_the_create_and_the_deletecollection_of_its_object(run, flags):
    def collection(at, *names, **fields):
        items = {"responseObject": {"items": [cart(1, name) for name in names]}} if names else {}
        return event("deletecollection", "", at=at, **items, **fields)

    wanted = [collection(0), event("create", "", at=1, responseObject=cart(1)), collection(2, "y", "x")]
    others = [
        event("create", "", responseObject=cart(1, "y")),
        collection(3, "y"),
        collection(4, query="fieldSelector=metadata.name%3Dy"),
        collection(5, objectRef={"resource": "pods", "namespace": "a"}),
        event("list", "", responseObject={"items": [cart(1)]}),
    ]
    shown = run("show", "--name=x", "-ojson", *flags, others + wanted).values
    assert [each["auditID"] for each in shown] == [each["auditID"] for each in wanted]


def test_wide_adds_where_a_request_came_from(run):
    [line] = run("show", "-owide", [event(userAgent="till/2", annotations={POD: "shop/web-0"})]).lines
    assert line.endswith("a/x  from=10.0.0.9  pod=shop/web-0  agent=till/2")


def test_a_write_without_its_content_is_marked(run):
    [line] = run("show", [event("update", annotations={CONTENT_MISSING: "protobuf"})]).lines
    assert line.endswith("[what was written is not recorded]")


def test_the_sidecars_own_events_are_shown_but_for_checkpoints_and_never_diffed(run):
    log = [own_event("checkpoint"), own_event("loss")]
    [line] = run("show", log).lines
    assert line.endswith("[about a loss]")
    assert len(run("show", "--all-stages", log).lines) == 2
    assert run("show", "--diff", "--verb=*", log).out == ""


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t=1", "\\t=1"),
        ("a;=1", "a;'=1"),
        ('a",=1\r\n', 'a",=1\\r\\n'),
    ],
)
def test_no_cell_of_csv_is_a_formula(run, text, cell):
    [row] = csv.DictReader(run("show", "-ocsv", [event(name=text, user=text, userAgent=text)]).lines)
    assert (row["user"], row["name"], row["userAgent"], row["code"]) == (cell, cell, cell, "200")


def test_csv_has_a_row_for_each_change(run):
    rows = csv.DictReader(run("show", "-ocsv", "--diff", [pod(1, "a"), pod(2, "b")]).lines)
    assert [(row["path"], row["before"], row["after"]) for row in rows if row["outcome"] == "changed"] == [
        ("spec.containers[name=web].image", '"a"', '"b"'),
        ("spec.size", "1", "2"),
    ]


def test_the_summary_counts_what_would_be_shown(run):
    [summary] = run("show", "--summary", "-ojson", "--verb=get,list", LOG).values
    assert summary == {
        "events": 3,
        "by": {
            "user": {"bob": 2, "system:serviceaccount:a:till": 1},
            "verb": {"get": 2, "list": 1},
            "resource": {"/healthz": 1, "carts.shop.example": 1, "pods": 1},
        },
    }
    assert run("show", "--summary", "--user=bob", LOG).lines[:4] == [
        "2 events",
        "",
        "EVENTS  USER",
        "     2  bob",
    ]
    assert '"verb","get","2"' in run("show", "--summary", "-ocsv", LOG).lines
