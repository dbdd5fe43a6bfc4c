"""`replay` and `serve` on a protocol that tapdiff can read but not write. The protocol and its model are scripted."""

import json
import sys

import pytest

from tests.support import traffic as t
from tests.support.cli import with_toy_protocol
from tests.support.origin import Origin
from tests.support.recording import environment

APP = """
import json, os, sys, httpx2
for path, body in json.loads(sys.argv[1]):
    response = httpx2.post(os.environ["OPENAI_BASE_URL"] + path, json=body, trust_env=False)
    print(json.dumps([response.status_code, response.json()]))
"""
PATH = "/models/small:talk"
ANSWER = {"ref": "r1", "engine": "small", "blocks": [{"say": "Hello"}], "why": "DONE"}


def request(text):
    return {"turns": [{"from": "person", "blocks": [{"say": text}]}], "variety": 3}


def tapdiff(*arguments):
    return with_toy_protocol(*arguments, env=environment())


@pytest.fixture
def capture(tmp_path):
    toy = t.exchange(f"{PATH}?form=short&key=REDACTED", request("Hi"), ANSWER)
    return t.write_capture(tmp_path / "old", toy)


@pytest.mark.parametrize(("options", "model"), [([], "small"), (["--model", "large"], "large")])
def test_replay_sends_the_recorded_path_and_body(capture, tmp_path, options, model):
    received = []

    def answer(peer):
        received.append((peer.path, json.loads(peer.body)))
        peer.reply(200, ANSWER)

    with Origin(answer) as origin:
        done = tapdiff("replay", capture, "--to", origin.base_url, "-o", tmp_path / "new", *options)
    assert done.returncode == 0, done.stderr
    assert received == [(f"/v1/models/{model}:talk?form=short", request("Hi"))]


def test_replay_refuses_to_translate_to_it_in_one_line(tmp_path):
    chat = t.write_capture(tmp_path / "chat", t.on_chat("Hi", t.completion("Hello")))
    done = tapdiff("replay", chat, "--to", "http://127.0.0.1/v1", "--as", "toy", "--dry-run")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "cannot translate to Toy" in done.stderr


def test_serve_answers_an_equal_request_and_a_translated_one(capture):
    chat = {"model": "small", "messages": [t.user("Hi")]}
    calls = [(f"{PATH}?form=short", request("Hi")), (f"{PATH}?form=short", request("Ho")), ("/chat/completions", chat)]
    done = tapdiff("serve", capture, "--", sys.executable, "-c", APP, json.dumps(calls))
    equal, other, translated = map(json.loads, done.stdout.splitlines())
    assert equal == [200, ANSWER]
    assert (other[0], "the user's last message differs" in other[1]["error"]["message"]) == (400, True)
    assert translated[1]["choices"][0]["message"]["content"] == "Hello"
    assert (done.returncode, "3 calls: 2 matched, 1 unmatched" in done.stderr) == (1, True)
