"""A stream's events, apart from how its text was cut into deltas.

A run of deltas is stored as one event, and is cut again when it is read. That must not hide a fault or make one. So
each shorter form is read back, and the first that reads as the recorded stream does is taken.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Response, Step, Stream, StreamedText
from tapdiff.tap.outcome import KEEP_ALIVES
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.read_response import read_response, stream_events
from tapdiff.tap.protocols.sse import DONE
from tapdiff.tap.snapshot.times import without_times

type _Path = tuple[str | int, ...]

JOINED = "$deltas"  # {"$deltas": "text"} stands where each of a run's events had a piece of the text

_MOST_DELTAS = 8  # that a run is cut into, which is enough for every rule to take it as streamed
_SHORTEST_DELTA = 4  # characters
_LONG_DELTA = 60  # characters; a text this long in a single delta is a finding, so it is not cut
_SEQUENCE = "sequence_number"
_TEXT_STEPS = ("text", "refusal", "reasoning", "summary", "arguments")
# The fields that lead to a delta's text, in any of the protocols.
_AROUND_TEXT = frozenset(
    ["choices", "candidates", "delta", "content", "parts", "tool_calls", "function", "function_call", "custom"]
)
_TEXT_KEYS = frozenset(
    [
        "delta",
        "content",
        "text",
        "refusal",
        "reasoning",
        "reasoning_content",
        "thinking",
        "arguments",
        "input",
        "partial_json",
    ]
)
_RUNNING_TOTALS = ("usage", "usageMetadata")  # some servers send them with every delta, and the last one holds
_FINISH_KEYS = ("finish_reason", "finishReason")


class SnapshotStream(Struct, omit_defaults=True, forbid_unknown_fields=True, rename="kebab", kw_only=True):
    # With "named-sse", each event has an `event:` line that repeats its type.
    framing: Literal["sse", "named-sse", "array", "websocket"]
    numbered_from: int | None = None  # the first `sequence_number`, where they count up by one
    events: list[Any]


def compact_stream(call: Call, exchange: Exchange) -> SnapshotStream | None:
    """Return the shortest form that reads as the call's stream, or None if only its bytes do."""
    if call.stream is None:
        return None
    expected = _meaning(call.response, call.stream)
    for stream in _forms(call, call.stream, exchange):
        read = read_response(with_stream(exchange, stream), call.protocol)
        if read.stream and _meaning(read.response, read.stream) == expected:
            return stream
    return None


def with_stream(exchange: Exchange, stream: SnapshotStream) -> Exchange:
    """Return the exchange with a stream as its response body."""
    events = [piece for event in stream.events for piece in _cut(event)]
    if stream.numbered_from is not None:
        events = [
            event | {_SEQUENCE: number} if type(event) is dict else event
            for number, event in enumerate(events, stream.numbered_from)
        ]
    data = [(DONE if event == DONE else wire.to_json(event)).encode() for event in events]
    if stream.framing == "websocket":
        return replace(exchange, response_body=b"".join(data), piece_sizes=list(map(len, data)), piece_times_us=[])
    if stream.framing == "array":
        body = b"[" + b",\n".join(data) + b"]"
    else:
        names = [_type_of(event) if stream.framing == "named-sse" else None for event in events]
        heads = [f"event: {name}\n".encode() if name else b"" for name in names]
        body = b"".join(b"%bdata: %b\n\n" % frame for frame in zip(heads, data, strict=True))
    return replace(exchange, response_body=body, piece_sizes=[], piece_times_us=[])


def _forms(call: Call, stream: Stream, exchange: Exchange) -> Iterator[SnapshotStream]:
    """Yield the forms that a stream may have, the shortest first."""
    framed = stream_events(exchange, call.protocol)
    is_named = any(event.name for event in framed)
    if stream.framing_errors or (is_named and any(event.name != _type_of(event.payload) for event in framed)):
        return
    events = [without_times(event.payload) for event in framed]
    whole = SnapshotStream(framing="named-sse" if is_named else "array" if stream.is_array else "sse", events=events)
    if exchange.socket:
        whole.framing = "websocket"
    numbers = [wire.integer(event.get(_SEQUENCE)) for event in events if type(event) is dict]
    first = numbers[0] if numbers else None
    if numbers == ([None] * len(numbers) if first is None else list(range(first, first + len(numbers)))):
        deltas = {
            position
            for step in stream.steps
            if step.kind in _TEXT_STEPS
            for position in range(step.position, step.position + step.count)
        }
        unnumbered = [
            (wire.without(event, [_SEQUENCE]) if type(event) is dict else event, position in deltas)
            for position, event in enumerate(events)
            if _type_of(event) not in KEEP_ALIVES
        ]
        for cuts_single in (True, False):
            yield replace(whole, numbered_from=first, events=_joined(unnumbered, cuts_single=cuts_single))
    yield whole


