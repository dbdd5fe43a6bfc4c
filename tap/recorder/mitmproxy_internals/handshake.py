"""A TLS handshake with a server, made as mitmproxy would make it, to see whether decrypting its traffic can work."""

import asyncio
import contextlib
from typing import NamedTuple

from mitmproxy import connection, ctx, tls
from mitmproxy.proxy.context import Context
from OpenSSL import SSL, crypto

_READ_BYTES = 1 << 16
_CERTIFICATE_REQUESTED = b"SSLv3/TLS read server certificate request"  # OpenSSL's name for the state


class Handshake(NamedTuple):
    root: bytes | None  # in DER form, the CA that the server was verified with; None if it was not
    wants_client_certificate: bool


async def try_handshake(context: Context, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Handshake:
    """Shake hands with `context.server` over these streams, and send no request."""
    data = tls.TlsData(connection.Server(address=context.server.address), context)
    ctx.master.addons.lookup["tlsconfig"].tls_start_server(data)
    session = data.ssl_conn
    assert session
    states: set[bytes] = set()
    session.set_info_callback(lambda one, *_: states.add(one.get_state_string()))
    while True:
        try:
            session.do_handshake()
            break
        except SSL.WantReadError:
            _send_pending(session, writer)
            if not (received := await reader.read(_READ_BYTES)):
                return Handshake(None, _CERTIFICATE_REQUESTED in states)
            session.bio_write(received)
        except SSL.Error:
            return Handshake(None, _CERTIFICATE_REQUESTED in states)
    session.shutdown()
    _send_pending(session, writer)
    chain = session.get_verified_chain()
    root = crypto.dump_certificate(crypto.FILETYPE_ASN1, chain[-1]) if chain else None
    return Handshake(root, _CERTIFICATE_REQUESTED in states)


def _send_pending(session: SSL.Connection, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(SSL.WantReadError):
        writer.write(session.bio_read(_READ_BYTES))
