"""The words in which two texts differ."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Literal

from rapidfuzz.distance import Indel

type Edit = Literal["same", "removed", "added"]
type _Stretch = tuple[bool, str, str]  # whether it is the same, and its text before and after

# Thai, Lao, Myanmar, Khmer, kana and Han put no space between words, so each character stands for one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
_WORD_ONLY = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")
_SENTENCE = re.compile(r"[^\n.,;\u3002\uff0c]*[\n.,;\u3002\uff0c]+|[^\n.,;\u3002\uff0c]+")
_SENTENCES_IN_A_BLOCK = 64

# Aligning n units with m takes n * m bits and as many steps, 64 at a time.
_MOST_CELLS = 400_000_000
_MOST_ALIGNED_WORDS = 5_000  # for `similarity`, which is asked about many pairs: milliseconds for each


def words(text: str) -> list[str]:
    """Return the words in lower case, without spacing and punctuation."""
    return _WORD_ONLY.findall(text.lower())


def similarity(one: str, another: str) -> float:
    """Return the share of their words that two texts have in common and in the same order, from 0 to 1.

    Long texts are compared by their pairs of neighbouring words, which takes linear time.
    """
    first, second = words(one), words(another)
    if min(len(first), len(second)) <= _MOST_ALIGNED_WORDS:
        return Indel.normalized_similarity(first, second)
    return 2 * (Counter(pairwise(first)) & Counter(pairwise(second))).total() / (len(first) + len(second) - 2)


def word_diff(before: str, after: str) -> list[tuple[Edit, str]]:
    """Without "added" the pieces spell `before`, and without "removed" `after`.

    Texts too long to align word by word are aligned by sentence or block first, so time stays in step with length.
    """
    pieces: list[tuple[Edit, str]] = []
    stretches = _align(before, after, (_WORD.findall, _SENTENCE.findall, _blocks))
    for same, run in groupby(_without_islands(stretches), itemgetter(0)):
        _, olds, news = zip(*run, strict=True)
        pieces += [("same", "".join(olds))] if same else [("removed", "".join(olds)), ("added", "".join(news))]
    return [piece for piece in pieces if piece[1]]


def _blocks(text: str) -> list[str]:
    """Runs of sentences. A sentence's own text says whether it ends a run, so an edit moves no later boundary."""
    ends = [
        found.end()
        for found in _SENTENCE.finditer(text)
        if zlib.crc32(found[0].encode(errors="replace")) % _SENTENCES_IN_A_BLOCK == 0
    ]
    return [text[start:end] for start, end in pairwise([0, *ends, len(text)])]


def _align(before: str, after: str, units: Sequence[Callable[[str], list[str]]]) -> Iterator[_Stretch]:
    """By the finest unit that is affordable. What differs by a coarser one is aligned again by the finer ones."""
    if before == after or not (before and after and units):
        yield before == after, before, after
        return
    for level, unit in enumerate(units):
        head, old, new, tail = _trimmed(unit(before), unit(after))
        if len(old) * len(new) > _MOST_CELLS:
            if level == len(units) - 1:
                yield from ((True, head, head), (False, "".join(old), "".join(new)), (True, tail, tail))
            continue
        yield True, head, head
        for same, run in groupby(Indel.opcodes(old, new), lambda step: step.tag == "equal"):
            steps = list(run)
            one = "".join(old[steps[0].src_start : steps[-1].src_end])
            another = "".join(new[steps[0].dest_start : steps[-1].dest_end])
            yield from [(True, one, one)] if same else _align(one, another, units[:level])
        yield True, tail, tail
        return


def _trimmed(old: list[str], new: list[str]) -> tuple[str, list[str], list[str], str]:
    """The common start, what lies between on each side, and the common end."""
    shorter = min(len(old), len(new))
    start = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    end = next((n for n in range(shorter - start) if old[~n] != new[~n]), shorter - start)
    old_end, new_end = len(old) - end, len(new) - end
    return "".join(old[:start]), old[start:old_end], new[start:new_end], "".join(old[old_end:])


def _without_islands(aligned: Iterator[_Stretch]) -> Iterator[_Stretch]:
    """A space that two rewritten phrases happen to share is part of the change."""
    stretches = [stretch for stretch in aligned if stretch[1] or stretch[2]]
    for n, (same, old, new) in enumerate(stretches):
        between = 0 < n < len(stretches) - 1 and not stretches[n - 1][0] and not stretches[n + 1][0]
        yield same and not (between and old == " "), old, new
