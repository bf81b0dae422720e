"""What the docs say of the project as a whole."""

import ast
import re
from pathlib import Path

import pytest

from tests.flag_reference import reference

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")])

# From the bottom up, as in docs/architecture.md. Modules that are not named lie below all of these.
LAYERS = [
    {"audit"},
    {"identity"},
    {"bodies", "sinks"},
    {"recording"},
    {"proxy"},
    {"admin"},
    {"serve", "demo", "install", "logs"},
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


def test_imports_run_one_way():
    layer = {package: height for height, packages in enumerate(LAYERS) for package in packages}
    for source in ROOT.glob("sidecar/**/*.py"):
        importer = source.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sidecar"):
                for name in node.names:
                    imported = f"{node.module}.{name.name}".split(".")[1]
                    if imported != importer and imported in layer:
                        assert layer[imported] < layer.get(importer, -1), f"{source} imports {imported}"
