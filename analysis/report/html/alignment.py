"""The settings, tools, context and answer of one call, or of two calls as the diff lines them up."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.diff import Change, Equivalence, Row
from tapdiff.analysis.report.differences import (
    ShownCall,
    diff_calls,
)
from tapdiff.tap.model import Item, Request, Setting, Tool

type ShownCalls = Sequence[ShownCall | None]  # one for each side


class Aligned[Thing](NamedTuple):
    """A row of the diff, or a thing that has no other side to be compared with."""

    sides: tuple[tuple[Thing, ...], ...]
    changes: tuple[Change, ...] = ()


class AlignedCalls(NamedTuple):
    settings: list[Aligned[Setting]]
    tools: list[Aligned[Tool]]
    context: list[Aligned[Item]]
    answer: list[Aligned[Item]]


def align(calls: ShownCalls, items: Sequence[Sequence[Item]], equivalence: Equivalence) -> AlignedCalls:
    """Return the calls' rows. `items` is the part of each side's context to align."""
    present = [shown for shown in calls if shown]
    diff = diff_calls(present[0], present[1], equivalence, items) if len(present) > 1 else None
    answers = [shown.final.response.items if shown else () for shown in calls]
    answer = _from_diff(diff.answer) if diff else _unaligned(answers)
    if diff and all(shown.call.request for shown in present):
        return AlignedCalls(_from_diff(diff.settings), _from_diff(diff.tools), _from_diff(diff.context), answer)
    requests = [(shown.call.request if shown else None) or Request() for shown in calls]
    return AlignedCalls(
        _unaligned([request.settings for request in requests]),
        _unaligned([request.tools for request in requests]),
        _unaligned(items),
        answer,
    )


def differing_contents(aligned: AlignedCalls) -> set[Hashable]:
    return {contents_of(row.sides) for row in (*aligned.context, *aligned.answer) if row.changes}


@lru_cache(maxsize=1 << 14)
def contents_of(sides: tuple[tuple[Item, ...], ...]) -> Hashable:
    """Return a key by which a row is recognised in the next turn, where its items have other paths."""
    return tuple([tuple([canonical(item) or item.wire_type for item in items]) for items in sides])


def _from_diff[Thing](rows: Iterable[Row[Thing]]) -> list[Aligned[Thing]]:
    return [Aligned((row.sources, row.targets), row.changes) for row in rows]


def _unaligned[Thing](sides: Sequence[Sequence[Thing]]) -> list[Aligned[Thing]]:
    rows: list[Aligned[Thing]] = []
    for side, things in enumerate(sides):
        left, right = ((),) * side, ((),) * (len(sides) - side - 1)
        rows += [Aligned((*left, (thing,), *right)) for thing in things]
    return rows
