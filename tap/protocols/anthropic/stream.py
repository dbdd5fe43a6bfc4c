"""Messages events, read into steps and into the message that they add up to.

A delta's step has the delta's own type, such as `text_delta`: `content_block_delta` does not say what it carries.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from tapdiff.tap.model import ApiError, Channel, Item, Part, Step, StepKind
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.anthropic.reader import BLOCK_SCHEMAS, read_block, read_response
from tapdiff.tap.protocols.base import StreamContent
from tapdiff.tap.protocols.schema import Schema, mismatches
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.protocols.steps import add_step, error_in, read_run, type_of, unreadable_step
from tapdiff.tap.protocols.streamed_text import TextBuilder


class _TextDelta(NamedTuple):
    channel: Channel
    key: str  # of the text in the delta
    block_key: str  # of the whole text in the block
    block_type: str


_TEXT_DELTAS = {
    "text_delta": _TextDelta("text", "text", "text", "text"),
    "thinking_delta": _TextDelta("reasoning", "thinking", "thinking", "thinking"),
    "input_json_delta": _TextDelta("arguments", "partial_json", "input", "tool_use"),
}
_KINDS: dict[str, StepKind] = {"message_stop": "end", "message_delta": "usage", "error": "error"}
# What the SDKs read from each event, by the path of the object that holds it.
_SCHEMAS: dict[str, dict[str, Schema]] = {
    "message_start": {"message.": {"id": str, "model": str, "role": str, "content": list, "usage": dict}},
    "content_block_start": {"": {"index": int, "content_block": dict}},
    "content_block_delta": {"": {"index": int}, "delta.": {"type": str}},
    "content_block_stop": {"": {"index": int}},
    "message_delta": {"": {"delta": dict}, "usage.": {"output_tokens": int}},
}


class _Block:
    """One content block, as far as the stream has described it."""

    def __init__(self, slot: int, fields: wire.Object) -> None:
        self.slot = slot
        self.path = f"content[{slot}]"
        self.fields = dict(fields)
        self.closed = False
        self.texts: dict[_TextDelta, TextBuilder] = {}

    def add_delta(self, position: int, delta_type: str, delta: wire.Object) -> None:
        if kind := _TEXT_DELTAS.get(delta_type):
            if kind not in self.texts:
                self.fields.setdefault("type", kind.block_type)
                self.texts[kind] = TextBuilder(kind.channel, f"{self.path}.{kind.block_key}")
                self.texts[kind].prefilled = bool(wire.text(self.fields.get(kind.block_key)))
            self.texts[kind].add_delta(position, wire.text(delta.get(kind.key)) or "")
        elif delta_type == "citations_delta":
            self.fields["citations"] = [*wire.sequence(self.fields.get("citations")), delta.get("citation")]
        else:  # a signature, or whatever else comes whole
            self.fields |= wire.without(delta, ("type",))

    def read(self) -> Part | Item:
        fields = dict(self.fields)
        for kind, builder in self.texts.items():
            text = builder.text
            if kind.channel != "arguments":
                fields[kind.block_key] = (wire.text(fields.get(kind.block_key)) or "") + text
            elif text:
                fields[kind.block_key] = text
        return read_block(fields, self.path)


class MessagesStreamReader:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._message: wire.Object = {}
        self._usage: wire.Object = {}
        self._error: ApiError | None = None
        self._ended = False
        self._run: tuple[TextBuilder, str] | None = None  # the text that the last event added to, and its key there

    def read(self, events: Sequence[Event]) -> StreamContent:
        position = 0
        while position < len(events):
            event, self._run = events[position], None
            step = (
                self._read_event(position, event) if type(event.payload) is dict else unreadable_step(position, event)
            )
            event.type = step.type
            add_step(self._steps, step)
            position += 1 + self._read_run(events)
        body = self._message | ({"usage": self._usage} if self._usage else {})
        response = read_response(body, [block.read() for block in self._blocks])
        if self._error:
            response = replace(response, error=self._error, finish="failed")
        elif not self._ended:
            response = replace(response, finish=None)
        texts = [builder.build() for block in self._blocks for builder in block.texts.values() if builder.text]
        return StreamContent(response, self._steps, texts)

    def _read_run(self, events: Sequence[Event]) -> int:
        """After a text's delta, read the next ones that are like it, and return how many."""
        if self._run is None:
            return 0
        builder, key = self._run
        texts = read_run(events, self._steps[-1], itemgetter("delta"), key)
        builder.deltas += texts
        return len(texts)

    def _read_event(self, position: int, event: Event) -> Step:
        fields = event.payload
        event_type = type_of(event, fields)
        step = Step(
            event_type,
            position,
            kind=_KINDS.get(event_type, "other"),
            keys=wire.keys(fields),
            lacks=_lacking(event_type, fields),
            event_name=None if event.name == event_type else event.name or "",
            first_ms=event.ms,
            last_ms=event.ms,
        )
        if event_type == "error":
            self._error = self._error or error_in(fields, position)
        elif event_type.startswith("content_block_"):
            self._read_block_event(step, fields)
        elif event_type in ("message_start", "message_delta"):
            self._read_message_event(step, fields)
        self._ended = self._ended or event_type == "message_stop"
        return step

    def _read_message_event(self, step: Step, fields: wire.Object) -> None:
        if step.type == "message_start":
            stated = wire.mapping(fields.get("message"))
            step.response_id = wire.text(stated.get("id"))
        else:
            stated = wire.without(fields, ("type", "delta")) | wire.mapping(fields.get("delta"))
            step.status = wire.text(stated.get("stop_reason"))
        if self._ended:
            return
        # The counts are running totals, and one that an event omits keeps its earlier value.
        self._usage |= wire.unread(wire.mapping(stated.get("usage")), {})
        self._message |= wire.unread(stated, {"usage": wire.OBJECT})
        if step.type == "message_start":  # a message that resumes a paused program starts with whole blocks
            for block in wire.sequence(stated.get("content")):
                self._blocks.append(_Block(len(self._blocks), wire.mapping(block)))

    def _read_block_event(self, step: Step, fields: wire.Object) -> None:
        step.output_index = index = wire.integer(fields.get("index"))
        block = self._by_index.get(index)
        opened = wire.mapping(fields.get("content_block"))
        if step.type == "content_block_start":
            step.item_type = wire.text(opened.get("type"))
            step.call_id, step.name = wire.text(opened.get("id")), wire.text(opened.get("name"))
            if block and "type" not in block.fields:
                block.fields |= opened
            elif block and (block.closed or block.fields != opened):
                block = None  # a second block at a used index
        if block is None:
            block = self._by_index[index] = _Block(len(self._blocks), opened)
            self._blocks += [] if self._ended else [block]
        step.slot = block.slot
        if step.type == "content_block_stop":
            block.closed = True
        elif step.type == "content_block_delta":
            delta = wire.mapping(fields.get("delta"))
            step.type = wire.text(delta.get("type")) or step.type
            step.kind = _TEXT_DELTAS[step.type].channel if step.type in _TEXT_DELTAS else "other"
            if not self._ended:
                block.add_delta(step.position, step.type, delta)
                if (kind := _TEXT_DELTAS.get(step.type)) and wire.text(delta.get(kind.key)):
                    self._run = block.texts[kind], kind.key


def _lacking(event_type: str, fields: wire.Object) -> tuple[str, ...]:
    schemas = _SCHEMAS.get(event_type, {})
    if event_type == "content_block_start" and (block := wire.mapping(fields.get("content_block"))):
        schemas = schemas | {"content_block.": BLOCK_SCHEMAS.get(wire.text(block.get("type")), {})}
    elif event_type == "content_block_delta":
        kind = _TEXT_DELTAS.get(wire.text(wire.mapping(fields.get("delta")).get("type")) or "")
        schemas = schemas | {"delta.": {kind.key: str}} if kind else schemas
    lacks = ["type"] if event_type == "untyped" else []
    for prefix, schema in schemas.items():
        holder = wire.mapping(fields.get(prefix[:-1])) if prefix else fields
        lacks += [prefix + key for key in mismatches(holder, schema)]
    return tuple(lacks)
