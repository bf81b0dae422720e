"""What the docs say of the project as a whole."""

import ast
import re
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions, version
from itertools import takewhile
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.tools.flag_reference import reference

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")])
SOURCES = sorted(ROOT.glob("sidecar/**/*.py"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# From the bottom up, as in docs/architecture.md. The programs share a layer, so none imports another.
LAYERS = [
    {"support"},
    {"gocompat"},
    {"config"},
    {"audit", "net", "tls"},
    {"kube", "codec", "http"},
    {"authn", "redaction", "backends"},
    {"admin", "trail"},
    {"proxy", "recording", "collector", "install", "history", "demo"},
    {"cli"},
    {"__init__", "__main__"},
]


def test_the_flag_reference_is_current():
    assert (ROOT / "docs/flags.md").read_text() == reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_file_that_the_architecture_names_exists():
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert names
    assert [name for name in names if not any(source.match(name) for source in SOURCES)] == []


def imported_modules(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", sorted(set().union(*LAYERS)))
def test_a_package_imports_only_from_those_below_it(package):
    below = set().union(*takewhile(lambda layer: package not in layer, LAYERS))
    sources = [*ROOT.glob(f"sidecar/{package}/**/*.py"), *ROOT.glob(f"sidecar/{package}.py")]
    assert sources
    if package == "proxy":  # the two halves of the sidecar
        below.add("recording")
    assert [
        f"{source.relative_to(ROOT)} imports {module}"
        for source in sources
        for module in imported_modules(source)
        if module.startswith("sidecar.") and module.split(".")[1] not in {package, *below}
    ] == []


def test_every_module_is_in_a_layer():
    tops = {source.relative_to(ROOT / "sidecar").parts[0] for source in ROOT.glob("sidecar/**/*.py")}
    assert {top.removesuffix(".py") for top in tops} == set().union(*LAYERS)


def test_every_package_that_is_imported_is_declared():
    declared = {canonicalize_name(Requirement(each).name) for each in PROJECT["dependencies"]}
    imported = {module.partition(".")[0] for source in SOURCES for module in imported_modules(source)}
    providers = packages_distributions()
    assert [
        package
        for package in imported - {"sidecar", *sys.stdlib_module_names}
        if declared.isdisjoint(map(canonicalize_name, providers[package]))
    ] == []


def test_no_public_class_name_is_defined_twice():
    names = Counter(
        name for each in SOURCES for name in re.findall(r"(?m)^class ([A-Z]\w*)", each.read_text())
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_helm_plugin_and_every_tag_of_the_image_have_the_projects_version():
    assert yaml.safe_load((ROOT / "helm/plugin.yaml").read_text())["version"] == version("audit-sidecar")
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("kustomize/*/*.yaml")]
    texts = [file.read_text() for file in [*files, *ROOT.glob("manifests/**/*.yaml")]]
    tag = re.compile(r"(?:newTag: |(?:YOUR-IMAGE|audit-sidecar):)v?(\d+\.\d+\.\d+)")
    assert {found for text in texts for found in tag.findall(text)} == {version("audit-sidecar")}
