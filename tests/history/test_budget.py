import pytest

from sidecar.audit.annotations import BODY_OMITTED
from sidecar.history.budget import tally
from tests.history.events import cart, event, lines, own_event, sidecar_event
from tests.rig.audit_log import write_policy

HOUR = 3600
MANAGED = {"managedFields": [{"manager": "till"}]}
EARLY = ["RequestReceived", "ResponseStarted"]


def shop(*resources, **more):
    return [{"group": "shop.example", "resources": list(resources), **more}]


@pytest.fixture
def policy(tmp_path):
    def flag(rules, omitStages=EARLY, **fields):
        write_policy(tmp_path / "policy.json", rules, omitStages=omitStages, **fields)
        return "--audit-policy-file=policy.json"

    return flag


@pytest.fixture
def replay(run, policy):
    return lambda log, rules, **fields: run("budget", log, policy(rules, **fields), "-ojson").values[0]


LOG = [
    event("create", code=201, requestObject=cart(), responseObject=cart(1)),
    event("get", at=HOUR, user="bob"),
    event("get", at=2 * HOUR, user="bob", objectRef=None, requestURI="/healthz"),
    event("update", at=6 * HOUR, subresource="status", user="till", responseObject=cart(2)),
]


def test_an_event_that_was_delivered_twice_counts_once(replay):
    log, rules = [*LOG, sidecar_event("patch", requestObject={})], [{"level": "Metadata"}]
    cut_short = {key: value for key, value in log[-1].items() if key != "requestObject"}
    once = replay(log, rules)
    assert once["usage"]["total"]["events"] == 5
    assert replay([*log, cut_short, *log[::-1]], rules) == once


def test_the_report(run, policy):
    rules = [
        {"level": "None", "users": ["till"]},
        {"level": "RequestResponse", "verbs": ["get"], "resources": shop("carts")},
        {"level": "Metadata", "resources": shop("*")},
        {"level": "Request", "users": ["ana"]},
        {"level": "Request", "nonResourceURLs": ["/metrics"]},
        {"level": "Request", "resources": shop("carts/status", resourceNames=["x"])},
    ]
    assert run("budget", LOG, policy(rules), "--top=2").out == REPORT


REPORT = """\
4 events and 2.2 KiB in 6.0 hours, from 2026-03-04T05:00:00Z to 2026-03-04T11:00:00Z.
That is 16 events and 8.8 KiB a day, if the rest of the day is like it.

EVENTS/DAY  BYTES/DAY  SHARE  LEVEL
         8    5.5 KiB  62.9%  RequestResponse
         8    3.3 KiB  37.1%  Metadata

EVENTS/DAY  BYTES/DAY  SHARE  USER
         8    3.3 KiB  37.1%  bob
         4    2.9 KiB  33.2%  ana
                       29.7%  (all others)

EVENTS/DAY  BYTES/DAY  SHARE  VERB
         8    3.3 KiB  37.1%  get
         4    2.9 KiB  33.2%  create
                       29.7%  (all others)

EVENTS/DAY  BYTES/DAY  SHARE  RESOURCE
         8    4.8 KiB  54.4%  carts.shop.example
         4    2.6 KiB  29.7%  carts.shop.example/status
                       15.9%  (all others)

With policy.json: 8 events and at least 3.8 KiB a day (-57%).

RULE  EVENTS/DAY  AFTER  BYTES/DAY      AFTER  LEVEL            FOR
   0           4      0    2.6 KiB        0 B  None             users=till
   1           4      4    1.9 KiB  ≥ 1.9 KiB  RequestResponse  verbs=get resources=carts.shop.example
   2           4      4    2.9 KiB    1.9 KiB  Metadata         resources=*.shop.example
   3           -      -          -          -  Request          users=ana
   4           -      -          -          -  Request          urls=/metrics
   5           -      -          -          -  Request          resources=carts.shop.example/status(x)
   -           4      0    1.4 KiB        0 B  None             whatever matches no rule

Rule 3 is shadowed by rule 2 for all that it matches in this log.
Rule 4 matches nothing in this log.
Rule 5 can never apply: it is shadowed by rule 2.
≥: the log lacks the bodies that 1 event would hold.
Requests that the log's own policy left out are not counted.

1 write would be recorded without bodies.
1 write in the log would no longer be recorded:

WRITES  VERB    RESOURCE                   USER
     1  update  carts.shop.example/status  till
"""


