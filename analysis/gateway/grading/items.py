"""Grades for what a gateway did to messages, attachments, tool calls and reasoning, in a request or a response."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tapdiff.analysis.diff import Change, ChangeKind, Diff, Location, Reason, Row, Same, Topic
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.diff.segments import Segment, segment_at
from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.findings.formatting import counted, short_name
from tapdiff.analysis.findings.message import Message, Name, Shareable, WirePath
from tapdiff.analysis.findings.terms import BROKEN_ATTACHMENTS, terms_of, title_of
from tapdiff.analysis.gateway.grading.graded import TRANSLATED, Aspect, Grade, Graded, Protocols, arrived, graded
from tapdiff.analysis.gateway.id_mapping import has_prefix
from tapdiff.tap.model import ATTACHMENTS, EncryptedDigest, Item
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature

STORED = Message("(history)")  # the path given to items that a server holds for a chain, as they are in no body

CACHE_CONTROL = "cache_control"  # providers that lack it cache unasked

_OUT_OF_ORDER = Message("It is out of order: it now comes after something that used to follow it.")
WRONG_CALL = Message("Its call id no longer matches its tool call.")
TWICE = Message("It appears twice.")
_BY_REASON: dict[Reason | Same | None, Grade] = {
    Reason.REORDERED: Grade("error", _OUT_OF_ORDER),
    Reason.SYSTEM_MOVED: Grade("warning", _OUT_OF_ORDER),
    Reason.SYSTEM_HOISTED: Grade(
        "warning", Message("It now comes before messages that it followed, as if it had applied from the start.")
    ),
    Reason.COMMENTARY_JOINED: Grade(
        "error", Message("This text has phase: commentary, but the gateway joined it to the final answer.")
    ),
    Reason.REASONING_MOVED: Grade("warning", _OUT_OF_ORDER),
    Reason.CALL_ID_MISMATCH: Grade("error", WRONG_CALL),
    Reason.ARGUMENTS_EMPTIED: Grade("error", Message("The arguments {{}} became an empty string, which is not JSON.")),
    **{reason: Grade("error", remark) for reason, remark in BROKEN_ATTACHMENTS.items()},
    Reason.ATTACHMENT_SOURCE: Grade("note", Message("One side has the data inline, and the other has a link to it.")),
}
# Fields that a protocol has only with a feature. A translation that has no place for one is not at fault.
_FEATURE_OF = {
    "phase": Feature.PHASES,
    "encrypted_content": Feature.REASONING_ITEMS,
    "name": Feature.MESSAGE_NAMES,
    "filename": Feature.FILE_NAMES,
    "caller": Feature.HOSTED_TOOLS,
    "created_by": Feature.HOSTED_TOOLS,
}
_DECISIVE = ("encrypted_content", "media_type", "annotations")
_CITED = ("url", "file_id", "filename")
# Clients act on these, or must send them back. Only a translation may have no place for them.
_DECISIVE_UNTRANSLATED = re.compile(
    r"phase|namespace|extra_content|images|reasoning_details|thinking_blocks|.*signatures?", re.IGNORECASE
)
_SIGNED = re.compile(r'signature|"data"|"image')


def grade_items(aspect: Aspect, items: Diff[Item], protocols: Protocols) -> list[Graded]:
    """Return the entries for all items. Those for call ids have no severity yet, as that depends on other calls."""
    return list(dict.fromkeys([entry for row in items.rows for entry in _grade_row(aspect, row, protocols)]))


def is_stored(location: Location | None) -> bool:
    return location is not None and location.item is not None and location.item.path == STORED


def is_call_id(change: Change | None) -> bool:
    """Return whether a change is in the id that joins a tool call and its result."""
    ids = {location.item.call_id for location in change.locations if location.item} if change else set()
    return change is not None and change.keys == ("call_id",) and len(ids) == 2


def wire_type(segment: Segment) -> Shareable:
    """Return what the protocol calls a segment, such as input_image or "user text"."""
    item, part = segment.item, segment.part
    if segment.kind == "text":
        return Message("{} text", short_name(item.role))
    if segment.kind == "result" and item.role:
        return Message("{} message", Name(item.role))
    if segment.kind == "other" and item.kind == "message" and not part:
        return Name(segment.content)
    of_part = part is not None and segment.kind not in ("result", "reasoning")
    return Name((part.wire_type if part and of_part else item.wire_type) or segment.kind)


def field_of_segment(location: Location) -> str:
    """Return a segment's row in the table, such as "input[].content[] (input_file)"."""
    segment = segment_at(location)
    assert segment
    if is_stored(location) or segment.item.outside_history:
        return segment.item.path
    return Message("{} ({})", WirePath(without_positions(segment.location.path)), wire_type(segment))


