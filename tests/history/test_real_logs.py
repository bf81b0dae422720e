"""The commands on the logs of a real kube-apiserver, sidecar and aggregated server."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from sidecar.audit.annotations import EVENT_ID, JOIN, OWN_EVENT
from tests.rig.aggregated import flunder_api
from tests.rig.audit_log import read_events, write_policy
from tests.rig.control_plane import token
from tests.rig.server import FLUNDERS, flunder
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster

REUSED_ID = {"Audit-ID": "chosen-by-the-caller"}

# Ways in which a caller might get the two servers to describe one request differently.
AWKWARD = [
    ("not UTF-8: \xff\xe2\x82", ""),
    ("long" * 2000, ""),
    ("escapes", "/a%2Fb%ff+%41"),
    ("slashes", "//x/../y/"),
    ("query", "?z=1&a=%20+&a&bad=%zz&x=1;y=2&&=&raw=\xff\xe2\x82"),
    ("padding", "?a=1" + "&" * 10_000),
    ("hang-up", "?watch=1"),
]


def finished(events):
    return [each for each in events if each["stage"] in ("ResponseComplete", "Panic")]


@dataclass
class RealLogs:
    front: Path
    sidecar: Path
    server: Path
    policy: Path


def work(front, api):
    def kubectl(command, user="ana", **options):
        front.kubectl(*command.split(), user=user, **options)

    kubectl("apply --validate=false -f-", stdin=flunder("first", {"replicas": 1}))
    kubectl("apply --validate=false -f-", stdin=flunder("first", {"replicas": 2}))
    kubectl('patch flunder first --type=merge --dry-run=server -p {"spec":{"replicas":9}}')
    kubectl('patch flunder first --type=merge -p {"spec":{"replicas":"many"}}', check=False)
    kubectl("label flunder first tier=gold --as=ana --as-group=clerks", user="admin")
    kubectl("scale flunder first --replicas=5")
    kubectl("delete flunder first --dry-run=server")
    kubectl("annotate flunder first note=last")
    kubectl("delete flunder first", user="eve", check=False)

    # Its body makes the first of these real, and leaves the second nothing to delete.
    reply = front.request("DELETE", f"{FLUNDERS}/first?dryRun=All", {"kind": "DeleteOptions"}, user="ana")
    api.server.event_for(reply)
    assert front.request("DELETE", f"{FLUNDERS}/first", user="ana").status == 404

    as_ana = {"Impersonate-User": "ana", "Impersonate-Group": "clerks"}
    for name, user, headers in [("by-admin", "admin", REUSED_ID | as_ana), ("by-ana", "ana", REUSED_ID)]:
        assert front.request("POST", FLUNDERS, flunder(name), list(headers.items()), user).status == 201
        front.wait_for_events(auditID=REUSED_ID["Audit-ID"], stage="ResponseComplete")
    for audit_id, target in AWKWARD:
        with front.client("admin").connect() as connection:
            headers = {
                "Host": "x",
                "Authorization": f"Bearer {token('admin')}",
                "Audit-ID": audit_id,
            } | as_ana
            head = f"GET {FLUNDERS}{target} HTTP/1.1\r\nUser-Agent: awkward\r\n"
            head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            connection.sendall(f"{head}\r\n".encode("latin-1"))
            connection.recv(1)  # and hang up, which ends a watch
    for log in (front, api.sidecar):
        wait_until(
            lambda log=log: len(finished(log.events(userAgent="awkward"))) == len(AWKWARD), "their ends"
        )
    return front.request("GET", f"{FLUNDERS}?watch&timeoutSeconds=1&labelSelector=a%20in%20(b)", user="ana")


@pytest.fixture(scope="module")
def logs(front, tmp_path_factory):
    directory = tmp_path_factory.mktemp("real-logs")
    start = front.log_path.stat().st_size
    with flunder_api(front, directory, policy="RequestResponse") as api:
        wait_until(lambda: "flunders" in front.kubectl("api-resources", check=False).stdout, "discovery", 120)
        last = work(front, api)
        for log in (front, api.sidecar, api.server):
            wait_until(lambda log=log: len(log.events(auditID=last.audit_id)) == 3, "the watch's last event")
    # The front is shared, so its log goes on growing and may be in the middle of a line.
    text = front.log_path.read_bytes()
    (directory / "front.log").write_bytes(text[text.rfind(b"\n", 0, start) + 1 : text.rfind(b"\n") + 1])
    return RealLogs(
        directory / "front.log", api.sidecar.log_path, api.server.log_path, directory / "policy.yaml"
    )


@pytest.fixture
def joined(run, logs):
    result = run("join", logs.front, logs.sidecar)
    assert result.status == 0
    return result.values


def test_join_names_who_ran_kubectl_as(logs, joined):
    def labelling(events):
        [found] = [e for e in events if "kubectl-label" in e["requestURI"] and "responseObject" in e]
        return found

    assert labelling(read_events(logs.sidecar))["user"]["username"] == "ana"
    event = labelling(joined)
    assert (event["user"]["username"], event["impersonatedUser"]["username"]) == ("admin", "ana")
    assert "clerks" in event["annotations"]["authorization.k8s.io/reason"]
    assert event["requestObject"] == {"metadata": {"labels": {"tier": "gold"}}}


def test_join_finds_every_partner_and_loses_nothing(logs, joined):
    front, sidecar = read_events(logs.front), read_events(logs.sidecar)
    joined = [e for e in joined if OWN_EVENT not in e.get("annotations", {})]
    ours = [e for e in joined if EVENT_ID in e.get("annotations", {})]
    assert len(ours) == len(sidecar)
    assert len(joined) == len(front) + sum(e["annotations"].get(JOIN) != "joined" for e in ours)
    by_people = [
        e
        for e in ours
        if e["user"].get("username") in ("ana", "admin") and e["auditID"] != REUSED_ID["Audit-ID"]
    ]
    assert {e["annotations"].get(JOIN) for e in by_people} == {"joined"}
    assert {e["stage"] for e in by_people if e["verb"] == "watch"} >= {"ResponseStarted", "ResponseComplete"}


def test_no_spelling_of_a_request_hides_its_caller(joined):
    awkward = finished(each for each in joined if each.get("userAgent") == "awkward")
    assert [(each["user"]["username"], each["annotations"].get(JOIN)) for each in awkward] == [
        ("admin", "joined")
    ] * len(AWKWARD)


def test_join_does_not_mix_up_callers_who_share_an_audit_id(run, logs):
    def callers(skew):
        events = run("join", logs.front, logs.sidecar, f"--max-clock-skew={skew}").values
        creates = [e for e in events if e["auditID"] == REUSED_ID["Audit-ID"] and "requestObject" in e]
        return {e["objectRef"]["name"]: (e["user"]["username"], e["annotations"][JOIN]) for e in creates}

    assert callers("1m") == {"by-admin": ("ana", "ambiguous"), "by-ana": ("ana", "ambiguous")}
    assert callers("0") == {"by-admin": ("admin", "joined"), "by-ana": ("ana", "joined")}


@pytest.mark.parametrize("writer", ["sidecar", "server"])
def test_diff_tells_the_story_of_an_object(run, logs, writer):
    events = run("show", "--diff", "--name=first", "-ojson", getattr(logs, writer)).values
    story = [
        (e["diff"]["outcome"], {c["path"]: c.get("after") for c in e["diff"]["changes"]}) for e in events
    ]
    assert story == [
        ("created", {"spec.replicas": 1}),
        ("changed", {"spec.replicas": 2}),
        ("dry run", {"spec.replicas": 9}),
        ("failed", {}),
        ("changed", {"metadata.labels.tier": "gold"}),
        ("changed", {"spec.replicas": 5}),
        ("dry run", {}),
        ("changed", {"metadata.annotations.note": "last"}),
        ("deleted", {}),
        ("failed", {}),
    ]
    assert events[7]["diff"]["notes"] == []


@pytest.mark.parametrize("writer", ["sidecar", "server"])
def test_state_gives_the_object_between_any_two_writes(run, logs, writer):
    log = getattr(logs, writer)
    states = [
        run("state", "--name=first", "-ojson", f"--at={write['stageTimestamp']}", log).values
        for write in run("show", "--writes", "--name=first", "-ojson", log).values
    ]
    assert [
        [(each["spec"]["replicas"], each["auditState"]["certainty"]) for each in state] for state in states
    ] == [
        [(1, "exact")],
        *[[(2, "exact")]] * 4,
        *[[(5, "approximate")]] * 2,
        [(5, "exact")],
        *[[]] * 2,
    ]


def test_show_has_what_only_kube_apiserver_saw(run, joined):
    [refused] = run("show", joined, "--user=eve", "--writes", "--failed").lines
    assert refused.split()[1:6] == ["eve", "delete", "403", "flunders.wardle.example.com", "default/first"]
    [labelled] = run("show", joined, "--user=admin", "--verb=patch", "--resource=flunders").lines
    assert " admin as ana " in labelled


@pytest.mark.parametrize("writer", ["sidecar", "server"])
def test_a_log_replayed_through_its_own_policy_keeps_its_size(run, logs, writer):
    log = getattr(logs, writer)
    [budget] = run("budget", log, f"--audit-policy-file={logs.policy}", "-ojson").values
    requests = [line for line in log.read_bytes().splitlines(True) if OWN_EVENT.encode() not in line]
    assert budget["usage"]["total"]["bytes"] == sum(map(len, requests))
    assert budget["forecast"]["after"] == budget["usage"]["total"]
    assert budget["forecast"]["lostWriteCount"] == 0


def test_budget_knows_that_kube_apiservers_events_are_hollow(run, logs, tmp_path):
    rules = [{"level": "RequestResponse", "verbs": ["patch"], "resources": [{"group": "wardle.example.com"}]}]
    flag = f"--audit-policy-file={write_policy(tmp_path / 'patches.json', rules)}"
    hollow, complete = (run("budget", log, flag, "-ojson").values[0] for log in (logs.front, logs.sidecar))
    assert hollow["rules"][0]["unsizedEvents"] == 5
    assert "unsizedEvents" not in complete["rules"][0]
    assert {each["verb"] for each in complete["forecast"]["lostWrites"]} == {"create", "delete"}
