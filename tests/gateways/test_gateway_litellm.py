"""`gateway` on the real LiteLLM. The model is scripted."""

import anthropic
import openai
import pytest

from tests.gateways.both_sides import SIGNATURE, BothSides, fields, finding, gateway_report, scripted_provider, serious
from tests.support import native_traffic, traffic

ORDER_TOOL = traffic.tool("get_order", description="Look up an order.", strict=True)
CHAT_TOOL = traffic.chat_tool("get_order", description="Look up an order.")
PDF = {"type": "input_file", "filename": "invoice.pdf", "file_data": "data:application/pdf;base64,JVBERi0xLjQK"}


@pytest.fixture(scope="module")
def through(start_litellm):
    with scripted_provider() as provider:
        sides = BothSides(provider.base_url)
        url = start_litellm(sides.behind, traffic.MODEL)
        yield lambda capture, *sdk: sides.recorded(capture, url, *sdk)


def test_translating_drops_fields_and_echoes_most_of_them(through, tmp_path):
    answer_format = {"type": "json_schema", "name": "answer", "description": "A reply.", "schema": traffic.schema("a")}
    with through(tmp_path) as client:
        client.responses.create(
            model="to-chat",
            instructions="You are an order assistant.",
            input=[traffic.user([{"type": "input_text", "text": "Sum this up."}, PDF])],
            include=["reasoning.encrypted_content"],
            max_output_tokens=200,
            max_tool_calls=3,
            metadata={"tenant": "north"},
            reasoning={"effort": "low", "summary": "auto"},
            store=False,
            temperature=0.2,
            text={"format": answer_format, "verbosity": "low"},
            truncation="auto",
            user="user-1",
        )
    report = gateway_report(tmp_path)
    echoed = {"metadata", "truncation", "user", "text.verbosity", "text.format.description"}
    assert fields(report, "Echoed") == echoed | {"reasoning.summary"}
    assert fields(report, "Dropped") == {"include[reasoning.encrypted_content]", "max_tool_calls"}
    assert {"instructions", "max_output_tokens", "input[].content[] (input_file)"} <= fields(report, "Translated")
    assert not report["passed"]


def test_translating_rewrites_developer_and_strict(through, tmp_path):
    asked = [{"role": "developer", "content": "Be brief."}, traffic.user("Hello.")]
    with through(tmp_path) as client:
        client.responses.create(model="to-chat", input=asked, tools=[traffic.tool("get_order")])
    report = gateway_report(tmp_path)
    assert serious(report) == {"gateway-changed-tool"}
    assert "developer became system" in finding(report, "gateway-changed-input")["message"]
    assert "strict of the tool get_order from omitted to false" in finding(report, "gateway-changed-tool")["message"]


def test_a_stream_that_broke_off_is_reported_as_completed(through, tmp_path):
    with through(tmp_path) as client:
        *_, last = client.responses.create(model="to-chat", input="Start, then break off.", stream=True)
    assert last.type == "response.completed"
    assert serious(gateway_report(tmp_path)) == {"gateway-masked-error", "gateway-invented-usage"}


def test_a_chain_is_refused_by_the_gateway_itself(through, tmp_path):
    with through(tmp_path) as client:
        first = client.responses.create(model="to-chat", input="My name is Ada.")
        with pytest.raises(openai.BadRequestError):
            client.responses.create(model="to-chat", input="What is my name?", previous_response_id=first.id)
    report = gateway_report(tmp_path)
    assert serious(report) == {"gateway-refused-call"}
    assert "previous_response_id" in finding(report, "gateway-refused-call")["message"]
    assert len(report["pairs"]) == 1


@pytest.mark.parametrize("model", ["passed", "to-chat"])
def test_a_tool_round_trip_loses_nothing_but_the_event_lines(through, tmp_path, model):
    history = [traffic.user("Where is order 7?")]
    with through(tmp_path) as client:
        (call,) = client.responses.create(model=model, input=history, tools=[ORDER_TOOL]).output
        history += [call.model_dump(exclude_none=True), traffic.function_output(call.model_dump(), "in transit")]
        list(client.responses.create(model=model, input=history, tools=[ORDER_TOOL], stream=True))
    report = gateway_report(tmp_path)
    assert serious(report) == {"event-name-wrong"}
    assert finding(report, "event-name-wrong")["at_fault"] == "gateway"
    assert [(pair["before_seq"], pair["after_seq"]) for pair in report["pairs"]] == [(1, 1), (2, 2)]


def test_a_chain_with_the_gateways_own_ids_is_faithful(through, tmp_path):
    with through(tmp_path) as client:
        first = client.responses.create(model="passed", input="My name is Ada.")
        client.responses.create(model="passed", input="What is my name?", previous_response_id=first.id)
    report = gateway_report(tmp_path)
    assert serious(report) == set()
    assert "previous_response_id" in fields(report, "Translated")


def test_chat_translated_to_responses_is_stored_unasked(through, tmp_path):
    with through(tmp_path) as client:
        client.chat.completions.create(model="to-responses", messages=[traffic.system("Be brief."), traffic.user("Hi")])
    report = gateway_report(tmp_path)
    assert serious(report) == {"gateway-changed-field"}
    assert fields(report, "Changed") == {"store", "model"}


