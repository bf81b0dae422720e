import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sidecar.config.parsing import MAX_DEPTH, read_documents
from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.support.errors import ConfigError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
)


@given(
    st.lists(st.dictionaries(st.text(max_size=8), VALUES, max_size=3), max_size=3),
    st.booleans(),
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example([{"a": "😀"}], True, None, "utf-8")
@example([{"a": "\x7f \x85 \u2028 \uffff"}], False, None, "utf-8")
@example([{"k" * 2000: 1}, {}], True, 2, "utf-16")
def test_json_is_read_as_json(objects, escaped, indent, encoding):
    text = "".join(json.dumps(each, ensure_ascii=escaped, indent=indent) + "\r\n" for each in objects)
    assert read_documents(text.encode(encoding), "f", unique_keys=True) == objects


@pytest.mark.parametrize(
    ("data", "documents"),
    [
        (rb'{"\ud83d": "\ude00"}', [{"\ufffd": "\ufffd"}]),
        (b'{"a": 1, "a": 2}', [{"a": 2}]),
        (b'{"a": 443.0, "b": 0.5}', [{"a": 443, "b": 0.5}]),
        (b"{a: yes}", [{"a": True}]),
        (b'{"a": 1} # one\n---\n---\nb: 2', [{"a": 1}, {"b": 2}]),
    ],
)
def test_readings(data, documents):
    assert repr(read_documents(data, "f")) == repr(documents)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": [{"b": 1, "b": 2}]}', "f: duplicate key 'b'"),
        (b'{"a":\n"b', "f: line 2: found unexpected end of stream"),
        *((b'{"a":%b%b}' % (b"[" * n, b"]" * n), "f: .*nest") for n in (MAX_DEPTH, 100_000)),
    ],
    ids=["duplicate", "cut", "deep", "very deep"],
)
def test_errors_name_the_file_and_the_cause(data, message):
    with pytest.raises(ConfigError, match=message):
        read_documents(data, "f", unique_keys=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("a:\n\tb: 1", "; line 2 is indented with a tab"),
        ("a:\xa01\nb: 2", "; line 1 has a non-breaking space"),
        ("```yaml\na: 1\n```", "; line 1 is a Markdown fence"),
        ('// mine\n{"a": 1}', "; line 1 is a comment, which must begin with #"),
        ("a: 1\nb: {{ .Values.b }}", "; line 2 looks like a template that was not rendered"),
        ("# \xa0\n\na: b: c", "not allowed in this context"),
    ],
)
def test_a_slip_beside_the_error_is_named(text, ending, encoding):
    with pytest.raises(ConfigError) as error:
        read_documents(text.encode(encoding), "f")
    assert str(error.value).endswith(ending)


def test_yaml_has_the_same_limit_on_depth_and_whatever_passes_can_be_written_again():
    def nested(levels):
        return b"a: " + b"[" * (levels - 1) + b"1" + b"]" * (levels - 1)

    documents = read_documents(nested(MAX_DEPTH), "f")
    assert read_documents(dump_yaml(*documents).encode(), "f") == documents
    with pytest.raises(ConfigError, match="f: nested too deeply"):
        read_documents(nested(MAX_DEPTH + 1), "f")
