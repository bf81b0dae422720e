"""Writes the flag reference from the parser: `python -m tests.tools.flag_reference > docs/flags.md`."""

import argparse
from itertools import groupby

from sidecar.cli.main import COMMANDS, build_parser

HEADER = """# Flags

Generated from the parser by `python -m tests.tools.flag_reference > docs/flags.md`. Flags are written as for
Kubernetes' own programs: `--flag=value` or `--flag value`, `--flag` or `--flag=false` for a `[BOOL]`,
comma lists that add up when repeated, and durations such as `1m30s`.
"""


def reference():
    explained_by = {}
    return "\n".join([HEADER, *(part for command in COMMANDS for part in _parts(command, explained_by))])


def _parts(command, explained_by):
    """`explained_by` names the first command that had each flag and help text, so that none is repeated."""
    [commands] = build_parser(command)._subparsers._group_actions
    parser = commands.choices[command]
    yield f"## {command}\n\n{_capitalized(parser.description)}.\n"
    yield from _table(_flags(parser._positionals._group_actions + parser._optionals._group_actions))
    for group in parser._action_groups[2:]:
        flags = _flags(group._group_actions)
        owners = [explained_by.setdefault(flag, command) for flag in flags]
        yield f"### {_capitalized(group.title)}\n"
        for owner in sorted(set(owners) - {command}):
            names = [
                name.split()[0].rstrip(",`") + "`"
                for (name, _), of in zip(flags, owners, strict=True)
                if of == owner
            ]
            which = "All of these" if len(names) == len(flags) else ", ".join(names)
            yield f"{which}: as for [`{owner}`](#{owner}).\n"
        if own := [flag for flag, owner in zip(flags, owners, strict=True) if owner == command]:
            if group.description:
                yield f"{group.description}\n"
            yield from _table(own)
    if parser.epilog:
        yield f"{parser.epilog}\n"


def _capitalized(text):
    return text[0].upper() + text[1:]


def _flags(actions):
    """The spellings and the meaning of each, in Markdown."""
    formatter = argparse.HelpFormatter("")
    flags = []
    for action in actions:
        if action.dest == "help" or action.help == argparse.SUPPRESS:
            continue
        # Python before 3.13 repeats the value after each spelling.
        *others, last = formatter._format_action_invocation(action).split(", ")
        spellings = ", ".join(f"`{each}`" for each in [*(other.split()[0] for other in others), last])
        required = " (required)" if action.required and action.option_strings else ""
        flags.append((spellings, formatter._expand_help(action).replace("*", r"\*") + required))
    return flags


def _table(flags):
    """Neighbours with the same meaning share a row."""
    rows = [
        (", ".join(spellings for spellings, _ in alike), meaning)
        for meaning, alike in groupby(flags, key=lambda flag: flag[1])
    ]
    if rows:
        lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
        yield "\n".join(["| Flag | Meaning |", "|---|---|", *lines, ""])


if __name__ == "__main__":
    print(reference(), end="")
