import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapdiff.analysis.check import check
from tapdiff.analysis.findings.options import Options
from tests.support import traffic as t
from tests.support.generated_calls import SEEDED, completions, responses
from tests.support.round_trip import OTHER, answer_facts, answered, read_whole, unreported
from tests.support.sdk_types import answer_faults, stream_faults

ANSWERS = completions().map(lambda body: ("chat", body)) | responses().map(lambda body: ("responses", body))
SCORES = [{"token": "Hi", "logprob": -0.1, "bytes": [72, 105], "top_logprobs": []}]


def asking(protocol, stream=False, **fields):
    if protocol == "responses":
        request_body = {"input": "Hi", "tools": [t.tool(name, strict=True) for name in ("get_order", "track")]}
    else:
        request_body = {"messages": [t.user("Hi")], "tools": [t.chat_tool(name) for name in ("get_order", "track")]}
        request_body |= {"stream_options": {"include_usage": True}} if stream else {}
    return request_body | {"model": t.MODEL, "stream": stream} | fields


def recorded(protocol, reply, **fields):
    path = "/chat/completions" if protocol == "chat" else "/responses"
    return t.exchange(path, asking(protocol, isinstance(reply, list), **fields), reply)


def written(source, reply, target, recorded_with=None, **fields):
    answer = read_whole(recorded(source, reply, **recorded_with or {})).response
    return answered(answer, asking(target, **fields), target)


def findings(raw):
    return {found.rule for found in check(t.capture_of(raw), Options()).findings if found.severity != "note"}


@SEEDED
@given(ANSWERS, st.booleans())
def test_there_and_back_keeps_the_meaning_or_reports_the_loss(drawn, stream):
    source, body = drawn
    answer = read_whole(recorded(source, body)).response
    for target in (OTHER[source], source):
        raw, (sent, losses), events = answered(answer, asking(target, stream), target)
        read = read_whole(raw).response
        before = [fact for fact in answer_facts(answer) if not (answer.error and fact[0].startswith("usage"))]
        assert unreported(before, answer_facts(read), losses) == []
        assert stream_faults(events, target) == []
        assert answer.error or answer_faults(sent, target) == []
        answer = read


@SEEDED
@given(ANSWERS, st.booleans())
def test_writing_on_its_own_protocol_loses_nothing(drawn, stream):
    protocol, body = drawn
    answer = read_whole(recorded(protocol, body)).response
    raw, (_, losses), _ = answered(answer, asking(protocol, stream), protocol)
    assert [loss for loss in losses if not loss.path.endswith("cache_write_tokens")] == []
    assert [fact for _, fact in answer_facts(read_whole(raw).response)] == [fact for _, fact in answer_facts(answer)]


@SEEDED
@given(ANSWERS, st.sampled_from(["chat", "responses"]), st.booleans())
def test_check_finds_nothing_that_the_recording_did_not_have(drawn, target, stream):
    source, body = drawn
    if body.get("status") in (None, "completed"):
        assert findings(written(source, body, target, stream=stream)[0]) <= findings(recorded(source, body))


def test_the_type_check_can_fail():
    assert answer_faults(t.response("Hi") | {"output": [{"type": "message"}]}, "responses")
    assert stream_faults([{"type": "response.output_text.delta"}], "responses")


def test_usage_is_never_made_up():
    _, (body, _), _ = written("chat", t.completion("Hi", usage=None), "responses")
    assert body["usage"] is None


def test_reasoning_that_was_counted_beside_the_output_is_counted_within_it():
    usage = t.chat_usage(10, 5, reasoning=100) | {"total_tokens": 115}
    _, (body, _), _ = written("chat", t.completion("Hi", usage=usage), "responses")
    assert (body["usage"]["output_tokens"], body["usage"]["total_tokens"]) == (105, 115)


def test_a_chat_stream_has_usage_only_when_asked():
    _, _, events = written("responses", t.response("Hi"), "chat", stream=True, stream_options=None)
    assert events[-1] == "[DONE]"
    assert not any("usage" in event for event in events[:-1])


@pytest.mark.parametrize("stream", [False, True])
def test_each_choice_keeps_its_own_ending(stream):
    body = t.completion("Whole.")
    body["choices"].append({"index": 1, "message": t.assistant("Cut o"), "finish_reason": "length"})
    answer = read_whole(written("chat", body, "chat", stream=stream, n=2)[0]).response
    assert ([item.text for item in answer.items], answer.finishes) == (["Whole.", "Cut o"], ("stop", "length"))
    _, (response, losses), _ = written("chat", body, "responses")
    assert (response["status"], len(response["output"]), losses[0].path) == ("completed", 1, "choices[1]")


