from datetime import UTC, datetime

import pytest

from sidecar.recording.request_audit import MAX_FORWARDED_ADDRESSES, source_ips, user_agent
from sidecar.support.clock import timestamp


@pytest.mark.parametrize(
    ("forwarded_for", "real_ip", "peer", "expected"),
    [
        (b"", b"", b"::ffff:10.0.0.1", "10.0.0.1"),
        (b"10.0.0.1", b"", b"10.0.0.1", "10.0.0.1"),
        (b"10.0.0.1, 10.0.0.1 ,10.0.0.2", b"10.0.0.2", b"10.0.0.1", "10.0.0.1 10.0.0.1 10.0.0.2 10.0.0.1"),
        (
            b"010.0.0.09,1.1.1.1:80,256.0.0.1,\xff,fe80::1%e",
            b"2001:DB8:0::1",
            b"::1",
            "10.0.0.9 2001:db8::1 ::1",
        ),
    ],
)
def test_source_ips(forwarded_for, real_ip, peer, expected):
    assert source_ips(forwarded_for, real_ip, peer) == tuple(expected.split())


def test_a_long_list_of_addresses_keeps_the_end_that_proxies_wrote():
    sources = source_ips(b"::2," * 5000 + b"::3", b"", b"::4")
    assert (len(sources), sources[-2:]) == (MAX_FORWARDED_ADDRESSES + 1, ("::3", "::4"))


def test_a_user_agent_is_cut_by_bytes():
    assert user_agent(b"a" * 1024 + b" ") == "a" * 1024
    assert user_agent(b"a" * 1023 + "é".encode()) == "a" * 1023 + "\ufffd...TRUNCATED"


def test_a_timestamp_has_six_decimals_even_on_the_second():
    moment = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC).timestamp()
    assert timestamp(moment) == "2026-03-04T05:06:07.000000Z"
    assert timestamp(moment + 1 / 16) == "2026-03-04T05:06:07.062500Z"
