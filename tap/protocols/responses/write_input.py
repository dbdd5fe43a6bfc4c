"""Items as Responses' `instructions` and `input`."""

from collections.abc import Iterable, Sequence

from tapdiff.tap.model import Item, Part
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.writing.content import is_custom, is_portable, write_content
from tapdiff.tap.protocols.writing.translation import Translation, fields_of, present


def write_input(items: Sequence[Item], job: Translation, *, lift_system: bool = False) -> wire.Object:
    """With `lift_system`, a plain system message at the start becomes `instructions`."""
    if items and (items[0].path == "instructions" or (lift_system and len(items) > 1 and _is_plain_system(items[0]))):
        return {"instructions": items[0].text, "input": write_items(items[1:], job)}
    return {"input": write_items(items, job)}


def write_items(items: Iterable[Item], job: Translation) -> list[wire.Object]:
    custom_calls: set[str | None] = set()
    written = []
    for item in items:
        if not is_portable(item):
            written += write_own_item(item, job)
        elif item.kind == "reasoning":
            job.lose(item.path, "Responses takes back only the reasoning items that it gave")
        elif item.kind == "tool_call":
            written.append(write_call(item, job))
            custom_calls |= {item.call_id} if is_custom(item) else set()
        elif item.kind == "tool_result":
            kind = "custom_tool_call" if is_custom(item) or item.call_id in custom_calls else "function_call"
            output = write_content(item.parts, job)
            fields = present(type=f"{kind}_output", id=item.id, call_id=item.call_id, output=output)
            written.append(fields | job.carry(item.extra, item.path))
        else:
            if item.name:
                job.lacks(f"{item.path}.name")
            message = _spoken(item, job) if item.role == "assistant" else {"content": write_content(item.parts, job)}
            written.append(present(role=item.role) | message | job.carry(item.extra, item.path))
    return written


def write_own_item(item: Item, job: Translation) -> list[wire.Object]:
    """An item that only Responses has, as it was sent."""
    if job.crosses:
        job.lacks(item.path, "such item")
    elif item.verbatim:
        return [fields_of(item.verbatim)]
    else:
        job.lose(item.path, "the item is not at hand")
    return []


def write_call(item: Item, job: Translation) -> wire.Object:
    kind, key = ("custom_tool_call", "input") if is_custom(item) else ("function_call", "arguments")
    holders = {"function": f"{item.path}.function", "message": item.path.rpartition(".")[0]}
    for holder, unknown in fields_of(item.beside).items():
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
            kept = fields_of(part.verbatim)
            if part.citations and "annotations" not in kept:
                job.lose(f"{part.path}.annotations", "they are not at hand")
            text = {"type": "output_text", "text": part.text, "annotations": kept.get("annotations", [])}
            written.append(text | present(logprobs=kept.get("logprobs")) | job.carry(part.extra, part.path))
        else:
            job.lacks(part.path, f"{part.wire_type or part.kind} content in an assistant's message")
            if part.kind == "audio" and part.text:
                written.append({"type": "output_text", "text": part.text, "annotations": []})
    return written


def _spoken(item: Item, job: Translation) -> wire.Object:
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