def test_rates_are_the_totals_over_the_span_of_the_log(run):
    usage = run("budget", LOG[::-1], "-ojson").values[0]["usage"]
    size = len(lines(*LOG))
    assert usage["total"] == {"events": 4, "bytes": size, "eventsPerDay": 16, "bytesPerDay": 4 * size}
    assert [(share["name"], share["bytes"]) for share in usage["by"]["verb"]] == [
        ("get", len(lines(LOG[1], LOG[2]))),
        ("create", len(lines(LOG[0]))),
        ("update", len(lines(LOG[3]))),
    ]


def test_an_instant_has_no_daily_rate(run):
    assert "too short for a daily rate" in run("budget", LOG[:1]).out
    assert "eventsPerDay" not in run("budget", LOG[:1], "-ojson").out


def test_an_empty_log_is_an_error(run):
    result = run("budget", [])
    assert (result.status, result.err) == (2, "audit-sidecar: there are no events to measure\n")


def test_sums_are_the_same_when_they_go_through_the_disk(run, monkeypatch):
    log = [event(user=f"user-{n * n % 17}", at=n) for n in range(100)]
    in_memory = run("budget", log, "--top=0").out
    monkeypatch.setattr(tally, "_KEYS_IN_MEMORY", 3)
    assert run("budget", log, "--top=0").out == in_memory
    assert in_memory.count("user-") == 9


@pytest.mark.parametrize(
    ("level", "omit", "kept"),
    [
        ("Metadata", False, {}),
        ("Request", False, {"requestObject": cart(metadata=MANAGED)}),
        ("Request", True, {"requestObject": cart()}),
        ("RequestResponse", True, {"requestObject": cart(), "responseObject": {"items": [cart(1)] * 2}}),
    ],
)
def test_the_size_after_is_that_of_the_event_which_the_policy_would_write(replay, level, omit, kept):
    bodies = {
        "requestObject": cart(metadata=MANAGED),
        "responseObject": {"items": [cart(1, metadata=MANAGED)] * 2},
    }
    after = replay([event("create", **bodies)], level, omitManagedFields=omit)["forecast"]["after"]
    assert after == {"events": 1, "bytes": len(lines(event("create", level=level, **kept)))}


@pytest.mark.parametrize(
    ("logged", "level", "unsized"),
    [
        (event("create"), "Request", 1),
        (event("get"), "Request", 0),
        (event("get"), "RequestResponse", 1),
        (event("create", level="RequestResponse"), "RequestResponse", 1),
        (event("watch", "", query="watch=1"), "RequestResponse", 0),
        (event("create", level="Request", annotations={BODY_OMITTED: "too large"}), "Request", 0),
    ],
)
def test_bodies_that_the_log_lacks_are_counted(replay, logged, level, unsized):
    assert replay([logged], level)["rules"][0].get("unsizedEvents", 0) == unsized


def test_stages_that_the_log_omits_are_estimated(replay):
    watch = {"verb": "watch", "name": "", "query": "watch=1"}
    early = [
        event(**watch, stage="RequestReceived", responseStatus=None),
        event(**watch, stage="ResponseStarted"),
    ]
    whole = [*early, event(**watch)]
    [estimated], [counted] = (replay(log, "Metadata", omitStages=[])["rules"] for log in (whole[2:], whole))
    assert counted["after"] == counted["before"]
    assert "estimatedEvents" not in counted
    assert (estimated["estimatedEvents"], estimated["after"]["events"]) == (2, 3)
    assert estimated["after"]["bytes"] == pytest.approx(counted["after"]["bytes"], rel=0.01)


def test_a_write_whose_final_stage_is_omitted_is_lost(replay):
    forecast = replay(LOG, "Metadata", omitStages=["ResponseComplete"])["forecast"]
    assert [(each["verb"], each["events"]) for each in forecast["lostWrites"]] == [
        ("create", 1),
        ("update", 1),
    ]


def test_the_policy_sees_the_url_and_not_the_name_that_a_body_supplied(replay):
    rules = [{"level": "Metadata", "resources": shop("carts", resourceNames=["x"])}]
    forecast = replay([event("create", "x"), event("update", "x")], rules)["forecast"]
    assert [each["verb"] for each in forecast["lostWrites"]] == ["create"]


