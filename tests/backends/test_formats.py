import json

from hypothesis import given
from hypothesis import strategies as st

from sidecar.audit.annotations import ESCROW
from sidecar.audit.event import NO_OBJECT, ObjectRef, ResponseStatus, User
from sidecar.audit.event_line import encode_line
from sidecar.audit.levels import Stage
from sidecar.backends.forms import legacy_line, truncate
from tests.rig.sinks import event


def test_a_legacy_line_is_kube_apiservers():
    assert legacy_line(event(7)) == (
        b'2026-03-04T05:06:07.0809Z AUDIT: id="audit-7" stage="ResponseComplete" ip="10.0.0.9" '
        rb'method="create" user="ana" groups="\"clerks\",\"system:authenticated\"" as="<self>" '
        b'asgroups="<lookup>" user-agent="till/2" namespace="a" '
        b'uri="/apis/shop.example/v1/namespaces/a/carts" response="201"\n'
    )


def test_a_legacy_line_names_what_is_missing():
    bare = event(
        stage=Stage.REQUEST_RECEIVED,
        user=User(),
        impersonated_user=User(username="bo", groups=("g",)),
        source_ips=(),
        object_ref=None,
        response_status=None,
        request_uri="/",
        request_received_timestamp="2026-03-04T05:06:00.000000Z",
    )
    assert legacy_line(bare) == (
        b'2026-03-04T05:06:00Z AUDIT: id="audit-0" stage="RequestReceived" ip="<unknown>" method="create" '
        rb'user="<none>" groups="<none>" as="bo" asgroups="\"g\"" user-agent="till/2" namespace="<none>" '
        b'uri="/" response="<deferred>"\n'
    )


def test_legacy_values_are_quoted_as_go_does():
    line = legacy_line(event(user_agent='é "\\\n\x1b\x7f\x85\u2028\U000e0001'))
    assert r'user-agent="é \"\\\n\x1b\x7f\u0085\u2028\U000e0001"' in line.decode()


@given(st.text())
def test_no_text_can_add_a_legacy_line(text):
    line = legacy_line(event(audit_id=text, user_agent=text, user=User(username=text, groups=(text,))))
    assert line.decode().removesuffix("\n").isprintable()


def test_truncation_drops_the_bodies_and_keeps_the_objects_identity():
    whole = json.loads(encode_line(event(padding=5000)))
    truncated = json.loads(truncate(event(padding=5000), 1000)[1])
    assert truncated.pop("annotations")["audit.k8s.io/truncated"] == "true"
    assert truncated == {key: whole[key] for key in whole.keys() - {"responseObject", "annotations"}}
    assert {"name": "c", "uid": "u-1", "resourceVersion": "7"}.items() <= truncated["objectRef"].items()


def test_truncation_keeps_the_escrow_while_it_fits():
    sealed = event(padding=5000, annotations={ESCROW: "v1:" + "A" * 1000})
    assert truncate(sealed, 2000)[0].annotations[ESCROW] == sealed.annotations[ESCROW]
    assert ESCROW not in truncate(sealed, 1000)[0].annotations


def test_a_caller_cannot_pad_an_event_out_of_the_record():
    padding = "\x01" * 200_000
    padded = event(
        response_object=NO_OBJECT,
        audit_id=padding,
        request_uri="/" + padding,
        user_agent=padding,
        source_ips=(*["192.0.2.1"] * 20_000, "10.0.0.9"),
        object_ref=ObjectRef(resource=padding, namespace=padding, name=padding, subresource=padding),
        response_status=ResponseStatus(metadata={}, message=padding, details={"name": padding}, code=422),
    )
    kept = json.loads(truncate(padded, 102400)[1])
    assert kept["user"]["username"] == "ana"
    assert kept["sourceIPs"][-1] == "10.0.0.9"
    assert kept["responseStatus"]["code"] == 422


def test_no_event_gets_the_user_of_an_earlier_one():
    """Users are remembered by their id, which Python gives out again, and then forgotten when too many."""
    for number in range(3000):
        name = f"{number:0200}"
        assert json.loads(encode_line(event(user=User(name))))["user"] == {"username": name}