@lru_cache(maxsize=1 << 16)
def _grade_row(aspect: Aspect, row: Row[Item], protocols: Protocols) -> tuple[Graded, ...]:
    """The diff returns the same row for the same items, so a history is graded once and not on every turn."""
    altered = {change.source for change in row.changes if not change.keys and change.kind is ChangeKind.CHANGED}
    found = [_arrival(aspect, *pair, protocols) for pair in row.pairs if pair[0] not in altered]
    found += _grade_changes(aspect, row, protocols)
    for change in row.equivalences:
        if change.reason is Same.ID:
            found.append(graded(aspect, change, TRANSLATED, protocols))
        elif change.reason is Same.RESULT_ATTACHMENT and change.source:
            found.append(graded(aspect, change, TRANSLATED, protocols, field=field_of_segment(change.source)))
    for before, after in {(one.item, another.item) for one, another in row.pairs}:
        if before and after and before.encrypted_digest and before.encrypted_digest == after.encrypted_digest:
            fields = [without_positions(f"{item.path}.encrypted_content") for item in (before, after)]
            found += [arrived(aspect, *fields)] if STORED not in (before.path, after.path) else []
    return tuple(found)


def _arrival(aspect: Aspect, source: Location, target: Location, protocols: Protocols) -> Graded:
    """Return the entry for a segment that arrived with its content, which the target may still be unable to read."""
    segment, protocol, grade = segment_at(target), protocols.target, None
    if segment and segment.kind in ATTACHMENTS and protocols.differ:
        if lacking := _lacking_for_attachment(segment, protocol):
            remark = Message("{} has no {}, and it went upstream in another field.", title_of(protocol), lacking)
            grade = Grade("error", remark)
        elif segment.role == "tool" and not protocol.has(Feature.RESULT_ATTACHMENTS):
            remark = Message("On {}, a {} takes only text.", title_of(protocol), terms_of(protocol).tool_result)
            grade = Grade("warning", remark)
    if segment is None or grade is None:
        return arrived(aspect, field_of_segment(source), field_of_segment(target))
    change = Change(Topic.ITEM, ChangeKind.CHANGED, source, target, name=segment.kind)
    return graded(aspect, change, grade, protocols, field=field_of_segment(source))


def _grade_changes(aspect: Aspect, row: Row[Item], protocols: Protocols) -> Iterator[Graded]:
    moved = _moved_fields(row)
    for change in row.changes:
        location = change.source or change.target
        segment = segment_at(location)
        assert location and segment
        if change.reason is Reason.REASONING_MOVED and not protocols.target.has(Feature.REASONING_ITEMS):
            continue  # there, reasoning is a field of the message that it led to
        if change in moved:
            yield graded(aspect, change, TRANSLATED, protocols)
        elif change.reason is Reason.DEVELOPER_AS_SYSTEM:
            # Many servers of other protocols know only system.
            grade = Grade("note" if protocols.differ else "warning", Message("The role developer became system."))
            yield graded(aspect, change, grade, protocols, field=field_of_segment(location))
        elif change.keys:
            if grade_of_field := _BY_REASON.get(change.reason) or _field(aspect, change, segment, protocols):
                yield graded(aspect, change, grade_of_field, protocols)
        elif change.kind is ChangeKind.REMOVED and segment.item.choice:
            subject = Message("choices[{}]", segment.item.choice)
            yield graded(aspect, change, Grade("error"), protocols, field="choices[]", subject=subject)
        else:
            grade = _content(aspect, change, segment, protocols)
            yield graded(aspect, change, grade, protocols, field=field_of_segment(location))


def _moved_fields(row: Row[Item]) -> list[Change]:
    """Return the fields that only moved between a message and one of its parts, as `cache_control` does."""
    removed, added = (
        [change for change in row.changes if change.keys and change.kind is kind and len(change.locations) == 2]
        for kind in (ChangeKind.REMOVED, ChangeKind.ADDED)
    )
    return [
        change
        for one in removed
        for another in added
        if (one.keys, one.locations[0].value) == (another.keys, another.locations[1].value)
        for change in (one, another)
    ]


