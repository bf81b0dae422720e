import re
from pathlib import Path

import pytest

from sidecar import cli

PAGE = (Path(__file__).parents[2] / "docs" / "reading-logs.md").read_text()


@pytest.mark.parametrize("command", ["show", "join", "budget"])
def test_the_page_names_every_flag(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help", "--output"}
    assert flags
    assert flags <= set(re.findall(r"--[a-z-]+", PAGE))


@pytest.mark.parametrize("example", re.findall(r"(?:^\$|\|) audit-sidecar ([^>\n]*)", PAGE, re.MULTILINE))
def test_every_example_parses(example):
    arguments = example.split()
    assert cli.build_parser(arguments[0]).parse_args(arguments).run
