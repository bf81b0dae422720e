"""The sidecar's probes, and those of the server that would stop telling the truth."""

from collections.abc import Iterator

from sidecar.install import layout
from sidecar.install.model import Json, value_at
from sidecar.install.plan.edits import Edit, Put, Remove
from sidecar.install.plan.handover import Handover
from sidecar.install.plan.preconditions import Precondition, unchanged
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_TIMEOUT = 5


def of_sidecar(admin_port: int) -> Json:
    def admin(path: str) -> Json:
        return {"httpGet": {"path": path, "port": layout.ADMIN_PORT_NAME}}

    ready = {"exec": {"command": ["audit-sidecar", "ready", f"--admin-port={admin_port}"]}}
    return {
        "startupProbe": ready | {"timeoutSeconds": 30, "periodSeconds": 1, "failureThreshold": 5},
        # The spool outlives a restart, so the API need not stay down while the sidecar tries to empty it.
        "livenessProbe": admin("/livez") | {"timeoutSeconds": _TIMEOUT, "terminationGracePeriodSeconds": 5},
        # Often, because after a restart of the sidecar the API is down until the next probe.
        "readinessProbe": admin("/readyz/server")
        | {"timeoutSeconds": 10, "periodSeconds": 1, "failureThreshold": 3},
    }


def server_edits(server: AggregatedServer, handover: Handover) -> list[Edit]:
    """Turns each tcpSocket probe of the public port, which would test only the sidecar, into a request."""
    edits: list[Edit] = []
    for kind, probe in server.container.probes.items():
        if not is_tcp_probe_of(server, probe, handover.public_port):
            continue
        if not handover.probe_path:
            raise ConfigError(
                f"the {kind} of {server} is a tcpSocket, which would test only the sidecar; "
                "make it an httpGet of a path that the server answers without credentials"
            )
        # An open port never depended on etcd, and restarting the server would not mend that.
        path = f"{handover.probe_path}?exclude=etcd"
        edits += [
            Remove((*server.path, kind, "tcpSocket"), probe["tcpSocket"]),
            Put(
                (*server.path, kind, "httpGet"),
                {"path": path, "port": handover.public_port, "scheme": "HTTPS"},
            ),
        ]
        if probe.get("timeoutSeconds", 1) == 1:
            edits.append(Put((*server.path, kind, "timeoutSeconds"), _TIMEOUT))
    return edits


def preconditions(server: AggregatedServer) -> Iterator[Precondition]:
    for kind in server.container.probes:
        path = (*server.path, kind, "tcpSocket", "port")
        yield unchanged("the server's tcpSocket probes have changed", server.template, path)


def is_tcp_probe_of(server: AggregatedServer, probe: Json, port: int) -> bool:
    probed = value_at(probe, ("tcpSocket", "port"))
    return isinstance(probed, int | str) and server.container.port_number(probed) == port
