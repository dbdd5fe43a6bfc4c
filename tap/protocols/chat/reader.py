"""Chat Completions messages and JSON answers."""

from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import Finish, Item, Part, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.content import cited, read_content
from tapdiff.tap.protocols.outcome import read_error, read_usage
from tapdiff.tap.protocols.shapes import misshapen_completion

# Not OpenAI's, but what DeepSeek, vLLM, Ollama and others put beside `content`.
REASONING_FIELDS = ("reasoning_content", "reasoning")

MESSAGE_FIELDS = {
    "role",
    "content",
    "refusal",
    "annotations",
    "audio",
    "name",
    "tool_calls",
    "tool_call_id",
    "function_call",
    *REASONING_FIELDS,
}
CALL_FIELDS = {"id", "index", "type", "function", "custom"}
FUNCTION_FIELDS = {"name", "arguments", "input"}
_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
    "error": "failed",
}


def read_message(message: Any, path: str, choice: int = 0, default_role: str | None = None) -> list[Item]:
    if type(message) is not dict:
        return [Item("other", path, parts=read_content(message, path))]
    role = wire.text(message.get("role")) or default_role
    name = wire.text(message.get("name"))
    parts = _read_parts(message, path)
    extra = wire.extra(message, MESSAGE_FIELDS)
    if role in ("tool", "function"):
        call_id = wire.text(message.get("tool_call_id"))
        return [Item("tool_result", path, role=role, call_id=call_id, name=name, parts=parts, extra=extra)]
    items = [
        Item("reasoning", f"{path}.{key}", parts=read_content(message[key], f"{path}.{key}"), choice=choice)
        for key in REASONING_FIELDS
        if wire.text(message.get(key))
    ][:1]
    calls = read_tool_calls(message, path, choice)
    if not calls or any(part.text or part.kind != "text" for part in parts):
        wire_type = wire.text(message.get("type"))
        item = Item("message", path, wire_type, role, name=name, parts=parts, choice=choice, extra=extra)
        items.append(_with_extensions(item, message) if extra else item)
    if extra and calls and not any(part.text.strip() for part in parts):
        beside = wire.mapping(wire.parse(calls[0].beside or "{}")) | {"message": wire.parse(extra)}
        calls[0] = replace(calls[0], beside=wire.to_json(beside))
    return items + calls


def _with_extensions(item: Item, message: wire.Object) -> Item:
    """Return the item with what gateways add to a message: OpenRouter and LiteLLM put generated images here."""
    images = read_content(wire.sequence(message.get("images")), f"{item.path}.images")
    return replace(item, phase=wire.text(message.get("phase")), images=images)


def _read_parts(message: wire.Object, path: str) -> tuple[Part, ...]:
    parts = read_content(message.get("content"), f"{path}.content")
    if parts and (annotations := message.get("annotations")):
        parts = (cited(parts[0], annotations), *parts[1:])
    if refusal := wire.text(message.get("refusal")):
        parts += (Part("refusal", f"{path}.refusal", refusal),)
    if audio := wire.mapping(message.get("audio")):
        transcript = wire.text(audio.get("transcript")) or ""
        parts += (Part("audio", f"{path}.audio", transcript, reference=wire.text(audio.get("id"))),)
    return parts


def read_tool_calls(message: wire.Object, path: str, choice: int = 0) -> list[Item]:
    calls = {
        f"{path}.tool_calls[{n}]": wire.mapping(call) for n, call in enumerate(wire.sequence(message.get("tool_calls")))
    }
    if any((legacy := wire.mapping(message.get("function_call"))).values()):  # some servers send a blank one
        calls[f"{path}.function_call"] = {"function": legacy}
    items = []
    for at, call in calls.items():
        custom = wire.mapping(call.get("custom"))
        inner = custom or wire.mapping(call.get("function"))
        unknown = wire.extra(inner, FUNCTION_FIELDS)
        items.append(
            Item(
                "tool_call",
                at,
                wire_type="custom" if custom else "function",
                call_id=wire.text(call.get("id")),
                name=wire.text(inner.get("name")),
                arguments=wire.text_or_json(inner.get("input" if custom else "arguments")),
                choice=choice,
                namespace=wire.text(call.get("namespace")),
                extra=wire.extra(call, CALL_FIELDS),
                beside=unknown and f'{{"function":{unknown}}}',
            )
        )
    return items


def read_completion(body: wire.Object) -> Response:
    items: list[Item] = []
    reasons = []
    error = read_error(body)
    for index, choice in enumerate(map(wire.mapping, wire.sequence(body.get("choices")))):
        reason = wire.text(choice.get("finish_reason")) or None
        reasons.append(reason)
        error = error or read_error(choice, f"choices[{index}].")
        if choice.get("message") is not None:
            items += read_message(choice["message"], f"choices[{index}].message", index, "assistant")
    # With several choices, one that was cut off matters more than those that were not.
    reason = next((reason for reason in reasons if reason and reason.lower() in _FINISHES), None)
    reason = reason or next(filter(None, reasons), None)
    return Response(
        "chat",
        "chat",
        id=wire.text(body.get("id")),
        model=wire.text(body.get("model")),
        finish="failed" if error else _finish(reason, items),
        wire_finish=reason,
        finishes=_finishes(reasons, items) if len(reasons) > 1 else (),
        items=tuple(items),
        schema_violations=misshapen_completion(body),
        usage=read_usage(body.get("usage"), "chat"),
        error=error,
        keys=wire.keys(body),
    )


def _finishes(reasons: list[str | None], items: list[Item]) -> tuple[Finish | None, ...]:
    calls = {item.choice: [item] for item in items if item.kind == "tool_call"}
    return tuple([_finish(reason, calls.get(choice, [])) for choice, reason in enumerate(reasons)])


def _finish(reason: str | None, items: list[Item]) -> Finish | None:
    """A forced tool call ends in `stop`, so the items decide between the two normal endings."""
    if reason is None:
        return None
    return _FINISHES.get(reason.lower()) or ("tool_calls" if any(i.kind == "tool_call" for i in items) else "stop")
