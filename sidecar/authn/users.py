"""Users as Kubernetes' authenticators make them, and its refusal to let one act as another."""

import hashlib
import re
from typing import Final

from cryptography import x509
from cryptography.x509.oid import NameOID
from msgspec.structs import replace

from sidecar.audit.event import SERVICE_ACCOUNT_PREFIX, ResponseStatus, User
from sidecar.tls.certificates import read_certificate

_UID: Final = x509.ObjectIdentifier("1.3.6.1.4.1.57683.2")
_SERVICE_ACCOUNT: Final = re.compile(f"{SERVICE_ACCOUNT_PREFIX}([-a-z0-9]+):[-a-z0-9.]+")

NOBODY: Final = User()
ANONYMOUS: Final = User("system:anonymous", groups=("system:unauthenticated",))

_QUOTED: Final = r'"(?:[^"\\]|\\.)*"'
# responsewriters.ForbiddenStatusError. The verb is `impersonate` or, from 1.36, `impersonate:<mode>` or
# `impersonate-on:<mode>:<verb>`. Matching from the start keeps an object's name from imitating it.
_REFUSAL: Final = re.compile(
    rf'(?:[^ "]+ (?:{_QUOTED} )?is )?forbidden: User {_QUOTED} cannot impersonate(?:[ :]|-on:)'
)


def authenticated(user: User) -> User:
    """`user` in the group system:authenticated, by the rules of AuthenticatedGroupAdder."""
    if (
        user.username == ANONYMOUS.username
        or "system:authenticated" in user.groups
        or "system:unauthenticated" in user.groups
    ):
        return user
    return replace(user, groups=(*user.groups, "system:authenticated"))


def impersonated(user: User) -> User:
    """`user` in the groups that WithImpersonation adds."""
    if not user.groups and (account := _SERVICE_ACCOUNT.fullmatch(user.username)):
        user = replace(user, groups=("system:serviceaccounts", f"system:serviceaccounts:{account[1]}"))
    if user.username == ANONYMOUS.username and ANONYMOUS.groups[0] not in user.groups:
        return replace(user, groups=user.groups + ANONYMOUS.groups)
    return authenticated(user)


def common_name(certificate: x509.Certificate) -> str:
    """Of several, Go keeps the last."""
    names = _subject_values(certificate, NameOID.COMMON_NAME)
    return names[-1] if names else ""


def user_of(der: bytes) -> User | None:
    """The holder of a verified certificate, as in CommonNameUserConversion. ValueError for a bad UID."""
    certificate = read_certificate(der)
    name = common_name(certificate)
    if not name:
        return None
    uids = _subject_values(certificate, _UID)
    if len(uids) > 1 or "" in uids:
        raise ValueError("a certificate may hold one UID, which may not be empty")
    credential = f"X509SHA256={hashlib.sha256(der).hexdigest()}"
    return authenticated(
        User(
            username=name,
            uid=uids[0] if uids else "",
            groups=_subject_values(certificate, NameOID.ORGANIZATION_NAME),
            extra={"authentication.kubernetes.io/credential-id": [credential]},
        )
    )


def _subject_values(certificate: x509.Certificate, oid: x509.ObjectIdentifier) -> tuple[str, ...]:
    return tuple(str(attribute.value) for attribute in certificate.subject.get_attributes_for_oid(oid))


def refuses_impersonation(status: ResponseStatus) -> bool:
    """Whether the request never ran as the other user. A 403 that gives no reason, as for HEAD, counts."""
    return status.code == 403 and (not status.message or _REFUSAL.match(status.message) is not None)
