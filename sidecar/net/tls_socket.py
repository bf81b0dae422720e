"""TLS on a non-blocking socket, with one system call for many TLS records.

It calls OpenSSL past pyOpenSSL, whose `recv` and `send` cost more than the encryption of a small message.
That relies on private attributes, so pyproject.toml bounds that library.
"""

import contextlib
import socket
from typing import Any, Final

from cryptography.hazmat.bindings.openssl.binding import Binding
from OpenSSL import SSL

RECORD_BYTES: Final = 16 * 1024
BATCH_BYTES: Final = 128 * 1024  # the most for one system call
MAX_NOTICES: Final = 200

_BUFFER_BYTES: Final = BATCH_BYTES + 3 * RECORD_BYTES  # a batch can complete a record that began before it
_LARGEST_SMALL_BUFFER: Final = 4096
_MOST_LARGE_BUFFERS: Final = 16

_lib: Final[Any] = Binding.lib
_ffi: Final[Any] = Binding.ffi
_ssl_read: Final = _lib.SSL_read
_ssl_write: Final = _lib.SSL_write
_ssl_get_error: Final = _lib.SSL_get_error
_ssl_set_bio: Final = _lib.SSL_set_bio
_bio_read: Final = _lib.BIO_read
_bio_over: Final = _lib.BIO_new_mem_buf
_bio_unread: Final = _lib.BIO_get_mem_data
_bio_at_end_return: Final = _lib.BIO_set_mem_eof_return
_unpack: Final = _ffi.unpack
_WANT_READ: Final[int] = _lib.SSL_ERROR_WANT_READ

# All sockets share these. Only the loop's thread uses them, and no call leaves anything in them.
_encrypted: Final[Any] = memoryview(bytearray(_BUFFER_BYTES))
_encrypted_pointer: Final = _ffi.from_buffer(_encrypted)
_plain: Final = _ffi.new("char[]", _BUFFER_BYTES)
_pointer_out: Final = _ffi.new("char **")

_with_large_buffers: Final[list["TlsSocket"]] = []


