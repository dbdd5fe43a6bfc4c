"""Puts back what the readers leave in the log: inline data, annotations, logprobs, and Responses' own items whole."""

import re
import sys
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Part, Request, Response, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.response import read_reply
from tapdiff.tap.protocols.responses.events import TERMINAL
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.protocols.writing.content import is_portable
from tapdiff.tap.protocols.writing.tools import CLIENT_TOOLS
from tapdiff.tap.protocols.writing.translation import present

_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")
_DATA_FIELDS = ("file_data", "data", "url", "image_url", "file_url", "audio_url")


def request_needs_log(call: Call) -> bool:
    request = call.request or Request()
    return any(map(_item_needs_log, request.items)) or any(map(_tool_needs_log, request.tools))


def answer_needs_log(call: Call) -> bool:
    return any(map(_item_needs_log, call.response.items)) or bool(call.value("logprobs"))


def restore(call: Call, exchange: Exchange) -> Call:
    request = call.request
    if request and request_needs_log(call):
        request = restore_request(request, wire.mapping(wire.parse(exchange.request_body)))
    return replace(call, request=request, response=restore_answer(call, exchange))


def restore_request(request: Request, body: wire.Object) -> Request:
    tools = tuple([_restore_tool(tool, body) if _tool_needs_log(tool) else tool for tool in request.tools])
    items = tuple([_restore_item(item, body) if _item_needs_log(item) else item for item in request.items])
    return Request(request.settings, tools, items)


def restore_answer(call: Call, exchange: Exchange) -> Response:
    answer = call.response
    if not answer_needs_log(call):
        return answer
    if call.stream:
        events = read_reply(exchange, call.protocol).events
        body = _gather_chunks(events) if answer.shape == "chat" else _gather_events(events)
    else:
        body = wire.mapping(wire.parse(exchange.response_body))
    return replace(answer, items=tuple([_restore_item(item, body) for item in answer.items]))


def _item_needs_log(item: Item) -> bool:
    return not is_portable(item) or any(
        part.size is not None or part.citations or part.kind == "audio" for part in item.parts
    )


def _tool_needs_log(tool: Tool) -> bool:
    return tool.namespace is not None or tool.kind not in CLIENT_TOOLS


def _restore_tool(tool: Tool, body: wire.Object) -> Tool:
    if tool.namespace is None:
        return replace(tool, verbatim=_json(_at(body, tool.path)) if tool.path != "web_search_options" else None)
    namespace = wire.mapping(_at(body, tool.path.rpartition(".")[0]))
    return replace(tool, verbatim=_json({key: value for key, value in namespace.items() if key != "tools"}))


def _restore_item(item: Item, body: wire.Object) -> Item:
    sent = wire.mapping(_at(body, item.path))
    if not is_portable(item):
        # An unfinished stream can leave another item at this place.
        return replace(item, verbatim=_json(sent)) if sent.get("type") == item.wire_type else item
    # Chat keeps beside a message what Responses keeps in its first part.
    choice = wire.mapping(_at(body, item.path.removesuffix(".message")))
    beside = {"annotations": sent.get("annotations"), "logprobs": wire.mapping(choice.get("logprobs")).get("content")}
    parts = [_restore_part(part, body, {} if index else beside) for index, part in enumerate(item.parts)]
    return replace(item, parts=tuple(parts))


def _restore_part(part: Part, body: wire.Object, beside: wire.Object) -> Part:
    sent = wire.mapping(_at(body, part.path))
    if part.kind == "audio" and part.wire_type is None:
        return replace(part, verbatim=_json(sent))
    fields = beside | sent
    for key in ("image_url", "file", "input_audio"):
        fields |= wire.mapping(sent.get(key))
    data = next(filter(None, (wire.text(fields.get(key)) for key in _DATA_FIELDS)), None)
    annotations = [
        {key: value for key, value in note.items() if key != "url_citation"} | wire.mapping(note.get("url_citation"))
        for note in map(wire.mapping, wire.sequence(fields.get("annotations")))
    ]
    kept = present(
        data=None if part.size is None else data,
        annotations=annotations or None,
        logprobs=wire.sequence(fields.get("logprobs")) or None,
    )
    return replace(part, verbatim=_json(kept))


def _gather_events(events: tuple[Event, ...]) -> wire.Object:
    """The terminal event's response, or else the items as they were finished."""
    items: dict[int | None, Any] = {}
    for event in events:
        fields = wire.mapping(event.payload)
        if event.type in TERMINAL and (response := wire.mapping(fields.get("response"))).get("output"):
            return response
        if event.type in ("response.output_item.added", "response.output_item.done"):
            items[wire.integer(fields.get("output_index"))] = fields.get("item")
    return {"output": items}


def _gather_chunks(events: tuple[Event, ...]) -> wire.Object:
    annotations: dict[int, list[Any]] = defaultdict(list)
    logprobs: dict[int, list[Any]] = defaultdict(list)
    for event in events:
        for choice in map(wire.mapping, wire.sequence(wire.mapping(event.payload).get("choices"))):
            index = wire.integer(choice.get("index")) or 0
            annotations[index] += wire.sequence(wire.mapping(choice.get("delta")).get("annotations"))
            logprobs[index] += wire.sequence(wire.mapping(choice.get("logprobs")).get("content"))
    return {
        "choices": [
            {"message": {"annotations": annotations[index]}, "logprobs": {"content": logprobs[index]}}
            for index in sorted(annotations)
        ]
    }


def _at(value: Any, path: str) -> Any:
    for index, key in _STEP.findall(path):
        if key:
            value = wire.mapping(value).get(key)
        elif type(value) is list:
            value = value[int(index)] if int(index) < len(value) else None
        else:
            value = value.get(int(index)) if type(value) is dict else None
    return value


def _json(value: Any) -> str | None:
    """Interned, since an agent sends the same picture again on every turn."""
    return sys.intern(wire.to_json(value)) if value else None
