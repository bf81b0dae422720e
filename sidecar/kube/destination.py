"""Where a webhook POSTs, whom it trusts there, and how it proves itself."""

import base64
import contextlib
import ipaddress
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import is_address
from sidecar.tls.client import ClientTls


class Destination(NamedTuple):
    url: SplitResult
    tls: ClientTls | None
    authorization: bytes | None
    connect_seconds: float = 10.0
    proxy: Any = None  # a Destination too
    ticket: bytes = b""  # which a collector has given

    @property
    def host(self) -> str:
        return self.url.hostname or ""

    @property
    def port(self) -> int:
        return self.url.port or (443 if self.tls else 80)

    def __repr__(self) -> str:
        """Leaves out the rest of the URL, where some receivers have a secret."""
        return f"{self.host} port {self.port}" + (f" through the proxy {self.proxy}" if self.proxy else "")


def parse_server(text: str) -> tuple[SplitResult, bytes | None]:
    """A server's URL without its user and password, and the Authorization header that those stand for."""
    try:
        # With no scheme, kube-apiserver uses plain HTTP even if the kubeconfig has a CA.
        url = urlsplit(text if "://" in text else f"http://{text}")
        valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch("[!-~]+", text):
        raise ConfigError("server must be an ASCII URL such as https://receiver.example:9444/audit")
    credentials, _, address = url.netloc.rpartition("@")
    username, _, password = credentials.partition(":")
    authorization = basic(unquote_to_bytes(username), unquote_to_bytes(password)) if credentials else None
    return url._replace(netloc=address, fragment=""), authorization


def proxy_from_environment(destination: Destination, environment: Mapping[str, str]) -> tuple[str, str]:
    """The variable that names a proxy for this destination and its value, as in Go's httpproxy package."""

    def read(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    variable = "HTTPS_PROXY" if destination.tls else "HTTP_PROXY"
    exempt = ["127.0.0.0/8", "::1", *read("NO_PROXY").lower().split(",")]
    direct = destination.host == "localhost" or any(_covers(each.strip(), destination) for each in exempt)
    return variable, "" if direct else read(variable)


def _covers(exemption: str, destination: Destination) -> bool:
    """For one item of NO_PROXY. A name covers its subdomains, and itself too unless it begins with a dot."""
    host = destination.host
    if with_port := re.fullmatch(r"(?:\[(.*)\]|([^:]*)):([0-9]+)", exemption):
        if int(with_port[3]) != destination.port:
            return False
        exemption = with_port[1] or with_port[2]
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(exemption, strict=False)
    suffix = "." + exemption.removeprefix("*.").removeprefix(".")
    return exemption in ("*", host) or (suffix != "." and host.endswith(suffix) and not is_address(host))


def basic(username: bytes, password: bytes) -> bytes:
    return b"Basic " + base64.b64encode(username + b":" + password)


def bearer(token: bytes, source: str) -> bytes:
    text = token.decode("utf-8-sig", "replace").strip()
    if not re.fullmatch("[ -~]+", text):
        raise ConfigError(f"{source}: expected one line of ASCII text")
    return b"Bearer " + text.encode()
