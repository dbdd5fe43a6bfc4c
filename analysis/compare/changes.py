"""Diffs the requests of a pair, and assigns each change to the rule that reports it.

`rule_for` is total: a change that no specific rule takes goes to the general rule of its topic. The only changes left
out are those that this module names as the same between two runs, and those that `is_reported` hides and lists.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from tapdiff.analysis.compare.baseline import ChangeSite
from tapdiff.analysis.compare.comparison import Comparison, HiddenChange, TurnPair
from tapdiff.analysis.compare.context import histories, history_equivalence, without_variation
from tapdiff.analysis.compare.equivalence import Masked
from tapdiff.analysis.compare.turns import offered_tools, text_of
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import (
    Change,
    ChangeKind,
    Diff,
    Location,
    Reason,
    Row,
    Same,
    Topic,
    diff_item,
    diff_items,
    diff_settings,
    diff_tools,
)
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.message import Message, WirePath
from tapdiff.tap.exchange import header
from tapdiff.tap.model import ATTACHMENTS, Item, Request, Setting, Tool
from tapdiff.tap.model_names import same_model
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.fields import field_named
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.protocols.routes import deployment

_SETTING_RULES = {
    "model": "model-changed",
    "output_format": "output-format-changed",
    "n": "choices-changed",
    "store": "storage-changed",
}
_NEVER_MASKED = (("model", ()), ("prompt", ("id",)))  # their dates and ids are the app's own choice
_PROMPT_SETTINGS = ("prompt", "output_format")  # the model reads their text
HEADER = "header "  # begins the name of a change in a header
_FEATURE_HEADERS = ("openai-beta", "anthropic-beta")
_MOVES = (Reason.ROLE, Reason.REORDERED)  # the text itself is the same


def rule_for(change: Change) -> str:
    """Return the name of the rule that reports a change in a request."""
    removed, added = change.kind is ChangeKind.REMOVED, change.kind is ChangeKind.ADDED
    whole = not change.keys
    if change.topic is Topic.SETTING:
        unread = change.reason in (Reason.WRONG_NAME, Reason.WRONG_SHAPE)
        if unread or change.name not in _SETTING_RULES:
            return "parameter-lost" if unread or (removed and whole) else "parameter-changed"
        return _SETTING_RULES[change.name]
    if change.topic is Topic.TOOL:
        if change.keys == ("strict",):
            return "tool-strictness-changed"
        return "tool-lost" if removed and whole else "tool-added" if added and whole else "tool-changed"
    if _is_attachment(change):
        return "attachment-lost" if removed and whole else "attachment-changed"
    if any(location.item and location.item.is_instruction for location in change.locations):
        return "system-prompt-lost" if removed and whole else "system-prompt-changed"
    if removed and change.keys == ("name",):
        return "speaker-names-lost"
    return "history-lost" if removed and whole else "history-added" if added and whole else "message-changed"


def is_reported(change: Change, rule: str, pair: TurnPair, comparison: Comparison) -> bool:
    """Return False where `ignore-fields` or the baseline hides a change, and note that for the report."""
    if comparison.ignored_fields.covers(change):
        reason = "ignore-fields covers"
    elif comparison.noise and comparison.noise.covers(*_as_texts(change, pair, comparison), change):
        reason = "the baseline has the same change in"
    else:
        if comparison.variation:
            comparison.variation.add(*_as_texts(change, pair, comparison))
        return True
    comparison.hidden.setdefault(HiddenChange(pair, rule, Message(reason + " {}", _general_path(change))), change)
    return False


def _general_path(change: Change) -> WirePath:
    return WirePath(without_positions(change.locations[-1].path))


def _as_texts(change: Change, pair: TurnPair, comparison: Comparison) -> tuple[ChangeSite, str | None]:
    """Return a change's place in BEFORE and its new value, in a form that is the same in any run."""

    def text(turn: Turn, side: Location | None) -> str | None:
        value = whole_value(side, change)
        if type(value) is str and change.topic is Topic.ITEM:
            return comparison.texts.mask_quotes(turn, value)
        return None if value is None else wire.to_json(value)

    place = ChangeSite(pair.before, change.topic, change.name, change.keys, text(pair.before, change.source))
    return place, text(pair.after, change.target)


