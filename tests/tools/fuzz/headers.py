"""Targets for the headers that say who is calling, from where, and what answer they want."""

import base64
import ipaddress
import re
import socket
from contextlib import suppress
from types import SimpleNamespace

import msgspec

from sidecar.audit.event import User
from sidecar.authn.callers import Claims, identify, read_claims, vouch_for
from sidecar.authn.model import Review
from sidecar.authn.trust import CertificateCheck
from sidecar.authn.users import ANONYMOUS, authenticated
from sidecar.http.requests import RequestReader, prefer_json
from sidecar.proxy.prepare import HeaderRules
from sidecar.recording.request_audit import MAX_FORWARDED_ADDRESSES, source_ips, user_agent
from tests.tools.fuzz.framing import TRUST
from tests.tools.fuzz.target import target

PROTOBUF = b"application/vnd.kubernetes.protobuf"
_PROTOCOL_TOKEN = b"base64url.bearer.authorization.k8s.io."


def _admitted(lines):
    """A request with these header lines, its layout, and a stand-in for Go's Header.Values; or None."""
    head = b"GET / HTTP/1.1\r\nHost: a\r\n%b\r\n\r\n" % lines.replace(b"\n", b"\r\n")
    reader = RequestReader()
    reader.feed(head)
    if not reader.requests:
        return None
    request = reader.requests[0]
    layout = HeaderRules(TRUST).layouts.get(request.names)
    if request.fault or request.check(layout):
        return None

    def values(name):
        found = re.findall(rb"(?i)\n%b:([^\r]*)" % name, head.partition(b"\r\n\r\n")[0])
        return [value.strip(b" \t") for value in found]

    return request, layout, values


def _first(values):
    return values[0] if values else b""


@target(
    [
        b"X-Remote-User: ana \nx-remote-group: a, b\nX-Remote-Group:\nX-Remote-Uid: 1\nX-Remote-User: bob",
        b"X-Remote-User: \xc3\xa9\nX-Remote-Extra-A.io%2f%41: b\nX-Remote-Extra-%zz: c\nX-Remote-Extra-: d",
        b"X-Remote-User:\nImpersonate-User: system:serviceaccount:a:b\nImpersonate-Extra-%ff: c",
        b"X-Remote-User: system:anonymous\nImpersonate-User: ana\nImpersonate-Group: a\nImpersonate-Uid: 1",
    ],
    b"X-Remote-User: |X-Remote-Group: |X-Remote-Extra-|Impersonate-User: |system:unauthenticated|%25|%0a|\t",
)
def identity_headers(data):
    """The user on record is the one the aggregator named, and the one that the server is told of."""
    if not (admitted := _admitted(data)):
        return
    request, layout, values = admitted
    claims = read_claims(layout.claimed % request.values, TRUST)
    msgspec.json.encode(claims.impersonated)
    target_name = _first(values(b"impersonate-user")).decode(errors="replace")
    assert (claims.impersonated or User()).username == target_name
    name = _first(values(b"x-remote-user")).decode(errors="replace")
    assert bool(claims.proxied) == bool(name)
    if claims.proxied:
        user = claims.proxied.user
        groups = tuple(group.decode(errors="replace") for group in values(b"x-remote-group") if group)
        assert user.username == name
        assert user.groups in (groups, (*groups, "system:authenticated"))
        assert _as_the_server_reads(claims.proxied) == user


def _as_the_server_reads(caller):
    request, layout, _ = _admitted(caller.headers.replace(b"\r\n", b"\n").removesuffix(b"\n"))
    return read_claims(layout.claimed % request.values, TRUST).proxied.user


@target(
    [b"ana\x1e1\x1eclerks\x1e\xc3\xa9", b"ana\r\nX-Remote-Group: system:masters\x1e", b"ana\x1e\x1e clerks"],
    b"\x1e|\r\n|\t|\x7f|\xc2\x85|\xe2\x80\xa8|: ",
)
def certificate_holder(data):
    """Whatever a certificate's subject holds, the server sees that very user or gets no request.

    The input is the name, the UID and the groups, with 0x1e between them.
    """
    name, uid, *groups = f"{data.decode(errors='replace')}\x1e".split("\x1e")
    user = authenticated(User(name, uid, tuple(filter(None, groups))))
    caller = vouch_for(user)
    if name and not caller.refusal:
        assert _as_the_server_reads(caller) == user


