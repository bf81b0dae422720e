"""What a running sidecar keeps out of its memory."""

import re

from tests.rig.server import FLUNDERS
from tests.rig.sinks import create

UNWANTED = {
    *("aiohttp", "dateutil", "kubernetes.client.api_client", "pydantic"),  # the generated Kubernetes API
    *("oauthlib", "requests", "yaml"),  # what its reader of kubeconfigs would import
    *("cbor2", "google.protobuf"),  # until a body needs them
    *("jinja2", "sqlite3", "wsproto", "zstandard"),  # of the other programs
}


def test_a_working_sidecar_imports_no_large_library_that_it_does_not_use(start_pod, api, receiver, tmp_path):
    api.users["scraper-token"] = {"username": "scraper"}
    pod = start_pod(
        f"--authentication-kubeconfig={api.kubeconfig}",
        f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}",
        env={"PYTHONVERBOSE": "1"},
    )
    create(pod, 1)
    reply = pod.client().get(FLUNDERS, {"Authorization": "Bearer scraper-token"})
    assert pod.sidecar.event_for(reply)["user"]["username"] == "scraper"
    assert pod.sidecar.metric("audit_sidecar_build_info") == 1
    receiver.wait_for(2)

    imported = set(re.findall(r"import '([\w.]+)' #", pod.sidecar.stderr()))
    assert {"urllib3", "twisted.web.client"} <= imported
    assert imported & UNWANTED == set()
