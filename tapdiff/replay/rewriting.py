"""What `replay` and `serve` both need to write recorded calls again: their whole content, and a report of losses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.formatting import listed
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.translation import Loss
from tapdiff.tap.protocols.write import restore
from tapdiff.tap.store.capture import StoredCapture

_MOST_NUMBERS = 4  # of calls in one line; the rest are counted


def restored_traffic(capture: StoredCapture, needs_log: Callable[[Call], bool]) -> Traffic:
    """Return the traffic with the content that the readers leave in the log, such as inline images."""
    wanted = {call.id: call for call in capture.calls if call.protocol and needs_log(call)}
    restored = {exchange.id: restore(wanted[exchange.id], exchange) for exchange in capture.exchanges(wanted.values())}
    return Traffic(restored.get(call.id, call) for call in capture.calls)


class LossReport:
    """What the writers could not carry over, with one line for each field however many calls lost it."""

    def __init__(self) -> None:
        self._calls: dict[Loss, set[int]] = defaultdict(set)

    def add(self, call: int, losses: Iterable[Loss]) -> None:
        for path, reason in losses:
            self._calls[Loss(without_positions(path), reason)].add(call)

    def lines(self) -> Iterator[str]:
        if self._calls:
            yield "Not carried over:"
        for (path, reason), calls in self._calls.items():
            yield f"  {path}: {reason} ({call_numbers(sorted(calls))})"


def call_numbers(numbers: Iterable[int]) -> str:
    return listed([f"#{number}" for number in numbers], _MOST_NUMBERS)
