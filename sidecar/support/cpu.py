"""A check that the processor has the instructions which hyperscan's wheels use without asking."""

import re
from pathlib import Path

from sidecar.support.errors import ConfigError


def require_sse42(cpuinfo: Path = Path("/proc/cpuinfo")) -> None:
    """Raises ConfigError where hyperscan would die of SIGILL. Only Linux on x86 lists `flags`."""
    try:
        flags = re.search(r"(?m)^flags\s*:(.*)", cpuinfo.read_text())
    except FileNotFoundError:
        return
    if flags and "sse4_2" not in flags[1].split():
        raise ConfigError(
            "this CPU lacks SSE4.2, which the search for secrets needs."
            " In a virtual machine, choose the CPU type `host` or `x86-64-v2`."
        )
