"""Messages and content parts. One reader takes both protocols' shapes, since requests often carry the wrong one."""

from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import Item, Part, PartKind, inline_reference, inline_size
from tapdiff.tap.protocols import wire

_TEXTS: dict[str | None, PartKind] = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "reasoning_text": "text",
    "summary_text": "summary",
    "refusal": "refusal",
}
_ATTACHMENTS: dict[str | None, PartKind] = {
    "image_url": "image",
    "input_image": "image",
    "computer_screenshot": "image",
    "file": "file",
    "input_file": "file",
    "input_audio": "audio",
}
_TEXT_FIELDS = {"type": wire.TEXT, "text": wire.TEXT, "annotations": wire.LIST, "logprobs": wire.LIST}
_REFUSAL_FIELDS = {"type": wire.TEXT, "refusal": wire.TEXT, "annotations": wire.LIST, "logprobs": wire.LIST}
_PLAIN_ROLES = ("user", "assistant", "system", "developer")
_INLINE = ("file_data", "data")
LOCATIONS = (*_INLINE, "url", "image_url", "file_url", "audio_url", "file_id")
WRAPPERS = ("image_url", "file", "input_audio")  # the objects in which Chat nests an attachment's fields
_ATTACHMENT_FIELDS = dict.fromkeys(("type", "filename", "detail", "format"), wire.TEXT)


def read_plain_message(message: wire.Object, path: str) -> Item | None:
    """Return a message that has only a role and a text. Most of a long history is such, and is read much faster."""
    role, text = message.get("role"), message.get("content")
    if len(message) == 2 and type(text) is str and role in _PLAIN_ROLES:
        return Item("message", path, role=role, parts=(Part("text", f"{path}.content", text),))
    return None


def read_content(content: Any, path: str) -> tuple[Part, ...]:
    if content is None:
        return ()
    if type(content) is list:
        return tuple([read_part(part, f"{path}[{index}]") for index, part in enumerate(content)])
    return (read_part(content, path),)


def read_part(part: Any, path: str) -> Part:
    if type(part) is str:
        return Part("text", path, part)
    if type(part) is not dict:
        return Part("other", path, wire.to_json(part))
    wire_type = wire.text(part.get("type"))
    if kind := _TEXTS.get(wire_type):
        key, known = ("refusal", _REFUSAL_FIELDS) if kind == "refusal" else ("text", _TEXT_FIELDS)
        read = Part(kind, path, wire.text(part.get(key)) or "", wire_type, extra=wire.extra(part, known))
        return with_annotations(read, part["annotations"]) if part.get("annotations") else read
    if wire_type and (kind := _ATTACHMENTS.get(wire_type)):
        return _attachment(part, kind, wire_type, path)
    return Part("other", path, wire_type=wire_type, extra=wire.extra(part, {"type": wire.TEXT}))


def with_annotations(part: Part, annotations: Any) -> Part:
    flat, sources, spans = [], [], []
    for annotation in wire.sequence(annotations):
        fields = unwrapped(wire.mapping(annotation), "url_citation")
        flat.append(fields or annotation)
        sources.append(str(fields.get("url") or fields.get("filename") or fields.get("file_id") or fields.get("type")))
        start, end = wire.integer(fields.get("start_index")), wire.integer(fields.get("end_index"))
        if start is not None and end is not None:
            spans.append((start, end))
    return replace(part, annotations=wire.to_json(flat), citations=tuple(sources), spans=tuple(spans)) if flat else part


def unwrapped(fields: wire.Object, wrapper: str) -> wire.Object:
    """Return the fields with those of one nested object beside them. An outer one that differs gets a `../` key."""
    if type(inner := fields.get(wrapper)) is not dict:
        return fields
    outer = wire.without(fields, (wrapper,))
    shadowed = {f"../{key}": outer[key] for key in inner if key in outer and outer[key] != inner[key]}
    return outer | inner | shadowed


def logprobs_digest(tokens: list[Any]) -> str | None:
    return inline_reference(wire.to_json(tokens)) if tokens else None


def _attachment(part: wire.Object, kind: PartKind, wire_type: str, path: str) -> Part:
    wrapper = next((key for key in WRAPPERS if type(part.get(key)) is dict), None)
    fields = unwrapped(part, wrapper) if wrapper else part
    key, reference = next(((key, fields[key]) for key in LOCATIONS if wire.text(fields.get(key))), ("", None))
    audio_format = wire.text(fields.get("format"))
    media_type = f"audio/{audio_format}" if audio_format else None
    size = None
    if reference and (key in _INLINE or reference.startswith("data:")):
        if reference.startswith("data:"):
            head, _, reference = reference.partition(",")
            media_type = head.removeprefix("data:").partition(";")[0]
        size = inline_size(reference)
        reference = inline_reference(reference)
    return Part(
        kind,
        path,
        wire_type=wire_type,
        reference=reference,
        name=wire.text(fields.get("filename")),
        media_type=media_type,
        size=size,
        detail=wire.text(fields.get("detail")),
        nested=wrapper is not None,
        extra=wire.extra(fields, _ATTACHMENT_FIELDS | {key: wire.TEXT}),
    )


def read_generated_image(data: str, path: str) -> Part:
    """Return the part for an image that is given as bare base64."""
    return Part("image", path, reference=inline_reference(data), size=inline_size(data))
