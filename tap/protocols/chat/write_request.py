"""A request as Chat Completions."""

from collections.abc import Iterable
from typing import Any

from tapdiff.tap.model import ATTACHMENTS, CLIENT_TOOLS, Item, Part, Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.reader import MESSAGE_FIELDS
from tapdiff.tap.protocols.fields import INCLUDE_USAGE
from tapdiff.tap.protocols.openai.writing import (
    SEARCH_OPTIONS,
    explicit_value,
    flat_tool,
    inline_data,
    is_custom,
    nested,
    present,
    put,
    write_content,
    write_settings,
)
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.translation import Translation, file_id

_AUDIO_FORMATS = {"mp3": "mp3", "mpeg": "mp3", "wav": "wav", "x-wav": "wav", "wave": "wav"}  # all that it takes
_RESPONSES_CACHE_OPTIONS = ("prewarm", "comparison_response_id")


def write_request(request: Request, job: Translation) -> wire.Object:
    structure = {"messages": _write_messages(request.items, job)} | _write_tools(request.tools, job)
    settings = write_settings(request, job, lambda setting: _value(setting, request, job, "tools" in structure))
    if job.crosses and settings.get("stream"):
        put(settings, INCLUDE_USAGE, True)
    return present(model=settings.get("model")) | structure | settings


def _write_messages(items: Iterable[Item], job: Translation) -> list[wire.Object]:
    """Return the messages. Chat wants the calls of one answer in one message, and their results next."""
    groups: list[list[wire.Object]] = []  # a message, and the results of its calls
    callers: dict[str | None, list[wire.Object]] = {}
    assistant: wire.Object | None = None  # the assistant's message that may still gain text and calls

    def begin(message: wire.Object) -> wire.Object:
        groups.append([message])
        return message

    for item in items:
        if not item.is_portable:
            job.lacks(item.path, f"{item.wire_type or item.kind} item")
        elif item.kind == "reasoning":
            assistant = begin({"role": "assistant", "content": None, reasoning_key(item): item.text})
        elif item.kind == "tool_call":
            assistant = assistant or begin({"role": "assistant", "content": None})
            add_tool_call(assistant, item, job)
            callers[item.call_id] = groups[-1]
        elif item.kind == "tool_result":
            group = callers.get(item.call_id)
            if group is None:
                begin(_result(item, job))
            else:
                if group is not groups[-1]:
                    job.lose(item.path, "Chat wants a result straight after its call, so it was moved there")
                group.append(_result(item, job))
            assistant = None
        elif item.role != "assistant":
            content = write_content(item.parts, job, _part, text_only=job.crosses and item.role != "user")
            begin(present(role=item.role, name=item.name, content=content) | message_extras(item, job))
            assistant = None
        elif assistant and assistant["content"] is None and not assistant.keys() & {"refusal", "audio"}:
            if "tool_calls" in assistant:
                job.lose(item.path, "Chat puts an answer's text before its tool calls")
            assistant |= _assistant_message(item, job)
        else:
            assistant = begin(_assistant_message(item, job))
    return [message for group in groups for message in group]


def add_tool_call(message: wire.Object, item: Item, job: Translation) -> None:
    kind, key = ("custom", "input") if is_custom(item) else ("function", "arguments")
    beside = wire.fields_of(item.beside)
    inner = {"name": item.name or "", key: item.arguments or ""}
    call = {"id": item.call_id, "type": kind, kind: inner | wire.without(beside.get("function", {}), inner)}
    message.setdefault("tool_calls", []).append(call | wire.without(job.carry(item.extra, item.path), call))
    of_message = beside.get("message", {})
    message |= wire.without(of_message, MESSAGE_FIELDS) | present(name=wire.text(of_message.get("name")))


def message_extras(item: Item, job: Translation) -> wire.Object:
    """Return a message's unknown fields. A known one is in `extra` only if it was malformed, and is left out."""
    return wire.without(job.carry(item.extra, item.path), MESSAGE_FIELDS)


def _result(item: Item, job: Translation) -> wire.Object:
    content = write_content(item.parts, job, _part, text_only=job.crosses)
    return {"role": "tool", "tool_call_id": item.call_id, "content": content} | job.carry(item.extra, item.path)


def _assistant_message(item: Item, job: Translation) -> wire.Object:
    refusal = "".join([part.text for part in item.parts if part.kind == "refusal"]) or None
    audio = next((part for part in item.parts if part.kind == "audio" and part.wire_type is None), None)
    content_parts = [part for part in item.parts if part.kind != "refusal" and part is not audio]
    for part in content_parts:
        if part.citations:
            job.lacks(f"{part.path}.annotations", "annotations in a request")
    content = (
        write_content(content_parts, job, _part, text_only=True) if content_parts or not (refusal or audio) else None
    )
    fields = present(name=item.name, refusal=refusal, audio=audio and {"id": audio.reference})
    return {"role": "assistant", "content": content} | fields | message_extras(item, job)


