"""A changed choice, switch, number or id in an answer is a finding, and other wording is not."""

import json

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared, finding, shown, verdict

CHANGED = {"structured-output-changed": "warning"}
SCHEMA = {"type": "object", "properties": {"action": {"enum": ["Keep it", "Refund it"]}}}
ONE_ID, ANOTHER_ID = "3f2b8c1e-9d4a-4c7b-8e21-5a6f7b8c9d0e", "a1b2c3d4-e5f6-4a7b-8c9d-0e1f2a3b4c5d"


def answers(value, prompt="Decide.", schema=SCHEMA):
    wanted = {"text": {"format": {"type": "json_schema", "name": "x", "schema": schema}}} if schema else {}
    return t.on_responses(prompt, t.response(json.dumps(value)), store=False, **wanted)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"action": "Keep it"}, {"action": "Refund it"}),
        ({"resolved": True}, {"resolved": False}),
        ({"total": 0}, {"total": 12.5}),
        ({"total": 0}, {"total": None}),
        ({"order": "A-1001"}, {"order": "A-1002"}),
        ({"link": "https://shop.test/a"}, {"link": "https://shop.test/b"}),
        ({"mood": "positive"}, {"mood": "angry"}),
        ({"mood": "valid"}, {"mood": "invalid"}),
        ({"note": "Refund $50 today."}, {"note": "Refund $500 today."}),
        ({"due": "2026-05-01"}, {"due": "2026-06-01"}),
        ({"place": [51.5, -0.1]}, {"place": [-0.1, 51.5]}),
        ({"orders": ["A-1", "A-2"]}, {"orders": ["A-1"]}),
        (
            {"rows": [{"n": 1, "ok": True}, {"n": 2, "ok": False}]},
            {"rows": [{"n": 1, "ok": False}, {"n": 2, "ok": True}]},
        ),
        ({"rows": [{"action": "Keep it"}]}, {"rows": [{"action": "Keep it"}, {"action": "Refund it"}]}),
        ({"reason": "It is late."}, {}),
    ],
)
def test_a_changed_value_is_a_warning(before, after):
    assert verdict(answers(before), answers(after)) == CHANGED


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"reason": "It ships in 2 days."}, {"reason": "Two days from now it leaves."}),
        ({"reason": "周五发货2件。"}, {"reason": "您的2个包裹将在星期五寄出。"}),
        ({"total": 12}, {"total": 12.0}),
        ({"total": "$1,200.00"}, {"total": "$1200"}),
        ({"mood": "Positive"}, {"mood": "positive"}),
        ({"hero": "Alice"}, {"hero": "Marcus"}),
        ({"steps": ["Add them.", "Halve it."]}, {"steps": ["Take the mean."]}),
        ({"orders": ["A-1", "A-2"]}, {"orders": ["A-2", "A-1"]}),
        ({"tags": []}, {"tags": None}),
        ({"made_up": ONE_ID}, {"made_up": ANOTHER_ID}),
    ],
)
def test_other_wording_is_no_finding(before, after):
    result = compared(answers(before), answers(after))
    assert [found.rule for found in result.findings if found.party == "model"] == []


def test_a_random_id_counts_where_both_runs_were_given_it():
    prompt = f"Is it {ONE_ID} or {ANOTHER_ID}?"
    assert verdict(answers({"id": ONE_ID}, prompt), answers({"id": ANOTHER_ID}, prompt)) == CHANGED
    assert verdict(*(answers({"id": own}, f"Look up {own}.") for own in (ONE_ID, ANOTHER_ID))) == {}


def test_a_date_may_follow_from_the_date_in_the_prompt():
    runs = (answers({"due": f"2026-05-0{day + 1}"}, f"Today is 2026-05-0{day}. Due tomorrow.") for day in (1, 2))
    assert "structured-output-changed" not in verdict(*runs)


def test_without_a_schema_the_model_may_choose_other_keys():
    assert verdict(answers({"total": 3}, schema=None), answers({"sum": 3}, schema=None)) == {}
    assert verdict(answers({"total": 3}, schema=None), answers({"total": 4}, schema=None)) == CHANGED


