"""One kind of request in the differential test."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """`act` gets a Caller. `verb` and `code` must show in the server's log, which proves that it did its job.

    `given` runs first. The functions in `allow` come from oracle.py and apply to that one event alone.
    """

    name: str
    verb: str
    code: int
    act: Callable
    given: Callable = lambda caller: None
    allow: tuple = ()


def a_flunder(caller):
    caller.create()


def a_device_class(caller):
    caller.create(caller.device_class())


def typed(media_type):
    return {"Content-Type": f"application/{media_type}"}


def accepting(media_type, form=None):
    return {"Accept": f"application/{media_type}" + (f";as={form};g=meta.k8s.io;v=v1" if form else "")}
