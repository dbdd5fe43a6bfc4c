"""Puts back what the readers leave in the log: inline data, logprobs, and items and tools that are not portable."""

import re
import sys
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import Item, Part, Request, Response, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.content import LOCATIONS, WRAPPERS
from tapdiff.tap.protocols.openai.writing import present
from tapdiff.tap.protocols.translation import item_needs_log, tool_needs_log

_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")


def restore_request(request: Request, body: wire.Object) -> Request:
    tools = tuple([_restore_tool(tool, body) if tool_needs_log(tool) else tool for tool in request.tools])
    items = tuple([_restore_item(item, body) if item_needs_log(item) else item for item in request.items])
    return replace(request, tools=tools, items=items)


def restore_response(response: Response, body: wire.Object) -> Response:
    return replace(response, items=tuple([_restore_item(item, body) for item in response.items]))


def _restore_tool(tool: Tool, body: wire.Object) -> Tool:
    if tool.namespace is None:
        sent = wire.mapping(_at(body, tool.path))
        return replace(tool, verbatim=_json(sent)) if sent.get("type") == tool.kind else tool
    namespace = wire.mapping(_at(body, tool.path.rpartition(".")[0]))
    return replace(tool, verbatim=_json({key: value for key, value in namespace.items() if key != "tools"}))


def _restore_item(item: Item, body: wire.Object) -> Item:
    if not item.is_portable:
        sent = wire.mapping(_at(body, item.path))
        # An unfinished stream can leave another item at this place.
        return replace(item, verbatim=_json(sent)) if sent.get("type") == item.wire_type else item
    # Chat keeps beside a message the logprobs that Responses keeps in its first part.
    choice = wire.mapping(_at(body, item.path.removesuffix(".message")))
    beside = {"logprobs": wire.mapping(choice.get("logprobs")).get("content")}
    parts = [_restore_part(part, body, {} if index else beside) for index, part in enumerate(item.parts)]
    return replace(item, parts=tuple(parts))


def _restore_part(part: Part, body: wire.Object, beside: wire.Object) -> Part:
    sent = wire.mapping(_at(body, part.path))
    if part.kind == "audio" and part.wire_type is None:
        return replace(part, verbatim=_json(sent))
    fields = beside | sent
    for key in WRAPPERS:
        fields |= wire.mapping(sent.get(key))
    data = next(filter(None, (wire.text(fields.get(key)) for key in LOCATIONS)), None)
    kept = present(data=None if part.size is None else data, logprobs=wire.sequence(fields.get("logprobs")) or None)
    return replace(part, verbatim=_json(kept))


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
