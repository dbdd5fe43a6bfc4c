"""Messages requests, content blocks and JSON responses."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import (
    EncryptedDigest,
    Item,
    Part,
    PartKind,
    Request,
    Response,
    Setting,
    Tool,
    inline_reference,
    inline_size,
)
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.anthropic.fields import DISABLE_PARALLEL, EARLY_FINISHES, STRUCTURE
from tapdiff.tap.protocols.blocks import finish_of, items_of
from tapdiff.tap.protocols.errors import read_error
from tapdiff.tap.protocols.fields import setting_of
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.schema import Schema, SchemaViolation, members, violations
from tapdiff.tap.protocols.usage import read_usage

_GROUPS = ("output_config", "metadata")  # objects that only group other fields
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_ATTACHMENTS: dict[str | None, PartKind] = {"image": "image", "document": "file", "container_upload": "file"}

_TYPED: wire.FieldTypes = {"type": wire.TEXT}
_TEXT_FIELDS = {**_TYPED, "text": wire.TEXT, "citations": wire.LIST}
_CALL_FIELDS = {**_TYPED, "id": wire.TEXT, "name": wire.TEXT, "input": wire.ANY}
_RESULT_FIELDS = {**_TYPED, "tool_use_id": wire.TEXT}
_TOOL_FIELDS = {**_TYPED, "name": wire.TEXT, "description": wire.TEXT, "input_schema": wire.ANY, "strict": (bool,)}
_BODY_FIELDS = {**dict.fromkeys(("id", "role", "model", "stop_reason"), wire.TEXT), "content": wire.LIST}

_CALL_KEYS = (("call_id", "id"), ("arguments", "input"))
_RESULT_KEYS = (("call_id", "tool_use_id"), ("output", "content"), ("status", "content"))
_TOOL_KEYS = (("parameters", "input_schema"),)

_MESSAGE_SCHEMA: Schema = {"id": str, "type": str, "role": str, "model": str, "content": list}
BLOCK_SCHEMAS: dict[str | None, Schema] = {
    "text": {"text": str},
    "thinking": {"thinking": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    None: {"type": str},
}


def read_request(body: wire.Object) -> Request:
    items = []
    if system := body.get("system"):
        items.append(
            Item("message", "system", role="system", parts=_read_parts(system, "system"), outside_history=True)
        )
    for message, path in wire.each(wire.sequence(body.get("messages")), "messages"):
        items += _read_message(message, path)
    tools = [_read_tool(tool, f"tools[{n}]") for n, tool in enumerate(wire.sequence(body.get("tools")))]
    no_lists = wire.extra(
        {key: body.get(key) for key in ("messages", "tools")}, {"messages": wire.LIST, "tools": wire.LIST}
    )
    return Request(tuple(_read_settings(body)), tuple(tools), tuple(items), no_lists)


def _read_settings(body: wire.Object) -> Iterator[Setting]:
    fields = adapter("anthropic").fields_by_path
    for path, value in _leaves(body):
        if value is not None and path not in STRUCTURE:
            name = fields[path].name if path in fields else None
            yield setting_of(name, path, value, _meaning(name, value))


def _leaves(body: wire.Object) -> Iterator[tuple[str, Any]]:
    for key, value in body.items():
        if key in _GROUPS and type(value) is dict:
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in value.items())
        elif key == "tool_choice" and type(value) is dict:
            yield key, wire.without(value, (DISABLE_PARALLEL,))
            yield f"{key}.{DISABLE_PARALLEL}", value.get(DISABLE_PARALLEL)
        else:
            yield key, value


def _meaning(name: str | None, value: Any) -> Any:
    match name, value:
        case "tool_choice", {"type": "tool"}:
            return value | {"type": "function"}
        case "tool_choice", {"type": str(kind)} if len(value) == 1:
            return _TOOL_CHOICES.get(kind, value)
        case "parallel_tool_calls", bool():
            return not value
        case "output_format", {"type": "json_schema"}:
            return {"strict": True} | value  # the schema is always enforced
    return value


def _read_tool(tool: Any, path: str) -> Tool:
    fields = tool if type(tool) is dict else {"value": tool}
    kind, schema, strict = wire.text(fields.get("type")), fields.get("input_schema"), fields.get("strict")
    return Tool(
        "function" if kind is None or kind == "custom" else kind,
        path,
        name=wire.text(fields.get("name")),
        description=wire.text(fields.get("description")),
        parameters=None if schema is None else wire.to_json(schema),
        strict=strict if type(strict) is bool else None,
        extra=wire.extra(fields, _TOOL_FIELDS),
        wire_keys=_TOOL_KEYS,
    )


@wire.Remembering
def _read_message(message: Any, path: str) -> list[Item]:
    if type(message) is not dict:
        return [Item("other", path, parts=_read_parts(message, path))]
    extra = wire.extra(message, {"role": wire.TEXT, "content": wire.ANY})
    blocks = [read_block(block, at) for block, at in wire.each(message.get("content"), f"{path}.content")]
    return items_of(blocks, Item("message", path, role=wire.text(message.get("role")), extra=extra))


def read_block(block: Any, path: str) -> Part | Item:
    """Return an item for a tool call, a result or reasoning, and a part for anything else."""
    wire_type = wire.text(wire.mapping(block).get("type")) or ""
    if wire_type in ("thinking", "redacted_thinking"):
        return _read_thinking(block, wire_type, path)
    if wire_type.endswith("tool_use"):
        return _read_call(block, wire_type, path)
    if wire_type.endswith("tool_result"):
        return _read_result(block, wire_type, path)
    return _read_part(block, path)


def _read_thinking(block: wire.Object, wire_type: str, path: str) -> Item:
    key = "signature" if wire_type == "thinking" else "data"
    text, encrypted = wire.text(block.get("thinking")), wire.text(block.get(key))
    return Item(
        "reasoning",
        path,
        wire_type,
        parts=(Part("text", f"{path}.thinking", text),) if text else (),
        encrypted=bool(encrypted),
        encrypted_digest=EncryptedDigest.of(encrypted) if encrypted else None,
        extra=wire.extra(block, {**_TYPED, "thinking": wire.TEXT, key: wire.TEXT}),
        wire_keys=(("encrypted_content", key),),
    )


def _read_call(block: wire.Object, wire_type: str, path: str) -> Item:
    is_hosted, caller = wire_type != "tool_use", block.get("caller")
    return Item(
        "hosted" if is_hosted else "tool_call",
        path,
        wire_type,
        call_id=wire.text(block.get("id")),
        name=wire.text(block.get("name")),
        arguments=wire.text_or_json(block.get("input")),
        native=is_hosted,
        runs_on_server=is_hosted,
        caller_id=wire.text(wire.mapping(caller).get("tool_id")),
        extra=wire.extra(wire.without(block, ("caller",)) if caller == {"type": "direct"} else block, _CALL_FIELDS),
        wire_keys=_CALL_KEYS,
    )


def _read_result(block: wire.Object, wire_type: str, path: str) -> Item:
    is_hosted = wire_type != "tool_result"
    stated = wire.without(block, ("is_error",)) if block.get("is_error") is False else block
    has_failed = block.get("is_error") is True or str(wire.mapping(block.get("content")).get("type")).endswith("_error")
    return Item(
        "hosted" if is_hosted else "tool_result",
        path,
        wire_type,
        call_id=wire.text(block.get("tool_use_id")),
        parts=_read_parts(block.get("content"), f"{path}.content"),
        status="failed" if is_hosted and has_failed else None,
        native=is_hosted,
        runs_on_server=is_hosted,
        extra=wire.extra(stated, {**_RESULT_FIELDS, "content": wire.ANY}),
        wire_keys=_RESULT_KEYS,
    )


def _read_parts(content: Any, path: str) -> tuple[Part, ...]:
    return tuple([_read_part(part, at) for part, at in wire.each(content, path)])


def _read_part(part: Any, path: str) -> Part:
    if type(part) is str:
        return Part("text", path, part)
    if type(part) is not dict:
        return Part("other", path, wire.to_json(part))
    wire_type = wire.text(part.get("type"))
    if wire_type == "text":
        read = Part("text", path, wire.text(part.get("text")) or "", wire_type, extra=wire.extra(part, _TEXT_FIELDS))
        citations = wire.sequence(part.get("citations"))
        names = tuple([_cited_source(wire.mapping(citation)) for citation in citations])
        return replace(read, annotations=wire.to_json(citations), citations=names) if citations else read
    if wire_type and wire_type in _ATTACHMENTS:
        return _read_attachment(part, wire_type, path)
    return Part("other", path, wire_type=wire_type, extra=wire.extra(part, _TYPED))


def _cited_source(citation: wire.Object) -> str:
    return str(next(filter(None, map(citation.get, ("url", "source", "document_title", "type"))), None))


def _read_attachment(part: wire.Object, wire_type: str, path: str) -> Part:
    source = wire.mapping(part.get("source"))
    data = wire.text(source.get("data"))
    link = next((key for key in ("url", "file_id") if wire.text(source.get(key))), "")
    is_text = source.get("type") == "text"
    unread = wire.unread(
        part, {**_TYPED, "source": wire.OBJECT, "title": wire.TEXT, "file_id": () if source else wire.TEXT}
    )
    known = {"media_type": wire.TEXT, "data" if data else link: wire.TEXT}
    if (data and source.get("type") == "base64") or (link and source.get("type") in ("url", "file")):
        known["type"] = wire.TEXT  # the reference's form says as much
    if rest := wire.unread(source, known):
        unread["source"] = rest
    return Part(
        _ATTACHMENTS[wire_type],
        path,
        wire_type=wire_type,
        reference=inline_reference(data) if data else wire.text(source.get(link) or part.get("file_id")),
        name=wire.text(part.get("title")),
        media_type=wire.text(source.get("media_type")),
        size=(len(data.encode()) if is_text else inline_size(data)) if data else None,
        extra=wire.extra(unread, {}),
    )


def read_response(body: wire.Object, streamed: list[Part | Item] | None = None) -> Response:
    """Return the answer. `streamed` are the blocks of a stream, whose `message_start` holds none."""
    blocks = streamed or [read_block(block, at) for block, at in wire.each(body.get("content"), "content")]
    items = tuple(items_of(blocks, Item("message", "", role=wire.text(body.get("role")) or "assistant")))
    reason = wire.text(body.get("stop_reason")) or None
    error, usage = read_error(body), read_usage(body.get("usage"), "anthropic")
    known = _BODY_FIELDS | {"usage": wire.OBJECT if usage else (), "error": wire.ANY if error else ()}
    known["type"] = wire.TEXT if body.get("type") == "message" else ()
    return Response(
        "answer",
        "anthropic",
        id=wire.text(body.get("id")),
        model=wire.text(body.get("model")),
        finish="failed" if error else finish_of(reason, EARLY_FINISHES, items),
        wire_finish=reason,
        items=items,
        schema_violations=() if streamed is not None else tuple(_violations(body)),
        usage=usage,
        error=error,
        extra=wire.extra(body, known),
        keys=wire.keys(body),
    )


def _violations(body: wire.Object) -> Iterator[SchemaViolation]:
    yield from violations(body, _MESSAGE_SCHEMA, "")
    for block, path in members(body, "content", ""):
        yield from violations(block, BLOCK_SCHEMAS.get(wire.text(block.get("type")), {}), path)
