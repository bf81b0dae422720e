"""A collector's store in this process, with a clock that the test moves, and chained lines to give it."""

import base64
import hashlib
import math
import time
import uuid
from datetime import UTC, datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sidecar.audit.annotations import CONTINUES, EVENT_ID, OWN_EVENT, POD, PUBLIC_KEY
from sidecar.audit.chain import NO_DIGEST, with_link, with_seal_and_link
from sidecar.audit.event import ResponseStatus, User
from sidecar.audit.event_line import encode_line
from sidecar.audit.key import AuditKey
from sidecar.collector.store import Store
from sidecar.trail.blocks import unpacked
from sidecar.trail.digests import Sender
from sidecar.trail.folder import LocalFolder
from sidecar.trail.formats.event import exact_entry
from sidecar.trail.verdict import TrailScope
from sidecar.trail.verify_store import verify_store
from tests.rig.sinks import event

HOUR, DAY = 3600, 86400
SENDER = Sender("system:serviceaccount:shop:server")


class Claim:
    """A store that began `age` seconds ago, since `verify` refuses digests from the future."""

    def __init__(self, directory, capacity=64 << 20, age=30 * DAY, **options):
        self.folder, self.key_dir = directory / "log", directory / "pki"
        self.now = float(int(time.time()) - age)
        self.capacity, self.options = capacity, {"longest_pause": math.inf} | options
        self.start()

    def start(self):
        """Without `store.close()` first, this is a start after a kill."""
        self.store = Store(
            self.folder / "audit.log",
            self.key_dir,
            capacity=lambda: self.capacity,
            clock=lambda: self.now,
            **self.options,
        )
        return self

    def post(self, *lines, sender=SENDER):
        self.store.append([exact_entry(line) for line in lines], sender)
        return self

    def wait(self, seconds=2):
        self.now += seconds
        self.store.tick()
        self.store.tick()  # which writes the draft that the first has made
        return self

    def verify(self, anchor=None, folder=None, **scope):
        return verify_store(LocalFolder(folder or self.folder), TrailScope(**scope), anchor)

    def files(self, pattern="*.zst"):
        return sorted(self.folder.glob(pattern))

    def lines(self, pattern="*.zst"):
        """Those of the closed files, and then of the open one."""
        text = b"".join(piece for path in self.files(pattern) for piece in unpacked([path.read_bytes()]))
        return (text + (self.folder / "audit.log").read_bytes()).splitlines(keepends=True)


class ChainedPod:
    """Makes the lines that a sidecar would send, at the time on the claim's clock."""

    def __init__(self, claim, name="shop/server-1", names_key=True):
        self._claim, self.name, self._names_key = claim, name, names_key
        self.key = AuditKey(Ed25519PrivateKey.generate())
        self._chain = f"{uuid.uuid4().hex[:16]}-webhook"
        self._run, self._number, self._previous = 0, 1, NO_DIGEST

    @property
    def link(self):
        """That of the next line."""
        return f"1:{self._chain}:{self._run}:{self._number}:{self._previous}"

    def start(self):
        continues = {CONTINUES: self.link} if self._run else {}
        self._run, self._number, self._previous = self._run + 1, 1, NO_DIGEST
        return self.own("start", continues)

    def own(self, kind, annotations=None, message=""):
        annotations = {OWN_EVENT: kind, **(annotations or {})}
        if self._names_key:
            annotations[PUBLIC_KEY] = base64.b64encode(self.key.public_key.public_bytes_raw()).decode()
        status = ResponseStatus(metadata={}, message=message, code=200)
        line = self._line("system:audit-sidecar", annotations, verb=kind, response_status=status)
        return self._advance(with_seal_and_link(line, self.link.encode(), self.key))

    def request(self, user="ana", code=201, **fields):
        line = self._line(user, {}, response_status=ResponseStatus(metadata={}, code=code), **fields)
        return self._advance(with_link(line, self.link.encode()))

    def requests(self, count, **fields):
        return [self.request(**fields) for _ in range(count)]

    def _line(self, user, annotations, **fields):
        stamp = datetime.fromtimestamp(self._claim.now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        fields = {
            "audit_id": str(uuid.uuid4()),
            "user": User(username=user),
            "request_received_timestamp": stamp,
            "stage_timestamp": stamp,
            "annotations": {EVENT_ID: uuid.uuid4().hex, **annotations, POD: self.name},
        } | fields
        return encode_line(event(0, **fields))

    def _advance(self, line):
        self._number, self._previous = self._number + 1, hashlib.sha256(line).hexdigest()
        return line
