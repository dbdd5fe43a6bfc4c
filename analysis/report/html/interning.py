"""Agents send their history again on every turn. The page holds each piece of it once."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import NamedTuple

import msgspec

from tapdiff.analysis.report.html.view import PageText, Ranges

LONGEST_TEXT = 200_000
_SHORTEST_INTERNED = 200  # a shorter text saves less than its ranges cost
_SHORTEST_REMEMBERED = 5000
_MOST_REMEMBERED = 8  # a turn has a body and a cURL command on each side
# Only the text nearby decides on a cut, so the same text gives the same pieces wherever it stands.
_CUTS = [re.compile(f"{mark}(?<=[^{mark}]{{40}}{mark})") for mark in ',"']


def encode(value: object) -> bytes:
    """Return JSON that can stand in a script element."""
    return msgspec.json.encode(value, enc_hook=str).replace(b"<", rb"\u003c")


def ranges(numbers: Iterable[int]) -> Ranges:
    flat: Ranges = []
    for number in numbers:
        if flat and flat[-2] + flat[-1] == number:
            flat[-1] += 1
        else:
            flat += (number, 1)
    return flat


class InternTable[Value]:
    """Values numbered in order of arrival. Those added since `keep` can be dropped again."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.numbers: dict[Hashable, int] = {}
        self._kept = 0

    def add(self, key: Hashable, value: Value) -> int:
        if key not in self.numbers:
            self.numbers[key] = len(self.values)
            self.values.append(value)
        return self.numbers[key]

    def new_bytes(self) -> int:
        return len(encode(self.values[self._kept :]))

    def keep(self) -> None:
        self._kept = len(self.values)

    def drop(self) -> None:
        while len(self.values) > self._kept:
            self.values.pop()
            self.numbers.popitem()


class _CutText(NamedTuple):
    text: str
    ends: list[int]  # of each piece but the last
    numbers: list[int]  # of each piece


class PageTexts:
    """The one way by which captured text gets into the page, and so the one place that leaves it out."""

    def __init__(self, *, content: bool, interned: bool = True) -> None:
        self.content = content
        self._interned = interned
        self.pieces = InternTable[str]()
        self._recent = deque[_CutText](maxlen=_MOST_REMEMBERED)

    def forget(self) -> None:
        """Forget the texts cut so far. Call it after pieces were dropped."""
        self._recent.clear()

    def whole(self, text: str) -> PageText:
        if text and not self.content:
            return len(text)
        if len(text) < _SHORTEST_INTERNED or not self._interned:
            return text
        ends, numbers = self._known_start(text)
        start = ends[-1] if ends else 0
        later = sorted([found.end() for cut in _CUTS for found in cut.finditer(text, start)])
        pieces = [text[begin:end] for begin, end in pairwise([start, *later, len(text)])]
        numbers += map(self.pieces.add, pieces, pieces)
        if len(text) >= _SHORTEST_REMEMBERED:
            self._recent.appendleft(_CutText(text, ends + later, numbers))
        return ranges(numbers)

    def _known_start(self, text: str) -> tuple[list[int], list[int]]:
        """Return the ends and numbers of the first pieces, where a recent text began with the same."""
        start = text[:_SHORTEST_REMEMBERED]
        if not (earlier := next((one for one in self._recent if one.text.startswith(start)), None)):
            return [], []
        count = bisect_left(earlier.ends, True, key=lambda end: not text.startswith(earlier.text[:end]))
        return earlier.ends[:count], earlier.numbers[:count]

    def add(self, text: str, longest: int = LONGEST_TEXT) -> PageText:
        return self.whole(clip(text, longest) if self.content else text)


def clip(text: str, longest: int = LONGEST_TEXT) -> str:
    return text if len(text) <= longest else f"{text[:longest]}… ({len(text) - longest:,} more characters left out)"
