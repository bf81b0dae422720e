"""What operators and accidents do to a pod. Each step waits until it has provably taken effect."""

import itertools
import signal
import time
from contextlib import contextmanager

from tests.rig.audit_log import write_policy
from tests.rig.pki import Authority
from tests.rig.receiver import HANG
from tests.rig.server import GROUP_VERSION
from tests.rig.waiting import wait_until
from tests.tools.soak.load import PATIENCE, QUIET, ask_as_aggregator, expect

_CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_CA_KEY = "requestheader-client-ca-file"


def _replace(path, data):
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


def write_soak_policy(path, level_of_reads):
    writes = {"level": "RequestResponse", "verbs": ["create", "update", "patch", "delete"]}
    rules = [writes, {"level": level_of_reads, "resources": [{"group": GROUP_VERSION.split("/")[0]}]}]
    fields = {"omitStages": ["RequestReceived"], "omitManagedFields": True}
    return write_policy(path.with_suffix(".new"), rules, **fields).replace(path)


class Disturbances:
    def __init__(self, front, api, collector, receiver, load, policy_file, outage_seconds):
        self.front, self.api, self.load = front, api, load
        self.collector, self.receiver = collector, receiver
        self.record, self.policy_file, self.outage_seconds = load.record, policy_file, outage_seconds
        self._authority = front.front_proxy_ca
        self._levels = itertools.cycle(["RequestResponse", "Metadata"])
        self._outages = itertools.cycle([None, 503, HANG])

    @property
    def cycle(self):
        """The old CA is retired well after the new one came, as an operator would."""
        return [
            self.rotate_ca,
            self.reload_policy,
            self.receiver_outage,
            self.kill_collector,
            self.kill_server,
            self.retire_ca,
        ]

    def _status_for(self, credential):
        reply, _ = ask_as_aggregator(self.api.sidecar.port, credential)
        return reply.status

    def rotate_ca(self):
        """Through kube-apiserver's own files: it publishes the new CA, then calls with a new certificate."""
        front, previous = self.front, self._authority
        self._authority = Authority(front.directory / "pki", f"front-proxy-ca-{time.time_ns()}")
        credential = self._authority.issue("front-proxy-client")
        _replace(front.front_proxy_ca.cert_file, previous.pem + self._authority.pem)
        wait_until(lambda: self._status_for(credential) == 200, "the sidecar to trust a new CA", PATIENCE)
        self._retiring = previous.issue("front-proxy-client")
        _replace(front.front_proxy.key_file, credential.key_file.read_bytes())
        _replace(front.front_proxy.cert_file, credential.cert_file.read_bytes())
        self.load.credential = credential

    def retire_ca(self):
        _replace(self.front.front_proxy_ca.cert_file, self._authority.pem)

        def retired():
            # kube-apiserver only adds to the ConfigMap, the old CA too until it has reread its file.
            config_map = self.front.request("GET", _CONFIG_MAP).json()
            config_map["data"][_CA_KEY] = self._authority.pem.decode()
            self.front.request("PUT", _CONFIG_MAP, config_map)
            return self._status_for(self._retiring) == 401

        wait_until(retired, "the sidecar to refuse the old CA", PATIENCE)

    def reload_policy(self):
        """A broken edit first, under which writes must go on being recorded."""
        sidecar, level = self.api.sidecar, next(self._levels)
        complaints = sidecar.stderr().count("Everything")
        _replace(self.policy_file, b"{apiVersion: audit.k8s.io/v1, rules: [{level: Everything}]}")
        wait_until(
            lambda: sidecar.stderr().count("Everything") > complaints, "a bad policy's refusal", PATIENCE
        )
        write_soak_policy(self.policy_file, level)

        def in_force():
            before = sidecar.metric("apiserver_audit_level_total", level="Metadata")
            for _ in range(3):
                expect(self.front.request("GET", f"{QUIET}/beacon"), 200)
            at_metadata = sidecar.metric("apiserver_audit_level_total", level="Metadata") - before
            return at_metadata >= 3 if level == "Metadata" else at_metadata == 0

        wait_until(in_force, f"reads to be audited at {level}", PATIENCE)

    def receiver_outage(self):
        """In turn: nobody listens, the receiver answers 503, and it hangs."""
        working, failure = self.receiver.answer, next(self._outages)
        if failure:
            self.receiver.answer = lambda post: failure
        else:
            self.receiver.stop()
        time.sleep(self.outage_seconds)
        self.receiver.stop()
        self.receiver.answer = working
        self.receiver.start()

    def kill_collector(self):
        """No caller may notice."""
        self.record.note_diagnostics(self.collector)
        self.collector.kill()
        time.sleep(self.outage_seconds)
        self.collector.start()

    def kill_server(self):
        with self._api_outage():
            self.api.server.stop()
            self.api.server.start()

    def kill_sidecar(self):
        self.record.note_diagnostics(self.api.sidecar)
        with self._api_outage():
            self.api.sidecar.restart(signal.SIGKILL)

    @contextmanager
    def _api_outage(self):
        def serving():
            available = self.front.availability(GROUP_VERSION)["status"] == "True"
            return available and self.front.request("GET", QUIET, user="ana").status == 200

        with self.record.api_down.expected():
            with self.record.server_down.expected():
                yield
            wait_until(serving, "the aggregator to see that the pod is back", PATIENCE)
