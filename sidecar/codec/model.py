"""The shapes in which JSON can be read without building all of it."""

from dataclasses import dataclass
from typing import Any, TypedDict

from msgspec import Raw, Struct, defstruct


class _Name(Struct, gc=False):
    name: str = ""


class NamedObject(Struct, gc=False):
    """An object of which only the name is read."""

    metadata: _Name


class _Metadata(TypedDict, total=False):
    name: Raw
    generateName: Raw
    namespace: Raw
    selfLink: Raw
    uid: Raw
    resourceVersion: Raw
    generation: Raw
    creationTimestamp: Raw
    deletionTimestamp: Raw
    deletionGracePeriodSeconds: Raw
    labels: Raw
    annotations: Raw
    ownerReferences: Raw
    finalizers: Raw
    managedFields: Raw


class CommonObject(TypedDict, total=False):
    """The keys of most objects, lists and Statuses. One with other keys is read a second time, in full."""

    kind: Raw
    apiVersion: Raw
    metadata: _Metadata
    spec: Raw
    status: Raw
    data: Raw
    type: Raw
    items: Raw
    message: Raw
    reason: Raw
    details: Raw
    code: Raw


# All of those keys, at any level.
CommonKeys: Any = defstruct(
    "CommonKeys", [(key, Raw, Raw()) for key in CommonObject.__annotations__ | _Metadata.__annotations__]
)


@dataclass(slots=True)
class _SkippedObject:
    pass


class _SkippedArray(Struct, array_like=True, gc=False):
    pass


# An array whose elements take a fraction of the memory of a Raw each, which serves to count them.
CountedArray = list[_SkippedObject | _SkippedArray | str | int | float | bool | None]