def _content(aspect: Aspect, change: Change, segment: Segment, protocols: Protocols) -> Grade:
    if grade := _BY_REASON.get(change.reason):
        if change.reason is Reason.SYSTEM_HOISTED and not protocols.target.has(Feature.SYSTEM_MESSAGES):
            return Grade("note", Message("{} {} has no other place for it.", grade.remark, protocols.target_title))
        if change.reason is Reason.COMMENTARY_JOINED and not aspect.in_response:
            return grade._replace(severity="note")  # no user reads the history
        return grade
    if change.kind is ChangeKind.REMOVED:
        return _lost(aspect, segment, protocols)
    if change.kind is ChangeKind.ADDED:
        return _added(aspect, change, segment)
    target = segment_at(change.target)
    assert target
    if change.reason is Reason.ROLE:
        return Grade("warning" if (segment.role, target.role) == ("system", "user") else "error")
    if segment.kind in ATTACHMENTS:
        return Grade("error", Message("Its content is different."))
    before = counted(len(segment.content), "character")
    return Grade("error", Message("Its length went from {} to {:,}.", before, len(target.content)))


def _lost(aspect: Aspect, segment: Segment, protocols: Protocols) -> Grade:
    no_form = protocols.differ and not _has_form(segment, protocols.target)
    severity: Severity | None = "error"
    if segment.kind == "reasoning":
        severity = _lost_reasoning(aspect, segment, protocols)
    elif segment.item.phase == "commentary" and not protocols.target.has(Feature.PHASES):
        return Grade("note", Message("It is commentary, not the answer."))
    # A hosted call is a step towards the answer, unless it made an image, which is the answer.
    elif no_form and _is_hosted(segment.item) and not (aspect.in_response and segment.item.images):
        severity = "note" if aspect.in_response else "warning"
    return Grade(severity, no_form=no_form)


def _is_hosted(item: Item) -> bool:
    return item.kind == "hosted" or item.runs_on_server


def _has_form(segment: Segment, protocol: Adapter) -> bool:
    if segment.kind == "reasoning":
        return protocol.has(Feature.REASONING_ITEMS) or protocol.has(Feature.SIGNED_PARTS)
    if segment.kind == "other" or _is_hosted(segment.item) or (segment.kind == "call" and segment.item.native):
        return protocol.has(Feature.HOSTED_TOOLS)
    return not _lacking_for_attachment(segment, protocol)


def _lacking_for_attachment(segment: Segment, protocol: Adapter) -> Message | None:
    """Return the field that a protocol would need for an attachment, and does not have."""
    is_url = "://" in segment.content
    if segment.kind == "file" and is_url and not protocol.has(Feature.FILE_URLS):
        return Message("file_url")
    by_id = segment.kind == "image" and segment.content.startswith("file") and not is_url
    return Message("file_id on an image") if by_id and not protocol.has(Feature.IMAGE_FILE_IDS) else None


def _lost_reasoning(aspect: Aspect, segment: Segment, protocols: Protocols) -> Severity | None:
    """Chat proper cannot carry reasoning, but many servers take and give its raw text as `reasoning_content`."""
    if segment.item.path == STORED:
        return None
    if not protocols.differ:
        return "error" if segment.content or segment.item.encrypted else "warning"
    if protocols.target.has(Feature.REASONING_ITEMS):
        # Messages takes back only thinking that it signed.
        is_unsigned = not (aspect.in_response or segment.item.encrypted or protocols.target.has(Feature.ITEM_IDS))
        return "note" if is_unsigned else "warning"
    is_raw = segment.part is not None and segment.part.kind != "summary"
    return "warning" if is_raw and (aspect.in_response or not segment.item.encrypted) else "note"


def _added(aspect: Aspect, change: Change, segment: Segment) -> Grade:
    # Gateways give the same reasoning as both an item's summary and its content.
    is_summary_too = segment.kind == "reasoning" and len({part.kind for part in segment.item.parts}) > 1
    if change.reason is Reason.DUPLICATED and not is_summary_too:
        return Grade("note" if segment.kind == "other" else "error", TWICE)
    if segment.kind == "reasoning":
        return Grade("note" if segment.content and segment.item.path != STORED else None)
    return Grade("note" if segment.kind == "other" else "error" if aspect.in_response else "warning")


