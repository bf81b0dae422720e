import pytest

from tests.rig.control_plane import ControlPlane


class MutatingControlPlane(ControlPlane):
    def apiserver_command(self, etcd_prefix):
        return [
            *super().apiserver_command(etcd_prefix),
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with MutatingControlPlane(tmp_path_factory.mktemp("mutating")).running() as started:
        yield started
