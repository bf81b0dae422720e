"""The proxies under test. Each runs on its own core, on loopback, and checks certificates on both sides."""

import ssl
import subprocess
import time

import msgspec

from sidecar.audit.annotations import OWN_EVENT
from tests.rig.collector import Collector
from tests.rig.programs import program
from tests.rig.sidecar import Sidecar
from tests.rig.waiting import free_port, wait_until
from tests.tools.benchmark import usage
from tests.tools.benchmark.setting import BenchmarkError, endpoint, on_core


class Contender:
    """`sink` is "log" or "webhook", and `flags` are for the sidecar alone."""

    process = None
    audited_methods = ()

    def __init__(self, setting, directory, sink="log", flags=()):
        self.setting, self.directory, self.sink, self.flags = setting, directory, sink, flags
        self.port, self.backend_port, self.receiver_port = free_port(), free_port(), free_port()
        self.webhook_config = setting.kubeconfig(directory / "webhook.json", self.receiver_port)
        self.server_endpoint = endpoint(setting.serving, setting.authority)
        self.client_endpoint = endpoint(setting.client, setting.authority)

    @property
    def measured_pids(self):
        return [self.process.pid] if self.process else []

    def spawn(self):
        with (self.directory / "stderr").open("wb") as output:
            environment = {"TMPDIR": str(self.directory)}
            self.process = subprocess.Popen(self.command(), stdout=output, stderr=output, env=environment)

    def __enter__(self):
        began = time.monotonic()
        with on_core(self.setting.proxy_core):
            self.spawn()
        while self.process and not self._shakes_hands():
            if self.process.poll() is not None or time.monotonic() > began + 60:
                self.process.kill()
                raise BenchmarkError(f"did not start:\n{self.diagnostics()}")
            time.sleep(0.005)
        self.start_seconds = time.monotonic() - began
        return self

    def _shakes_hands(self):
        """A connection alone would prove little: the kernel accepts it as soon as the port is bound."""
        try:
            ssl.get_server_certificate(("127.0.0.1", self.port), timeout=60)
        except OSError:
            return False
        return True

    def diagnostics(self):
        return (self.directory / "stderr").read_text()[-2000:] if self.process else ""

    def __exit__(self, _, error, __):
        if isinstance(error, BenchmarkError):
            error.add_note(self.diagnostics())
        if self.process:
            self.process.kill()
            self.process.wait()


class Direct(Contender):
    """No proxy: the latency that the others add to."""

    def spawn(self):
        self.backend_port = self.port


class OurSidecar(Contender):
    audited_methods = ("GET", "POST", "PUT", "PATCH")

    def spawn(self):
        webhook = [
            "--audit-log-path=",
            f"--audit-webhook-config-file={self.webhook_config}",
            f"--audit-webhook-spool-dir={self.directory / 'spool'}",
        ]
        self.sidecar = Sidecar(
            self.directory,
            self.backend_port,
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.setting.serving.cert_file}",
            f"--tls-private-key-file={self.setting.serving.key_file}",
            *self.setting.trust_flags,
            # Every event is checked afterwards, so no rotated file may be removed.
            *(webhook if self.sink == "webhook" else ["--audit-log-maxbackup=0"]),
            *self.flags,
            python=self.setting.python,
        )
        self.sidecar.spawn()
        self.process = self.sidecar.process
        files = {"Cert": "tls.crt", "Key": "tls.key", "CA": "ca.crt"}
        self.server_endpoint = {key: str(self.sidecar.backend_pki_dir / name) for key, name in files.items()}

    def __enter__(self):
        super().__enter__()
        self.sidecar.wait_for_ports()
        wait_until(lambda: self.sidecar.admin("/readyz").status == 200, "the sidecar's /readyz")
        return self

    def logged_events(self):
        return read_logs(self.sidecar.log_path.parent.glob("audit.log*"))


class Relay(OurSidecar):
    """The sidecar's API relay. Here the rig's client is the aggregated server, and its server the cluster."""

    audited_methods = ()

    def spawn(self):
        cluster = self.setting.kubeconfig(self.directory / "cluster.json", self.backend_port)
        self.sidecar = Sidecar(
            self.directory,
            free_port(),
            f"--api-relay-port={self.port}",
            f"--authentication-kubeconfig={cluster}",
            "--authentication-skip-lookup",
            *self.setting.trust_flags,
            python=self.setting.python,
        )
        self.sidecar.spawn()
        self.process = self.sidecar.process
        self.server_endpoint["Anonymous"] = True
        self.client_endpoint["CA"] = str(self.sidecar.backend_pki_dir / "ca.crt")


