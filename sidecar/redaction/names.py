"""What a name says about its value: `s3SecretKey`, `X-Api-Key` and `DB_PASS` are judged by how they end."""

import re
from enum import Enum
from typing import Final

from sidecar.audit.fingerprint_model import MARKER
from sidecar.support.cache import Cache
from sidecar.support.patterns import compile_pattern


class NameKind(Enum):
    """What may stand under a name. `is_secret` has the test for each."""

    ORDINARY = "ordinary"
    PASSWORD = "a password, which may be any word or number"
    SECRET = "a token or a key"
    CONNECTION = "a connection string, of which only a part is secret"
    AUTH = "a credential, or the name of a method such as RBAC"
    MAYBE_KEY = "a generated key, or a name: of a Secret, a label or an entry in a map"


# The first row that matches wins. An ending matches even when it is run together with the word before it, as
# in PGPASSWORD, unless it begins with a space. An underscore stands for any separator, or for none.
ENDINGS: Final = (
    (NameKind.PASSWORD, "pass_word|passwd|pass|pwd| pw|bindpw|rootpw| psk|mnemonic|community_string"),
    (NameKind.SECRET, "token|secret|secret_id|kube_config|docker_config_json|dockercfg|string_data"),
    (NameKind.SECRET, "otp_seed|recovery_code"),
    (NameKind.CONNECTION, "connection_string|conn_str| dsn"),
    (NameKind.AUTH, "authorization|credential| creds| auth|masterauth|cookie"),
    (NameKind.MAYBE_KEY, "key| salt| pat| jwt|bearer|session_id"),
)
# The words that make a key a secret one, whatever it looks like.
KEY_QUALIFIERS: Final = (
    "access|account|admin|aes|api|app|application|auth|client|consumer|cookie|crypto|deploy|encrypt|encryption"
    "|fernet|gossip|hmac|jwt|licen[cs]e|master|priv|private|secret|session|shared|sign|signing|ssl"
    "|subscription|tls|unseal|webhook|activation|integration|pass|registration|rndc|tsig|write"
)
# Words that may follow an ending without changing what it means, as in clientKeyData and SECRET_KEY_BASE.
SUFFIXES: Final = (
    "s|value|string|data|text|plain|raw|content|pem|json|hex|base|b|encoded|hash|list|confirm|confirmation"
    "|old|new|prod|staging|dev|v|str|encrypted|override|phrase|code|sha|admin|root|db"
)

_LONGEST_NAME: Final = 96
_WORD: Final = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_KEY: Final = re.compile(rf"(?:{KEY_QUALIFIERS})key\Z")
_SUFFIX: Final = re.compile(rf"(?:{SUFFIXES})\Z")
_ENDINGS: Final = [(kind, tuple(endings.replace("_", "").split("|"))) for kind, endings in ENDINGS]

# These are matched against the words of a name, with a space before each.
_NOT_SECRET: Final = re.compile(
    r" (?:checksum|digest|(?<!password )sha)\b| secrets? hash\Z| (?:no|ask|prompt) (?:password|token|auth)\Z"
    r"|(?:\bby|\bcom|\bno|\bprompt|ask|multi|over|sur|tres|under) ?pass\Z| status code\Z"
    r"| (?:next|page|continue|continuation|pagination|max|total|num) tokens?\Z"
    r"| (?:public|pub|topology|label|annotation|taint|cache|idempotency|authorized) ?keys?\b"
)
_NAMES_A_SECRET: Final = re.compile(
    r" existing(?: \w+)* (?:secrets?|key)\Z| (?:password|user|username|token|key) secret(?: \w+)* key\Z"
    r"| (?:pull|push|tls|ssl|https|ca|certs?|certificates?|bundle|credentials?|env|vars|from|config"
    r"|configuration|scripts|keystore|truststore|kubeconfig|registry|io auth) ?secrets?\Z"
)
_PUBLIC_VALUE: Final = re.compile(
    r"^(?!.* (?:token|secret|pass|session)).* (?:u?u?ids?|guid|ref|arn|version|tag|serial(?: number)?)\Z"
    r"|(?<!user)(?<!user )name(?:space)?s?\Z"
    r"| (?:continue|etag|integrity|revision|commit|(?:finger|thumb)print|sha|digest|checksum)\Z"
    r"| (?:next|page|continuation|pagination) tokens?\Z| (?:public|pub|cache|idempotency) ?keys?\b"
    r"|^(?!.* (?:token|secret|pass|key)).* hash(?:es)?\Z"
)
_PLURAL: Final = re.compile(r"(?:passwords|tokens|secrets|keys|stringdata|secretdata)\Z", re.IGNORECASE)

# The members that hold the value in `password: {value: …}` and `{name: password, value: …}`.
_VALUE_KEY: Final = re.compile(
    r".*values?|(?:string)?val|v|default|data|text|plain(?:text)?|raw|literal|inline|content|list"
    r"|current|previous|initial|old|new",
    re.IGNORECASE,
)
_DESCRIBES: Final = re.compile(
    r"(?:name|namespace|key|kind|type|path|file|dir|mode|ref|id|version|group|description|url|user|provider"
    r"|policy|timestamp|pub|length|ttl|selector|label|annotation|metadata)s?\Z",
    re.IGNORECASE,
)
# Further down in `password: {a: {value: …}}`, only the members that hold a value are secret.
_NESTED: Final = "nested "
_NESTED_NAMES: Final = {
    NameKind.PASSWORD: f"{_NESTED}password",
    NameKind.SECRET: f"{_NESTED}token",
    NameKind.AUTH: f"{_NESTED}credential",
}


def _spaced(name: str) -> str:
    return "".join(f" {word.lower()}" for word in _WORD.findall(name[-_LONGEST_NAME:]))


