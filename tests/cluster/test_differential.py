"""Our events against the aggregated server's own, for the same requests through a real aggregator."""

import pytest
import yaml

from sidecar.proxy.read_back import USER_AGENT as READ_BACK_AGENT
from tests.cluster.caller import HTTP1_ONLY, Caller
from tests.cluster.cases import callers, clients, encodings, verbs
from tests.cluster.cases.case import typed
from tests.cluster.oracle import Window, assert_equivalent, is_final
from tests.rig.aggregated import TYPED_GROUP_VERSION, flunder_api
from tests.rig.server import GROUP_VERSION
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster

CASES = [*verbs.CASES, *clients.CASES, *callers.CASES, *encodings.CASES]
RULES = {
    "None": {"level": "None"},
    "Metadata": {"level": "Metadata"},
    "Request": {"level": "Request"},
    "RequestResponse": {"level": "RequestResponse"},
    "omitManagedFields": {"level": "RequestResponse", "omitManagedFields": True},
}
AGGREGATOR = ("system:kube-aggregator", "system:aggregator")


# Each rule over HTTP/2, which the aggregator prefers, and the fullest over HTTP/1.1 too.
SETTINGS = {name: (rule, []) for name, rule in RULES.items()}
SETTINGS["RequestResponse over HTTP1"] = RULES["RequestResponse"], [HTTP1_ONLY]


@pytest.fixture(scope="module", params=SETTINGS)
def setting(request):
    return SETTINGS[request.param]


@pytest.fixture(scope="module")
def rule(setting):
    return setting[0]


@pytest.fixture(scope="module")
def api(front, setting, tmp_path_factory):
    rule, flags = setting
    with (
        flunder_api(front, tmp_path_factory.mktemp("differential"), *flags, policy=[rule]) as api,
        front.aggregate(TYPED_GROUP_VERSION, api.sidecar.port),
    ):
        available = front.availability(GROUP_VERSION)
        yield api
        assert available["status"] == "True"
        assert front.availability(GROUP_VERSION) == available


def by_request(events, keep):
    """The events of each request whose user `keep` accepts, by audit ID. A read-back is part of its write."""
    requests = {}
    for event in events:
        if keep(event["user"].get("username")) and event.get("userAgent") != READ_BACK_AGENT:
            requests.setdefault(event["auditID"], []).append(event)
    return requests


def settled(*windows):
    """What each log says of a case's requests, once all that any of them has seen is over in all of them."""
    logs = []

    def all_over():
        logs[:] = [by_request(window.events(), lambda user: user not in AGGREGATOR) for window in windows]
        return all(
            log and all(key in log and is_final(log[key][-1]) for key in set().union(*logs)) for log in logs
        )

    try:
        wait_until(all_over, timeout=10)
    except TimeoutError:
        seen = [[(e["verb"], e["requestURI"], e["stage"]) for r in log.values() for e in r] for log in logs]
        pytest.fail(f"the logs differ in their requests: {seen}")
    return logs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_events_equal_the_servers_own(front, api, rule, case):
    caller = Caller(front, api)
    windows = Window(api.sidecar), Window(api.server)
    case.given(caller)
    case.act(caller)

    if rule["level"] == "None":
        assert [window.events() for window in windows] == [[], []]
        return
    ours, native = settled(*windows)
    outcomes = {
        key: (events[-1]["verb"], events[-1]["responseStatus"]["code"]) for key, events in native.items()
    }
    assert (case.verb, case.code) in outcomes.values()
    for key, outcome in outcomes.items():
        allowances = case.allow if outcome == (case.verb, case.code) else ()
        for our_event, native_event in zip(ours[key], native[key], strict=True):
            assert_equivalent(our_event, native_event, caller.facts(native_event), allowances)


def test_a_bad_timeout_is_recorded_with_the_user_that_the_server_never_learns(front, api, rule):
    caller = Caller(front, api)
    reply = caller.dial("GET", caller.collection + "?timeout=soon", user="ana")

    assert reply.status == 400
    if rule["level"] == "None":
        assert api.sidecar.events(auditID=reply.audit_id) == []
        return
    ours, native = api.sidecar.event_for(reply), api.server.event_for(reply, "ResponseStarted")
    assert (ours["user"]["username"], native["user"]) == ("ana", {})
    for field in ("verb", "objectRef", "responseStatus", "responseObject"):
        assert ours.get(field) == native.get(field)


@pytest.mark.parametrize("encoding", ["yaml", "cbor"])
def test_an_apply_that_is_not_json_is_recorded_as_json(front, api, rule, encoding):
    """There is nothing to compare with: up to 1.36 the server loses this event once it holds the body."""
    caller = Caller(front, api)
    body = {"yaml": yaml.safe_dump(caller.flunder()).encode(), "cbor": encodings.to_cbor(caller.flunder())}
    reply = caller.send(
        "PATCH", caller.url + "?fieldManager=m", body[encoding], typed(f"apply-patch+{encoding}")
    )

    assert reply.status == 201
    events = api.sidecar.events(auditID=reply.audit_id, stage="ResponseComplete")
    if rule["level"] == "None":
        assert events == []
        return
    [event] = events
    assert event["objectRef"]["uid"] == reply.json()["metadata"]["uid"]
    assert event.get("requestObject") == (None if rule["level"] == "Metadata" else caller.flunder())
