"""Content parts. One reader takes both protocols' shapes, since requests often carry the wrong one."""

from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import Part, PartKind
from tapdiff.tap.model import inline_reference as inline_reference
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
_TEXT_FIELDS = {"type", "text", "refusal", "annotations", "logprobs"}
_INLINE = ("file_data", "data")
_LOCATIONS = (*_INLINE, "url", "image_url", "file_url", "audio_url", "file_id")
_ATTACHMENT_FIELDS = {"type", "filename", "detail", "format", "file", "input_audio", *_LOCATIONS}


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
        text = wire.text(part.get("refusal" if kind == "refusal" else "text")) or ""
        return cited(Part(kind, path, text, wire_type, extra=wire.extra(part, _TEXT_FIELDS)), part.get("annotations"))
    if wire_type and (kind := _ATTACHMENTS.get(wire_type)):
        return _attachment(part, kind, wire_type, path)
    return Part("other", path, wire_type=wire_type, extra=wire.extra(part, ("type",)))


def cited(part: Part, annotations: Any) -> Part:
    sources, spans = [], []
    for annotation in map(wire.mapping, wire.sequence(annotations)):
        fields = annotation | wire.mapping(annotation.get("url_citation"))
        sources.append(str(fields.get("url") or fields.get("filename") or fields.get("file_id") or fields.get("type")))
        start, end = wire.integer(fields.get("start_index")), wire.integer(fields.get("end_index"))
        if start is not None and end is not None:
            spans.append((start, end))
    return replace(part, citations=tuple(sources), spans=tuple(spans)) if sources else part


def _attachment(part: wire.Object, kind: PartKind, wire_type: str, path: str) -> Part:
    inner = next((part[key] for key in ("image_url", "file", "input_audio") if type(part.get(key)) is dict), None)
    fields = part | (inner or {})
    key, reference = next(((key, fields[key]) for key in _LOCATIONS if wire.text(fields.get(key))), (None, None))
    audio_format = wire.text(fields.get("format"))
    media_type = f"audio/{audio_format}" if audio_format else None
    size = None
    if reference and (key in _INLINE or reference.startswith("data:")):
        if reference.startswith("data:"):
            head, _, reference = reference.partition(",")
            media_type = head.removeprefix("data:").partition(";")[0]
        size = len(reference.rstrip("=")) * 3 // 4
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
        nested=inner is not None,
        extra=wire.extra(fields, _ATTACHMENT_FIELDS),
    )


def read_generated_image(data: str, path: str) -> Part:
    """Return the part for an image that is given as bare base64."""
    return Part("image", path, reference=inline_reference(data), size=len(data.rstrip("=")) * 3 // 4)
