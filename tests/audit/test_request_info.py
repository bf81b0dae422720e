import re
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.audit.request_info import UnparsableRequest, parse_query, parse_request

P = "/apis/shop.example/v1"


def attributes(info):
    return info.verb, info.namespace, info.resource, info.name, info.subresource


@pytest.mark.parametrize(
    ("request_line", "expected"),
    [
        (f"POST {P}/namespaces/a/carts", ("create", "a", "carts", "", "")),
        (f"HEAD {P}/carts", ("list", "", "carts", "", "")),
        (f"GET {P}/namespaces/a/carts/x?watch=1", ("get", "a", "carts", "x", "")),
        (f"GET {P}/carts?watch&fieldSelector=metadata.name%3Dx", ("watch", "", "carts", "x", "")),
        (f"GET {P}/carts?watch=no", ("watch", "", "carts", "", "")),
        (f"GET {P}/carts?watch=FALSE&watch=1", ("list", "", "carts", "", "")),
        (f"POST {P}/watch/namespaces/a/carts/x/status/y", ("watch", "a", "carts", "x", "status")),
        (f"GET {P}/proxy/carts/x/y", ("proxy", "", "carts", "x", "")),
        (f"GET {P}/namespaces/a/carts/x/proxy/y/z", ("get", "a", "carts", "x", "proxy")),
        (f"DELETE {P}/carts?fieldSelector=metadata.name%3Dx", ("deletecollection", "", "carts", "", "")),
        (f"GET {P}/namespaces/a", ("get", "a", "namespaces", "a", "")),
        (f"PUT {P}/namespaces/a/status", ("update", "a", "namespaces", "a", "status")),
        (f"GET {P}/namespaces/a/pods/%2A/qps", ("get", "a", "pods", "*", "qps")),
        (f"PATCH {P}/carts/a+b%2Fscale", ("patch", "", "carts", "a+b", "scale")),
        (f"GET {P}/carts/%252F%ff", ("get", "", "carts", "%2F\ufffd", "")),
        (f"OPTIONS {P}/carts", ("", "", "carts", "", "")),
        (f"POST {P}/", ("post", "", "", "", "")),
    ],
)
def test_attributes(request_line, expected):
    assert attributes(parse_request(*request_line.split())) == expected


@pytest.mark.parametrize("target", [f"{P}/watch", f"{P}/proxy/", "/livez%", f"{P}/carts/%zz"])
def test_what_go_refuses_before_auditing(target):
    with pytest.raises(UnparsableRequest):
        parse_request("GET", target)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (f"{P}/carts?watch=1", True),
        (f"{P}/carts/x/exec", True),
        ("/debug/pprof/heap", True),
        (f"{P}/carts/x/status", False),
        (f"{P}/carts/exec", False),
        ("/debug/pprof", False),
    ],
)
def test_long_running(target, expected):
    assert parse_request("GET", target).long_running is expected


def name_selected_by(**options):
    return parse_request("GET", f"{P}/carts?{urlencode(options)}").name


@pytest.mark.parametrize(
    ("selector", "name"),
    [
        ("metadata.name==x", "x"),
        ("metadata.name=y,,metadata.name=x,a!=b", "x"),
        (r"metadata.name=a\,b\=c\\", "a,b=c\\"),
        ("metadata.name!=x", ""),
        ("metadata.name =x", ""),
        ("metadata.name=..", ""),
        ("metadata.name=a/b", ""),
        ("metadata.name=a%b", ""),
        ("metadata.name=x,a", ""),
        ("metadata.name=x,a=b=c", ""),
        ("metadata.name=x,a!==", ""),
        (r"metadata.name=x\y", ""),
        ("metadata.name=x\\", ""),
    ],
)
def test_name_from_the_field_selector(selector, name):
    assert name_selected_by(fieldSelector=selector) == name


@pytest.mark.parametrize(
    ("option", "parses", "does_not"),
    [
        ("limit", ["500", "+1", "-9223372036854775808"], ["", "1_0", " 1", "٣", "9223372036854775808"]),
        ("timeoutSeconds", ["007"], ["5s", "9" * 5000]),
        (
            "labelSelector",
            ["", " a = b , !c", "x.io/a in (b, ,c),d notin ()", "a=,b", "in in (in)", "a>1", "a\0\0("],
            ["a,", "!a=b", "a=b c", "a in b", "ain (b)", "X.io/a", "a/b/c", "a<b", "a=-", "a" * 64],
        ),
    ],
)
def test_no_name_is_taken_unless_every_option_parses(option, parses, does_not):
    found = {
        text: name_selected_by(fieldSelector="metadata.name=x", **{option: text})
        for text in parses + does_not
    }
    assert found == dict.fromkeys(parses, "x") | dict.fromkeys(does_not, "")


