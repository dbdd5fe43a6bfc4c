"""A turn's context, answer, settings and tools as rows, with what an earlier turn showed folded away.

The diff lines the sides up and says what differs. This module only chooses what to fold, and in what order to draw.

History grows with every turn, so it is aligned and written once. A turn's rows of history go into a linked list. The
next turn refers to that list, and aligns only the items that it does not cover.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, takewhile
from typing import Any, NamedTuple, Self

from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Row
from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.findings.formatting import joined
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.report.differences import (
    ShownCall,
    change_field,
    change_reason,
    default_values,
    diff_calls,
)
from tapdiff.analysis.report.escaping import clipped
from tapdiff.analysis.report.html import blocks
from tapdiff.analysis.report.html.interning import InternTable, PageTexts, clip, ranges
from tapdiff.analysis.report.html.turns import PageTurn
from tapdiff.analysis.report.html.view import AlignmentView, BlockView, Ranges, RowView, SectionView
from tapdiff.tap.model import Item, Request, Setting, Tool

_LEAST_SHARED = 0.25  # of the shorter text; below it, marking the words is only noise
_MOST_NOTES = 4
_NOTE_LENGTH = 80

type _ShownCalls = Sequence[ShownCall | None]  # one for each side


class _Aligned[Thing](NamedTuple):
    """A row of the diff, or a thing that has no other side to be compared with."""

    sides: tuple[tuple[Thing, ...], ...]
    changes: tuple[Change, ...] = ()


class _AlignedCalls(NamedTuple):
    settings: list[_Aligned[Setting]]
    tools: list[_Aligned[Tool]]
    context: list[_Aligned[Item]]
    answer: list[_Aligned[Item]]


@dataclass(slots=True)
class _ItemRow:
    aligned: _Aligned[Item]
    is_new: bool
    rebuilt: tuple[bool, ...]  # for each side, whether the server supplied it
    tool_calls: tuple[Item | None, ...] = ()  # for each side, the call that a result answers
    is_history: bool = False

    @property
    def items(self) -> list[Item]:
        return [item for items in self.aligned.sides for item in items]

    @property
    def is_instruction(self) -> bool:
        return all(item.is_instruction for item in self.items)


class _SideContext(NamedTuple):
    """One side's context, in order. `head` and `rest` are yet to be aligned."""

    head: Sequence[Item] = ()  # the system messages that it begins with, which any turn may change
    written: int = 0  # how many items after those are in the list of history
    rest: Sequence[Item] = ()

    @classmethod
    def whole(cls, shown: ShownCall | None) -> Self:
        items = shown.context() if shown else ()
        head = list(takewhile(lambda item: item.is_instruction, items))
        return cls(head, 0, items[len(head) :])


class _Context(NamedTuple):
    sides: Sequence[_SideContext]
    history: int | None = None  # the last link of the list that holds the written items


class _WrittenTurn(NamedTuple):
    alignment: AlignmentView
    context: _Context  # less its history, which is now written
    differences: set[Hashable]  # the contents of its rows that differ


