"""kube-apiserver's one-line text format (EventString in pkg/audit/format.go)."""

from collections.abc import Iterable

from sidecar.audit.event import Event

_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))


def legacy_line(event: Event) -> bytes:
    user, acting_as = event.user, event.impersonated_user
    fields = {
        "id": event.audit_id,
        "stage": event.stage,
        "ip": event.source_ips[0] if event.source_ips else "<unknown>",
        "method": event.verb,
        "user": user.username or "<none>",
        "groups": _quote_each(user.groups) if user.username and user.groups else "<none>",
        "as": acting_as.username if acting_as else "<self>",
        "asgroups": _quote_each(acting_as.groups) if acting_as and acting_as.groups else "<lookup>",
        "user-agent": event.user_agent,
        "namespace": (event.object_ref and event.object_ref.namespace) or "<none>",
        "uri": event.request_uri,
        "response": str(event.response_status.code) if event.response_status else "<deferred>",
    }
    received = event.request_received_timestamp.removesuffix("Z").rstrip("0").removesuffix(".")
    pairs = " ".join(f"{name}={_quote(value)}" for name, value in fields.items())
    return f"{received}Z AUDIT: {pairs}\n".encode()


def _quote_each(texts: Iterable[str]) -> str:
    return ",".join(map(_quote, texts))


def _quote(text: str) -> str:
    """Go's strconv.Quote."""
    return '"' + text.translate({ord(character): _escape(character) for character in set(text)}) + '"'


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return "\\" + _ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
