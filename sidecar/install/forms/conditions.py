"""What a plan assumes of its pod, as the match conditions of an admission policy.

A pod that fails one starts unpatched. `expectations.py` says the same things to kustomize.
"""

import re
from collections.abc import Iterator

from sidecar.install import inheritance, layout, mesh, sizing, trust_flags
from sidecar.install.command_line import last
from sidecar.install.edits import Append, Remove, value_at
from sidecar.install.forms.cel import field, literal
from sidecar.install.forms.expectations import BEFORE_UID_HEADERS
from sidecar.install.plan import LOW_PORT_SYSCTL, Plan
from sidecar.install.server import SHELL

_ALL_CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"


def conditions(plan: Plan) -> dict[str, str]:
    """CEL expressions by name."""
    server = plan.server
    container = f"object.spec.containers[{server.index}]"
    named = {
        "is-the-server": [
            f"{field((*server.path, 'name'))}.orValue('') == {literal(server.container.name)}",
            f"object.spec.?serviceAccountName.orValue('default') == {literal(server.pod.account)}",
        ],
        "has-no-sidecar": [
            f"!{_ALL_CONTAINERS}.exists(c, c.name == '{layout.SIDECAR}')",
            f"!object.spec.?volumes.orValue([]).exists(v, v.name.startsWith('{layout.SIDECAR}-'))",
        ],
        "same-trust-flags": _flags(plan, container),
        "same-variables": _environment(plan, container),
        "same-files": _files(plan, container),
        "same-ports": _ports(plan, container),
        "same-pod-settings": _pod(plan, container),
    }
    return {name: " &&\n".join(terms) for name, terms in named.items()}


def _flags(plan: Plan, container: str) -> Iterator[str]:
    """The words that could bear on trust are exactly what they were, with the value that follows a flag."""
    own = plan.server.container
    # Each word follows a NUL, which none can hold.
    flag = rf"--(?:{plan.handover.watched_flags})[^=\x00]*(?:=[^\x00]*|\x00[^-\x00][^\x00]*)?"
    pattern = rf"\x00(?:{flag}|\$\(|--\x00)"
    text = "".join(f"\0{word}" for word in [*own.command, *own.args, ""])
    known = [match[0] for match in re.finditer(pattern, text)]
    yield f"([''] + {_words(container)} + ['']).join('\\x00').findAll({literal(pattern)}) == {literal(known)}"
    yield f"!{container}.?command.orValue([]).exists(word, word.matches({literal(SHELL)}))"
    if own.command or own.args:  # or else our args would replace the image's
        yield f"size({_words(container)}) > 0"
    for edit in plan.edits:
        if isinstance(edit, Remove) and isinstance(edit.value, str):
            yield f"{field(edit.path)}.orValue('') == {literal(edit.value)}"


def _environment(plan: Plan, container: str) -> Iterator[str]:
    own = plan.server.container
    pattern = "|".join(
        [f"^{inheritance.WATCHED_VARIABLES}", *(f"^{re.escape(v.name)}$" for v in plan.handover.env)]
    )
    known = [f"{v.name}={v.value}" for v in own.env if re.match(pattern, v.name)]
    yield (
        f"{container}.?env.orValue([]).filter(v, v.name.matches({literal(pattern)}))"
        f".map(v, v.name + '=' + v.?value.orValue('')) == {literal(known)}"
    )
    sources = [
        value_at(source, ("configMapRef", "name")) or value_at(source, ("secretRef", "name"))
        for source in own.env_from
    ]
    yield (
        f"{container}.?envFrom.orValue([]).map(s, s.?configMapRef.or(s.?secretRef).value().name)"
        f" == {literal(sources)}"
    )