class SectionWriter:
    """Writes the sections of a page's turns, and holds each distinct row once."""

    def __init__(self, texts: PageTexts, turns: Iterable[PageTurn]) -> None:
        """`turns` are all that may be asked for."""
        self.rows = InternTable[RowView]()
        self.histories = InternTable[SectionView]()
        self._texts = texts
        self._turns = set(turns)
        self._written: dict[PageTurn, _WrittenTurn] = {}
        self._in_history: set[Hashable] = set()  # the contents of all items in `histories`

    def alignments(self, turn: PageTurn) -> list[AlignmentView]:
        """Return the turn's last attempts side by side, and then each other call in the place of its side's."""
        unwritten: list[PageTurn] = []
        ancestor: PageTurn | None = turn
        while ancestor in self._turns and ancestor not in self._written:
            unwritten.append(ancestor)
            ancestor = ancestor.parent
        for one in reversed(unwritten):
            self._written[one] = self._write(one, one.shown)
        alignments = [self._written[turn].alignment]
        for side, others in enumerate(turn.others):
            for other in others:
                calls = [other if n == side else shown for n, shown in enumerate(turn.shown)]
                alignments.append(self._write(turn, calls, answer_only=other.call.request is None).alignment)
        return alignments

    def forget(self) -> None:
        """Forget the turns written so far. Call it after rows were dropped, since those turns may refer to them."""
        self._written.clear()

    def _write(self, turn: PageTurn, calls: _ShownCalls, answer_only: bool = False) -> _WrittenTurn:
        context = _Context([_SideContext()] * len(calls)) if answer_only else self._context(turn, calls)
        aligned = _align(turn, calls, context)
        if context.history is not None and any(map(self._may_repeat_history, _with_origins(aligned.context, calls))):
            context = _whole_context(calls)
            aligned = _align(turn, calls, context)
        answer = [_ItemRow(one, True, (False,) * len(calls)) for one in aligned.answer]
        answer_rows = [*map(self._item_row, _results_under_calls(answer)), *self._failure_rows(calls)]
        sections = [SectionView("answer", ranges(answer_rows))]
        if not answer_only:
            context_sections, context = self._context_sections(turn, calls, context, aligned)
            sections = [
                *context_sections,
                *sections,
                SectionView("settings", ranges(self._setting_row(one, calls) for one in aligned.settings)),
                SectionView(
                    "tools", ranges(self._row(one, blocks.tool_block, blocks.tool_text) for one in aligned.tools)
                ),
            ]
        alignment = AlignmentView(
            [shown.call.number if shown else None for shown in calls],
            [shown.final.number if shown else None for shown in calls],
            [section for section in sections if section.rows or section.earlier is not None],
        )
        return _WrittenTurn(alignment, context, _differences(aligned))

    def _context(self, turn: PageTurn, calls: _ShownCalls) -> _Context:
        """Return the turn's context, less the history that the turn before wrote, if both have that in common."""
        parent = turn.parent
        if parent not in self._written or parent.equivalence is not turn.equivalence:
            return _whole_context(calls)
        earlier = self._written[parent].context
        sides = list(map(_continued, earlier.sides, parent.shown, calls))
        if None in sides:
            return _whole_context(calls)
        return _Context([side for side in sides if side is not None], earlier.history)

    def _may_repeat_history(self, row: _ItemRow) -> bool:
        """Return whether a new item with no counterpart could be an old one that was moved or sent twice."""
        unmatched = any(change.kind is not ChangeKind.CHANGED for change in row.aligned.changes)
        return row.is_new and unmatched and not self._in_history.isdisjoint(filter(None, map(canonical, row.items)))

    def _context_sections(
        self, turn: PageTurn, calls: _ShownCalls, context: _Context, aligned: _AlignedCalls
    ) -> tuple[list[SectionView], _Context]:
        """Return the sections, and the context less the history that they added to the list."""
        rows = _with_origins(aligned.context, calls)
        _mark_history(rows, self._shown_differences(turn.parent))
        settled = _settled_history(rows, context)
        in_list = set(map(id, settled))
        system, listed, dialogue = [], [], []
        for row in _results_under_calls(rows):
            if id(row) in in_list:
                listed.append(row)
            elif row.is_instruction and not row.is_history:
                system.append(row)
            else:
                dialogue.append(row)
        same_system = turn.parent is not None and all(
            same_system_prompt(own and own.turn, earlier and earlier.turn)
            for own, earlier in zip(calls, turn.parent.shown, strict=True)
        )
        context = self._write_history(listed, context)
        history = list(takewhile(lambda row: row.is_history, dialogue))
        sections = [
            SectionView("system", self._item_rows(system), folded=same_system),
            SectionView("history", self._item_rows(history), folded=True, earlier=context.history),
        ]
        for is_history, group in groupby(dialogue[len(history) :], lambda row: row.is_history):
            sections.append(SectionView("history" if is_history else "input", self._item_rows(group), is_history))
        return sections, context

    def _write_history(self, rows: list[_ItemRow], context: _Context) -> _Context:
        """Add the rows to the list of history, and return the context without their items."""
        if not rows:
            return context
        self._in_history.update(canonical(item) for row in rows for item in row.items)
        link = SectionView("history", self._item_rows(rows), earlier=context.history)
        counts = [sum(len(row.aligned.sides[n]) for row in rows) for n in range(len(context.sides))]
        sides = [
            _SideContext(side.head, side.written + count, side.rest[count:])
            for side, count in zip(context.sides, counts, strict=True)
        ]
        return _Context(sides, self.histories.add((link.earlier, *link.rows), link))

    def _shown_differences(self, turn: PageTurn | None) -> set[Hashable]:
        if turn in self._written:
            return self._written[turn].differences
        if turn is None or len(turn.finals) < 2:
            return set()
        return _differences(_align(turn, turn.shown, _whole_context(turn.shown)))

    def _item_rows(self, rows: Iterable[_ItemRow]) -> Ranges:
        return ranges(map(self._item_row, rows))

    def _item_row(self, row: _ItemRow) -> int:
        key = (_key(row.aligned), row.rebuilt, row.tool_calls)
        if (number := self.rows.numbers.get(key)) is not None:
            return number
        sides = zip(row.aligned.sides, row.tool_calls, row.rebuilt, strict=True)
        drawn = [
            blocks.item_block(items, call, rebuilt, self._texts) if items else None for items, call, rebuilt in sides
        ]
        return self.rows.add(key, self._view(drawn, row.aligned.changes, map(blocks.items_text, row.aligned.sides)))

    def _setting_row(self, aligned: _Aligned[Setting], calls: _ShownCalls) -> int:
        if any(aligned.sides):
            return self._row(aligned, blocks.setting_block, blocks.setting_text)
        change = aligned.changes[0]  # both sides omit it, and their defaults differ
        paths = tuple(location.path for location in change.locations)
        defaults = default_values(change, [shown.call for shown in calls if shown])
        drawn = [blocks.omitted_setting_block(change.name, *side) for side in zip(paths, defaults, strict=True)]
        return self.rows.add((paths, repr(defaults)), self._view([*drawn], aligned.changes, ()))

    def _row[Thing](
        self, aligned: _Aligned[Thing], block: Callable[[Thing, PageTexts], BlockView], text: Callable[[Thing], str]
    ) -> int:
        """Return the number of the row for a setting or a tool."""
        key = _key(aligned)
        if (number := self.rows.numbers.get(key)) is not None:
            return number
        drawn = [block(things[0], self._texts) if things else None for things in aligned.sides]
        return self.rows.add(key, self._view(drawn, aligned.changes, (text(things[0]) for things in aligned.sides)))

    def _failure_rows(self, calls: _ShownCalls) -> list[int]:
        finals = tuple(shown.final if shown else None for shown in calls)
        drawn = [blocks.failure_block(call, self._texts) if call else None for call in finals]
        if not any(drawn):
            return []
        return [self.rows.add(finals, RowView(drawn, differs=all(finals) and drawn[0] != drawn[-1]))]

    def _view(self, drawn: list[BlockView | None], changes: Sequence[Change], side_texts: Iterable[str]) -> RowView:
        """Return a row. `side_texts` is read only where there are words to mark."""
        row = RowView(drawn, differs=bool(changes), notes=_notes(changes, self._texts.content))
        if changes and all(drawn) and self._texts.content:
            row.diff = _marked_words(*map(clip, side_texts))
        return row