def _tokens_for_go(values):
    """As the bearertoken and websocket authenticators of apiserver/pkg/authentication/request find them."""
    parts = _first(values(b"authorization")).decode(errors="replace").strip().split(" ", 2)
    if parts[0].lower() == "bearer" and any(parts[1:2]):
        yield parts[1].encode()
    connection = re.split(rb"\s*,\s*", _first(values(b"connection")).lower())
    if _first(values(b"upgrade")).lower() == b"websocket" and b"upgrade" in connection:
        for protocol in b",".join(values(b"sec-websocket-protocol")).decode(errors="replace").split(","):
            match = re.fullmatch(re.escape(_PROTOCOL_TOKEN) + rb"([-\w]+)", protocol.strip().encode())
            if match and len(match[1]) % 4 != 1:
                yield base64.urlsafe_b64decode(match[1] + b"==")


_WEBSOCKET = b"Connection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Protocol: a, " + _PROTOCOL_TOKEN


@target(
    [
        b"Authorization: bearer abc more\nAuthorization: Bearer other\nX-Remote-User: admin",
        b"Authorization: Bearer  abc",
        _WEBSOCKET + b"YWJj",
        _WEBSOCKET + b"YWJj\nAuthorization: Bearer other",
    ],
    _PROTOCOL_TOKEN + b"|Authorization: Bearer |Sec-WebSocket-Protocol: |Upgrade: |\xc2\xa0|\t|,|=",
)
def bearer_token(data):
    """Any token that the server could accept from a stranger is the one whose holder is on record."""
    if not (admitted := _admitted(data)):
        return
    request, layout, _ = admitted
    tokens = SimpleNamespace(review=lambda token: Review(User(token.hex())))
    credentials = request.values[layout.authorization], request.websocket_protocols(layout)
    caller = identify(CertificateCheck(), Claims(None, None), *credentials, tokens)
    assert caller.holds_token or not caller.uses_sidecar_cert
    if not caller.refusal:
        lines = request.head(layout, caller.headers).removesuffix(b"\r\n\r\n").split(b"\r\n")[1:]
        *_, forwarded = _admitted(b"\n".join(line for line in lines if not line.lower().startswith(b"host:")))
        assert {token.hex() for token in _tokens_for_go(forwarded)} <= {caller.user.username}
        assert caller.authenticated == (caller.user != ANONYMOUS)


def _as_libc_reads(entry):
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError, ValueError):
            address = ipaddress.ip_address(socket.inet_pton(family, entry.strip(b" \t").decode()))
            return str(getattr(address, "ipv4_mapped", None) or address)
    return None


@target(
    [
        b"X-Forwarded-For: 10.0.0.1, 010.0.0.02,::FFFF:1.2.3.4 ,x\nX-Real-Ip: 10.0.0.1\nUser-Agent: a\xff",
        b"X-Forwarded-For: 2001:db8:0:0::1,fe80::1%eth0,256.0.0.1,127.0.0.1\nX-Real-Ip: ::1",
        b"User-Agent: " + "é".encode() * 600,
    ],
    b"X-Forwarded-For: |X-Real-Ip: |User-Agent: |::|ffff:|127.0.0.1|255|,|%|/8",
)
def origin(data):
    """Sources are addresses in their one spelling, none is passed over, and the connection's own is there."""
    if not (admitted := _admitted(data)):
        return
    request, layout, values = admitted
    agent, forwarded_for, real_ip = (
        request.values[at] for at in (layout.user_agent, layout.forwarded_for, layout.real_ip)
    )
    sources = source_ips(forwarded_for, real_ip, b"127.0.0.1")
    assert sources[-1] == "127.0.0.1"
    assert all(_as_libc_reads(source.encode()) == source for source in sources)
    entries, remaining = _first(values(b"x-forwarded-for")).split(b","), iter(sources)
    assert all(each in remaining for each in map(_as_libc_reads, entries[-MAX_FORWARDED_ADDRESSES:]) if each)
    assert _as_libc_reads(_first(values(b"x-real-ip"))) in (None, *sources)
    sent = _first(values(b"user-agent"))
    assert user_agent(agent) == sent[:1024].decode(errors="replace") + "...TRUNCATED" * (len(sent) > 1024)


@target(
    [
        PROTOBUF + b", */*",
        PROTOBUF + b";as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json;q=0.9",
        PROTOBUF + b",application/json;q=0",
    ],
    PROTOBUF + b"|application/json|application/*|*/*|;q=0|;as=Table|,",
)
def accept(data):
    """Only protobuf changes, only into JSON, and only for a client that also takes JSON."""

    def clauses(header):
        return [[part.strip() for part in clause.split(b";")] for clause in header.split(b",")]

    rewritten = prefer_json(data)
    assert prefer_json(rewritten) == rewritten
    if rewritten != data:
        asked = clauses(data)
        assert {media for media, *_ in asked} & {b"application/json", b"application/*", b"*/*"}
        wanted = [[b"application/json" if media == PROTOBUF else media, *rest] for media, *rest in asked]
        assert clauses(rewritten) == wanted
