"""Request parameters, placed through the field map."""

from typing import Any

from tapdiff.tap.model import Request, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, TITLES, meaning
from tapdiff.tap.protocols.writing.tools import CLIENT_TOOLS
from tapdiff.tap.protocols.writing.translation import Translation, nested, put

MIN_RESPONSES_OUTPUT = 16
_INCLUDE_USAGE = "stream_options.include_usage"
_RESPONSES_CACHE_OPTIONS = ("prewarm", "comparison_response_id")


def write_settings(request: Request, job: Translation, *, has_tools: bool) -> wire.Object:
    body: wire.Object = {}
    for setting in request.settings:
        field = FIELDS.get(setting.name or "")
        if not job.crosses and setting.path != "function_call":  # the legacy functions are written as tools
            put(body, setting.path, setting.value)
        elif field is None:
            job.lose(setting.path, f"it is no {TITLES[job.source]} field, so it has no known equivalent")
        elif setting is not _preferred(request, setting, job):
            continue
        elif not (paths := field.paths(job.target)):
            # Responses always reports usage, so nothing is lost with the option that asks for it.
            if meaning(setting) != field.default_on(job.source) and field.name != _INCLUDE_USAGE:
                job.lacks(setting.path)
        elif (value := _value(setting, request, job, has_tools)) is not None:
            put(body, paths[0], value)
    if job.crosses:
        body.setdefault("store", bool(FIELDS["store"].default_on(job.source)))
        if job.target == "chat" and body.get("stream"):
            put(body, _INCLUDE_USAGE, True)
    return body


def _preferred(request: Request, setting: Setting, job: Translation) -> Setting:
    """Of two spellings in one request, such as `max_tokens` and `max_completion_tokens`, the one that counts."""
    paths = FIELDS[setting.name or ""].paths(job.source)
    best = min((s for s in request.settings if s.name == setting.name), key=lambda s: paths.index(s.path))
    if best.json != setting.json:
        job.lose(setting.path, f"{best.path} overrules it")
    return best


def _value(setting: Setting, request: Request, job: Translation, has_tools: bool) -> Any:
    """The value in the target's form. None leaves the field out."""
    value, to_chat = meaning(setting), job.target == "chat"
    match setting.name, value:
        case "output_limit", int() if not to_chat and value < MIN_RESPONSES_OUTPUT:
            job.lose(setting.path, f"raised to {MIN_RESPONSES_OUTPUT}, the least that Responses takes")
            return MIN_RESPONSES_OUTPUT
        case "output_format", {"type": "json_schema"}:
            value = value | {"strict": value.get("strict", False)}
            return nested(value) if to_chat else value
        case "tool_choice" | "parallel_tool_calls", _ if to_chat and not has_tools:
            if value != FIELDS[setting.name or ""].default:
                job.lose(setting.path, "Chat takes it only together with function tools")
            return None
        case "tool_choice", dict() if to_chat:
            return _chat_tool_choice(value, setting.path, job)
        case "top_logprobs", _ if to_chat and not request.value("logprobs"):
            if value:
                job.lose(setting.path, "Chat takes it only together with logprobs")
            return None
        case "metadata", _ if to_chat and request.value("store") is False:
            if value:
                job.lose(setting.path, "Chat takes it only together with store")
            return None
        case "stream_options.include_obfuscation", _ if not request.value("stream"):
            return None
        case "service_tier", "ultrafast" if to_chat:
            job.lacks(setting.path, "ultrafast tier")
            return None
        case "prompt_cache_options", dict() if to_chat:
            lost = [key for key in value if key in _RESPONSES_CACHE_OPTIONS or (key, value[key]) == ("ttl", "12h")]
            for key in lost:
                job.lacks(f"{setting.path}.{key}", "such cache option")
            return {key: part for key, part in value.items() if key not in lost} or None
    return value


def _chat_tool_choice(choice: wire.Object, path: str, job: Translation) -> wire.Object | None:
    if choice.get("type") in CLIENT_TOOLS:
        return nested(choice)
    allowed = wire.sequence(choice.get("tools"))
    kept = [nested(tool) for tool in allowed if tool.get("type") in CLIENT_TOOLS]
    if not kept or len(kept) < len(allowed):
        job.lacks(path, "way to choose a hosted tool")
    return nested(choice | {"tools": kept}) if kept else None
