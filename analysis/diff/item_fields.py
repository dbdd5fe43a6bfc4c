"""The differences between two segments that correspond: in their content, and in all that their items carry."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tapdiff.analysis.diff.alignment import Relation
from tapdiff.analysis.diff.change import Change, ChangeKind, Location, Reason, Topic
from tapdiff.analysis.diff.equivalence import Equivalence, Same
from tapdiff.analysis.diff.json_values import JsonDifference, is_empty, parsed, struct_fields, walk_json
from tapdiff.analysis.diff.segments import Segment, segments_of
from tapdiff.tap.model import ATTACHMENTS, EncryptedDigest, Item, Part, inline_reference
from tapdiff.tap.protocols import wire

# Every other field of `Item` and `Part` is compared as JSON. These say where and how a thing is written,
_FORM = ("path", "kind", "nested", "outside_history", "verbatim", "wire_keys")
# these are read from fields that `extra` holds too, or follow from another field,
_DERIVED = (
    *("phase", "namespace", "caller_id", "is_async", "runs_on_server", "loads_tools", "images"),
    *("native", "encrypted", "size", "citations", "spans"),
)
# and these are compared below, in a way of their own or under their name on the wire.
_OWN_WAY = ("parts", "text", "reference", "arguments", "beside", "encrypted_digest", "streamed_digest")
_RENAMED = ("wire_type", "name", "media_type", "annotations")
_HANDLED = frozenset([*_FORM, *_DERIVED, *_OWN_WAY, *_RENAMED])

_BOOKKEEPING = ("provider_specific_fields", "parsed", "parsed_arguments", "index", "token_id", "padding")
_HOSTED_ARGUMENTS = {"web_search_call": "action", "file_search_call": "queries", "code_interpreter_call": "code"}
_LINK = re.compile(r"\w+://|file")
_INLINE = "sha256:"


class ItemContext(NamedTuple):
    equivalence: Equivalence
    in_response: bool = False
    renamed_tools: frozenset[tuple[str, str]] = frozenset()  # the source's name, and the target's


class _Fields(NamedTuple):
    values: wire.Object
    holders: Mapping[str, str]  # the path of the object that has each field, where it is not the item or the part


def segment_change(one: Segment, another: Segment, reason: Reason | Same | None) -> Change:
    """Return a change from one whole segment to another."""
    return Change(Topic.ITEM, ChangeKind.CHANGED, one.location, another.location, reason, one.kind)


def compare_segments(relation: Relation, one: Segment, another: Segment, context: ItemContext) -> Iterator[Change]:
    """Yield the differences in two segments' content and parts. Those of their items come from `compare_items`."""
    equivalence = context.equivalence
    if equivalence.opaque(one.item) and equivalence.opaque(another.item):
        if one.item != another.item:
            yield segment_change(one, another, Same.OPAQUE)
        return
    if relation is Relation.RECAST:
        yield segment_change(one, another, Reason.ROLE)
        return
    if relation is Relation.REGROUPED:
        yield segment_change(one, another, Same.REGROUPED)
    elif one.kind == another.kind == "call":
        yield from _call(one, another, context)
    elif one.kind in ATTACHMENTS and one.part and another.part and not (one.part.text or another.part.text):
        if one.content != another.content:
            yield segment_change(one, another, _attachment_reason(one.part, another.part, equivalence))
    elif _is_wrapped(one, another) or _is_wrapped(another, one):
        yield segment_change(one, another, Same.WRAPPED_RESULT)
    elif one.content != another.content:
        is_masked = equivalence.same_text(one.content, another.content)
        yield segment_change(one, another, Same.MASKED if is_masked else None)
    elif one.part and another.part and one.part.text != another.part.text:
        yield segment_change(one, another, Same.WHITE_SPACE)
    yield from _field_changes(one, another, _part_fields(one), _part_fields(another), context, of_part=True)


def compare_items(one: Segment, another: Segment, context: ItemContext) -> Iterator[Change]:
    """Yield the differences in what two items carry beside their content. Each is given by one of its segments."""
    if context.equivalence.opaque(one.item) and context.equivalence.opaque(another.item):
        return
    yield from _field_changes(one, another, _item_fields(one), _item_fields(another), context, of_part=False)
    yield from _encrypted_content(one, another, context.equivalence)


