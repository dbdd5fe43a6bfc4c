"""Checking captures that are in memory on other cores, while this process does other work."""

import io
import pickle
from collections.abc import Callable, Sequence

from tapdiff.analysis.batches import on_cores
from tapdiff.analysis.check.evaluate import evaluate_calls
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hits, Rule
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.tap.model import Call
from tapdiff.tap.store.parallel import can_fork

FEWEST_CALLS = 2000  # fewer are checked in the time that it takes to start workers

_inherited: list[Traffic] = []  # by the workers, which are forked
_by_id: dict[int, Call | Rule] = {}


def evaluate_each(traffics: Sequence[Traffic], meanwhile: Callable[[], object]) -> list[Hits]:
    """Return the hits on each capture's calls. `meanwhile` is called only if this process would otherwise wait."""
    is_batch = any(traffic.rest for traffic in traffics)  # the cores are then busy with other batches
    if is_batch or sum(len(traffic.calls) for traffic in traffics) < FEWEST_CALLS or not can_fork():
        return [list(evaluate_calls(traffic)) for traffic in traffics]
    _inherited[:] = traffics
    _by_id.update((id(call), call) for traffic in traffics for call in traffic.calls)
    _by_id.update((id(rule), rule) for rule in REGISTERED.values())
    try:
        return list(map(pickle.loads, on_cores(_pickled_hits, range(len(traffics)), meanwhile)))
    finally:
        _inherited.clear()
        _by_id.clear()


def _pickled_hits(number: int) -> bytes:
    """A call or a rule is sent as its `id`, which a fork leaves the same."""
    pickler = pickle.Pickler(pickled := io.BytesIO())
    pickler.dispatch_table = dict.fromkeys((Call, Rule), lambda shared: (_with_id, (id(shared),)))
    pickler.dump(list(evaluate_calls(_inherited[number])))
    return pickled.getvalue()


def _with_id(number: int) -> Call | Rule:
    return _by_id[number]
