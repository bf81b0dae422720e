"""What manifests cannot show about an installation, so that the operator says it."""

from dataclasses import dataclass, field

from sidecar.install import layout


@dataclass(frozen=True, kw_only=True)
class Choices:
    image: str = layout.SIDECAR
    destination: str = "collector"  # one of destination.NAMES
    collector: str = layout.COLLECTOR  # NAMESPACE/NAME
    with_collector: bool = False
    rules: dict[str, str] = field(default_factory=dict)  # the text of any of layout.CONFIGS
    release: tuple[int, int] = (1, 36)  # of Kubernetes
    seal: bool = True
    allow_host_network: bool = False
    uid_header: bool = False
    openshift: bool = False
    inner_port: int = 0  # 0 has the plan choose
    admin_port: int = 0
