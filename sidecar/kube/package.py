"""Imports a module of the `kubernetes` package without the rest of it.

Its `__init__` files import everything, pydantic and an OAuth library included. That would add 15 MiB to every
sidecar, for code that it never calls. pyproject.toml holds the package to one major release.
"""

import sys
import threading
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any, Final

# Their `__init__` files only import.
_EAGER_PACKAGES: Final = ("kubernetes", "kubernetes.config", "kubernetes.utils")
_importing: Final = threading.Lock()  # the package's circular imports can deadlock two threads


def kubernetes_module(name: str) -> Any:
    """Such as "client.rest"."""
    with _importing:
        if "kubernetes" not in sys.modules:
            for package in _EAGER_PACKAGES:
                spec = find_spec(package)
                assert spec is not None
                sys.modules[package] = module_from_spec(spec)
            vars(import_module("kubernetes.client"))["ApiClient"] = _api_client
        return import_module(f"kubernetes.{name}")


def _api_client(**options: Any) -> Any:
    """The reader of kubeconfigs imports this class, but needs it only to refresh an OIDC token."""
    return import_module("kubernetes.client.api_client").ApiClient(**options)
