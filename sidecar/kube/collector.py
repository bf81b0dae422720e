"""What a collector and its senders agree on, in order to find and trust each other through the cluster."""

from typing import Final, NamedTuple

# The audience of a sender's token. Neither the API nor any other service takes such a token.
AUDIENCE: Final = "audit-collector"

# A service account may send events if RBAC lets it `post` to this non-resource URL.
SENDER_PATH: Final = "/audit-collector/events"

# Where `--cluster` expects the collector's --read-port.
READ_PORT: Final = 9441

# The status with which the standby says that it has a batch, and that the collector does not have it yet.
HELD: Final = 202
# Of a POST by the standby: the sender from which it had the batch, in JSON.
SENDER_HEADER: Final = b"Audit-Sender"
# Of an answer: the key, in hex, with which all pods of the sender's service account make fingerprints.
FINGERPRINT_KEY_HEADER: Final = b"Audit-Fingerprint-Key"
# Of an answer, and of the sender's later POSTs: proof that its token was accepted a short while ago.
TICKET_HEADER: Final = b"Audit-Ticket"


class Announcement(NamedTuple):
    """A port of the collector's Service, and the ConfigMap's keys for its URL and for what to trust there."""

    port_name: str
    server_key: str
    ca_key: str


COLLECTOR: Final = Announcement("https", "server", "ca.crt")
STANDBY: Final = Announcement("standby", "standby-server", "standby-ca.crt")

# The ConfigMap's key for the digests' first public key and the newest digest's hash, as KEY:HASH.
ANCHOR_KEY: Final = "anchor"


def server_name(namespace_and_name: str) -> str:
    """The name in a collector's certificate. Its URL has an address, since some pods have no cluster DNS."""
    namespace, name = namespace_and_name.split("/")
    return f"{name}.{namespace}.svc"


def object_path(resource: str, namespace_and_name: str) -> str:
    namespace, name = namespace_and_name.split("/")
    return f"/api/v1/namespaces/{namespace}/{resource}/{name}"
