"""Regular expressions that repeat a group possessively, as `(?:a|bc)*+` does.

Before 3.11.5, Python goes on from the wrong place when the last try at such a group fails halfway (CPython
issue 106052), and Debian 12 has 3.11.2. Trying one more alternative, which never matches, puts it back.
"""

import re
from typing import Any, Final, overload

# Group 1 is the end of such a group. Escapes and classes are matched only to pass over them.
_GROUP_END: Final = re.compile(r"\\.|\[(?:\\.|[^\]\\])+\]|(\))(?=(?:[*+?]|\{[\d,]+\})\+)", re.DOTALL)


@overload
def compile_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]: ...
@overload
def compile_pattern(pattern: bytes, flags: int = 0) -> re.Pattern[bytes]: ...
def compile_pattern(pattern: str | bytes, flags: int = 0) -> re.Pattern[Any]:
    """As `re.compile`."""
    if isinstance(pattern, bytes):
        return re.compile(_mended(pattern.decode("latin-1")).encode("latin-1"), flags)
    return re.compile(_mended(pattern), flags)


def _mended(pattern: str) -> str:
    return _GROUP_END.sub(lambda found: "|(?!))" if found[1] else found[0], pattern)
