"""Targets for YAML and for the files that operators write."""

import itertools
import json
import random
import re
from contextlib import suppress

from sidecar.audit.event import User
from sidecar.audit.levels import Level
from sidecar.audit.policy_file import parse_policy
from sidecar.audit.request_info import RequestInfo
from sidecar.gocompat import yamljson
from sidecar.gocompat.yaml.output import MAX_ALIAS_BYTES
from sidecar.kube.kubeconfig import load_kubeconfig
from sidecar.support.errors import ConfigError
from tests.tools.fuzz.target import scratch, target

YAML_WORDS = (
    b'&a |*a|<<: |!!binary |!!int |!!float |!!str |? |- |: |---\n|>-\n|"\\u|0x|1e3|.inf|null|[]|{}|~|\r\n'
)


def _spelled_out(value):
    """YAML that leaves a reader nothing to guess."""
    if isinstance(value, dict):
        assert all(isinstance(key, str) for key in value)
        return "{" + ", ".join(f"? {_spelled_out(k)} : {_spelled_out(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelled_out, value)) + "]"
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    return json.dumps(value, allow_nan=False)


@target(
    [
        b"a: &x {b: [1, 0o7, 1e3, -.5, yes, 2020-01-01]}\nc:\n  <<: *x\n  d: !!binary aGk=\n---\n- |\n  a\n",
        b"? 1.10\n: 'it''s'\ntrue: \"\\u00e9\"\nkey: !!int hunter2\n",
        b"a: &a [x, x, x]\nb: &b [*a, *a, *a]\nc: [*b, *b, *b]\n",
        "\ufeffname: hunter2\r\n".encode("utf-16-le"),
    ],
    YAML_WORDS,
)
def yaml(data):
    """Text becomes plain JSON values of bounded size, or an error that quotes nothing."""
    try:
        documents = yamljson.load_all(data)
    except yamljson.YamlError as error:
        complaint = str(error)
    else:
        first = json.loads(yamljson.to_json(data, b"0")[0])
        assert first == next(iter(documents), None)
        assert len(json.dumps(documents)) < 6 * (MAX_ALIAS_BYTES + 10 * len(data))
        assert repr(yamljson.load_all(_spelled_out(first).encode())) == repr([first])
        return
    assert "hunter2" not in complaint


def parsed(parse, data):
    """What `parse` makes of a file, or None after an error that names the file."""
    try:
        return parse(data, "the-file")
    except ConfigError as error:
        complaint = str(error)
    assert complaint.startswith("the-file: ")
    return None


def _matches(rule, user, info):
    """ruleMatches of apiserver/pkg/audit/policy/checker.go, with no index."""
    if (
        (rule.users and not (user.username and user.username in rule.users))
        or (rule.user_groups and not set(user.groups) & set(rule.user_groups))
        or (rule.verbs and info.verb not in rule.verbs)
    ):
        return False
    if rule.namespaces or rule.resources:
        return (
            info.is_resource
            and (not rule.namespaces or info.namespace in rule.namespaces)
            and (not rule.resources or any(_covers(entry, info) for entry in rule.resources))
        )
    return not rule.non_resource_urls or any(
        not info.is_resource and (url == info.path or (url.endswith("*") and info.path.startswith(url[:-1])))
        for url in rule.non_resource_urls
    )


def _covers(entry, info):
    spellings = {"*", f"{info.resource}/*", info.resource}
    if info.subresource:
        spellings = spellings - {info.resource} | {
            f"{info.resource}/{info.subresource}",
            f"*/{info.subresource}",
        }
    return (
        (entry.group or "") in ("*", info.api_group)
        and (not entry.resource_names or info.name in entry.resource_names)
        and (not entry.resources or not spellings.isdisjoint(entry.resources))
    )


