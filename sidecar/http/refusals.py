"""The answers that the sidecar gives in the server's place."""

from typing import Final

import msgspec

_REASONS: Final = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    408: "Timeout",
    429: "TooManyRequests",
    431: "RequestEntityTooLarge",
    500: "InternalError",
    503: "ServiceUnavailable",
}


class Refusal:
    """An answer in the server's place. `cause` labels the metric, and `message` never quotes the request."""

    def __init__(self, cause: str, code: int, message: str) -> None:
        self.cause = cause
        self.code = code
        status = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": _REASONS[code],
            "code": code,
        }
        self.status = msgspec.json.encode(status) + b"\n"


def malformed(what: str) -> Refusal:
    return Refusal("malformed", 400, f"malformed request: {what}")


UNAUTHORIZED: Final = Refusal("unauthorized", 401, "Unauthorized")
HEAD_TOO_SLOW: Final = Refusal("head_timeout", 408, "the request's headers took too long to arrive")
HEAD_TOO_LARGE: Final = Refusal("head_size", 431, "the request's headers are too large or too many")
TOO_MANY_TOKENS: Final = Refusal(
    "token_reviews", 429, "too many new tokens to review, please try again later"
)
TOO_MANY_REQUESTS: Final = Refusal("requests", 429, "too many requests in progress, please try again later")
NO_MEMORY: Final = Refusal(
    "memory", 429, "your requests in progress hold too much memory, please try again later"
)
DRAINING: Final = Refusal("draining", 429, "the server is shutting down, please try again later")
UNRECORDED: Final = Refusal("unrecorded", 500, "failed to store audit event")
UNREACHABLE: Final = Refusal("unreachable", 503, "the server behind the audit sidecar cannot be reached")
UNANSWERED: Final = Refusal(
    "unanswered", 503, "the server gave no valid answer, and may have acted on the request"
)
TOO_SLOW: Final = Refusal(
    "slow_body", 429, "the body came too slowly while memory was short, please try again"
)
TOO_MANY_WATCHES: Final = Refusal("watches", 429, "too many watches are open, please try again later")
INTERNAL_ERROR: Final = Refusal(
    "internal_error", 500, "the audit sidecar failed; the server may have acted on the request"
)
