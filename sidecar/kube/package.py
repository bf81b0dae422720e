"""The `kubernetes` package, made to import only what is used and to treat users and certificates as kubectl.

Its `__init__` files import everything, pydantic and an OAuth library included. That would add 15 MiB to every
sidecar, for code that it never calls. pyproject.toml holds the package to one major release.
"""

import socket
import ssl
import sys
import threading
import time
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote

from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import PresentedChain, parse_authorities
from sidecar.tls.chains import server_problem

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


def user_of(files: Iterable[dict[str, Any]], context: str | None) -> dict[str, Any]:
    """The user that a context names. Of several files, the first to define a name wins."""
    entries = list(files)

    def find(kind: str, name: str | None) -> dict[str, Any]:
        named = (entry for file in entries for entry in file.get(f"{kind}s") or [])
        return next((entry.get(kind) or {} for entry in named if entry.get("name") == name), {})

    return find("user", find("context", context).get("user"))


def impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or []]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # http.client writes a header's characters as Latin-1.
    return [(name, value.encode().decode("latin-1")) for name, value in headers if value]


def refuse_failed_plugin(user: dict[str, Any], has_credential: bool) -> None:
    """The package would only log the failure, and go on as an anonymous user."""
    if user.get("exec") and not has_credential:
        raise ConfigError(f"the credential plugin {user['exec'].get('command')} is missing or failed")


class KubectlTlsContext:
    """The part of an ssl.SSLContext that urllib3 uses, with the server's chain verified by Go's rules.

    The handshake accepts any certificate, and `wrap_socket` checks it before a byte of a request is sent.
    """

    def __init__(self, ca_file: str) -> None:
        self.verify_mode, self.check_hostname = ssl.CERT_REQUIRED, True  # what urllib3 is told
        self._authorities = parse_authorities(Path(ca_file).read_bytes(), "the cluster's CA")
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.check_hostname = False
        self._context.verify_mode = ssl.CERT_NONE
        # Go's suites. Level 1 allows the 1024-bit RSA keys that Go does.
        self._context.set_ciphers("@SECLEVEL=1:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES")

    def load_verify_locations(self, *_locations: object) -> None:
        """urllib3 passes the file that has been read already."""

    def load_cert_chain(self, certfile: str, keyfile: str | None) -> None:
        self._context.load_cert_chain(certfile, keyfile)

    def set_alpn_protocols(self, protocols: list[str]) -> None:
        self._context.set_alpn_protocols(protocols)

    def wrap_socket(self, sock: socket.socket, server_hostname: str) -> ssl.SSLSocket:
        wrapped = self._context.wrap_socket(sock, server_hostname=server_hostname)
        if problem := server_problem(self._authorities, _chain_of(wrapped), server_hostname, time.time()):
            wrapped.close()
            raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, f"the server's certificate {problem}")
        return wrapped


def _chain_of(wrapped: Any) -> PresentedChain:
    # SSLSocket has a public method for this only from Python 3.13.
    chain = wrapped._sslobj.get_unverified_chain() or ()
    return [ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in chain]
