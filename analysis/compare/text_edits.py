"""The sentences in which two texts differ. The same edit gives the same lines, whatever the rest of the text is."""

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from tapdiff.analysis.findings.difference import diff_line, value_lines

_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_CONTEXT_WORDS = 4  # on each side of an edit inside a sentence: they tell one "50" from another
_MOST_EDITS = 20  # with more, the text was replaced rather than edited


class TextEdits(NamedTuple):
    lines: tuple[str, ...]  # see `Difference.diff`; empty if only white space differs
    follows: tuple[str, ...] = ()  # see `Difference.follows`


class _Hunk(NamedTuple):
    """A run of sentences that differ."""

    start: int  # the position of its first sentence in the old text
    end: int
    removed: list[str]  # words
    added: list[str]


def sentences(text: str) -> list[str]:
    """Return the sentences and lines of a text, with single spaces."""
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := " ".join(part.split()))]


@lru_cache(maxsize=256)  # a system prompt is the same on many turns
def text_edits(before: str, after: str) -> TextEdits:
    old, new = sentences(before), sentences(after)
    hunks = _hunks(old, new)
    if len(hunks) > _MOST_EDITS:
        return TextEdits(value_lines(" ".join(old), " ".join(new)))
    edits = [_edit(hunk, old) for hunk in hunks]
    return TextEdits(
        tuple(line for edit in edits for line in edit.lines), tuple(one for edit in edits for one in edit.follows)
    )


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    hunks = []
    for is_same, run in groupby(Levenshtein.opcodes(old, new), lambda step: step.tag == "equal"):
        if not is_same:
            steps = list(run)
            start, end = steps[0].src_start, steps[-1].src_end
            added = new[steps[0].dest_start : steps[-1].dest_end]
            hunks.append(_Hunk(start, end, " ".join(old[start:end]).split(), " ".join(added).split()))
    return hunks


def _edit(hunk: _Hunk, old: list[str]) -> TextEdits:
    removed, added = hunk.removed, hunk.added
    head = Prefix.similarity(removed, added)
    tail = Postfix.similarity(removed[head:], added[head:])
    if hunk.end == len(old) and head == len(removed):
        return TextEdits(("@ at the end", *_lines("+", added[head:])))
    if hunk.start == 0 and tail == len(removed):
        return TextEdits(("@ at the start", *_lines("+", added[: len(added) - tail])))
    if not removed:
        return TextEdits(("@ in the middle", *_lines("+", added)), (old[hunk.start - 1],))
    skipped, cut = max(head - _CONTEXT_WORDS, 0), max(tail - _CONTEXT_WORDS, 0)
    removed, added = (words[skipped : len(words) - cut] for words in (removed, added))
    # The same words may stand in several places, and an edit of one is not an edit of another.
    earlier = " ".join([*old[: hunk.start], *hunk.removed[:skipped]]).count(" ".join(removed))
    place = [f"@ occurrence {earlier + 1}"] if earlier else []
    return TextEdits((*place, *_lines("-", removed), *_lines("+", added)))


def _lines(sign: str, words: list[str]) -> list[str]:
    parts = sentences(" ".join(words))
    return [diff_line(sign, text) for text in (parts if len(parts) <= _MOST_EDITS else [" ".join(parts)])]