def _near_misses(rule, rng):
    """A request made of the rule's own words, with some of them wrong."""

    def pick(values):
        return rng.choice(values) if values and rng.random() < 0.8 else rng.choice(["", "other"])

    entry = rng.choice(rule.resources) if rule.resources else None
    resource, subresource, *_ = f"{pick(entry and entry.resources)}/".split("/")
    return User(pick(rule.users), groups=(pick(rule.user_groups),)), RequestInfo(
        is_resource=rng.random() < (0.2 if rule.non_resource_urls else 0.8),
        path=pick(rule.non_resource_urls).replace("*", pick(["x/y"])),
        verb=pick(rule.verbs),
        api_group=pick(entry and [entry.group or ""]),
        namespace=pick(rule.namespaces),
        resource=resource.replace("*", pick(["*"])),
        subresource=subresource.replace("*", pick(["*"])),
        name=pick(entry and entry.resource_names),
    )


@target(
    [
        b"""apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
- {level: None, nonResourceURLs: ["/livez*", /version], userGroups: [probes]}
- level: RequestResponse
  users: [ana]
  verbs: [update, patch]
  namespaces: [a, ""]
  resources: [{group: shop.example, resources: [carts, "*/status", carts/*], resourceNames: [x]}]
  omitManagedFields: false
- {level: Request, resources: [{group: "*"}, {resources: [pods/log]}], omitStages: [ResponseStarted]}
- level: Metadata
""",
        b'{"apiVersion":"audit.k8s.io/v1","rules":[{"level":"Metadata","user":["ana"]}]}',
    ],
    YAML_WORDS + b'|"*"|/*|*/|users|userGroups|verbs|namespaces|resources|resourceNames|group|level',
)
def policy(data):
    """A policy that loads decides as Kubernetes' plain walk through its rules would."""
    loaded, rng = parsed(parse_policy, data), random.Random(0)
    for rule, _ in itertools.product(loaded.rules if loaded else (), range(6)):
        user, info = _near_misses(rule, rng)
        first = next((each.level for each in loaded.rules if _matches(each, user, info)), Level.NONE)
        assert loaded.decide(user, info).level == first, (user, info)


def _names_a_file_elsewhere(value):
    if isinstance(value, dict):
        files = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
        return any("/" in str(value.get(key)) for key in files) or _names_a_file_elsewhere([*value.values()])
    return isinstance(value, list) and any(map(_names_a_file_elsewhere, value))


_KUBECONFIG = b"""apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: r, user: u}}]
clusters: [{name: r, cluster: {%b}}]
users: [{name: u, user: {%b}}]
"""


@target(
    [
        _KUBECONFIG
        % (b"server: 'https://[::1]:9444/audit/?a=b', tls-server-name: r.example", b"token: hunter2"),
        _KUBECONFIG % (b"server: https://localhost, insecure-skip-tls-verify: true", b"tokenFile: token"),
        _KUBECONFIG % (b"server: https://localhost, certificate-authority-data: aGk=", b"client-key: token"),
        _KUBECONFIG % (b"server: http://localhost:80", b"username: ana, password: hunter2"),
        b"clusters: [{cluster: {server: 'http://127.0.0.1/audit'}}]",
    ],
    YAML_WORDS + b'|http://|https://|@|\\r\\n|\\0|client-certificate|-data|exec|proxy-url|"',
)
def kubeconfig(data):
    """Tokens go only over TLS and stay inside their header. This only parses; it never connects."""
    with suppress(yamljson.YamlError):
        if _names_a_file_elsewhere(yamljson.load_all(data)):
            return
    with scratch() as directory:
        (directory / "token").write_text("hunter2\n")
        (directory / "config").write_bytes(data)
        try:
            destination = load_kubeconfig(directory / "config").current
        except ConfigError:
            return
    assert re.fullmatch(r"https?://[!-~]+", destination.url.geturl())
    assert (destination.url.scheme == "https") == (destination.tls is not None)
    assert 0 < destination.port < 2**16
    if destination.authorization is not None:
        assert destination.tls or destination.authorization.startswith(b"Basic")  # from the URL
        assert re.fullmatch(rb"(Basic|Bearer) [ -~]+", destination.authorization)
