"""Responses requests, items and response objects."""

from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import EncryptedDigest, Finish, Item, ItemKind, Part, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.errors import read_error
from tapdiff.tap.protocols.openai.content import logprobs_digest, read_content, read_generated_image, read_plain_message
from tapdiff.tap.protocols.openai.settings import GROUPS, read_settings
from tapdiff.tap.protocols.openai.tools import read_tools, unread_in_tools
from tapdiff.tap.protocols.responses.fields import WIRE_FIELDS
from tapdiff.tap.protocols.responses.schema import response_violations
from tapdiff.tap.protocols.usage import read_usage

# Calls that are answered by an item of their own, joined by `call_id`.
_PAIRED = {
    f"{name}_call": f"{name}_call_output"
    for name in (
        "function",
        "custom_tool",
        "computer",
        "shell",
        "local_shell",
        "apply_patch",
        "clock",
        "video_metadata",
        "video_read",
        "multi_agent",
    )
} | {
    "program": "program_output",
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}
_KINDS: dict[str, ItemKind] = {
    "message": "message",
    "reasoning": "reasoning",
    "item_reference": "reference",
    "mcp_list_tools": "hosted",
    **dict.fromkeys(_PAIRED, "tool_call"),
    **dict.fromkeys(_PAIRED.values(), "tool_result"),
}
_ARGUMENT_FIELDS = ("arguments", "input", "code", "action", "actions", "operation", "queries")
_PORTABLE_TYPES = (
    None,
    "message",
    "function_call",
    "custom_tool_call",
    "function_call_output",
    "custom_tool_call_output",
)
_FIELDS = {
    **dict.fromkeys(("type", "id", "role", "status", "call_id", "name"), wire.TEXT),
    **dict.fromkeys(("content", "summary", "encrypted_content", "output"), wire.ANY),
}
# Open Responses echoes the penalties, which OpenAI's requests do not have.
_ECHOED = {*(path for field in WIRE_FIELDS for path in field.paths), *GROUPS, "frequency_penalty", "presence_penalty"}
_ECHOED.remove("model")
_BODY_FIELDS = {
    **dict.fromkeys(("id", "object", "model", "status", "output_text", "instructions"), wire.TEXT),
    **dict.fromkeys((*_ECHOED, "tools"), wire.ANY),
    "output": wire.LIST,
    "incomplete_details": wire.OBJECT,
}
_INCOMPLETE: dict[str | None, Finish] = {
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
}
_UNFINISHED: dict[str | None, Finish] = {
    "failed": "failed",
    "cancelled": "cancelled",
    "queued": "pending",
    "in_progress": "pending",
}


def read_request(body: wire.Object) -> Request:
    tools = list(read_tools(body.get("tools"), "tools"))
    items = [_read_instructions(body["instructions"])] if body.get("instructions") else []
    sent = body.get("input")
    if type(sent) is list:
        for item, path in wire.each(sent, "input"):
            items.append(_read_input_item(item, path))
            if type(item) is dict and "tools" in item and item.get("type") != "mcp_list_tools":
                tools += [replace(tool, in_history=True) for tool in read_tools(item["tools"], f"{path}.tools")]
    elif type(sent) is dict:
        items.append(read_item(sent, "input"))
    elif sent is not None:
        items.append(Item("message", "input", role="user", parts=read_content(sent, "input")))
    extra = wire.extra(unread_in_tools(body.get("tools"), "tools"), {})
    return Request(read_settings(body, "responses"), tuple(tools), tuple(items), extra)


def read_conversation_request(body: wire.Object) -> Request:
    items = [read_item(item, f"items[{n}]") for n, item in enumerate(wire.sequence(body.get("items")))]
    return Request(items=tuple(items), extra=wire.extra(body, {"items": wire.LIST}))


def read_update(item: Item) -> Request:
    """Return what a `configuration_update` item sets, and the tools that it defines."""
    fields = wire.fields_of(item.extra)
    groups = {key: value for key, value in fields.items() if key in GROUPS}
    settings = [replace(one, path=f"{item.path}.{one.path}") for one in read_settings(groups, "responses")]
    tools = [
        replace(tool, path=f"{path}.definition", in_history=True)
        for action in ("add", "replace")
        for entry, path in wire.each(wire.mapping(fields.get("tools")).get(action), f"{item.path}.tools.{action}")
        if (definition := wire.mapping(entry).get("definition"))
        for tool in read_tools([definition], path)
    ]
    return Request(tuple(settings), tuple(tools))


