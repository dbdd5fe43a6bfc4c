"""Chat Completions requests, messages and JSON responses."""

from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import Finish, Item, Part, Request, Response, Tool, inline_reference
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.blocks import finish_of
from tapdiff.tap.protocols.chat.schema import completion_violations
from tapdiff.tap.protocols.errors import read_error
from tapdiff.tap.protocols.openai.content import (
    logprobs_digest,
    read_content,
    read_plain_message,
    unwrapped,
    with_annotations,
)
from tapdiff.tap.protocols.openai.settings import read_settings
from tapdiff.tap.protocols.openai.tools import read_tools, unread_in_tools
from tapdiff.tap.protocols.usage import read_usage

# Not OpenAI's, but what DeepSeek, vLLM, Ollama and others put beside `content`.
REASONING_FIELDS = ("reasoning_content", "reasoning")

_CONTENT_FIELDS = {
    "role": wire.TEXT,
    "name": wire.TEXT,
    "content": wire.ANY,
    "refusal": wire.TEXT,
    "annotations": wire.LIST,
    "audio": wire.OBJECT,
}
_RESULT_FIELDS = _CONTENT_FIELDS | {"tool_call_id": wire.TEXT}
MESSAGE_FIELDS = {
    **_CONTENT_FIELDS,
    "tool_calls": wire.LIST,
    "function_call": wire.OBJECT,
    **dict.fromkeys(REASONING_FIELDS, wire.TEXT),
}
_CALL_FIELDS = {"id": wire.TEXT, "index": wire.NUMBER}
_CALL_KEYS, _RESULT_KEYS = (("call_id", "id"),), (("call_id", "tool_call_id"),)
CHOICE_FIELDS = {"index": wire.NUMBER, "message": wire.ANY, "finish_reason": wire.TEXT, "logprobs": wire.OBJECT}
_BODY_FIELDS = {"id": wire.TEXT, "object": wire.TEXT, "model": wire.TEXT, "choices": wire.LIST}
_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
    "error": "failed",
}


def read_request(body: wire.Object) -> Request:
    messages = body.get("messages")
    items = [item for one, path in wire.each(wire.sequence(messages), "messages") for item in _read_sent(one, path)]
    unread = {} if type(messages) is list else {"messages": messages}
    tools: list[Tool] = []
    for path in ("tools", "functions"):
        if path in body:
            tools += read_tools(body[path], path)
            unread |= unread_in_tools(body[path], path)
    if type(options := body.get("web_search_options")) is dict:
        tools.append(_read_web_search_options(options))
    else:
        unread["web_search_options"] = options
    return Request(read_settings(body, "chat"), tuple(tools), tuple(items), wire.extra(unread, {}))


def _read_web_search_options(options: wire.Object) -> Tool:
    if location := wire.mapping(options.get("user_location")):
        options = options | {"user_location": {"type": "approximate"} | unwrapped(location, "approximate")}
    return Tool("web_search", "web_search_options", extra=wire.extra(options, {}))


def read_message(message: Any, path: str, choice: int = 0, default_role: str | None = None) -> list[Item]:
    if type(message) is not dict:
        return [Item("other", path, parts=read_content(message, path))]
    if not choice and (plain := read_plain_message(message, path)):
        return [plain]
    role = wire.text(message.get("role")) or default_role
    name = wire.text(message.get("name"))
    parts = _read_parts(message, path)
    is_result = role in ("tool", "function")
    unread = wire.unread(message, _RESULT_FIELDS if is_result else MESSAGE_FIELDS)
    if not parts and message.get("annotations"):
        unread["annotations"] = message["annotations"]
    if is_result:
        call_id, extra = wire.text(message.get("tool_call_id")), wire.extra(unread, {})
        return [
            Item(
                "tool_result",
                path,
                role=role,
                call_id=call_id,
                name=name,
                parts=parts,
                extra=extra,
                wire_keys=_RESULT_KEYS,
            )
        ]
    items = _read_reasoning(message, path, choice)
    calls = _read_tool_calls(message, path, choice) if "tool_calls" in message or "function_call" in message else []
    if not calls or any(part.text or part.kind != "text" or part.extra or part.annotations for part in parts):
        item = Item("message", path, wire.text(message.get("type")), role, name=name, parts=parts, choice=choice)
        items.append(_with_unread(item, unread) if unread else item)
    else:  # the message makes no item of its own
        unread |= wire.unread({"name": name, "role": None if role == "assistant" else role}, {})
    if unread and calls and not any(part.text.strip() for part in parts):
        calls[0] = replace(calls[0], beside=wire.to_json(wire.fields_of(calls[0].beside) | {"message": unread}))
    return items + calls


_read_sent = wire.Remembering(read_message)


def _read_reasoning(message: wire.Object, path: str, choice: int) -> list[Item]:
    """Return one item for each distinct text. vLLM sends the same text in both fields."""
    by_text: dict[str, Item] = {}
    for key in REASONING_FIELDS:
        if key in message and (text := wire.text(message[key])) and text not in by_text:
            by_text[text] = Item("reasoning", f"{path}.{key}", parts=read_content(text, f"{path}.{key}"), choice=choice)
    return list(by_text.values())


