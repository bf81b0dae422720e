"""A target for the digests that `verify` is given, by a forger who can sign them."""

import base64
import shutil
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sidecar.trail import digests
from sidecar.trail.folder import LocalFolder
from sidecar.trail.verify_store import verify_store
from tests.tools.fuzz.target import scratch, target

STORED = Path(__file__).parents[2] / "collector/stored-claims/digests-v1"
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
DRAFT = (STORED / digests.DRAFT).read_bytes()
SIGNED = DRAFT[len(b'{"digest":') : DRAFT.rindex(b',"signature"')]


@target(
    [SIGNED, SIGNED.replace(b'"audit.log","size":', b'"audit.log","size":-')],
    b'"type":"deleted"|"type":"closed"|"type":"limits"|"move":{"names":[]}|"reason":"age"|1e300|-1|null',
)
def draft(data):
    """Whatever the newest key signs, there is a report, and the loss in an older digest stays in it."""
    signature = base64.b64encode(KEY.sign(b"audit-sidecar digest v1 " + data))
    with scratch() as root:
        folder = shutil.copytree(STORED, root / "log")
        (folder / digests.DRAFT).write_bytes(b'{"digest":%b,"signature":"%b"}\n' % (data, signature))
        report = verify_store(LocalFolder(folder))
    assert [gap.describe() for gap in report.gaps]
