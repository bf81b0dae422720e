"""Writing YAML that Go reads as it was meant, and the folders that hold it."""

from collections.abc import Container
from pathlib import Path

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.install.model import Json
from sidecar.install.plan.planner import Plan
from sidecar.support.errors import ConfigError

NOTICE = "Written by `audit-sidecar overlay`, which overwrites this file."


def generated(comment: str, *documents: object) -> str:
    """The text of a file that `write_folder` may overwrite."""
    return commented(f"{comment}\n{NOTICE}", *documents)


def commented(comment: str, *documents: object) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in comment.split("\n")) + dump_yaml(*documents)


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


def write_folder(folder: Path, files: dict[str, str], rules: dict[str, str], given: Container[str]) -> None:
    """Replaces only generated files. Those of `rules` are the operator's, unless `given` anew."""
    try:
        for name, text in files.items():
            path = folder / name
            if NOTICE in text and path.exists() and NOTICE.encode() not in path.read_bytes():
                raise ConfigError(
                    f"{path} was not written by this command; give --output a folder of its own"
                )
        missing = {
            f"{name}.yaml": text
            for name, text in rules.items()
            if name in given or not (folder / f"{name}.yaml").exists()
        }
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (missing | files).items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
