"""Accepting one edit of a request lets that edit pass, and no second edit beside it."""

import copy
from itertools import combinations

import pytest

from tapdiff.analysis.compare.acceptance import Acceptance, with_acceptance
from tapdiff.analysis.compare.rules import PAIR_RULES
from tapdiff.analysis.findings.options import Options
from tests.support import traffic as t
from tests.support.comparing import compared, serious

COMPARE_RULES = {rule.name for rule in PAIR_RULES.rules}
FORMAT = {"type": "json_schema", "name": "answer", "strict": True, "schema": t.schema("action")}
IMAGE = {"type": "input_image", "image_url": "https://example.test/a.png"}
REQUEST = {
    "instructions": "You sell books. Refund at most $50. Ship within 5 days. Never promise a date.",
    "input": [
        t.user("Hello, I ordered three books last week."),
        t.assistant("What is wrong with them?"),
        t.user("One is torn. Another is wet."),
        t.user([{"type": "input_text", "text": "Here is a photo of the parcel."}, IMAGE]),
    ],
    "tools": [t.tool("find", description="Finds an order.", strict=False), t.tool("ship", strict=False)],
    "text": {"format": FORMAT},
    "temperature": 0.2,
    "max_output_tokens": 200,
    "store": False,
}


def prompt(old, new):
    return lambda request: request.update(instructions=request["instructions"].replace(old, new))


def message(position, old, new):
    return lambda r: r["input"][position].update(content=r["input"][position]["content"].replace(old, new))


EDITS = {
    "limit in the prompt": prompt("$50", "$60"),
    "days in the prompt": prompt("5 days", "9 days"),
    "sentence removed": prompt(" Never promise a date.", ""),
    "sentence inserted": prompt("books.", "books. Be kind."),
    "sentence first": prompt("You sell", "Be brief. You sell"),
    "sentence last": lambda request: request.update(instructions=request["instructions"] + " Sign as Ann."),
    "another sentence last": lambda request: request.update(instructions=request["instructions"] + " Use no emoji."),
    "user's word": message(2, "torn", "bent"),
    "user's other word": message(2, "wet", "dirty"),
    "role": lambda request: request["input"][1].update(role="user"),
    "image's address": lambda r: r["input"][3]["content"][1].update(image_url="https://example.test/b.png"),
    "image's detail": lambda request: request["input"][3]["content"][1].update(detail="low"),
    "description": lambda request: request["tools"][0].update(description="Cancels an order."),
    "tool's schema": lambda request: request["tools"][0].update(parameters=t.schema("isbn")),
    "tool lost": lambda request: request["tools"].pop(1),
    "tool added": lambda request: request["tools"].append(t.tool("refund", strict=False)),
    "format's schema": lambda request: request["text"]["format"].update(schema=t.schema("action", "reason")),
    "format's strictness": lambda request: request["text"]["format"].update(strict=False),
    "temperature": lambda request: request.update(temperature=0.9),
    "limit lost": lambda request: request.pop("max_output_tokens"),
    "message added": lambda request: request["input"].append(t.user("Please hurry.")),
    "second message added": lambda request: request["input"].append(t.user("I want a refund.")),
    "message lost": lambda request: request["input"].pop(1),
}


def call(*names, answer='{"action": "keep", "reason": "Fine."}'):
    request = copy.deepcopy(REQUEST)
    for name in filter(names.__contains__, EDITS):
        EDITS[name](request)
    labelled = {"request_headers": [("x-tapdiff-test", "test_refund")]}
    return t.on_responses(request.pop("input"), t.response(answer), labelled, **request)


def result_of(after, accepted=(), before=None):
    return with_acceptance(compared(before or call(), after, accepted=tuple(accepted)))


def entries_for(result):
    return Acceptance(Options()).entries_for([one for one in result.findings if one.is_acceptable], "Meant")


def fails_on_a_difference(result):
    return any(result.fails(one) and one.rule in COMPARE_RULES for one in result.findings)


@pytest.mark.parametrize("meant", EDITS)
def test_no_second_edit_passes_beside_an_accepted_one(meant):
    accepted = entries_for(result_of(call(meant)))
    assert accepted
    assert serious(result_of(call(meant), accepted)) == {}
    others = [name for name in EDITS if name != meant and {meant, name} != {"role", "message lost"}]
    assert [name for name in others if not fails_on_a_difference(result_of(call(meant, name), accepted))] == []


PROMPT_EDITS = [*list(EDITS)[:5], "sentence last", "another sentence last"]


def entries_of(*names, accepted=()):
    result = result_of(call(*names), accepted)
    return Acceptance(result.options).entries_for([one for one in result.findings if one.is_acceptable], "Meant")


@pytest.mark.parametrize("meant", [*combinations(PROMPT_EDITS, 2), PROMPT_EDITS[1:]], ids=str)
def test_edits_of_one_text_that_were_accepted_apart_pass_together_and_no_other_does(meant):
    accepted = [entry for name in meant for entry in entries_of(name)]
    assert [one.rule for one in result_of(call(*meant), accepted).findings if one.status != "existing"] == []
    for other in set(PROMPT_EDITS) - set(meant):
        assert fails_on_a_difference(result_of(call(*meant, other), accepted)), other


@pytest.mark.parametrize("second", PROMPT_EDITS[1:])
def test_a_later_edit_gets_an_entry_of_its_own_and_leaves_the_first_in_use(second):
    first = PROMPT_EDITS[0]
    accepted = entries_of(first)
    assert "accepted-entry-unused" not in {one.rule for one in result_of(call(first, second), accepted).findings}
    assert entries_of(first, second, accepted=accepted) == entries_of(second)


def test_half_of_an_entry_does_not_pass_beside_another_entry():
    accepted = [*entries_of("sentence first", "sentence removed"), *entries_of("limit in the prompt")]
    assert serious(result_of(call("sentence first", "sentence removed", "limit in the prompt"), accepted)) == {}
    assert fails_on_a_difference(result_of(call("sentence removed", "limit in the prompt"), accepted))


@pytest.mark.parametrize(
    "text",
    [
        "You sell books. Refund at most $60. Ship within 5 days. Be kind. Never promise a date.",
        "You sell books. Be kind. Be kind. Refund at most $60. Ship within 5 days. Never promise a date.",
        "You sell books. Be kind. Ship within 5 days. Refund at most $60. Never promise a date.",
        "You sell books. Be kind. Refund at most $60. Or more. Ship within 5 days. Never promise a date.",
    ],
)
def test_accepted_edits_do_not_pass_in_another_place_or_twice(text, monkeypatch):
    accepted = [*entries_of("sentence inserted"), *entries_of("limit in the prompt")]
    monkeypatch.setitem(EDITS, "other", lambda request: request.update(instructions=text))
    assert fails_on_a_difference(result_of(call("other"), accepted))


def test_an_entry_that_matches_nothing_is_a_note():
    undone = result_of(call(), entries_for(result_of(call("temperature"))))
    assert [(one.rule, one.severity) for one in undone.findings if one.status != "existing"] == [
        ("accepted-entry-unused", "note")
    ]


def test_an_accepted_format_does_not_excuse_an_answer_that_breaks_it():
    before = call(answer='{"action": "keep"}')
    accepted = entries_for(result_of(call("format's schema"), before=before))
    broken = result_of(call("format's schema", answer="I would keep it."), accepted, before)
    assert serious(broken) == {"structured-output-broken": "error"}
