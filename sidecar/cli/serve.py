"""`audit-sidecar serve`: checks the flags, assembles the sidecar and runs it."""

import argparse
import contextlib
import gc
import logging
import resource
import socket
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from twisted.internet.defer import Deferred
from twisted.logger import STDLibLogObserver, globalLogBeginner

from sidecar.admin.port import serve_admin
from sidecar.admin.server_probe import ServerProbe
from sidecar.audit.escrow import load_public_key
from sidecar.audit.key import load_audit_key
from sidecar.audit.policy_file import DEFAULT_POLICY, EVERYTHING_AT_METADATA, parse_policy
from sidecar.authn.setup import build_authentication
from sidecar.backends.own_events import settings_annotations
from sidecar.backends.setup import open_write_path, pod_annotation
from sidecar.cli import drain
from sidecar.cli.serve_flags import add_flags, authentication_settings
from sidecar.cli.shared_flags import log_settings, webhook_settings
from sidecar.config.memory import MemoryAccounts
from sidecar.config.reloading import Reloading
from sidecar.net.event_loop import EventLoop
from sidecar.net.listener import Listener, bind
from sidecar.net.reactor import install_reactor
from sidecar.proxy.exchange import OpenExchanges
from sidecar.proxy.proxy import Proxy
from sidecar.proxy.relay import Relay
from sidecar.recording.recorder import Recorder
from sidecar.redaction.rules_file import DEFAULT_REDACTION, parse_redaction
from sidecar.support import diagnostics
from sidecar.support.allocator import manage_heap

__all__ = ["add_flags", "run"]

log = logging.getLogger(__name__)
T = TypeVar("T")

_NO_TRUST = "no requestheader trust is loaded yet"


def run(args: argparse.Namespace) -> int:
    diagnostics.log_to_stderr()
    globalLogBeginner.beginLoggingTo([STDLibLogObserver()], redirectStandardIO=False)
    _allow_many_connections()
    reactor = install_reactor()
    manage_heap(reactor)
    tolerant = args.tolerate_invalid_config
    policy = _from_file(
        "policy",
        args.audit_policy_file,
        parse_policy,
        DEFAULT_POLICY,
        EVERYTHING_AT_METADATA if tolerant else None,
    )
    redaction = _from_file(
        "redaction",
        args.audit_redaction_file,
        parse_redaction,
        DEFAULT_REDACTION,
        DEFAULT_REDACTION if tolerant else None,
    )
    public = bind(str(args.bind_address), args.secure_port, "--secure-port")
    admin = bind(str(args.bind_address), args.admin_port, "--admin-port")
    authentication = build_authentication(authentication_settings(args), reactor)
    escrow_key = load_public_key(args.audit_escrow_key_file) if args.audit_escrow_key_file else b""
    audit_key = load_audit_key(args.audit_key_file, args.pki_dir)
    memory = MemoryAccounts(args.memory.ledger_bytes)
    exchanges = OpenExchanges(reactor)
    loop = EventLoop(reactor, memory.connections, exchanges.should_batch)
    write_path = open_write_path(
        log_settings(args),
        webhook_settings(args, args.pki_dir),
        loop=loop,
        memory=memory.events,
        pki_dir=args.pki_dir,
        key=audit_key,
        annotations=pod_annotation() | dict(args.audit_annotation),
    )
    in_force = partial(settings_annotations, policy, redaction)
    write_path.start(in_force())
    policy.follow(reactor, lambda: write_path.announce("policy", "the audit policy changed", in_force()))
    redaction.follow(
        reactor, lambda: write_path.announce("redaction", "the redaction rules changed", in_force())
    )
    recorder = Recorder(
        reactor,
        policy,
        redaction,
        write_path,
        audit_key,
        memory=memory,
        decoder_bytes=args.memory.decoder_bytes,
        read_event_bytes=args.audit_read_event_limit,
        escrow_key=escrow_key,
    )
    proxy = Proxy(loop, exchanges, public, authentication, recorder, args.backend_url, memory)

    if args.api_relay_port is not None:
        Relay(loop, memory, authentication.pki, args.api_relay_port, authentication_settings(args))

    announce_once = cache(lambda: write_path.announce("stopping", "the pod is ending", {}))

    def drain_for(asker: socket.socket, _address: object) -> None:
        with asker:
            announce_once()
            proxy.drain()

    Listener(reactor, drain.bind(args.pki_dir), drain_for)
    reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromCoroutine(proxy.close(args.shutdown_timeout))
    )
    # Said only once signals are handled, so that whoever waits for it may send one.
    reactor.callWhenRunning(log.info, "listening on port %d", public.getsockname()[1])
    reactor.callWhenRunning(log.info, "admin on port %d", admin.getsockname()[1])
    server = ServerProbe(reactor, args.backend_url, lambda: authentication.as_sidecar.current)
    serve_admin(reactor, admin, lambda: None if authentication.trust.current.ready else _NO_TRUST, server)
    gc.freeze()  # what has been made so far lasts, and need not be searched for cycles again
    loop.run()
    return 0


def _from_file(
    config: str, path: Path | None, parse: Callable[[bytes, str], T], default: T, fallback: T | None
) -> Reloading[T]:
    if path is None:
        return Reloading(config, [], lambda: default)
    return Reloading(config, [path], lambda data: parse(data, str(path)), fallback)


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS may allow less than its hard limit says
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 40_000)), hard))
