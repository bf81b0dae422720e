"""What `check` reports."""

from dataclasses import dataclass
from enum import Enum

from sidecar.support.errors import ConfigError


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


def ok(fact: str) -> Finding:
    return Finding(Severity.OK, fact)


def warning(fact: str, remedy: str) -> Finding:
    return Finding(Severity.WARNING, fact, remedy)


def unknown(fact: str, remedy: str) -> Finding:
    return Finding(Severity.UNKNOWN, fact, remedy)


def failed(fact: str, remedy: str) -> Finding:
    return Finding(Severity.FAILED, fact, remedy)


def refused(error: ConfigError) -> Finding:
    """One of `overlay`'s refusals, which give their remedy after a semicolon."""
    fact, _, remedy = str(error).partition("; ")
    return failed(fact, remedy or "see docs/install.md")
