"""States a change in a request as a `Difference`, without what varies from run to run or from test to test."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tapdiff.analysis.compare.changes import whole_value
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.text_edits import TextEdits, text_edits
from tapdiff.analysis.compare.times import reads_as_timestamp
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason, Topic
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.difference import ANY_VALUE_LOST, Difference, diff_line, spelled, value_lines
from tapdiff.tap.protocols.fields import field_holding

# The two values of such a change do not say where the item went.
_MOVES = (Reason.REORDERED, Reason.SYSTEM_MOVED, Reason.SYSTEM_HOISTED, Reason.REASONING_MOVED, Reason.CALL_ID_MISMATCH)


def differences(changes: Iterable[Change], pair: TurnPair, comparison: Comparison) -> tuple[Difference, ...]:
    """Return what a hit about these changes states, or nothing if one of them cannot be stated exactly."""
    stated, seen = [], Counter[tuple[str, tuple[str, ...]]]()
    for change in changes:
        if change.reason in _MOVES:
            return ()
        one = _difference(change, pair, comparison)
        seen[one.field, one.diff] += 1
        if (count := seen[one.field, one.diff]) > 1:  # accepting one added message must not accept two
            one = replace(one, diff=(f"@ occurrence {count}", *one.diff))
        stated.append(one)
    return tuple(stated)


def _difference(change: Change, pair: TurnPair, comparison: Comparison) -> Difference:
    before, after = whole_value(change.source, change), whole_value(change.target, change)
    if change.topic is Topic.SETTING:
        edits = TextEdits(_setting_lines(change, before, after, comparison.texts.mask))
    elif any(side.part and side.part.size for side in change.locations):
        edits = TextEdits(value_lines(before, after))  # a digest of the data, which the mask would take for an id
    else:
        edits = _content_edits(change, before, after, pair, comparison)
    reason = (f"@ {change.reason.name.lower().replace('_', ' ')}",) if change.reason else ()
    is_loss = change.kind is ChangeKind.REMOVED and not change.keys
    return Difference(_field(change), (*reason, *edits.lines), before, after, edits.follows, is_loss)


def _field(change: Change) -> str:
    """Return a name for the field that is the same on every protocol and at every position."""
    inside = path_suffix(change.keys)
    if change.topic is Topic.SETTING:
        return change.name + inside
    if change.topic is Topic.TOOL:
        return f"tools.{change.name}{inside}"
    return " to ".join(dict.fromkeys(_item_name(side, change) for side in change.locations)) + inside


def _item_name(side: Location, change: Change) -> str:
    item = side.item
    if item is None or item.is_instruction:
        name = "system prompt"
    elif item.kind == "message":
        name = f"{item.role or 'user'} message"
    elif item.kind == "tool_call":
        name = f"call of {item.name or item.wire_type}"
    else:
        name = item.kind.replace("_", " ")
    return name if change.name in ("text", "call", "result", item and item.kind) else f"{change.name} in {name}"


def _setting_lines(change: Change, before: Any, after: Any, mask: Mask) -> tuple[str, ...]:
    field = field_holding(change.name)
    if not (field and field.effect == "bookkeeping" and field.sensitive):
        return value_lines(before, after)
    # Such as a user's id: each call has its own, and none of them changes the answer.
    if after is None:
        return (ANY_VALUE_LOST,)
    return _masked_lines(before, after, mask)


def _masked_lines(before: Any, after: Any, mask: Mask) -> tuple[str, ...]:
    sides = (("-", before), ("+", after))
    return tuple(
        diff_line(sign, mask(spelled(value)) if isinstance(value, str | dict | list) else spelled(value))
        for sign, value in sides
        if value is not None
    )


def _content_edits(change: Change, before: Any, after: Any, pair: TurnPair, comparison: Comparison) -> TextEdits:
    mask = comparison.texts.mask

    def without_quotes(turn: Turn, value: Any) -> Any:
        may_quote = isinstance(value, str) and change.topic is Topic.ITEM and before is not None and after is not None
        return comparison.texts.without_quotes(turn, value) if may_quote else value

    old, new = without_quotes(pair.before, before), without_quotes(pair.after, after)
    if isinstance(old, str) and isinstance(new, str) and old and new:
        edits = text_edits(mask(old), mask(new))
    else:
        edits = TextEdits(_masked_lines(old, new, mask))
    if not edits.lines:  # all that differs is what the mask hides, such as a fixed date
        return TextEdits(value_lines(before, after))
    return edits._replace(lines=(*edits.lines, *_new_dates(old, new, mask)))


def _new_dates(before: Any, after: Any, mask: Mask) -> list[str]:
    """Return a line for each fixed date or time that an edit brings in. The mask hides it in the other lines."""
    old, new = (mask.times(value if isinstance(value, str) else spelled(value)) for value in (before, after))
    known = set(old.values())
    return [
        f"+ (the date or time {value})"
        for slot, value in new.items()
        if slot not in old and value not in known and not reads_as_timestamp(slot, value)
    ]
