"""Decides who may send events, and in whose name.

A sender holds a client certificate, or is a service account that RBAC lists.
"""

import base64
import hmac
import time
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from OpenSSL import SSL
from twisted.internet.defer import Deferred

from sidecar.audit.annotations import POD
from sidecar.audit.event import SERVICE_ACCOUNT_PREFIX, User
from sidecar.authn.tokens import Tokens
from sidecar.authn.users import common_name
from sidecar.collector.batches import BatchRefused
from sidecar.collector.keys import SharedKeys
from sidecar.config.reloading import Reloading
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import AUDIENCE, SENDER_HEADER, SENDER_PATH
from sidecar.net.reactor import Reactor
from sidecar.tls.certificates import Certificates, client_chain, parse_authorities, read_certificate
from sidecar.tls.chains import CLIENT_AUTH, chain_problem
from sidecar.trail.digests import Sender
from sidecar.trail.entry import Entry

# A rollback removes a binding, or a service account, while the old pod still has events to send. So a
# sender whom the API has accepted gets a ticket, which the collector and its standby take for this long.
# An idle sidecar posts more often than that.
GRACE_SECONDS: Final = 900.0

_REVIEW_SECONDS: Final = 60.0
_POD_NAME: Final = "authentication.kubernetes.io/pod-name"
_POD_UID: Final = "authentication.kubernetes.io/pod-uid"


class Authenticated(NamedTuple):
    sender: Sender
    new_ticket: bytes = b""


class SenderCheck:
    """`forwarders` are the senders that pass on the events of others, such as the standby."""

    def __init__(
        self,
        reactor: Reactor,
        client_ca_file: Path | None,
        api: ApiClient | None,
        forwarders: Collection[str],
        keys: SharedKeys,
    ) -> None:
        self._forwarders, self._keys = forwarders, keys
        self._authorities: Reloading[Certificates] | None = None
        self._tokens: Tokens | None = None
        if client_ca_file:
            parse = partial(parse_authorities, source=str(client_ca_file))
            self._authorities = Reloading("client-ca", [client_ca_file], parse)
            self._authorities.follow(reactor)
        if api:
            allows = partial(_is_listed, api, forwarders)
            self._tokens = Tokens(reactor, api, _REVIEW_SECONDS, audiences=[AUDIENCE], allows=allows)

    async def authenticate(
        self, tls: SSL.Connection, authorization: bytes | None, ticket: bytes | None
    ) -> Authenticated:
        """Raises BatchRefused for anyone who may not send."""
        problem = "the request has no credential of a kind that this collector takes"
        if self._authorities and (chain := client_chain(tls)):
            fault = chain_problem(self._authorities.current, chain, CLIENT_AUTH, time.time())
            if not fault:
                leaf = read_certificate(chain[0])
                return Authenticated(Sender(common_name(leaf) or leaf.subject.rfc4514_string()))
            problem = f"the client certificate {fault}"
        scheme, _, token = (authorization or b"").partition(b" ")
        if not (self._tokens and scheme.lower() == b"bearer" and token):
            raise BatchRefused(401, problem)
        return await self._holder_of(token, ticket, self._tokens)

    def is_forwarder(self, sender: Sender) -> bool:
        return sender.name in self._forwarders

    def original_sender(self, caller: Sender, header: bytes | None) -> Sender:
        """Whose events `caller` brings, given its SENDER_HEADER."""
        if header is None:
            return caller
        if not self.is_forwarder(caller):
            raise BatchRefused(403, f"{caller.name} is not among --forwarder-names")
        try:
            return msgspec.json.decode(header, type=Sender)
        except ValueError:
            raise BatchRefused(400, f"{SENDER_HEADER.decode()} does not name a sender") from None

    def require_author(self, sender: Sender, entries: Iterable[Entry]) -> None:
        """A service account may send only the events of the pod that its token names."""
        if not is_service_account(sender) or self.is_forwarder(sender):
            return
        for number, entry in enumerate(entries):
            if not entry.event_id:
                reason = "is not a sidecar's event, and kube-apiserver's need a client certificate"
            elif not _is_own_pod(entry.annotations.get(POD, ""), sender):
                reason = f"has an {POD} that is not the token's pod, {sender.pod or 'which is none'}"
            else:
                continue
            raise BatchRefused(403, f"item {number} from {sender.name} {reason}")

    async def _holder_of(self, token: bytes, ticket: bytes | None, tokens: Tokens) -> Authenticated:
        answer = tokens.review(token)
        review = await answer if isinstance(answer, Deferred) else answer
        if review.user and not review.forbidden:
            sender = _as_sender(review.user)
            return Authenticated(sender, self._new_ticket(sender))
        if ticket and (earlier := self._sender_in(ticket)):
            return Authenticated(earlier)
        if review.failed:
            raise BatchRefused(503, "the token cannot be reviewed at present")
        if not review.user:
            raise BatchRefused(401, f"the token is not valid for the audience {AUDIENCE}")
        raise BatchRefused(
            403, f"{review.user.username} is not a service account that may post to {SENDER_PATH}"
        )

    def _new_ticket(self, sender: Sender) -> bytes:
        """`CLAIM.MAC`, where the claim is the sender and the time at which the ticket expires."""
        # Wall time, since the reactor's clock means nothing on another node or after a reboot.
        claim = base64.b64encode(msgspec.json.encode((sender, time.time() + GRACE_SECONDS)))
        mac = self._keys.ticket_mac(claim)
        return claim + b"." + mac if mac else b""

    def _sender_in(self, ticket: bytes) -> Sender | None:
        claim, _, mac = ticket.partition(b".")
        if not (mac and hmac.compare_digest(mac, self._keys.ticket_mac(claim))):
            return None
        sender, expires = msgspec.json.decode(base64.b64decode(claim), type=tuple[Sender, float])
        return sender if time.time() < expires else None


def is_service_account(sender: Sender) -> bool:
    return sender.name.startswith(SERVICE_ACCOUNT_PREFIX)


def _as_sender(account: User) -> Sender:
    namespace = account.username.removeprefix(SERVICE_ACCOUNT_PREFIX).partition(":")[0]
    name, uid = ("".join(account.extra.get(key, ())) for key in (_POD_NAME, _POD_UID))
    return Sender(account.username, name and f"{namespace}/{name}", uid)


def _is_own_pod(annotation: str, sender: Sender) -> bool:
    """A sidecar that is not told its namespace gives its host's name, and one outside a pod always does."""
    if not sender.pod:
        return "/" not in annotation
    return annotation in (sender.pod, sender.pod.partition("/")[2])


def _is_listed(api: ApiClient, forwarders: Collection[str], user: User) -> bool:
    """Asks without the user's groups, so that only a binding that names the service account counts."""
    if not user.username.startswith(SERVICE_ACCOUNT_PREFIX):
        return False
    if user.username in forwarders:
        return True
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user.username, "nonResourceAttributes": {"verb": "post", "path": SENDER_PATH}},
    }
    return bool(
        api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"].get("allowed")
    )
