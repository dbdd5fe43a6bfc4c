"""Which migration scenarios the captures really exercised, and how each went."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from tapdiff.analysis.batches import Run
from tapdiff.analysis.check.schema_validation import violation
from tapdiff.analysis.compare.turns import offered_tools, tool_calls, tool_name
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.formatting import joined, names
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.result import Cell, Result, Table
from tapdiff.analysis.metrics.measures import spell
from tapdiff.tap.model import Call, Item
from tapdiff.tap.outcome import Outcome, failed, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.retries import TIMEOUT_STATUSES

SCENARIOS = {
    "turns": Message("Three or more turns"),
    "chained": Message("Chained history"),
    "replayed": Message("Replayed history"),
    "tools": Message("Two different tools"),
    "parallel": Message("Parallel tool calls"),
    "failed tool": Message("A failed tool"),
    "invalid arguments": Message("Invalid arguments"),
    "cut off": Message("A cut-off at the limit"),
    "empty": Message("Empty output"),
    "failed": Message("A failed response"),
    "whole stream": Message("A stream equal to its final response"),
    "broken stream": Message("A broken stream"),
    "repeated": Message("Repeated events"),
    "valid output": Message("Structured output, valid"),
    "invalid output": Message("Structured output, not valid"),
    "refusal": Message("A refusal"),
    "cached": Message("Usage with cached tokens"),
    "error": Message("An error with its request id"),
    "rate limit": Message("Rate limiting"),
    "timeout": Message("A timeout"),
    "fall-back": Message("A fall-back to another protocol that worked"),
}

_COLUMNS = (
    Message("Scenario"),
    Message("Outcome"),
    Message("Calls before"),
    Message("Calls after"),
    Message("Failed by"),
)
_PASSED, _FAILED, _NOT_COVERED = Message("passed"), Message("failed"), Message("not covered")
_FAILURE = re.compile(r"\W*(?:an? )?(?:\w*error|\w*exception|traceback|failed)\b", re.IGNORECASE)


@dataclass
class Scenarios:
    """The calls of one run that show each scenario. Those of several batches can be merged."""

    calls: dict[str, "array[int]"]  # by `Call.key`
    first_callers: dict[str, set[int]]  # for each tool, the first call of each batch in which a model called it

    @classmethod
    def of(cls, traffic: Traffic) -> Self:
        calls: dict[str, array[int]] = {key: array("q") for key in SCENARIOS}
        first_callers: dict[str, set[int]] = {}
        for turn in traffic.turns:
            for key in _turn_scenarios(turn):
                calls[key].append(turn.call.key)
            for call in (*turn.attempts, turn.final):
                for key in _call_scenarios(call):
                    calls[key].append(call.key)
            for item in tool_calls(turn):
                first_callers.setdefault(tool_name(item), {turn.call.key})
        return cls(calls, first_callers)

    def showing(self, scenario: str) -> Sequence[int]:
        if scenario == "tools" and len(self.first_callers) > 1:
            return sorted({min(keys) for keys in self.first_callers.values()})
        return self.calls[scenario]


def checklist(before: Scenarios, after: Scenarios, result: Result, run: Run) -> Table:
    """Return the table. A scenario fails if a call that shows it has a finding that fails the run."""
    failing_rules: dict[str, list[str]] = defaultdict(list)  # by scenario
    failing_calls: set[int] = set()
    for finding in filter(result.fails, result.findings):  # one at a time, since each may be on a million calls
        keys = {key for hit in finding.hits if not hit.accepted for key in hit.call_keys}
        failing_calls |= keys
        for scenario in SCENARIOS:
            if not keys.isdisjoint(after.showing(scenario)):
                failing_rules[scenario].append(finding.rule)
    rows = []
    for scenario, title in SCENARIOS.items():
        shown = after.showing(scenario)
        if failing := list(dict.fromkeys(failing_rules[scenario])):
            cell = Cell(_FAILED, "bad", run.calls(sorted(failing_calls.intersection(shown))))
        else:
            cell = Cell(_PASSED, "good", run.calls(sorted(shown))) if shown else Cell(_NOT_COVERED, "muted")
        counts = [Cell(spell(count, "count"), value=count) for count in (len(before.showing(scenario)), len(shown))]
        rows.append((Cell(title), cell, *counts, Cell(names(failing, most=3))))
    outcomes = Counter(row[1].text for row in rows)
    tally = joined(", ", [Message("{} {}", outcomes[name], name) for name in (_PASSED, _FAILED, _NOT_COVERED)])
    brief = Message("{}. The page and the JSON list each scenario.", tally)
    return Table("checklist", Message("Checklist"), _COLUMNS, rows, brief=brief)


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


@capture_cache(maxsize=1 << 12)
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
