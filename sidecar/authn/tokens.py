"""Naming the holder of a bearer token by TokenReview.

Anyone who can reach the pod can send tokens, so all that they cost is bounded. Tokens that have been valid
are kept apart and exempt from the bounds, so that a flood of junk does not shut out a scraper.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, NamedTuple

import msgspec
from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.python.failure import Failure

from sidecar.audit.event import User
from sidecar.authn.model import Review
from sidecar.authn.users import authenticated
from sidecar.kube.client import ApiClient, ApiError
from sidecar.net.reactor import Reactor
from sidecar.support.metrics import Tally
from sidecar.support.pacing import TokenBucket
from sidecar.support.threads import in_thread

log = logging.getLogger(__name__)

MAX_TOKEN_BYTES: Final = 64 * 1024
MAX_CACHED: Final = 4096
MAX_PENDING: Final = 128
REVIEWS_PER_SECOND: Final = 50
THREADS: Final = 4
MAX_WAIT_SECONDS: Final = 5

_REVIEWS: Final = Tally(
    "audit_sidecar_token_reviews", "Bearer tokens that the cache could not answer.", ["result"]
)


INVALID: Final = Review()
FAILED: Final = Review(failed=True)
THROTTLED: Final = Review(failed=True, throttled=True)


class _Cached(NamedTuple):
    review: Review
    expires: float


class Tokens:
    """Reviews tokens in threads, and caches the answers for `ttl` seconds.

    With `audiences`, only a token for one of them is valid. `allows` decides whether a valid token's holder
    is let in. It runs in the review's thread, may raise ApiError, and its answer is cached with the review.
    """

    def __init__(
        self,
        reactor: Reactor,
        client: ApiClient | None,
        ttl: float,
        *,
        audiences: Sequence[str] = (),
        allows: Callable[[User], bool] | None = None,
        max_cached: int = MAX_CACHED,
    ) -> None:
        self._reactor, self._client, self._ttl = reactor, client, ttl
        self._audiences, self._allows, self._max_cached = audiences, allows, max_cached
        self._digest_key = os.urandom(32)
        self._valid: dict[bytes, _Cached] = {}
        self._invalid: dict[bytes, _Cached] = {}
        self._pending: dict[bytes, list[Deferred[Review]]] = {}
        self._strangers = TokenBucket(REVIEWS_PER_SECOND, burst=MAX_PENDING)
        self._threads = DeferredSemaphore(THREADS)

    def review(self, token: bytes) -> Review | Deferred[Review]:
        if self._client is None:
            return _counted(FAILED)
        if len(token) > MAX_TOKEN_BYTES:
            return _counted(THROTTLED)
        now = self._reactor.seconds()
        digest = hashlib.blake2s(token, key=self._digest_key).digest()
        cached = self._valid.get(digest) or self._invalid.get(digest)
        if cached and now < cached.expires:
            return cached.review
        answer: Deferred[Review] = Deferred()
        if digest in self._pending:
            self._pending[digest].append(answer)
        elif digest in self._valid or (len(self._pending) < MAX_PENDING and self._strangers.try_take(now)):
            self._pending[digest] = [answer]
            asking = self._threads.run(in_thread, self._reactor, partial(self._ask, self._client, token, now))
            asking.addErrback(_report).addCallback(self._settle, digest)
        else:
            return _counted(THROTTLED)
        return answer

    def _ask(self, client: ApiClient, token: bytes, queued_at: float) -> Review:
        """Runs in a thread."""
        if self._reactor.seconds() - queued_at > MAX_WAIT_SECONDS:
            return THROTTLED
        request = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token.decode(errors="replace"), "audiences": list(self._audiences)},
        }
        status = client.post("/apis/authentication.k8s.io/v1/tokenreviews", request)["status"]
        if not status.get("authenticated"):
            return INVALID
        # An authenticator that knows nothing of audiences ignores them, and leaves them out of its answer.
        if self._audiences and set(self._audiences).isdisjoint(status.get("audiences") or ()):
            return INVALID
        user = authenticated(msgspec.convert(status["user"], User))
        return Review(user, forbidden=self._allows is not None and not self._allows(user))

    def _settle(self, review: Review, digest: bytes) -> None:
        _counted(review)
        if not review.failed:
            self._valid.pop(digest, None)
            self._invalid.pop(digest, None)
            cache = self._valid if review.user and not review.forbidden else self._invalid
            cache[digest] = _Cached(review, self._reactor.seconds() + self._ttl)
            if len(cache) > self._max_cached:
                del cache[next(iter(cache))]
        for answer in self._pending.pop(digest):
            answer.callback(review)


def _report(failure: Failure) -> Review:
    # Only the status is shown of an answer, whose text might quote the token.
    error = failure.value
    if isinstance(error, ApiError):
        log.warning("cannot review a token: %s", f"the API answered {error.code}" if error.code else error)
    else:
        log.warning("cannot review a token: the answer is not a TokenReview (%s)", type(error).__name__)
    return FAILED


def _counted(review: Review) -> Review:
    if review.failed:
        _REVIEWS.counts["throttled" if review.throttled else "failed",] += 1
    else:
        _REVIEWS.counts["valid" if review.user else "invalid",] += 1
    return review