def read_item(item: Any, path: str) -> Item:
    if type(item) is not dict:
        return Item("other", path, parts=read_content(item, path))
    if plain := read_plain_message(item, path):
        return plain
    wire_type = wire.text(item.get("type"))
    kind = _kind(item, wire_type)
    item_id = wire.text(item.get("id"))
    call_id = wire.text(item.get("call_id"))
    parts = read_content(item["summary"], f"{path}.summary") if "summary" in item else ()
    parts += read_content(item["content"], f"{path}.content") if "content" in item else ()
    parts += _read_output(item["output"], f"{path}.output") if "output" in item else ()
    encrypted = wire.text_or_json(item.get("encrypted_content") or None)
    argument_field = None
    if kind in ("tool_call", "hosted"):
        argument_field = next((key for key in _ARGUMENT_FIELDS if item.get(key) is not None), None)
    if wire_type == "mcp_approval_response":
        call_id = wire.text(item.get("approval_request_id"))
    elif wire_type in ("mcp_approval_request", "local_shell_call_output"):
        call_id = call_id or item_id
    read = Item(
        kind,
        path,
        wire_type,
        role=wire.text(item.get("role")),
        id=item_id,
        call_id=call_id,
        name=wire.text(item.get("name")),
        arguments=wire.text_or_json(item[argument_field]) if argument_field else None,
        parts=parts,
        status=wire.text(item.get("status")),
        native=wire_type not in _PORTABLE_TYPES,
        runs_on_server=kind == "hosted",
        encrypted=bool(encrypted),
        encrypted_digest=EncryptedDigest.of(encrypted) if encrypted else None,
        extra=wire.extra(item, _FIELDS | {argument_field: wire.ANY} if argument_field else _FIELDS),
    )
    return _with_typed_extras(read, item) if read.extra else read


_read_input_item = wire.Remembering(read_item)


def _with_typed_extras(item: Item, fields: wire.Object) -> Item:
    image = wire.text(fields.get("result")) if item.wire_type == "image_generation_call" else None
    return replace(
        item,
        phase=wire.text(fields.get("phase")),
        namespace=wire.text(fields.get("namespace")),
        caller_id=wire.text(wire.mapping(fields.get("caller")).get("caller_id")),
        is_async=fields.get("async") is True,
        runs_on_server=item.runs_on_server or fields.get("execution") == "server",
        loads_tools=type(fields.get("tools")) is list,
        images=(read_generated_image(image, f"{item.path}.result"),) if image else (),
    )


def _kind(item: wire.Object, wire_type: str | None) -> ItemKind:
    if wire_type is None:
        return "message" if "role" in item else "reference" if "id" in item else "other"
    return _KINDS.get(wire_type) or ("hosted" if wire_type.endswith("_call") else "other")


def _read_output(output: Any, path: str) -> tuple[Part, ...]:
    if type(output) is dict and "type" not in output:
        return (Part("other", path, wire.to_json(output)),)
    return read_content(output, path)


def read_response(body: wire.Object, streamed_items: tuple[Item, ...] = ()) -> Response:
    """Return the response. `streamed_items` stand in when the object holds no output of its own."""
    output = wire.sequence(body.get("output"))
    final = tuple([read_item(item, f"output[{n}]") for n, item in enumerate(output)])
    items = final or streamed_items
    error, usage = read_error(body), read_usage(body.get("usage"), "responses")
    details = wire.mapping(body.get("incomplete_details"))
    unread = wire.unread(body, _BODY_FIELDS)
    for key, was_read in (("error", error), ("usage", usage)):
        if was_read:
            del unread[key]
    unread |= {f"incomplete_details.{key}": value for key, value in wire.unread(details, {"reason": wire.TEXT}).items()}
    return Response(
        "answer",
        "responses",
        id=wire.text(body.get("id")),
        model=wire.text(body.get("model")),
        finish="failed" if error else _finish(body, items),
        wire_finish=wire.text(body.get("status")),
        incomplete_reason=wire.text(details.get("reason")),
        items=items,
        schema_violations=response_violations(body),
        rebuilt=bool(items) and not final,
        output_text_field=wire.text(body.get("output_text")),
        logprobs_digest=logprobs_digest(_logprobs(output)),
        usage=usage,
        error=error,
        echo=_read_echo(body),
        extra=wire.to_json(unread) if unread else None,
        keys=" ".join(body),
    )


def _logprobs(output: list[Any]) -> list[Any]:
    parts = [part for item in output for part in wire.sequence(wire.mapping(item).get("content"))]
    return [token for part in parts for token in wire.sequence(wire.mapping(part).get("logprobs"))]


_read_echoed = wire.Remembering(read_settings)


def _read_echo(body: wire.Object) -> Request:
    settings = _read_echoed({key: value for key, value in body.items() if key in _ECHOED}, "responses")
    items = (_read_instructions(body["instructions"]),) if wire.text(body.get("instructions")) else ()
    tools = body.get("tools")
    extra = wire.extra(unread_in_tools(tools, "tools"), {}) if tools else None
    return Request(settings, read_tools(tools, "tools"), items, extra)


def _read_instructions(instructions: Any) -> Item:
    parts = read_content(instructions, "instructions")
    return Item("message", "instructions", role="system", parts=parts, outside_history=True)


def _finish(body: wire.Object, items: tuple[Item, ...]) -> Finish | None:
    status = wire.text(body.get("status"))
    if status == "incomplete":
        return _INCOMPLETE.get(wire.text(wire.mapping(body.get("incomplete_details")).get("reason")), "incomplete")
    if status == "completed" or body.get("object") == "response.compaction":
        answered = {item.call_id for item in items if item.kind == "tool_result"}
        waiting = any(item.kind == "tool_call" and item.call_id not in answered for item in items)
        return "tool_calls" if waiting else "stop"
    return _UNFINISHED.get(status)
