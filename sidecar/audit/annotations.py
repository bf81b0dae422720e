"""The key of every annotation that the sidecar writes. docs/events.md explains their values."""

from typing import Final

EVENT_ID: Final = "audit-sidecar/event-id"
INCOMPLETE: Final = "audit-sidecar/incomplete"
USER_UNKNOWN: Final = "audit-sidecar/user-unknown"

BODY_OMITTED: Final = "audit-sidecar/body-omitted"
BODY_PARTIAL: Final = "audit-sidecar/body-partial"
BODY_CUT: Final = "audit-sidecar/body-cut"
CONTENT_HIDDEN: Final = "audit-sidecar/content-hidden"
CONTENT_MISSING: Final = "audit-sidecar/content-missing"
DUPLICATE_KEYS: Final = "audit-sidecar/duplicate-keys"
ESCROW: Final = "audit-sidecar/escrow"
FINGERPRINTS: Final = "audit-sidecar/fingerprints"
NEVER_SENT: Final = "audit-sidecar/never-sent"
OBJECT_REF_INCOMPLETE: Final = "audit-sidecar/object-ref-incomplete"
OUTCOME_UNKNOWN: Final = "audit-sidecar/outcome-unknown"
REDACTED: Final = "audit-sidecar/redacted"

READ_BACK: Final = "audit-sidecar/read-back"
# Its values. With the first three, responseObject is the object that was read.
SAME_VERSION: Final = "same-version"
OTHER_VERSION: Final = "other-version"
UNKNOWN_VERSION: Final = "unknown-version"
NOT_FOUND: Final = "not-found"
READ_FAILED: Final = "failed"

POD: Final = "audit-sidecar/pod"
CHAIN: Final = "audit-sidecar/chain"

# On the sidecar's own events. docs/verifying.md explains their values.
OWN_EVENT: Final = "audit-sidecar/own-event"
SEAL: Final = "audit-sidecar/seal"
PUBLIC_KEY: Final = "audit-sidecar/public-key"
CONTINUES: Final = "audit-sidecar/continues"
LOST_EVENTS: Final = "audit-sidecar/lost-events"
REPLACED: Final = "audit-sidecar/replaced"
POLICY_HASH: Final = "audit-sidecar/policy-sha256"
REDACTION_HASH: Final = "audit-sidecar/redaction-sha256"

# Added by the commands that read logs. docs/reading-logs.md explains their values.
JOIN: Final = "audit-sidecar/join"
FRONT_CODE: Final = "audit-sidecar/kube-apiserver-code"
CONVERTED_FROM: Final = "audit-sidecar/converted-from"
DAMAGED: Final = "audit-sidecar/damaged"
REVEALED: Final = "audit-sidecar/revealed"

TRUNCATED: Final = "audit.k8s.io/truncated"  # kube-apiserver's own