def whole_value(side: Location | None, change: Change) -> Any:
    """Return the JSON value on one side of a change. The location of a whole tool or item holds only its name."""
    if side is None or side.value is None or change.keys:
        return side.value if side else None
    if tool := side.tool:
        fields = {"description": tool.description, "parameters": parsed(tool.parameters), "strict": tool.strict}
        extra = tool.extra
    elif (item := side.item) and item.kind in ("hosted", "other"):
        fields, extra = {"arguments": item.arguments}, item.extra
    elif side.part and side.part.kind == "other" and side.part.extra:
        fields, extra = {"text": side.part.text or None}, side.part.extra
    else:
        return side.value
    fields |= wire.mapping(parsed(extra))
    return {"name": side.value} | {name: value for name, value in fields.items() if value is not None}


def changes_for(rule: str, pair: TurnPair, comparison: Comparison) -> Sequence[Change]:
    """Return the changes in a pair's requests that a rule has to report."""
    return _changes_by_rule(pair, comparison).get(rule, ())


@capture_cache(maxsize=1)  # the rules ask about one pair in a row
def _changes_by_rule(pair: TurnPair, comparison: Comparison) -> dict[str, list[Change]]:
    if pair.requests is None:
        return {}
    changes = _history_changes(pair, comparison) + _scripted_output_changes(pair, comparison)
    if comparison.same_agent(pair):
        before, after = map(_without_links, pair.requests)
        settings = diff_settings(before, after, _protocols(pair), comparison.equivalences.masked)
        changes += _setting_changes(settings, comparison.equivalences.masked)
        tools = _tool_diff(pair, comparison)
        changes += [change for change in tools.changes if not _searches_anyway(pair, change)]
        changes += _system_prompt_changes(pair, comparison)
        changes += _changes_outside_body(pair)
        for change in (*_masked_in_prompt(settings), *_masked_in_prompt(tools)):
            changes += _time_changes(change, pair, comparison)
            _list_other_ids(change, pair, comparison)
    by_rule = defaultdict(list)
    for change in changes:
        if is_reported(change, rule := rule_for(change), pair, comparison):
            by_rule[rule].append(change)
    return by_rule


def _without_links(request: Request) -> Request:
    """Return a request without settings such as `previous_response_id`. What they supply is compared as history."""
    settings = [one for one in request.settings if not (field := field_named(one.name)) or field.effect != "state"]
    return structs.replace(request, settings=tuple(settings))


def _protocols(pair: TurnPair) -> tuple[str, str]:
    return request_adapter(pair.before.call).name, request_adapter(pair.after.call).name


@capture_cache(maxsize=1024)  # the diff returns the same object for the same settings
def _setting_changes(settings: Diff[Setting], equivalence: Masked) -> list[Change]:
    changes = []
    for row in settings.rows:
        for change in (*row.changes, *row.equivalences):
            was, now = (side.value if side else None for side in (change.source, change.target))
            if change.reason is Same.MASKED and (change.name, change.keys) in _NEVER_MASKED:
                changes.append(replace(change, reason=Reason.SAME_MODEL if same_model(str(was), str(now)) else None))
            elif change.reason is None:
                # A number that a known field takes, such as a seed, is no timestamp, whatever it looks like.
                is_known_number = field_named(change.name) and not change.keys and type(now) is int
                if is_known_number or not equivalence.same_value(was, now):
                    changes.append(change)
            elif isinstance(change.reason, Reason):
                changes.append(change)
    return changes


@capture_cache(maxsize=1024)  # likewise for tools
def _masked_in_prompt(diff: Diff[Setting] | Diff[Tool]) -> list[Change]:
    """Return the differences that the mask hid in text that the model reads."""
    masked = [change for row in diff.rows for change in row.equivalences if change.reason is Same.MASKED]
    return [replace(one, reason=None) for one in masked if one.topic is Topic.TOOL or one.name in _PROMPT_SETTINGS]


def _tool_diff(pair: TurnPair, comparison: Comparison) -> Diff[Tool]:
    before, after = map(offered_tools, pair.turns)
    return diff_tools(before, after, _protocols(pair), comparison.equivalences.masked)


def _searches_anyway(pair: TurnPair, change: Change) -> bool:
    """Where a protocol has no hosted tools, OpenAI's search models search the web with no option given."""
    if change.name != "web_search" or (change.source and change.target):
        return False
    call = (pair.after if change.source else pair.before).call
    return "search" in (call.model or "") and not request_adapter(call).has(Feature.HOSTED_TOOLS)


def _system_prompt_changes(pair: TurnPair, comparison: Comparison) -> list[Change]:
    """The text of all system messages counts as one, however it is divided among them."""
    if pair.before.has_system_of(pair.after):
        return []
    before, after = pair.before.system, pair.after.system
    changes = [change for change in _system_diff(before, after, comparison.equivalences.masked) if not _is_text(change)]
    was, now = text_of(before), text_of(after)
    if was == now:
        return changes
    kind = ChangeKind.between(was or None, now or None)
    change = Change(Topic.ITEM, kind, _system_prompt(pair.before), _system_prompt(pair.after), name="text")
    if not comparison.texts.same(pair.before, was, pair.after, now):
        changes.append(change)
    return [*changes, *_time_changes(change, pair, comparison)]


