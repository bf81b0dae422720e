"""An audit.k8s.io/v1 Policy, as its file spells it."""

from typing import Any, Literal

from msgspec import Struct, field

from sidecar.audit.levels import Level, Stage


class GroupResources(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    group: str | None = None
    resources: list[str] | None = None
    resource_names: list[str] | None = None


class PolicyRule(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """One rule. As in Go, a key that is null or empty is one that is absent."""

    level: Level
    users: list[str] | None = None
    user_groups: list[str] | None = None
    verbs: list[str] | None = None
    namespaces: list[str] | None = None
    resources: list[GroupResources] | None = None
    non_resource_urls: list[str] | None = field(name="nonResourceURLs", default=None)
    omit_stages: list[Stage] | None = None
    omit_managed_fields: bool | None = None


class PolicyFile(Struct, rename="camel", forbid_unknown_fields=True):
    api_version: Literal["audit.k8s.io/v1"]
    rules: list[PolicyRule] | None
    kind: Literal["Policy"] = "Policy"
    metadata: dict[str, Any] | None = None
    omit_stages: list[Stage] | None = None
    omit_managed_fields: bool | None = None
