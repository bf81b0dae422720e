"""The target for what a URL asks for."""

import re
from urllib.parse import quote, urlencode

import msgspec

from sidecar.audit.request_info import UnparsableRequest, parse_query, parse_request
from tests.tools.fuzz.target import target


@target(
    [
        b"GET /apis/shop/v1/namespaces/a/carts?watch&fieldSelector=metadata.name%3Dx,a!%3Db%5C,&limit=5",
        b"GET /api/v1/pods?fieldSelector=metadata.name==x&labelSelector=a+in+(b,c),!d,e>1,f.g/h%3Di",
        b"DELETE /apis/g/v/watch/namespaces/a/carts/%2A/status/more",
        b"POST /api/v1/namespaces/a/finalize?a=%zz&b;c",
        b"OPTIONS /debug/pprof/%ff",
    ],
    b"/apis|/api|/watch|/proxy|/namespaces|/exec|%2F|%25|%00|&watch=|&fieldSelector=|&labelSelector=|notin|HEAD",
)
def request_target(data):
    """The aggregator unescapes a URL and escapes it afresh, which must not change what it asks for."""
    method, _, sent = data.decode("latin-1").partition(" ")
    if not re.fullmatch("/[!-~]*", sent):
        return  # refused as a request line
    try:
        info = parse_request(method, sent)
    except UnparsableRequest:
        assert "%" in sent or re.search(r"/(watch|proxy)/*(\?|$)", sent)
        return
    msgspec.json.encode(_fields(info))
    named = [info.api_group, info.api_version, info.namespace, info.resource, info.subresource]
    assert set(named) <= {"", *info.path.split("/")}
    assert "/" not in info.name
    assert info.is_resource or not any(named)
    query = sorted(parse_query(sent.partition("?")[2]).items())
    again = parse_request(method, f"{quote(info.path)}?{urlencode(query, doseq=True)}")
    assert _fields(again) == _fields(info)


def _fields(info):
    return info.__getstate__()
