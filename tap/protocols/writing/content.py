"""Content parts of a request's messages and tool results."""

import re
from collections.abc import Sequence

from tapdiff.tap.model import ATTACHMENTS, Item, Part
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.writing.translation import Translation, fields_of, nested, present

_PORTABLE_TYPES = {
    "tool_call": (None, "function", "custom", "function_call", "custom_tool_call"),
    "tool_result": (None, "function_call_output", "custom_tool_call_output"),
    "reasoning": (None,),
}
_SHARED = ("prompt_cache_breakpoint",)
_FILE_ID = re.compile(r"[\w.-]{1,255}")
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav"}


def is_portable(item: Item) -> bool:
    """Whether the model holds all of it. Any other item is Responses' own, and is written from `verbatim`."""
    return item.kind == "message" or item.wire_type in _PORTABLE_TYPES.get(item.kind, ())


def is_custom(item: Item) -> bool:
    return (item.wire_type or "").startswith("custom")


def file_id(part: Part) -> str | None:
    return part.reference if part.kind in ATTACHMENTS and _FILE_ID.fullmatch(part.reference or "") else None


def write_content(parts: Sequence[Part], job: Translation, *, text_only: bool = False) -> str | list[wire.Object]:
    """A lone text is a plain string, which both protocols take."""
    write = _chat_part if job.target == "chat" else _responses_part
    written = []
    for part in parts:
        if text_only and part.kind in ATTACHMENTS:
            job.lacks(part.path, f"place for {part.kind} content outside a user's message")
        elif part.size is not None and not _data(part):
            job.lose(part.path, "its data is not at hand")
        elif part.kind == "other" and (job.crosses or part.text):
            if part.text:
                written.append(write(Part("text", part.path, part.text), job) or {})
            else:
                job.lacks(part.path, f"{part.wire_type or 'such'} content")
        elif part.kind == "other":
            written.append(present(type=part.wire_type) | fields_of(part.extra))
        elif fields := write(part, job):
            written.append(fields | job.carry(part.extra, part.path, _SHARED))
    if len(written) == 1 and written[0].keys() == {"type", "text"}:
        return str(written[0]["text"])
    return written or ""


def _chat_part(part: Part, job: Translation) -> wire.Object | None:
    data, stored = _data(part), file_id(part)
    if part.kind == "image" and not stored:
        return nested(present(type="image_url", url=data or part.reference, detail=part.detail))
    if part.kind == "file" and (data or stored):
        if part.detail not in (None, "auto"):
            job.lacks(f"{part.path}.detail")
        return nested(present(type="file", filename=part.name, file_data=data, file_id=stored))
    if part.kind == "audio" and data:
        subtype = (part.media_type or "").partition("/")[2]
        sound = data.partition(",")[2] if data.startswith("data:") else data
        return nested({"type": "input_audio", "data": sound, "format": _AUDIO_FORMATS.get(subtype, subtype)})
    if part.kind in ATTACHMENTS:
        job.lacks(part.path, f"way to give {part.kind} content by {'file id' if stored else 'URL'}")
        return None
    return {"type": "text", "text": part.text}


def _responses_part(part: Part, job: Translation) -> wire.Object | None:
    data, stored = _data(part), file_id(part)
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


def _data(part: Part) -> str | None:
    return wire.text(fields_of(part.verbatim).get("data"))
