"""Checking captures that are in memory on other cores, while this process does other work.

A hit holds whole calls and is slow to send. So a worker only says which calls have any, and those are checked here.
"""

from collections.abc import Callable, Sequence

from tapdiff.analysis.batches import on_cores
from tapdiff.analysis.check.evaluate import evaluate_call, evaluate_calls, unsuppressed_hits
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hits
from tapdiff.tap.store.parallel import can_fork

FEWEST_CALLS = 2000  # fewer are checked in the time that it takes to start workers

_inherited: list[Traffic] = []  # by the workers, which are forked


def evaluate_each(traffics: Sequence[Traffic], meanwhile: Callable[[], object]) -> list[Hits]:
    """Return the hits on each capture's calls. `meanwhile` is called only if this process would otherwise wait."""
    is_batch = any(traffic.rest for traffic in traffics)  # the cores are then busy with other batches
    if is_batch or sum(len(traffic.calls) for traffic in traffics) < FEWEST_CALLS or not can_fork():
        return [list(evaluate_calls(traffic)) for traffic in traffics]
    _inherited[:] = traffics
    try:
        found = list(on_cores(_places_with_hits, range(len(traffics)), meanwhile))
    finally:
        _inherited.clear()
    return [
        [hit for place in places for hit in evaluate_call(traffic.calls[place], traffic)]
        for traffic, places in zip(traffics, found, strict=True)
    ]


def _places_with_hits(number: int) -> list[int]:
    traffic = _inherited[number]
    return [place for place, call in enumerate(traffic.calls) if unsuppressed_hits(call, traffic)]
