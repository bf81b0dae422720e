"""Targets for the text scanner, for messages and queries, and for the redaction file."""

from sidecar.audit.request_info import parse_request
from sidecar.codec.cpu_budget import CpuBudget
from sidecar.codec.json_text import encode
from sidecar.redaction.finder import RuleFinder
from sidecar.redaction.rules import scope_of
from sidecar.redaction.rules_file import DEFAULT_REDACTION, parse_redaction
from tests.recording.exchanges import CARTS, cart, examine, failure
from tests.redaction.made_up import TEXTS
from tests.tools.fuzz.bodies import OBJECTS
from tests.tools.fuzz.configuration import YAML_WORDS, parsed
from tests.tools.fuzz.target import target

SCOPE = scope_of(DEFAULT_REDACTION, parse_request("POST", CARTS))
SEEDS = [text.replace("§", "s3cr3t").encode() for text in TEXTS]
WORDS = (
    b"password|token|key|auth|: |=|\n  |\n- |\\\"|'|--|{{|value: |name: |kind: Secret\n|data:\n|://|@|\n---\n"
)


@target([*SEEDS, b"\x08auth: ke\x08auth: ke", b"\x0cpw: s3cr3t"], WORDS)
def text_scanner(data):
    """Spans are in order and inside the text, and the tests that spare a body its decoding miss none."""
    text = data.decode(errors="replace")
    finder, as_json = RuleFinder(SCOPE, CpuBudget()), encode({"a": text})
    edges = [edge for span in finder.find(text.encode()).spans for edge in span]
    assert edges == sorted(set(edges))
    assert all(0 <= edge <= len(text.encode()) for edge in edges)
    assert not edges or (finder.may_find(as_json) and finder.may_find_in_strings(as_json))


@target(SEEDS[::10], WORDS)
def secret_after_text(data):
    """No text makes the scanner lose its place, so that it misses the secret in a later line."""
    text = data.decode(errors="replace").replace("2", "")
    outcome = examine(cart({"file": f"{text}\n---\nuser: app\npassword: hunter2\n"}))
    assert not outcome.omitted
    assert "hunter2" not in outcome.everything


@target([b'spec.token: Invalid value: "a\\"": map[token:x] token=y'], b'Invalid value: |"|\\|map[|{"|token=')
def status_message(data):
    """A secret from the request is in no message, whatever stands around it."""
    before, _, after = data.decode(errors="replace").replace("2", "").partition(" ")
    outcome = examine(cart({"token": "hunter2"}), failure(f"{before}hunter2{after}"), code=422)
    assert "hunter2" not in outcome.everything


@target([b"a=1&fieldSelector=token%3Dx,b%3Dc&%74oken=y;z"], b"&|=|%3D|;|token|%|+")
def query_redaction(data):
    query = data.decode("latin-1").replace("hunter2", "")
    redacted = examine(url=f"/?{query}&token=hunter2").uri
    assert redacted.count("&") == query.count("&") + 1
    assert "hunter2" not in redacted


@target(
    [b"rules:\n- resources: ['*']\n  redact: ['**.n[*]', 'a[\"b.c\"]']\n  keep: [spec.*]\n"],
    YAML_WORDS + b"|**|[*]|queryParameters: ",
)
def redaction_file(data):
    """A file is refused by name, or its rules can be applied."""
    if parsed(parse_redaction, data) is not None:
        for each in OBJECTS:
            assert not examine(each, each, rules=data).omitted
