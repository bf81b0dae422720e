"""TLS records on a real socket, however the network cuts them up."""

import socket
from contextlib import ExitStack, contextmanager
from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from OpenSSL import SSL

from sidecar.net.tls_socket import BATCH_BYTES, RECORD_BYTES, TlsSocket
from tests.rig.pki import Authority
from tests.rig.waiting import readable


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    credential = Authority(tmp_path_factory.mktemp("authority")).serving()
    context = SSL.Context(SSL.TLS_METHOD)
    context.use_certificate_file(str(credential.cert_file))
    context.use_privatekey_file(str(credential.key_file))
    return context


@contextmanager
def connected(serving):
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        dialled = stack.enter_context(socket.create_connection(listener.getsockname()))
        client = TlsSocket(dialled, SSL.Context(SSL.TLS_METHOD), is_client=True)
        server = TlsSocket(stack.enter_context(listener.accept()[0]), serving, is_client=False)
        client.begin_handshake()
        for end in server, client, server:
            assert readable([end.socket], 5)
            end.receive(BATCH_BYTES)
        assert (client.established, server.established) == (True, True)
        yield client, server


def read_all(sender, receiver, size, limits):
    """Reads only while the socket has bytes, as the loop does, so anything left inside OpenSSL is missed."""
    received = b""
    while len(received) < size and readable([receiver.socket], 5):
        received += receiver.receive(next(limits))
        sender.send_unsent()
    return received


@given(
    sizes=st.lists(st.sampled_from([1, 30, 1000, RECORD_BYTES, RECORD_BYTES + 1]), min_size=1, max_size=4),
    limits=st.lists(st.sampled_from([5, 23, 52, 1022, RECORD_BYTES, BATCH_BYTES]), min_size=1, max_size=4),
)
def test_every_record_is_given_up_as_soon_as_its_last_byte_is_read(serving, sizes, limits):
    messages = [bytes([number]) * size for number, size in enumerate(sizes)]
    with connected(serving) as (client, server):
        for message in messages:
            assert client.send(message, 0) == len(message)
        assert read_all(client, server, sum(sizes), cycle(limits)) == b"".join(messages)


def test_a_socket_goes_on_sending_after_others_have_taken_its_large_buffer(serving):
    message = bytes(range(256)) * 40
    with ExitStack() as stack:
        pairs = [stack.enter_context(connected(serving)) for _ in range(20)]
        for client, server in pairs * 2:
            client.send(message, 0)
            assert read_all(client, server, len(message), cycle([BATCH_BYTES])) == message
