"""A turn's rows in sections, with what an earlier turn showed folded away.

History grows with every turn, so it is aligned and written once. A turn's rows of history go into a linked list. The
next turn refers to that list, and aligns only the items that it does not cover.
"""

from collections.abc import Hashable, Iterable
from itertools import groupby, takewhile
from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.diff import ChangeKind
from tapdiff.analysis.report.html.alignment import AlignedCalls, ShownCalls, align, differing_contents
from tapdiff.analysis.report.html.history import (
    Context,
    ItemRow,
    SideContext,
    continued,
    mark_history,
    results_under_calls,
    same_system_prompt,
    settled_history,
    whole_context,
    with_origins,
)
from tapdiff.analysis.report.html.interning import InternTable, PageTexts, ranges
from tapdiff.analysis.report.html.rows import RowWriter
from tapdiff.analysis.report.html.turns import PageTurn
from tapdiff.analysis.report.html.view import AlignmentView, SectionView


class _WrittenTurn(NamedTuple):
    alignment: AlignmentView
    context: Context  # less its history, which is now written
    differences: set[Hashable]  # the contents of its rows that differ


class SectionWriter:
    """Writes the sections of a page's turns."""

    def __init__(self, texts: PageTexts, turns: Iterable[PageTurn]) -> None:
        """`turns` are all that may be asked for."""
        self.rows = RowWriter(texts)
        self.histories = InternTable[SectionView]()
        self._turns = set(turns)
        self._written: dict[PageTurn, _WrittenTurn] = {}
        self._last_written: list[PageTurn] = []
        self._in_history: set[Hashable] = set()  # the contents of all items in `histories`

    def alignments(self, turn: PageTurn) -> list[AlignmentView]:
        """Return the turn's last attempts side by side, and then each other call in the place of its side's."""
        self._last_written = []
        ancestor: PageTurn | None = turn
        while ancestor in self._turns and ancestor not in self._written:
            self._last_written.append(ancestor)
            ancestor = ancestor.parent
        for one in reversed(self._last_written):
            self._written[one] = self._write(one, one.shown)
        alignments = [self._written[turn].alignment]
        for side, others in enumerate(turn.others):
            for other in others:
                calls = [other if n == side else shown for n, shown in enumerate(turn.shown)]
                alignments.append(self._write(turn, calls, answer_only=other.call.request is None).alignment)
        return alignments

    def forget_last(self) -> None:
        """Forget the turns that the last `alignments` wrote. Call it after their rows were dropped."""
        for turn in self._last_written:
            del self._written[turn]

    def _write(self, turn: PageTurn, calls: ShownCalls, answer_only: bool = False) -> _WrittenTurn:
        context = Context([SideContext()] * len(calls)) if answer_only else self._context(turn, calls)
        aligned = align(calls, context.unwritten, turn.equivalence)
        if context.history is not None and any(map(self._may_repeat_history, with_origins(aligned.context, calls))):
            context = whole_context(calls)
            aligned = align(calls, context.unwritten, turn.equivalence)
        answer = [ItemRow(one, True, (False,) * len(calls)) for one in aligned.answer]
        answer_rows = [*map(self.rows.item, results_under_calls(answer)), *self.rows.failures(calls)]
        sections = [SectionView("answer", ranges(answer_rows))]
        if not answer_only:
            context_sections, context = self._context_sections(turn, calls, context, aligned)
            sections = [
                *context_sections,
                *sections,
                SectionView("settings", ranges(self.rows.setting(one, calls) for one in aligned.settings)),
                SectionView("tools", ranges(map(self.rows.tool, aligned.tools))),
            ]
        alignment = AlignmentView(
            [shown.call.number if shown else None for shown in calls],
            [shown.final.number if shown else None for shown in calls],
            [section for section in sections if section.rows or section.earlier is not None],
        )
        return _WrittenTurn(alignment, context, differing_contents(aligned))

    def _context(self, turn: PageTurn, calls: ShownCalls) -> Context:
        """Return the turn's context, less the history that the turn before wrote, if both have that in common."""
        parent = turn.parent
        if parent not in self._written or parent.equivalence is not turn.equivalence:
            return whole_context(calls)
        earlier = self._written[parent].context
        sides = list(map(continued, earlier.sides, parent.shown, calls))
        if None in sides:
            return whole_context(calls)
        return Context([side for side in sides if side is not None], earlier.history)

    def _may_repeat_history(self, row: ItemRow) -> bool:
        """Return whether a new item with no counterpart could be an old one that was moved or sent twice."""
        unmatched = any(change.kind is not ChangeKind.CHANGED for change in row.aligned.changes)
        return row.is_new and unmatched and not self._in_history.isdisjoint(filter(None, map(canonical, row.items)))

    def _context_sections(
        self, turn: PageTurn, calls: ShownCalls, context: Context, aligned: AlignedCalls
    ) -> tuple[list[SectionView], Context]:
        """Return the sections, and the context less the history that they added to the list."""
        rows = with_origins(aligned.context, calls)
        mark_history(rows, self._shown_differences(turn.parent))
        settled = settled_history(rows, context)
        in_list = set(map(id, settled))
        system, listed, dialogue = [], [], []
        for row in results_under_calls(rows):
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
            SectionView("system", self.rows.items(system), folded=same_system),
            SectionView("history", self.rows.items(history), folded=True, earlier=context.history),
        ]
        for is_history, group in groupby(dialogue[len(history) :], lambda row: row.is_history):
            sections.append(SectionView("history" if is_history else "input", self.rows.items(group), is_history))
        return sections, context

    def _write_history(self, rows: list[ItemRow], context: Context) -> Context:
        """Add the rows to the list of history, and return the context without their items."""
        if not rows:
            return context
        self._in_history.update(canonical(item) for row in rows for item in row.items)
        link = SectionView("history", self.rows.items(rows), earlier=context.history)
        counts = [sum(len(row.aligned.sides[n]) for row in rows) for n in range(len(context.sides))]
        sides = [
            SideContext(side.head, side.written + count, side.rest[count:])
            for side, count in zip(context.sides, counts, strict=True)
        ]
        return Context(sides, self.histories.add((link.earlier, *link.rows), link))

    def _shown_differences(self, turn: PageTurn | None) -> set[Hashable]:
        if turn in self._written:
            return self._written[turn].differences
        if turn is None or len(turn.finals) < 2:
            return set()
        return differing_contents(align(turn.shown, whole_context(turn.shown).unwritten, turn.equivalence))
