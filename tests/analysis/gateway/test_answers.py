import pytest

from tests.analysis.gateway.sides import HELLO, chat, only, responses, serious, through
from tests.support.traffic import (
    chat_call,
    chat_chunks,
    chat_tool,
    chat_usage,
    completion,
    function_call,
    message,
    numbered,
    response,
    response_events,
    tool,
    usage,
)

CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
WITH_USAGE = {"stream_options": {"include_usage": True}}
TWO_CALLS = completion(None, chat_call("get", call_id="call_1"), chat_call("put", call_id="call_2"))


def answered(at_client, at_upstream):
    """A Responses client and a Chat upstream."""
    tools = [make(name, strict=True) for make in (tool, chat_tool) for name in ("get", "put")]
    return through(responses(reply=at_client, tools=tools[:2]), chat(reply=at_upstream, tools=tools[2:]))


def with_message_fields(**fields):
    at_upstream = completion(HELLO)
    at_upstream["choices"][0]["message"] |= fields
    return at_upstream


def test_faithful_streams_are_quiet_both_ways():
    on_responses = responses(reply=response_events(response(HELLO)))
    on_chat = chat(reply=chat_chunks(completion(HELLO)), **WITH_USAGE)
    assert through(on_responses, on_chat).findings == through(on_chat, on_responses).findings == []


def test_several_messages_may_become_one_text():
    assert through(chat(reply=completion("One.\n\nTwo.")), responses(reply=response("One.", "Two."))).findings == []


@pytest.mark.parametrize("at_client", ["Hellothere.", "there.", HELLO + HELLO])
def test_changed_text(at_client):
    assert "there" not in only(answered(response(at_client), completion(HELLO)), "gateway-changed-output")


def test_a_lost_tool_call_is_named():
    result = answered(response(function_call("get", call_id="call_1")), TWO_CALLS)
    assert "the tool call put (call_2" in only(result, "gateway-dropped-output")


@pytest.mark.parametrize(
    ("second", "words"),
    [(function_call("put", "{", "call_2"), "arguments"), (function_call("put", call_id="call_1"), "call id")],
)
def test_a_spoilt_tool_call_is_reported_once(second, words):
    result = answered(response(function_call("get", call_id="call_1"), second), TWO_CALLS)
    assert words in only(result, "gateway-changed-output")


def test_arguments_that_arrive_only_at_the_end():
    events = response_events(response(function_call("get")))
    late = numbered([event for event in events if not event["type"].endswith(".delta")])
    result = through(*(responses(reply=reply, tools=[tool("get")]) for reply in (late, events)))
    assert "arguments deltas" in only(result, "gateway-dropped-output", "warning")


def test_a_refusal_passed_off_as_text():
    result = answered(response("I cannot."), with_message_fields(content=None, refusal="I cannot."))
    assert "refusal" in only(result, "gateway-changed-output")


def test_reasoning():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Think first."}]}
    at_upstream = with_message_fields(reasoning_content="Think first.")
    assert serious(answered(response(thought, HELLO), at_upstream)) == []
    assert serious(answered(response(thought, HELLO), completion(f"<think>Think first.</think>{HELLO}"))) == []
    assert "reasoning_content" in only(answered(response(HELLO), at_upstream), "gateway-dropped-output", "warning")
    assert "reasoning" in only(answered(response(f"Think first.{HELLO}"), at_upstream), "gateway-changed-output")


def test_citations():
    cited = {"url": "https://news.example.test/a"}
    at_upstream = with_message_fields(annotations=[{"type": "url_citation", "url_citation": cited}])
    assert (
        serious(answered(response(message(HELLO, annotations=[{"type": "url_citation", **cited}])), at_upstream)) == []
    )
    assert "annotations" in only(answered(response(HELLO), at_upstream), "gateway-dropped-output")


def test_a_citation_that_marks_other_words():
    cited = {"type": "url_citation", "url": "https://news.example.test/a", "start_index": 0}
    sides = (responses(reply=response(message(HELLO, annotations=[cited | {"end_index": end}]))) for end in (2, 5))
    assert "end_index" in only(through(*sides), "gateway-changed-output", "warning")


def test_log_probabilities():
    at_upstream = completion(HELLO)
    at_upstream["choices"][0]["logprobs"] = {"content": [{"token": "Hello", "logprob": -0.1}]}
    bare, full = (chat(reply=reply, logprobs=True) for reply in (completion(HELLO), at_upstream))
    assert "logprobs" in only(through(bare, full), "gateway-dropped-output")
    assert serious(through(full, full)) == []


def test_a_cut_off_answer_must_say_so():
    at_upstream = completion(HELLO, finish="length")
    assert serious(answered(response(HELLO, **CUT), at_upstream)) == []
    assert "from length to completed" in only(answered(response(HELLO), at_upstream), "gateway-changed-finish")
    assert "to stop" in only(through(chat(), responses(reply=response(HELLO, **CUT))), "gateway-changed-finish")


