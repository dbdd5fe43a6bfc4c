"""Responses events, read into steps and into every version that they give of the answer."""

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter

from msgspec.structs import replace

from tapdiff.tap.model import ApiError, Channel, EncryptedDigest, Item, Part, PartKind, Step, TextSource
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import StreamContent
from tapdiff.tap.protocols.openai.content import read_part
from tapdiff.tap.protocols.responses.events import EVENTS, EventKind, step_kind
from tapdiff.tap.protocols.responses.reader import read_item, read_response
from tapdiff.tap.protocols.responses.schema import lacking_in_event
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.protocols.steps import error_in, type_of, unreadable_step
from tapdiff.tap.protocols.streamed_text import TextBuilder

_PART_KINDS: dict[Channel, PartKind] = {"text": "text", "reasoning": "text", "refusal": "refusal", "summary": "summary"}
_PLACE_FIELDS = ("type", "output_index", "item_id", "content_index", "summary_index")


class _Slot:
    """One output item, as far as the stream has described it."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.path = f"output[{index}]"
        self.item: Item | None = None
        self.done = False
        self.late = False  # first named after the terminal event, so no part of the answer
        self.texts: dict[tuple[Channel, int], TextBuilder] = {}

    def text(self, channel: Channel, part_index: int | None) -> TextBuilder:
        key = (channel, part_index or 0)
        if key not in self.texts:
            place = (
                "arguments"
                if channel == "arguments"
                else f"{'summary' if channel == 'summary' else 'content'}[{key[1]}]"
            )
            self.texts[key] = TextBuilder(channel, f"{self.path}.{place}")
        return self.texts[key]

    def add_part(self, source: TextSource, position: int, part: Part, part_index: int | None) -> None:
        if part.kind in ("text", "refusal", "summary"):
            reasons = part.wire_type == "reasoning_text" or (self.item is not None and self.item.kind == "reasoning")
            channel: Channel = "reasoning" if part.kind == "text" and reasons else part.kind
            self.text(channel, part_index).add_version(source, position, part.text)

    def add_item(self, source: TextSource, position: int, item: Item) -> None:
        """Add a version of each text. One that was streamed, and that the item lacks, gets an empty version."""
        summaries = [part for part in item.parts if part.kind == "summary"]
        for parts in (summaries, [part for part in item.parts if part.kind != "summary"]):
            for index, part in enumerate(parts if item.kind in ("message", "reasoning") else ()):
                self.add_part(source, position, part, index)
        if item.wire_type in ("function_call", "custom_tool_call") or ("arguments", 0) in self.texts:
            self.text("arguments", 0).add_version(source, position, item.arguments or "")
        for builder in self.texts.values():
            if builder.channel in ("text", "refusal"):
                builder.add_version(source, position, "")

    def as_item(self) -> Item:
        if self.item and self.done:
            return self.item
        texts = self.texts
        arguments = texts[("arguments", 0)].text if ("arguments", 0) in texts else None
        parts = tuple(Part(_PART_KINDS[c], text.path, text.text) for (c, _), text in texts.items() if c != "arguments")
        item = self.item or Item("message" if arguments is None else "tool_call", self.path, role="assistant")
        return replace(item, parts=parts or item.parts, arguments=arguments or item.arguments)


class ResponsesStreamReader:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._slots: dict[int, _Slot] = {}
        self._slots_by_id: dict[str, _Slot] = {}
        self._latest: _Slot | None = None
        self._response: wire.Object = {}
        self._ended_at: int | None = None
        self._error: ApiError | None = None
        self._run: TextBuilder | None = None

    def read(self, events: Sequence[Event]) -> StreamContent:
        position = 0
        while position < len(events):
            self._run = None
            self._read_event(position, events[position])
            position = self._read_run(self._run, events, position + 1) if self._run else position + 1
        return self._finish()

    def _read_event(self, position: int, event: Event) -> None:
        fields = event.payload
        if type(fields) is not dict:
            self.steps.append(unreadable_step(position, event))
            event.type = self.steps[-1].type
            return
        event.type = type_of(event, fields)
        step = Step(
            event.type,
            position,
            kind=step_kind(event.type),
            keys=wire.keys(fields),
            lacks=lacking_in_event(event.type, fields),
            event_name=None if event.name == event.type else event.name or "",
            sequence=wire.integer(fields.get("sequence_number")),
            output_index=wire.integer(fields.get("output_index")),
            item_id=wire.text(fields.get("item_id")),
            first_ms=event.ms,
            last_ms=event.ms,
        )
        self.steps.append(step)
        kind = EVENTS.get(event.type)
        if step.kind == "error":
            self._error = self._error or error_in(fields, position)
        elif kind and kind.role in ("open", "end"):
            self._read_snapshot(step, kind, wire.mapping(fields.get("response")))
        elif kind:
            self._read_item_event(step, kind, fields)

    def _read_run(self, builder: TextBuilder, events: Sequence[Event], start: int) -> int:
        """Most events are one more delta like the last, and take this short way. Returns the first that is not."""
        step, first = self.steps[-1], events[start - 1]
        place = itemgetter(*(key for key in _PLACE_FIELDS if key in first.payload))
        expected, name, size, kind = place(first.payload), first.name, len(first.payload), step.type
        sequence, deltas = step.sequence, builder.deltas
        known = len(deltas)
        with suppress(KeyError, TypeError):  # an event of another shape ends the run too
            for event in map(events.__getitem__, range(start, len(events))):
                fields = event.payload
                if sequence is not None:
                    sequence += 1
                if (
                    place(fields) != expected
                    or type(delta := fields["delta"]) is not str
                    or fields.get("sequence_number") != sequence
                    or event.name != name
                    or len(fields) != size
                ):
                    break
                deltas.append(delta)
                event.type = kind
        position = start + len(deltas) - known
        step.count += position - start
        step.last_ms = events[position - 1].ms
        return position

    def _read_snapshot(self, step: Step, kind: EventKind, response: wire.Object) -> None:
        step.response_id = wire.text(response.get("id"))
        step.status = wire.text(response.get("status"))
        if self._ended_at is None:
            self._response = response or self._response
            if kind.role == "end":
                self._ended_at = step.position
                if not (step.status and response):
                    self._response = self._response | {"status": step.type.removeprefix("response.")}

    def _read_item_event(self, step: Step, kind: EventKind, fields: wire.Object) -> None:
        step.part_index = wire.integer(fields.get(kind.index_field or ""))
        item = wire.mapping(fields.get("item"))
        if item:
            step.item_id, step.item_type = wire.text(item.get("id")), wire.text(item.get("type"))
            step.call_id, step.name = wire.text(item.get("call_id")), wire.text(item.get("name"))
        slot = self._slot_for(step, opens=kind.role == "item_added")
        step.slot = slot.index
        if kind.role in ("part_added", "part_done"):
            step.item_type = wire.text(wire.mapping(fields.get("part")).get("type"))
        if self._ended_at is not None:
            return  # the answer was final; what follows is left to the steps
        if item and not slot.done:
            slot.item, slot.done = read_item(item, slot.path), kind.role == "item_done"
            if slot.done:
                slot.add_item("item", step.position, slot.item)
            elif slot.item.wire_type == "function_call" and slot.item.arguments:
                slot.text("arguments", 0).prefilled = True
            elif slot.item.wire_type == "message" and slot.item.text:
                slot.text("text", 0).prefilled = True
        elif step.item_type == "output_text" and kind.role == "part_added" and fields["part"].get("text"):
            slot.text("text", step.part_index).prefilled = True
        elif kind.role == "part_done":
            slot.add_part("part", step.position, read_part(fields.get("part"), slot.path), step.part_index)
        elif kind.channel and (text := wire.text(fields.get(kind.text_field or ""))) is not None:
            builder = slot.text(kind.channel, step.part_index)
            if kind.role == "done":
                builder.add_version("done", step.position, text)
            else:
                builder.add_delta(step.position, text)
                self._run = builder if "type" in fields else None

    def _slot_for(self, step: Step, opens: bool) -> _Slot:
        """A known id names the item best. Then the index, and with neither it is the item last named."""
        slot = self._slots_by_id.get(step.item_id or "")
        index = step.output_index
        if index in self._slots and step.item_id and (held := self._slots[index].item) and held.id == step.item_id:
            slot = self._slots[index]  # several items may have that id
        if slot is not None and opens and index is not None and index != slot.index:
            slot = None
        if slot is None and index is not None:
            slot = self._slots.get(index)
            if slot and opens and slot.item and step.item_id and slot.item.id not in (None, step.item_id):
                slot, index = None, None  # a second item at a used index
        elif slot is None and not opens:
            slot = self._latest
        if slot is None:
            index = len(self._slots) if index is None else index
            while index in self._slots:
                index += 1
            slot = self._slots[index] = _Slot(index)
            slot.late = self._ended_at is not None
        if step.item_id:
            self._slots_by_id.setdefault(step.item_id, slot)
        self._latest = slot
        return slot

    def _finish(self) -> StreamContent:
        slots = [self._slots[index] for index in sorted(self._slots) if not self._slots[index].late]
        ended_at = self._ended_at
        body = self._response if ended_at is not None else self._response | {"output": None, "status": None}
        streamed = () if body.get("output") else tuple(slot.as_item() for slot in slots)
        response = read_response(body, streamed)
        if ended_at is not None and not response.rebuilt:
            response = replace(response, items=self._with_final(slots, response.items, ended_at))
        if self._error and not response.error:
            response = replace(response, error=self._error, finish=response.finish or "failed")
        texts = [builder.build() for slot in slots for builder in slot.texts.values()]
        return StreamContent(response, self.steps, [text for text in texts if text.versions])

    def _with_final(self, slots: list[_Slot], final: tuple[Item, ...], position: int) -> tuple[Item, ...]:
        """Add the final version of each text. Return the items, noting any that was streamed with other encryption."""
        changed = {}
        for slot, item in self._match_final(slots, final):
            slot.add_item("final", position, item)
            streamed = slot.item if slot.done else None
            if item.encrypted_digest and streamed and streamed.encrypted_digest != item.encrypted_digest:
                changed[item] = replace(item, streamed_digest=streamed.encrypted_digest or EncryptedDigest.of(""))
        return tuple([changed.get(item, item) for item in final]) if changed else final

    def _match_final(self, slots: list[_Slot], final: tuple[Item, ...]) -> list[tuple[_Slot, Item]]:
        """Pair by id where ids hold, and otherwise the items of each kind in their order."""
        matched: dict[int, tuple[_Slot, Item]] = {}
        unmatched = []
        for item in final:
            slot = self._slots_by_id.get(item.id or "")
            if slot is None or slot.index in matched:
                unmatched.append(item)
            else:
                matched[slot.index] = (slot, item)
        free: dict[str, list[_Slot]] = {}
        for slot in reversed(slots if unmatched else ()):
            if slot.index not in matched:
                free.setdefault(slot.as_item().kind, []).append(slot)
        return [*matched.values(), *((free[item.kind].pop(), item) for item in unmatched if free.get(item.kind))]
