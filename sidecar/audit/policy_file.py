"""Audit policy files, and the two policies that are built in.

kube-apiserver only warns about an unknown key, so a misspelt selector silently widens its rule. Here it is
an error, like everything that upstream's ValidatePolicy refuses.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from sidecar.audit.levels import Level, Stage
from sidecar.audit.list_options import is_dns_subdomain
from sidecar.audit.policy import Policy
from sidecar.audit.policy_model import PolicyFile, PolicyRule
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.config.parsing import parse_config
from sidecar.support.errors import ConfigError

DEFAULT_POLICY: Final = Policy(
    [
        PolicyRule(Level.REQUEST_RESPONSE, verbs=list(WRITE_VERBS)),
        PolicyRule(
            Level.NONE,
            verbs=["get", "head"],
            non_resource_urls=[
                url
                for root in ("/api", "/apis", "/openapi", "/version", "/healthz", "/livez", "/readyz")
                for url in (root, f"{root}/*")
            ],
        ),
        PolicyRule(Level.METADATA),
    ],
    omit_stages=[Stage.REQUEST_RECEIVED],
    omit_managed_fields=True,
)

EVERYTHING_AT_METADATA: Final = Policy([PolicyRule(Level.METADATA)], omit_stages=[Stage.REQUEST_RECEIVED])


def read_policy(path: Path) -> Policy:
    try:
        return parse_policy(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def parse_policy(data: bytes, source: str) -> Policy:
    file = parse_config(data, source, PolicyFile)
    if not file.rules:
        raise ConfigError(f"{source}: rules: a policy needs at least one rule")
    mistakes = [
        f"{source}: rules[{number}].{mistake}"
        for number, rule in enumerate(file.rules)
        for mistake in _mistakes(rule)
    ]
    if mistakes:
        raise ConfigError("\n".join(mistakes))
    return Policy(file.rules, file.omit_stages or (), bool(file.omit_managed_fields))


def _mistakes(rule: PolicyRule) -> Iterator[str]:
    if rule.non_resource_urls and (rule.resources or rule.namespaces):
        yield "nonResourceURLs: cannot share a rule with resources or namespaces"
    for number, url in enumerate(rule.non_resource_urls or ()):
        if url != "*" and not url.startswith("/"):
            yield f"nonResourceURLs[{number}]: {url!r} must begin with /"
        elif "*" in url[:-1]:
            yield f"nonResourceURLs[{number}]: {url!r} may have * only at its end"
    for number, entry in enumerate(rule.resources or ()):
        if entry.group and entry.group != "*" and not is_dns_subdomain(entry.group):
            yield (
                f"resources[{number}].group: {entry.group!r} is not an API group,"
                " which is a lower-case DNS name with no version"
            )
        if entry.resource_names and not entry.resources:
            yield f"resources[{number}].resourceNames: needs resources beside it"
