"""Whether the value under a suspicious name is a secret, or something harmless that an investigator needs."""

import re
from typing import Final

from sidecar.audit.fingerprint_model import MARKER
from sidecar.redaction.names import NameKind, is_plural, kind_of
from sidecar.support.patterns import compile_pattern

# No harmless value is longer, so this much of a value is enough to judge it.
LONGEST_HARMLESS: Final = 256

_SWITCHES: Final = frozenset(
    {"", "true", "false", "yes", "no", "on", "off", "enabled", "disabled", "required", "optional", "auto"}
    | {"none", "null", "nil", "~", "0", "1", "-", "{}", "[]", MARKER.lower()}
)
_REFERENCE: Final = compile_pattern(
    r"""(?:(?i:bearer|basic|token)\ )?
    (?: \$\([\w.-]+\) | \$\{[\w.]+\} | \$[A-Z][A-Z_]+ | \[REDACTED\]    # a variable
      | \$\{(?:env|file|vault):[\w./:-]+\} | %[A-Z]+_[A-Z_]+% | %\(\w+\)s | <%=\ [^%]+\ %>
      | \$\((?:cat\ |<\ ?)[\w./$-]+\)
      | \$?\{\{(?:[^"'{}]*\.[^"'{}]*|\ [\w |]+\ |[a-z_]+)\}\}             # a template with no literal
      | \{\{-?\ (?!.*default\ ")(?:include|tpl|required|template|printf\ "%)[^{}]*\}\}
      | \{\{-?\ (?:include|print|printf|required)                       # one that a quote has cut short
      | <[a-z]+(?:[ _-][a-z]+)+> | <(?:password|token|secret|nil)>      # a placeholder
      | (?:arn:aws|vault:|ref\+\w+://|op://)[\w:/#@.-]*[/:][\w#@.-]+    # an entry in a secret store
      | (?:file://|~|\.\.?)?/(?:etc|var|run|opt|mnt|tmp|home|root|usr|srv|app|data|secrets?)
        (?:/(?:[\w.@/-]|\{\{[\w $.]+\}\})*+)?
      | (?:file://|~|\.\.?)?(?:/[a-z._][a-z0-9._-]*){2,}
      | [\w./-]+\.(?:key|pem|crt|json|ya?ml|txt|conf|p12|jks|kubeconfig)
      | [a-z0-9.-]+-(?:tls|certs?|creds|credentials)                    # the name of a Secret
    )""",
    re.VERBOSE | re.ASCII,
)
_URL: Final = compile_pattern(r"[a-z][a-z0-9+:]*://\S*")
_WORDS: Final = compile_pattern(
    r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+(?![a-z])|[-_,./ ]|\d{1,3}+(?=[-_,./ ]|\Z))++"
)
_AUTH_METHOD: Final = compile_pattern(
    r"allow|deny|rbac|abac|\bnode\b|webhook|basic\Z|bearer\Z|digest\Z|token\Z|password\Z|auth|oidc|ldap|saml"
    r"|jwt|tls|\biam\b|kerberos|scram|plain\Z|simple\Z|anonymous|default|internal|external|include|origin|omit"
    r"|cred|cert|account|identity",
    re.IGNORECASE,
)
_HAS_SCHEME: Final = compile_pattern(r"(?:bearer|basic|token|digest|apikey) \S", re.IGNORECASE)
_KEY_MATERIAL: Final = compile_pattern(r"[A-Za-z0-9+/=_.:~-]{12,}")
_PADDED_BASE64: Final = compile_pattern(r"(?:[\w+/]{4})*[\w+/]{2}[\w+/=]=")
_FIELD_NAME: Final = compile_pattern(r"[A-Za-z_][\w.-]{0,95}")
_HEADER_NAME: Final = compile_pattern(r"[A-Z][A-Za-z]{0,13}(?:-[A-Z][A-Za-z]{0,13})+")
_PIECE: Final = compile_pattern(r"[A-Za-z0-9+]{12,}")


def is_secret(kind: NameKind, value: str) -> bool:
    """Whether all of `value` is to be hidden. One that is not may still have a secret inside it."""
    if kind is NameKind.ORDINARY:
        return False
    value = value.strip()[: LONGEST_HARMLESS + 1]
    if kind is NameKind.MAYBE_KEY:
        return _looks_generated(value) and not _REFERENCE.fullmatch(value)
    if value.lower() in _SWITCHES or (len(value) <= LONGEST_HARMLESS and _REFERENCE.fullmatch(value)):
        return False
    if kind is NameKind.CONNECTION:
        return not (_URL.match(value) or "=" in value.rstrip("=") or "@tcp(" in value)
    if kind is NameKind.AUTH and not _HAS_SCHEME.match(value):
        return not (_URL.fullmatch(value) or (_WORDS.fullmatch(value) and _AUTH_METHOD.search(value)))
    return True


def is_secret_number(kind: NameKind, digits: str) -> bool:
    """In YAML an unquoted password of digits is a number. Under other names, a short number is a count."""
    return is_secret(kind, digits) and (kind is NameKind.PASSWORD or len(digits) > 5)


def is_secret_pair(name: str, value: str, among_pairs: bool) -> bool:
    """Whether a list of two is a name and its secret, as `[Authorization, …]` is, and not two names."""
    if not _FIELD_NAME.fullmatch(name) or not is_secret(kind_of(name), value) or is_plural(name):
        return False
    if among_pairs or _HAS_SCHEME.match(value) or name[0].isupper() != value[0].isupper():
        return True
    return len(value) > LONGEST_HARMLESS or not (_WORDS.fullmatch(value) or _HEADER_NAME.fullmatch(value))


def _looks_generated(value: str) -> bool:
    """Whether it is padded base64, or one long token with a stretch in it that is not made of words."""
    if not _KEY_MATERIAL.fullmatch(value):
        return _PADDED_BASE64.fullmatch(value) is not None
    return value.endswith("=") or any(not _WORDS.fullmatch(piece) for piece in _PIECE.findall(value))
