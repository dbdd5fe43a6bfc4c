"""Responses items and response objects."""

import hashlib
from typing import Any

from tapdiff.tap.model import EncryptedDigest, Finish, Item, ItemKind, Part, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.content import read_content, read_generated_image
from tapdiff.tap.protocols.outcome import read_error, read_usage
from tapdiff.tap.protocols.settings import read_echo
from tapdiff.tap.protocols.shapes import misshapen_response
from tapdiff.tap.protocols.tools import read_tools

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
_FIELDS = {"type", "id", "role", "status", "call_id", "name", "content", "summary", "encrypted_content", "output"}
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


def read_item(item: Any, path: str) -> Item:
    if type(item) is not dict:
        return Item("other", path, parts=read_content(item, path))
    wire_type = wire.text(item.get("type"))
    kind = _kind(item, wire_type)
    item_id = wire.text(item.get("id"))
    call_id = wire.text(item.get("call_id"))
    parts = read_content(item.get("summary"), f"{path}.summary") + read_content(item.get("content"), f"{path}.content")
    parts += _read_output(item.get("output"), f"{path}.output")
    encrypted = wire.text_or_json(item.get("encrypted_content") or None)
    argument_field = None
    if kind in ("tool_call", "hosted"):
        argument_field = next((key for key in _ARGUMENT_FIELDS if item.get(key) is not None), None)
    if wire_type == "mcp_approval_response":
        call_id = wire.text(item.get("approval_request_id"))
    elif wire_type in ("mcp_approval_request", "local_shell_call_output"):
        call_id = call_id or item_id
    return Item(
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
        phase=wire.text(item.get("phase")),
        namespace=wire.text(item.get("namespace")),
        caller_id=wire.text(wire.mapping(item.get("caller")).get("caller_id") or item.get("caller_id")),
        is_async=item.get("async") is True,
        runs_on_server=kind == "hosted" or item.get("execution") == "server",
        images=_generated_images(item, path) if wire_type == "image_generation_call" else (),
        encrypted=bool(encrypted),
        encrypted_digest=read_seal(encrypted) if encrypted else None,
        extra=wire.extra(item, _FIELDS | {argument_field} if argument_field else _FIELDS),
    )


def _generated_images(item: wire.Object, path: str) -> tuple[Part, ...]:
    data = wire.text(item.get("result"))
    return (read_generated_image(data, f"{path}.result"),) if data else ()


def read_seal(encrypted: str) -> EncryptedDigest:
    return EncryptedDigest(len(encrypted), hashlib.sha256(encrypted.encode()).hexdigest()[:12], encrypted[-12:])


def _kind(item: wire.Object, wire_type: str | None) -> ItemKind:
    if wire_type is None:
        return "message" if "role" in item else "reference" if "id" in item else "other"
    return _KINDS.get(wire_type) or ("hosted" if wire_type.endswith("_call") else "other")


def _read_output(output: Any, path: str) -> tuple[Part, ...]:
    if type(output) is dict and "type" not in output:
        return (Part("other", path, wire.to_json(output)),)
    return read_content(output, path)


def read_response(body: wire.Object, streamed_items: tuple[Item, ...] = ()) -> Response:
    """`streamed_items` stand in when the object holds no output of its own."""
    final = tuple([read_item(item, f"output[{n}]") for n, item in enumerate(wire.sequence(body.get("output")))])
    items = final or streamed_items
    error = read_error(body)
    return Response(
        "responses",
        "responses",
        id=wire.text(body.get("id")),
        model=wire.text(body.get("model")),
        finish="failed" if error else _finish(body, items),
        wire_finish=wire.text(body.get("status")),
        incomplete_reason=wire.text(wire.mapping(body.get("incomplete_details")).get("reason")),
        items=items,
        schema_violations=misshapen_response(body),
        rebuilt=bool(items) and not final,
        output_text_field=wire.text(body.get("output_text")),
        usage=read_usage(body.get("usage"), "responses"),
        error=error,
        echo=Request(read_echo(body), tuple(read_tools(body.get("tools"), "tools")), _echoed_instructions(body)),
        keys=" ".join(body),
    )


def read_instructions(instructions: Any) -> Item:
    parts = read_content(instructions, "instructions")
    return Item("message", "instructions", role="system", parts=parts, outside_history=True)


def _echoed_instructions(body: wire.Object) -> tuple[Item, ...]:
    return (read_instructions(body["instructions"]),) if wire.text(body.get("instructions")) else ()


def _finish(body: wire.Object, items: tuple[Item, ...]) -> Finish | None:
    status = wire.text(body.get("status"))
    if status == "incomplete":
        return _INCOMPLETE.get(wire.text(wire.mapping(body.get("incomplete_details")).get("reason")), "incomplete")
    if status == "completed" or body.get("object") == "response.compaction":
        answered = {item.call_id for item in items if item.kind == "tool_result"}
        waiting = any(item.kind == "tool_call" and item.call_id not in answered for item in items)
        return "tool_calls" if waiting else "stop"
    return _UNFINISHED.get(status)
