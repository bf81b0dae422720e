import re
import subprocess
import sys

import pytest

from sidecar.support.patterns import compile_pattern


@pytest.mark.parametrize(
    ("pattern", "text", "matched"),
    [
        (r"(?:ab?c)*+", "aca", "ac"),
        (rb"(?: *#.*\n)*+", b"#a\n  b", b"#a\n"),
        (r"(?:ab?c){1,3}+", "acab", "ac"),
        (r"(a\\)?+\)*+[)*+]+", r"a\))*+|", r"a\))*+"),
    ],
)
def test_a_failed_try_at_a_group_consumes_nothing(pattern, text, matched):
    assert compile_pattern(pattern).match(text)[0] == matched


def test_every_pattern_that_repeats_a_group_possessively_is_mended():
    program = """
import gc, importlib, pathlib, re
for path in pathlib.Path("sidecar").rglob("[!_]*.py"):
    importlib.import_module(".".join(path.with_suffix("").parts))
from sidecar.redaction.formats import FORMATS, spans_of_format
for number in range(len(FORMATS)):
    spans_of_format(number, b"")
print(*(each.pattern for each in gc.get_objects() if isinstance(each, re.Pattern)), sep="\\n")
"""
    patterns = subprocess.check_output([sys.executable, "-c", program], text=True)
    ends = re.findall(r"(.{5})(?<![^\\]\\|.\()\)(?:[*+?]|\{[\d,]+\})\+", patterns)
    assert len(ends) > 30
    assert set(ends) == {"|(?!)"}
