"""Responses over a WebSocket, through the real SDK and the real recorder."""

import json
import signal
import ssl

import openai
import pandas as pd
from websockets.sync.client import connect

from tapdiff.tap.protocols.read import read_call
from tests.support import traffic
from tests.support.origin import Authority, Origin
from tests.support.recording import recording, stored


def events_for(message):
    lane = {"stream_id": message["stream_id"]} if "stream_id" in message else {}
    return [event | lane for event in traffic.response_events(traffic.response(f"You said {message['input']}."))]


def one_at_a_time(peer):
    for message in peer.messages():
        for event in events_for(message):
            peer.say(event)


def two_lanes_interleaved(peer):
    messages = peer.messages()
    for pair in zip(events_for(next(messages)), events_for(next(messages)), strict=True):
        for event in pair:
            peer.say(event)
    list(messages)


def create(text, **fields):
    return json.dumps({"type": "response.create", "model": "test-model", "input": text, **fields})


def test_each_response_of_the_sdk_is_a_call_while_the_socket_is_still_open(tmp_path):
    with Origin(one_at_a_time) as origin, recording(tmp_path / "c", "--upstream", origin.base_url) as run:
        client = openai.OpenAI(base_url=run.settings["OPENAI_BASE_URL"], api_key="planted-key-0123456789")
        with client.responses.connect(websocket_connection_options={"proxy": None}) as socket:
            for count, text in enumerate(["one", "two"], 1):
                socket.response.create(model="test-model", input=text)
                while socket.recv().type != "response.completed":
                    pass
                run.wait_for_calls(count)
    calls = pd.read_parquet(run.capture / "tables" / "exchanges").sort_values("seq")
    assert list(calls.output_text) == ["You said one.", "You said two."]
    assert set(calls.protocol) == {"responses"}
    assert pd.read_parquet(run.capture / "tables" / "events").offset_ms.notna().all()
    assert "planted-key" not in str(stored(run.capture))
    assert "Recorded 2 calls (2 Responses)" in run.output


def test_lanes_in_forward_mode_with_tls_and_another_socket_that_is_not_stored(tmp_path):
    authority = Authority(tmp_path)
    with (
        Origin(two_lanes_interleaved, authority.server()) as origin,
        recording(tmp_path / "c", "--upstream-ca", authority.pem) as run,
    ):
        trusted = ssl.create_default_context(cafile=run.settings["SSL_CERT_FILE"])
        for path in ("v1/responses", "chatroom"):
            url = f"wss://127.0.0.1:{origin.port}/{path}"
            with connect(url, ssl=trusted, proxy=run.settings["HTTPS_PROXY"]) as socket:
                socket.send(create("red", stream_id="a"))
                socket.send(create("tan", stream_id="b"))
                for _ in range(2):
                    while json.loads(socket.recv())["type"] != "response.completed":
                        pass
    assert [read_call(kept).response.output_text for kept in stored(run.capture)] == ["You said red.", "You said tan."]


def test_a_response_that_is_cut_short_says_by_whom(tmp_path):
    def answer(peer):
        for message in peer.messages():
            peer.say(events_for(message)[0])
            if message["input"] == "upstream":
                return

    with Origin(answer) as origin, recording(tmp_path / "c", "--upstream", origin.base_url) as run:
        for count, who in enumerate(["client", "upstream", "recorder"], 1):
            with connect(f"ws://127.0.0.1:{run.port}/v1/responses", proxy=None) as socket:
                socket.send(create(who))
                socket.recv()
                if who == "upstream":
                    run.wait_for_calls(count)
                elif who == "recorder":
                    run.stop(signal.SIGTERM)
    assert [kept.ending for kept in stored(run.capture)] == ["client-closed", "upstream-closed", "interrupted"]