def _time_changes(change: Change, pair: TurnPair, comparison: Comparison) -> Iterator[Change]:
    """Yield a change for each fixed date or time that differs in a text, and list the others as ignored."""
    texts, (source, target) = comparison.texts, change.locations
    one, another = str(source.value), str(target.value)
    if list(texts.mask.times(one).values()) == list(texts.mask.times(another).values()):
        return
    before = texts.mask.times(texts.without_quotes(pair.before, one))
    after = texts.mask.times(texts.without_quotes(pair.after, another))
    if len(before) == len(after) and texts.same(pair.before, one, pair.after, another):
        after = dict(zip(before, after.values(), strict=True))  # white space or a quote may alter a slot's lead
    for slot, was in before.items():
        if (now := after.get(slot, was)) == was or texts.is_answer(pair.after, now):
            continue
        old, new = source._replace(value=f"{slot.lead} {was}"), target._replace(value=f"{slot.lead} {now}")
        edit = replace(change, source=old, target=new)
        # Whatever differs in a baseline varies by itself, and has to reach `Variation`.
        if not comparison.variation and (excuse := comparison.times.excuse(slot, was, now, pair.turns)):
            comparison.hidden.setdefault(
                HiddenChange(pair, rule_for(edit), Message("a date or time differs, but {}", excuse)), edit
            )
        else:
            yield edit


def _list_other_ids(change: Change, pair: TurnPair, comparison: Comparison) -> None:
    """List a different id as ignored. The wire does not show whether each run makes its own vector store, say."""
    was, now = (comparison.texts.mask.ids(str(side.value)) for side in change.locations)
    if was != now:
        reason = Message("an id differs in {}, but each run may have its own", _general_path(change))
        comparison.hidden.setdefault(HiddenChange(pair, rule_for(change), reason), change)


@capture_cache(maxsize=256)
def _system_diff(before: tuple[Item, ...], after: tuple[Item, ...], equivalence: Masked) -> list[Change]:
    return diff_items(before, after, equivalence).changes


def _system_prompt(turn: Turn) -> Location:
    return _joined(turn.system) if text_of(turn.system) else Location(request_adapter(turn.call).paths.system)


def _history_changes(pair: TurnPair, comparison: Comparison) -> list[Change]:
    ends = histories(pair, comparison)
    if _are_identical(ends.before, ends.after):
        return []
    before = without_variation(ends.before, pair.before, pair, comparison)
    after = without_variation(ends.after, pair.after, pair, comparison)
    rows = diff_items(before, after, history_equivalence(pair, comparison)).rows
    changes = [change for row in rows if row.changes for change in _row_changes(row, pair, comparison)]
    for row in rows:
        if _is_own_edited_message(row, pair, comparison):
            change = Change(Topic.ITEM, ChangeKind.CHANGED, _joined(row.sources), _joined(row.targets), name="text")
            changes += _time_changes(change, pair, comparison)
    # A message that mostly quotes an earlier answer has too little in common with its counterpart to be aligned.
    unaligned = dict.fromkeys(change for change in changes if _is_text(change) and len(change.locations) == 1)
    removed, added = items_of(change.source for change in unaligned), items_of(change.target for change in unaligned)
    same_roles = {item.role for item in removed} == {item.role for item in added}
    if unaligned and same_roles and _same_text(removed, added, pair, comparison):
        return [change for change in changes if change not in unaligned]
    return changes


def _is_own_edited_message(row: Row[Item], pair: TurnPair, comparison: Comparison) -> bool:
    """Return whether a row holds a message that the app wrote, with another text on each side."""
    if not (row.sources and row.targets and (row.changes or row.equivalences)):
        return False
    if row.sources[0].kind != "message" or text_of(row.sources) == text_of(row.targets):
        return False
    return not (comparison.model_output.wrote(row.sources[0]) or _is_edited_answer(row, pair, comparison))


def _scripted_output_changes(pair: TurnPair, comparison: Comparison) -> list[Change]:
    """Reasoning and hosted tool calls are the model's own in a history, unless the app opens a conversation with them.

    Between two protocols they are not compared, since no two have the same kinds.
    """
    if pair.before.parent or pair.after.parent or pair.before.call.protocol != pair.after.call.protocol:
        return []
    before, after = ([item for item in turn.sent if item.kind in ("hosted", "reasoning")] for turn in pair.turns)
    if before == after or any(map(comparison.model_output.wrote, (*pair.before.sent, *pair.after.sent))):
        return []
    return diff_items(before, after, comparison.equivalences.masked).changes