def _judge(name: str) -> NameKind:
    spaced = _spaced(name)
    if _NOT_SECRET.search(spaced):
        return NameKind.ORDINARY
    if _NAMES_A_SECRET.search(spaced):
        return NameKind.MAYBE_KEY
    for _ in range(4):
        joined = spaced.replace(" ", "")
        if _SECRET_KEY.search(joined):
            return NameKind.SECRET
        for kind, endings in _ENDINGS:
            if joined.endswith(endings) or spaced.endswith(endings):
                return kind
        suffix = _SUFFIX.search(spaced)
        if suffix is None:
            break
        spaced = spaced[: suffix.start()].rstrip()
    return NameKind.ORDINARY


_KINDS: Final[Cache[str, NameKind]] = Cache(_judge)
_IS_PUBLIC: Final[Cache[str, bool]] = Cache(lambda name: bool(_PUBLIC_VALUE.search(_spaced(name))))
_HOLDS_VALUE: Final[Cache[str, bool]] = Cache(lambda member: bool(_VALUE_KEY.fullmatch(member)))


def kind_of(name: str) -> NameKind:
    return _KINDS.get(name)


def names_public_value(name: str) -> bool:
    """Whether what stands under this name is no secret even if it looks generated, as an id does."""
    return _IS_PUBLIC.get(name)


def holds_value(member: str) -> bool:
    return _HOLDS_VALUE.get(member if len(member) <= _LONGEST_NAME else member[-_LONGEST_NAME:])


def is_plural(name: str) -> bool:
    return _PLURAL.search(name[-_LONGEST_NAME:]) is not None


def kind_of_member(name: str, member: str) -> NameKind:
    """What `member` may hold because it is in an object under `name`, as in `passwords: {ana: …}`.

    An item of a list is a member with an empty name.
    """
    kind = kind_of(name)
    if kind is NameKind.ORDINARY or holds_value(member):
        return kind
    if name.startswith(_NESTED):
        return NameKind.ORDINARY
    if not member:
        return kind
    if kind is NameKind.MAYBE_KEY or _DESCRIBES.search(member[-_LONGEST_NAME:]):
        return NameKind.ORDINARY
    return kind if is_plural(name) else NameKind.MAYBE_KEY


def name_within(name: str, member: str) -> str:
    """The name by which to judge the object that is `member` of one under `name`. It may be empty."""
    if holds_value(member):
        return name.removeprefix(_NESTED)
    if not member:
        return "" if name.startswith(_NESTED) else name
    if _DESCRIBES.search(member[-_LONGEST_NAME:]):
        return ""
    return _NESTED_NAMES.get(kind_of(name), "")


# No harmless value is longer, so this much of a value is enough to judge it.
LONGEST_HARMLESS: Final = 256

_SWITCHES: Final = frozenset(
    {"", "true", "false", "yes", "no", "on", "off", "enabled", "disabled", "required", "optional", "auto"}
    | {"none", "null", "nil", "~", "0", "1", "-", "{}", "[]", MARKER.lower()}
)
_REFERENCE: Final = compile_pattern(
    r"""(?:(?i:bearer|basic|token)\ )?
    (?: \$\([\w.-]+\) | \$\{[\w.]+\} | \$[A-Z]+(?:_[A-Z]+)+ | \[REDACTED\] # a variable
      | \$\{(?:env|file|vault):[\w./:-]+\} | %[A-Z]+_[A-Z_]+% | %\(\w+\)s | <%=\ [^%]+\ %>
      | \$\((?:cat\ |<\ ?)[\w./$-]+\)
      | \$?\{\{(?:[^"'{}]*\.[^"'{}]*|\ [\w |]+\ |[a-z_]+)\}\}             # a template with no literal
      | \{\{-?\ (?!.*default\ ")(?:include|tpl|required|template|printf\ "%)[^{}]*\}\}
      | \{\{-?\ (?:include|print|printf|required)                       # one that a quote has cut short
      | <[a-z]+(?:[ _-][a-z]+)+> | <(?:password|token|secret|nil)>      # a placeholder
      | (?:arn:aws|vault:|ref\+\w+://|op://)[\w:/#@.-]*[/:][\w#@.-]+    # an entry in a secret store
      | (?:file://|~|\.\.?)?/(?:etc|var|run|opt|mnt|tmp|home|root|usr|srv|app|data|secrets?)
        (?:/(?:[\w.@/-]|\{\{[\w $.]+\}\})*+)?
      | (?:file://|~|\.\.?)(?:/[a-z._][a-z0-9._-]*)+
    )""",
    re.VERBOSE | re.ASCII,
)
# A file or a Secret, or else a password that a person chose. Tokens and keys do not look like this.
_LIKELY_REFERENCE: Final = compile_pattern(
    r"(?:/[a-z._-]+){2,}|[a-z./_-]+\.(?:key|pem|crt|json|ya?ml|txt|conf|p12|jks|kubeconfig)|[a-z0-9.-]+-(?:tls|certs?)"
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
        return _may_be_a_key(value) and not _REFERENCE.fullmatch(value)
    if value.lower() in _SWITCHES or (len(value) <= LONGEST_HARMLESS and _REFERENCE.fullmatch(value)):
        return False
    if kind is not NameKind.PASSWORD and _LIKELY_REFERENCE.fullmatch(value):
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


def _may_be_a_key(value: str) -> bool:
    """Whether it is padded base64, or one long token with a stretch in it that is not made of words."""
    if not _KEY_MATERIAL.fullmatch(value):
        return _PADDED_BASE64.fullmatch(value) is not None
    return value.endswith("=") or any(not _WORDS.fullmatch(piece) for piece in _PIECE.findall(value))