def test_several_changed_fields_are_one_finding_that_names_them_all():
    before, after = {"action": "Keep it", "n": 1, "why": "It is fine."}, {"action": "Refund it", "n": 2, "why": "Torn!"}
    found = finding(compared(answers(before), answers(after)), "structured-output-changed")
    assert found.message == 'In the JSON answer, action changed from "Keep it" to "Refund it". n changed too.'
    assert [value for _, value in shown(found)] == ['action: "Keep it"', 'action: "Refund it"']


def test_a_baseline_excuses_the_field_that_varies_and_no_other():
    before, again = (answers({"action": "Keep it", "confidence": value}) for value in (0.9, 0.8))
    assert verdict(before, answers({"action": "Keep it", "confidence": 0.7}), again) == {}
    result = compared(before, answers({"action": "Refund it", "confidence": 0.7}), again)
    assert [hit.evidence[1].value for hit in finding(result, "structured-output-changed").hits] == [
        'action: "Refund it"'
    ]


def test_a_changed_prompt_does_not_hide_a_changed_decision():
    before = answers({"action": "Keep it"}, [t.system("Be strict."), t.user("Decide.")])
    after = answers({"action": "Refund it"}, [t.system("Be kind."), t.user("Decide.")])
    assert verdict(before, after) == CHANGED | {"system-prompt-changed": "error"}


def tool_loop(answer, result, rounds=1):
    history, calls = [t.user("Where is my parcel?")], []
    for number in range(rounds):
        call = t.function_call("track", json.dumps({"order": "A-1001", "page": number}))
        calls.append(t.on_responses(history, t.response(call), tools=[t.tool("track")], store=False))
        history = [*history, call, t.function_output(call, json.dumps(result))]
    return [*calls, t.on_responses(history, t.response(answer), tools=[t.tool("track")], store=False)]


def test_the_last_answers_are_compared_though_one_side_takes_another_round():
    result = compared(tool_loop('{"late": false}', {}), tool_loop('{"late": true}', {}, rounds=2))
    assert finding(result, "structured-output-changed").severity == "warning"
    assert [(pair.before.number, pair.after.number) for pair in result.answers] == [(2, 3)]


RESULT = {"code": "TRK77", "price": 1234.56, "link": "https://post.test/t/77", "boxes": 2}
FULL = "A-1001 is TRK77, in 2 boxes for $1,234.56, and 40 km away. See https://post.test/t/77."


@pytest.mark.parametrize(
    ("after", "omitted"),
    [
        ("Two boxes, $1235: a-1001 went as trk77 (https://post.test/t/77)", None),
        ("A-1001 is TRK77. See https://post.test/t/77", '"1,234.56"'),
        ("It costs $1,234.56.", '"A-1001", "TRK77" and "https://post.test/t/77"'),
    ],
)
def test_prose_that_leaves_out_a_tools_data_is_a_note(after, omitted):
    result = compared(tool_loop(FULL, RESULT), tool_loop(after, RESULT))
    notes = [(found.severity, found.message) for found in result.findings if found.rule == "answer-omits-tool-data"]
    expected = f"The answer no longer gives {omitted} from its tool calls and their results."
    assert notes == ([("note", expected)] if omitted else [])


def test_data_that_the_tool_no_longer_returns_is_not_the_models_omission():
    result = compared(tool_loop("It is TRK77.", {"code": "TRK77"}), tool_loop("It is TRK88.", {"code": "TRK88"}))
    assert "answer-omits-tool-data" not in [found.rule for found in result.findings]


def test_the_verdict_counts_the_answers_that_differ():
    def run(*texts):
        return [t.on_responses(f"Question {n}?", t.response(text), store=False) for n, text in enumerate(texts)]

    result = compared(run("Yes.", "At 10:15.", "It is red.", "No."), run("Yes.", "At 11:30.", "It is blue.", "no"))
    assert "2 of 4 answers differ." in result.scope
    assert [round(pair.similarity, 2) for pair in result.answers] == [1, 1, 0.67, 0.99]
