"""Anthropic's real SDK, and Gemini calls over plain HTTP, through each command. The model is scripted."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.cli import reported, tapdiff
from tests.support.origin import Origin
from tests.support.recording import environment, stored

APP = [sys.executable, Path(__file__).with_name("messages_app.py")]
ANSWER = "Order 7 is in Leeds."
GEMINI_APP = """
import json, os, urllib.request
url = os.environ["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/gemini-test:streamGenerateContent"
body = json.dumps({"contents": [{"parts": [{"text": "Where is order 7?"}]}]}).encode()
chunks = json.load(urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})))
print("".join(chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks))
"""


def scripted(peer):
    if "GenerateContent" in peer.path:
        peer.reply(200, n.as_array(n.gemini_chunks(n.generated(ANSWER))))
    elif json.loads(peer.body).get("stream"):
        peer.begin()
        peer.chunks(*map(t.frame, n.message_events(n.message(ANSWER))), b"")
    else:
        peer.reply(200, n.message(n.thinking(), n.tool_use()))


def rows(capture, query):
    return [tuple(row.values()) for row in json.loads(tapdiff("sql", capture, query, "--format", "json").stdout)]


@pytest.mark.parametrize("is_reverse", [True, False], ids=["reverse", "forward"])
def test_both_proxy_modes_store_both_protocols(tmp_path, is_reverse):
    both = ["sh", "-c", '"$0" "$1" && "$0" -c "$2"', *APP, GEMINI_APP]
    with Origin(scripted) as model:
        env = environment(ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_KEY="test", GOOGLE_GEMINI_BASE_URL=model.url)
        done = tapdiff("record", tmp_path / "run", *["--upstream", model.base_url] * is_reverse, "--", *both, env=env)
    assert (done.returncode, done.stdout) == (0, f"{ANSWER}\n" * 2), done.stderr
    query = "select protocol, streamed, input_tokens, output_text from exchanges order by started_at"
    assert rows(tmp_path / "run", query)[1:] == [("anthropic", True, 40, ANSWER), ("gemini", True, 40, ANSWER)]
    assert reported("check", tmp_path / "run")["findings"] == []

    served = tapdiff("serve", tmp_path / "run", "--", *both, env=environment())
    assert (served.returncode, served.stdout) == (0, done.stdout), served.stderr
    assert "3 calls: 3 matched." in served.stderr


def test_replay_sends_the_recorded_paths_bodies_and_version(tmp_path):
    versioned = {"request_headers": [("anthropic-version", "2023-06-01"), ("x-team", "north")]}
    calls = [
        n.on_messages("Hi", n.message_events(n.message(ANSWER)), versioned),
        n.on_gemini("Hi", n.gemini_chunks(n.generated(ANSWER))),
    ]
    with Origin(scripted) as model:
        capture = t.write_capture(tmp_path / "before", *calls)
        done = tapdiff("replay", capture, "--to", model.base_url, "-o", tmp_path / "after", env=environment())
    assert done.returncode == 0, done.stderr
    assert [one.request_body for one in stored(tmp_path / "after")] == [one.request_body for one in calls]
    (messages_line, headers), (gemini_line, _) = model.requests
    assert (messages_line.split()[1], headers["anthropic-version"], headers["x-team"]) == (
        "/v1/messages",
        "2023-06-01",
        None,
    )
    assert gemini_line.split()[1] == "/v1/models/gemini-test:streamGenerateContent?alt=sse"
