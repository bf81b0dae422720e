"""The parts of a kubeconfig that a webhook uses. As in client-go, any value may be null."""

from typing import Any

from msgspec import Struct, field


class KubeconfigCluster(Struct, rename="kebab"):
    server: str | None = None
    tls_server_name: str | None = None
    insecure_skip_tls_verify: bool | None = None
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    disable_compression: Any = None  # of responses, which we never ask to have compressed
    proxy_url: str | None = None
    extensions: Any = None


class KubeconfigUser(Struct, rename="kebab"):
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = None
    token: str | None = None
    token_file: str | None = field(name="tokenFile", default=None)
    username: str | None = None
    password: str | None = None
    exec: Any = None
    auth_provider: Any = None
    as_: Any = None
    as_uid: Any = None
    as_groups: Any = None
    as_user_extra: Any = None
    extensions: Any = None


class KubeconfigContext(Struct):
    cluster: str | None = None
    user: str | None = None


class KubeconfigEntry(Struct):
    """An item of `clusters`, `users` or `contexts`."""

    name: str | None = None
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: KubeconfigContext | None = None


class Kubeconfig(Struct, rename="kebab"):
    clusters: list[KubeconfigEntry] | None = None
    users: list[KubeconfigEntry] | None = None
    contexts: list[KubeconfigEntry] | None = None
    current_context: str | None = None
