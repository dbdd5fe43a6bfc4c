"""The system prompt, the history and attachments."""

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared, finding, serious, shown, verdict

PROMPT = "You are an order assistant. Be brief."
QUESTIONS = ["Where is order 7?", "When will it come?", "Can I change the address?"]


def chat_run(prompt=PROMPT):
    history, run = [t.system(prompt)], []
    for n, question in enumerate(QUESTIONS):
        history += [t.user(question)]
        run.append(t.on_chat(list(history), t.completion(f"Chat's answer {n}"), store=True))
        history += [t.assistant(f"Chat's answer {n}")]
    return run


def responses_run(request):
    """`request(question, history, ids)` gives each turn's fields."""
    history, ids, run = [], [None], []
    for n, question in enumerate(QUESTIONS):
        reply = t.response(f"Quite other words, {n}")
        fields = {"instructions": PROMPT, "store": True} | request(t.user(question), list(history), ids)
        run.append(t.on_responses(reply=reply, **fields))
        history += [t.user(question), *reply["output"]]
        ids.append(reply["id"])
    return run


def replayed(question, history, ids):
    return {"asked": [*history, question]}


def chained(question, history, ids):
    return {"asked": [question], "previous_response_id": ids[-1]}


def with_fields(style, fields):
    return lambda *turn: style(*turn) | fields(*turn)


FAITHFUL = {
    "replayed": replayed,
    "chained": chained,
    "developer message": lambda q, h, _: {
        "asked": [{"role": "developer", "content": PROMPT}, *h, q],
        "instructions": None,
    },
    "system message kept by the chain": with_fields(
        chained, lambda q, h, _: {"instructions": None, "asked": [q] if h else [t.system(PROMPT), q]}
    ),
    "parts": with_fields(chained, lambda q, *_: {"asked": [t.user([{"type": "input_text", "text": q["content"]}])]}),
    "references": lambda q, h, _: {"asked": [*({"id": i["id"]} if "id" in i else i for i in h), q]},
}


@pytest.mark.parametrize("style", FAITHFUL)
@pytest.mark.parametrize("reverse", [False, True])
def test_the_same_context_in_another_form_is_no_difference(style, reverse):
    runs = [chat_run(), responses_run(FAITHFUL[style])]
    result = compared(*(runs[::-1] if reverse else runs))
    assert (serious(result), len(result.pairs)) == ({}, 3)


def test_instructions_that_stop_are_one_error_under_both_names():
    after = responses_run(with_fields(chained, lambda _, history, ids: {"instructions": None if history else PROMPT}))
    result = compared(chat_run(), after)
    assert serious(result) == {"system-prompt-lost": "error"}
    found = finding(result, "system-prompt-lost")
    assert shown(found) == [("messages[0]", f'"{PROMPT}"'), ("instructions", "(absent)")]
    assert [call.number for call in found.calls] == [2, 3]


@pytest.mark.parametrize(
    ("style", "rule", "severity", "calls"),
    [
        (lambda q, *_: {"asked": [q]}, "history-lost", "error", [2, 3]),
        (lambda q, h, _: {"asked": [*h[::2], q]}, "history-lost", "error", [2, 3]),
        (lambda q, h, _: {"asked": [*h[-2:], q]}, "history-lost", "error", [3]),
        (lambda q, h, ids: {"asked": [q], "previous_response_id": ids[:2][-1]}, "history-lost", "error", [3]),
        (lambda q, h, ids: {"asked": [*h, q], "previous_response_id": ids[-1]}, "history-added", "error", [2, 3]),
        (
            with_fields(replayed, lambda *_: {"instructions": "Be chatty."}),
            "system-prompt-changed",
            "error",
            [1, 2, 3],
        ),
        (
            with_fields(chained, lambda q, *_: {"instructions": None, "asked": [t.system(PROMPT), q]}),
            "system-prompt-changed",
            "error",
            [2, 3],
        ),
    ],
    ids=["no history", "no answers", "trimmed", "stale id", "doubled", "other prompt", "prompt piles up"],
)
def test_a_context_that_differs(style, rule, severity, calls):
    result = compared(chat_run(), responses_run(style))
    assert serious(result) == {rule: severity}
    assert [call.number for call in finding(result, rule).calls] == calls


def test_timestamps_and_the_teams_own_patterns_are_no_change():
    def after(prompt):
        return responses_run(with_fields(chained, lambda *_: {"instructions": prompt}))

    assert verdict(chat_run("Today is 2026-03-01 09:00."), after("Today is 2026-03-02 17:45.")) == {}
    assert verdict(chat_run("Build red-fox."), after("Build old-owl.")) == {"system-prompt-changed": "error"}
    assert verdict(chat_run("Build red-fox."), after("Build old-owl."), volatile=(r"\w+-\w+",)) == {}


