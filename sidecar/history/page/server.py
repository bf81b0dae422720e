"""Serves the page on loopback, to whoever has its address.

The address begins with a secret. It is not kept in a cookie, which a browser would also send to any other
user's server on this machine. The page has no script, and loads nothing but its own style.
"""

import secrets
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from math import isfinite
from typing import Any, Final
from urllib.parse import parse_qsl, urlencode

import jinja2

from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.page.answers import answer
from sidecar.history.page.catalog import Catalog
from sidecar.history.page.judging import Judgement
from sidecar.history.views.change_text import describe_diff, style_of
from sidecar.history.views.timeline import remarks
from sidecar.support.clock import whole_seconds
from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError
from sidecar.trail.blocks import BadFrame
from sidecar.trail.bodies import object_name
from sidecar.trail.console import Console
from sidecar.trail.entry import qualified
from sidecar.trail.reader import Logs, reading

_FRESH_SECONDS: Final = 30
_OWN_HOSTS: Final = ("127.0.0.1", "localhost")
_HEADERS: Final = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_TEMPLATES: Final = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    # Escaping makes text harmless, but leaves it characters that are invisible or reorder their neighbours.
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.tests["finite"] = isfinite
_TEMPLATES.globals.update(
    clock=whole_seconds,
    describe_diff=describe_diff,
    style_of=style_of,
    remarks_on=remarks,
    object_name=object_name,
    qualified=qualified,
    write_verbs=WRITE_VERBS,
)


class PageServer(ThreadingHTTPServer):
    """`verdict` may still be worked out while pages are served."""

    def __init__(
        self, port: int, logs: Logs, title: str, verdict: Future[Judgement], console: Console
    ) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise ConfigError(f"cannot listen on port {port}: {error.strerror}") from None
        self.root = f"/{secrets.token_urlsafe(18)}/"
        self.address = f"http://127.0.0.1:{self.server_port}{self.root}"
        self._logs, self._title, self._verdict, self._console = logs, title, verdict, console
        with reading(title):
            self._catalog = Catalog(logs, console)
        self._answering = threading.Lock()

    def page(self, query: str) -> tuple[HTTPStatus, str]:
        params = dict(parse_qsl(query))

        def link(**changes: object) -> str:
            """This page's address with other parameters. None removes one."""
            return "?" + urlencode({key: value for key, value in (params | changes).items() if value})

        values: dict[str, Any]
        try:
            with self._answering, reading(self._title):
                if self._logs.has_only_stores and time.monotonic() - self._catalog.made_at > _FRESH_SECONDS:
                    self._catalog = Catalog(self._logs, self._console)
                status, values = HTTPStatus.OK, answer(self._catalog, params)
        except (ConfigError, BadFrame) as error:
            status, values = HTTPStatus.BAD_GATEWAY, {"problem": str(error)}
        except (ValueError, OverflowError, RecursionError) as error:
            status, values = HTTPStatus.BAD_REQUEST, {"problem": str(error)}
        return status, _TEMPLATES.get_template("page.html").render(
            values,
            params=params,
            link=link,
            title=self._title,
            catalog=self._catalog,
            verdict=self._verdict,
            damaged=self._logs.damaged,
        )


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        root = self.server.root
        is_own_host = self.headers.get("Host", "").partition(":")[0] in _OWN_HOSTS
        if not (is_own_host and secrets.compare_digest(path[: len(root)].encode(), root.encode())):
            self._send(HTTPStatus.FORBIDDEN, "Open the address that `audit-sidecar view` printed.\n", "plain")
        elif path == root:
            self._send(*self.server.page(query), "html")
        elif path == f"{root}style.css":
            self._send(HTTPStatus.OK, files(__package__).joinpath("style.css").read_text("utf-8"), "css")
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.\n", "plain")

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line holds the secret."""

    def _send(self, status: HTTPStatus, text: str, subtype: str) -> None:
        body = text.encode()
        self.send_response(status)
        own = {"Content-Type": f"text/{subtype}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # the reader has clicked on
            self.end_headers()
            self.wfile.write(body)
