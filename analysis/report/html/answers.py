"""The answers that changed most, as excerpts with the changed words marked."""

from collections.abc import Iterator
from typing import NamedTuple

from tapdiff.analysis.compare.answers import answer_text, most_changed
from tapdiff.analysis.diff.text import Edit, word_diff
from tapdiff.analysis.findings.formatting import first_difference
from tapdiff.analysis.findings.result import AnswerPair, Result

_MOST_ANSWERS = 50
_LEAD_LENGTH = 60  # of the text before the first difference
_EXCERPT_LENGTH = 300
_DIFFED_LENGTH = 1000  # more than an excerpt, so that the cut at its end marks nothing that is shown

type _Pieces = list[tuple[Edit, str]]


class ChangedAnswer(NamedTuple):
    pair: AnswerPair
    before: _Pieces  # both are empty in a shared report
    after: _Pieces


def listed_answers(result: Result) -> list[AnswerPair]:
    return most_changed(result.answers, _MOST_ANSWERS)


def changed_answers(result: Result, content: bool) -> list[ChangedAnswer]:
    return [_with_excerpts(pair) if content else ChangedAnswer(pair, [], []) for pair in listed_answers(result)]


def _with_excerpts(pair: AnswerPair) -> ChangedAnswer:
    before, after = answer_text(pair.before), answer_text(pair.after)
    start = before.rfind(" ", 0, max(first_difference(before, after) - _LEAD_LENGTH, 0)) + 1
    start = max(start, first_difference(before, after) - 2 * _LEAD_LENGTH)  # for a text without spaces
    pieces = word_diff(before[start : start + _DIFFED_LENGTH], after[start : start + _DIFFED_LENGTH])
    if start:
        pieces.insert(0, ("same", "… "))
    return ChangedAnswer(pair, list(_excerpt(pieces, "added")), list(_excerpt(pieces, "removed")))


def _excerpt(pieces: _Pieces, without: Edit) -> Iterator[tuple[Edit, str]]:
    room = _EXCERPT_LENGTH
    for edit, text in pieces:
        if edit == without:
            continue
        yield edit, text[:room]
        room -= len(text)
        if room < 0:
            yield "same", "…"
            return
