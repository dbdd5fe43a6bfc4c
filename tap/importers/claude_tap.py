"""claude-tap's exports: the compact bundle, and JSON Lines with a record on each line."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.importers.entry import (
    MAX_REPEATED_BYTES,
    EntryReader,
    Unreadable,
    as_text,
    body_bytes,
    ending_of,
    epoch_seconds,
    frame_events,
    header_list,
    http_method,
    json_bytes,
    missing_bodies,
    split_socket,
    status_code,
)
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address

BUNDLE = "__claude_tap_compact_trace__"
_COMPACT_RECORD = "__claude_tap_compact_record__"
_BLOB = "__claude_tap_blob_ref__"


def is_record(value: object) -> bool:
    fields = wire.mapping(value)
    return "path" in wire.mapping(fields.get("request")) and "response" in fields


def read_bundle(bundle: wire.Object) -> Iterator[EntryReader]:
    if wire.mapping(bundle[BUNDLE]).get("version") != 1:
        raise Unreadable("this claude-tap export is not in format version 1, the only one that tapdiff reads")
    blobs = wire.mapping(bundle.get("blobs"))
    sizes = {name: len(json_bytes(blob)) for name, blob in blobs.items()}
    return (partial(_read_record, record, blobs, sizes) for record in wire.sequence(bundle.get("records")))


def read_record(record: object, id: str) -> list[Exchange]:
    return _read_record(record, {}, {}, id)


def _read_record(raw: object, blobs: wire.Object, blob_sizes: dict[str, int], id: str) -> list[Exchange]:
    record = wire.mapping(raw)
    record = wire.mapping(record.get("record")) if _COMPACT_RECORD in record else record
    if not is_record(record):
        raise Unreadable("not a claude-tap record")
    request, response = record["request"], wire.mapping(record["response"])
    for body in (request.get("body"), response.get("body")):
        _fill_blobs(wire.mapping(body), blobs, blob_sizes)
    exchange = Exchange(
        id=id,
        order=0,
        method=http_method(request.get("method")),
        url=_url(record),
        request_headers=header_list(request.get("headers")),
        request_body=body_bytes(request.get("body")),
        status=status_code(response.get("status")),
        response_headers=header_list(response.get("headers")),
        response_body=body_bytes(response.get("body")),
    )
    ended_at = epoch_seconds(record.get("timestamp"))
    if record.get("transport") == "websocket":
        exchange.started_at = ended_at  # its duration counts from when the socket opened
        return _socket_calls(exchange, request, response)
    exchange.total_ms = wire.integer(record.get("duration_ms"))
    exchange.started_at = ended_at and ended_at - (exchange.total_ms or 0) / 1000
    events = [wire.mapping(event) for event in wire.sequence(response.get("sse_events"))]
    if events:
        names = (None if event.get("event") == "message" else wire.text(event.get("event")) for event in events)
        exchange.response_body = frame_events(zip(names, (event.get("data") for event in events), strict=True))
    exchange.gaps = missing_bodies(exchange)
    was_stream = "event-stream" in (header(exchange.response_headers, "content-type") or "")
    if was_stream and not events and isinstance(response.get("body"), dict):
        exchange.gaps.append("response-body")  # the body is claude-tap's own sum of events that it did not keep
    return [exchange]


def _fill_blobs(body: wire.Object, blobs: wire.Object, blob_sizes: dict[str, int]) -> None:
    """A blob stands for one of a body's fields, or for an item of one."""
    filled_bytes = 0

    def filled(value: Any) -> Any:
        nonlocal filled_bytes
        if _BLOB not in wire.mapping(value):
            return value
        name = str(wire.mapping(value[_BLOB]).get("hash"))
        if name not in blobs:
            raise Unreadable("it refers to a blob that the file does not hold")
        filled_bytes += blob_sizes[name]
        if filled_bytes > MAX_REPEATED_BYTES:
            raise Unreadable(f"its blobs add up to more than {MAX_REPEATED_BYTES >> 20} MiB")
        return wire.mapping(blobs[name]).get("payload")

    for key, value in body.items():
        body[key] = [filled(item) for item in value] if isinstance(value, list) else filled(value)


def _url(record: wire.Object) -> str:
    """The record has the path that the client requested, and the base that claude-tap joined it to."""
    path = as_text(record["request"]["path"])
    host = header(header_list(record["request"].get("headers")), "host") or "localhost"
    base = as_text(record.get("upstream_base_url") or f"https://{host}").rstrip("/")
    base_path = address(base).path
    if base_path and path.startswith(base_path + "/") and wire.mapping(record["response"]).get("status") != 404:
        return address(base).origin + path
    if base_path and wire.mapping(record.get("capture")).get("client") == "codex":
        path = path.removeprefix("/v1")
    requested = address(path).path
    return base.removesuffix(requested) + path


def _socket_calls(handshake: Exchange, request: wire.Object, response: wire.Object) -> list[Exchange]:
    handshake.method = "GET"
    if response.get("error"):
        handshake.status, handshake.failure = None, as_text(response["error"])
        handshake.ending = ending_of(handshake.failure)
        return [handshake]
    sent = wire.sequence(request.get("ws_events")) or filter(None, [request.get("body")])
    received = wire.sequence(response.get("ws_events"))
    summed = wire.mapping(response.get("body"))
    if not received and summed:
        received = [{"type": f"response.{summed.get('status') or 'completed'}", "response": summed}]
    messages = [(True, _message(event), None) for event in sent] + [(False, _message(e), None) for e in received]
    calls = split_socket(handshake, messages, "unknown")
    for call in calls:
        call.started_at = handshake.started_at
        if "ws_events" not in response:
            call.gaps = [*call.gaps, "response-body"]
    return calls


def _message(event: object) -> bytes:
    fields = wire.mapping(event)
    return body_bytes(fields["raw"] if fields.keys() == {"raw"} else event)
