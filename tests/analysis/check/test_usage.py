from tests.support.judging import Case, all_findings, each, verdicts
from tests.support.traffic import (
    MODEL,
    chat_chunks,
    chat_usage,
    completion,
    on_chat,
    on_responses,
    response,
    response_events,
    tool,
    usage,
    user,
)

PDF = {"type": "input_file", "filename": "rota.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}
ESSAY = " ".join(f"word{n}" for n in range(3000))
APART = chat_usage(20, 5, reasoning=90) | {"total_tokens": 115}


def counts(reported, prompt="Hi", text="Hello."):
    return on_responses(prompt, response(text, usage=reported))


def chat_counts(reported, **request):
    return on_chat("Hi", completion("Hello.", usage=reported, model=request.get("model", MODEL)), **request)


def chat_stream(reported, **request):
    return on_chat("Hi", chat_chunks(completion("Hello.", usage=reported)), **request)


def with_reasoning(tokens):
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    return on_responses("Hi", response(item, "Hello.", usage=usage(reasoning=tokens)))


def fails(verdict, words, call):
    return Case(verdict, words, call, counts(usage()))


UNEXPLAINED = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 115}
WITH_USAGE = {"stream_options": {"include_usage": True}}


@each(
    fails("warning usage-missing", "usage", counts(None)),
    fails(
        "warning usage-missing",
        "response.completed",
        on_responses("Hi", response_events(response("Hello.", usage=None))),
    ),
    fails("warning usage-missing", "total_tokens", counts(usage() | {"total_tokens": None})),
    Case(
        "warning usage-missing",
        "include_usage",
        chat_stream(None, **WITH_USAGE),
        chat_stream(chat_usage(), **WITH_USAGE),
    ),
    fails("warning usage-zero", "input_tokens and output_tokens", counts(usage(0, 0))),
    fails("error usage-sums-wrong", "total_tokens|25", counts(usage() | {"total_tokens": 30})),
    fails("error usage-sums-wrong", "cached_tokens", counts(usage(cached=21))),
    fails("error usage-sums-wrong", "reasoning_tokens", counts(usage(reasoning=6))),
    fails("error usage-sums-wrong", "negative", counts(usage(cached=-1))),
    Case(
        "error usage-sums-wrong",
        "reasoning_tokens",
        counts(usage(20, 5, reasoning=90) | {"total_tokens": 115}),
        chat_counts(APART),
    ),
    Case(
        "warning usage-sums-wrong",
        "prompt_tokens",
        chat_counts(UNEXPLAINED),
        chat_counts(UNEXPLAINED, model="gemini-3-pro"),
    ),
    fails("error usage-in-other-names", "prompt_tokens|input_tokens", counts(chat_usage())),
    Case(
        "warning input-not-counted",
        "input_file|rota.pdf",
        counts(usage(6), [user([PDF])]),
        counts(usage(300), [user([PDF])]),
    ),
    Case("warning input-not-counted", "truncated", counts(usage(1024), ESSAY), counts(usage(6000), ESSAY)),
    Case(
        "warning output-not-counted",
        "output_tokens",
        counts(usage(20, 1), text=ESSAY),
        counts(usage(20, 6000), text=ESSAY),
    ),
    fails("warning usage-missing", "input_tokens_details", counts(usage() | {"input_tokens_details": None})),
    Case("warning output-not-counted", "reasoning_tokens is 0", with_reasoning(0), with_reasoning(2)),
    Case("warning output-lost", "900 tokens|6 bytes", counts(usage(20, 900)), counts(usage(20, 900, reasoning=832))),
    Case(
        "warning input-not-counted",
        "instructions",
        on_responses("Hi", response("Hello."), instructions="Answer as a dog would. " * 50),
        on_responses("Hi", response("Hello.", usage=usage(320)), instructions="Answer as a dog would. " * 50),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_chat_stream_that_asked_for_no_usage_is_a_note():
    assert [(f.rule, f.severity) for f in all_findings(chat_stream(None))] == [("usage-missing", "note")]


def test_an_answer_that_serve_had_no_usage_for_is_no_fault():
    served = {"response_headers": [("x-tapdiff-recorded-call", "1")]}
    assert all_findings(on_responses("Hi", response("Hello.", usage=None), served, store=False)) == []


def test_tools_that_the_input_tokens_cannot_hold_were_dropped_unless_they_are_deferred():
    def offers(**fields):
        tools = [tool("look_up", description="Finds an order by its number. " * 50, **fields)]
        return verdicts(on_responses("Hi", response("Hello."), tools=tools))

    assert offers() == ["warning input-not-counted"]
    assert offers(defer_loading=True) == []


def test_the_tokens_of_speech_are_no_lost_text():
    reply = completion("Hi", usage=chat_usage(20, 900))
    reply["choices"][0]["message"]["audio"] = {"id": "audio_1", "transcript": "Hi"}
    assert verdicts(on_chat("Hi", reply)) == []


def test_an_attachment_on_a_chained_turn_must_add_to_the_turn_before():
    def chain(tokens, **first):
        greeting = response("Hello.", usage=usage(500, 3))
        prompt = [user([{"type": "input_text", "text": "Sum this up."}, PDF])]
        reply = response("A rota.", usage=usage(tokens, 3))
        return on_responses("Hi", greeting, **first), on_responses(prompt, reply, previous_response_id=greeting["id"])

    assert verdicts(*chain(514)) == ["warning input-not-counted"]
    assert verdicts(*chain(900)) == []
    assert verdicts(*chain(514, tools=[tool("find")])) == ["warning tools-stopped"]
