"""Runs the rules over built traffic, and breaks healthy traffic in stated ways."""

from dataclasses import dataclass

import pytest

from tapdiff.analysis.check import evaluate_call, evaluate_traffic
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import gather
from tests.support.traffic import api_error, capture_of, numbered, on_chat, on_responses

# What nearly every built call has, and each test would otherwise have to list.
_USUAL = {("stored-by-default", "note"), ("usage-missing", "note")}


def all_findings(*exchanges, notices=()):
    traffic = Traffic(capture_of(*exchanges).calls)
    # `show` relies on this, to check only the calls that it shows.
    assert all(hit.subjects == (call,) for call in traffic.calls for _, hit in evaluate_call(call, traffic))
    return gather(evaluate_traffic(traffic, notices))


def findings(*exchanges):
    return [finding for finding in all_findings(*exchanges) if (finding.rule, finding.severity) not in _USUAL]


def verdicts(*exchanges):
    return sorted(f"{finding.severity} {finding.rule}" for finding in findings(*exchanges))


@dataclass
class Case:
    """Traffic that gets exactly one finding, which holds some words, and its twin, which gets none."""

    verdict: str
    words: str  # separated by |
    faulty: object
    twin: object

    def check(self):
        faulty, twin = (side if isinstance(side, list) else [side] for side in (self.faulty, self.twin))
        assert verdicts(*faulty) == [self.verdict], verdicts(*faulty)
        [finding] = findings(*faulty)
        assert all(word in f"{finding.message} {finding.hint}" for word in self.words.split("|")), finding.message
        assert finding.evidence
        assert verdicts(*twin) == [], f"on the twin: {verdicts(*twin)}"


def each(*cases):
    return pytest.mark.parametrize("case", cases, ids=[case.verdict.partition(" ")[2] for case in cases])


def refused(asked="Hi", status=400, text="It failed.", *, chat=False, wire=None, error=None, **request):
    build = on_chat if chat else on_responses
    return build(asked, api_error(text, **error or {}), {"status": status} | (wire or {}), **request)


def is_type(event, name):
    return isinstance(event, dict) and event.get("type") == f"response.{name}"


def place_of(events, name):
    return next(place for place, event in enumerate(events) if is_type(event, name))


def without(events, *names):
    return numbered([event for event in events if not any(is_type(event, name) for name in names)])


def changed(events, name, **fields):
    return [event | fields if is_type(event, name) else event for event in events]


def stripped(events, *keys):
    return [{key: value for key, value in event.items() if key not in keys} for event in events]


def repeated(events, name):
    place = place_of(events, name)
    return numbered([*events[: place + 1], *events[place:]])


def moved(events, name, after):
    rest = list(events)
    event = rest.pop(place_of(rest, name))
    rest.insert(place_of(rest, after) + 1, event)
    return numbered(rest)


def with_deltas(events, pieces):
    """Other text deltas, with every other version of the text as it was."""
    place = place_of(events, "output_text.delta")
    rest = [event for event in events if not is_type(event, "output_text.delta")]
    return numbered([*rest[:place], *(events[place] | {"delta": piece} for piece in pieces), *rest[place:]])


def chunk_with(chunks, finish=None, **delta):
    return chunks[0] | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