def _joined(events: Sequence[tuple[Any, bool]], *, cuts_single: bool) -> list[Any]:
    """Return the events with each run of deltas as one. Each comes with whether it is a delta."""
    joined: list[Any] = []
    pieces = [piece for event, is_delta in events for piece in _pieces(event, is_delta)]
    for (path, shape), group in groupby(pieces, lambda piece: (piece.path, piece.shape)):
        run = list(group)
        text = "".join([piece.text for piece in run])
        if path and (len(run) > 1 or (cuts_single and len(text) < _LONG_DELTA)):
            joined.append(_replaced(shape, path, {JOINED: text}) | run[-1].totals)
        else:
            joined += [piece.event for piece in run]
    last_totals = max((at for at, event in enumerate(joined) if _totals(event)), default=0)
    return [
        wire.without(event, _totals(event)) if at < last_totals and _joined_path(event) else event
        for at, event in enumerate(joined)
    ]


class _Piece(Struct):
    """An event, taken apart into its text, its running totals and the shape that is left."""

    event: Any
    path: _Path = ()
    text: str = ""
    shape: Any = None
    totals: wire.Object = {}


def _pieces(event: Any, is_delta: bool) -> Iterator[_Piece]:
    """Yield an event's piece. A delta that also ends the answer makes two, so that its text can join the run."""
    texts = list(_texts(event)) if is_delta else []
    if len(texts) != 1 or type(text := texts[0][1]) is not str:
        yield _Piece(event)
        return
    path, totals = texts[0][0], _totals(event)
    choice = event[path[0]][0] if path[1:2] == (0,) else {}
    finish = next((key for key in _FINISH_KEYS if choice.get(key)), None)
    delta = _replaced(event, path[:2], wire.without(choice, [finish])) if finish else event
    if finish == "finish_reason":
        delta = _replaced(event, (*path[:2], finish), None)  # Chat's other chunks have it as null
    yield _Piece(delta, path, text, _replaced(wire.without(delta, totals), path, ""), totals)
    if finish:
        yield _Piece(_replaced(event, path, ""))


def _totals(event: Any) -> wire.Object:
    return {key: event[key] for key in _RUNNING_TOTALS if wire.mapping(event).get(key)}


def _texts(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    """Yield each place that may hold a delta's text, with the text or what stands for it."""
    if type(value) is list and len(value) == 1:
        value, path = value[0], (*path, 0)
    for key, member in wire.mapping(value).items():
        if member and key in _TEXT_KEYS and (type(member) is str or JOINED in wire.mapping(member)):
            yield (*path, key), member
        elif key in _AROUND_TEXT:
            yield from _texts(member, (*path, key))


def _joined_path(event: Any) -> tuple[_Path, str] | None:
    found = ((path, value[JOINED]) for path, value in _texts(event) if wire.text(wire.mapping(value).get(JOINED)))
    return next(found, None)


def _cut(event: Any) -> list[Any]:
    if (found := _joined_path(event)) is None:
        return [event]
    path, text = found
    count = max(1, min(_MOST_DELTAS, len(text) // _SHORTEST_DELTA))
    return [_replaced(event, path, text[len(text) * n // count : len(text) * (n + 1) // count]) for n in range(count)]


def _replaced(value: Any, path: _Path, new: Any) -> Any:
    """Return a copy with another value at a path."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    return copy


def _type_of(event: Any) -> str | None:
    return wire.text(wire.mapping(event).get("type"))


def _meaning(response: Response, stream: Stream) -> object:
    """Return what the rules can see of a stream, less its times and the number of its deltas."""
    steps = [
        (step.type, step.output_index, step.part_index, step.lacks, step.response_id, step.item_id, _naming(step))
        for step in stream.steps
        if step.type not in KEEP_ALIVES
    ]
    usage = response.usage and (response.usage.input, response.usage.output, response.usage.total)
    return (
        (response.items, response.finish, response.logprobs_digest, response.error and response.error.message, usage),
        response.schema_violations,
        [step for step, _ in groupby(steps)],
        list(map(_text_meaning, stream.texts)),
    )


def _naming(step: Step) -> tuple[str | None, str | None, int] | None:
    """Return how often a step gives a tool's name or a call's id. Clients join those too, so the count matters."""
    return (step.name, step.call_id, step.count) if step.name or step.call_id else None


def _text_meaning(text: StreamedText) -> object:
    is_cumulative = text.deltas > 2 and text.extensions + text.repeats >= text.deltas - 1
    return [version.text for version in text.versions], text.paired, text.resent, is_cumulative
