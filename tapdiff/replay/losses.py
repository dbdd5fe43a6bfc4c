"""What the writers lost, gathered over many calls."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tapdiff.analysis.findings.formatting import listed
from tapdiff.tap.protocols.translation import Loss

_INDEX = re.compile(r"\[\d+\]")


class Losses:
    def __init__(self) -> None:
        self._calls: dict[Loss, set[int]] = defaultdict(set)

    def add(self, call: int, losses: Iterable[Loss]) -> None:
        for path, reason in losses:
            self._calls[Loss(_INDEX.sub("[]", path), reason)].add(call)

    def lines(self) -> Iterator[str]:
        if self._calls:
            yield "Not carried over:"
        for (path, reason), calls in self._calls.items():
            yield f"  {path}: {reason} ({numbered(sorted(calls))})"


def numbered(calls: Iterable[int]) -> str:
    return listed([f"#{call}" for call in calls], 4)
