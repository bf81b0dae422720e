"""The sidecar's probes, and those of the server that would stop telling the truth."""

from sidecar.install import layout
from sidecar.install.model import PROBES, Json
from sidecar.install.plan.edits import Put, Remove
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import unchanged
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


def replace_tcp_probes(plan: Plan) -> None:
    """Turns each tcpSocket probe of the public port, which would test only the sidecar, into a request."""
    server = plan.server
    for kind in PROBES:
        path = (*server.path, kind, "tcpSocket", "port")
        plan.preconditions.append(
            unchanged("the server's tcpSocket probes have changed", server.template, path)
        )
    # An open port never depended on etcd, and restarting the server would not mend that.
    request = {"path": f"{plan.probe_path}?exclude=etcd", "port": plan.public_port, "scheme": "HTTPS"}
    probes = server.container.tcp_probes(plan.public_port)
    for kind, probe in probes.items():
        if not plan.probe_path:
            raise ConfigError(
                f"the {kind} of {server} is a tcpSocket, which would test only the sidecar; "
                "make it an httpGet of a path that the server answers without credentials"
            )
        plan.edits.append(Remove((*server.path, kind, "tcpSocket"), probe["tcpSocket"]))
        plan.edits.append(Put((*server.path, kind, "httpGet"), request))
        if probe.get("timeoutSeconds", 1) == 1:
            plan.edits.append(Put((*server.path, kind, "timeoutSeconds"), _TIMEOUT))
    if probes:
        plan.notes.append(
            "The server's tcpSocket probes become requests, because they would test only the sidecar."
        )
