"""Gemini requests and JSON responses."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import NORMAL_FINISHES, Finish, Item, Request, Response, Setting, Tool, inline_reference
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.blocks import finish_of
from tapdiff.tap.protocols.errors import read_error
from tapdiff.tap.protocols.fields import setting_of
from tapdiff.tap.protocols.gemini import fields
from tapdiff.tap.protocols.gemini.content import read_content, read_system_instruction
from tapdiff.tap.protocols.gemini.spelling import Fields, camel, enum_name, json_schema
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.usage import read_usage

_MODES = ("", "AUTO", "ANY", "NONE", "VALIDATED")
_FINISH_REASONS = ("", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER")  # Vertex AI numbers the later ones apart
_MEDIA_TYPES = {"text/plain": {"type": "text"}, "application/json": {"type": "json_object"}}
_BUDGETS = {0: {"type": "disabled"}, -1: {"type": "adaptive"}}
_KEYS_IN_MEANING: dict[str | None, str] = {"output_format": "schema", "thinking": "budget_tokens"}
_HOSTED_KINDS = {"googleSearch": "web_search", "googleSearchRetrieval": "web_search_retrieval"}
_DECLARATION_FIELDS = {"name": wire.TEXT, "description": wire.TEXT}
_CANDIDATE_FIELDS = {
    "index": wire.NUMBER,
    "content": wire.OBJECT,
    "finishReason": (str, int),
    "logprobsResult": wire.OBJECT,
}
_BODY_FIELDS = {"responseId": wire.TEXT, "modelVersion": wire.TEXT, "candidates": wire.LIST}


def read_request(body: Fields, in_url: wire.Object) -> Request:
    """Return the request. `in_url` holds the settings that the URL gives, by their paths."""
    items = [read_system_instruction(body.inner("systemInstruction"))] if "systemInstruction" in body else []
    for content in body.each("contents"):
        items += _read_sent_content(content.sent, content.path)
    tools = [tool for group in body.each("tools") for tool in _read_tools(group)]
    return Request((*_read_settings(Fields(in_url)), *_read_settings(body)), tuple(tools), tuple(items))


@wire.Remembering
def _read_sent_content(content: wire.Object, path: str) -> list[Item]:
    return read_content(Fields(content, path), "user")


def _read_settings(holder: Fields, group: str = "") -> Iterator[Setting]:
    known = adapter("gemini").fields_by_path
    for key, value in holder.sent.items():
        path, sent_path = group + camel(key), f"{holder.path}.{key}".removeprefix(".")
        if value is None or path in fields.STRUCTURE:
            continue
        if path in fields.GROUPS and type(value) is dict:
            yield from _read_settings(Fields(value, sent_path), f"{path}.")
        elif path == fields.MEDIA_TYPE and ("responseSchema" in holder or "responseJsonSchema" in holder):
            yield setting_of(fields.SCHEMA_MEDIA_TYPE.field.name, sent_path, value, value)
        else:
            name = known[path].name if path in known else None
            setting = setting_of(name, sent_path, value, _meaning(name, path, value))
            yield replace(setting, key_in_meaning=_KEYS_IN_MEANING.get(name))


def _meaning(name: str | None, path: str, value: Any) -> Any:
    match name, value:
        case "output_format", str():
            return _MEDIA_TYPES.get(value, {"type": value})
        case "output_format", dict():
            schema = value if path.endswith("JsonSchema") else json_schema(value)
            return {"type": "json_schema", "strict": True, "schema": schema}  # the schema is always enforced
        case "tool_choice", dict():
            return _tool_choice(Fields(value))
        case "thinking", int():
            return _BUDGETS.get(value, {"type": "enabled", "budget_tokens": value})
        case "reasoning_effort", str():
            return value.lower()
        case "modalities", list():
            return [member.lower() if type(member) is str else member for member in value]
    return value


def _tool_choice(config: Fields) -> Any:
    sent_mode = (enum_name(config.get("mode"), _MODES) or "auto").lower()
    mode = "required" if sent_mode == "any" else sent_mode
    named = [{"type": "function", "name": name} for name in wire.sequence(config.get("allowedFunctionNames"))]
    unread = config.unread({"mode": (str, int), "allowedFunctionNames": wire.LIST})
    if mode == "required" and len(named) == 1:
        return named[0] | unread
    if named:
        return {"type": "allowed_tools", "mode": mode, "tools": named} | unread
    return {"mode": mode} | unread if unread else mode


def _read_tools(group: Fields) -> Iterator[Tool]:
    """Yield an entry's functions, and a hosted tool for each of its other keys."""
    yield from map(_read_function, group.each("functionDeclarations"))
    for key, options in group.sent.items():
        if options is not None and camel(key) != "functionDeclarations":
            kind = _HOSTED_KINDS.get(camel(key), camel(key))
            yield Tool(kind, f"{group.path}.{key}", extra=wire.extra(Fields(options).sent, {}))


