"""The forms in which a batch of events can be POSTed, and what each receiver's answers mean."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Final, NamedTuple
from urllib.parse import SplitResult

import msgspec

from sidecar.backends.webhook.otlp_model import EventSummary, ExportLogsResponse

_PIECE_BYTES: Final = 120 * 1024  # small enough to stay in the CPU's cache and out of malloc's mmap

_OPENING: Final = b'{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{},"items":['
_CLOSING: Final = b"]}"
_ENVELOPE_BYTES: Final = len(_OPENING + _CLOSING)

_RETRYABLE: Final = (429, 502, 503, 504)
_SEVERITY_INFO: Final = 9
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)

_decode_summary: Final = msgspec.json.Decoder(EventSummary).decode
# Not strict, because protobuf's JSON writes a 64-bit number as a string.
_decode_answer: Final = msgspec.json.Decoder(ExportLogsResponse, strict=False).decode


class PostBody(NamedTuple):
    length: int
    pieces: Iterator[bytes]


class WebhookFormat:
    """Events as they are, one to a line (NDJSON). The other formats override what differs."""

    # The best first. NDJSON has no registered type, and Fluent Bit refuses its usual one.
    content_types: Sequence[bytes] = (b"application/x-ndjson", b"application/json")
    # Whether a receiver that works takes a POST without events. Splunk answers that with 400.
    has_empty_batch = False

    def url(self, server: SplitResult) -> str:
        return server.geturl()

    def encode(self, lines: bytes) -> PostBody:
        return PostBody(len(lines), _in_pieces(lines, len(lines)))

    def room_for_lines(self, body_bytes: int) -> int:
        """How many bytes of lines are sure to fit a body of this size."""
        return body_bytes

    def may_refuse_events(self, status: int) -> bool:
        """Whether this status can be about the events themselves, so that a retry would get it again."""
        return status in (400, 413, 422)

    def rejections(self, answer: bytes) -> tuple[int, str]:
        """How many events a receiver dropped although it accepted the POST, and what it said."""
        return 0, ""


class EventListFormat(WebhookFormat):
    """What kube-apiserver sends. Each item is a line's bytes, unchanged."""

    content_types: Sequence[bytes] = (b"application/json",)
    has_empty_batch = True

    def url(self, server: SplitResult) -> str:
        """The URL that kube-apiserver makes of it, except that a query is kept."""
        return server._replace(
            path=server.path.rstrip("/") or "/", query=server.query or "timeout=30s"
        ).geturl()

    def encode(self, lines: bytes) -> PostBody:
        length = max(len(lines) - 1, 0)  # the last newline becomes no comma
        return PostBody(length + _ENVELOPE_BYTES, _event_list(lines, length))

    def room_for_lines(self, body_bytes: int) -> int:
        return body_bytes - _ENVELOPE_BYTES


class OtlpFormat(WebhookFormat):
    """OTLP/HTTP with JSON: https://opentelemetry.io/docs/specs/otlp/#otlphttp

    Each event is one log record. Its body is the event's line as a string, so that `verify` holds for a copy.
    """

    content_types: Sequence[bytes] = (b"application/json",)
    has_empty_batch = True

    def url(self, server: SplitResult) -> str:
        return server._replace(path=server.path if server.path.strip("/") else "/v1/logs").geturl()

    def encode(self, lines: bytes) -> PostBody:
        now = str(time.time_ns())
        by_pod: dict[str, list[msgspec.Raw]] = {}
        for line in lines.split(b"\n")[:-1]:
            event = _summary(line)
            record = msgspec.Raw(msgspec.json.encode(_record(event, line, now)))
            by_pod.setdefault(event.annotations.pod, []).append(record)
        # Loki makes a stream of each resource, and refuses what is an hour older than its stream's newest.
        # In a stream that pods shared, the first to deliver its backlog would shut out the others'.
        logs = [
            {
                "resource": {
                    "attributes": _attributes({"service.name": "audit-sidecar", "service.instance.id": pod})
                },
                "scopeLogs": [{"scope": {"name": "audit.k8s.io"}, "logRecords": records}],
            }
            for pod, records in (by_pod or {"": []}).items()
        ]
        body = msgspec.json.encode({"resourceLogs": logs})
        return PostBody(len(body), _in_pieces(body, len(body)))

    def room_for_lines(self, body_bytes: int) -> int:
        """Escapes can double a line, and a record's other fields can take as much again."""
        return body_bytes // 4

    def may_refuse_events(self, status: int) -> bool:
        """OTLP allows a retry after four statuses only. A wrong token or URL fails the empty batch too."""
        return status >= 400 and status not in _RETRYABLE

    def rejections(self, answer: bytes) -> tuple[int, str]:
        try:
            partial = _decode_answer(answer).partial_success
        except (ValueError, RecursionError):
            return 0, ""
        return (partial.rejected_log_records, partial.error_message) if partial else (0, "")


def _in_pieces(data: bytes, length: int) -> Iterator[bytes]:
    for start in range(0, length, _PIECE_BYTES):
        yield data[start : min(start + _PIECE_BYTES, length)]


def _event_list(lines: bytes, length: int) -> Iterator[bytes]:
    yield _OPENING
    for piece in _in_pieces(lines, length):
        yield piece.replace(b"\n", b",")
    yield _CLOSING


def _summary(line: bytes) -> EventSummary:
    try:
        return _decode_summary(line)
    except (ValueError, RecursionError):
        return EventSummary()  # the body still has everything


def _record(event: EventSummary, line: bytes, now: str) -> dict[str, object]:
    when = event.stage_timestamp
    microseconds = (when - _EPOCH) // _MICROSECOND if when and when.tzinfo else 0
    return {
        "timeUnixNano": str(max(microseconds, 0) * 1000),  # 0 is "unknown"
        "observedTimeUnixNano": now,
        "severityNumber": _SEVERITY_INFO,
        "severityText": "INFO",
        "body": {"stringValue": line.decode("utf-8", "replace")},
        "attributes": _attributes(
            {
                "k8s.audit.id": event.audit_id,
                "k8s.audit.stage": event.stage,
                "k8s.audit.verb": event.verb,
                "k8s.audit.resource": event.object_ref.resource,
                "k8s.audit.name": event.object_ref.name,
                "k8s.namespace.name": event.object_ref.namespace,
                "user.name": event.user.username,
            }
        ),
    }


def _attributes(values: dict[str, str]) -> list[dict[str, object]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items() if value]
