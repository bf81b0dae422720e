import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.gocompat import yamljson
from sidecar.gocompat.yaml_writing import MAX_DEPTH, dump_yaml

texts = st.text() | st.sampled_from(
    ["y", "no", "null", "~", "1e3", "0o7", "1:30", "2026-01-02", "a: b", " a\nb"]
)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0.5, 1e-7]) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=10)


@given(st.lists(st.dictionaries(texts, values, max_size=3), max_size=2))
def test_go_reads_back_what_was_written(documents):
    assert list(yamljson.load_all(dump_yaml(*documents).encode())) == documents


def test_the_style_is_that_of_a_manifest():
    document = {"b": [{"cpu": "500m", "port": "443"}, {}], "a": "one\ntwo\n"}
    assert dump_yaml(document, []) == "b:\n- cpu: 500m\n  port: '443'\n- {}\na: |\n  one\n  two\n--- []\n"


def test_a_value_that_is_too_deep_raises():
    value = []
    for _ in range(MAX_DEPTH):
        value = [value]
    assert dump_yaml(value).count("-") == MAX_DEPTH
    with pytest.raises(RecursionError):
        dump_yaml([value])
