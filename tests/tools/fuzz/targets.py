"""Every target, by name."""

from tests.tools.fuzz import (
    bodies,
    closed_files,
    configuration,
    digests,
    framing,
    headers,
    http2,
    logs,
    manifests,
    read_port,
    redaction,
    storage,
    urls,
)
from tests.tools.fuzz.target import combined

TARGETS = {
    "framing": combined(framing),
    "http2": combined(http2),
    "headers": combined(headers),
    "urls": combined(urls),
    "configuration": combined(configuration),
    "manifests": combined(manifests),
    "spool": combined(storage),
    "digests": combined(digests),
    "index": combined(closed_files),
    "read-port": combined(read_port),
    "bodies": combined(bodies),
    "redaction": combined(redaction),
    "logs": combined(logs),
}
