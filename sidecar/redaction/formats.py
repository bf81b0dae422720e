"""Values that show what they are: private keys, providers' tokens, passwords in URLs and on command lines.

Most tokens need no entry, since they look generated. Those here are common enough that a write with one
should not count as doubtful, or have parts that a search for generated words would leave.

Each format has a clue for Hyperscan, which is almost literal because all else is slow to compile. It also has
an exact pattern for `re`, which runs only on text with the clue, and must take linear time: it consumes what
it reads, or has a bound.
"""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import Final

from sidecar.redaction.hidden import Span, merged
from sidecar.redaction.names import NameKind, is_secret, kind_of
from sidecar.support.cache import Cache
from sidecar.support.patterns import compile_pattern

# Prefixes with spaces between them, and what follows one. All of it is hidden.
_TOKENS: Final = (
    (r"gh[pousr]_ github_pat_", r"\w{30,}"),  # GitHub
    (r"gl(?:pat|dt|rt|ptt|cbt|ft|imt|agent|oas|soat|ffct)- GR1348941", r"[\w-]{20,}(?:\.\w+)*"),  # GitLab
    (r"xox[abeoprs]- xapp-", r"\d[\w-]{16,}"),  # Slack
    (r"hv[sbr]\.", r"[\w-]{24,}"),  # Vault
    (r"sha256~", r"[\w-]{43}"),  # OpenShift
    (r"\$(?:2[abxy]|[156y]|apr1|argon2id?)\$", r"[\w./$=,+]{20,}"),  # password hashes, which can be cracked
)

_ARGUMENT: Final = r"""(?P<secret>(?<=")[^"\n]++|(?<=')[^'\n]++|[^\s"']++)"""
_GAP: Final = r"(?:\s|\\{1,4}[nr])*+"
# It goes only as far as lines of base64 do, so that nothing else can be hidden between the two marks.
PRIVATE_KEY: Final = (
    r"-----BEGIN [A-Z0-9 ]{0,20}(?:PRIVATE KEY|OpenVPN Static key)[ A-Z1]{0,6}-----"
    rf"(?:{_GAP}(?:Proc-Type|DEK-Info): [\w,-]++)*+(?:{_GAP}[\w+/=]{{16,}}+)++"
    rf"(?:(?:{_GAP}[\w+/=]++)?(?:{_GAP}=[\w+/]{{4}})?(?:{_GAP}-----END [\w ]{{1,40}}-----|(?=\s*+\Z)))?"
)
_OPTIONS: Final = r"[^\n|;&]{0,200}? "

# A clue, and a pattern whose group `secret` is hidden. A match without that group only skips text.
_COMMANDS: Final = (
    (r"[ \"]-p", rf"""(?:mysql|mariadb)\w{{0,9}}(?= ){_OPTIONS}-p["']?{_ARGUMENT}"""),
    (
        r"[ \"]-p",
        rf"""(?:sshpass|login|mongo\w{{0,9}})(?= ){_OPTIONS}-p ?["']?{_ARGUMENT}""",
    ),
    (r"(?:redis|valkey)-cli", rf"""(?:redis|valkey)-cli{_OPTIONS}-a ["']?{_ARGUMENT}"""),
    (r"sqlcmd|ipmitool", rf"""(?:sqlcmd|ipmitool)(?= ){_OPTIONS}-P ?["']?{_ARGUMENT}"""),
    (r"[ \"]-w[ \"]", rf"""ldap[a-z]{{3,7}}(?= ){_OPTIONS}-w ["']?{_ARGUMENT}"""),
    (
        r"[ \"]-u|-user[ =\"]",
        rf"""(?<!\S)-(?:u[ =]?|-(?:proxy-)?user[ =])["']?(?!\d+:\d)[\w.@$-]{{0,64}}:(?!//){_ARGUMENT}""",
    ),
    (
        r"--from-literal",
        r"create (?:configmap|cm) (?:\\\r?\n|[^\n|;&])*+"
        rf"""|--from-literal[ =]["']?[\w.-]{{1,253}}+=["']?(?!["']?\$[({{A-Z]){_ARGUMENT}""",
    ),
)
_OTHERS: Final = (
    (r"PRIVATE KEY|OpenVPN Static", f"(?P<secret>{PRIVATE_KEY})"),
    # JWT and JWE
    (r"eyJ|eyAi|ewo", r"(?P<secret>(?:eyJ|eyAi|ewo)[\w-]{8,}+(?:\.[\w=-]*+){2,4})|(?:eyJ|eyAi|ewo)[\w-]*+"),
    # The password in a URL may have any character unescaped, so only a port is told from it.
    (
        r"://[^\s\"]*@",
        r"""://[^\s/:"\[]{0,128}+:(?!\d{1,5}[/,;'][^@]{0,256}(?:@sha256:|[?=/])|\d{2,5}/|\$[{(]\w++[})]@)"""
        r"""(?P<secret>[^\s@"]{1,512}+"""
        r"""(?:@(?:[^\s@/.:,;"']{0,64}+/)?[^\s@/,;"']{0,64}+(?=@(?!sha256:))){0,8})@""",
    ),
    (r"@(?:tcp|unix)\(", r"(?<![\w.-])[\w.-]++:(?P<secret>\S{1,128}?)@(?:tcp|unix)\("),  # Go's MySQL driver
    (r"chpasswd", r"""echo ["']?[\w.-]{1,32}+:(?P<secret>[^\n]{1,128}?)["']? ?\| ?(?:sudo )?chpasswd"""),
    (
        r"password-stdin",
        r"""echo (?:-n )?["']?(?!\$)(?P<secret>[^\s"']{1,512}+)["']? ?\|[^\n|]{1,128}-stdin""",
    ),
    (
        r"htpasswd -",
        r"""htpasswd -(?=[A-Za-z]{0,4}b)(?:[^\s|;&>]{1,64}+ ){2,5}["']?(?P<secret>[^\s"'|;&>][^\s"']*+)""",
    ),
    (r"oracle:thin:", r"oracle:thin:\w++/(?P<secret>[^\s@]{1,128}+)@"),
    (r"(?i:identified) ", r"(?i:identified (?:with \w++ )?by) '(?P<secret>[^']++)"),  # SQL
    (r"(?i:bearer) ", r"(?i:bearer) (?P<secret>(?=[A-Za-z_.-]{0,64}\d|[A-Za-z]{20})[\w.~+/-]{12,}+=*)"),
    (
        r"Basic ",
        r"Basic (?P<secret>(?=\w{0,16}[a-z][A-Z\d])(?:[\w+/]{4})++(?:[\w+/]{2}[\w+/=]=)?+)(?![\w+/])",
    ),
    (
        r"(?i:sig|signature)=",
        r"[?&;](?i:(?:x-\w{3,4}-)?sig(?:nature)?)=(?P<secret>[\w%+/=-]++)",
    ),  # signed URLs
)