def _read_function(declaration: Fields) -> Tool:
    key = "parametersJsonSchema" if "parametersJsonSchema" in declaration else "parameters"
    schema = json_schema(declaration.get(key)) if key == "parameters" else declaration.get(key)
    return Tool(
        "function",
        declaration.path,
        name=declaration.text("name"),
        description=declaration.text("description"),
        parameters=None if schema is None else wire.to_json(schema),
        extra=wire.extra(declaration.unread({**_DECLARATION_FIELDS, key: wire.ANY}), {}),
        wire_keys=(("parameters", declaration.key(key)),),
    )


def read_response(sent: wire.Object) -> Response:
    body = Fields(sent)
    error = read_error(sent)
    usage = read_usage(body.get("usageMetadata") and _with_camel_keys(body.inner("usageMetadata")), "gemini")
    known = _BODY_FIELDS | {"usageMetadata": wire.OBJECT if usage else (), "error": wire.ANY if error else ()}
    unread = body.unread(known)
    items: list[Item] = []
    reasons, finishes, logprobs = [], list[Finish | None](), []
    for choice, candidate in enumerate(body.each("candidates")):
        own = read_content(candidate.inner("content"), "model", choice) if "content" in candidate else []
        items += own
        reasons.append(finish_reason(candidate))
        finishes.append(finish_of(reasons[-1], fields.EARLY_FINISHES, own))
        logprobs += [candidate.get("logprobsResult")] if candidate.get("logprobsResult") else []
        unread |= {f"{candidate.path}.{key}": value for key, value in candidate.unread(_CANDIDATE_FIELDS).items()}
    feedback = body.inner("promptFeedback")
    if blocked := None if any(reasons) else feedback.text("blockReason"):
        reasons, finishes = [blocked], ["content_filter"]
    # With several candidates, one that was cut off matters more than those that were not.
    worst = next((n for n, finish in enumerate(finishes) if finish not in NORMAL_FINISHES), 0)
    return Response(
        "answer",
        "gemini",
        id=body.text("responseId"),
        model=body.text("modelVersion"),
        finish="failed" if error else finishes[worst] if finishes else None,
        wire_finish=reasons[worst] if reasons else None,
        finish_path=feedback.path_of("blockReason") if blocked else None,
        finishes=tuple(finishes) if len(finishes) > 1 else (),
        wire_finishes=tuple(reasons) if len(reasons) > 1 else (),
        items=tuple(items),
        has_logprobs=bool(logprobs),
        logprobs_digest=inline_reference(wire.to_json(logprobs)) if logprobs else None,
        usage=usage,
        error=error,
        extra=wire.extra(unread, {}),
        keys=wire.keys(sent),
    )


def finish_reason(candidate: Fields) -> str | None:
    return enum_name(candidate.get("finishReason"), _FINISH_REASONS)


def _with_camel_keys(usage: Fields) -> wire.Object:
    return {camel(key): value for key, value in usage.sent.items()}
