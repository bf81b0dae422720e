"""Each module of tests gets a cluster. Its FAMILY says which addresses that has."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.install.bases import ROOT
from tests.nodes.rig.cluster import Cluster
from tests.nodes.rig.images import BUILT, install_package
from tests.nodes.rig.manual import Release
from tests.nodes.rig.servers import all_images
from tests.nodes.rig.setup import load, running_cluster
from tests.nodes.rig.site import site_on
from tests.rig.programs import lacking

PREVIOUS_VERSION, PREVIOUS_COMMIT = "0.2.0", "afd8162"


@pytest.fixture(scope="session")
def previous_release(tmp_path_factory):
    """None in a copy of the project that lacks its history."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", PREVIOUS_COMMIT], capture_output=True)
    if archive.returncode:
        return None
    source = tmp_path_factory.mktemp("previous-source")
    subprocess.run(["tar", "-C", source, "-x"], input=archive.stdout, check=True)
    return Release(PREVIOUS_VERSION, source, install_package(source, source / "installed"))


@pytest.fixture(scope="session")
def images(tmp_path_factory, previous_release):
    if os.geteuid() or not Path("/sys/fs/cgroup/pids/cgroup.procs").exists():
        lacking("nodes need root and cgroup v1")
    if not BUILT.exists():
        lacking("the image is missing: run .ci/image")
    releases = {previous_release.version: previous_release.package} if previous_release else {}
    directory = tmp_path_factory.mktemp("images")
    yield all_images(directory, releases)
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory, images):
    if kept := os.environ.get("NODES_CLUSTER"):
        load(Cluster(Path(kept)), images)
        yield Cluster(Path(kept))
    else:
        with running_cluster(tmp_path_factory.mktemp("cluster"), images, request.module.FAMILY) as started:
            yield started


@pytest.fixture
def site(cluster, tmp_path):
    with site_on(cluster, tmp_path) as empty:
        yield empty
