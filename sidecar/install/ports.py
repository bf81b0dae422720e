"""Choosing the ports that the sidecar adds to a pod."""

import itertools
import re

import msgspec

from sidecar.install import layout
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

# On a node, each server has a block of its own below the range of NodePorts.
_FIRST_NODE_PORT, _NODE_BLOCKS, _BLOCK_SIZE = 11000, 4750, 4


class PortPicker:
    """Hands out ports that nothing in the pod uses. `picked` lists them."""

    def __init__(self, server: AggregatedServer, public_port: int, reserved: set[int]) -> None:
        # Any number in the pod may be a port: not every listener is declared.
        mentioned = re.findall(r"\b[0-9]{1,5}\b", msgspec.json.encode(server.pod).decode())
        self._taken = {public_port, *map(int, mentioned)}
        self._reserved = reserved
        # Servers that share a node have different public ports, so these differ too.
        on_node = _FIRST_NODE_PORT + _BLOCK_SIZE * (public_port % _NODE_BLOCKS)
        self._first = on_node if server.pod.host_network else layout.ADMIN_PORT
        self.picked: list[int] = []

    def pick(self, wanted: int = 0, flag: str = "") -> int:
        """The port `wanted`, which the operator gave with `flag`, or else the first free one."""
        if wanted and (wanted < 1024 or wanted in self._taken):
            raise ConfigError(f"{flag}={wanted}: choose a port from 1024 up that the pod does not use")
        unavailable = self._taken | self._reserved
        port = wanted or next(port for port in itertools.count(self._first) if port not in unavailable)
        self._taken.add(port)
        self.picked.append(port)
        return port
