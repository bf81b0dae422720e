"""Keeps a cluster up, to try things by hand. Needs root, and the image that .ci/image builds.

python -m tests.nodes DIRECTORY up [IPv6]   makes it, and holds it until interrupted
python -m tests.nodes DIRECTORY load        gives the nodes the checkout's source as it is now
python -m tests.nodes DIRECTORY deploy      installs a server with the sidecar, and the collector
python -m tests.nodes DIRECTORY COMMAND...  runs kubectl, helm, audit-sidecar or a shell as its admin

With NODES_CLUSTER=DIRECTORY, the tests use this cluster and make none.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.install.bases import COMPONENTS, build
from tests.nodes.rig.cluster import Cluster
from tests.nodes.rig.servers import all_images, stand_in
from tests.nodes.rig.setup import load, running_cluster
from tests.nodes.rig.site import IMAGES


def main(directory, words, scratch):
    match words:
        case ["up", *family]:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            with running_cluster(directory, all_images(scratch), *family):
                print(f"The cluster is up, until process {os.getpid()} ends.", flush=True)
                signal.pause()
        case ["load"]:
            load(Cluster(directory), all_images(scratch))
        case ["deploy"]:
            cluster, components = Cluster(directory), [COMPONENTS / "wardle", COMPONENTS / "collector"]
            cluster.apply(*build(scratch, stand_in(cluster), *components, images=IMAGES))
        case _:
            sys.exit(subprocess.call(Cluster(directory).command(*words)))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), sys.argv[2:], Path(scratch))
