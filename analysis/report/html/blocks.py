"""One item of a conversation, made legible."""

import re

import msgspec

from tapdiff.analysis.report.html.interning import Texts
from tapdiff.analysis.report.html.view import Attachment, Block, BlockKind
from tapdiff.tap.model import ATTACHMENTS, Item, Part
from tapdiff.tap.protocols import wire

_LONGEST_INLINE_JSON = 72
_BASE64 = re.compile(r"(?<![\w+/])[\w+/]{1000,}={0,2}", re.ASCII)
_IMAGE_TYPES = {"iVBORw0K": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_LARGEST_IMAGE = 1_000_000  # characters
_KINDS: dict[str, BlockKind] = {
    "tool_call": "call",
    "tool_result": "result",
    "reasoning": "reasoning",
    "hosted": "hosted",
}
_LABELS = {"call": "Tool call", "result": "Tool result", "reasoning": "Reasoning", "hosted": "Hosted tool"}
_PLAIN_TOOL_TYPES = (None, "function", "function_call", "function_call_output")


def kind_of(item: Item) -> BlockKind:
    if item.kind != "message":
        return _KINDS.get(item.kind, "other")
    return "system" if item.is_instruction else "assistant" if item.role == "assistant" else "user"


def legible(text: str) -> str:
    """JSON with its escapes undone, indented unless it is short. Other text stays as it is."""
    if text.lstrip()[:1] not in ("{", "[") or (value := wire.parse(text)) is wire.NOT_JSON:
        return text
    compact = wire.to_json(value)
    return msgspec.json.format(compact, indent=2 if len(compact) > _LONGEST_INLINE_JSON else 0)


def text_of(item: Item) -> str:
    """What a hosted tool made, such as an image, stands as its size."""
    text = _whole_text(item)
    return _BASE64.sub(lambda blob: f"… ({_size(blob[0])} in base64)", text) if item.kind == "hosted" else text


def _whole_text(item: Item) -> str:
    parts = (part.text or (part.extra if part.kind == "other" else "") for part in item.parts)
    extra = item.extra if item.kind in ("hosted", "other") or not (item.parts or item.arguments) else None
    return "\n\n".join(map(legible, filter(None, [item.arguments, *parts, extra])))


def block(item: Item, call: Item | None, rebuilt: bool, texts: Texts) -> Block:
    """`call` is the tool call that a result answers."""
    kind, text = kind_of(item), text_of(item)
    attachments = [_attachment(part, texts) for part in item.parts if part.kind in ATTACHMENTS]
    attachments += _images_made(item, texts) if kind == "hosted" else ()
    own_type = "" if item.wire_type in _PLAIN_TOOL_TYPES else item.wire_type
    tags = {
        "rebuilt": rebuilt,
        "refusal": any(part.kind == "refusal" for part in item.parts),
        "summary": any(part.kind == "summary" for part in item.parts),
        "encrypted": item.encrypted,
        "empty": not (text or attachments or item.encrypted or item.kind == "reference"),
        f"choice {item.choice}": item.choice,
        item.status: item.status not in (None, "completed"),
        own_type: kind in ("call", "hosted") and item.name and own_type,
    }
    name = item.name or (call and call.name) or own_type
    return Block(
        kind,
        _LABELS.get(kind) or (item.role or item.wire_type or item.kind).replace("_", " ").capitalize(),
        path="" if rebuilt else item.path,  # it would be a path in an earlier call
        name=name or "" if kind in ("call", "result", "hosted") else "",
        text=texts.add(text),
        code=kind in ("call", "result", "hosted", "other") or text.startswith(('{"', "{\n", "[\n")),
        call_id=item.call_id or (item.kind == "reference" and item.id) or "",
        asked=texts.add(" ".join(legible(call.arguments or "").split()), 160) if call else "",
        tags=[tag for tag, applies in tags.items() if tag and applies],
        attachments=attachments,
        citations=[texts.add(cited, 500) for cited in dict.fromkeys(c for part in item.parts for c in part.citations)],
    )


def _size(base64: str) -> str:
    return f"{len(base64) * 3 / 4000:,.1f} kB"


def _images_made(item: Item, texts: Texts) -> list[Attachment]:
    return [
        Attachment("image", "", f"{media}, {_size(blob)}", "", texts.whole(f"data:{media};base64,{blob}"))
        for blob in _BASE64.findall(item.extra or "")
        for start, media in _IMAGE_TYPES.items()
        if blob.startswith(start) and len(blob) <= _LARGEST_IMAGE
    ]


def _attachment(part: Part, texts: Texts) -> Attachment:
    size = None if part.size is None else f"{part.size / 1000:,.1f} kB inline"
    facts = ", ".join(filter(None, [part.media_type, size, part.detail and f"detail {part.detail}"]))
    name = part.name or (part.reference if part.size is None else None)
    return Attachment(part.kind, part.path, facts, texts.add(name or "", 500))
