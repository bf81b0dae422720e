"""Polling and ports."""

import random
import selectors
import socket
import time

_handed_out = set()


def wait_until(condition, what="a condition", timeout=30):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


def free_port():
    """A free loopback port below the ephemeral range, so no outgoing connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def readable(files, timeout=None):
    """Those that can be read. Unlike select(), it takes the high descriptors of a long test run."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]
