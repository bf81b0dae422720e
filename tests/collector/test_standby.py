"""What the standby stores. test_in_cluster.py runs it between real sidecars and a real collector."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from sidecar.collector.keys import SharedKeys
from sidecar.collector.standby import BatchQueue
from sidecar.trail.digests import Sender
from tests.rig.client import Client
from tests.rig.collector import event_list, ours

STORED = Path(__file__).parent / "stored"


def test_a_queue_of_version_1_gives_each_senders_batches_in_order(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "standby-v1.sqlite")) as database:
        database.executescript((STORED / "standby-v1.sql").read_text())
    queue, a, b = BatchQueue(tmp_path), Sender("a", "shop/a-1", "u-1"), Sender("b")
    assert dict(queue.bytes_by_sender()) == {a: 12, b: 7}
    batch = queue.oldest()
    assert batch[:2] == (a, b"first\nthird\n")
    queue.add(a, b"fourth\n")
    queue.remove(batch)
    assert dict(queue.bytes_by_sender()) == {a: 7, b: 7}
    assert queue.oldest()[:2] == (b, b"second\n")


def test_a_root_key_of_version_1_gives_each_account_its_own_key_for_ever(tmp_path):
    shutil.copy(STORED / "fingerprint-key-v1", tmp_path)
    keys = SharedKeys(tmp_path, make=True)
    assert [keys.fingerprint_key(account)[:4].hex() for account in ("a", "b")] == ["65b6c64e", "ef832543"]


def test_one_sender_cannot_fill_the_standby(start_collector, api, tmp_path):
    (token := tmp_path / "token").write_text("made-up")
    standby = start_collector(
        *("--standby", "--audit-log-path=", "--audit-webhook-spool-maxsize=1"),
        *("--audit-collector=audit/collector", f"--audit-collector-token-file={token}"),
        f"--authentication-kubeconfig={api.kubeconfig}",
    )
    assert [standby.post(ours(n, padding=100_000)) for n in range(10)] == [202] * 8 + [503] * 2
    with Client(standby.port, standby.ca.issue("another")) as client:
        assert client.request("POST", "/", event_list([ours(padding=100_000)])).status == 202
    assert standby.stop() == 0
    assert 900_000 < standby.start().metric("audit_sidecar_standby_bytes") < 1_000_000