# The clues and the pattern of each format. Hyperscan compiles separate prefixes far faster than alternatives.
FORMATS: Final = [([clue], pattern) for clue, pattern in _COMMANDS + _OTHERS] + [
    (prefixes.split(), f"(?P<secret>(?:{prefixes.replace(' ', '|')}){rest})") for prefixes, rest in _TOKENS
]
COMMAND_FORMATS: Final = range(len(_COMMANDS))
_SHORT_FLAGS: Final = ("-p", "-P", "-a", "-u", "-w", "--user", "--pro", "--from")

# Compiled at first use, since most pods never meet most formats.
_PATTERNS: Final[Cache[int, re.Pattern[bytes]]] = Cache(
    lambda number: compile_pattern(FORMATS[number][1].encode())
)


def spans_of_format(number: int, text: bytes) -> list[Span]:
    return [match.span("secret") for match in _PATTERNS.get(number).finditer(text) if match["secret"]]


def secrets_in_arguments(arguments: list[str]) -> dict[int, list[Span]]:
    """By index, the secrets that only the other arguments give away. Each still needs a search of its own."""
    found: dict[int, list[Span]] = {}
    has_short_flag = False
    for index, flag in enumerate(arguments):
        is_setting = index > 0 and arguments[index - 1] == "set"  # as in `aws configure set NAME VALUE`
        if not flag.startswith("-") and not is_setting:
            continue
        has_short_flag = has_short_flag or flag.startswith(_SHORT_FLAGS)
        value = arguments[index + 1] if index + 1 < len(arguments) else ""
        if "=" not in flag and not _is_flag(value) and is_secret(_kind_of_flag(flag), value):
            found[index + 1] = [(0, len(value.encode()))]
    return _after_short_flags(arguments) | found if has_short_flag else found


def _kind_of_flag(flag: str) -> NameKind:
    return NameKind.ORDINARY if " " in flag else kind_of(flag)


def _is_flag(argument: str) -> bool:
    return (argument.startswith("--") and argument[2:3].islower()) or (
        argument[:1] == "-" and len(argument) == 2
    )


def _after_short_flags(arguments: list[str]) -> dict[int, list[Span]]:
    """What -p means depends on the program, so this reads the line as a shell would show it."""
    words = [argument.encode().replace(b" ", b"_") for argument in arguments]
    line = b" ".join(words)
    starts = [0, *accumulate(len(word) + 1 for word in words)]
    found: dict[int, list[Span]] = {}
    for start, _ in merged([span for number in COMMAND_FORMATS for span in spans_of_format(number, line)]):
        index = bisect_right(starts, start) - 1
        found.setdefault(index, [(start - starts[index], len(words[index]))])
    return found