def test_a_request_with_functions_gets_a_function_call():
    reply = t.response(t.function_call("track"))
    _, (body, _), _ = written("responses", reply, "chat", tools=None, functions=[{"name": "track"}])
    assert body["choices"][0]["finish_reason"] == "function_call"
    assert body["choices"][0]["message"]["function_call"] == {"name": "track", "arguments": '{"id":"7"}'}


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_cross_over_both_ways(stream):
    body = t.completion("Hi")
    body["choices"][0]["logprobs"] = {"content": SCORES}
    raw, (response, _), _ = written(
        "chat", body, "responses", {"logprobs": True}, stream=stream, include=["message.output_text.logprobs"]
    )
    assert response["output"][0]["content"][0]["logprobs"] == SCORES
    raw, _, _ = answered(read_whole(raw).response, asking("chat", stream, logprobs=True), "chat")
    _, (completion, _), _ = answered(read_whole(raw).response, asking("chat", logprobs=True), "chat")
    assert completion["choices"][0]["logprobs"]["content"] == SCORES


def test_citations_point_into_the_joined_text():
    note = {"type": "url_citation", "url": "https://example.test/", "title": "T", "start_index": 0, "end_index": 4}
    _, (body, _), _ = written("responses", t.response("One. ", t.message("Two.", annotations=[note])), "chat")
    message = body["choices"][0]["message"]
    cited = message["annotations"][0]["url_citation"]
    assert message["content"][cited["start_index"] : cited["end_index"]] == "Two."


def test_encrypted_reasoning_is_kept_even_when_the_terminal_event_has_no_output():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
    events = t.response_events(t.response(thought, "Hi"))
    events[-1]["response"] = events[-1]["response"] | {"output": []}
    _, (body, _), _ = written("responses", events, "responses")
    assert body["output"][0] == thought


def test_a_response_echoes_the_request_that_it_answers():
    fields = {"instructions": "Be brief.", "max_output_tokens": 99, "store": False, "reasoning": {"effort": "low"}}
    _, (body, _), _ = written("chat", t.completion("Hi"), "responses", **fields)
    assert {key: body[key] for key in fields} == fields
    assert (body["temperature"], body["text"]["format"]) == (1, {"type": "text"})


@pytest.mark.parametrize("stream", [False, True])
def test_a_providers_own_fields_stay_on_their_protocol_and_are_reported_on_the_other(stream):
    counts = t.chat_usage() | {"cost": 0.5, "completion_tokens_details": {"audio_tokens": 3, "text_tokens": 0}}
    reply = t.completion(None, t.chat_call("track"), usage=counts)
    reply["choices"][0]["message"]["signature"] = "sealed"
    raw, home, _ = written("chat", reply, "chat", stream=stream)
    assert (home.body["usage"], home.losses) == (counts, ())
    assert b'"signature":"sealed"' in raw.response_body.replace(b" ", b"")
    lost = {loss.path for loss in written("chat", reply, "responses", stream=stream)[1].losses}
    assert {"choices[0].message.signature", "usage.cost", "usage.completion_tokens_details.audio_tokens"} <= lost
    assert "usage.completion_tokens_details.text_tokens" not in lost


@pytest.mark.parametrize("finish", ["stop", "tool_calls"])
def test_a_tool_call_ends_on_chat_as_it_was_recorded_there(finish):
    reply = t.completion(None, t.chat_call("track"), finish=finish)
    assert written("chat", reply, "chat")[1].body["choices"][0]["finish_reason"] == finish


@pytest.mark.parametrize("stream", [False, True])
def test_a_malformed_field_of_a_recorded_completion_is_not_written_again(stream):
    completion = t.completion("Looking", t.chat_call("find") | {"type": "tool_call", "index": 0})
    completion["choices"][0]["message"] |= {"function_call": "none", "trace": "t1"}
    recorded = read_whole(t.on_chat("Hi", completion)).response
    _, written, _ = answered(recorded, {"model": t.MODEL, "messages": [t.user("Hi")], "stream": stream}, "chat")
    message = written.body["choices"][0]["message"]
    assert (message["tool_calls"][0]["type"], message["trace"]) == ("function", "t1")
    assert "function_call" not in message