def reasoning_key(item: Item) -> str:
    """Return the field in which servers that give raw reasoning put it."""
    return "reasoning" if item.path.endswith(".reasoning") else "reasoning_content"


def _part(part: Part, job: Translation) -> wire.Object | None:
    data, stored = inline_data(part), file_id(part)
    if part.kind == "image" and not stored:
        return nested(present(type="image_url", url=data or part.reference, detail=part.detail))
    if part.kind == "file" and (data or stored):
        if part.detail not in (None, "auto"):
            job.lacks(f"{part.path}.detail")
        return nested(present(type="file", filename=part.name, file_data=data, file_id=stored))
    if part.kind == "audio" and data:
        subtype = (part.media or "").partition("/")[2]
        if job.crosses and subtype not in _AUDIO_FORMATS:
            job.lacks(part.path, f"{subtype or 'such'} audio, only wav and mp3")
            return None
        sound = data.partition(",")[2] if data.startswith("data:") else data
        return nested({"type": "input_audio", "data": sound, "format": _AUDIO_FORMATS.get(subtype, subtype)})
    if part.kind in ATTACHMENTS:
        job.lacks(part.path, f"way to give {part.kind} content by {'file id' if stored else 'URL'}")
        return None
    return {"type": "text", "text": part.text}


def _write_tools(tools: Iterable[Tool], job: Translation) -> wire.Object:
    """Return the request's fields that hold them."""
    body: wire.Object = {}
    names: set[str | None] = set()
    for tool in tools:
        if tool.kind.startswith("web_search") and (job.crosses or tool.path == "web_search_options"):
            options = job.carry(tool.extra, tool.path, SEARCH_OPTIONS)
            if location := wire.mapping(options.get("user_location")):
                options["user_location"] = nested({"type": "approximate"} | location)
            body["web_search_options"] = options
        elif tool.kind not in CLIENT_TOOLS and (job.crosses or not tool.verbatim):
            job.lacks(tool.path, f"{tool.kind} tool")
        elif tool.kind not in CLIENT_TOOLS:
            body.setdefault("tools", []).append(wire.fields_of(tool.verbatim))
        elif job.crosses and tool.name in names:
            job.lose(tool.path, "an earlier tool has this name, and Chat takes each name once")
        else:
            names.add(tool.name)
            if tool.namespace:
                job.lacks(tool.path.rpartition(".")[0], "namespaces, so its tools stand alone")
            flat = present(**flat_tool(tool, job))
            if wire.mapping(flat.get("format")).get("type") == "grammar":
                flat["format"] = nested(flat["format"])
            body.setdefault("tools", []).append(nested(flat))
    return body


def _value(setting: Setting, request: Request, job: Translation, has_tools: bool) -> Any:
    """Return a setting's value in Chat's form, or None to leave it out."""
    value = explicit_value(setting)
    match setting.name, value:
        case "output_format", {"type": "json_schema"}:
            return nested(value)
        case "tool_choice" | "parallel_tool_calls", _ if not has_tools:
            if value != adapter(job.target).default_of(setting.name or ""):
                job.lose(setting.path, "Chat takes it only together with function tools")
            return None
        case "tool_choice", dict():
            return _tool_choice(value, setting.path, job)
        case "top_logprobs", _ if not request.value("logprobs"):
            if value:
                job.lose(setting.path, "Chat takes it only together with logprobs")
            return None
        case "metadata", _ if request.value("store") is False:
            if value:
                job.lose(setting.path, "Chat takes it only together with store")
            return None
        case "service_tier", "ultrafast":
            job.lacks(setting.path, "ultrafast tier")
            return None
        case "prompt_cache_options", dict():
            lost = [key for key in value if key in _RESPONSES_CACHE_OPTIONS or (key, value[key]) == ("ttl", "12h")]
            for key in lost:
                job.lacks(f"{setting.path}.{key}", "such cache option")
            return {key: part for key, part in value.items() if key not in lost} or None
    return value


def _tool_choice(choice: wire.Object, path: str, job: Translation) -> wire.Object | None:
    if choice.get("type") in CLIENT_TOOLS:
        return nested(choice)
    allowed = wire.sequence(choice.get("tools"))
    kept = [nested(tool) for tool in allowed if tool.get("type") in CLIENT_TOOLS]
    if not kept or len(kept) < len(allowed):
        job.lacks(path, "way to choose a hosted tool")
    return nested(choice | {"tools": kept}) if kept else None