def _changes_outside_body(pair: TurnPair) -> Iterator[Change]:
    """Yield the changes in the headers that turn features on, and in the deployment that the URL names."""
    calls = pair.before.call, pair.after.call
    if calls[0].protocol == calls[1].protocol:
        for name in _FEATURE_HEADERS:
            was, now = (sorted(re.findall(r"[^,\s]+", header(call.request_headers, name) or "")) for call in calls)
            if was != now:
                sides = [Location(f"{HEADER}{name}", values or None) for values in (was, now)]
                kind = ChangeKind.between(sides[0].value, sides[1].value)
                yield Change(Topic.SETTING, kind, sides[0], sides[1], name=f"{HEADER}{name}")
    one, another = (deployment(call.url) for call in calls)
    if one and another and one != another and calls[0].value("model") == calls[1].value("model"):
        yield Change(Topic.SETTING, ChangeKind.CHANGED, Location("url", one), Location("url", another), name="model")


def _are_identical(before: Sequence[Item], after: Sequence[Item]) -> bool:
    """Return whether only their paths, call ids and each protocol's type names differ.

    Most pairs end here, which saves masking and aligning their texts.
    """
    if before == after:
        return True
    if len(before) != len(after) or any(item.kind == "tool_call" for item in before):
        return False  # the diff checks that each result has the id of the right call
    return list(map(_without_form, before)) == list(map(_without_form, after))


def _without_form(item: Item) -> Item:
    if item.kind not in ("message", "tool_result") or any(part.kind != "text" for part in item.parts):
        return item
    parts = tuple([structs.replace(part, path="", wire_type=None) for part in item.parts])
    role = item.role if item.kind == "message" else None
    return structs.replace(item, path="", wire_type=None, role=role, call_id=None, parts=parts)


def result_changes(before: Item, after: Item, pair: TurnPair, comparison: Comparison) -> list[Change]:
    """Return the changes between two results of the model's tool calls. Their files are compared with the history."""
    if _are_identical([before], [after]):
        return []
    changes = _row_changes(diff_item(before, after, comparison.equivalences.masked), pair, comparison)
    return [one for one in changes if not _is_attachment(one)]


def _row_changes(row: Row[Item], pair: TurnPair, comparison: Comparison) -> Iterator[Change]:
    """Yield a row's changes, with all those in the text of a message as one."""
    if not (row.sources and row.targets):
        yield from row.changes
        return
    if _is_edited_answer(row, pair, comparison):
        return
    in_text = [change for change in row.changes if _is_text(change) and change.reason not in _MOVES]
    yield from (change for change in row.changes if change not in in_text)
    if in_text and not _same_text(row.sources, row.targets, pair, comparison):
        yield Change(Topic.ITEM, ChangeKind.CHANGED, _joined(row.sources), _joined(row.targets), name=in_text[0].name)


def _same_text(before: Sequence[Item], after: Sequence[Item], pair: TurnPair, comparison: Comparison) -> bool:
    """A system prompt that moved into the message is reported as a change of the system prompt."""
    was, now = text_of(before), text_of(after)
    with_system = text_of(pair.before.system) + was, text_of(pair.after.system) + now
    return any(
        comparison.texts.same(pair.before, one, pair.after, another) for one, another in ((was, now), with_system)
    )


def _is_edited_answer(row: Row[Item], pair: TurnPair, comparison: Comparison) -> bool:
    """An app that edits answers before it replays them, as by clipping, sends the model's words in another form."""
    is_answer = all(item.role == "assistant" for item in (*row.sources, *row.targets))
    return (
        is_answer
        and bool(pair.before.parent and pair.after.parent)
        and not comparison.model_output.wrote(row.sources[0])
    )


def items_of(locations: Iterable[Location | None]) -> list[Item]:
    """Return the items that the locations are in, each once."""
    return list({id(place.item): place.item for place in locations if place and place.item}.values())


def _joined(items: Sequence[Item]) -> Location:
    return Location(items[0].path, text_of(items), item=items[0])


def _is_text(change: Change) -> bool:
    return not change.keys and change.name in ("text", "refusal", "result")


def _is_attachment(change: Change) -> bool:
    """A message's part of an unknown type, such as a video, counts as one."""
    in_message = any(place.part and place.item and place.item.kind == "message" for place in change.locations)
    return change.name in ATTACHMENTS or (change.name == "other" and in_message)
