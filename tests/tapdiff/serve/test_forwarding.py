"""`serve --upstream` with the real SDK, over sockets. The upstream is scripted."""

import json
from contextlib import contextmanager

import openai
import pytest

from tapdiff.tap.client import Client, target_for
from tests.support import traffic as t
from tests.support.origin import Origin, unused_port, whole_stream
from tests.support.playback import player_of, served

KEY = "made-up-key-4be1c07d9a52"


@contextmanager
def sdk(upstream_url, *exchanges):
    player = player_of(*exchanges or [t.on_responses("Hi", t.response("Recorded."))], forwards=True)
    with Client(target_for(upstream_url, key_env="KEY", environ={"KEY": KEY}), timeout=60) as upstream:
        direct = openai.DefaultHttpxClient(trust_env=False)
        with (
            served(player, upstream) as base_url,
            openai.OpenAI(base_url=base_url, api_key="the-apps", max_retries=0, http_client=direct) as client,
        ):
            yield client


@pytest.fixture
def upstream():
    def answer(peer):
        server.bodies.append(body := json.loads(peer.body))
        whole_stream(peer) if body.get("stream") else peer.reply(200, t.response("Live.", tools=[]))

    with Origin(answer) as server:
        server.bodies = []
        yield server


def test_only_what_has_no_answer_goes_upstream_and_with_the_real_key_alone(upstream):
    with sdk(upstream.base_url) as client:
        own = {"cookie": "session=1", "x-tapdiff-test": "test_new"}
        answers = [client.responses.create(model="m", input=text, extra_headers=own) for text in ("Hi", "New")]
        with client.responses.stream(model="m", input="Newer") as stream:
            answers.append(stream.get_final_response())
    assert [answer.output_text for answer in answers] == ["Recorded.", "Live.", "Hello from the script."]
    assert [body["input"] for body in upstream.bodies] == ["New", "Newer"]
    line, headers = upstream.requests[0]
    assert (line, headers.get_all("authorization")) == ("POST /v1/responses HTTP/1.1", [f"Bearer {KEY}"])
    assert not [name for name in own if name in headers]


def test_a_chain_from_a_recorded_answer_goes_upstream_with_its_history(upstream):
    with sdk(upstream.base_url) as client:
        first = client.responses.create(model="m", input="Hi")
        second = client.responses.create(model="m", input="And?", previous_response_id=first.id)
        client.responses.create(model="m", input="More?", previous_response_id=second.id)
    written_out, chained = upstream.bodies
    assert [
        item["content"][0]["text"] if at < 2 else item["content"] for at, item in enumerate(written_out["input"])
    ] == [
        "Hi",
        "Recorded.",
        "And?",
    ]
    assert "previous_response_id" not in written_out
    assert not [item for item in written_out["input"] if "id" in item]
    assert (chained["previous_response_id"], chained["input"]) == (second.id, "More?")


def test_other_endpoints_are_forwarded_too(upstream):
    with sdk(upstream.base_url) as client:
        client.post("/embeddings", body={"input": "Hi"}, cast_to=object)
    assert [line for line, _ in upstream.requests] == ["POST /v1/embeddings HTTP/1.1"]


def test_an_error_that_quotes_the_key_does_not_show_it_to_the_app():
    with (
        Origin(lambda peer: peer.reply(401, t.api_error(f"Incorrect API key: {KEY}"))) as upstream,
        sdk(upstream.base_url) as client,
        pytest.raises(openai.AuthenticationError, match="Incorrect API key") as refused,
    ):
        client.responses.create(model="m", input="New")
    assert KEY not in refused.value.response.text


def test_an_upstream_that_is_down_gives_a_502():
    with (
        unused_port() as closed,
        sdk(f"http://127.0.0.1:{closed.getsockname()[1]}/v1") as client,
        pytest.raises(openai.InternalServerError, match="cannot reach"),
    ):
        client.responses.create(model="m", input="New")
