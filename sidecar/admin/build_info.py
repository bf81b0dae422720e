"""The metric that says which build is running."""

import platform
from importlib.metadata import version

from prometheus_client import Gauge

from sidecar.support import metrics

_BUILD_INFO = Gauge(
    "audit_sidecar_build_info", "Always 1. Its labels describe the build.", ["version", "python", "compiled"]
)


def export_build_info() -> None:
    compiled = not str(metrics.__file__).endswith(".py")
    _BUILD_INFO.labels(version("audit-sidecar"), platform.python_version(), str(compiled).lower()).set(1)
