"""Which items of a turn's context are new, and which an earlier turn has shown."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, Self

from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.report.differences import (
    ShownCall,
)
from tapdiff.analysis.report.html.alignment import (
    Aligned,
    ShownCalls,
    contents_of,
)
from tapdiff.tap.model import Item


@dataclass(slots=True)
class ItemRow:
    aligned: Aligned[Item]
    is_new: bool
    rebuilt: tuple[bool, ...]  # for each side, whether the server supplied it
    tool_calls: tuple[Item | None, ...] = ()  # for each side, the call that a result answers
    is_history: bool = False
    is_instruction: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_instruction = all(item.is_instruction for item in self.items)

    @property
    def items(self) -> list[Item]:
        return [item for items in self.aligned.sides for item in items]


class SideContext(NamedTuple):
    """One side's context, in order. `head` and `rest` are yet to be aligned."""

    head: Sequence[Item] = ()  # the system messages that it begins with, which any turn may change
    written: int = 0  # how many items after those are in the list of history
    rest: Sequence[Item] = ()

    @classmethod
    def whole(cls, shown: ShownCall | None) -> Self:
        items = shown.context() if shown else ()
        head = list(takewhile(lambda item: item.is_instruction, items))
        return cls(head, 0, items[len(head) :])


class Context(NamedTuple):
    sides: Sequence[SideContext]
    history: int | None = None  # the last link of the list that holds the written items

    @property
    def unwritten(self) -> list[list[Item]]:
        return [[*side.head, *side.rest] for side in self.sides]


def whole_context(calls: ShownCalls) -> Context:
    return Context([SideContext.whole(shown) for shown in calls])


def continued(earlier: SideContext, parent: ShownCall | None, shown: ShownCall | None) -> SideContext | None:
    """Return a side's context less what its parent has written, or None if it does not hold those items."""
    if not earlier.written:
        return SideContext.whole(shown)
    if not (parent and parent.turn and shown and shown.turn) or shown.turn.chained != parent.turn.chained:
        return None
    turn, before = shown.turn, parent.turn
    if turn.chained:
        if turn.parent is not before:
            return None
        lead = 1 if turn.sent and turn.sent[0].outside_history else 0
        head = [*turn.sent[:lead], *(item for item in earlier.head if not item.outside_history)]
        kept = [item for item in (*earlier.rest, *before.output) if not item.outside_history]
        return SideContext(head, earlier.written, [*kept, *turn.added, *turn.sent[lead:]])
    start, end = len(earlier.head), len(earlier.head) + earlier.written
    if turn.sent[start:end] != before.sent[start:end]:
        return None
    return SideContext(turn.sent[:start], earlier.written, turn.sent[end:])


def settled_history(rows: list[ItemRow], context: Context) -> list[ItemRow]:
    """Return the first rows of history, which later turns can show as they are.

    The last answer among them is left out, since the results of its tool calls may be yet to come.
    """
    in_head = {item for side in context.sides for item in side.head}
    settled = list(takewhile(lambda row: row.is_history, [row for row in rows if not in_head.issuperset(row.items)]))
    while settled and not any(map(by_model, settled[-1].items)):
        settled.pop()
    while settled and any(map(by_model, settled[-1].items)):
        settled.pop()
    for n, side in enumerate(context.sides):
        items = [item for row in settled for item in row.aligned.sides[n]]
        if Counter(items) != Counter(side.rest[: len(items)]):
            return []
    return settled


def with_origins(context: list[Aligned[Item]], calls: ShownCalls) -> list[ItemRow]:
    """Return the rows, each marked as new or old and as sent or rebuilt.

    A chain can hold equal items many times. Those that are new, or were sent, are the last of their kind.
    """
    new = [Counter(new_items(shown) if shown else ()) for shown in calls]
    sent = [Counter(shown.turn.sent) if shown and shown.turn and shown.turn.chained else None for shown in calls]
    rows = []
    for aligned in reversed(context):
        is_new, rebuilt = False, []
        for items, new_here, sent_here in zip(aligned.sides, new, sent, strict=True):
            is_new |= _take(items, new_here)
            rebuilt.append(sent_here is not None and not _take(items, sent_here))
        rows.append(ItemRow(aligned, is_new, tuple(rebuilt)))
    return rows[::-1]


def results_under_calls(rows: list[ItemRow]) -> list[ItemRow]:
    """Give each result its call. Where both are new or both are old, the result also moves up under the call."""
    groups: list[list[ItemRow]] = []
    group_of_call: dict[tuple[int, str], list[ItemRow]] = {}  # by side and call id; a group starts with the call
    for row in rows:
        own_group = group = [row]
        tool_calls: list[Item | None] = [None] * len(row.rebuilt)
        for side, items in enumerate(row.aligned.sides):
            if not (items and (call_id := items[0].call_id)):
                continue
            if items[0].kind == "tool_call":
                group_of_call[side, call_id] = own_group
            elif items[0].kind == "tool_result" and (call_group := group_of_call.get((side, call_id))):
                tool_calls[side] = call_group[0].aligned.sides[side][0]
                group = call_group if call_group[0].is_new == row.is_new else group
        row.tool_calls = tuple(tool_calls)
        if group is own_group:
            groups.append(group)
        else:
            group.append(row)
    return [row for group in groups for row in group]


def _take(items: Sequence[Item], left: Counter[Item]) -> bool:
    """Remove the items from those that are left, and return whether any was there."""
    found = False
    for item in items:
        if left.get(item):
            left[item] -= 1
            found = True
    return found


def new_items(shown: ShownCall) -> Sequence[Item]:
    """Return the items of a call's context that no earlier turn showed."""
    turn = shown.turn
    if turn is None:
        return shown.context()
    if turn.parent is None or turn.chained or turn.extends_parent:
        return turn.new_items
    # An app may rewrite the history that it replays.
    known = set(map(canonical, (*turn.parent.context(), *turn.parent.response.items))) | {None}
    return [*turn.new_items, *(item for item in turn.sent if canonical(item) not in known)]


def same_system_prompt(turn: Turn | None, parent: Turn | None) -> bool:
    own, earlier = (one.system if one else () for one in (turn, parent))
    return len(own) == len(earlier) and list(map(canonical, own)) == list(map(canonical, earlier))


def mark_history(rows: list[ItemRow], shown_differences: set[Hashable]) -> None:
    """Set `is_history`. A system message counts only in the middle of the old dialogue: others are the prompt."""
    old = [n for n, row in enumerate(rows) if not (row.is_new or row.is_instruction)]
    for n, row in enumerate(rows):
        is_prompt = row.is_instruction and not (old and old[0] < n < old[-1])
        row.is_history = not is_prompt and _is_history(row, shown_differences)


def _is_history(row: ItemRow, shown_differences: set[Hashable]) -> bool:
    """Return whether a row is old, and either the same on both sides or different as the turn before showed."""
    changes = row.aligned.changes
    if row.is_new or not changes:
        return not row.is_new
    return contents_of(row.aligned.sides) in shown_differences or all(change.name == "reasoning" for change in changes)
