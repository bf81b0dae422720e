"""Values that follow their files, and keep the last good one when the files go bad."""

import errno
import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final, Generic, TypeVar

from prometheus_client import Counter, Gauge

from sidecar.support.clock import repeat
from sidecar.support.errors import ConfigError
from sidecar.support.threads import ThreadedClock, Worker

log: Final = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS: Final = 0.5

_FAILURES: Final = Counter(
    "audit_sidecar_reload_failures", "Changes that were refused as invalid.", ["config"]
)
_INVALID: Final = Gauge(
    "audit_sidecar_config_invalid", "1 while the newest version is not in force.", ["config"]
)


def report_loaded(config: str) -> None:
    _FAILURES.labels(config)
    _INVALID.labels(config).set(0)


def report_refused(config: str, error: ConfigError) -> None:
    _FAILURES.labels(config).inc()
    _INVALID.labels(config).set(1)
    log.error("the new %s is not in force: %s", config, error)


class Reloading(Generic[T]):
    """`current` is `parse(*contents of paths)`; with no paths it is the constant `parse()`.

    Contents are compared rather than timestamps, so a ConfigMap's symlink swap, a rename and an edit in
    place all count. A change must look the same twice running: half a file, or a new certificate beside
    the old key, is never parsed. A bad first version raises ConfigError, unless there is a `fallback`,
    and is no fault at all if the files are `awaited`.
    The files are read on a thread, so a volume that hangs only holds up their next change.
    """

    def __init__(
        self,
        config: str,
        paths: Sequence[Path],
        parse: Callable[..., T],
        fallback: T | None = None,
        awaited: bool = False,
    ) -> None:
        self._config, self._paths, self._parse = config, paths, parse
        self._seen = self._applied = self._read()
        self.fallen_back = False  # no version has been good yet
        self.sha256 = ""  # of the contents in force; empty for a constant or the fallback
        try:
            self.current = self._load()
        except ConfigError as error:
            if fallback is None:
                raise
            self.current, self.fallen_back = fallback, True
            if awaited:
                log.info("waiting for the %s: %s", config, error)
            else:
                report_refused(config, error)

    def follow(self, reactor: ThreadedClock, on_change: Callable[[], None] | None = None) -> None:
        """Looks for changes from now on, and calls `on_change` when other contents have come into force."""
        if not self._paths:
            return
        worker = Worker(self._config, reactor)

        def consider(contents: list[bytes] | str | Exception) -> None:
            before = self.sha256
            self.consider(contents)
            if on_change and self.sha256 != before:
                on_change()

        def poll() -> None:
            if not worker.unfinished:
                worker.submit(self._read, consider)

        repeat(reactor, POLL_SECONDS, poll)

    def consider(self, contents: list[bytes] | str | Exception) -> None:
        """Takes the result of one reading of the files."""
        if isinstance(contents, Exception):
            log.warning("cannot look for changes in the %s: %s", self._config, contents)
            return
        before, self._seen = self._seen, contents
        if self._seen != before or self._seen == self._applied:
            return
        self._applied = self._seen
        try:
            self.current = self._load()
        except ConfigError as error:
            report_refused(self._config, error)
        else:
            self.fallen_back = False
            log.info("reloaded the %s", self._config)

    def _read(self) -> list[bytes] | str:
        """The files' contents, or why they cannot be read."""
        try:
            return [path.read_bytes() for path in self._paths]
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise  # which says nothing about the files
            return f"{error.filename}: {error.strerror}"

    def _load(self) -> T:
        if isinstance(self._applied, str):
            raise ConfigError(self._applied)
        value = self._parse(*self._applied)
        self.sha256 = hashlib.sha256(b"".join(self._applied)).hexdigest() if self._paths else ""
        report_loaded(self._config)
        return value
