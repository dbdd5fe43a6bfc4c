"""A case's line in the list of calls."""

from collections.abc import Container

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.metrics.measures import went_wrong
from tapdiff.analysis.report.escaping import clipped
from tapdiff.analysis.report.html.calls import outcome
from tapdiff.analysis.report.html.cases import Case
from tapdiff.analysis.report.html.interning import Texts
from tapdiff.analysis.report.html.view import Entry
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.routes import address

_TITLE_LENGTH = 90


def entry(case: Case, unpaired: Container[Call], texts: Texts) -> Entry:
    finals = case.finals
    last, usage = finals[-1], finals[-1].response.usage
    title = next((_title(turn, texts) for turn in case.turns if turn), "")
    answers = {tuple(filter(None, map(canonical, call.response.items))) for call in finals}
    return Entry(
        case.thread,
        [_numbers(calls, shown) for calls, shown in zip(case.calls, case.shown, strict=True)],
        clipped(title or f"{last.method} {address(last.url).path}", _TITLE_LENGTH),
        " → ".join(dict.fromkeys(map(outcome, finals))),
        model=" → ".join(dict.fromkeys(call.model[:_TITLE_LENGTH] for call in finals if call.model)),
        findings=list(dict.fromkeys(place for place, _ in case.hits)),
        failed=any(map(went_wrong, case.all_calls)),
        differs=len(answers) > 1,
        unpaired=any(call in unpaired for call in case.shown if call),
        streamed=any(call.stream for call in case.all_calls),
        ms=round(last.total_ms) if last.total_ms else None,
        tokens=usage.total if usage else None,
        matched_by=case.matched_by,
        follows=_first_call(case.parent) if case.parent else None,
    )


def _first_call(case: Case) -> tuple[int, int]:
    return next((side, calls[0].number) for side, calls in enumerate(case.calls) if calls)


def _numbers(calls: list[Call], shown: Call | None) -> list[int]:
    return [call.number for call in sorted(calls, key=lambda call: call is not shown)]


def _title(turn: Turn, texts: Texts) -> str:
    """What is new in the turn."""
    last = next((item for item in reversed(turn.new_items) if item.kind == "tool_result" or item.role == "user"), None)
    if last is None:
        return "Continued" if turn.parent else ""
    if last.kind == "tool_result":
        answered = {item.call_id for item in turn.new_items if item.kind == "tool_result"}
        asked = (*(turn.parent.output if turn.parent else ()), *turn.new_items)
        names = [item.name for item in asked if item.kind == "tool_call" and item.call_id in answered and item.name]
        return f"Result of {', '.join(dict.fromkeys(names)) or 'a tool'}"
    words = " ".join(last.text[: _TITLE_LENGTH * 3].split()) if texts.content else ""
    return words or "User message"
