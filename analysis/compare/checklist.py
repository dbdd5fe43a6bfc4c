"""Which migration scenarios the captures really exercised, and how each went."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from tapdiff.analysis.check.schema_validation import violation
from tapdiff.analysis.compare.turns import offered_tools, tool_calls, tool_name
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.tap.model import Call, Item
from tapdiff.tap.outcome import Outcome, failed, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.retries import TIMEOUT_STATUSES

SCENARIOS = {
    "turns": "Three or more turns",
    "chained": "Chained history",
    "replayed": "Replayed history",
    "tools": "Two different tools",
    "parallel": "Parallel tool calls",
    "failed tool": "A failed tool",
    "invalid arguments": "Invalid arguments",
    "cut off": "A cut-off at the limit",
    "empty": "Empty output",
    "failed": "A failed response",
    "whole stream": "A stream equal to its final response",
    "broken stream": "A broken stream",
    "repeated": "Repeated events",
    "valid output": "Structured output, valid",
    "invalid output": "Structured output, not valid",
    "refusal": "A refusal",
    "cached": "Usage with cached tokens",
    "error": "An error with its request id",
    "rate limit": "Rate limiting",
    "timeout": "A timeout",
    "fall-back": "A fall-back to another protocol that worked",
}

_FAILURE = re.compile(r"\W*(?:an? )?(?:\w*error|\w*exception|traceback|failed)\b", re.IGNORECASE)


def checklist(before: Traffic, after: Traffic, findings: Sequence[Finding], fails: Callable[[Finding], bool]) -> Table:
    """A scenario fails if a call that shows it has a finding that fails the run."""
    faults: dict[Call, list[str]] = defaultdict(list)
    for finding in filter(fails, findings):
        for call in (call for hit in finding.hits if not hit.accepted for call in hit.subjects):
            faults[call].append(finding.rule)
    earlier, shown = _exercised(before), _exercised(after)
    rows = []
    for key, title in SCENARIOS.items():
        failing = [call for call in shown[key] if call in faults]
        if failing:
            rules = dict.fromkeys(rule for call in failing for rule in faults[call])
            cells = Cell("failed", "bad", tuple(failing)), Cell(listed(rules, most=3))
        else:
            cells = (
                Cell("passed", "good", tuple(shown[key])) if shown[key] else Cell("not covered", "muted"),
                Cell(""),
            )
        counts = (Cell(f"{len(calls):,}", value=len(calls)) for calls in (earlier[key], shown[key]))
        rows.append((Cell(title), cells[0], *counts, cells[1]))
    outcomes = [row[1].text for row in rows]
    brief = ", ".join(f"{outcomes.count(name)} {name}" for name in ("passed", "failed", "not covered"))
    columns = ("Scenario", "Outcome", "Calls before", "Calls after", "Failed by")
    return Table("checklist", "Checklist", columns, rows, brief=f"{brief}. The page and the JSON list each scenario.")


def _exercised(traffic: Traffic) -> dict[str, list[Call]]:
    shown: dict[str, list[Call]] = defaultdict(list)
    first_callers: dict[str, Call] = {}
    for turn in traffic.turns:
        for key in _turn_scenarios(turn):
            shown[key].append(turn.call)
        for call in (*turn.attempts, turn.final):
            for key in _call_scenarios(call):
                shown[key].append(call)
        for item in tool_calls(turn):
            first_callers.setdefault(tool_name(item), turn.call)
    if len(first_callers) > 1:
        shown["tools"] = list(dict.fromkeys(first_callers.values()))
    return shown


def _turn_scenarios(turn: Turn) -> Iterator[str]:
    calls = tool_calls(turn)
    finish = turn.response.finish
    refused = finish == "content_filter" or any(p.kind == "refusal" and p.text for i in turn.output for p in i.parts)
    happened = {
        "turns": turn.depth >= 2,
        "chained": turn.chained,
        "replayed": not turn.chained
        and any(item.role == "assistant" or item.kind == "tool_call" for item in turn.sent),
        "parallel": len(calls) > 1,
        "failed tool": any(
            _reports_failure(item) for item in (*turn.new_items, *turn.output) if item.kind != "message"
        ),
        "invalid arguments": finish == "tool_calls" and any(_invalid_arguments(item, turn) for item in calls),
        "cut off": finish == "length",
        "empty": finish == "stop"
        and not refused
        and not turn.response.output_text.strip()
        and all(item.kind in ("message", "reasoning") for item in turn.output),
        "refusal": refused,
        "fall-back": turn.succeeded and any(call.protocol != turn.call.protocol for call in turn.attempts),
    }
    yield from (key for key, did in happened.items() if did)
    setting = turn.call.request and turn.call.request.setting("output_format")
    wanted = wire.mapping(setting.meaning) if setting else {}
    if wanted.get("type") in ("json_schema", "json_object") and finish in ("stop", "length") and not refused:
        yield (
            "valid output"
            if _fits(wire.to_json(wanted.get("schema", {})), turn.response.output_text)
            else "invalid output"
        )


def _call_scenarios(call: Call) -> Iterator[str]:
    answer = call.response
    if answer.usage and answer.usage.cached:
        yield "cached"
    if call.request_id and failed(call):
        yield "error"
    if call.status == 429:
        yield "rate limit"
    elif call.ending == "timeout" or call.status in TIMEOUT_STATUSES or outcome(call) is Outcome.STALLED:
        yield "timeout"
    elif answer.finish == "failed" or (call.status or 0) >= 500:
        yield "failed"
    if call.stream is None or not call.answered:
        return
    if outcome(call) in (Outcome.TRUNCATED, Outcome.CLIENT_CLOSED):
        yield "broken stream"
    elif answer.finish and any(text.deltas for text in call.stream.texts):
        yield "whole stream"
    numbered = [step for step in call.stream.steps if step.sequence is not None]
    if any((later.sequence or 0) < (step.sequence or 0) + step.count for step, later in pairwise(numbered)):
        yield "repeated"


@lru_cache(maxsize=1 << 12)
def _reports_failure(item: Item) -> bool:
    """Neither protocol marks a function's result as failed, so this goes by the forms that frameworks use."""
    if item.kind != "tool_result":
        return item.kind == "hosted" and item.status == "failed"
    fields = wire.mapping(wire.parse(item.text)) if item.text.startswith("{") else {}
    flagged = fields.get("error") or fields.get("is_error") or fields.get("isError") or fields.get("status") == "error"
    return bool(flagged) if fields else bool(_FAILURE.match(item.text))


def _invalid_arguments(item: Item, turn: Turn) -> bool:
    tool = next((tool for tool in offered_tools(turn) if tool.name == item.name and tool.kind == "function"), None)
    return tool is not None and not _fits(tool.parameters or "{}", item.arguments or "{}")


def _fits(schema: str, text: str) -> bool:
    return wire.parse(text) is not wire.NOT_JSON and violation(schema, text) is None
