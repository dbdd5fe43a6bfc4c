"""Sends a request that has no recorded answer to the real upstream."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import parse_qsl, urlencode

from tapdiff.serve.served_response import REQUEST_ID_HEADER, ServedResponse, error_response
from tapdiff.serve.storage import Storage
from tapdiff.serve.verbatim import BASE_PATH
from tapdiff.tap.client import Client
from tapdiff.tap.exchange import MATCH_HEADER, Exchange, Headers, header
from tapdiff.tap.model import ApiError
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.read_response import stream_events
from tapdiff.tap.protocols.registry import adapter, adapters
from tapdiff.tap.protocols.routes import address, deployment, route
from tapdiff.tap.protocols.write import restore_request
from tapdiff.tap.redact import MARK, shown_url
from tapdiff.tap.retries import RETRY_HEADERS

# The app's own credentials are stand-ins, or meant for another host, so only these headers go with a request.
_REQUEST_HEADERS = frozenset(
    [
        *("accept", "content-type", "user-agent", "openai-beta", "openai-organization", "openai-project"),
        *(name for api in adapters() if api.sdk for name in api.sdk.version_headers),
    ]
)
_RESPONSE_HEADERS = frozenset(["content-type", "server", "x-should-retry", *RETRY_HEADERS])
_MOST_AT_ONCE = 64  # requests, each of which takes a thread
_NO_PREVIOUS = re.compile(rb'"previous_response_id":\s*null')


class Forwarder:
    """The app gets each response whole and redacted, as a later run gets it from the recording.

    So an error that quotes the real key does not show it to the app.
    """

    def __init__(self, client: Client, storage: Storage) -> None:
        self._client = client
        self._storage = storage
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE, "tapdiff-upstream")

    async def forward(
        self, method: str, url: str, body: bytes, headers: Headers, unmatched: ServedResponse
    ) -> ServedResponse:
        """Return the upstream's response, in place of the player's `unmatched` one."""
        routed, sent = route(method, url), wire.mapping(wire.parse(body))
        api = adapter(routed.protocol) if routed.protocol and routed.operation == "create" and sent else None
        if api and api.writer():
            request = restore_request(api.read_request(sent, url), sent, api.name)
            whole = self._storage.for_upstream(api, request, sent)
            model = deployment(url) or wire.text(sent.get("model"))
            outgoing = body if whole is sent else wire.to_json(whole).encode()
            exchange = await self._send(method, api.endpoint, url, outgoing, headers, model)
            if (previous := sent.get("previous_response_id")) and "previous_response_id" not in whole:
                link = f'"previous_response_id":{wire.to_json(previous)}'.encode()
                exchange.response_body = _NO_PREVIOUS.sub(lambda _: link, exchange.response_body)
            answer = response_object(exchange, api.name)
            if wire.text(answer.get("id")) and type(answer.get("output")) is list:
                self._storage.store(api, request, sent, answer, is_real=True)
        else:
            exchange = await self._send(method, None, url, body, headers, deployment(url))
        response = self._served(exchange)
        response.kind, response.call, response.upstream_url = "forwarded", unmatched.call, exchange.url
        response.remark = self._client.target.access_error(exchange.status, exchange.failure) or unmatched.remark
        response.headers |= {REQUEST_ID_HEADER: unmatched.headers[REQUEST_ID_HEADER], MATCH_HEADER: "forwarded"}
        return response

    async def _send(
        self, method: str, endpoint: str | None, url: str, body: bytes, headers: Headers, model: str | None
    ) -> Exchange:
        """Send to an endpoint under the upstream's base URL, or else to the request's own path."""
        path, base_path = endpoint or address(url).path, None
        if endpoint is None and path.startswith(f"{BASE_PATH}/"):
            path = path.removeprefix(BASE_PATH)
        elif endpoint is None:  # it has a version of its own, as Gemini's /v1beta
            base_path = ""
        query = [pair for pair in parse_qsl(address(shown_url(url)).query) if MARK not in pair[1]]
        query = [pair for pair in query if pair[0] not in self._client.target.base.params]
        send = partial(
            self._client.send,
            method,
            f"{path}?{urlencode(query)}",
            body,
            model=model,
            headers=[(name, value) for name, value in headers if name.lower() in _REQUEST_HEADERS and value.isascii()],
            base_path=base_path,
        )
        return await asyncio.get_running_loop().run_in_executor(self._threads, send)

    def _served(self, exchange: Exchange) -> ServedResponse:
        if exchange.status is None:
            reason = self._client.target.access_error(None, exchange.failure)
            return error_response(502, ApiError("", f"tapdiff serve {reason}", "upstream_unreachable"))
        values = {name: header(exchange.response_headers, name) for name in sorted(_RESPONSE_HEADERS)}
        headers = {name: value for name, value in values.items() if value and value.isascii() and value.isprintable()}
        is_broken = exchange.ending != "complete"
        return ServedResponse(exchange.status, [exchange.response_body], headers, streamed=is_broken, dropped=is_broken)


def response_object(exchange: Exchange, protocol: str | None) -> wire.Object:
    """Return a response's JSON body or, for a stream that repeats that object in its events, the last one."""
    events = stream_events(exchange, protocol)
    if not events:
        return wire.mapping(wire.parse(exchange.response_body))
    objects = (wire.mapping(wire.mapping(event.payload).get("response")) for event in reversed(events))
    return next(filter(None, objects), {})
