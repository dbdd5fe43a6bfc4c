"""Items as Chat messages."""

from collections.abc import Iterable

from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.writing.content import is_custom, is_portable, write_content
from tapdiff.tap.protocols.writing.translation import Translation, fields_of, nested, present


def write_messages(items: Iterable[Item], job: Translation) -> list[wire.Object]:
    """Chat wants the calls of one answer in one message, with their results straight after it."""
    groups: list[list[wire.Object]] = []  # a message, and the results of its calls
    callers: dict[str | None, list[wire.Object]] = {}
    speaking: wire.Object | None = None  # the assistant's message that may still gain text and calls

    def begin(message: wire.Object) -> wire.Object:
        groups.append([message])
        return message

    for item in items:
        if not is_portable(item):
            job.lacks(item.path, f"{item.wire_type or item.kind} item")
        elif item.kind == "reasoning":
            speaking = begin({"role": "assistant", "content": None, item.path.rpartition(".")[2]: item.text})
        elif item.kind == "tool_call":
            speaking = speaking or begin({"role": "assistant", "content": None})
            add_tool_call(speaking, item, job)
            callers[item.call_id] = groups[-1]
        elif item.kind == "tool_result":
            group = callers.get(item.call_id)
            if group is None:
                begin(_result(item, job))
            else:
                if group is not groups[-1]:
                    job.lose(item.path, "Chat wants a result straight after its call, so it was moved there")
                group.append(_result(item, job))
            speaking = None
        elif item.role != "assistant":
            content = write_content(item.parts, job, text_only=job.crosses and item.role != "user")
            begin(present(role=item.role, name=item.name, content=content) | job.carry(item.extra, item.path))
            speaking = None
        elif speaking and speaking["content"] is None and not speaking.keys() & {"refusal", "audio"}:
            if "tool_calls" in speaking:
                job.lose(item.path, "Chat puts an answer's text before its tool calls")
            speaking |= _spoken(item, job)
        else:
            speaking = begin(_spoken(item, job))
    return [message for group in groups for message in group]


def add_tool_call(message: wire.Object, item: Item, job: Translation) -> None:
    kind, key = ("custom", "input") if is_custom(item) else ("function", "arguments")
    beside = fields_of(item.beside)
    call = nested({"type": kind, "name": item.name or "", key: item.arguments or ""} | beside.get("function", {}))
    message.setdefault("tool_calls", []).append({"id": item.call_id} | call | job.carry(item.extra, item.path))
    message |= beside.get("message", {})


def _result(item: Item, job: Translation) -> wire.Object:
    content = write_content(item.parts, job, text_only=job.crosses)
    return {"role": "tool", "tool_call_id": item.call_id, "content": content} | job.carry(item.extra, item.path)


def _spoken(item: Item, job: Translation) -> wire.Object:
    refusal = "".join([part.text for part in item.parts if part.kind == "refusal"]) or None
    heard = next((part for part in item.parts if part.kind == "audio" and part.wire_type is None), None)
    said = [part for part in item.parts if part.kind != "refusal" and part is not heard]
    for part in said:
        if part.citations:
            job.lacks(f"{part.path}.annotations", "annotations in a request")
    content = write_content(said, job, text_only=True) if said or not (refusal or heard) else None
    fields = present(name=item.name, refusal=refusal, audio=heard and {"id": heard.reference})
    return {"role": "assistant", "content": content} | fields | job.carry(item.extra, item.path)
