"""A row of the table in patterns.py, and one search for all rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import cast

import re2

from tapdiff.tap.redact.strings import COLOUR_HINT, Found, Search, compile_hint, hint_options

_HINT_BYTES = 128  # by which one hint may be longer than another that begins at the same place


@dataclass(frozen=True)
class Pattern:
    """One kind of credential. A test has a sample for each name."""

    name: str
    hint: str  # for RE2: a few bytes from where `expression` matches, which are the same with or without escapes
    expression: str  # for unescaped text
    secrets: Callable[[re.Match[bytes]], Iterator[Found]]  # the parts of a match to replace, if any

    @cached_property
    def regex(self) -> re.Pattern[bytes]:
        return re.compile(self.expression.encode())


def table_search(patterns: Sequence[Pattern]) -> Search:
    hint = compile_hint("|".join([COLOUR_HINT, *(f"(?:{pattern.hint})" for pattern in patterns)]).encode())

    @cache
    def hints_by_row() -> re2.Set:
        hints = re2.Set.MatchSet(hint_options())
        for pattern in patterns:
            hints.Add(pattern.hint.encode())
        hints.Compile()
        return hints

    def find(text: bytes) -> Iterator[Found]:
        # Where each pattern's last two readings ended. A value that is no secret may hold one, as in
        # auth="password=...", so it is read again. No pattern reads a byte more often, so the time is linear.
        read_until = [[0, 0] for _ in patterns]
        at = 0
        while hit := hint.search(text, at):
            start, at = hit.start(), hit.start() + 1
            rows = hints_by_row().Match(text[start : hit.end() + _HINT_BYTES])
            for row in cast("list[int] | None", rows) or ():  # the stubs have the type wrong
                pattern, ends = patterns[row], read_until[row]
                if start >= ends[0] and (match := pattern.regex.match(text, start)):
                    secrets = list(pattern.secrets(match))
                    ends[:] = sorted([match.end(), max(ends[1], match.end()) if secrets else ends[1]])
                    yield from secrets

    return Search(find, hint)
