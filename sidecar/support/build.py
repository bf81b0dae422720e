"""Which release this is, and how it was built. importlib.metadata would cost every sidecar half a MiB."""

import sys

VERSION = "0.3.0"
PYTHON_VERSION = sys.version.split()[0]


def is_compiled() -> bool:
    return not str(sys.modules[__name__].__file__).endswith(".py")
