"""Decides who may send events: the holder of a client certificate, or a service account that RBAC lists."""

import time
from functools import partial
from pathlib import Path
from typing import Final

from OpenSSL import SSL
from twisted.internet.defer import Deferred

from sidecar.audit.event import User
from sidecar.authn.tokens import Tokens
from sidecar.collector.batches import BatchRefused
from sidecar.config.reloading import Reloading
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import AUDIENCE, SENDER_PATH
from sidecar.net.reactor import Reactor
from sidecar.tls.certificates import Certificates, client_chain, parse_authorities
from sidecar.tls.chains import CLIENT_AUTH, chain_problem

_REVIEW_SECONDS: Final = 60.0  # how long a sender goes on after its binding or its pod is gone
_SERVICE_ACCOUNT: Final = "system:serviceaccount:"


class SenderCheck:
    def __init__(self, reactor: Reactor, client_ca_file: Path | None, api: ApiClient | None) -> None:
        self._authorities: Reloading[Certificates] | None = None
        self._tokens: Tokens | None = None
        if client_ca_file:
            parse = partial(parse_authorities, source=str(client_ca_file))
            self._authorities = Reloading("client-ca", [client_ca_file], parse)
            self._authorities.follow(reactor)
        if api:
            allows = partial(_is_listed, api)
            self._tokens = Tokens(reactor, api, _REVIEW_SECONDS, audiences=[AUDIENCE], allows=allows)

    async def require_sender(self, tls: SSL.Connection, authorization: bytes | None) -> None:
        """Raises BatchRefused for anyone else."""
        problem = self._certificate_problem(tls)
        if problem is None:
            return
        scheme, _, token = (authorization or b"").partition(b" ")
        if not (self._tokens and scheme.lower() == b"bearer" and token):
            raise BatchRefused(401, problem)
        answer = self._tokens.review(token)
        review = await answer if isinstance(answer, Deferred) else answer
        if review.failed:
            raise BatchRefused(503, "the token cannot be reviewed at present")
        if not review.user:
            raise BatchRefused(401, f"the token is not valid for the audience {AUDIENCE}")
        if review.forbidden:
            raise BatchRefused(
                403, f"{review.user.username} is not a service account that may post to {SENDER_PATH}"
            )

    def _certificate_problem(self, tls: SSL.Connection) -> str | None:
        chain = client_chain(tls)
        if not chain or self._authorities is None:
            return "the request has no credential of a kind that this collector takes"
        problem = chain_problem(self._authorities.current, chain, CLIENT_AUTH, time.time())
        return problem and f"the client certificate {problem}"


def _is_listed(api: ApiClient, user: User) -> bool:
    """Asks without the user's groups, so that only a binding that names the service account counts."""
    if not user.username.startswith(_SERVICE_ACCOUNT):
        return False
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user.username, "nonResourceAttributes": {"verb": "post", "path": SENDER_PATH}},
    }
    return bool(
        api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"].get("allowed")
    )
