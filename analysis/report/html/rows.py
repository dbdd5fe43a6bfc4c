"""Aligned items, settings and tools as the page's rows: a block for each side, with notes and marked words."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tapdiff.analysis.diff import Change
from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.findings.formatting import clipped, joined
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.report.differences import (
    change_field,
    change_reason,
    default_values,
)
from tapdiff.analysis.report.html import blocks
from tapdiff.analysis.report.html.alignment import Aligned, ShownCalls
from tapdiff.analysis.report.html.history import ItemRow
from tapdiff.analysis.report.html.interning import InternTable, PageTexts, clip, ranges
from tapdiff.analysis.report.html.view import BlockView, Ranges, RowView
from tapdiff.tap.model import Setting, Tool

_LEAST_SHARED = 0.25  # of the shorter text; below it, marking the words is only noise
_MOST_NOTES = 4
_NOTE_LENGTH = 80


class RowWriter:
    """Holds each distinct row once. Its methods return the numbers of rows in `table`."""

    def __init__(self, texts: PageTexts) -> None:
        self.table = InternTable[RowView]()
        self._texts = texts

    def items(self, rows: Iterable[ItemRow]) -> Ranges:
        return ranges(map(self.item, rows))

    def item(self, row: ItemRow) -> int:
        key = (_key(row.aligned), row.rebuilt, row.tool_calls)
        if (number := self.table.numbers.get(key)) is not None:
            return number
        sides = zip(row.aligned.sides, row.tool_calls, row.rebuilt, strict=True)
        drawn = [
            blocks.item_block(items, call, rebuilt, self._texts) if items else None for items, call, rebuilt in sides
        ]
        return self.table.add(key, self._view(drawn, row.aligned.changes, map(blocks.items_text, row.aligned.sides)))

    def setting(self, aligned: Aligned[Setting], calls: ShownCalls) -> int:
        if any(aligned.sides):
            return self._row(aligned, blocks.setting_block, blocks.setting_text)
        change = aligned.changes[0]  # both sides omit it, and their defaults differ
        paths = tuple(location.path for location in change.locations)
        defaults = default_values(change, [shown.call for shown in calls if shown])
        drawn = [blocks.omitted_setting_block(change.name, *side) for side in zip(paths, defaults, strict=True)]
        return self.table.add((paths, repr(defaults)), self._view([*drawn], aligned.changes, ()))

    def tool(self, aligned: Aligned[Tool]) -> int:
        return self._row(aligned, blocks.tool_block, blocks.tool_text)

    def _row[Thing](
        self, aligned: Aligned[Thing], block: Callable[[Thing, PageTexts], BlockView], text: Callable[[Thing], str]
    ) -> int:
        """Return the number of the row for a setting or a tool."""
        key = _key(aligned)
        if (number := self.table.numbers.get(key)) is not None:
            return number
        drawn = [block(things[0], self._texts) if things else None for things in aligned.sides]
        return self.table.add(key, self._view(drawn, aligned.changes, (text(things[0]) for things in aligned.sides)))

    def failures(self, calls: ShownCalls) -> list[int]:
        finals = tuple(shown.final if shown else None for shown in calls)
        drawn = [blocks.failure_block(call, self._texts) if call else None for call in finals]
        if not any(drawn):
            return []
        return [self.table.add(finals, RowView(drawn, differs=all(finals) and drawn[0] != drawn[-1]))]

    def _view(self, drawn: list[BlockView | None], changes: Sequence[Change], side_texts: Iterable[str]) -> RowView:
        """Return a row. `side_texts` is read only where there are words to mark."""
        row = RowView(drawn, differs=bool(changes), notes=_notes(changes, self._texts.content))
        if changes and all(drawn) and self._texts.content:
            row.diff = _marked_words(*map(clip, side_texts))
        return row


def _key(aligned: Aligned[Any]) -> Hashable:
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
