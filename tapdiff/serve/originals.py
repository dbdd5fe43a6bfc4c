"""A run under `serve`, with the recorded responses in place of those that were written from them.

`serve` writes each answer anew, with its own ids and without the provider's extra fields. If that went into a snapshot,
an update would change every file, and each one would lose a little.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from tapdiff.serve.forwarding import response_object
from tapdiff.serve.player import has_same_form
from tapdiff.serve.served_response import REQUEST_ID_HEADER, ResponseSource
from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Call, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.snapshot.streams import compact_stream, with_stream
from tapdiff.tap.store.capture import StoredCapture

_SERVED_ID = re.compile(rb"[A-Za-z]+[_-](?:[0-9][a-f]){16}[\w-]*")  # as `new_serial` makes them


def with_recorded_responses(
    run: StoredCapture, baseline: StoredCapture, sources: Mapping[str, ResponseSource]
) -> Iterator[tuple[Call, Exchange]]:
    """Yield each call of a run with its exchange, as if the app had called the real API."""
    source_of = {
        call.id: sources.get(header(call.response_headers, REQUEST_ID_HEADER) or "", ResponseSource())
        for call in run.calls
    }
    recorded_calls = {call.id: call for call in baseline.calls}
    originals = {name: recorded_calls[source.call_id] for name, source in source_of.items() if source.call_id}
    recorded = {exchange.id: exchange for exchange in baseline.exchanges(originals.values())}
    calls = {call.id: call for call in run.calls}
    restorable = {name: original for name, original in originals.items() if _can_stand_in(original, calls[name])}
    ids = {name: _IdPairs(calls[name], original) for name, original in restorable.items()}
    by_served_id = {served.encode(): new.encode() for pairs in ids.values() for served, new in pairs.served.items()}
    urls = [*(call.url for call in baseline.calls), *(source.upstream_url or "" for source in source_of.values())]
    usual_origin = next((address(url).origin for url in urls if url), "")

    def renamed(data: bytes) -> bytes:
        return _SERVED_ID.sub(lambda found: by_served_id.get(found[0], found[0]), data)

    for served in run.exchanges(run.calls):
        call, original = calls[served.id], originals.get(served.id)
        exchange = served
        if served.id in restorable:
            exchange = _with_response(served, restorable[served.id], recorded[restorable[served.id].id], ids[served.id])
        elif url := source_of[served.id].upstream_url:
            exchange = replace(served, url=url)
        elif origin := address(original.url).origin if original else usual_origin:
            exchange = replace(served, url=origin + served.url[len(address(served.url).origin) :])
        exchange = replace(
            exchange,
            url=renamed(exchange.url.encode()).decode(),
            request_body=renamed(exchange.request_body),
            response_body=renamed(exchange.response_body),
        )
        yield replace(read_call(exchange), number=call.number), exchange


def _can_stand_in(original: Call, served: Call) -> bool:
    if not served.generates or served.request is None:
        return True  # it got the recorded bytes
    has_same_items = len(original.response.items) == len(served.response.items)
    is_same_call = original.generates and not original.socket and has_same_items
    return is_same_call and has_same_form(original, request_adapter(served), served.request)


class _IdPairs:
    """One new id for each that differs between a recorded response and the one served from it.

    It begins as the recorded id does, and is unique, since two calls may be served from one recording.
    """

    def __init__(self, served: Call, original: Call) -> None:
        pairs = [pair for pair in zip(_ids(served.response), _ids(original.response), strict=False) if all(pair)]
        self.served = {str(new): f"{old}x{served.number}" for new, old in pairs if new != old}
        self.recorded = {str(old): f"{old}x{served.number}" for new, old in pairs if new != old}


def _ids(response: Response) -> list[str | None]:
    return [response.id, *(name for item in response.items for name in (item.id, item.call_id))]


def _with_response(served: Exchange, original: Call, recorded: Exchange, ids: _IdPairs) -> Exchange:
    body = recorded.response_body
    for old, new in ids.recorded.items():
        body = body.replace(wire.to_json(old).encode(), wire.to_json(new).encode())
    exchange = replace(
        served,
        url=recorded.url,
        status=recorded.status,
        response_headers=recorded.response_headers,
        response_body=body,
        piece_sizes=[],
        piece_times_us=[],
    )
    if original.response.echo is None:
        return exchange
    # A Responses object repeats its request's settings, so those that changed are taken from the served one.
    now, then = (wire.mapping(wire.parse(one.request_body)) for one in (served, recorded))
    echo = response_object(served, original.protocol)
    changed = {key: echo.get(key, now.get(key)) for key in now.keys() | then.keys() if now.get(key) != then.get(key)}

    def updated(response: Any) -> Any:
        return {key: changed.get(key, value) for key, value in response.items()} if type(response) is dict else response

    if original.stream is None:
        return replace(exchange, response_body=wire.to_json(updated(wire.parse(body))).encode())
    if stream := compact_stream(read_call(exchange), exchange):
        for event in stream.events:
            if "response" in wire.mapping(event):
                event["response"] = updated(event["response"])
        return with_stream(exchange, stream)
    return exchange
