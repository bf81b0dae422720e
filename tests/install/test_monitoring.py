"""The dashboard and the alerts, in a real Prometheus that scrapes a real sidecar and collector."""

import contextlib
import http.client
import json
from urllib.parse import urlencode

import pytest
import yaml

from tests.install.bases import ROOT, save
from tests.rig.collector import Collector
from tests.rig.daemon import Daemon
from tests.rig.programs import program
from tests.rig.sinks import create
from tests.rig.waiting import free_port, wait_until
from tests.tools.prometheus_rule import prometheus_rule

MANIFESTS = ROOT / "manifests"
SHIPPED = (MANIFESTS / "prometheus-rule.yaml").read_text()
LABELS = {"namespace": "shop", "audited_server": "carts"}  # as pod-monitor.yaml gives them


def test_the_prometheus_rule_holds_the_alerts():
    """If not, run the command in its first line."""
    assert prometheus_rule() == SHIPPED
    assert yaml.safe_load(SHIPPED)["spec"] == yaml.safe_load((MANIFESTS / "alerts/rules.yaml").read_text())


@contextlib.contextmanager
def prometheus(directory, admin_port, collector_port):
    """Gives a function from a query to the labels of its results."""
    job = {
        "job_name": "sidecars",
        "static_configs": [
            {"targets": [f"127.0.0.1:{admin_port}"], "labels": LABELS},
            {"targets": [f"127.0.0.1:{collector_port}"]},
        ],
    }
    config = save(
        directory / "prometheus.yaml", [{"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}]
    )
    port = free_port()
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    daemon = Daemon(directory / "prometheus", program("prometheus"), *flags)

    def query(expression):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            try:
                connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
            except ConnectionRefusedError:
                return []
            response = connection.getresponse()
            if response.status == 503:  # still starting
                return []
            answer = json.load(response)
        assert answer["status"] == "success", answer
        return [result["metric"] for result in answer["data"]["result"]]

    try:
        yield query
    finally:
        daemon.stop()


@pytest.fixture
def collector(tmp_path):
    collector = Collector(tmp_path / "collector").start()
    yield collector
    collector.kill()


@pytest.mark.cluster
def test_every_panel_has_data_and_a_sidecar_that_goes_raises_the_alert(start_pod, collector, tmp_path):
    pod = start_pod(f"--audit-webhook-config-file={collector.write_kubeconfig()}")
    create(pod, 1)
    panels = json.loads((MANIFESTS / "dashboard.json").read_text())["panels"]
    [group] = yaml.safe_load(SHIPPED)["spec"]["groups"]
    alerts = {rule["alert"]: rule["expr"] for rule in group["rules"]}

    with prometheus(tmp_path, pod.sidecar.admin_port, collector.admin_port) as query:
        for panel in panels:
            expression = (
                panel["targets"][0]["expr"].replace("$namespace", ".*").replace("$__rate_interval", "1m")
            )
            wait_until(lambda expression=expression: query(expression), panel["title"], 60)
        # The tests' certificates are short-lived.
        assert [
            name for name, expression in alerts.items() if query(expression) and "Certificate" not in name
        ] == []

        pod.sidecar.stop()
        removed = wait_until(lambda: query(alerts["AuditSidecarRemoved"]), "the alert", 60)
    assert removed == [LABELS | {"job": "sidecars"}]
