"""mitmproxy's flow files: one tnetstring for each flow."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from mitmproxy import flow, http
from mitmproxy.io import compat, tnetstring
from mitmproxy.version import FLOW_FORMAT_VERSION
from mitmproxy.websocket import WebSocketData

from tapdiff.tap.exchange import Ending, Exchange, Headers
from tapdiff.tap.importers.entry import (
    EntryReader,
    Unreadable,
    as_text,
    ending_of,
    plain_body,
    split_socket,
    status_code,
)

_LENGTH = re.compile(rb"\s*(\d{1,12}):")


def read_flows(data: bytes) -> Iterator[EntryReader]:
    """Frames the flows itself, since mitmproxy's reader stops at the first one that it cannot load."""
    at = 0
    while length := _LENGTH.match(data, at):
        start, at = length.start(1), length.end() + int(length[1]) + 1
        if at > len(data):
            raise Unreadable("the flow file is truncated")
        if data[at - 1] != ord("}"):
            raise Unreadable("the flow file is damaged: it is a binary file, and may have been saved as text")
        yield partial(_read_flow, data[start:at])
    if data[at:].strip():
        raise Unreadable("the flow file is damaged from here on")


def _read_flow(raw: bytes, id: str) -> list[Exchange]:
    loaded = _load(raw)
    if not isinstance(loaded, http.HTTPFlow):  # TCP, UDP or DNS
        return []
    request, response = loaded.request, loaded.response
    sent = _headers(request)
    exchange = Exchange(
        id=id,
        order=0,
        started_at=request.timestamp_start,
        method=as_text(request.method),
        url=as_text(request.pretty_url),
        http_version=as_text(request.http_version),
        request_headers=sent,
        request_body=plain_body(request.raw_content or b"", sent),
        failure=as_text(loaded.error.msg) if loaded.error else None,
        gaps=["request-body"] if request.raw_content is None else [],
    )
    ended_at = loaded.error.timestamp if loaded.error else response and response.timestamp_end
    exchange.ending = ending_of(exchange.failure) if loaded.error else "complete" if ended_at else "interrupted"
    if ended_at:
        exchange.total_ms = (ended_at - request.timestamp_start) * 1000
    if response:
        exchange.status = status_code(response.status_code)
        exchange.response_headers = _headers(response)
        exchange.response_body = plain_body(response.raw_content or b"", exchange.response_headers)
        exchange.headers_ms = (response.timestamp_start - request.timestamp_start) * 1000
        if response.raw_content is None:  # streamed, and not stored
            exchange.gaps.append("response-body")
    if socket := loaded.websocket:
        messages = [(sent.from_client, sent.content, sent.timestamp) for sent in socket.messages if not sent.dropped]
        return split_socket(exchange, messages, _socket_ending(socket), socket.timestamp_end)
    return [exchange]


def _load(raw: bytes) -> flow.Flow:
    try:
        state = cast(dict[bytes | str, Any], tnetstring.loads(raw))
        version = state.get("version")
        if isinstance(version, int) and version > FLOW_FORMAT_VERSION:
            raise Unreadable(f"flow format {version} is newer than this tapdiff reads: upgrade tapdiff, or save as HAR")
        return flow.Flow.from_state(compat.migrate_flow(state))
    except Unreadable:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError):  # its messages quote the flow
        raise Unreadable("mitmproxy cannot load this flow") from None


def _headers(message: http.Message) -> Headers:
    return [(as_text(name), as_text(value)) for name, value in message.headers.fields]


def _socket_ending(socket: WebSocketData) -> Ending:
    if socket.closed_by_client is None:
        return "interrupted"
    return "client-closed" if socket.closed_by_client else "upstream-closed"
