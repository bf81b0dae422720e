"""Kubernetes' protobuf encoding as JSON values, as far as it can be read without a type's own schema.

Field numbers are those of apimachinery's runtime/generated.proto and meta/v1/generated.proto.
"""

from datetime import UTC, datetime, timedelta
from typing import Any, Final

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from sidecar.codec.cpu_budget import CONVERTING, DECODING, CpuBudget
from sidecar.codec.json_text import encode
from sidecar.gocompat.utf8 import as_text

# "number name type", text unless a type is given. `*` repeats, and `?` marks a pointer, whose zero counts.
_MESSAGES: Final = {
    "Unknown": "1 typeMeta TypeMeta, 2 raw",
    "TypeMeta": "2 kind, 1 apiVersion",
    "Object": "1 metadata ObjectMeta",
    "List": "1 metadata ListMeta, 2 items bytes*",
    "ObjectMeta": "1 name, 2 generateName, 3 namespace, 4 selfLink, 5 uid, 6 resourceVersion,"
    " 7 generation int64, 8 creationTimestamp Time, 9 deletionTimestamp Time,"
    " 10 deletionGracePeriodSeconds int64?, 11 labels Entry*, 12 annotations Entry*,"
    " 13 ownerReferences OwnerReference*, 14 finalizers bytes*, 17 managedFields ManagedFieldsEntry*",
    "OwnerReference": "5 apiVersion, 1 kind, 3 name, 4 uid, 6 controller bool?, 7 blockOwnerDeletion bool?",
    "ManagedFieldsEntry": "1 manager, 2 operation, 3 apiVersion, 4 time Time, 6 fieldsType,"
    " 7 fieldsV1 FieldsV1, 8 subresource",
    "ListMeta": "1 selfLink, 2 resourceVersion, 3 continue, 4 remainingItemCount int64?",
    "Status": "1 metadata ListMeta?, 2 status, 3 message, 4 reason, 5 details StatusDetails?, 6 code int32",
    "StatusDetails": "1 name, 2 group, 3 kind, 6 uid, 4 causes StatusCause*, 5 retryAfterSeconds int32",
    "StatusCause": "1 reason, 2 message, 3 field",
    "DeleteOptions": "1 gracePeriodSeconds int64?, 2 preconditions Preconditions?, 3 orphanDependents bool?,"
    " 4 propagationPolicy bytes?, 5 dryRun bytes*, 6 ignoreStoreReadErrorWithClusterBreakingPotential bool?",
    "Preconditions": "1 uid bytes?, 2 resourceVersion bytes?",
    "Time": "1 seconds int64",
    "FieldsV1": "1 raw",
    "Entry": "1 key, 2 value",
}
_ONLY_METADATA: Final = ("PartialObjectMetadata", "PartialObjectMetadataList")
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


def _build() -> tuple[dict[str, Any], set[str]]:
    """Each message's class, and the full names of the pointers. Text is bytes: Go checks no UTF-8."""
    file = descriptor_pb2.FileDescriptorProto(name="meta.proto")
    pointers = set()
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for words in fields.split(","):
            number, name, written, *_ = *words.split(), "bytes"
            kind = written.rstrip("*?")
            field = described.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if written.endswith("*") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if written.endswith("?"):
                pointers.add(f"{message}.{name}")
    described_file = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    types = described_file.message_types_by_name
    return {name: message_factory.GetMessageClass(types[name]) for name in _MESSAGES}, pointers


_CLASSES, _POINTERS = _build()


def load(envelope: bytes, default_kind: str, budget: CpuBudget) -> tuple[dict[str, Any], bool]:
    """The object in what follows the magic bytes, and whether that is all of it. Raises ValueError."""
    budget.spend(len(envelope) * DECODING)
    try:
        unknown = _CLASSES["Unknown"].FromString(envelope)
        header = _value(unknown.typeMeta)
        kind = header.get("kind", default_kind)
        known = kind in ("Status", "DeleteOptions")
        schema = kind if known else "List" if kind.endswith("List") else "Object"
        message = _CLASSES[schema].FromString(unknown.raw)
        message.DiscardUnknownFields()  # such as the spec, which costs nothing more
        budget.spend(message.ByteSize() * (CONVERTING - DECODING))
        return header | _value(message), known or kind in _ONLY_METADATA
    except DecodeError:
        raise ValueError("not protobuf") from None


def _value(message: Any) -> Any:
    if isinstance(message, bytes):
        return as_text(message)
    if isinstance(message, bool):  # as an int, it would become 0 or 1 in compiled code
        return message
    if isinstance(message, int):
        return message
    match message.DESCRIPTOR.name:
        case "Time":
            return _time(message.seconds) if message.HasField("seconds") else None
        case "FieldsV1":
            return _fields(message.raw)
    members = {}
    for field, content in message.ListFields():
        value: Any
        if not field.is_repeated:
            value = _value(content)
        elif field.name == "items":  # one at a time, since a whole list decoded takes many times its size
            value = [msgspec.Raw(encode(_value(_CLASSES["Object"].FromString(each)))) for each in content]
        elif field.message_type and field.message_type.name == "Entry":
            value = {as_text(entry.key): as_text(entry.value) for entry in content}
        else:
            value = [_value(each) for each in content]
        if value or field.full_name in _POINTERS:
            members[field.name] = value
    return members


# The server reads both of these leniently, so a bad one must not cost the body.


def _time(seconds: int) -> str | int:
    try:
        return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")
    except OverflowError:
        return seconds


def _fields(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
