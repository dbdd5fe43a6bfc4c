"""Which TLS connections a forward proxy decrypts.

Decrypting breaks a client that has roots or a certificate of its own, and only a Python client can say so before its
handshake has failed. So `record` tunnels a connection untouched unless its host is, or may well be, a model API.
`serve` must let no call reach a model, so it also decrypts every other host for which that is likely to work.
"""

import asyncio
import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Set
from enum import Enum
from pathlib import Path

from mitmproxy import connection, http, tls
from mitmproxy.proxy import layer
from mitmproxy.proxy.context import Context

from tapdiff.tap.recorder.diagnostics import ErrorReporter
from tapdiff.tap.recorder.listener import bracketed
from tapdiff.tap.recorder.messages import count_host
from tapdiff.tap.recorder.mitmproxy_internals.handshake import Handshake, try_handshake
from tapdiff.tap.recorder.mitmproxy_internals.layers import begins_tls_in_tunnel, untouched_tunnel
from tapdiff.tap.recorder.model_apis import ModelApis, is_provider, suggests_model
from tapdiff.tap.recorder.upstream_proxy import UpstreamProxy

type _Address = tuple[str, int]

_HANDSHAKE_SECONDS = 5  # the app's own connection waits for this
_MOST_HANDSHAKES = 1000  # that are remembered: an app may call any number of hosts
# The User-Agent of a CONNECT from a tool that calls no model, and takes its roots from settings of its own.
_FETCHING_TOOL = re.compile(r"(?:git|wget|cargo)[/ ]", re.IGNORECASE)


class Unread(Enum):
    """Why a host's traffic was not decrypted."""

    NO_MODEL_API = "not known as a model API"
    UNVERIFIED = "its certificate cannot be verified"
    CLIENT_CERTIFICATE = "it asks for a client certificate"
    DISTRUSTED = "its client does not trust the recorder's CA"


# What records a host's calls, if it is a model API after all.
REMEDIES = {
    Unread.NO_MODEL_API: "name it with --host, and its CA with --upstream-ca if that is private",
    Unread.UNVERIFIED: "give its CA with --upstream-ca",
    Unread.CLIENT_CERTIFICATE: "name it with --host: the recorder then connects without a client certificate",
    Unread.DISTRUSTED: "record with --upstream BASE_URL, which needs no CA",
}


class Decryption:
    """An addon that goes before mitmproxy's NextLayer.

    `private_roots` are CAs in DER form whose servers may be model APIs. With `offline`, model APIs are not contacted.
    """

    def __init__(
        self,
        apis: ModelApis,
        private_roots: Set[bytes],
        upstream_proxy: UpstreamProxy,
        errors: ErrorReporter,
        *,
        offline: bool,
    ) -> None:
        self.unread: dict[Unread, Counter[str]] = defaultdict(Counter)
        self.own_roots: Path | None = None  # the folder that trust.OWN_ROOTS describes
        self._apis = apis
        self._private_roots = private_roots
        self._upstream_proxy = upstream_proxy
        self._errors = errors
        self._offline = offline
        self._handshakes: dict[_Address, asyncio.Task[Handshake | None]] = {}
        self._trusted: set[_Address] = set()  # a client has accepted the recorder's certificate for these
        self._distrusted: set[_Address] = set()
        self._fetching_tools: set[str] = set()  # the ids of their connections

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if _FETCHING_TOOL.match(flow.request.headers.get("user-agent", "")):
            self._fetching_tools.add(flow.client_conn.id)

    def client_disconnected(self, client: connection.Client) -> None:
        self._fetching_tools.discard(client.id)

    async def next_layer(self, data: layer.NextLayer) -> None:
        context = data.context
        if not (begins_tls_in_tunnel(data) and context.server.address):
            return
        host, port = context.server.address
        if reason := await self._why_unread(context, host, port):
            data.layer = untouched_tunnel(context)
            name = host if port == 443 else f"{bracketed(host)}:{port}"
            count_host(self.unread[reason], name)
            if self._apis.is_named(host, port) and self._apis.may_read(host, port):
                self._errors.report(
                    f"Calls to {name} are not recorded, because {reason.value}. To record them, {REMEDIES[reason]}."
                )

    def tls_established_client(self, data: tls.TlsData) -> None:
        if address := data.context.server.address:
            self._trusted.add(address)
            self._distrusted.discard(address)

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if (address := data.context.server.address) and address not in self._trusted:
            self._distrusted.add(address)

    async def _why_unread(self, context: Context, host: str, port: int) -> Unread | None:
        apis = self._apis
        if not apis.may_read(host, port):
            return Unread.NO_MODEL_API
        is_named = apis.is_named(host, port)
        is_likely = is_named or suggests_model(host)
        if apis.only_hosts or is_provider(host):
            return None
        if not is_named and context.client.id in self._fetching_tools:
            return Unread.NO_MODEL_API
        if is_likely and self._offline:
            return None
        if not (is_likely or self._private_roots or self._offline):
            return Unread.NO_MODEL_API
        if not is_named and ((host, port) in self._distrusted or self._has_own_roots(host)):
            return Unread.DISTRUSTED
        handshake = await self._handshake(context, (host, port))
        if handshake is None:  # the call will fail, and only a decrypted one is stored
            return None if is_likely else Unread.NO_MODEL_API
        if handshake.wants_client_certificate:
            return Unread.CLIENT_CERTIFICATE
        if handshake.root is None:
            return Unread.UNVERIFIED
        return None if is_likely or self._offline or handshake.root in self._private_roots else Unread.NO_MODEL_API

    def _has_own_roots(self, host: str) -> bool:
        return bool(self.own_roots and (self.own_roots / host.lower()).is_file())

    async def _handshake(self, context: Context, address: _Address) -> Handshake | None:
        """Return what a handshake of the recorder's own shows of a server, or None if it cannot be reached now."""
        if address not in self._handshakes:
            if len(self._handshakes) >= _MOST_HANDSHAKES:
                self._handshakes.clear()
            self._handshakes[address] = asyncio.create_task(self._connect(context, address))
        handshake = await asyncio.shield(self._handshakes[address])
        if handshake is None:
            self._handshakes.pop(address, None)
        return handshake

    async def _connect(self, context: Context, address: _Address) -> Handshake | None:
        with contextlib.suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_HANDSHAKE_SECONDS), self._upstream_proxy.connect(*address) as streams:
                return await try_handshake(context, *streams)
        return None
