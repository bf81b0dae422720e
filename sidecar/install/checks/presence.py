"""Whether the server has the sidecar or could have it, and whether the cluster would take that pod."""

from collections.abc import Iterator

from sidecar.install.checks.findings import Finding, failed, ok, refused, warning
from sidecar.install.checks.live import Installation
from sidecar.install.checks.prerequisites import release_of
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.planner import make_plan
from sidecar.kube.client import ApiError
from sidecar.support.errors import ConfigError


def presence(installation: Installation, expected: bool) -> Iterator[Finding]:
    server, policy = installation.server, installation.admission_policy
    if installation.policy_lags:
        yield failed("new pods still get an admission policy that was changed or deleted", "give --wait")
    if installation.sidecar:
        yield ok(f"installed in front of {server}" + (f" by the admission policy {policy}" if policy else ""))
        return
    if policy:
        yield failed(
            f"the admission policy {policy} does not patch the pods of {server.workload}, which start "
            "without the sidecar",
            "write it again with `audit-sidecar overlay`, apply it and restart the pods",
        )
    elif expected:
        yield failed(f"{server} has no sidecar", "install it as docs/install.md shows")
    try:
        plan = _plan(installation)
    except ConfigError as error:
        yield refused(error)
        return
    manager = server.workload.manager
    way = f" by --format=admission-policy, since {manager} manages it" if manager else ""
    yield ok(f"can be installed in front of {server}{way}")
    if server.pod.host_network and not plan.sealed:
        yield warning(
            "with hostNetwork, a token holder on the node could call the server unaudited",
            "turn hostNetwork off, or accept that with `overlay --allow-host-network`",
        )


def admission(installation: Installation) -> Iterator[Finding]:
    """A dry run meets the LimitRanges, quotas and admission policies that the next pod will."""
    try:
        edits = [] if installation.sidecar else _plan(installation).edits
        installation.dry_run_pod(edits)
    except ConfigError:
        return  # `presence` has said why there is no such pod
    except ApiError as error:
        if 'cannot create resource "pods"' in str(error):
            yield warning(
                "the pod with the sidecar was not tried against quotas and admission",
                f"run this as someone who may create pods in {installation.namespace}",
            )
        elif installation.sidecar and "exceeded quota" in str(error):
            yield warning(
                f"the quota has no room for the extra pod of a rollout: {str(error).partition(': ')[2]}",
                "raise it, or let old pods end first",
            )
        elif 400 <= error.code < 500:
            yield failed(
                f"the cluster refuses the pod with the sidecar: {str(error).partition(': ')[2]}",
                "change that rule, or meet it with `overlay --patch-file`",
            )
        else:
            raise
    else:
        yield ok("the cluster admits the pod with the sidecar")


def _plan(installation: Installation) -> Plan:
    # The operator's image is unknown. The server's own passes any rule about registries.
    major, minor, _ = release_of(installation.client.get("/version")["gitVersion"])
    choices = Choices(
        image=installation.server.container.image, kubernetes_version=(major, minor), allow_host_network=True
    )
    return make_plan(installation.server, choices)
