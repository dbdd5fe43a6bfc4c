"""The real SDK against the player, over a socket."""

import gzip
import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import openai
import pydantic
import pytest

from tests.support import traffic as t
from tests.support.playback import player_of, served

ASK = {"model": t.MODEL, "input": "Hi"}
CHAT = {"model": t.MODEL, "messages": [t.user("Hi")]}
LONG = "This answer is long enough to come in several pieces."


@contextmanager
def sdk(*exchanges, retries=0, **options):
    with served(player_of(*exchanges or [t.on_chat("Hi", t.completion(LONG))], **options)) as base_url:
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=base_url, api_key="none", max_retries=retries, http_client=direct) as client:
            yield client


class Order(pydantic.BaseModel):
    id: str


def test_the_responses_stream_helper_on_a_chat_recording():
    answer = t.completion('{"id":"7"}', t.chat_call("track", call_id="call_1"))
    answer["choices"][0]["message"]["reasoning_content"] = "I think it over first."
    with sdk(t.on_chat("Hi", answer)) as client, client.responses.stream(**ASK, text_format=Order) as stream:
        response = stream.get_final_response()
    assert (response.output_parsed, response.usage.total_tokens) == (Order(id="7"), 25)
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]


def test_the_chat_stream_helper_on_a_responses_recording():
    calls = [t.function_call("track", call_id=name) for name in ("a", "b")]
    with (
        sdk(t.on_responses("Hi", t.response_events(t.response(LONG, *calls)))) as client,
        client.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream,
    ):
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    assert (message.content, completion.usage.total_tokens) == (LONG, 25)
    assert [(call.id, call.function.arguments) for call in message.tool_calls] == [
        (name, '{"id":"7"}') for name in "ab"
    ]


def test_concurrent_equal_prompts_get_each_answer_once():
    with sdk(*(t.on_chat("Hi", t.completion(str(n))) for n in range(60))) as client, ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: client.responses.create(**ASK).output_text, range(60)))
    assert sorted(map(int, answers)) == list(range(60))


def test_the_sdk_retries_through_a_recorded_and_an_injected_429():
    limited = t.on_chat("Hi", t.api_error(), {"status": 429, "response_headers": [("retry-after", "50")]})
    with sdk(limited, t.on_chat("Hi", t.completion("Hello")), retries=2, inject=["429"]) as client:
        raw = client.responses.with_raw_response.create(**ASK)
    assert (raw.retries_taken, raw.parse().output_text) == (2, "Hello")


@pytest.mark.parametrize("failure", [t.api_error("No."), [t.api_error("No.")]])
def test_a_failure_that_came_with_a_200_is_not_retried_into_the_next_answer(failure):
    with sdk(t.on_chat("Hi", failure), t.on_chat("Hi", t.completion("Hello")), retries=2) as client:
        if isinstance(failure, list):
            with pytest.raises(openai.APIError, match=r"No\."):
                client.chat.completions.create(**CHAT, stream=True)
        else:
            assert client.chat.completions.create(**CHAT).error["message"] == "No."
        assert client.chat.completions.create(**CHAT).choices[0].message.content == "Hello"


def test_a_cut_stream_ends_quietly_and_a_dropped_one_breaks():
    with sdk(inject=["cut-stream", "dropped-connection"]) as client:
        assert list(client.responses.create(**ASK, stream=True))[-1].type == "response.output_text.delta"
        with pytest.raises(openai.APIConnectionError):
            list(client.responses.create(**ASK, stream=True))
        assert list(client.responses.create(**ASK, stream=True))[-1].type == "response.completed"


def test_stored_responses_can_be_fetched_resumed_listed_and_deleted():
    with sdk() as client:
        response = client.responses.create(**ASK)
        assert client.responses.retrieve(response.id) == response
        assert next(iter(client.responses.retrieve(response.id, stream=True, starting_after=3))).sequence_number == 4
        assert [item.content[0].text for item in client.responses.input_items.list(response.id)] == ["Hi"]
        client.responses.delete(response.id)
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(response.id)
        completion = client.chat.completions.create(**CHAT, store=True)
        assert client.chat.completions.retrieve(completion.id) == completion
        assert [model.id for model in client.models.list()] == [t.MODEL]


def test_a_conversation_keeps_the_history():
    history = [t.user("I am Ann."), t.user("Hi"), t.assistant("Hello"), t.user("Who am I?")]
    with sdk(
        t.on_chat(history[:2], t.completion("Hello")), t.on_chat(history, t.completion("Ann")), exact=True
    ) as client:
        name = client.conversations.create(items=history[:1]).id
        client.responses.create(**ASK, conversation=name)
        assert client.responses.create(model=t.MODEL, input="Who am I?", conversation=name).output_text == "Ann"
        items = client.conversations.items.list(name, order="asc", limit=2)
        assert [item.content[0].text for item in items] == ["I am Ann.", "Hi", "Hello", "Who am I?", "Ann"]


def test_one_connection_carries_streams_chunked_bodies_and_compressed_ones():
    body = json.dumps(ASK | {"stream": True}).encode()
    sendings = [(body, {}), (iter([body[:9], body[9:]]), {}), (gzip.compress(body), {"content-encoding": "gzip"})]
    with (
        served(player_of(t.on_chat("Hi", t.completion(LONG)))) as base_url,
        closing(http.client.HTTPConnection(urlsplit(base_url).netloc)) as connection,
    ):
        connection.connect()
        first = connection.sock
        for sent, headers in sendings:
            connection.request("POST", "/v1/responses", sent, headers)
            assert b"response.completed" in connection.getresponse().read()
        assert connection.sock is first


def test_a_request_under_another_host_name_learns_nothing():
    with sdk() as client, pytest.raises(openai.PermissionDeniedError):
        client.responses.create(**ASK, extra_headers={"host": "shop.example.test"})
