import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest

from sidecar.cli import main as cli

ROOT = Path(__file__).parents[2]
MANUAL = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))).replace("\\\n", "")
SERVE = ["serve", "--backend-url=https://127.0.0.1:9441", "--pki-dir=a", "--backend-pki-dir=b"]


def status(*arguments):
    with pytest.raises(SystemExit) as ending:
        cli.main(arguments)
    return ending.value.code


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (["--audit-log-maxsiz=3"], "unknown flag --audit-log-maxsiz (did you mean --audit-log-maxsize?)"),
        (["--audit_log_path", "x"], "unknown flag --audit_log_path (did you mean --audit-log-path?)"),
        (["--v=2", "--etcd-servers=x"], "unknown flag --v; unknown flag --etcd-servers"),
        (["--\x1b[2J"], r"unknown flag --\x1b[2J"),
        (["audit.log"], "unexpected argument 'audit.log'"),
        (["--secure-port=65536"], "argument --secure-port: 65536 is not a port"),
    ],
)
def test_a_mistake_is_named_without_the_usage(capsys, mistake, complaint):
    assert status(*SERVE, *mistake) == 2
    assert capsys.readouterr().err == f"audit-sidecar serve: {complaint}\nSee `audit-sidecar serve --help`.\n"


def test_no_arguments_list_the_commands(capsys):
    assert status() == 0
    assert set(cli.COMMANDS) <= set(capsys.readouterr().out.split())


def test_the_version_is_the_projects(capsys):
    assert status("--version") == 0
    assert capsys.readouterr().out.startswith(f"audit-sidecar {version('audit-sidecar')} (")


@pytest.mark.parametrize("example", re.findall(r"(?m)(?:^|^\$ | \| )audit-sidecar ([^>`\n]*)", MANUAL))
def test_every_example_in_the_manual_parses(example):
    arguments = shlex.split(example, comments=True)
    assert cli.build_parser(arguments[0]).parse_args(arguments).run
