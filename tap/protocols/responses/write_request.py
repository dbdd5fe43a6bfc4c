"""A request as Responses."""

from collections.abc import Iterable, Sequence

from tapdiff.tap.model import CLIENT_TOOLS, Item, Part, Request, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.writing import (
    SEARCH_OPTIONS,
    explicit_value,
    flat_tool,
    inline_data,
    is_custom,
    present,
    write_content,
    write_settings,
)
from tapdiff.tap.protocols.translation import Translation, file_id


def write_request(request: Request, job: Translation) -> wire.Object:
    # JSON mode wants the word "JSON" in the input, and does not look for it in `instructions`.
    json_mode = wire.mapping(request.value("output_format")).get("type") == "json_object"
    structure = write_input(request.items, job, lift_system=job.crosses and not json_mode)
    structure |= present(tools=write_tools(request.tools, job) or None)
    settings = write_settings(request, job, explicit_value)
    return present(model=settings.get("model")) | structure | settings


def write_input(items: Sequence[Item], job: Translation, *, lift_system: bool = False) -> wire.Object:
    """Return `instructions` and `input`. With `lift_system`, a plain first system message is the former."""
    if items and (items[0].outside_history or (lift_system and len(items) > 1 and _is_plain_system(items[0]))):
        return {"instructions": items[0].text, "input": _write_items(items[1:], job)}
    return {"input": _write_items(items, job)}


def _write_items(items: Iterable[Item], job: Translation) -> list[wire.Object]:
    custom_calls: set[str | None] = set()
    written = []
    for item in items:
        if not item.is_portable:
            written += write_own_item(item, job)
        elif item.kind == "reasoning":
            job.lose(item.path, "Responses takes back only the reasoning items that it gave")
        elif item.kind == "tool_call":
            written.append(write_call(item, job))
            custom_calls |= {item.call_id} if is_custom(item) else set()
        elif item.kind == "tool_result":
            kind = "custom_tool_call" if is_custom(item) or item.call_id in custom_calls else "function_call"
            output = write_content(item.parts, job, _part)
            fields = present(type=f"{kind}_output", id=item.id, call_id=item.call_id, output=output)
            written.append(fields | job.carry(item.extra, item.path))
        else:
            if item.name:
                job.lacks(f"{item.path}.name")
            message = (
                _assistant_message(item, job)
                if item.role == "assistant"
                else {"content": write_content(item.parts, job, _part)}
            )
            written.append(present(role=item.role) | message | job.carry(item.extra, item.path))
    return written


def write_own_item(item: Item, job: Translation) -> list[wire.Object]:
    """Return an item that only Responses has, as it was sent."""
    if job.crosses:
        job.lacks(item.path, "such item")
    elif item.verbatim:
        return [wire.fields_of(item.verbatim)]
    else:
        job.lose(item.path, "the item is not available")
    return []


def write_call(item: Item, job: Translation) -> wire.Object:
    kind, key = ("custom_tool_call", "input") if is_custom(item) else ("function_call", "arguments")
    holders = {"function": f"{item.path}.function", "message": item.path.rpartition(".")[0]}
    for holder, unknown in wire.fields_of(item.beside).items():
        for name in unknown:
            job.lacks(f"{holders[holder]}.{name}")
    fields = present(type=kind, id=item.id, call_id=item.call_id, name=item.name or "")
    return fields | {key: item.arguments or ""} | job.carry(item.extra, item.path)


def write_output_parts(parts: Iterable[Part], job: Translation) -> list[wire.Object]:
    written: list[wire.Object] = []
    for part in parts:
        if part.kind == "refusal":
            written.append({"type": "refusal", "refusal": part.text})
        elif part.kind == "text":
            kept = wire.fields_of(part.verbatim)
            text = {"type": "output_text", "text": part.text, "annotations": wire.parse(part.annotations or "[]")}
            written.append(text | present(logprobs=kept.get("logprobs")) | job.carry(part.extra, part.path))
        else:
            job.lacks(part.path, f"{part.wire_type or part.kind} content in an assistant's message")
            if part.kind == "audio" and part.text:
                written.append({"type": "output_text", "text": part.text, "annotations": []})
    return written


def _assistant_message(item: Item, job: Translation) -> wire.Object:
    """Only a message with an id can have output parts. Any other is plain text."""
    parts = write_output_parts(item.parts, job)
    if item.id:
        return {"type": "message", "id": item.id, "status": item.status or "completed", "content": parts}
    for part in item.parts:
        if part.kind == "refusal" or part.citations:
            lost = part.path if part.kind == "refusal" else f"{part.path}.annotations"
            job.lose(lost, "an assistant's message with no id can only be plain text")
    return {"content": "".join([part.get("text") or part.get("refusal") or "" for part in parts])}


def _is_plain_system(item: Item) -> bool:
    plain = len(item.parts) == 1 and bool(item.text) and not (item.name or item.extra or item.parts[0].extra)
    return item.role == "system" and plain


def _part(part: Part, job: Translation) -> wire.Object | None:
    data, stored = inline_data(part), file_id(part)
    url = None if data or stored else part.reference
    match part.kind:
        case "image":
            return present(type="input_image", image_url=data or url, file_id=stored, detail=part.detail or "auto")
        case "file":
            places = present(filename=part.name, file_data=data, file_url=url, file_id=stored, detail=part.detail)
            return {"type": "input_file"} | places
        case "audio":
            if data and not data.startswith("data:"):
                media_type = "audio/mpeg" if part.media_type == "audio/mp3" else part.media_type
                data = f"data:{media_type};base64,{data}"
            return present(type="input_audio", audio_url=data or url, file_id=stored)
    return {"type": "input_text", "text": part.text}


def write_tools(tools: Iterable[Tool], job: Translation) -> list[wire.Object]:
    written: list[wire.Object] = []
    namespaces: dict[str, list[wire.Object]] = {}
    for tool in tools:
        if tool.in_history:
            continue  # the item that brought it still holds it
        if tool.kind == "web_search" and job.crosses:
            written.append({"type": tool.kind} | job.carry(tool.extra, tool.path, SEARCH_OPTIONS))
        elif tool.kind not in CLIENT_TOOLS and job.crosses:
            job.lacks(tool.path, f"known equivalent of the {tool.kind} tool")
        elif tool.namespace is not None:
            if tool.namespace not in namespaces:
                head = {"type": "namespace", "name": tool.namespace} | wire.fields_of(tool.verbatim)
                written.append(head | {"tools": namespaces.setdefault(tool.namespace, [])})
            namespaces[tool.namespace].append(flat_tool(tool, job))
        else:
            written.append(wire.fields_of(tool.verbatim) or flat_tool(tool, job))
    return written