def unmatched(segment: Segment, kind: ChangeKind, reason: Reason | None, context: ItemContext) -> list[Change]:
    """Return the changes for a segment that only one side has. Of an empty one, only its fields count."""
    location = segment.location
    source, target = (None, location) if kind is ChangeKind.ADDED else (location, None)
    whole = Change(Topic.ITEM, kind, source, target, reason, segment.kind)
    if segment.item.kind == "other" and not context.in_response and _only_defines_tools(segment.item):
        return [replace(whole, reason=Same.TOOL_DEFINITIONS)]
    if segment.kind != "empty":
        return [whole]
    item = segment.item
    carried = {segment.part.path: parsed(segment.part.extra)} if segment.part else {}
    if segment == segments_of(item)[0] and all(other.kind == "empty" for other in segments_of(item)):
        carried[item.path] = parsed(item.extra)
    changes = [replace(whole, reason=Same.EMPTY)]
    for path, fields in carried.items():
        values = ({}, fields or {}) if kind is ChangeKind.ADDED else (fields or {}, {})
        holder = location._replace(path=path)
        for found in walk_json(*values, context.equivalence):
            change = found._replace(reason=_equivalent(found, item, context)).change(
                Topic.ITEM, "empty", holder, holder
            )
            changes.append(replace(change, source=None) if kind is ChangeKind.ADDED else replace(change, target=None))
    return changes


def _only_defines_tools(item: Item) -> bool:
    return item.loads_tools and not item.parts and wire.fields_of(item.extra).keys() == {"tools"}


def call_id_location(segment: Segment) -> Location:
    item = segment.item
    return segment.location._replace(path=item.path_of("call_id"), value=item.call_id)


def _field_change(one: Segment, another: Segment, found: JsonDifference) -> Change:
    holders = [segment.location._replace(path=segment.item.path) for segment in (one, another)]
    return found.change(Topic.ITEM, one.kind, *holders)


def _call(one: Segment, another: Segment, context: ItemContext) -> Iterator[Change]:
    before, after = one.item, another.item
    name = dict(context.renamed_tools).get(before.name or "", before.name)
    if name != after.name:
        yield _field_change(one, another, JsonDifference(("name",), before.name or "", after.name or ""))
    if before.arguments == after.arguments:
        return
    reason: Reason | Same | None = None
    if _wraps(one, another) or _wraps(another, one):
        reason = Same.CUSTOM_AS_FUNCTION
    elif one.content == another.content:
        reason = Reason.ARGUMENTS_EMPTIED if before.arguments and not after.arguments else Same.WHITE_SPACE
    elif context.equivalence.same_text(one.content, another.content):
        reason = Same.MASKED
    yield _field_change(one, another, JsonDifference(("arguments",), one.content, another.content, reason))


def _wraps(function: Segment, custom: Segment) -> bool:
    is_custom = (custom.item.wire_type or "").startswith("custom")
    return is_custom and list(wire.fields_of(function.content).values()) == [custom.item.arguments]


def _is_wrapped(wrapper: Segment, result: Segment) -> bool:
    """Return whether a result is another inside an object, as Gemini needs for a text, a number or a list."""
    if wrapper.kind != "result" or len(wrapper.content) <= len(result.content):
        return False
    members = list(wire.fields_of(wrapper.content).values())
    return members in ([result.content], [parsed(result.content)])


def _attachment_reason(one: Part, another: Part, equivalence: Equivalence) -> Reason | Same | None:
    before, after = one.reference or "", another.reference or ""
    if not after:
        return Reason.ATTACHMENT_EMPTY
    if before == inline_reference(after):
        return Reason.DATA_AS_LINK
    if after == inline_reference(before):
        return Reason.LINK_AS_DATA
    if equivalence.same_reference(one, another):
        return Same.MASKED
    forms = [(reference.startswith(_INLINE), "://" in reference) for reference in (before, after)]
    are_references = all(reference.startswith(_INLINE) or _LINK.match(reference) for reference in (before, after))
    return Reason.ATTACHMENT_SOURCE if are_references and forms[0] != forms[1] else None


def _part_fields(segment: Segment) -> _Fields:
    if (part := segment.part) is None:
        return _Fields({}, {})
    values = {
        "type": part.wire_type,
        "filename": part.name,
        "media_type": part.media,
        "reference": part.reference if part.text else None,  # of audio with a transcript
        "annotations": parsed(part.annotations),
    }
    holders = dict.fromkeys(("detail", "filename"), f"{part.path}.{part.wire_type}") if part.nested else {}
    if part.wire_type is None:  # content given as a string has its annotations on the message
        holders["annotations"] = segment.item.path
    return _Fields(values | struct_fields(part, _HANDLED), holders)


