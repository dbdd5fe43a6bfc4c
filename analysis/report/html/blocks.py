"""Items, settings, tools and errors as the blocks that the page draws."""

import re
from collections.abc import Sequence
from typing import Any

from tapdiff.analysis.findings.formatting import (
    as_words,
    choice_json,
    joined,
)
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.report.html.interning import PageTexts
from tapdiff.analysis.report.html.view import AttachmentView, BlockKind, BlockView
from tapdiff.analysis.report.messages import readable_json
from tapdiff.tap.model import ATTACHMENTS, Call, Item, Part, Setting, Tool
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import is_sensitive

_BASE64 = re.compile(r"(?<![\w+/])[\w+/]{1000,}={0,2}", re.ASCII)
_IMAGE_TYPES = {"iVBORw0K": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_LARGEST_IMAGE = 1_000_000  # characters of base64, which is a tenth of the page
_ARGUMENTS_LENGTH = 160
_NAME_LENGTH = 500
_KINDS: dict[str, BlockKind] = {
    "tool_call": "call",
    "tool_result": "result",
    "reasoning": "reasoning",
    "hosted": "hosted",
}
_LABELS = {
    "call": Message("Tool call"),
    "result": Message("Tool result"),
    "reasoning": Message("Reasoning"),
    "hosted": Message("Hosted tool"),
}


def items_text(items: Sequence[Item]) -> str:
    return "\n\n".join(filter(None, map(_item_text, items)))


def _item_text(item: Item) -> str:
    parts = (part.text or (part.extra if part.kind == "other" else "") for part in item.parts)
    extra = item.extra if item.kind in ("hosted", "other") or not (item.parts or item.arguments) else None
    text = "\n\n".join(map(readable_json, filter(None, [item.arguments, *parts, extra])))
    if item.kind == "hosted" or item.images:
        return _BASE64.sub(lambda blob: f"… ({_size(blob[0])} in base64)", text)
    return text


def item_block(items: Sequence[Item], tool_call: Item | None, rebuilt: bool, texts: PageTexts) -> BlockView:
    """Return the block for an item, or for several that the other side has as one. A result answers `tool_call`."""
    item, text = items[0], items_text(items)
    kind = _kind(item)
    parts = [part for one in items for part in one.parts]
    attachments = [_attachment(part, texts) for part in parts if part.kind in ATTACHMENTS]
    attachments += [_generated_image(one, image, texts) for one in items for image in one.images]
    own_type = item.wire_type if item.native or "custom" in (item.wire_type or "") else ""
    tags = {
        "rebuilt": rebuilt,
        Message("{} items", len(items)): len(items) > 1,
        "refusal": any(part.kind == "refusal" for part in parts),
        "summary": any(part.kind == "summary" for part in parts),
        "encrypted": item.encrypted,
        "empty": not (text or attachments or item.encrypted or item.kind == "reference"),
        Message("choice {}", item.choice): item.choice,
        item.status: item.status not in (None, "completed"),
        own_type: kind in ("call", "hosted") and item.name and own_type,
    }
    name = item.name or (tool_call and tool_call.name) or own_type or ""
    arguments = " ".join(readable_json(tool_call.arguments or "").split()) if tool_call else ""
    citations = dict.fromkeys(citation for part in parts for citation in part.citations)
    return BlockView(
        kind,
        joined(" + ", dict.fromkeys(map(_label, items))),
        path="" if rebuilt else item.path,  # it would be a path in an earlier call
        name=name if kind in ("call", "result", "hosted") else "",
        text=texts.add(text),
        code=kind in ("call", "result", "hosted", "other") or text.startswith(('{"', "{\n", "[\n")),
        call_id=item.call_id or (item.kind == "reference" and item.id) or "",
        call_arguments=texts.add(arguments, _ARGUMENTS_LENGTH),
        tags=[tag for tag, applies in tags.items() if tag and applies],
        attachments=attachments,
        citations=[texts.add(citation, _NAME_LENGTH) for citation in citations],
    )


def _kind(item: Item) -> BlockKind:
    if item.kind != "message":
        return _KINDS.get(item.kind, "other")
    return "system" if item.is_instruction else "assistant" if item.role == "assistant" else "user"


def _label(item: Item) -> str:
    return _LABELS.get(_kind(item)) or as_words((item.role or item.wire_type or item.kind).capitalize())


def _size(base64: str) -> str:
    return Message("{:,.1f} kB", len(base64) * 3 / 4000)


def _generated_image(item: Item, image: Part, texts: PageTexts) -> AttachmentView:
    data = item.image_data(image) or ""
    media_type = next((media for start, media in _IMAGE_TYPES.items() if data.startswith(start)), None)
    if media_type is None:
        return _attachment(image, texts)
    facts = Message("{}, {}", Name(media_type), _size(data))
    if len(data) > _LARGEST_IMAGE:
        return AttachmentView("image", "", Message("{}, not drawn: too large for this page", facts), "")
    return AttachmentView("image", "", facts, "", texts.whole(f"data:{media_type};base64,{data}"))


def _attachment(part: Part, texts: PageTexts) -> AttachmentView:
    size = "" if part.size is None else Message("{:,.1f} kB inline", part.size / 1000)
    detail = Message("detail {}", Name(part.detail)) if part.detail else ""
    facts = joined(", ", [Name(part.media_type or ""), size, detail])
    return AttachmentView(part.kind, part.path, facts, texts.add(attachment_name(part), _NAME_LENGTH))


def attachment_name(part: Part) -> str:
    return part.name or (part.reference if part.size is None else None) or ""


def setting_text(setting: Setting) -> str:
    return readable_json(wire.to_json(setting.meaning))


def setting_block(setting: Setting, texts: PageTexts) -> BlockView:
    text = setting_text(setting)
    shown = texts.add(text) if is_sensitive(setting) else text if texts.content else choice_json(setting.meaning)
    return BlockView("setting", WirePath(setting.name or setting.path), setting.path, text=shown, code=True)


def omitted_setting_block(name: str, path: str, default: Any) -> BlockView:
    text = Message("(not sent)") if default is None else Message("(not sent, which means {})", choice_json(default))
    return BlockView("setting", name, path, text=text, code=True)


def tool_text(tool: Tool) -> str:
    strict = None if tool.strict is None else f"strict: {wire.to_json(tool.strict)}"
    return "\n".join(map(readable_json, filter(None, [tool.description, strict, tool.parameters, tool.extra])))


def tool_block(tool: Tool, texts: PageTexts) -> BlockView:
    return BlockView("tool", tool.kind, tool.path, tool.label, texts.add(tool_text(tool)), code=True)


def failure_block(call: Call, texts: PageTexts) -> BlockView | None:
    """Return what came back in place of an answer, or broke it off."""
    response = call.response
    if error := response.error:
        code, kind, param = map(identifier, (error.code, error.type, error.param))
        tags = [tag for tag in (kind, param and Message("param {}", WirePath(param))) if tag]
        return BlockView("error", "Error", error.path, code or "", texts.add(error.message), tags=tags)
    if response.excerpt and not response.items:
        text = texts.add(readable_json(response.excerpt))
        return BlockView("other", "Body", name=response.shape, text=text, code=True)
    if call.failure and not response.finish:
        return BlockView("error", "Connection", name=call.ending, text=texts.add(call.failure))
    return None