def test_query_pairs_that_go_drops():
    assert parse_query("a=1&b;c=2&&d=%zz&a=x+y%21&e&f==") == {"a": ["1", "x y!"], "e": [""], "f": ["="]}


def test_a_query_that_only_some_releases_of_go_would_read_is_refused():
    assert parse_request("GET", "/api/v1/pods?watch" + "&" * 9_999).verb == "watch"
    with pytest.raises(UnparsableRequest, match="too many query parameters"):
        parse_request("GET", "/api/v1/pods?watch" + "&" * 10_000)


def test_go_takes_a_long_s_for_an_s():
    assert parse_request("GET", "/api/v1/pods?watch=fal%C5%BFe").verb == "list"


@given(st.dictionaries(st.text(), st.lists(st.text(), min_size=1, max_size=3), max_size=4))
def test_any_encoded_query_is_read_back(parameters):
    assert parse_query(urlencode(parameters, doseq=True)) == parameters


# The URL layout as one grammar, where the parser consumes segments one by one.
LAYOUT = re.compile(
    r"""(?: api | apis/(?P<group>[^/]*) ) / (?P<version>[^/]*) /
    (?: (?P<prefix>watch|proxy) (?:/|$) )?
    (?: namespaces/(?P<namespace>[^/]*)/ (?!(?:status|finalize)(?:/|$)) | (?=namespaces/(?P<own>[^/]*)) )?
    (?P<resource>[^/]*) (?: /(?P<name>[^/]*) (?: /(?P<subresource>[^/]*) )? )?""",
    re.VERBOSE,
)
VERB_WITH_AND_WITHOUT_NAME = {
    "GET": ("get", "list"),
    "HEAD": ("get", "list"),
    "POST": ("create", "create"),
    "PUT": ("update", "update"),
    "PATCH": ("patch", "patch"),
    "DELETE": ("delete", "deletecollection"),
    "OPTIONS": ("", ""),
}
SEGMENTS = st.sampled_from(
    ["a", "b", "", "..", "é +", "%41", "namespaces", "status", "finalize", "watch", "proxy"]
)


@settings(max_examples=1000)
@given(
    method=st.sampled_from(list(VERB_WITH_AND_WITHOUT_NAME)),
    root=st.sampled_from(["/api/v1/", "/apis/g/v1/", "//apis/g/v1/namespaces/", "/apis/", "/other/"]),
    segments=st.lists(SEGMENTS, max_size=9),
    unescaped=st.sampled_from(["/", "/+", ""]),
)
def test_paths_agree_with_the_grammar(method, root, segments, unescaped):
    path = root + "/".join(segments)
    target = root + quote("/".join(segments), safe=unescaped)
    layout = LAYOUT.match(path.strip("/"))
    if layout is None:
        info = parse_request(method, target)
        assert (info.is_resource, info.path, attributes(info)) == (
            False,
            path,
            (method.lower(), "", "", "", ""),
        )
        return
    part = layout.groupdict("")
    if layout.end("prefix") == len(layout.string):
        with pytest.raises(UnparsableRequest):
            parse_request(method, target)
        return
    info = parse_request(method, target)
    assert (info.is_resource, info.path, info.api_group, info.api_version) == (
        True,
        path,
        part["group"],
        part["version"],
    )
    assert attributes(info) == (
        part["prefix"] or VERB_WITH_AND_WITHOUT_NAME[method][not part["name"]],
        part["namespace"] or part["own"],
        part["resource"],
        part["name"],
        "" if part["prefix"] == "proxy" else part["subresource"],
    )


@given(st.text().filter(lambda name: name not in (".", "..") and not set(name) & set("/%")))
def test_any_escaped_name_is_selected(name):
    escaped = "".join(f"\\{character}" if character in "\\,=" else character for character in name)
    assert name_selected_by(fieldSelector=f"spec.a!=b,metadata.name={escaped},z=") == name