def _whole_context(calls: _ShownCalls) -> _Context:
    return _Context([_SideContext.whole(shown) for shown in calls])


def _continued(earlier: _SideContext, parent: ShownCall | None, shown: ShownCall | None) -> _SideContext | None:
    """Return a side's context less what its parent has written, or None if it does not hold those items."""
    if not earlier.written:
        return _SideContext.whole(shown)
    if not (parent and parent.turn and shown and shown.turn) or shown.turn.chained != parent.turn.chained:
        return None
    turn, before = shown.turn, parent.turn
    if turn.chained:
        if turn.parent is not before:
            return None
        lead = 1 if turn.sent and turn.sent[0].outside_history else 0
        head = [*turn.sent[:lead], *(item for item in earlier.head if not item.outside_history)]
        kept = [item for item in (*earlier.rest, *before.output) if not item.outside_history]
        return _SideContext(head, earlier.written, [*kept, *turn.added, *turn.sent[lead:]])
    start, end = len(earlier.head), len(earlier.head) + earlier.written
    if turn.sent[start:end] != before.sent[start:end]:
        return None
    return _SideContext(turn.sent[:start], earlier.written, turn.sent[end:])


def _settled_history(rows: list[_ItemRow], context: _Context) -> list[_ItemRow]:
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


def _align(turn: PageTurn, calls: _ShownCalls, context: _Context) -> _AlignedCalls:
    items = [[*side.head, *side.rest] for side in context.sides]
    present = [shown for shown in calls if shown]
    diff = diff_calls(present[0], present[1], turn.equivalence, items) if len(present) > 1 else None
    answers = [shown.final.response.items if shown else () for shown in calls]
    answer = _from_diff(diff.answer) if diff else _unaligned(answers)
    if diff and all(shown.call.request for shown in present):
        return _AlignedCalls(_from_diff(diff.settings), _from_diff(diff.tools), _from_diff(diff.context), answer)
    requests = [(shown.call.request if shown else None) or Request() for shown in calls]
    return _AlignedCalls(
        _unaligned([request.settings for request in requests]),
        _unaligned([request.tools for request in requests]),
        _unaligned(items),
        answer,
    )


