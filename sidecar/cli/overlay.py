"""`audit-sidecar overlay`: plan the patch for an aggregated server, and write it in one of three forms."""

import argparse
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from sidecar.audit.escrow import parse_public_key
from sidecar.cli.shared_flags import from_flags
from sidecar.config.parsing import parse_config
from sidecar.gocompat.flags import FlagSet, matching
from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.install.forms import admission, component, manifests
from sidecar.install.objects import read_objects
from sidecar.install.plan import destination
from sidecar.install.plan.choices import RULE_PARSERS, Choices, read_text
from sidecar.install.plan.patch import read_patch
from sidecar.install.plan.planner import make_plan
from sidecar.install.relay.profiles import ServerProfile
from sidecar.install.server import find_server
from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError

_DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = FlagSet(parser).add
    add(
        "manifests=FILE",
        "the server's workload, Service and APIService: files, folders, or - for standard input "
        "(the default)",
        type=str,
        nargs="*",
    )
    add(
        "--format",
        "a kustomize component, the patched manifests on standard output, or a folder for "
        "`kubectl apply -k` that has kube-apiserver patch the server's pods",
        choices=("component", "manifests", "admission-policy"),
        default="component",
    )
    add(
        "-o --output=DIR",
        "the folder to write; a policy.yaml and redaction.yaml that are there already are kept",
        type=Path,
    )
    add("--image", "the sidecar's image", type=matching(r"\S+", "an image"))
    add(
        "--patch-file=FILE",
        "a strategic merge patch for the pod, applied last; the sidecar's args in it are appended",
        type=Path,
    )
    add(
        "--kubernetes-version=VERSION",
        "the cluster's, which matters for 1.29 and for an admission policy",
        type=_release,
        default="1.36",
    )
    _add_event_flags(parser.add_argument_group("Events"))
    _add_server_flags(parser.add_argument_group("The server"))


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    try:
        text, notes = _overlay(args, _choices(args))
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    sys.stdout.write(text)
    print(*map(printable, notes), sep="\n", file=sys.stderr if text else sys.stdout)
    return 0


def _overlay(args: argparse.Namespace, choices: Choices) -> tuple[str, list[str]]:
    """The patched manifests, unless a folder was written, and what to tell the operator."""
    objects = read_objects(args.manifests or ["-"])
    path = args.relay_profile
    profile = path and parse_config(read_text(path).encode(), str(path), ServerProfile)
    documents, notes = objects.documents, []
    for name in dict.fromkeys(args.workload or [""]):
        server = find_server(objects, name, args.container, args.namespace, profile)
        if args.format == "admission-policy":
            return "", admission.write(make_plan(server, choices), args.output)
        if manager := server.workload.manager:
            raise ConfigError(
                f"{server.workload} is managed by {manager}, which would undo the patch; "
                "use --format=admission-policy"
            )
        plan = make_plan(server, choices)
        if args.format == "component":
            return "", component.write(plan, args.output, bool(args.namespace) or "/" in name)
        documents = manifests.patched(documents, plan)
        notes += [f"Patched {server}.", *plan.notes]
        choices = replace(choices, with_collector=False)
    if choices.image == layout.SIDECAR:
        notes.append(f"Replace the image {layout.SIDECAR} with yours, or give --image.")
    return dump_yaml(*documents), notes


def _check_flags(args: argparse.Namespace) -> None:
    if args.format == "manifests":
        if args.output:
            raise ConfigError("--format=manifests writes to standard output, and takes no --output")
    elif not args.output:
        raise ConfigError(f"--format={args.format} writes a folder; name it with --output")
    elif len(args.workload or []) > 1:
        raise ConfigError("a folder holds one server; run the command once for each --workload")
    if args.format == "admission-policy" and not args.image:
        raise ConfigError("an admission policy needs --image, since kustomize cannot set it later")
    if args.with_collector and not (
        args.destination == "collector" and args.collector.endswith("/audit-collector")
    ):
        raise ConfigError("--with-collector installs NAMESPACE/audit-collector, so events must go there")
    if not args.manifests and sys.stdin.isatty():
        raise ConfigError("name the server's manifests, or pipe them in")


def _choices(args: argparse.Namespace) -> Choices:
    paths = {config: getattr(args, f"audit_{config}_file") for config in layout.CONFIGS}
    return from_flags(
        Choices,
        args,
        image=args.image or Choices.image,
        rules={config: read_text(path, RULE_PARSERS[config]) for config, path in paths.items() if path},
        escrow_key=read_text(key, parse_public_key) if (key := args.audit_escrow_key_file) else "",
        patch=read_patch(args.patch_file) if args.patch_file else {},
    )


def _add_event_flags(group: argparse._ArgumentGroup) -> None:
    add = FlagSet(group).add
    add(
        "--destination",
        f"where events go: webhook reads the Secret {destination.WEBHOOK_SECRET}, and pod keeps only "
        "the log that ends with the pod",
        choices=destination.NAMES,
        default=Choices.destination,
    )
    add(
        "--collector=NAMESPACE/NAME",
        "the collector to send to",
        type=matching(f"{_DNS_LABEL}/{_DNS_LABEL}", "NAMESPACE/NAME"),
        default=Choices.collector,
    )
    add("--with-collector", "also install the collector, which a cluster needs once", action="store_true")
    for config in layout.CONFIGS:
        add(f"--audit-{config}-file=FILE", f"your own {config}.yaml", type=Path)
    add("--audit-escrow-key-file=FILE", "a public key for `serve`'s flag of this name", type=Path)


def _add_server_flags(group: argparse._ArgumentGroup) -> None:
    add = FlagSet(group).add
    add(
        "--workload=[NAMESPACE/]NAME",
        "the server's Deployment, DaemonSet or StatefulSet, if several could be; "
        "with --format=manifests, repeat it for each server",
        action="append",
    )
    add("--container=NAME", "the server's container, if its flags do not show which it is")
    add(
        "--relay-profile=FILE",
        "describes a server without trust flags that overlay does not know; see docs/relay.md",
        type=Path,
    )
    add(
        "-n --namespace",
        "the server's namespace, if the manifests name none or several",
        type=matching(f"({_DNS_LABEL})?", "a namespace"),
        default="",
    )
    switch = partial(add, action="store_true")
    switch(
        "--uid-header",
        "tell the server each user's UID; one built on Kubernetes 1.32 or older would fail to start",
    )
    switch("--openshift", "leave the user and group IDs for OpenShift to assign")
    switch("--unsealed", "let the server go on accepting tokens and client certificates on its inner port")
    switch(
        "--allow-host-network",
        "accept a hostNetwork pod that is not sealed, whose whole node can call the server unaudited",
    )
    for name, meaning in {"inner": "the server's new port", "admin": "the sidecar's admin port"}.items():
        add(f"--{name}-port=PORT", f"{meaning} (default: one that the pod does not mention)", default=0)


def _release(text: str) -> tuple[int, int]:
    if not (found := re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})\b", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 1.34")
    return int(found[1]), int(found[2])
