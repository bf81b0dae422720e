import pickle
import queue
import threading

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from sidecar.audit.event import User
from sidecar.authn.model import Review
from sidecar.authn.tokens import (
    FAILED,
    INVALID,
    MAX_PENDING,
    MAX_TOKEN_BYTES,
    REVIEWS_PER_SECOND,
    THREADS,
    THROTTLED,
    Tokens,
)
from sidecar.kube.client import ApiClient
from tests.rig.server import Response
from tests.rig.waiting import wait_until

ANA = Review(User("ana", "u-1", ("clerks", "system:authenticated"), {"shop.example/tier": ["gold"]}))


class Reactor(Clock):
    """Time stands still, and what threads hand back runs only inside `result`."""

    def __init__(self):
        super().__init__()
        self._handed_back = queue.Queue()

    def callFromThread(self, function, *args):
        self._handed_back.put((function, args))

    def result(self, answer):
        if not isinstance(answer, Deferred):
            return answer
        while not answer.called:
            self.deliver()
        return answer.result

    def deliver(self):
        function, args = self._handed_back.get(timeout=30)
        function(*args)


@pytest.fixture
def reactor():
    return Reactor()


@pytest.fixture
def tokens(api, reactor):
    api.users["anas-token"] = {
        "username": "ana",
        "uid": "u-1",
        "groups": ["clerks"],
        "extra": {"shop.example/tier": ["gold"]},
    }
    return Tokens(reactor, ApiClient(str(api.kubeconfig)), ttl=10, max_cached=3)


@pytest.fixture
def gate(api):
    """While it is clear, the API answers nothing."""
    gate = threading.Event()
    api.handler = lambda request: gate.wait() and api.review(request)
    yield gate
    gate.set()


def junk(tokens, count, batch=0):
    return [tokens.review(b"junk-%d-%d" % (batch, number)) for number in range(count)]


@pytest.mark.parametrize(("token", "review"), [(b"anas-token", ANA), (b"junk\xff", INVALID)])
def test_an_answer_is_shared_and_then_reused_until_the_ttl(api, reactor, tokens, token, review):
    assert [reactor.result(answer) for answer in [tokens.review(token), tokens.review(token)]] == [review] * 2
    reactor.advance(9)
    assert tokens.review(token) == review
    assert len(api.requests) == 1
    reactor.advance(1)
    assert reactor.result(tokens.review(token)) == review
    assert len(api.requests) == 2


def test_a_revoked_token_stops_naming_its_holder(api, reactor, tokens):
    reactor.result(tokens.review(b"anas-token"))
    api.users.clear()
    reactor.advance(10)
    assert reactor.result(tokens.review(b"anas-token")) == INVALID
    assert tokens.review(b"anas-token") == INVALID


@pytest.mark.parametrize(
    "answer",
    [
        Response(500, {"message": "cannot check anas-token"}),
        Response(201, b"anas-token"),
        Response(201, {"status": {"authenticated": True, "user": {"groups": "anas-token"}}}),
        None,
    ],
    ids=["error", "not JSON", "not a review", "hang-up"],
)
def test_a_failure_is_logged_without_the_token_and_not_cached(api, reactor, tokens, answer, caplog):
    api.handler = lambda request: answer
    assert reactor.result(tokens.review(b"anas-token")) == FAILED
    assert "cannot review a token" in caplog.text
    assert "anas-token" not in caplog.text
    api.handler = api.review
    assert reactor.result(tokens.review(b"anas-token")) == ANA


def test_the_caches_are_bounded_and_hold_no_token(reactor, tokens):
    for answer in [tokens.review(b"anas-token"), *junk(tokens, 10)]:
        reactor.result(answer)
    assert tokens.review(b"anas-token") == ANA
    assert sum(answer == INVALID for answer in junk(tokens, 10)) == 3
    kept = pickle.dumps(
        [
            {digest: cached.review for digest, cached in cache.items()}
            for cache in (tokens._valid, tokens._invalid)
        ]
    )
    kept += b"".join(tokens._pending)
    assert b"clerks" in kept
    assert b"anas-token" not in kept
    assert b"junk" not in kept


def test_a_flood_gets_a_burst_of_reviews_and_then_a_steady_rate(api, reactor, tokens):
    for batch, allowed in enumerate([MAX_PENDING, REVIEWS_PER_SECOND]):
        reactor.advance(1)
        api.requests.clear()
        reviews = [reactor.result(answer) for answer in junk(tokens, 5000, batch)]
        assert set(map(repr, reviews)) == {repr(INVALID), repr(THROTTLED)}
        assert len(api.requests) == reviews.count(INVALID) == allowed


def test_a_stalled_api_holds_few_threads_and_a_bounded_queue(api, reactor, tokens, gate):
    answers = junk(tokens, 500)
    wait_until(lambda: len(api.requests) == THREADS)
    reactor.advance(3600)
    answers += junk(tokens, 500, batch=1)
    assert sum(isinstance(answer, Deferred) for answer in answers) <= MAX_PENDING
    gate.set()
    # Those that waited too long are not sent any more.
    assert [reactor.result(answer) for answer in answers].count(INVALID) == THREADS
    assert len(api.requests) == THREADS


def test_a_token_that_was_valid_is_reviewed_in_spite_of_a_flood(reactor, tokens):
    reactor.result(tokens.review(b"anas-token"))
    reactor.advance(3600)
    answers = junk(tokens, 500)
    assert answers[-1] == THROTTLED
    assert reactor.result(tokens.review(b"anas-token")) == ANA
    for answer in answers:
        reactor.result(answer)


def test_an_oversized_token_is_not_sent(tokens):
    assert tokens.review(b"x" * (MAX_TOKEN_BYTES + 1)) == THROTTLED


@pytest.mark.parametrize(("audiences", "valid"), [(["collector"], True), (["api"], False), (None, False)])
def test_with_audiences_the_answer_must_confirm_one(api, reactor, audiences, valid):
    status = {"authenticated": True, "user": {"username": "ana"}, "audiences": audiences}
    api.handler = lambda request: Response(201, {"status": status})
    tokens = Tokens(reactor, ApiClient(str(api.kubeconfig)), ttl=10, audiences=["collector"])
    assert bool(reactor.result(tokens.review(b"anas-token")).user) == valid
    assert api.requests[0].json()["spec"]["audiences"] == ["collector"]


def test_whether_a_holder_is_allowed_is_cached_with_the_review(api, reactor):
    api.users["bobs-token"], asked = {"username": "bob"}, []
    tokens = Tokens(
        reactor, ApiClient(str(api.kubeconfig)), ttl=10, allows=lambda user: bool(asked.append(user))
    )
    assert all(reactor.result(tokens.review(b"bobs-token")).forbidden for _ in range(2))
    assert [user.username for user in asked] == ["bob"]