def test_a_fall_back_is_one_pair(through, tmp_path):
    with through(tmp_path) as client:
        client.chat.completions.create(model="falls-back", messages=[traffic.user("Hello.")])
    report = gateway_report(tmp_path)
    assert f"from retired to {traffic.MODEL} after HTTP 404" in finding(report, "gateway-retried")["message"]
    assert [(pair["before_seq"], pair["after_seq"]) for pair in report["pairs"]] == [(1, 2)]
    assert report["passed"]


def chat_tool_loop(client, model, replayed=lambda message: message, **settings):
    history = [traffic.system("Be brief."), traffic.user("Where is order 7?")]
    request = {"model": model, "tools": [CHAT_TOOL], **settings}
    answer = client.chat.completions.create(messages=history, **request).choices[0].message
    message = replayed(answer.model_dump(exclude_none=True))
    history += [message, *(traffic.chat_output(call, "in transit") for call in message["tool_calls"])]
    list(client.chat.completions.create(messages=history, stream=True, **request))
    return message


def test_chat_over_messages_keeps_thinking_its_signature_and_the_cached_tokens(through, tmp_path):
    with through(tmp_path) as client:
        message = chat_tool_loop(client, "claude", reasoning_effort="low")
    assert message["thinking_blocks"][0]["signature"] == SIGNATURE
    report = gateway_report(tmp_path)
    assert serious(report) == {"gateway-invented-usage"}
    assert "reasoning_tokens" in finding(report, "gateway-invented-usage")["message"]
    assert {"reasoning_effort", "response usage.cache_read_input_tokens"} <= fields(report, "Translated")


def test_responses_over_messages_turns_encrypted_content_back(through, tmp_path):
    history = [traffic.user("Where is order 7?")]
    request = {"model": "claude", "tools": [ORDER_TOOL | {"strict": False}], "reasoning": {"effort": "low"}}
    with through(tmp_path) as client:
        reasoning, call = [
            item.model_dump(exclude_none=True) for item in client.responses.create(input=history, **request).output
        ]
        client.responses.create(
            input=[*history, reasoning, call, traffic.function_output(call, "in transit")], **request
        )
    assert SIGNATURE in reasoning["encrypted_content"]
    report = gateway_report(tmp_path)
    assert report["passed"]
    assert "input[].encrypted_content" in fields(report, "Translated")


def test_chat_over_gemini_carries_the_signature_in_an_invented_id(through, tmp_path):
    with through(tmp_path) as client:
        message = chat_tool_loop(client, "gemini")
    assert message["tool_calls"][0]["id"].endswith(SIGNATURE)
    report = gateway_report(tmp_path)
    assert serious(report) == {"gateway-dropped-tool", "call-id-too-long"}
    assert "additionalProperties" in finding(report, "gateway-dropped-tool")["message"]
    assert report["passed"]


def test_a_signature_that_the_client_loses_is_traced_to_where_the_gateway_put_it(through, tmp_path):
    def rebuilt(message):
        calls = [traffic.chat_call("get_order", call["function"]["arguments"]) for call in message["tool_calls"]]
        return {"role": "assistant", "tool_calls": calls}

    with through(tmp_path) as client, pytest.raises(openai.BadRequestError):
        chat_tool_loop(client, "gemini", rebuilt)
    assert "did not send it back" in finding(gateway_report(tmp_path), "gateway-request-rejected")["message"]


def test_529_is_passed_on_as_500_and_a_broken_stream_as_finished(through, tmp_path):
    with through(tmp_path) as client:
        with pytest.raises(openai.InternalServerError):
            client.chat.completions.create(model="claude", messages=[traffic.user("Are you overloaded?")])
        list(
            client.chat.completions.create(
                model="claude", messages=[traffic.user("Start, then break off.")], stream=True
            )
        )
    report = gateway_report(tmp_path)
    assert serious(report) == {"upstream-failed", "gateway-masked-error"}
    assert "HTTP 529" in finding(report, "upstream-failed")["message"]
    assert "no message_stop" in finding(report, "gateway-masked-error")["message"]


@pytest.mark.parametrize(
    ("model", "faults"),
    [("claude", set()), ("passed", set()), ("vllm", {"gateway-dropped-tool"}), ("gemini", {"gateway-dropped-tool"})],
)
def test_the_anthropic_sdk_runs_a_tool_loop_over_each_protocol(through, tmp_path, model, faults):
    history = [traffic.user("Where is order 7?")]
    request = {
        "model": model,
        "max_tokens": 200,
        "system": "Be brief.",
        "tools": [native_traffic.messages_tool("get_order")],
    }
    with through(tmp_path, anthropic.Anthropic) as client:
        calls = [
            block.model_dump(exclude_none=True) for block in client.messages.create(messages=history, **request).content
        ]
        results = [native_traffic.tool_result(call, "in transit") for call in calls]
        list(
            client.messages.create(
                messages=[*history, native_traffic.assistant(*calls), traffic.user(results)], stream=True, **request
            )
        )
    report = gateway_report(tmp_path)
    assert serious(report) == faults
    assert len(report["pairs"]) == 2


def test_a_messages_clients_stop_sequences_do_not_reach_responses(through, tmp_path):
    with through(tmp_path, anthropic.Anthropic) as client:
        client.messages.create(model="passed", max_tokens=200, messages=[traffic.user("Hi")], stop_sequences=["END"])
    assert "stop_sequences" in finding(gateway_report(tmp_path), "gateway-dropped-field")["message"]
