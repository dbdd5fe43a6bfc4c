from tests.support.judging import Case, each, findings, verdicts
from tests.support.traffic import (
    chat_call,
    chat_tool,
    completion,
    exchange,
    function_call,
    message,
    on_chat,
    on_responses,
    response,
    tool,
    usage,
)

CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
MCP_CALL = {"type": "mcp_call", "id": "mcp_1", "name": "look_up", "arguments": "{}", "error": None}
REFUSAL = message("") | {"content": [{"type": "refusal", "refusal": "No."}]}


def gets(*output, limit=64, **fields):
    return on_responses("Hi", response(*output, **fields), max_output_tokens=limit)


def fails(verdict, words, call):
    return Case(verdict, words, call, gets("The order has shipped."))


def ending(reason):
    reply = completion("Hello.")
    reply["choices"][0]["finish_reason"] = reason
    return on_chat("Hi", reply)


def compacts(*output):
    return exchange("/responses/compact", {"input": "Hi"}, response(*output, object="response.compaction"))


def fetched_again(**changes):
    made = response("Hello.")
    return [on_responses("Hi", made), exchange(f"/responses/{made['id']}", None, made | changes, method="GET")]


def calls_after(*output):
    return on_responses("Hi", response(*output, function_call("look_up")), tools=[tool("look_up")])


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
    fails("warning answer-unfinished", "eos", ending("eos")),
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
    fails("warning answer-cut-off", "incomplete_details", gets("The order", status="incomplete")),
    fails("warning answer-unfinished", "requires_action", gets("Hello.", status="requires_action")),
    fails("warning item-unfinished", "output[0]|in_progress", gets(message("Hello.") | {"status": "in_progress"})),
    Case(
        "warning hosted-tool-failed",
        "mcp_call|error",
        gets(MCP_CALL | {"error": "No."}, "Sorry."),
        gets(MCP_CALL, "Yes."),
    ),
    fails("error answer-field-missing", "content[0].type|output_text", gets(message("Hello.", type="text"))),
    fails("warning answer-field-missing", "summary", gets(REASONING | {"summary": None}, "Hello.")),
    fails("warning answer-field-missing", "object", gets("Hello.", object="chat.completion")),
    fails("warning answer-field-missing", "created_at|seconds", gets("Hello.", created_at=1_790_000_000_000)),
    Case(
        "warning answer-field-missing",
        "created_at|integer",
        gets("Hello.", created_at=1_790_000_000.5),
        gets("Hello.", created_at=1_790_000_000.0),
    ),
    fails(
        "warning answer-field-missing",
        "message.content|string",
        on_chat("Hi", completion([{"type": "text", "text": "Hello."}])),
    ),
    fails("warning answer-cut-off", "after 5 tokens|lower limit", gets("The", limit=4000, **CUT)),
    Case("warning output-unfit-to-replay", "out of order", gets("Hello.", REASONING), gets(REASONING, "Hello.")),
    Case(
        "warning output-unfit-to-replay",
        "empty message",
        calls_after(""),
        calls_after(message("") | {"phase": "commentary"}),
    ),
    Case("error compaction-missing", "empty", compacts(), compacts({"type": "compaction", "id": "cmp_1"})),
    fails("warning compaction-missing", "only message", compacts("A summary.")),
    Case("warning stored-response-differs", "empty", fetched_again(output=[]), fetched_again()),
    fails("warning stored-response-differs", "different id", fetched_again(id="resp_upstream")),
    fails("warning answer-field-missing", "model", gets("Hello.", model="")),
    fails("warning answer-field-missing", "role|assistant", gets(message("Hello.") | {"role": "model"})),
    fails("warning answer-field-missing", "status", gets(message("Hello.") | {"status": None})),
    fails("warning answer-field-missing", "summary_text", gets(REASONING | {"summary": [{"type": "x"}]}, "Hello.")),
    fails("warning answer-field-missing", "tools[0].name", gets("Hello.", tools=[chat_tool("look_up")])),
    fails(
        "warning answer-field-missing", "annotations[0].url", gets(message("A", annotations=[{"type": "url_citation"}]))
    ),
    fails("error answer-field-missing", "function_call", gets(chat_call("look_up"))),
    fails(
        "warning answer-field-missing", "index", on_chat("Hi", completion(choices=completion("A")["choices"] * 2), n=2)
    ),
    fails(
        "error answer-empty",
        "JSON that the request asked for",
        on_responses(
            "Hi",
            response(REASONING | {"content": [{"type": "reasoning_text", "text": "{}"}]}, usage=usage(reasoning=5)),
            text={"format": {"type": "json_object"}},
        ),
    ),
    fails("warning answer-field-missing", "output[0].id", gets({"type": "reasoning", "summary": []}, "Hello.")),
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
    assert verdicts(at_the_limit) == ["warning cut-off-reported-complete"]
    assert verdicts(at_the_limit, gets("The order", **CUT)) == ["warning answer-cut-off"]


def test_a_program_that_goes_on_to_its_next_call_is_healthy():
    called = function_call("look_up") | {"status": "in_progress", "caller": {"type": "program", "caller_id": "call_p"}}
    assert verdicts(on_responses("Hi", response(called, usage=usage(0, 0)), tools=[tool("look_up")])) == []
