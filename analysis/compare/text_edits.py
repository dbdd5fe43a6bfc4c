"""The sentences in which two texts differ. The same edit gives the same lines, whatever the rest of the text is."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.findings.difference import LINE_LENGTH, diff_line, value_lines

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
    added: list[str]  # the sentences that take their place

    @property
    def growth(self) -> int:
        return len(self.added) - (self.end - self.start)


def sentences(text: str) -> list[str]:
    """Return the sentences and lines of a text, with single spaces."""
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := " ".join(part.split()))]


@capture_cache(maxsize=256)  # a system prompt is the same on many turns
def text_edits(before: str, after: str) -> TextEdits:
    old, new = sentences(before), sentences(after)
    hunks = _hunks(old, new)
    if len(hunks) > _MOST_EDITS:
        return TextEdits(value_lines(" ".join(old), " ".join(new)))
    return _edits(hunks, old)


@capture_cache(maxsize=256)
def without_known(before: str, after: str, known: tuple[TextEdits, ...]) -> tuple[TextEdits, frozenset[TextEdits]]:
    """Return what differs apart from the known edits, and which of those were made. Each counts once, if whole."""
    old, made = sentences(before), set()
    hunks = _hunks(old, sentences(after))
    for edits in sorted(known, key=lambda one: -len(one.lines)):
        if (rest := _without(edits, hunks, old)) is not None:
            hunks = rest
            made.add(edits)
    return _edits(hunks, old), frozenset(made)


def _without(edits: TextEdits, hunks: list[_Hunk], old: list[str]) -> list[_Hunk] | None:
    """Return what is left of the hunks once these edits are taken out, or None if one of them was not made."""
    lines, follows, done, waiting = edits.lines, set(edits.follows), [], hunks[::-1]
    while lines and waiting:
        hunk = waiting.pop()
        # Where several parts fit, take the one that pairs the other sentences best.
        fitting = [
            (-len(edit.lines), follows.isdisjoint(edit.follows), abs(head.growth) + abs(tail.growth), edit, head, tail)
            for head, part, tail in _parts(hunk, old, lines)
            if (edit := _edit(part, old)).lines == lines[: len(edit.lines)]
        ]
        if not fitting:
            done.append(hunk)
            continue
        *_, edit, head, tail = min(fitting)
        lines, follows = lines[len(edit.lines) :], follows - set(edit.follows)
        done.append(head)
        waiting.append(tail)
    return None if lines or follows else [one for one in (*done, *waiting[::-1]) if one.added or one.growth]


def _parts(hunk: _Hunk, old: list[str], lines: Sequence[str]) -> Iterator[tuple[_Hunk, _Hunk, _Hunk]]:
    """Yield the ways to cut a hunk in three, so that the lines quote each sentence of the middle part."""

    def spans(texts: list[str], sign: str) -> Iterator[tuple[int, int]]:
        quotes = [line[2:][:LINE_LENGTH] for line in lines if line.startswith(sign)]
        for first in range(len(texts) + 1):
            yield first, first
            for last, text in enumerate(texts[first : first + len(quotes)], first + 1):
                if not any(quote in text for quote in quotes):
                    break
                yield first, last

    start, end, added = hunk
    for (first, last), (first_added, last_added) in product(spans(old[start:end], "-"), spans(added, "+")):
        if first < last or first_added < last_added:
            yield (
                _Hunk(start, start + first, added[:first_added]),
                _Hunk(start + first, start + last, added[first_added:last_added]),
                _Hunk(start + last, end, added[last_added:]),
            )


def _edits(hunks: list[_Hunk], old: list[str]) -> TextEdits:
    edits = [_edit(hunk, old) for hunk in hunks]
    return TextEdits(
        tuple(line for edit in edits for line in edit.lines), tuple(one for edit in edits for one in edit.follows)
    )


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    hunks = []
    for is_same, run in groupby(Levenshtein.opcodes(old, new), lambda step: step.tag == "equal"):
        if not is_same:
            steps = list(run)
            hunks.append(_Hunk(steps[0].src_start, steps[-1].src_end, new[steps[0].dest_start : steps[-1].dest_end]))
    return hunks


def _edit(hunk: _Hunk, old: list[str]) -> TextEdits:
    removed, added = " ".join(old[hunk.start : hunk.end]).split(), " ".join(hunk.added).split()
    head = Prefix.similarity(removed, added)
    tail = Postfix.similarity(removed[head:], added[head:])
    if hunk.end == len(old) and head == len(removed):
        return TextEdits(("@ at the end", *_lines("+", added[head:])))
    if hunk.start == 0 and tail == len(removed):
        return TextEdits(("@ at the start", *_lines("+", added[: len(added) - tail])))
    if not removed:
        return TextEdits(("@ in the middle", *_lines("+", added)), (old[hunk.start - 1],))
    skipped, cut = max(head - _CONTEXT_WORDS, 0), max(tail - _CONTEXT_WORDS, 0)
    preceding = " ".join([*old[: hunk.start], *removed[:skipped]])
    removed, added = (words[skipped : len(words) - cut] for words in (removed, added))
    # The same words may stand in several places, and an edit of one is not an edit of another.
    earlier = preceding.count(" ".join(removed))
    place = [f"@ occurrence {earlier + 1}"] if earlier else []
    return TextEdits((*place, *_lines("-", removed), *_lines("+", added)))


def _lines(sign: str, words: list[str]) -> list[str]:
    parts = sentences(" ".join(words))
    return [diff_line(sign, text) for text in (parts if len(parts) <= _MOST_EDITS else [" ".join(parts)])]