def _field(aspect: Aspect, change: Change, segment: Segment, protocols: Protocols) -> Grade | None:
    """Return the grade for a field of an item or a part, or None if it is not worth a row in the table."""
    key = str(change.keys[0])
    if segment.kind == "call" and key in ("name", "arguments"):
        return Grade("error")
    if any(map(is_stored, change.locations)):
        return None  # how a gateway writes out a stored item is its own affair
    if change.keys == ("choice",) and change.target:
        return Grade("error", Message("It moved to choices[{}], and clients read one choice.", change.target.value))
    if is_call_id(change):
        return Grade()
    if key == "id":
        return _item_id(aspect, segment.item)
    if key == "status":
        return Grade("note")
    if key == "encrypted_content" and (grade := _encrypted_content(aspect, change)):
        return grade
    if key == "annotations" and aspect.in_response and change.keys[2:] and change.keys[2] not in _CITED:
        marks_text = change.keys[2] in ("start_index", "end_index") and change.kind is not ChangeKind.ADDED
        return Grade("warning", Message("The citation now points at different words.")) if marks_text else Grade("note")
    return _other_field(aspect, change, segment, protocols)


def _item_id(aspect: Aspect, item: Item) -> Grade | None:
    """The provider finds a stored item by its id, and ties `encrypted_content` to it. Other ids are only labels."""
    if item.kind not in ("reasoning", "reference") or (aspect.in_response and item.text):
        return None
    return Grade("warning", Message("The provider recognises only the ids that it issued."))


def _encrypted_content(aspect: Aspect, change: Change) -> Grade | None:
    if not (change.source and change.target and isinstance(before := change.source.value, EncryptedDigest)):
        return None
    if not isinstance(after := change.target.value, EncryptedDigest):
        only_in_final = change.target.item is not None and change.target.item.encrypted
        remark = Message("It is missing from output_item.done, where clients read it.")
        return Grade("error", remark) if only_in_final else None
    if has_prefix(after, before) if aspect.in_response else has_prefix(before, after):
        return Grade(
            "warning", Message("The client has the provider's value with a prefix, which only this gateway can remove.")
        )
    return Grade("error", Message("The provider can decrypt only the value that it issued."))


def _other_field(aspect: Aspect, change: Change, segment: Segment, protocols: Protocols) -> Grade:
    key, protocol = str(change.keys[0]), protocols.target
    before, after = change.values
    no_form = change.kind is ChangeKind.REMOVED and protocols.differ and not _has_field(key, segment, protocol)
    is_new_id = change.kind is ChangeKind.CHANGED and key.endswith("_id")  # which a gateway may restore
    must_pass = _DECISIVE_UNTRANSLATED.fullmatch(key) or (segment.item.kind == "hosted" and not is_new_id)
    severity: Severity | None = "warning"
    if (key, after) == ("detail", "low"):
        pass  # the model sees a thumbnail
    elif (key == "namespace" and not protocol.has(Feature.NAMESPACES)) or not (before or after):
        severity = None
    elif not before:
        severity = None if protocols.differ and change.kind is ChangeKind.ADDED else "note"
    elif (no_form and key in (*_FEATURE_OF, CACHE_CONTROL) and key != "name") or (
        not aspect.in_response and _is_only_a_label(key, segment)
    ):
        severity = "note"
    elif (key in _DECISIVE and not no_form) or (must_pass and not protocols.differ):
        severity = "error"
    elif protocols.differ and segment.role == "assistant" and _is_provider_remark(change, segment):
        severity = "note"
    return Grade(severity, no_form=no_form)


def _has_field(key: str, segment: Segment, protocol: Adapter) -> bool:
    if key == CACHE_CONTROL:
        return key in protocol.fields
    if key == "annotations" and segment.part and not any("://" in cited for cited in segment.part.citations):
        return protocol.has(Feature.FILE_CITATIONS)
    if (key, segment.kind) == ("detail", "file"):
        return protocol.has(Feature.FILE_URLS)  # it came with the richer file part
    return key not in _FEATURE_OF or protocol.has(_FEATURE_OF[key])


def _is_only_a_label(key: str, segment: Segment) -> bool:
    """Return whether it is an earlier answer's citations, or the name of a file that the provider already holds."""
    return key == "annotations" or (key == "filename" and segment.content.startswith("file"))


def _is_provider_remark(change: Change, segment: Segment) -> bool:
    """Return whether it is a provider's own field on a message, and holds nothing to show or to send back."""
    assert change.source
    key = change.keys[0]
    of_message = segment.kind in ("text", "empty") or not change.source.path.startswith(segment.item.path)
    return of_message and key not in _DECISIVE and not _SIGNED.search(wire.to_json({key: change.source.value}))
