"""What came back, and what it cost."""

import json

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared, finding, serious, shown, verdict

SIZES = {"type": "object", "properties": {"size": {"enum": ["small", "large"]}, "note": {"type": "string"}}}
CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
LONG = "A long answer that takes a good many deltas to arrive, piece by piece."


def with_tools(before, after):
    return (
        t.on_chat("Hi", before, tools=[t.chat_tool("a", SIZES), t.chat_tool("b", SIZES)]),
        t.on_responses("Hi", after, tools=[t.tool(name, SIZES, strict=False) for name in "ab"], store=False),
    )


def plain(before, after, **request):
    return t.on_chat("Hi", before), t.on_responses("Hi", after, store=False, **request)


@pytest.mark.parametrize(
    "texts", [("It ships on Friday.", "Friday is when it leaves us!"), ("周五发货。", "您的包裹将在星期五寄出。")]
)
def test_wording_alone_is_no_finding(texts):
    assert compared(*plain(t.completion(texts[0]), t.response(texts[1]))).findings == []


@pytest.mark.parametrize(
    ("after", "rule"),
    [
        (t.response(), "answer-turned-empty"),
        (t.response(" "), "answer-turned-empty"),
        (t.response(t.message("") | {"content": [{"type": "refusal", "refusal": "No."}]}), "answer-turned-refusal"),
        (t.response("It sh", **CUT), "answer-turned-truncated"),
    ],
)
def test_an_answer_that_turned_bad_is_one_error(after, rule):
    assert verdict(*plain(t.completion("It ships."), after)) == {rule: "error"}


def test_a_cut_off_that_wording_alone_could_cause_is_a_warning():
    before = t.on_chat("Hi", t.completion("A", usage=t.chat_usage(20, 45)), max_tokens=50)
    after = t.on_responses("Hi", t.response("B", usage=t.usage(20, 50), **CUT), max_output_tokens=50, store=False)
    assert verdict(before, after) == {"answer-turned-truncated": "warning"}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (t.function_call("a", '{ "note": "by the door", "size": "small" }'), {}),
        (t.function_call("a", '{"size":"small","note":"next to the entrance"}'), {}),
        (t.function_call("a", '{"size":"large","note":"by the door"}'), {"tool-arguments-changed": "warning"}),
        (t.function_call("a", '{"size":"small","note":"by door 9"}'), {}),
        (t.function_call("a", '{"size":"small"}'), {"tool-arguments-changed": "warning"}),
        (t.function_call("b", "{}"), {"tool-calls-changed": "warning"}),
        ("I would rather explain.", {"answer-changed-kind": "warning"}),
    ],
)
def test_tool_calls(after, expected):
    before = t.completion(None, t.chat_call("a", '{"size":"small","note":"by the door"}'))
    assert verdict(*with_tools(before, t.response(after))) == expected


def test_parallel_calls_in_another_order_are_no_change():
    before = t.completion(None, t.chat_call("a", "{}"), t.chat_call("b", "{}"))
    assert verdict(*with_tools(before, t.response(t.function_call("b", "{}"), t.function_call("a", "{}")))) == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"id": "7"}', {}),
        ('{"id": "8"}', {"structured-output-changed": "warning"}),
        ('{"id": 8}', {"structured-output-broken": "error"}),
        ("Sure!", {"structured-output-broken": "error"}),
    ],
)
def test_structured_output(text, expected):
    wanted = {"name": "x", "schema": t.schema("id")}
    before = t.on_chat(
        "Hi", t.completion('{"id": "7"}'), response_format={"type": "json_schema", "json_schema": wanted}
    )
    after = t.on_responses("Hi", t.response(text), text={"format": {"type": "json_schema", **wanted}}, store=False)
    assert verdict(before, after) == expected


