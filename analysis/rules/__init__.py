"""Judging one capture. Importing a family's module registers its rules."""

from collections.abc import Iterator, Sequence

from analysis.findings import Hit, Rule
from analysis.rulebook import causes_only
from analysis.rules.books import CALL_RULES, CAPTURE_RULES, STREAM_RULES
from analysis.traffic import Traffic
from tap.exchange import Notice
from tap.model import Call

RULES = [*CALL_RULES.rules, *STREAM_RULES.rules, *CAPTURE_RULES.rules]


def judge_call(call: Call, traffic: Traffic) -> list[tuple[Rule, Hit]]:
    if call.protocol is None and call.operation == "other":
        return []
    hits = CALL_RULES.judge(call, traffic)
    return causes_only(hits + STREAM_RULES.judge(call, call.stream) if call.stream else hits)


def judge_traffic(traffic: Traffic, notices: Sequence[Notice]) -> Iterator[tuple[Rule, Hit]]:
    for call in traffic.calls:
        yield from judge_call(call, traffic)
    yield from CAPTURE_RULES.judge(traffic, notices)
