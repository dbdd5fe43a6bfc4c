"""A turn's context, answer, settings and tools as rows, with what an earlier turn showed folded away.

The diff lines the sides up and says what differs. This module only chooses what to fold, and in what order to draw.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.diff import Change, Row
from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.report.differences import (
    CallDiff,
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
from tapdiff.analysis.report.html.view import AlignmentView, BlockView, RowView, SectionView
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


class SectionWriter:
    """Writes the sections of a page's turns, and holds each distinct row once."""

    def __init__(self, texts: PageTexts) -> None:
        self.rows = InternTable[RowView]()
        self._texts = texts
        self._diffs: dict[PageTurn, CallDiff] = {}

    def alignments(self, turn: PageTurn) -> list[AlignmentView]:
        """Return the turn's last attempts side by side, and then each other call in the place of its side's."""
        alignments = [self._alignment(turn, turn.shown)]
        for side, others in enumerate(turn.others):
            for other in others:
                calls = [other if n == side else shown for n, shown in enumerate(turn.shown)]
                alignments.append(self._alignment(turn, calls, answer_only=other.call.request is None))
        return alignments

    def _alignment(self, turn: PageTurn, calls: _ShownCalls, answer_only: bool = False) -> AlignmentView:
        aligned = _align(calls, self._diff(turn, calls))
        answer = [_ItemRow(one, True, (False,) * len(calls)) for one in aligned.answer]
        answer_rows = [*map(self._item_row, _results_under_calls(answer)), *self._failure_rows(calls)]
        sections = [SectionView("answer", ranges(answer_rows))]
        if not answer_only:
            sections = [
                *self._context_sections(turn, calls, aligned.context),
                *sections,
                SectionView("settings", ranges(self._setting_row(one, calls) for one in aligned.settings)),
                SectionView(
                    "tools", ranges(self._row(one, blocks.tool_block, blocks.tool_text) for one in aligned.tools)
                ),
            ]
        return AlignmentView(
            [shown.call.number if shown else None for shown in calls],
            [shown.final.number if shown else None for shown in calls],
            [section for section in sections if section.rows],
        )

    def _context_sections(
        self, turn: PageTurn, calls: _ShownCalls, context: list[_Aligned[Item]]
    ) -> Iterator[SectionView]:
        system, dialogue = [], []
        for row in _results_under_calls(_with_origins(context, calls)):
            if all(item.is_instruction for items in row.aligned.sides for item in items):
                system.append(row)
            else:
                dialogue.append(row)
        same_system = turn.parent is not None and _system_prompts(calls) == _system_prompts(turn.parent.shown)
        yield SectionView("system", ranges(map(self._item_row, system)), folded=same_system)
        shown_differences = self._shown_differences(turn.parent)
        for is_history, rows in groupby(dialogue, lambda row: _is_history(row, shown_differences)):
            yield SectionView(
                "history" if is_history else "input", ranges(map(self._item_row, rows)), folded=is_history
            )

    def _diff(self, turn: PageTurn, calls: _ShownCalls) -> CallDiff | None:
        present = [shown for shown in calls if shown]
        if len(present) < 2:
            return None
        if calls is not turn.shown:
            return diff_calls(present[0], present[1], turn.equivalence)
        if turn not in self._diffs:
            parent = turn.parent
            earlier = self._diffs.get(parent) if parent and parent.equivalence is turn.equivalence else None
            self._diffs[turn] = diff_calls(present[0], present[1], turn.equivalence, earlier)
        return self._diffs[turn]

    def _shown_differences(self, turn: PageTurn | None) -> set[Hashable]:
        diff = self._diff(turn, turn.shown) if turn else None
        rows = (*diff.context, *diff.answer) if diff else ()
        return {_contents((row.sources, row.targets)) for row in rows if row.changes}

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


def _align(calls: _ShownCalls, diff: CallDiff | None) -> _AlignedCalls:
    answer = _from_diff(diff.answer) if diff else _unaligned(calls, lambda shown: shown.final.response.items)
    if diff and all(shown and shown.call.request for shown in calls):
        return _AlignedCalls(_from_diff(diff.settings), _from_diff(diff.tools), _from_diff(diff.context), answer)
    return _AlignedCalls(
        _unaligned(calls, lambda shown: (shown.call.request or Request()).settings),
        _unaligned(calls, lambda shown: (shown.call.request or Request()).tools),
        _unaligned(calls, ShownCall.context),
        answer,
    )


def _from_diff[Thing](rows: Iterable[Row[Thing]]) -> list[_Aligned[Thing]]:
    return [_Aligned((row.sources, row.targets), row.changes) for row in rows]


def _unaligned[Thing](calls: _ShownCalls, things_of: Callable[[ShownCall], Sequence[Thing]]) -> list[_Aligned[Thing]]:
    rows: list[_Aligned[Thing]] = []
    for side, shown in enumerate(calls):
        left, right = ((),) * side, ((),) * (len(calls) - side - 1)
        rows += [_Aligned((*left, (thing,), *right)) for thing in things_of(shown)] if shown else []
    return rows


def _with_origins(context: list[_Aligned[Item]], calls: _ShownCalls) -> list[_ItemRow]:
    """Return the rows, each marked as new or old and as sent or rebuilt.

    A chain can hold equal items many times. Those that are new, or were sent, are the last of their kind.
    """
    new = [Counter(_new_items(shown) if shown else ()) for shown in calls]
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


def _new_items(shown: ShownCall) -> Sequence[Item]:
    turn = shown.turn
    if turn is None:
        return shown.context()
    if turn.parent is None or turn.chained or turn.extends_parent:
        return turn.new_items
    # An app may rewrite the history that it replays.
    known = set(map(canonical, (*turn.parent.context(), *turn.parent.response.items))) | {None}
    return [*turn.new_items, *(item for item in turn.sent if canonical(item) not in known)]


def _system_prompts(calls: _ShownCalls) -> list[object]:
    return [shown and shown.turn and list(map(canonical, shown.turn.system)) for shown in calls]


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
    notes = [": ".join(filter(None, [change_field(one) if content else "", change_reason(one)])) for one in changes]
    distinct = [clipped(note, _NOTE_LENGTH) for note in dict.fromkeys(notes) if note]
    more = len(distinct) - _MOST_NOTES
    return [*distinct[:_MOST_NOTES], f"and {more:,} more"] if more > 0 else distinct


def _marked_words(before: str = "", after: str = "") -> list[tuple[str, int]]:
    if before == after:
        return []
    pieces = word_diff(before, after)
    shared = sum(len(text) for change, text in pieces if change == "same")
    if shared < _LEAST_SHARED * min(len(before), len(after)):
        return []
    return [(change, len(text)) for change, text in pieces]
