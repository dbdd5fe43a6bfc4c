"""The VCR family, in YAML, JSON or TOML: VCR.py, Ruby's VCR, Betamax, go-vcr, Cassetter and Datadog's test agent."""

import base64
import re
import tomllib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from tapdiff.tap.exchange import Exchange, Headers
from tapdiff.tap.importers.entry import (
    EntryReader,
    Unreadable,
    as_bytes,
    as_text,
    epoch_seconds,
    http_method,
    missing_bodies,
    plain_body,
    split_socket,
    status_code,
)
from tapdiff.tap.protocols import wire

LISTS = ("interactions", "http_interactions", "ws_interactions", "requests", "responses")

_GO_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)(h|ms|m|s|[µμu]s|ns)")
_MILLISECONDS = {"h": 3.6e6, "m": 6e4, "s": 1e3, "ms": 1.0, "ns": 1e-6}


def read_cassette(interactions: Iterable[object]) -> Iterator[EntryReader]:
    return (partial(_read_interaction, interaction) for interaction in interactions)


def read_lists(listed: Iterable[tuple[object, object]]) -> Iterator[EntryReader]:
    """A YAML cassette's items, each with the name of its list. LangChain's have all requests, then all responses."""
    requests: deque[object] = deque()
    for name, item in listed:
        if name == "requests":
            requests.append(item)
        elif name == "responses":
            yield partial(_read_interaction, {"request": requests.popleft() if requests else None, "response": item})
        else:
            yield partial(_read_socket if name == "ws_interactions" else _read_interaction, item)
    yield from read_cassette({"request": request} for request in requests)


def read_toml(text: bytes) -> Iterator[EntryReader]:
    try:
        return read_cassette(wire.sequence(tomllib.loads(text.decode()).get("interactions")))
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line \d+", str(error))  # the rest may quote the file
        raise Unreadable(f"invalid TOML {line[0] if line else 'at its end'}") from None


def _read_socket(raw: object, id: str) -> list[Exchange]:
    """Cassetter's form."""
    socket = wire.mapping(raw)
    if not socket.get("uri"):
        raise Unreadable("the WebSocket has no URL")
    began = epoch_seconds(socket.get("recorded_at"))
    url, headers = as_text(socket["uri"]).strip(), _headers(socket.get("headers"))
    handshake = Exchange(id=id, order=0, started_at=began, method="GET", url=url, request_headers=headers, status=101)
    messages = [
        (
            frame.get("direction") == "send",
            _body(frame),
            began and began + (wire.integer(frame.get("offset_ms")) or 0) / 1000,
        )
        for frame in map(wire.mapping, wire.sequence(socket.get("frames")))
        if frame.get("frame_type") in ("text", "binary")
    ]
    return split_socket(handshake, messages, "unknown")


def _read_interaction(raw: object, id: str) -> list[Exchange]:
    interaction = wire.mapping(raw)
    request, response = wire.mapping(interaction.get("request")), wire.mapping(interaction.get("response"))
    url = request.get("uri") or request.get("url")
    if not url or not request.get("method"):
        raise Unreadable("the request has no method or no URL")
    status = response.get("status")
    code = status.get("code") if isinstance(status, dict) else response.get("status_code") or response.get("code")
    sent, received = _headers(request.get("headers")), _headers(response.get("headers"))
    exchange = Exchange(
        id=id,
        order=0,
        started_at=epoch_seconds(interaction["recorded_at"]) if "recorded_at" in interaction else None,
        method=http_method(request["method"]),
        url=as_text(url).strip(),
        http_version=as_text(response.get("proto") or response.get("http_version")) or None,
        request_headers=sent,
        request_body=plain_body(_body(request), sent),
        status=status_code(code or status),
        response_headers=received,
        response_body=plain_body(_body(response), received),
        headers_ms=_go_duration(response.get("duration")),  # go-vcr stops its clock before it reads the body
    )
    exchange.gaps = missing_bodies(exchange)
    return [exchange]


def _headers(headers: object) -> Headers:
    return [
        (as_text(name), as_text(value))
        for name, values in wire.mapping(headers).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _body(message: wire.Object) -> bytes:
    if message.get("parsed_body") is not None:
        return _as_json(message["parsed_body"])
    if "body_type" in message and "body_content" in message:  # Cassetter's TOML, which holds JSON as text
        return _typed_body("binary" if message["body_type"] == "binary" else "text", message["body_content"])
    body = message.get("body", message.get("content"))
    if isinstance(body, dict):
        if body.get("base64_string"):
            return base64.b64decode(as_text(body["base64_string"]))
        if body.keys() <= {"string", "encoding", "base64_string"}:
            body = body.get("string")
        elif body.keys() == {"state"}:  # a pickled BytesIO
            body = wire.sequence(body["state"])[:1]
        elif body.keys() <= {"type", "content"} and body.get("type") in ("json", "text", "binary", "none"):
            return _typed_body(body["type"], body.get("content"))
    chunks: list[Any] = body if isinstance(body, list) else [body]
    if all(isinstance(chunk, str | bytes | None) for chunk in chunks):
        return b"".join(as_bytes(chunk) if isinstance(chunk, str) else chunk or b"" for chunk in chunks)
    return _as_json(body)


def _typed_body(kind: str, content: object) -> bytes:
    """Cassetter's form."""
    if kind == "json":
        return _as_json(content)
    return bytes.fromhex(as_text(content)) if kind == "binary" else as_bytes(as_text(content))


def _as_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise Unreadable("a parsed body holds an unpaired UTF-16 surrogate") from None


def _go_duration(duration: object) -> float | None:
    parts = _GO_DURATION.findall(duration) if isinstance(duration, str) else []
    return sum(float(number) * _MILLISECONDS.get(unit, 1e-3) for number, unit in parts) or None
