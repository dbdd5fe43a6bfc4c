from tests.support.judging import Case, each, findings, verdicts
from tests.support.traffic import (
    chat_call,
    chat_tool,
    completion,
    exchange,
    message,
    on_chat,
    on_responses,
    response,
    usage,
)

CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
REFUSAL = message("") | {"content": [{"type": "refusal", "refusal": "No."}]}


def gets(*output, limit=64, **fields):
    return on_responses("Hi", response(*output, **fields), max_output_tokens=limit)


def fails(verdict, words, call):
    return Case(verdict, words, call, gets("The order has shipped."))


def ending(reason):
    reply = completion("Hello.")
    reply["choices"][0]["finish_reason"] = reason
    return on_chat("Hi", reply)


@each(
    fails("error cut-off-reported-complete", "max_output_tokens|completed", gets("The order has", usage=usage(20, 64))),
    fails("warning cut-off-reported-complete", "may have", gets('{"id": 7}', usage=usage(20, 64))),
    fails("error cut-off-reported-complete", "max_tokens|length", on_chat("Hi", completion("The order"), max_tokens=5)),
    fails("error cut-off-reported-complete", "incomplete_details", gets("The", **CUT | {"status": "completed"})),
    fails("warning answer-cut-off", "max_output_tokens 64", gets("The order", **CUT)),
    fails(
        "warning answer-cut-off", "reasoning_tokens|empty", gets(REASONING, usage=usage(20, 64, reasoning=64), **CUT)
    ),
    fails("warning answer-cut-off", "length", ending("length")),
    fails("warning answer-unfinished", "finish_reason", ending(None)),
    fails("note answer-unfinished", "eos", ending("eos")),
    Case(
        "error answer-unfinished",
        "in_progress",
        gets(status="in_progress"),
        on_responses("Hi", response(status="queued"), background=True),
    ),
    fails("error answer-empty", "output|output_tokens", gets()),
    fails("warning answer-empty", "only reasoning", gets(REASONING)),
    fails("error answer-empty", "choices", on_chat("Hi", completion(choices=[]))),
    fails("warning answer-refused", "refusal", gets(REFUSAL)),
    fails("warning answer-refused", "content_filter", ending("content_filter")),
    fails("warning answer-field-missing", "annotations", gets(message("Hello.", annotations=None))),
    fails(
        "error answer-field-missing",
        "arguments|string",
        on_chat("Hi", completion(None, chat_call("a", {"id": "7"})), tools=[chat_tool("a")]),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_background_answer_is_judged_once_however_often_it_is_polled():
    final = response(REFUSAL)
    start = on_responses("Hi", final | {"status": "queued", "output": []}, background=True)
    polls = [exchange(f"/responses/{final['id']}", None, final, method="GET") for _ in range(3)]
    [finding] = findings(start, *polls)
    assert [call.number for call in finding.calls] == [2]


def test_an_answer_may_end_at_the_limit_on_a_server_that_reports_its_cuts():
    at_the_limit = gets("It has shipped.", usage=usage(20, 64))
    assert verdicts(at_the_limit) == ["error cut-off-reported-complete"]
    assert verdicts(at_the_limit, gets("The order", **CUT)) == ["warning answer-cut-off"]