def test_one_of_two_system_messages_gone_is_an_error_and_joining_them_is_not():
    before = t.on_chat([t.system("Be brief."), t.system("Use metric units."), t.user("Hi")], t.completion("A"))

    def after(prompt):
        return t.on_responses("Hi", t.response("A"), instructions=prompt, store=False)

    assert verdict(before, after("Be brief.\n\nUse metric units.")) == {}
    assert verdict(before, after("Be brief.")) == {"system-prompt-changed": "error"}


def test_a_system_prompt_folded_into_the_question_is_not_lost():
    before = t.on_chat([t.system(PROMPT), t.user("Hi there")], t.completion("A"))
    after = t.on_responses(f"{PROMPT}\nHi there", t.response("A"), store=False)
    assert verdict(before, after) == {"system-prompt-changed": "error"}


def test_a_past_that_is_not_in_the_capture_is_not_checked_rather_than_lost():
    after = t.on_responses(QUESTIONS[2], t.response("A"), previous_response_id="resp_elsewhere", store=True)
    result = compared(chat_run()[2], after)
    assert (serious(result), len(result.pairs)) == ({}, 1)
    assert any("history of 1 turn after" in sentence for sentence in result.not_checked)


def joined_late(**fields):
    return t.on_responses(QUESTIONS[2], t.response("A"), previous_response_id="resp_elsewhere", store=True, **fields)


def test_instructions_that_stop_on_a_chain_that_began_elsewhere():
    before = joined_late(instructions=PROMPT)
    assert verdict(before, joined_late()) == {"system-prompt-lost": "warning"}
    assert verdict(before, joined_late(instructions=PROMPT)) == {}


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        ({"asked": "Hello", "instructions": PROMPT}, {"system-prompt-lost": "error"}),
        ({"asked": [t.system(PROMPT), t.user("Hello")]}, {}),
    ],
    ids=["as instructions", "in input"],
)
def test_other_conversations_show_where_the_app_puts_its_system_prompt(opening, expected):
    before = [chat_run()[2], t.on_chat([t.system(PROMPT), t.user("Hello")], t.completion("A"), store=True)]
    assert verdict(before, [joined_late(), t.on_responses(reply=t.response("A"), store=True, **opening)]) == expected


def tool_run(protocol, arguments, result):
    if protocol == "chat":
        call, fields = t.chat_call("find", arguments), {"tools": [t.chat_tool("find")]}
        history = [t.user("Find it"), t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call, result)]
        return [
            t.on_chat(history[:1], t.completion(None, call), **fields),
            t.on_chat(history, t.completion("A"), **fields),
        ]
    call, fields = t.function_call("find", arguments), {"tools": [t.tool("find", strict=False)], "store": False}
    history = [t.user("Find it"), call, t.function_output(call, result)]
    return [t.on_responses(history[:1], t.response(call), **fields), t.on_responses(history, t.response("A"), **fields)]


@pytest.mark.parametrize(
    ("arguments", "result", "expected"),
    [
        ('{ "id": "the park" }', '{"b": 2,  "a": 1}', {}),
        ('{"id": "a park"}', '{"a": 9}', {}),
        ('{"id": "the park"}', '"{\\"a\\": 1, \\"b\\": 2}"', {"tool-result-changed": "error"}),
        ('{"id": "the park"}', "", {"tool-result-changed": "error"}),
    ],
    ids=["same JSON", "follows from other arguments", "encoded twice", "empty"],
)
def test_tool_results(arguments, result, expected):
    before = tool_run("chat", '{"id":"the park"}', '{"a":1,"b":2}')
    assert verdict(before, tool_run("responses", arguments, result)) == expected


PICTURE = "data:image/png;base64,AAAA"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([{"image_url": PICTURE, "detail": "high"}], {}),
        ([{"file_id": "file-1", "detail": "high"}], {}),
        ([{"image_url": PICTURE}], {"attachment-changed": "error"}),
        ([{"image_url": PICTURE + "BBBB", "detail": "high"}], {"attachment-changed": "error"}),
        ([{"image_url": PICTURE.replace("png", "PNG"), "detail": "high"}], {}),
        ([{"image_url": PICTURE.replace("png", "jpeg"), "detail": "high"}], {"attachment-changed": "error"}),
        ([], {"attachment-lost": "error"}),
    ],
)
def test_attachments(parts, expected):
    asked = [
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": PICTURE, "detail": "high"}},
    ]
    migrated = [{"type": "input_text", "text": "What is this?"}, *({"type": "input_image"} | part for part in parts)]
    after = t.on_responses([t.user(migrated)], t.response("A"), store=False)
    assert verdict(t.on_chat([t.user(asked)], t.completion("A")), after) == expected
