"""The archive example's own script, with rclone and a real S3 server."""

import json
import os
import random
import secrets
import subprocess
from pathlib import Path

import pytest
import yaml
from msgspec import Raw

from sidecar.cli.main import main
from tests.rig.daemon import Daemon
from tests.rig.programs import program
from tests.rig.store import HOUR, ChainedPod, Claim
from tests.rig.waiting import free_port, wait_until

pytestmark = pytest.mark.cluster

EXAMPLE = Path(__file__).parents[2] / "manifests/examples/archive/cron-job.yaml"


def script():
    pod_spec = yaml.safe_load(EXAMPLE.read_text())["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    return pod_spec["containers"][0]["command"]


@pytest.fixture
def run(tmp_path):
    """Runs a command with the variables that the example's Secret would give, for SeaweedFS on loopback."""
    weed, rclone = program("weed"), program("rclone")
    access, secret, port = secrets.token_hex(8), secrets.token_hex(16), free_port()
    identity = {
        "name": "a",
        "credentials": [{"accessKey": access, "secretKey": secret}],
        "actions": ["Admin"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = [
        f"-{part}.port{kind}={free_port()}"
        for part in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    server = Daemon(
        tmp_path / "seaweedfs",
        *(weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", *ports),
        *("-master.volumeSizeLimitMB=16", "-volume.max=20", "-volume.minFreeSpace=0"),
        *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
        *(f"-s3.config={tmp_path}/s3.json", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
    )
    remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": f"http://127.0.0.1:{port}"}
    remote |= {"ACCESS_KEY_ID": access, "SECRET_ACCESS_KEY": secret}
    env = {f"RCLONE_CONFIG_ARCHIVE_{name}": value for name, value in remote.items()}
    env |= {
        "DESTINATION": "archive:audit/log",
        "HOME": str(tmp_path),
        "PATH": f"{Path(rclone).parent}:{os.defpath}",
    }

    def run(*command, cwd=None):
        return subprocess.run(command, cwd=cwd, env=env).returncode

    try:
        wait_until(lambda: run("rclone", "mkdir", "archive:audit") == 0, "the bucket", timeout=120)
        yield run
    finally:
        server.stop()


def test_the_copy_in_a_bucket_verifies_alone_and_outlasts_retention(run, tmp_path, capsys):
    def verify(*flags):
        assert run("rclone", "sync", "archive:audit/log", tmp_path / "copy") == 0
        main(["verify", "-o", "json", *flags, str(tmp_path / "copy")])
        return json.loads(capsys.readouterr().out)

    command = script()
    claim = Claim(tmp_path, capacity=512 << 10)
    for number in range(8):
        pod, body = (
            ChainedPod(claim, f"shop/server-{number}"),
            Raw(b'"%b"' % random.randbytes(80_000).hex().encode()),
        )
        claim.post(pod.start(), pod.request(verb="get", response_object=body), pod.own("stop")).wait(HOUR)
        assert run(*command, cwd=claim.folder) == 0
    assert claim.verify().events < 24
    report = verify(f"--anchor={claim.store.status.anchor}")
    assert (report["verdict"], report["events"]) == ("whole", 24)

    oldest = claim.files("audit-*")[0]
    oldest.write_bytes(b"forged")
    assert run(*command, cwd=claim.folder) != 0
    assert verify()["verdict"] == "whole"
    assert run("rclone", "deletefile", f"archive:audit/log/{oldest.name}") == 0
    assert verify()["verdict"] == "altered"


def test_the_copy_is_whole_while_retention_cuts_old_writes_between_two_digests(run, tmp_path):
    claim = Claim(tmp_path, capacity=1 << 20)
    pod = ChainedPod(claim)

    def write():
        body = Raw(b'"%b"' % random.randbytes(40_000).hex().encode())
        claim.post(pod.request("eve", response_object=body)).wait()

    claim.post(pod.start())
    for _ in range(14):
        write()
        claim.wait(HOUR)
    assert run(*script(), cwd=claim.folder) == 0
    while not claim.files("metadata-*"):
        write()
    claim.post(pod.own("stop"))
    for copied in False, True:
        assert run(*script(), cwd=claim.folder) == 0
        assert run("rclone", "sync", "archive:audit/log", tmp_path / "copy") == 0
        details = [gap.detail for gap in claim.verify(folder=tmp_path / "copy").gaps if gap.kind != "silence"]
        assert (details, any((tmp_path / "copy").glob("metadata-*"))) == ([], copied)
        claim.wait(HOUR)