def test_tool_calls_that_end_in_stop():
    client = chat(reply=completion(None, chat_call("get", call_id="call_1"), finish="stop"), tools=[chat_tool("get")])
    upstream = responses(reply=response(function_call("get", call_id="call_1")), tools=[tool("get", strict=False)])
    assert "tool_calls" in only(through(client, upstream), "gateway-changed-finish")


@pytest.mark.parametrize(
    ("at_client", "at_upstream", "rule", "severity", "words"),
    [
        (None, chat_usage(), "gateway-lost-usage", "error", "prompt_tokens 20"),
        (usage(0, 0), chat_usage(), "gateway-changed-usage", "error", "usage.prompt_tokens from 20 to 0"),
        (usage(), chat_usage(cached=8), "gateway-changed-usage", "error", "input_tokens_details.cached_tokens"),
        (usage(), None, "gateway-invented-usage", "warning", "the gateway's own"),
    ],
)
def test_usage(at_client, at_upstream, rule, severity, words):
    assert words in only(
        answered(response(HELLO, usage=at_client), completion(HELLO, usage=at_upstream)), rule, severity
    )


def test_a_chat_stream_gets_usage_only_if_it_asks():
    events, upstream = chat_chunks(completion(HELLO, usage=None)), responses(reply=response_events(response(HELLO)))
    assert serious(through(chat(reply=events), upstream)) == []
    only(through(chat(reply=events, **WITH_USAGE), upstream), "gateway-lost-usage")


def test_a_usage_chunk_that_the_client_did_not_ask_for():
    *chunks, finish, counts, done = whole = chat_chunks(completion(HELLO))
    upstream = chat(reply=whole, **WITH_USAGE)
    assert "include_usage" in only(through(chat(reply=whole), upstream), "gateway-changed-output", "warning")
    assert serious(through(chat(reply=[*chunks, finish | {"usage": counts["usage"]}, done]), upstream)) == []


def test_broken_characters_are_named_as_such():
    assert "U+FFFD" in only(answered(response("Caf\ufffd\ufffd."), completion("Café.")), "gateway-changed-output")


def test_a_lost_finish_reason():
    at_client = completion(HELLO)
    at_client["choices"][0]["finish_reason"] = None
    assert "finish_reason" in only(through(chat(reply=at_client), responses()), "gateway-changed-finish")


def test_no_arguments_must_stay_json():
    at_client, at_upstream = function_call("get", "", "call_1"), chat_call("get", "{}", "call_1")
    result = through(responses(reply=response(at_client)), chat(reply=completion(None, at_upstream)))
    assert ("gateway-changed-output", "error") in serious(result)


def test_reasoning_may_be_both_summary_and_content():
    summary, content = ([{"type": kind, "text": "Hm."}] for kind in ("summary_text", "reasoning_text"))
    thought = {"type": "reasoning", "id": "rs_1", "summary": summary, "content": content}
    assert serious(answered(response(thought, HELLO), with_message_fields(reasoning_content="Hm."))) == []


def test_the_old_function_call_has_no_id_to_lose():
    at_client = with_message_fields(content=None, function_call=chat_call("get")["function"])
    at_client["choices"][0]["finish_reason"] = "function_call"
    client = chat(reply=at_client, functions=[chat_tool("get")["function"]])
    upstream = responses(reply=response(function_call("get")), tools=[tool("get", strict=False)])
    assert serious(through(client, upstream)) == []


def test_a_generated_image_is_the_answer():
    image = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "iVBORw0KGgo="}
    result = through(chat(), responses(reply=response(image, HELLO)))
    assert "image_generation_call" in only(result, "gateway-dropped-output")


SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}


@pytest.mark.parametrize(
    ("item", "lost", "words"),
    [
        (message("One moment."), {"phase": "commentary"}, "phase"),
        (SEARCH, {"action": {"type": "search", "sources": [{"url": "https://example.test"}]}}, "action.sources"),
    ],
)
def test_what_a_pass_through_strips_from_an_item(item, lost, words):
    result = through(*(responses(reply=response(first, HELLO)) for first in (item, item | lost)))
    assert words in only(result, "gateway-dropped-output")


def test_a_service_tier_that_was_not_the_one_served():
    sides = (responses(reply=response(HELLO, service_tier=tier), service_tier="flex") for tier in ("flex", "default"))
    assert "service_tier" in only(through(*sides), "gateway-changed-output", "warning")


SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def calling(streamed, call=(), function=(), **beside):
    made = chat_call("get", call_id="call_1") | dict(call)
    made["function"] |= function
    whole = completion(None, made, usage=None if streamed else chat_usage())
    whole["choices"][0]["message"] |= beside
    chunks = chat_chunks(whole)
    chunks[0]["choices"][0]["delta"] |= beside
    return chat(reply=chunks if streamed else whole, tools=[chat_tool("get")])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"call": SIGNATURE}, "tool_calls[0].extra_content"),
        ({"function": {"thought_signature": "c2ln"}}, "tool_calls[0].function.thought_signature"),
        ({"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln"}]}, "message.reasoning_details"),
    ],
)
def test_a_signature_that_comes_with_a_tool_call(streamed, fields, path):
    signed = calling(streamed, **fields)
    result = through(calling(streamed), signed)
    only(result, "gateway-dropped-output")
    assert result.findings[0].evidence[0].path.endswith(path)
    assert serious(through(signed, signed)) == []