class Collecting(OurSidecar):
    """`collect`. The sidecar that feeds it shares the rig's core, and is not measured."""

    def spawn(self):
        self.collector = Collector(
            self.directory / "collector", "--audit-log-maxbackup=0", python=self.setting.python
        )
        self.webhook_config = self.collector.start().write_kubeconfig()
        with on_core(self.setting.rig_core):
            super().spawn()
        self.process, self.sink = self.collector.process, "collector"

    def __exit__(self, *error):
        self.sidecar.kill()
        super().__exit__(*error)

    def await_empty_spool(self):
        wait_until(lambda: not self.sidecar.metric("audit_sidecar_spool_events"), "the collector to take all")

    def logged_events(self):
        return requests_in(self.collector.lines())


class DefaultInstall(Collecting):
    """The sidecar and `collect`, on one core and measured together."""

    @property
    def measured_pids(self):
        return [self.sidecar.process.pid, self.collector.process.pid]

    def __enter__(self):
        super().__enter__()
        usage.pin(self.sidecar.process.pid, self.setting.proxy_core)
        return self


def read_logs(paths):
    for path in paths:
        with path.open("rb") as log:
            yield from requests_in(log)


def requests_in(lines):
    events = (msgspec.json.decode(line) for line in lines if line.endswith(b"\n"))
    return (event for event in events if OWN_EVENT not in event.get("annotations", {}))


class Peer(Contender):
    """ConfigButler's apiservice-audit-proxy, with its defaults. It has only a webhook."""

    audited_methods = ("POST", "PUT", "PATCH")

    def command(self):
        setting, self.sink = self.setting, "webhook"
        return [
            setting.peer_binary,
            f"--listen-address=127.0.0.1:{self.port}",
            f"--tls-cert-file={setting.serving.cert_file}",
            f"--tls-private-key-file={setting.serving.key_file}",
            f"--client-ca-file={setting.front_proxy_ca_file}",
            f"--backend-url=https://127.0.0.1:{self.backend_port}",
            f"--backend-ca-file={setting.authority.cert_file}",
            f"--backend-client-cert-file={setting.client.cert_file}",
            f"--backend-client-key-file={setting.client.key_file}",
            f"--webhook-kubeconfig={self.webhook_config}",
        ]


class Nginx(Contender):
    """The floor: it audits nothing, logs nothing and keeps every body off the disk."""

    def command(self):
        config = self.directory / "nginx.conf"
        config.write_text(_NGINX_CONFIG.format(proxy=self, setting=self.setting))
        return [program("nginx"), "-e", "stderr", "-p", self.directory, "-c", config]


_NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    map $http_upgrade $connection_upgrade {{ default upgrade; "" ""; }}
    upstream server {{ server 127.0.0.1:{proxy.backend_port}; keepalive 512; keepalive_requests 1000000000; }}
    server {{
        listen 127.0.0.1:{proxy.port} ssl http2;
        keepalive_requests 1000000000;
        ignore_invalid_headers off;  # or it would drop the extras, whose names hold dots and percent signs
        client_max_body_size 0;
        client_body_buffer_size 16m;
        ssl_protocols TLSv1.3;
        ssl_session_tickets off;
        ssl_certificate {setting.serving.cert_file};
        ssl_certificate_key {setting.serving.key_file};
        ssl_client_certificate {setting.front_proxy_ca_file};
        ssl_verify_client on;
        location / {{
            proxy_pass https://server;
            proxy_http_version 1.1;
            proxy_set_header Connection $connection_upgrade;
            proxy_set_header Upgrade $http_upgrade;
            proxy_buffering off;
            proxy_buffer_size 64k;
            proxy_buffers 4 64k;
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_certificate {setting.client.cert_file};
            proxy_ssl_certificate_key {setting.client.key_file};
            proxy_ssl_trusted_certificate {setting.authority.cert_file};
            proxy_ssl_name localhost;
            proxy_ssl_verify on;
        }}
    }}
}}
"""

CONTENDERS = {"sidecar": OurSidecar, "peer": Peer, "nginx": Nginx, "direct": Direct}
