"""What `check` reports."""

from dataclasses import dataclass
from enum import Enum
from functools import partial

from sidecar.support.errors import ConfigError

PERMISSIONS = "ask for the permissions in manifests/check-role.yaml"


class Severity(Enum):
    OK = "ok"
    WARNING = "warning"
    UNKNOWN = "unknown"  # the cluster would not say
    FAILED = "FAILED"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    fact: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.fact}. Remedy: {self.remedy}." if self.remedy else self.fact


ok = partial(Finding, Severity.OK)
warning = partial(Finding, Severity.WARNING)
unknown = partial(Finding, Severity.UNKNOWN)
failed = partial(Finding, Severity.FAILED)


def refused(error: ConfigError) -> Finding:
    """One of `overlay`'s refusals, which give their remedy after a semicolon."""
    fact, _, remedy = str(error).partition("; ")
    return failed(fact, remedy or "see docs/install.md")
