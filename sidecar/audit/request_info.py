"""What a request asks for, read from its method and URL as the server's RequestInfoFactory does."""

import re
from typing import Final
from urllib.parse import unquote, unquote_plus

import msgspec

from sidecar.audit.event import ObjectRef
from sidecar.audit.list_options import selected_name, wants_watch

# Outside the resource paths, a write's verb is its lower-cased method.
WRITE_VERBS: Final = ("create", "update", "patch", "delete", "deletecollection", "post", "put")
# What Go refuses to unescape, and Python would pass over.
BROKEN_ESCAPE: Final = re.compile("%(?![0-9A-Fa-f]{2})")

_VERBS: Final = {
    "POST": "create",
    "GET": "get",
    "HEAD": "get",
    "PUT": "update",
    "PATCH": "patch",
    "DELETE": "delete",
}
_STREAMING_SUBRESOURCES: Final = frozenset({"attach", "exec", "log", "portforward", "proxy"})
_MOST_PARAMETERS: Final = 10_000


class RequestInfo:
    """What a request asks for. Never changed once it is made."""

    def __init__(
        self,
        is_resource: bool = False,
        path: str = "",
        verb: str = "",
        api_group: str = "",
        api_version: str = "",
        namespace: str = "",
        resource: str = "",
        subresource: str = "",
        name: str = "",
        long_running: bool = False,
    ) -> None:
        self.is_resource, self.path, self.verb = is_resource, path, verb
        self.api_group, self.api_version = api_group, api_version
        self.namespace, self.resource, self.subresource, self.name = namespace, resource, subresource, name
        self.long_running = long_running


UNKNOWN_REQUEST: Final = RequestInfo()


class UnparsableRequest(ValueError):
    """There is no telling what a Go server would take this request for, or it would refuse it unaudited."""


def parse_request(method: str, target: str) -> RequestInfo:
    """`target` is the path and query as sent, still escaped."""
    path, _, query = target.partition("?")
    if query and query.count("&") >= _MOST_PARAMETERS:
        # Depending on its release, Go reads all of them or none.
        raise UnparsableRequest("too many query parameters")
    if "%" in path:
        if BROKEN_ESCAPE.search(path):
            raise UnparsableRequest("invalid percent escape in the URL's path")
        path = unquote(path)

    # Nothing beyond /apis/group/version/watch/namespaces/a/resource/name/subresource has a meaning.
    parts = path.strip("/").split("/", 9)
    if parts[0] == "apis" and len(parts) > 3:
        group, version, rest = parts[1], parts[2], parts[3:]
    elif parts[0] == "api" and len(parts) > 2:
        group, version, rest = "", parts[1], parts[2:]
    else:
        return RequestInfo(False, path, method.lower(), long_running=path.startswith("/debug/pprof/"))

    if rest[0] in ("watch", "proxy"):
        verb = rest.pop(0)
        if not rest:
            raise UnparsableRequest("unable to determine kind and namespace from url")
    else:
        verb = _VERBS.get(method, "")

    namespace = ""
    if rest[0] == "namespaces" and len(rest) > 1:
        namespace = rest[1]
        if len(rest) > 2 and rest[2] not in ("status", "finalize"):
            del rest[:2]
    name = rest[1] if len(rest) > 1 else ""
    subresource = rest[2] if len(rest) > 2 and verb != "proxy" else ""

    if not name and verb == "get":
        options = parse_query(query)
        verb, name = "watch" if wants_watch(options) else "list", selected_name(options)
    elif not name and verb == "delete":
        verb = "deletecollection"

    long_running = verb in ("watch", "proxy") or subresource in _STREAMING_SUBRESOURCES
    return RequestInfo(True, path, verb, group, version, namespace, rest[0], subresource, name, long_running)


def is_proxied(info: RequestInfo) -> bool:
    """Whether the server passes the request on, as to a member cluster."""
    return info.subresource == "proxy" or info.verb == "proxy"


def parse_query(query: str) -> dict[str, list[str]]:
    """The parameters that Go's url.ParseQuery yields: it drops what it dislikes and reads the rest."""
    parameters: dict[str, list[str]] = {}
    for pair in query.split("&"):
        if not pair or ";" in pair:
            continue
        key, _, value = pair.partition("=")
        if "%" in pair or "+" in pair:
            if BROKEN_ESCAPE.search(pair):
                continue
            key, value = unquote_plus(key), unquote_plus(value)
        parameters.setdefault(key, []).append(value)
    return parameters


def asks_for_dry_run(target: str, delete_options: bytes = b"") -> bool:
    """`delete_options` is a delete's body in JSON, if it has one.

    The server then takes no options from the URL (DeleteResource in endpoints/handlers/delete.go).
    """
    if not delete_options:
        return ("dryRun" in target or "%" in target) and "dryRun" in parse_query(target.partition("?")[2])
    try:
        options = msgspec.json.decode(delete_options, type=dict[str, msgspec.Raw])
        return bool(msgspec.json.decode(options["dryRun"], type=list[str]))
    except (KeyError, ValueError, RecursionError):
        return False


def object_ref_of(info: RequestInfo) -> ObjectRef:
    """The part of an objectRef that the URL gives."""
    return ObjectRef(
        resource=info.resource,
        namespace=info.namespace,
        name=info.name,
        api_group=info.api_group,
        api_version=info.api_version,
        subresource=info.subresource,
    )
