"""What a collector and its senders agree on, in order to find and trust each other through the cluster."""

from typing import Final

# The audience of a sender's token. Neither the API nor any other service takes such a token.
AUDIENCE: Final = "audit-collector"

# A service account may send events if RBAC lets it `post` to this non-resource URL.
SENDER_PATH: Final = "/audit-collector/events"

# Where `--cluster` expects the collector's --read-port.
READ_PORT: Final = 9441

# The keys of the ConfigMap in which a collector announces its URL and the certificate to trust there.
SERVER_KEY: Final = "server"
CA_KEY: Final = "ca.crt"


def server_name(namespace_and_name: str) -> str:
    """The name in a collector's certificate. Its URL has an address, since some pods have no cluster DNS."""
    namespace, name = namespace_and_name.split("/")
    return f"{name}.{namespace}.svc"


def object_path(resource: str, namespace_and_name: str) -> str:
    namespace, name = namespace_and_name.split("/")
    return f"/api/v1/namespaces/{namespace}/{resource}/{name}"
