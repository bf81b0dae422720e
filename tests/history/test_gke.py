import pytest

from sidecar.audit.annotations import CONVERTED_FROM, FRONT_CODE, JOIN
from tests.history.events import CARTS, cart, sidecar_event, timestamp


def log_entry(verb="patch", caller="admin", name="shop.example/v1/namespaces/a/carts/x", **payload):
    return {
        "protoPayload": {
            "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
            "authenticationInfo": {"principalEmail": caller},
            "methodName": f"example.shop.v1.carts.{verb}",
            "requestMetadata": {"callerIp": "203.0.113.10", "callerSuppliedUserAgent": "kubectl"},
            "resourceName": name,
            "serviceName": "k8s.io",
            "status": {},
        }
        | payload,
        "insertId": "other",
        "timestamp": timestamp(0),
        "labels": {"authorization.k8s.io/decision": "allow"},
        "operation": {"id": "id", "producer": "k8s.io", "first": True, "last": True},
    }


def test_an_entry_becomes_an_event(run):
    entry = log_entry(response={"@type": "shop.example/v1.Cart", **cart(1)})
    [converted] = run("show", "-ojson", [[entry]]).values
    ref = {"resource": "carts", "namespace": "a", "name": "x", "apiGroup": "shop.example", "apiVersion": "v1"}
    assert converted == sidecar_event("patch", user="admin", auditID="id", responseObject=cart(1)) | {
        "sourceIPs": ["203.0.113.10"],
        "userAgent": "kubectl",
        "objectRef": ref,
        "annotations": {"authorization.k8s.io/decision": "allow", CONVERTED_FROM: "gke"},
    }


@pytest.mark.parametrize(
    ("entry", "uri", "code"),
    [
        (log_entry("create"), CARTS, 201),
        (
            log_entry("create", name="core/v1/namespaces/a/pods/x/exec"),
            "/api/v1/namespaces/a/pods/x/exec",
            201,
        ),
        (log_entry("create", name="core/v1/namespaces/a"), "/api/v1/namespaces", 201),
        (log_entry("get", name="core/v1/nodes/x", status={"code": 7}), "/api/v1/nodes/x", 403),
        (log_entry(name="readyz", methodName="io.k8s.get", status={"code": 13}), "/readyz", 500),
        (log_entry(name="apis/apps/v1", methodName="io.k8s.get"), "/apis/apps/v1", 200),
    ],
)
def test_the_url_and_the_status_are_rebuilt(run, entry, uri, code):
    [converted] = run("show", "-ojson", [entry]).values
    assert (converted["requestURI"], converted["responseStatus"]["code"]) == (uri, code)


def test_the_impersonated_user_is_kept(run):
    entry = log_entry(authenticationInfo={"principalEmail": "bob", "authoritySelector": "ana"})
    assert " bob as ana " in run("show", "--impersonated", [entry]).out
    [joined] = run("join", [entry], [sidecar_event("patch", auditID="id")]).values
    assert (joined["user"], joined["impersonatedUser"]) == ({"username": "bob"}, {"username": "ana"})


def test_entries_of_other_services_are_passed_over(run):
    result = run("show", [log_entry(serviceName="container.googleapis.com"), log_entry()])
    assert (len(result.lines), result.err) == (1, "")


@pytest.mark.parametrize("fields", [{}, {"code": 201}, {"query": "dryRun=All"}])
@pytest.mark.parametrize(("caller", "impersonated"), [("admin", {"username": "ana"}), ("ana", None)])
def test_join_names_the_caller(run, caller, impersonated, fields):
    [joined] = run(
        "join", [log_entry(caller=caller)], [sidecar_event("patch", auditID="id", **fields)]
    ).values
    assert (joined["user"]["username"], joined.get("impersonatedUser")) == (caller, impersonated)
    assert (joined["annotations"][JOIN], FRONT_CODE in joined["annotations"]) == ("joined", False)


def test_join_does_not_guess_between_two_callers(run):
    ours = [sidecar_event("patch", auditID="id", user=user) for user in ("ana", "bob")]
    events = run("join", [log_entry(caller="ana"), log_entry(caller="bob")], ours).values
    assert [each["annotations"][JOIN] for each in events] == ["ambiguous"] * 4
