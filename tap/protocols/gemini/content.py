"""Gemini's contents and their parts, in a request or in a candidate."""

from msgspec.structs import replace

from tapdiff.tap.model import EncryptedDigest, Item, Part, PartKind, inline_reference, inline_size
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.blocks import items_of
from tapdiff.tap.protocols.gemini.spelling import Fields, standard_base64

_HOSTED = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_MEDIA_KINDS: dict[str, PartKind] = {"image": "image", "audio": "audio"}
# `response` must be an object, so clients put a result that is a text under one of these keys.
_RESULT_WRAPPERS = ("content", "output", "result")
_ON_ANY_PART: wire.FieldTypes = {"thought": (bool,), "thoughtSignature": wire.TEXT}
_NAMED: wire.FieldTypes = {"id": wire.TEXT, "name": wire.TEXT}


def read_content(content: Fields, default_role: str, choice: int = 0) -> list[Item]:
    sent_role = content.text("role") or default_role
    unread = content.unread({"role": wire.TEXT, "parts": (list, dict)})
    if sent_role == "assistant":  # which Gemini does not have, so it must not read the same as `model`
        unread["wire_role"] = sent_role
    role = "assistant" if sent_role == "model" else sent_role
    message = Item("message", content.path, role=role, choice=choice, extra=wire.extra(unread, {}))
    return items_of(map(_read_block, content.each("parts")), message)


def read_system_instruction(instruction: Fields) -> Item:
    """Return the system prompt. The API ignores its role."""
    parts = tuple(map(_read_part, instruction.each("parts")))
    extra = wire.extra(instruction.unread({"role": wire.TEXT, "parts": (list, dict)}), {})
    return Item("message", instruction.path, role="system", parts=parts, outside_history=True, extra=extra)


def _read_block(part: Fields) -> Part | Item:
    """Return an item for a call, a result, a thought or a part with a signature, and otherwise a part."""
    signature = part.text("thoughtSignature")
    if "functionCall" in part:
        item = _read_call(part)
    elif "functionResponse" in part:
        item = _read_result(part)
    elif hosted := next((name for name in _HOSTED if name in part), None):
        item = _read_hosted(part, hosted)
    elif part.get("thought") is True:
        item = Item("reasoning", part.path, parts=(_read_part(part),))
    elif signature:
        item = Item("message", part.path, parts=(_read_part(part),))
    else:
        return _read_part(part)
    keys = (*item.wire_keys, ("encrypted_content", part.key("thoughtSignature")))
    digest = EncryptedDigest.of(standard_base64(signature)) if signature else None
    return replace(item, encrypted=bool(signature), encrypted_digest=digest, wire_keys=keys)


def _read_call(part: Fields) -> Item:
    call, key = part.inner("functionCall"), part.key("functionCall")
    arguments = wire.text_or_json(call.get("args"))
    return Item(
        "tool_call",
        part.path,
        "functionCall",
        call_id=call.text("id") or None,
        name=call.text("name"),
        arguments="{}" if arguments is None else arguments,  # Google's JSON may omit an empty object
        extra=_extra(part, "functionCall", {**_NAMED, "args": wire.ANY}),
        wire_keys=(("call_id", f"{key}.id"), ("name", f"{key}.name"), ("arguments", f"{key}.args")),
    )


def _read_hosted(part: Fields, name: str) -> Item:
    return Item(
        "hosted",
        part.path,
        name,
        arguments=wire.to_json(part.get(name)),
        native=True,
        runs_on_server=True,
        extra=wire.extra(part.unread({**_ON_ANY_PART, name: wire.ANY}), {}),
        wire_keys=(("arguments", part.key(name)),),
    )


def _read_result(part: Fields) -> Item:
    result, key = part.inner("functionResponse"), part.key("functionResponse")
    return Item(
        "tool_result",
        part.path,
        "functionResponse",
        call_id=result.text("id") or None,
        name=result.text("name"),
        parts=(*_read_response_text(result), *map(_read_part, result.each("parts"))),
        extra=_extra(part, "functionResponse", {**_NAMED, "response": wire.ANY, "parts": (list, dict)}),
        wire_keys=(("call_id", f"{key}.id"), ("name", f"{key}.name"), ("output", f"{key}.response")),
    )


def _read_response_text(result: Fields) -> list[Part]:
    response, path = result.get("response"), result.path_of("response")
    match list(wire.mapping(response).items()):
        case [(key, str(text))] if key in _RESULT_WRAPPERS:
            return [Part("text", f"{path}.{key}", text, wire_type=key)]
    return [] if response is None else [Part("text", path, wire.to_json(response))]


def _read_part(part: Fields) -> Part:
    if (text := part.text("text")) is not None:
        return Part(
            "text", part.path, text, "text", extra=wire.extra(part.unread({**_ON_ANY_PART, "text": wire.TEXT}), {})
        )
    for name, key in (("inlineData", "data"), ("fileData", "fileUri")):
        if name in part:
            return _read_attachment(part, name, key)
    unread = part.unread(_ON_ANY_PART)
    return Part(
        "other" if unread else "text", part.path, wire_type=next(iter(unread), None), extra=wire.extra(unread, {})
    )


def _read_attachment(part: Fields, name: str, key: str) -> Part:
    attachment = part.inner(name)
    media_type, reference = attachment.text("mimeType"), attachment.text(key)
    data = reference if name == "inlineData" else None
    return Part(
        _MEDIA_KINDS.get((media_type or "").partition("/")[0].lower(), "file"),
        part.path,
        wire_type=name,
        reference=inline_reference(standard_base64(data)) if data else reference,
        name=attachment.text("displayName"),
        media_type=media_type,
        size=inline_size(data) if data else None,
        extra=_extra(part, name, dict.fromkeys(("mimeType", "displayName", key), wire.TEXT)),
    )


def _extra(part: Fields, name: str, known: wire.FieldTypes) -> str | None:
    """Return the unread fields of a part and of the object in it."""
    unread = part.unread({**_ON_ANY_PART, name: wire.ANY})
    return wire.extra(unread | {part.key(name): part.inner(name).unread(known) or None}, {})
