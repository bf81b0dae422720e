"""The `kubernetes` package, made to import only what is used and to treat users and certificates as kubectl.

Its `__init__` files import everything, pydantic and an OAuth library included. That would add 15 MiB to every
sidecar, for code that it never calls. pyproject.toml holds the package to one major release.
"""

import builtins
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Final
from urllib.parse import quote

from sidecar.gocompat import yamljson
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import parse_authorities, server_chain
from sidecar.tls.chains import server_problem

# Their `__init__` files only import.
_EAGER_PACKAGES: Final = ("kubernetes", "kubernetes.client", "kubernetes.config", "kubernetes.utils")
_READER: Final = "config.kube_config"
_importing: Final = threading.Lock()  # the package's circular imports can deadlock two threads


def kubernetes_module(name: str) -> Any:
    """Such as "client.rest"."""
    with _importing:
        if "kubernetes" not in sys.modules:
            for package in _EAGER_PACKAGES:
                sys.modules[package] = _empty_module(package)
            configuration = import_module("kubernetes.client.configuration").Configuration
            api_client = _imported_when_called("kubernetes.client.api_client", "ApiClient")
            vars(sys.modules["kubernetes.client"]).update(Configuration=configuration, ApiClient=api_client)
        return _own_reader() if name == _READER else import_module(f"kubernetes.{name}")


@cache
def _own_reader() -> Any:
    """A private copy of the kubeconfig reader, without 7 MiB of libraries that only an OIDC refresh needs."""
    reader = _empty_module(f"kubernetes.{_READER}")

    def oauth_session(**options: Any) -> Any:
        reader.oauthlib = import_module("oauthlib")  # for the error that a refresh may raise
        return import_module("requests_oauthlib").OAuth2Session(**options)

    stand_ins = {
        "oauthlib.oauth2": SimpleNamespace(),
        "requests_oauthlib": SimpleNamespace(OAuth2Session=oauth_session),
        "yaml": SimpleNamespace(safe_load=_read_yaml, safe_dump=_imported_when_called("yaml", "safe_dump")),
    }

    def import_or_stand_in(name: str, *arguments: Any) -> Any:
        return stand_ins.get(name) or builtins.__import__(name, *arguments)

    reader.__builtins__ = vars(builtins) | {"__import__": import_or_stand_in}
    reader.__spec__.loader.exec_module(reader)
    return reader


def _empty_module(name: str) -> Any:
    spec = find_spec(name)
    assert spec is not None
    return module_from_spec(spec)


def _imported_when_called(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: getattr(import_module(module), name)(*arguments, **options)


def _read_yaml(file: Any) -> Any:
    try:
        return next(iter(yamljson.load_all(file.buffer.read())), None)
    except yamljson.YamlError as error:
        raise ConfigError("invalid YAML" + (f" at line {error.line}" if error.line else "")) from None


def impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or []]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # http.client writes a header's characters as Latin-1.
    return [(name, value.encode().decode("latin-1")) for name, value in headers if value]


class KubectlTlsContext:
    """The part of an ssl.SSLContext that urllib3 uses, with the server's chain verified by Go's rules.

    The handshake accepts any certificate, and `wrap_socket` checks it before a byte of a request is sent.
    pyOpenSSL makes it, as every other: the standard library would bring a second OpenSSL into memory.
    """

    def __init__(self, ca_file: str) -> None:
        self.verify_mode, self.check_hostname = ssl.CERT_REQUIRED, True  # what urllib3 is told
        self._authorities = parse_authorities(Path(ca_file).read_bytes(), "the cluster's CA")
        self._key_pair_files: tuple[str, str | None] | None = None

    def load_verify_locations(self, *_locations: object) -> None:
        """urllib3 passes the file that has been read already."""

    def load_cert_chain(self, certfile: str, keyfile: str | None) -> None:
        self._key_pair_files = certfile, keyfile

    def set_alpn_protocols(self, _protocols: list[str]) -> None:
        """It offers only HTTP/1.1, which a server assumes anyway."""

    def wrap_socket(self, sock: socket.socket, server_hostname: str) -> Any:
        context = import_module("urllib3.contrib.pyopenssl").PyOpenSSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # Go's suites. Level 1 allows the 1024-bit RSA keys that Go does.
        context.set_ciphers("@SECLEVEL=1:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES")
        if self._key_pair_files:
            context.load_cert_chain(*self._key_pair_files)
        wrapped = context.wrap_socket(sock, server_hostname=server_hostname)
        chain = server_chain(wrapped.connection)
        if problem := server_problem(self._authorities, chain, server_hostname, time.time()):
            wrapped.close()
            raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, f"the server's certificate {problem}")
        return wrapped