def test_citations():
    before = t.completion("See this.")
    before["choices"][0]["message"]["annotations"] = [
        {"type": "url_citation", "url_citation": {"url": "https://a.test"}}
    ]
    cited = t.message("See that.", annotations=[{"type": "url_citation", "url": "https://b.test"}])
    assert verdict(*plain(before, t.response(cited))) == {}
    assert verdict(*plain(before, t.response("See that."))) == {"citations-lost": "warning"}


def test_streams_are_compared_as_neutral_steps():
    before, events = t.chat_chunks(t.completion(LONG)), t.response_events(t.response(LONG))
    assert verdict(*plain(before, events)) == {}
    at_once = t.numbered([*events[:4], events[4] | {"delta": LONG}, *events[-4:]])
    result = compared(*plain(before, at_once))
    assert serious(result) == {"stream-steps-changed": "warning"}
    assert [value for _, value in shown(finding(result, "stream-steps-changed"))] == [
        "text (18) > end",
        "text (1) > end",
    ]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (t.usage(420, 5), {}),
        (t.usage(1500, 5), {"input-tokens-jumped": "warning"}),
        (t.usage(40, 5), {"input-tokens-jumped": "warning"}),
        (t.usage(500, 70, reasoning=64), {}),
        (t.usage(500, 900, reasoning=896), {"reasoning-tokens-new": "warning"}),
        (None, {"usage-lost": "warning"}),
    ],
)
def test_tokens(usage, expected):
    assert verdict(*plain(t.completion("A", usage=t.chat_usage(500, 5)), t.response("B", usage=usage))) == expected


@pytest.mark.parametrize(("tokens", "expected"), [(14, {"attachment-not-counted": "warning"}), (60, {})])
def test_an_attachment_that_was_accepted_but_not_counted(tokens, expected):
    pdf = {"filename": "rota.pdf", "file_data": "data:application/pdf;base64,AAAA"}
    asked = [{"type": "text", "text": "Who waters today?"}, {"type": "file", "file": pdf}]
    migrated = [{"type": "input_text", "text": "Who waters today?"}, {"type": "input_file", **pdf}]
    before = t.on_chat([t.user(asked)], t.completion("A", usage=t.chat_usage(800, 5)))
    after = t.on_responses([t.user(migrated)], t.response("A", usage=t.usage(tokens, 5)), store=False)
    assert verdict(before, after) == expected


def test_a_lost_cache_names_the_first_place_where_the_prefix_changed():
    def run(times, cached):
        return [
            t.on_responses(
                question,
                t.response("A", usage=t.usage(3000, 5, hit)),
                instructions=f"It is {time}. Be kind.",
                store=False,
            )
            for question, time, hit in zip(("One", "Two"), times, (0, cached), strict=True)
        ]

    before = run(["10:00", "10:00"], 2944)
    result = compared(before, run(["11:00", "11:01"], 0))
    assert serious(result) == {"cache-lost": "warning"}
    assert "at character 10 of instructions" in finding(result, "cache-lost").message
    assert finding(compared(before, run(["11:00", "11:00"], 0)), "cache-lost").severity == "note"


@pytest.mark.parametrize(
    ("before", "after", "is_changed"),
    [
        ("2024-01-01 to 2024-02-03", "2024-02-03 to 2024-01-01", True),
        (["2024-01-01"], ["2024-02-03"], True),
        (["2024-01-01", "2024-02-03"], ["2024-02-03", "2024-01-01"], False),
        (["3f2b8c1e-5a4d-4e6f-9b7a-1c2d3e4f5a6b"], ["9e8d7c6b-1a2b-4c3d-8e9f-0a1b2c3d4e5f"], False),
    ],
)
def test_a_date_that_the_request_does_not_explain_is_a_changed_argument(before, after, is_changed):
    was, now = (json.dumps({"note": value}) for value in (before, after))
    sides = with_tools(t.completion(None, t.chat_call("a", was)), t.response(t.function_call("a", now)))
    assert verdict(*sides) == ({"tool-arguments-changed": "warning"} if is_changed else {})
