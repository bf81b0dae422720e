"""A steady load of writes to the aggregated API, and what became of each."""

import http.client
import threading
import time
import uuid
from dataclasses import dataclass

from tests.nodes.rig.cluster import DEADLINE
from tests.nodes.rig.servers import WITHOUT_SIDECAR
from tests.rig.server import FLUNDERS, flunder
from tests.rig.waiting import wait_until

_PAUSE = 0.05


@dataclass(frozen=True)
class Write:
    name: str
    ended: float  # by time.time()
    failure: str | None
    audited: bool  # acknowledged by a pod that has the sidecar


def create(client):
    name = f"write-{uuid.uuid4().hex[:12]}"
    try:
        reply = client.request("POST", FLUNDERS, flunder(name))
    except (OSError, http.client.HTTPException) as error:
        return Write(name, time.time(), repr(error), audited=False)
    if reply.status != 201:
        return Write(name, time.time(), f"{reply.status} {reply.body[:300]}", audited=False)
    return Write(name, time.time(), None, audited=WITHOUT_SIDECAR not in reply.headers.values())


class Writes:
    """Creates one Flunder after another as `ana`, for the length of a `with` block."""

    def __init__(self, cluster):
        self.all = []
        self._cluster, self._stop = cluster, threading.Event()
        self._thread = threading.Thread(target=self._write)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    @property
    def audited(self):
        return [write.name for write in self.all if write.audited]

    @property
    def failed(self):
        return [write for write in self.all if write.failure]

    def wait_for_more(self, audited=True):
        """Returns the first of the next ten writes that succeed, with or without the sidecar as asked."""
        start = len(self.all)

        def enough():
            found = [each for each in self.all[start:] if not each.failure and each.audited == audited]
            return len(found) >= 10 and found[0]

        return wait_until(enough, f"writes {'with' if audited else 'without'} the sidecar", DEADLINE)

    def _write(self):
        self._cluster.enter_network()
        with self._cluster.client("ana") as client:
            while not self._stop.wait(_PAUSE):
                self.all.append(create(client))