def _item_fields(segment: Segment) -> _Fields:
    item = segment.item
    values: wire.Object = {"type": item.wire_type, "name": None if item.kind == "tool_call" else item.name}
    if item.kind not in ("message", "tool_result", "reasoning"):  # whose parts are no segments of their own
        values["output"] = _as_json(item.parts)
    if item.kind != "tool_call":
        values[_HOSTED_ARGUMENTS.get(item.wire_type or "", "arguments")] = parsed(item.arguments)
    beside = wire.fields_of(item.beside)
    on_message, on_function = wire.mapping(beside.get("message")), wire.mapping(beside.get("function"))
    values |= struct_fields(item, _HANDLED) | on_message | {f"function.{key}": v for key, v in on_function.items()}
    return _Fields(values, dict.fromkeys(on_message, item.path.rpartition(".")[0]))


def _as_json(parts: tuple[Part, ...]) -> Any:
    if len(parts) == 1 and parts[0].wire_type is None:
        return parts[0].text
    return [struct_fields(part, _FORM) for part in parts] or None


def _field_changes(
    one: Segment, another: Segment, before: _Fields, after: _Fields, context: ItemContext, *, of_part: bool
) -> Iterator[Change]:
    if before.values == after.values:
        return
    for found in walk_json(before.values, after.values, context.equivalence):
        key = str(found.keys[0])
        if key == "media_type" and one.content != another.content and None in (found.source, found.target):
            continue  # only inline data has one, so this follows from the other reference
        holders = [
            segment.location._replace(path=fields.holders.get(key) or ((of_part and segment.part) or segment.item).path)
            for segment, fields in ((one, before), (another, after))
        ]
        reason = found.reason or _equivalent(found, one.item, context) or _role_reason(found, another.item)
        if found.keys == ("type",) and _types_correspond(found, one, another):
            reason = Same.SPELLING
        change = found._replace(reason=reason).change(Topic.ITEM, one.kind, *holders)
        if found.keys == ("call_id",) and one.item.call_id != another.item.call_id:
            change = replace(change, source=call_id_location(one), target=call_id_location(another))
        yield change


def _types_correspond(found: JsonDifference, one: Segment, another: Segment) -> bool:
    """Return whether two types are names that the readers know for one kind of thing, such as text and input_text."""
    if one.item.native and another.item.native:
        return False
    read = [(side.item.wire_type, side.part and side.part.wire_type) for side in (one, another)]
    return found.source in read[0] and found.target in read[1]


def _equivalent(found: JsonDifference, item: Item, context: ItemContext) -> Same | None:
    key, before, after = str(found.keys[0]), found.source, found.target
    one_sided = before is None or after is None
    if key.rpartition(".")[2] in _BOOKKEEPING or (one_sided and key in ("id", "status")):
        return Same.BOOKKEEPING
    if key == "name" and one_sided and item.kind == "tool_result":
        return Same.BOOKKEEPING  # the call has it
    if (
        key == "tools"
        and not any(isinstance(inner, str) for inner in found.keys[1:2])  # an object that adds and removes is no list
        and not context.in_response
        and item.kind in ("tool_result", "other")
        and type(before or after) is list
    ):
        return Same.TOOL_DEFINITIONS
    is_id = key == "id" or key.endswith("_id")
    if is_id and (key == "call_id" or not one_sided) and context.equivalence.same_id(key, before, after):
        return Same.ID
    stated = after if before is None else before
    if one_sided and is_empty(stated):
        return Same.EMPTY
    return Same.DEFAULT if one_sided and (key, stated) == ("detail", "auto") else None


def _role_reason(found: JsonDifference, target: Item) -> Reason | Same | None:
    """Return the reason for another role. Segments with roles that mean different things do not get here."""
    if found.keys != ("role",):
        return None
    lost_developer = (found.source, found.target) == ("developer", "system") and not target.outside_history
    return Reason.DEVELOPER_AS_SYSTEM if lost_developer else Same.SPELLING


def encrypted_digests(item: Item) -> list[EncryptedDigest]:
    """Return the digests of an item's `encrypted_content`. A stream may give two."""
    return [digest for digest in (item.encrypted_digest, item.streamed_digest) if digest]


def _encrypted_content(one: Segment, another: Segment, equivalence: Equivalence) -> Iterator[Change]:
    """Yield a change whose values are `EncryptedDigest`s, if the target has one that the source lacks."""
    known, given = encrypted_digests(one.item), encrypted_digests(another.item)
    new = [digest for digest in given if digest not in known]
    if new or (known and not given):
        before, after = known[0] if known else None, new[0] if new and new[0].size else None
        same = before and after and equivalence.same_id("encrypted_content", before, after)
        yield _field_change(
            one, another, JsonDifference(("encrypted_content",), before, after, Same.ID if same else None)
        )
