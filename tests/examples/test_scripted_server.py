import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from examples.scripted_server import ScriptedServer

GET_ORDER = {"name": "get_order", "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}}}
CHAT_TOOLS = [{"type": "function", "function": GET_ORDER}]
TOOLS = [{"type": "function", **GET_ORDER}]
TWO_ORDERS = "Where are A-1001 and A-1002?"
FOUR_ORDERS = "A-1001, A-1002, A-1003 and A-1004?"
GREETING_ANSWER = "I am a script, and know only about orders."


@pytest.fixture
def client():
    with ScriptedServer() as server:
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=server.base_url, api_key="unused", max_retries=0, http_client=direct) as client:
            yield client


def user(text):
    return [{"role": "user", "content": text}]


def raw_body(endpoint, **request):
    with endpoint.with_streaming_response.create(model="m", **request) as response:
        assert response.headers["x-request-id"].startswith("req_")
        return response.read().decode()


def frames(body):
    assert body.endswith("\n\n")
    return [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in body.split("\n\n")[:-1]]


@pytest.mark.parametrize(
    ("question", "limit", "finish"),
    [("Hello", None, "stop"), (TWO_ORDERS, None, "tool_calls"), (FOUR_ORDERS, 16, "length")],
)
def test_chat_validates_against_the_sdk_types(client, question, limit, finish):
    request = {"messages": user(question), "tools": CHAT_TOOLS, "max_completion_tokens": limit}
    whole = ChatCompletion.model_validate_json(raw_body(client.chat.completions, **request), strict=True)
    *data, done = frames(
        raw_body(client.chat.completions, **request, stream=True, stream_options={"include_usage": True})
    )
    *chunks, last = (ChatCompletionChunk.model_validate_json(frame["data"], strict=True) for frame in data)

    assert done == {"data": "[DONE]"}
    assert whole.choices[0].finish_reason == finish
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + [finish]
    assert (last.choices, last.usage) == ([], whole.usage)
    assert limit in (None, whole.usage.completion_tokens)


@pytest.mark.parametrize(
    ("question", "limit", "status"),
    [("Hello", None, "completed"), (TWO_ORDERS, None, "completed"), (FOUR_ORDERS, 16, "incomplete")],
)
def test_responses_validates_against_the_sdk_types(client, question, limit, status):
    request = {"input": question, "tools": TOOLS, "max_output_tokens": limit}
    whole = Response.model_validate_json(raw_body(client.responses, **request), strict=True)
    stream = frames(raw_body(client.responses, **request, stream=True))
    validate = TypeAdapter(ResponseStreamEvent).validate_json
    events = [validate(frame["data"], strict=True) for frame in stream]

    assert [frame["event"] for frame in stream] == [event.type for event in events]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type, whole.status) == ("response.created", f"response.{status}", status)
    assert [event.item for event in events if event.type == "response.output_item.done"] == events[-1].response.output
    assert events[-1].response.usage == whole.usage
    assert limit in (None, whole.usage.output_tokens)


def test_the_chat_stream_helper_joins_parallel_calls_and_gets_no_usage_unasked(client):
    with client.chat.completions.stream(model="m", messages=user(TWO_ORDERS), tools=CHAT_TOOLS) as stream:
        completion = stream.get_final_completion()

    arguments = [json.loads(call.function.arguments) for call in completion.choices[0].message.tool_calls]
    assert arguments == [{"order_id": "A-1001"}, {"order_id": "A-1002"}]
    assert completion.usage is None


def test_the_responses_stream_helper_builds_the_final_text_from_deltas(client):
    with client.responses.stream(model="m", input="Hello") as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]

        assert len(snapshots) > 1
        assert snapshots[-1] == stream.get_final_response().output_text == GREETING_ANSWER


def test_one_prompt_costs_the_same_on_both_protocols(client):
    messages = [{"role": "system", "content": "Be brief."}, *user("Hello")]
    chat = client.chat.completions.create(model="m", messages=messages).usage
    same = client.responses.create(model="m", instructions="Be brief.", input="Hello").usage
    shorter = client.responses.create(model="m", input="Hello").usage

    assert (chat.prompt_tokens, chat.completion_tokens) == (same.input_tokens, same.output_tokens)
    assert shorter.input_tokens < same.input_tokens


def test_chaining_carries_the_history_but_not_the_instructions(client):
    first = client.responses.create(model="m", instructions="Be brief.", input="Hello")
    chained = client.responses.create(model="m", previous_response_id=first.id, input="Thanks")
    history = [*user("Hello"), {"role": "assistant", "content": first.output_text}, *user("Thanks")]

    assert (chained.previous_response_id, chained.instructions) == (first.id, None)
    assert chained.usage == client.responses.create(model="m", input=history).usage


def test_a_response_that_was_not_stored_cannot_be_chained(client):
    first = client.responses.create(model="m", input="Hello", store=False)

    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(model="m", previous_response_id=first.id, input="Thanks")

    assert refusal.value.code == "previous_response_not_found"


def test_omitted_store_and_strict_come_back_true(client):
    tools = [*TOOLS, TOOLS[0] | {"name": "lax", "strict": False}]
    response = client.responses.create(model="m", input="Hello", tools=tools, temperature=0)

    assert (response.store, response.temperature) == (True, 0)
    assert [tool.strict for tool in response.tools] == [True, False]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/responses", {}, 404, "/v1/v1/responses"),
        ("/responses", {"model": "m", "input": "Hello", "max_tokens": 20}, 400, "max_tokens"),
        ("/responses", {"model": "m", "input": "Hello", "max_output_tokens": 5}, 400, "at least 16"),
        ("/responses", {"model": "m", "input": "Hello", "tools": CHAT_TOOLS}, 400, "name"),
        ("/chat/completions", {"model": "m"}, 400, "messages"),
        (
            "/chat/completions",
            {"model": "m", "messages": [*user("Hello"), {"role": "tool", "tool_call_id": "c1", "content": "{}"}]},
            400,
            "No tool call found",
        ),
    ],
)
def test_bad_requests_are_refused(client, path, body, status, words):
    with pytest.raises(openai.APIStatusError, match=words) as refusal:
        client.post(path, body=body, cast_to=object)

    assert refusal.value.status_code == status