def _differences(aligned: _AlignedCalls) -> set[Hashable]:
    return {_contents(row.sides) for row in (*aligned.context, *aligned.answer) if row.changes}


def _from_diff[Thing](rows: Iterable[Row[Thing]]) -> list[_Aligned[Thing]]:
    return [_Aligned((row.sources, row.targets), row.changes) for row in rows]


def _unaligned[Thing](sides: Sequence[Sequence[Thing]]) -> list[_Aligned[Thing]]:
    rows: list[_Aligned[Thing]] = []
    for side, things in enumerate(sides):
        left, right = ((),) * side, ((),) * (len(sides) - side - 1)
        rows += [_Aligned((*left, (thing,), *right)) for thing in things]
    return rows


def _with_origins(context: list[_Aligned[Item]], calls: _ShownCalls) -> list[_ItemRow]:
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
        rows.append(_ItemRow(aligned, is_new, tuple(rebuilt)))
    return rows[::-1]


def _results_under_calls(rows: list[_ItemRow]) -> list[_ItemRow]:
    """Give each result its call. Where both are new or both are old, the result also moves up under the call."""
    groups: list[list[_ItemRow]] = []
    group_of_call: dict[tuple[int, str], list[_ItemRow]] = {}  # by side and call id; a group starts with the call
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


def _mark_history(rows: list[_ItemRow], shown_differences: set[Hashable]) -> None:
    """Set `is_history`. A system message counts only in the middle of the old dialogue: others are the prompt."""
    old = [n for n, row in enumerate(rows) if not (row.is_new or row.is_instruction)]
    for n, row in enumerate(rows):
        is_prompt = row.is_instruction and not (old and old[0] < n < old[-1])
        row.is_history = not is_prompt and _is_history(row, shown_differences)


def _is_history(row: _ItemRow, shown_differences: set[Hashable]) -> bool:
    """Return whether a row is old, and either the same on both sides or different as the turn before showed."""
    changes = row.aligned.changes
    if row.is_new or not changes:
        return not row.is_new
    return _contents(row.aligned.sides) in shown_differences or all(change.name == "reasoning" for change in changes)


@lru_cache(maxsize=1 << 14)
def _contents(sides: tuple[tuple[Item, ...], ...]) -> Hashable:
    """Return a key by which a row is recognised in the next turn, where its items have other paths."""
    return tuple([tuple([canonical(item) or item.wire_type for item in items]) for items in sides])


def _key(aligned: _Aligned[Any]) -> Hashable:
    return aligned.sides, tuple([(change.reason, change.keys) for change in aligned.changes])


def _notes(changes: Sequence[Change], content: bool) -> list[str]:
    """Return the field and the reason of each change. A field's name, as in `metadata`, may be content."""
    notes = [joined(": ", [change_field(one) if content else "", change_reason(one)]) for one in changes]
    distinct = [clipped(note, _NOTE_LENGTH) for note in dict.fromkeys(notes) if note]
    more = len(distinct) - _MOST_NOTES
    return [*distinct[:_MOST_NOTES], Message("and {:,} more", more)] if more > 0 else distinct


def _marked_words(before: str = "", after: str = "") -> list[tuple[str, int]]:
    if before == after:
        return []
    pieces = word_diff(before, after)
    shared = sum(len(text) for change, text in pieces if change == "same")
    if shared < _LEAST_SHARED * min(len(before), len(after)):
        return []
    return [(change, len(text)) for change, text in pieces]
