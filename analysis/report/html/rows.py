"""Blocks side by side, with the words in which they differ."""

from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.report.html.interning import Pool, Texts, clip
from tapdiff.analysis.report.html.view import Block, Row

_LEAST_SHARED = 0.25  # of the shorter text; below it, marking the words is only noise

type Rows = Pool[Row]


def row(blocks: list[Block | None], said: list[str], differs: bool, texts: Texts) -> Row:
    """`said` is each side's text."""
    if not (differs and texts.content and all(blocks)):
        return Row(blocks, differs)
    before, after = map(clip, said)
    pieces = word_diff(before, after)
    shared = sum(len(text) for change, text in pieces if change == "same")
    if shared < _LEAST_SHARED * min(len(before), len(after)):
        return Row(blocks, differs)
    return Row(blocks, differs, [(change, len(text)) for change, text in pieces])
