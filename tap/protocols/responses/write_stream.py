"""A Responses object as the events that add up to it."""

from collections.abc import Iterator

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.writing import deltas
from tapdiff.tap.protocols.responses.events import EVENTS

_ARGUMENTS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}
_PART_EVENTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_PART_LISTS = (("summary", "reasoning_summary_part"), ("content", "content_part"))


def write_events(response: wire.Object) -> Iterator[wire.Object]:
    """A response that was cancelled or is still at work has no terminal event, as the protocol has none for it."""
    for number, event in enumerate(_events(response)):
        yield event | {"sequence_number": number}


def _events(response: wire.Object) -> Iterator[wire.Object]:
    opening = response | {"status": "in_progress", "output": []}
    opening |= dict.fromkeys(("usage", "error", "incomplete_details"))
    yield _event("created", response=opening)
    yield _event("in_progress", response=opening)
    for index, item in enumerate(response["output"]):
        yield from _item_events(index, item)
    if response["status"] in ("completed", "incomplete", "failed"):
        yield _event(response["status"], response=response)


def _item_events(index: int, item: wire.Object) -> Iterator[wire.Object]:
    kind = wire.text(item.get("type")) or ""
    place = {"item_id": item.get("id"), "output_index": index}
    blank: wire.Object = {}
    within: list[wire.Object] = []
    if kind in _ARGUMENTS:
        name, key = _ARGUMENTS[kind]
        blank[key] = ""
        within += [_event(f"{name}.delta", **place, delta=piece) for piece in deltas(item[key])]
        within.append(_event(f"{name}.done", **place, **{key: item[key]}))
    elif kind in ("message", "reasoning"):
        for key, name in _PART_LISTS:
            for number, part in enumerate(map(wire.mapping, wire.sequence(item.get(key)))):
                blank[key] = []
                within += _part_events(name, place | {f"{key}_index": number}, part)
    else:
        stages = ("in_progress", "failed" if item.get("status") == "failed" else "completed")
        within += [_event(f"{kind}.{stage}", **place) for stage in stages if f"response.{kind}.{stage}" in EVENTS]
    if "status" in item and (within or kind == "message"):
        blank["status"] = "in_progress"
    yield _event("output_item.added", output_index=index, item=item | blank)
    yield from within
    yield _event("output_item.done", output_index=index, item=item)


def _part_events(holder: str, place: wire.Object, part: wire.Object) -> Iterator[wire.Object]:
    name, key = _PART_EVENTS.get(wire.text(part.get("type")) or "", ("reasoning_text", "text"))
    text = wire.text(part.get(key)) or ""
    lists = {field: list[object]() for field in ("annotations", "logprobs") if field in part}
    scores = {"logprobs": part.get("logprobs", [])} if name == "output_text" else {}
    yield _event(f"{holder}.added", **place, part=part | lists | {key: ""})
    for number, piece in enumerate(deltas(text)):
        yield _event(f"{name}.delta", **place, delta=piece, **({"logprobs": []} if number and scores else scores))
    for number, note in enumerate(wire.sequence(part.get("annotations"))):
        yield _event("output_text.annotation.added", **place, annotation_index=number, annotation=note)
    yield _event(f"{name}.done", **place, **{key: text}, **scores)
    yield _event(f"{holder}.done", **place, part=part)


def _event(name: str, /, **fields: object) -> wire.Object:
    return {"type": f"response.{name}", **fields}
