"""What the forms share: the objects that they add, and the folders that hold their YAML."""

from pathlib import Path

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.install.model import Json
from sidecar.install.plan.network_policy import opening_policy
from sidecar.install.plan.plan import Plan
from sidecar.support.errors import ConfigError

NOTICE = "Written by `audit-sidecar overlay`, which overwrites this file."


def generated(comment: str, *documents: object) -> str:
    """The text of a file that `write_folder` may overwrite."""
    return commented(f"{comment}\n{NOTICE}", *documents)


def commented(comment: str, *documents: object) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in comment.split("\n")) + dump_yaml(*documents)


def new_objects(plan: Plan, standalone: bool = False) -> list[Json]:
    """The server's own, but for its ConfigMaps. For `standalone`, see `opening_policy`."""
    return [plan.placed(each) for each in [*plan.resources, *opening_policy(plan, standalone)]]


def config_map_generators(plan: Plan, namespace: str) -> list[Json]:
    return [
        # With no hash in the name, an edit reaches the running sidecar and restarts nothing.
        {
            "name": layout.config_map_name(plan.server.name, config),
            **({"namespace": namespace} if namespace else {}),
            "files": [f"{config}.yaml"],
            "options": {"disableNameSuffixHash": True},
        }
        for config in layout.CONFIGS
    ]


def write_folder(plan: Plan, folder: Path, files: dict[str, str], next_step: str) -> list[str]:
    """Returns what to tell the operator. Their own rules are replaced only by rules that they gave anew."""
    for name, text in files.items():
        path = folder / name
        if NOTICE in text and path.exists() and NOTICE.encode() not in path.read_bytes():
            raise ConfigError(f"{path} was not written by this command; give --output a folder of its own")
    rules = {
        f"{name}.yaml": text
        for name, text in plan.rules.items()
        if name in plan.choices.rules or not (folder / f"{name}.yaml").exists()
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (rules | files).items():
        (folder / name).write_text(text, encoding="utf-8")
    return [f"Wrote {folder} for {plan.server}.", *plan.notes, next_step]