class TlsSocket:
    """One end of a TLS session. Once `fault` is set it is over; "" means that the peer only closed."""

    def __init__(self, sock: socket.socket, context: SSL.Context, *, is_client: bool) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self.session = SSL.Connection(context, None)
        self.established = False
        self.fault: str | None = None
        self.unsent = b""  # encrypted, and waiting for room in the socket
        self._ssl: object = self.session._ssl
        self._input: object = self.session._into_ssl
        self._output: object = self.session._from_ssl
        self._notices_limited = False
        if is_client:
            self.session.set_connect_state()
        else:
            self.session.set_accept_state()

    def receive(self, limit: int) -> bytes:
        """Takes up to `limit` bytes from the socket, and gives the data of the records that they complete."""
        try:
            size: int = self.socket.recv_into(_encrypted, limit)
        except BlockingIOError:
            return b""
        except OSError as error:
            self.fault = str(error.strerror)
            return b""
        if size == 0:
            self.fault = ""  # as in Go, TLS's own closing notice is optional
            return b""
        self._input = _bio_over(_encrypted_pointer, size)
        _bio_at_end_return(self._input, -1)  # its end is not the end of the stream
        _ssl_set_bio(self._ssl, self._input, self._output)
        if self.established:
            return self._decrypt()
        self._step_handshake()
        data = self._decrypt() if self.established else b""
        self._send_own_records()  # last, since it overwrites the shared buffer
        return data

    def begin_handshake(self) -> None:
        """For a client, once its socket is connected."""
        self._step_handshake()
        self._send_own_records()

    def send(self, data: bytes, start: int) -> int:
        """Sends from `data[start:]` until the socket is full, and returns the position reached."""
        large = len(data) - start > _LARGEST_SMALL_BUFFER
        pointer: Any = _ffi.from_buffer(data) if start or large else data
        while start < len(data) and not self.unsent and self.fault is None:
            size = 0
            while start < len(data) and size < BATCH_BYTES:
                rest = pointer + start if start else pointer
                sent: int = _ssl_write(self._ssl, rest, min(len(data) - start, RECORD_BYTES))
                if sent <= 0:
                    self._note_failure(sent)
                    return start
                start += sent
                size += _bio_read(
                    self._output,
                    _encrypted_pointer + size if size else _encrypted_pointer,
                    _BUFFER_BYTES - size,
                )
            self._transmit(_encrypted[:size])
        if large:
            self._keep_output_buffer()
        return start

    def send_unsent(self) -> None:
        if self.unsent:
            self._transmit(self.unsent)

    def keep_record_buffers(self) -> None:
        """Spends 34 KiB to spare an allocation for each record."""
        _lib.SSL_clear_mode(self._ssl, SSL.MODE_RELEASE_BUFFERS)

    def limit_notices(self, limited: bool) -> None:
        """Key updates cost CPU and carry no data, so they count against nothing else. Strangers get few."""
        if limited or self._notices_limited:
            self.session.set_info_callback(_NoticeLimit(self.socket).count if limited else lambda *_: None)
        self._notices_limited = limited

    def end_output(self) -> None:
        with contextlib.suppress(SSL.Error, OSError):
            self.session.shutdown()
            self._send_own_records()
            self.socket.shutdown(socket.SHUT_WR)

    def _step_handshake(self) -> None:
        try:
            self.session.do_handshake()
        except SSL.WantReadError:
            return
        except SSL.Error as error:
            self.fault = f"TLS failed: {error}"
        else:
            self.established = True

    def _decrypt(self) -> bytes:
        """Reads until OpenSSL has taken all of the shared buffer. It never takes more than one record."""
        total = 0
        size: int = _ssl_read(self._ssl, _plain, RECORD_BYTES)
        # Most messages are one record, and asking is far cheaper than a read that finds nothing.
        if size > 0 and not _bio_unread(self._input, _pointer_out):
            total = size
        else:
            while size > 0:
                total += size
                assert total + RECORD_BYTES <= _BUFFER_BYTES
                size = _ssl_read(self._ssl, _plain + total, RECORD_BYTES)
        if size <= 0 and _ssl_get_error(self._ssl, size) != _WANT_READ:
            self._note_failure(size)
        data: bytes = _unpack(_plain, total)
        return data

    def _note_failure(self, result: int) -> None:
        self.fault = "TLS failed"
        try:
            self.session._raise_ssl_error(self._ssl, result)
        except SSL.ZeroReturnError:
            self.fault = ""
        except SSL.Error as error:
            self.fault = f"TLS failed: {error}"

    def _send_own_records(self) -> None:
        """Sends what OpenSSL has written of its own accord: handshake messages and alerts."""
        while (size := _bio_read(self._output, _encrypted_pointer, _BUFFER_BYTES)) > 0:
            self._transmit(self.unsent + _encrypted[:size])
        self._free_output_buffer()

    def _transmit(self, encrypted: Any) -> None:
        try:
            sent: int = self.socket.send(encrypted)
        except BlockingIOError:
            sent = 0
        except OSError as error:
            self.fault = self.fault or str(error.strerror)
            sent = len(encrypted)
        self.unsent = b"" if sent == len(encrypted) else bytes(encrypted[sent:])

    def _keep_output_buffer(self) -> None:
        """Only the few sockets that have begun to send large messages most recently keep theirs."""
        if self not in _with_large_buffers:
            _with_large_buffers.append(self)
            if len(_with_large_buffers) > _MOST_LARGE_BUFFERS:
                _with_large_buffers.pop(0)._free_output_buffer()

    def _free_output_buffer(self) -> None:
        """OpenSSL's buffer never shrinks, and thousands of connections would each keep their largest."""
        if self.established:  # during the handshake, OpenSSL has a buffer of its own in front of it
            self._output = _lib.BIO_new(_lib.BIO_s_mem())
            _ssl_set_bio(self._ssl, self._input, self._output)


class _NoticeLimit:
    """Shuts the socket once OpenSSL has reported too many steps. It does not refer back to the session."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._left = MAX_NOTICES

    def count(self, _session: object, _where: int, _code: int) -> None:
        self._left -= 1
        if self._left == 0:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
