"""`audit-sidecar overlay`: plan the patch for an aggregated server, and write it in one of three forms."""

import argparse
import sys
from collections.abc import Iterable
from dataclasses import replace

from sidecar.cli import overlay_flags
from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout, rules
from sidecar.install.choices import Choices
from sidecar.install.forms import admission, component, files, manifests
from sidecar.install.objects import Objects, read_objects
from sidecar.install.plan import Plan, make_plan, manager_of
from sidecar.install.relay.profiles import read_profile
from sidecar.install.server import find_server
from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError

add_flags = overlay_flags.add_flags


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    choices = _choices(args)
    objects = read_objects(args.manifests or ["-"])
    first, *others = dict.fromkeys(args.workload or [None])
    plans = [_plan(objects, first, choices, args)]
    plans += [_plan(objects, name, replace(choices, with_collector=False), args) for name in others]
    if args.format == "manifests":
        _print_manifests(objects, plans, args)
    else:
        _write_folder(plans[0], choices, args)
    return 0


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
    return Choices(
        image=args.image or Choices.image,
        destination=args.destination,
        collector=args.collector,
        with_collector=args.with_collector,
        rules={config: rules.read_valid(config, path) for config, path in paths.items() if path},
        release=args.kubernetes_version,
        seal=not args.unsealed,
        allow_host_network=args.allow_host_network,
        uid_header=args.uid_header,
        openshift=args.openshift,
        inner_port=args.inner_port,
        admin_port=args.admin_port,
    )


def _plan(objects: Objects, workload: str | None, choices: Choices, args: argparse.Namespace) -> Plan:
    profile = read_profile(args.relay_profile) if args.relay_profile else None
    server = find_server(objects, workload, args.container, args.namespace, profile)
    if args.format != "admission-policy" and (manager := manager_of(server)):
        raise ConfigError(
            f"{server.workload} is managed by {manager}, which would undo the patch; "
            "use --format=admission-policy"
        )
    return make_plan(server, choices)


def _print_manifests(objects: Objects, plans: list[Plan], args: argparse.Namespace) -> None:
    documents = objects.documents
    for plan in plans:
        documents = manifests.patched(documents, plan)
    sys.stdout.write(dump_yaml(*documents))
    lines = [line for plan in plans for line in [f"Patched {plan.server}.", *plan.notes]]
    if not args.image:
        lines.append(f"Replace the image {layout.SIDECAR} with yours, or give --image.")
    print(_text(lines), file=sys.stderr)


def _write_folder(plan: Plan, choices: Choices, args: argparse.Namespace) -> None:
    server = plan.server
    if args.format == "component":
        namesakes = sum(workload.metadata.name == server.name for workload in server.objects.workloads)
        named = args.namespace or "/" in "".join(args.workload or []) or namesakes > 1
        generated = component.files(plan, pinned=bool(named and server.workload.metadata.namespace))
        image = "" if args.image else f", and under `images:` replace {layout.SIDECAR} with your image"
        next_step = f"List the folder under `components:`{image}."
    else:
        generated = admission.files(plan, args.kubernetes_version)
        workload = f"{server.workload.kind.lower()}/{server.name}"
        next_step = (
            f"Run `kubectl apply -k {args.output}`, `audit-sidecar check --wait=5m APISERVICE`, and then "
            f"`kubectl -n {server.namespace} rollout restart {workload}`."
        )
    given, defaults = (
        {f"{name}.yaml": text for name, text in each.items()} for each in (choices.rules, plan.rules)
    )
    files.write_folder(args.output, generated | given, defaults)
    print(_text([f"Wrote {args.output} for {server}.", *plan.notes, next_step]))


def _text(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
