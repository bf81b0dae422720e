"""The builds: what a wheel holds, what mypyc may compile, and that .ci/compiled-test really tests that."""

import os
import subprocess
import sys
import zipfile
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from mypyc.build import include_dir

from hatch_build import compiled_sources, mend_slices

ROOT = Path(__file__).parent.parent
BUILD = os.environ.get("SIDECAR_BUILD", "interpreted")


def modules_to_compile():
    return [import_module(".".join(source.with_suffix("").parts)) for source in compiled_sources(ROOT)]


def test_no_module_that_is_compiled_defines_a_struct():
    """mypyc would drop its options, such as `rename` and `frozen`. Move it to a model.py or *_model.py."""
    structs = [
        f"{module.__name__}.{name}"
        for module in modules_to_compile()
        for name, value in vars(module).items()
        if isinstance(value, msgspec.StructMeta) and value.__module__ == module.__name__
    ]
    assert structs == []


def test_the_tests_import_the_build_that_was_asked_for():
    extensions = {module.__file__.endswith(tuple(EXTENSION_SUFFIXES)) for module in modules_to_compile()}
    assert extensions == {BUILD == "compiled"}


def test_a_child_process_runs_the_same_build_and_says_which():
    said = subprocess.check_output([sys.executable, "-m", "sidecar", "--version"], cwd=ROOT, text=True)
    assert said.startswith(f"audit-sidecar {version('audit-sidecar')} ({BUILD}, Python 3.")


def test_the_sidecar_loads_nothing_of_the_log_tools():
    code = "import sys, sidecar.cli.serve, sidecar.backends.webhook.setup; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "sidecar.proxy.exchange" in modules
    log_tools = ("sidecar.history", "sidecar.trail", "sidecar.compiled_log_tools")
    assert [module for module in modules if module.startswith(log_tools)] == []


def test_the_patch_to_mypyc_applies_or_stops_the_build():
    mended = mend_slices(Path(include_dir(), "bytes_ops.c").read_text())
    with pytest.raises(RuntimeError, match="does not apply"):
        mend_slices(mended)


def test_a_wheel_from_the_sdist_has_the_collectors_manifests(tmp_path, monkeypatch):
    monkeypatch.delenv("HATCH_BUILD_HOOKS_ENABLE", raising=False)
    [sdist] = SdistBuilder(str(ROOT)).build(directory=str(tmp_path))
    subprocess.run(["tar", "-xf", sdist], cwd=tmp_path, check=True)
    [wheel] = WheelBuilder(sdist.removesuffix(".tar.gz")).build(
        directory=str(tmp_path), versions=["standard"]
    )
    packaged = zipfile.Path(wheel, "sidecar/install/templates/collector/")
    assert {file.name: file.read_bytes() for file in packaged.iterdir()} == {
        file.name: file.read_bytes() for file in (ROOT / "kustomize" / "collector").iterdir()
    }