def test_a_picture_that_is_the_whole_message():
    made = with_message_fields(
        content="", images=[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    )
    assert "images" in only(through(chat(reply=completion("")), chat(reply=made)), "gateway-dropped-output")


def test_sources_on_a_streams_chunks():
    *chunks, done = bare = chat_chunks(completion(HELLO, usage=None))
    cited = [*(chunk | {"citations": ["https://example.test"]} for chunk in chunks), done]
    assert "citations" in only(through(chat(reply=bare), chat(reply=cited)), "gateway-dropped-output", "warning")


def test_the_result_of_a_hosted_call():
    call = {"type": "mcp_call", "id": "mcp_1", "name": "find", "server_label": "wiki", "arguments": "{}"}
    result = through(*(responses(reply=response(first, HELLO)) for first in (call, call | {"output": "Found."})))
    assert "output of the mcp_call" in only(result, "gateway-dropped-output")


@pytest.mark.parametrize(
    "step",
    [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "tool_search_output", "id": "ts_1", "execution": "server", "tools": []},
    ],
)
def test_a_chat_client_misses_no_step_that_chat_cannot_show(step):
    assert serious(through(chat(), responses(reply=response(step, HELLO)))) == []


def test_a_translation_may_leave_out_a_providers_aside_but_not_a_signature():
    assert serious(answered(response(HELLO), with_message_fields(provider_metadata={"region": "north"}))) == []
    assert "extra_content" in only(
        answered(response(HELLO), with_message_fields(**SIGNATURE)), "gateway-dropped-output", "warning"
    )


def test_a_warning_does_not_hide_an_error_in_the_stream():
    events = response_events(response(HELLO))
    spoilt = [event | {"delta": "?"} if "delta" in event else event for event in events]
    limits = {"response_headers": [("content-type", "text/event-stream"), ("x-ratelimit-remaining-tokens", "9")]}
    assert ("stream-text-differs", "error") in serious(
        through(responses(reply=spoilt), responses(reply=events, wire=limits))
    )


def test_tool_calls_that_are_spread_over_choices():
    calls = TWO_CALLS["choices"][0]["message"]["tool_calls"]
    spread = TWO_CALLS | {
        "choices": [completion(None, call)["choices"][0] | {"index": n} for n, call in enumerate(calls)]
    }
    result = through(*(chat(reply=reply, tools=[chat_tool("get"), chat_tool("put")]) for reply in (spread, TWO_CALLS)))
    assert "moved to choices[1]" in only(result, "gateway-changed-output")


def test_reasoning_put_into_the_text_is_one_finding():
    at_client, at_upstream = (
        completion(f"<think>\nThink first.\n</think>{HELLO}"),
        with_message_fields(reasoning="Think first."),
    )
    assert "reasoning" in only(through(chat(reply=at_client), chat(reply=at_upstream)), "gateway-changed-output")


def test_a_stream_that_lost_its_tool_calls_is_not_also_buffered():
    at_upstream = response("One moment.", function_call("get"), function_call("get"))
    client = chat(reply=chat_chunks(completion("One moment.", usage=None)), tools=[chat_tool("get")])
    only(through(client, responses(reply=response_events(at_upstream), tools=[tool("get")])), "gateway-dropped-output")


def test_a_choices_own_field_is_a_note_when_a_pass_through_loses_or_alters_it():
    def filtered(results):
        whole = completion(HELLO)
        whole["choices"][0]["content_filter_results"] = results
        return chat(reply=whole)

    upstream = filtered({"hate": {"filtered": False}})
    for client, rule in ((filtered(None), "dropped"), (filtered({"hate": {"filtered": True}}), "changed")):
        (finding,) = through(client, upstream).findings
        assert (finding.rule, finding.severity) == (f"gateway-{rule}-output", "note")
        assert "choices[0].content_filter_results" in finding.message


def test_a_changed_answer_does_not_hide_a_fault_of_the_envelope():
    client = response("Hello.")
    del client["created_at"]
    rules = {finding.rule for finding in through(responses(reply=client), responses()).findings}
    assert rules == {"gateway-changed-output", "answer-field-missing"}


def test_the_apps_own_limit_is_not_blamed_on_the_gateway():
    *events, _ = response_events(cut := response(HELLO, **CUT))
    client = responses(reply=numbered([*events, {"type": "response.completed", "response": cut}]), max_output_tokens=16)
    upstream = chat(reply=chat_chunks(completion(HELLO, finish="length")), max_tokens=16, **WITH_USAGE)
    assert [f.party for f in through(client, upstream).findings if f.rule == "answer-cut-off"] == ["app"]