def _with_unread(item: Item, unread: wire.Object) -> Item:
    """Return the item with what gateways add to a message. OpenRouter and LiteLLM put generated images here."""
    images = read_content(wire.sequence(unread.get("images")), f"{item.path}.images")
    phase, loads_tools = wire.text(unread.get("phase")), type(unread.get("tools")) is list
    return replace(item, extra=wire.to_json(unread), phase=phase, loads_tools=loads_tools, images=images)


def _read_parts(message: wire.Object, path: str) -> tuple[Part, ...]:
    parts = read_content(message.get("content"), f"{path}.content")
    if refusal := wire.text(message.get("refusal")):
        parts += (Part("refusal", f"{path}.refusal", refusal),)
    if audio := wire.mapping(message.get("audio")):
        parts += (_read_audio(audio, f"{path}.audio"),)
    if parts and (annotations := message.get("annotations")):
        parts = (with_annotations(parts[0], annotations), *parts[1:])
    return parts


def _read_audio(audio: wire.Object, path: str) -> Part:
    if data := wire.text(audio.get("data")):
        audio = audio | {"data": inline_reference(data)}
    extra = wire.extra(audio, {"id": wire.TEXT, "transcript": wire.TEXT})
    return Part(
        "audio", path, wire.text(audio.get("transcript")) or "", reference=wire.text(audio.get("id")), extra=extra
    )


def _read_tool_calls(message: wire.Object, path: str, choice: int) -> list[Item]:
    calls = enumerate(wire.sequence(message.get("tool_calls")))
    items = [_read_tool_call(call, f"{path}.tool_calls[{n}]", choice) for n, call in calls]
    if any((legacy := wire.mapping(message.get("function_call"))).values()):  # some servers send a blank one
        items.append(_read_tool_call({"function": legacy}, f"{path}.function_call", choice))
    return items


def _read_tool_call(call: Any, path: str, choice: int) -> Item:
    if type(call) is not dict:
        call = {"value": call}
    kind, key = ("custom", "input") if wire.mapping(call.get("custom")) else ("function", "arguments")
    inner = wire.mapping(call.get(kind))
    unknown = wire.extra(inner, {"name": wire.TEXT, key: wire.ANY})
    known = _CALL_FIELDS | {kind: wire.OBJECT, "type": wire.TEXT if call.get("type") in (kind, "") else ()}
    return Item(
        "tool_call",
        path,
        wire_type=kind,
        call_id=wire.text(call.get("id")),
        name=wire.text(inner.get("name")),
        arguments=wire.text_or_json(inner.get(key)),
        choice=choice,
        namespace=wire.text(call.get("namespace")),
        extra=wire.extra(call, known),
        beside=unknown and f'{{"function":{unknown}}}',
        wire_keys=_CALL_KEYS,
    )


def read_completion(body: wire.Object) -> Response:
    items: list[Item] = []
    reasons: list[str | None] = []
    logprobs: list[Any] = []
    error = read_error(body)
    usage = read_usage(body.get("usage"), "chat")
    unread = wire.unread(
        body, _BODY_FIELDS | {"usage": wire.OBJECT if usage else (), "error": wire.ANY if error else ()}
    )
    for index, sent in enumerate(choices := wire.sequence(body.get("choices"))):
        choice, path = sent if type(sent) is dict else {"value": sent}, f"choices[{index}]."
        reasons.append(wire.text(choice.get("finish_reason")) or None)
        error = error or read_error(choice, path)
        if choice.get("message") is not None:
            items += read_message(choice["message"], f"{path}message", index, "assistant")
        logprobs += _logprobs(wire.mapping(choice.get("logprobs")))
        unread |= {path + key: value for key, value in wire.unread(choice, CHOICE_FIELDS).items()}
    # With several choices, one that was cut off matters more than those that were not.
    reason = next((reason for reason in reasons if reason and reason.lower() in _FINISHES), None)
    reason = reason or next(filter(None, reasons), None)
    return Response(
        "answer",
        "chat",
        id=wire.text(body.get("id")),
        model=wire.text(body.get("model")),
        finish="failed" if error else _finish(reason, items),
        wire_finish=reason,
        finishes=_finishes(reasons, items) if len(choices) > 1 else (),
        wire_finishes=tuple(reasons) if len(choices) > 1 else (),
        items=tuple(items),
        schema_violations=completion_violations(body),
        logprobs_digest=logprobs_digest(logprobs),
        usage=usage,
        error=error,
        extra=wire.to_json(unread) if unread else None,
        keys=wire.keys(body),
    )


def _logprobs(logprobs: wire.Object) -> list[Any]:
    rest = wire.unread(logprobs, {"content": wire.LIST})
    return [*wire.sequence(logprobs.get("content")), *([rest] if rest else [])]


def _finishes(reasons: list[str | None], items: list[Item]) -> tuple[Finish | None, ...]:
    calls = {item.choice: [item] for item in items if item.kind == "tool_call"}
    return tuple([_finish(reason, calls.get(choice, [])) for choice, reason in enumerate(reasons)])


def _finish(reason: str | None, items: list[Item]) -> Finish | None:
    return finish_of(reason and reason.lower(), _FINISHES, items)
