"""Collects the versions that a stream gives of one text."""

import re
from bisect import bisect_right
from itertools import accumulate
from operator import eq

from tapdiff.tap.model import Channel, StreamedText, TextSource, TextVersion

REPLACEMENT_CHARACTER = "\ufffd"
# The bytes of a character of two, three or four, each read as Latin-1 or Windows-1252.
_CONTINUATION = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"  # noqa: RUF001
_PUNCTUATION = "[\xa0»…\u2019\u201c\u201d\u2013\u2014]"  # which French and Spanish do put after an accent
_MOJIBAKE = re.compile(f"[ÃÐÑ]{_CONTINUATION}|[â-í](?!{_PUNCTUATION}{{2}}){_CONTINUATION}{{2}}|ð{_CONTINUATION}{{3}}")


def find_garbled(text: str) -> re.Match[str] | None:
    """Return the first U+FFFD, or else the first UTF-8 character that was decoded as Latin-1."""
    if text.isascii():
        return None
    return re.search(REPLACEMENT_CHARACTER, text) or _MOJIBAKE.search(text)


def _common_length(one: str, another: str) -> int:
    differing = (offset for offset, (ours, theirs) in enumerate(zip(one, another, strict=False)) if ours != theirs)
    return next(differing, min(len(one), len(another)))


class TextBuilder:
    def __init__(self, channel: Channel, path: str) -> None:
        self.channel = channel
        self.path = path
        self.deltas: list[str] = []  # a reader may append the deltas of the events that directly follow `add_delta`'s
        self._positions: dict[int, int] = {}  # in the stream, by index in `deltas`
        self.prefilled = False
        self._versions: dict[TextSource, tuple[int, str]] = {}

    def add_delta(self, position: int, delta: str) -> None:
        self._positions[len(self.deltas)] = position
        self.deltas.append(delta)

    def add_version(self, source: TextSource, position: int, text: str) -> None:
        self._versions.setdefault(source, (position, text))

    @property
    def text(self) -> str:
        """The latest version."""
        return next(reversed(self._versions.values()))[1] if self._versions else "".join(self.deltas)

    def build(self) -> StreamedText:
        deltas = list(filter(None, self.deltas))
        joined = "".join(deltas)
        versions = [TextVersion("deltas", self._positions[0], joined)] if self.deltas else []
        previous = joined if self.deltas else None
        for source, (position, text) in self._versions.items():
            versions.append(TextVersion(source, position, None if text == previous else text))
            previous = text
        repeats = sum(map(eq, deltas[1:], deltas))
        resent = len(deltas) > 2 and joined == deltas[-1] * 2
        expected = next((text for _, text in self._versions.values()), deltas[-1] if resent else joined)
        garbled = find_garbled(joined)
        return StreamedText(
            self.channel,
            self.path,
            tuple(versions),
            deltas=len(deltas),
            repeats=repeats,
            extensions=sum(map(str.startswith, deltas[1:], deltas)) - repeats,
            paired=0 < len(deltas) <= 2 * repeats and deltas[::2] == deltas[1::2],
            resent=resent,
            prefilled=self.prefilled,
            differing_delta=None if expected == joined else self._delta_at(_common_length(joined, expected)),
            garbled_delta=self._delta_at(garbled.start()) if garbled else None,
        )

    def _delta_at(self, offset: int) -> int | None:
        """Return the position of the delta that holds a character of the joined text, or the last delta's."""
        if not self.deltas:
            return None
        ends = list(accumulate(map(len, self.deltas)))
        index = bisect_right(ends, min(offset, ends[-1] - 1))
        run_start = max(start for start in self._positions if start <= index)
        return self._positions[run_start] + index - run_start