@pytest.mark.parametrize(("make", "rule"), [(event, 0), (sidecar_event, 1)])
def test_each_servers_policy_sees_its_own_side_of_an_impersonation(replay, make, rule):
    rules = [{"level": "Metadata", "users": [name]} for name in ("admin", "ana")]
    costs = replay([make(user="admin", impersonatedUser={"username": "ana"})], rules)["rules"]
    assert [each["index"] for each in costs if "before" in each] == [rule]


@pytest.mark.parametrize(
    ("earlier", "rule", "shadowed_by"),
    [
        ([{}], {"users": ["ana"]}, [0]),
        ([{"users": ["ana"]}], {}, None),
        ([{"verbs": ["get"]}, {"verbs": ["list"]}], {"verbs": ["list", "get"], "namespaces": ["a"]}, [0, 1]),
        ([{"verbs": ["get"]}], {"verbs": ["list", "get"]}, None),
        ([{"userGroups": ["a"]}], {"userGroups": ["a", "b"]}, None),
        ([{"resources": shop("carts/*")}], {"resources": shop("carts", "carts/status")}, [0]),
        ([{"resources": shop("carts")}], {"resources": shop("carts/*")}, None),
        ([{"resources": shop("*/status")}], {"resources": shop()}, None),
        ([{"resources": [{"group": "*"}]}], {"verbs": ["get"]}, None),
        ([{"nonResourceURLs": ["/a*"]}], {"nonResourceURLs": ["/a", "/a/*"]}, [0]),
        ([{"nonResourceURLs": ["/a"]}], {"nonResourceURLs": ["/a*"]}, None),
        ([], {"resources": shop("carts/")}, []),
        ([], {"resources": shop("*/*", "Carts")}, []),
        *[([], {key: ["*"]}, []) for key in ("verbs", "users", "userGroups", "namespaces")],
        ([], {"users": ["system:node:*"]}, []),
        ([], {"verbs": ["*", "get"]}, None),
        ([], {"verbs": ["GET", "impersonate"]}, []),
        ([], {"verbs": ["post"], "resources": shop()}, []),
        ([], {"verbs": ["create"], "nonResourceURLs": ["*"]}, []),
        ([], {"resources": shop("carts", resourceNames=["*"])}, []),
        ([], {"verbs": ["create"], "resources": shop("carts", resourceNames=["x"])}, []),
        ([], {"verbs": ["create"], "resources": shop("carts/*", resourceNames=["x"])}, None),
    ],
)
def test_rules_that_can_never_apply_are_found_without_a_log(run, policy, earlier, rule, shadowed_by):
    rules = [{"level": "Metadata", **each} for each in (*earlier, rule)]
    last = run("budget", policy(rules), "-ojson").values[0]["rules"][-1]
    assert last["status"] == ("ok" if shadowed_by is None else "unreachable")
    assert last.get("shadowedBy", []) == (shadowed_by or [])


def test_a_policy_alone_is_validated(run, policy):
    result = run("budget", policy("Metadata"))
    assert (result.status, result.lines[0]) == (0, "policy.json is a valid policy of 1 rule.")
    result = run("budget", policy([{"level": "Metadata", "user": ["ana"]}]))
    assert result.status == 2
    assert "policy.json: rules[0]: unknown key 'user'" in result.err


def test_a_star_that_is_no_wildcard_is_explained(run, policy):
    assert run("budget", policy([{"level": "Metadata", "verbs": ["*"]}])).lines[:3] == [
        "policy.json loads, but 1 of its 1 rule can never apply.",
        "Rule 0 can never apply: it describes no request.",
        "Rule 0: verbs: '*' is no wildcard; leave the key out to match everything.",
    ]


def test_the_sidecars_own_events_are_not_the_policys_cost(replay):
    assert replay([*LOG, own_event("start", at=-HOUR)], "Metadata") == replay(LOG, "Metadata")


@pytest.mark.parametrize(
    ("make", "verb", "is_kept"),
    [(sidecar_event, "get", False), (sidecar_event, "update", True), (event, "get", True)],
)
def test_the_sidecar_keeps_no_large_body_of_a_read(replay, make, verb, is_kept):
    after = replay([make(verb, responseObject=cart(text="x" * 300_000))], "RequestResponse")["forecast"][
        "after"
    ]
    assert (after["bytes"] > 300_000) == is_kept
