"""An Exchange in memory: fakes of its two sides and its audit, on a fake clock."""

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from sidecar.audit.request_info import parse_request
from sidecar.http.requests import Request
from sidecar.http.responses import ResponseHead
from sidecar.proxy.exchange import TRANSITIONS, Exchange, OpenExchanges
from sidecar.proxy.interfaces import Input, PreparedRequest
from tests.rig.server import FLUNDERS


def head(code=200, **headers):
    names = [name.replace("_", "-").encode() for name in headers]
    return ResponseHead(code, names, [value.encode() for value in headers.values()], False)


class Part:
    """Notes each call in the scene, whose `failing_call` is the number or name of one that raises."""

    def __init__(self, scene):
        self.scene = scene

    def note(self, name):
        self.scene.calls.append(name)
        if self.scene.failing_call in (len(self.scene.calls), name):
            raise RuntimeError(name)


class FakeCaller(Part):
    blocked = gone = finished = aborted = False
    has_window = True
    code, body, window = None, b"", None

    def read_body(self):
        self.note("caller.read_body")
        return self.scene.request.take_body()

    def send_interim(self, head):
        self.note("caller.send_interim")

    def send(self, head, body, last):
        self.note("caller.send")
        assert not self.finished
        assert (head is None) == (self.code is not None), "one head, and it comes first"
        self.code, self.body, self.finished = head.code if head else self.code, self.body + body, last

    def widen(self, size):
        self.note("caller.widen")
        self.window = size

    def release_when_sent(self, slot):
        slot.release()

    def abort(self):
        self.note("caller.abort")
        self.aborted = True
        self.scene.give(Input.CALLER_LEFT)


class FakeServer(Part):
    blocked = response_complete = paused = released = ended = False
    response, received, unread, window = None, b"", b"", None

    def send_body(self, body, last):
        self.note("server.send_body")
        self.received, self.ended = self.received + body, last

    def read_interim(self):
        self.note("server.read_interim")
        return [head(100)]

    def read_body(self):
        self.note("server.read_body")
        body, self.unread = self.unread, b""
        return body

    def set_paused(self, paused):
        self.note("server.set_paused")
        self.paused = paused

    def widen(self, size):
        self.note("server.widen")
        self.window = size

    def release(self):
        self.released = True
        self.note("server.release")


class FakeAudit(Part):
    """Its last event is stored only when the scene gives RECORDED."""

    has_memory, panicked = True, False
    request, response, code, ending = b"", b"", None, None

    def add_request_body(self, piece, flow):
        self.note("audit.add_request_body")
        self.request += piece
        return self.has_memory

    def mark_never_sent(self):
        self.note("audit.mark_never_sent")

    def begin_response(self, head):
        self.note("audit.begin_response")
        self.code = head.code

    def add_response_body(self, piece, flow):
        self.note("audit.add_response_body")
        self.response += piece
        return self.has_memory

    def end(self, request_whole, response_whole, incomplete, done):
        self.note("audit.end")
        assert self.ending is None
        self.ending = request_whole, response_whole, incomplete

    def panic(self):
        self.note("audit.panic")
        self.panicked = self.ending is None


class Scene(Part):
    """One request whose preparation is pending. It is also its own upstream and slot."""

    has_spare_memory = True

    def __init__(self, method="POST", target=FLUNDERS, complete=True, exchanges=None):
        super().__init__(self)
        self.calls, self.failing_call, self.servers, self.slots_held, self.refusal = [], None, [], 0, None
        self.exchanges = OpenExchanges(Clock()) if exchanges is None else exchanges
        self.caller, self.audit = FakeCaller(self), FakeAudit(self)
        self.request = Request(method.encode(), target.encode(), [], [])
        self.request.pieces, self.request.complete = [b"sent"] * (method != "GET"), complete
        self.prepared = PreparedRequest(parse_request(method, target), method != "GET", None)
        self.prepared.audit, self.prepared.upstream, self.prepared.slot = self.audit, self, self
        self.exchange, self.preparation = Exchange(self.exchanges, self.caller, self.request), Deferred()
        self.exchange.start(lambda request: self.preparation)

    @property
    def server(self):
        return self.servers[-1]

    def open(self, handler, request, retry):
        self.note("upstream.open")
        if not self.refusal:
            self.servers.append(FakeServer(self))
        return self.refusal or self.server

    def release(self):
        self.slots_held -= 1

    def try_add_buffer(self, size):
        return self.has_spare_memory

    def give(self, *inputs):
        """Does to the fakes what their real counterparts do before they report each input."""
        for each in inputs:
            before = self.exchange.state
            self._give(each)
            if self.exchange.state is not before and self.failing_call is None and not self.audit.panicked:
                assert self.exchange.state in TRANSITIONS[before][each].leads_to
        return self

    def _give(self, input):
        if input is Input.PREPARED and not self.preparation.called:
            self.slots_held += 1
            self.preparation.callback(self.prepared)
            return
        if input is Input.CALLER_LEFT:
            self.caller.gone, self.caller.blocked = True, False
        elif input is Input.SERVER_SENT and self.servers and self.server.response is None:
            self.server.response = head()
        elif input is Input.SERVER_RETRY and self.servers and self.exchange.state.name == "FORWARDING":
            self.server.released = True
        self.exchange.handle(input)

    def answer(self, body=b"", response=None, complete=False):
        server = self.server
        server.response, server.unread, server.response_complete = server.response or response, body, complete
        return self.give(Input.SERVER_SENT)

    def upload(self, body, complete=False):
        self.request.pieces.append(body)
        self.request.complete = complete
        return self.give(Input.CALLER_SENT)

    def wait(self, seconds):
        self.exchanges.clock.pump([1] * seconds)
        return self
