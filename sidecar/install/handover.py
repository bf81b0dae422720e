"""How the sidecar takes a server's place: how the server's listener moves, and how it comes to trust us.

Each way is a function that returns a Handover, such as `by_flags.hand_over`. The plan adds the rest.
"""

from dataclasses import dataclass, field

from sidecar.install.edits import Edit, ObjectEdits
from sidecar.install.model import Json, Mount, Variable


@dataclass(frozen=True, kw_only=True)
class Handover:
    public_port: int  # the sidecar's
    inner_port: int  # the server's
    admin_port: int
    added_ports: list[int]  # all that the pod did not use before
    sealed: bool  # whether the server refuses every caller but the sidecar

    # For the sidecar's container.
    settings: dict[str, str]  # its flags, by name
    mounts: list[Mount]  # of the server's volumes
    own_mounts: list[Mount] = field(default_factory=list)  # of volumes that `edits` add
    env: list[Variable]

    # For the rest of the pod, and beyond.
    edits: list[Edit]
    object_edits: list[ObjectEdits] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)  # new objects; the plan gives them their namespace

    watched_flags: str  # a pattern for the names of the server's flags that all this depends on
    uid_header: bool = False
    probe_path: str = "/livez"  # answers without credentials; empty if nothing is known to
    policy: str = ""  # the text of an audit policy that suits the server, if the usual ones do not
    notes: list[str] = field(default_factory=list)  # whole sentences for the operator

    @property
    def self_signed(self) -> bool:
        return "tls-cert-file" not in self.settings
