"""Findings for calls as they finish."""

from tapdiff.analysis.check.rules import evaluate_call
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Finding, gather, worst_first
from tapdiff.tap.model import Call

REMEMBERED_CALLS = 200


class LiveCheck:
    """Judges each call by the recent ones alone, so that memory stays flat. `check` sees the whole capture."""

    def __init__(self) -> None:
        self._start_from([])

    def _start_from(self, calls: list[Call]) -> None:
        canonical.cache_clear()  # it is sized for a whole capture, and holds on to every item's text
        self._traffic = Traffic(calls)

    def findings_for(self, call: Call) -> list[Finding]:
        if len(self._traffic.calls) >= 2 * REMEMBERED_CALLS:
            self._start_from(self._traffic.calls[-REMEMBERED_CALLS:])
        self._traffic.add(call)
        return worst_first(gather(evaluate_call(call, self._traffic)))