def _files(plan: Plan, container: str) -> Iterator[str]:
    mounts, volumes = f"{container}.?volumeMounts.orValue([])", "object.spec.?volumes.orValue([])"
    for mount in plan.handover.mounts:
        name = literal(mount.name)
        yield (
            f"{mounts}.exists(m, m.name == {name} && m.mountPath == {literal(mount.mount_path)}"
            f" && m.?subPath.orValue('') == {literal(mount.sub_path)})"
        )
        for kind in filter(str.isalpha, sorted(plan.server.pod.volume(mount.name).keys() - {"name"})):
            yield f"{volumes}.exists(v, v.name == {name} && has(v.{kind}))"
    if plan.handover.self_signed:  # a certificate that appears there is one that the aggregator may verify
        folder = literal(f"(^|/){re.escape(trust_flags.cert_dir(plan.server))}/?$")
        secret = f"{volumes}.exists(v, v.name == m.name && (has(v.secret) || has(v.projected)))"
        yield f"!{mounts}.exists(m, m.mountPath.matches({folder}) && {secret})"
    # By now kube-apiserver has added its own mount, unless the pod has one.
    by_hand = literal(f"^{inheritance.SERVICE_ACCOUNT_MOUNT}$")
    yield (
        f"size({mounts}.filter(m, m.mountPath.matches({by_hand}) && !m.name.startsWith('kube-api-access-')))"
        f" == {len(inheritance.cluster_mounts(plan.server))}"
    )
    automount = literal(plan.server.pod.automount_service_account_token)
    yield f"object.spec.?automountServiceAccountToken.orValue(true) == {automount}"


def _ports(plan: Plan, container: str) -> Iterator[str]:
    server, added = plan.server, plan.handover.added_ports
    mention = literal(rf"\b({'|'.join(map(str, added))})\b")
    yield f"!{_ALL_CONTAINERS}.exists(c, {_words('c')}.exists(word, word.matches({mention})))"
    in_variable = f"c.?env.orValue([]).exists(v, v.?value.orValue('').matches({mention}))"
    yield f"!{_ALL_CONTAINERS}.exists(c, {in_variable})"
    yield f"!{_ALL_CONTAINERS}.exists(c, c.?ports.orValue([]).exists(p, p.containerPort in {literal(added)}))"
    # Without the flag, only the declared ports would show that the program's default has changed.
    if not last(server.flags, "secure-port"):
        declared = literal([port.container_port for port in server.container.ports])
        yield f"{container}.?ports.orValue([]).map(p, p.containerPort) == {declared}"
    yield f"object.spec.?hostNetwork.orValue(false) == {literal(server.pod.host_network)}"
    for kind, probe in server.container.probes.items():
        yield f"{container}.?{kind}.?tcpSocket.hasValue() == {literal('tcpSocket' in probe)}"


def _pod(plan: Plan, container: str) -> Iterator[str]:
    if plan.handover.public_port < 1024:
        added = any(isinstance(edit, Append) and edit.path[-1] == "sysctls" for edit in plan.edits)
        sysctls = "object.spec.?securityContext.?sysctls.orValue([])"
        yield f"{sysctls}.exists(s, s.name == '{LOW_PORT_SYSCTL}') == {literal(not added)}"
    if not sizing.limits_disk(plan.server.pod):
        yield f"!{_ALL_CONTAINERS}.exists(c, c.?resources.?limits[?'ephemeral-storage'].hasValue())"
    if plan.handover.uid_header:
        yield f"!{container}.?image.orValue('').matches({literal(BEFORE_UID_HEADERS)})"
    if exemption := mesh.exemption(plan.server):
        yield f"{_mark(exemption[0])} == '{exemption[1]}'"
    else:
        yield f"{_mark(mesh.INJECT)} != 'true' && {_mark(mesh.REVISION)} == ''"
    yield "!object.spec.containers.exists(c, c.name == 'istio-proxy')"


def _words(container: str) -> str:
    return f"({container}.?command.orValue([]) + {container}.?args.orValue([]))"


def _mark(key: str) -> str:
    """The value of the pod's label or annotation."""
    return f"{field(('metadata', 'labels', key))}.or({field(('metadata', 'annotations', key))}).orValue('')"
