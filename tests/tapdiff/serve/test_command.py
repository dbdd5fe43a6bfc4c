"""Real apps and the real SDKs against `tapdiff serve`. The recorded answers come from the scripted server."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from examples.scripted_server import ScriptedServer
from tests.support import processes
from tests.support import traffic as t
from tests.support.cli import TAPDIFF, reported, tapdiff
from tests.support.origin import Origin
from tests.support.recording import PATIENCE, environment, stored

ROOT = Path(__file__).parents[3]
AGENT = [sys.executable, ROOT / "tests/support/agents_app.py"]


def assistant(version):
    return [sys.executable, ROOT / f"examples/order_assistant/on_{version}.py"]


def recorded(capture, *command):
    with ScriptedServer() as model:
        done = tapdiff("record", capture, "--upstream", model.base_url, "--", *command, env=environment())
    assert done.returncode == 0, done.stderr
    return done.stdout


def served(capture, *arguments):
    without_key = {name: value for name, value in environment().items() if name != "OPENAI_API_KEY"}
    return tapdiff("serve", capture, *arguments, env=without_key)


def serious(*arguments):
    return {finding["rule"] for finding in reported(*arguments)["findings"] if finding["severity"] != "note"}


@pytest.fixture(scope="module")
def on_chat(tmp_path_factory):
    capture = tmp_path_factory.mktemp("serve") / "before"
    return capture, recorded(capture, *assistant("chat"))


@pytest.fixture
def greeting(tmp_path):
    return t.write_capture(tmp_path / "greeting", t.on_chat("Hi", t.completion("Hello")))


def test_a_faithful_migration_says_the_same_and_compares_clean_both_ways(on_chat, tmp_path):
    before, printed = on_chat
    there = served(before, "-o", tmp_path / "after", "--", *assistant("responses"))
    back = served(tmp_path / "after", "--", *assistant("chat"))
    assert [(done.returncode, done.stdout) for done in (there, back)] == [(0, printed)] * 2
    assert "6 calls: 6 matched." in there.stderr
    assert serious("compare", before, tmp_path / "after") == set()
    assert serious("check", tmp_path / "after") == set()


def test_a_hasty_migration_is_answered_so_that_compare_shows_its_faults(on_chat, tmp_path):
    before, printed = on_chat
    done = served(before, "-o", tmp_path / "after", "--", *assistant("responses_hasty"))
    assert (done.returncode, done.stdout) == (0, printed)
    assert "it has no system prompt" in done.stderr
    assert {"system-prompt-lost", "storage-changed"} <= serious("compare", before, tmp_path / "after")


@pytest.mark.parametrize(
    ("old", "new"), [("chat plain", "responses streamed chained"), ("responses plain chained", "chat streamed")]
)
def test_an_agents_sdk_app_runs_on_the_other_protocol(tmp_path, old, new):
    printed = recorded(tmp_path / "before", *AGENT, *old.split())
    done = served(tmp_path / "before", "--exact", "--", *AGENT, *new.split())
    assert (done.returncode, done.stdout) == (0, printed), done.stderr
    assert "Moby-Dick" in printed


@pytest.mark.parametrize(("code", "status"), [("raise SystemExit(7)", 7), ("pass", 2)])
def test_the_status_is_the_commands_or_says_that_nothing_was_asked(greeting, code, status):
    assert served(greeting, "--", sys.executable, "-c", code).returncode == status


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("responses.create(model='m', input='Ho')", 1),
        ("embeddings.create(model='m', input='Hi')", 1),
        ("responses.retrieve('resp_unknown')", 0),  # a provider refuses this too
    ],
)
def test_a_request_with_no_recorded_answer_fails_the_run_even_if_the_app_goes_on(greeting, call, status):
    code = (
        "import contextlib, openai; client = openai.OpenAI(); client.responses.create(model='m', input='Hi')\n"
        f"with contextlib.suppress(openai.APIStatusError): client.{call}"
    )
    done = served(greeting, "--", sys.executable, "-c", code)
    assert (done.returncode, "FAIL" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize("records", [False, True])
def test_an_app_with_base_urls_in_its_code_has_no_real_key_and_reaches_no_model(greeting, tmp_path, records):
    key = "made-up-key-4be1c07d9a52"
    with (
        Origin(lambda peer: peer.reply(200, t.completion("Live"))) as real,
        Origin(lambda peer: peer.reply(403, {})) as fence,  # the only way out for a request that is not rerouted
    ):
        code = f"""
import httpx2, openai, os
print("{key}" in os.environ.values(), os.environ["STRIPE_API_KEY"], os.environ["OPENAI_AGENTS_DISABLE_TRACING"])
for base_url in ("https://api.openai.com/v1", "http://gateway.example.test/v1", "{real.base_url}"):
    client = openai.OpenAI(base_url=base_url, max_retries=0)
    print(*(event.delta for event in client.responses.create(model="m", input="Hi", stream=True)
            if event.type == "response.output_text.delta"), sep="")
try:
    client.embeddings.create(model="e", input="Hi")
except openai.NotFoundError:
    print("refused", httpx2.post("{real.url}/orders", json={{"model": "Fiesta"}}).status_code)
"""
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "A_COPY"], key) | {"STRIPE_API_KEY": "kept"}
        variables = environment(**keys, HTTPS_PROXY=fence.url, HTTP_PROXY=fence.url, NO_PROXY="127.0.0.1")
        output = ["-o", tmp_path / "after"] * records
        done = tapdiff("serve", greeting, *output, "--", sys.executable, "-c", code, env=variables)
    assert (done.returncode, done.stdout) == (1, "False kept 1\n" + "Hello\n" * 3 + "refused 200\n"), done.stderr
    assert ([line for line, _ in real.requests], fence.requests) == (["POST /orders HTTP/1.1"], [])
    assert not records or len(stored(tmp_path / "after")) == 4


def test_without_the_signals_of_posix_it_says_so_in_one_line(greeting):
    code = "import signal; del signal.SIGHUP; from tapdiff.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "serve", greeting], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (2, 1, True)


@pytest.mark.parametrize("records", [False, True])
def test_an_azure_client_reaches_the_playback_and_not_its_own_endpoint(greeting, tmp_path, records):
    code = (
        "import openai; client = openai.AzureOpenAI(api_version='2024-10-21', api_key='none');"
        "print(client.chat.completions.create(model='prod', messages=[{'role': 'user', 'content': 'Hi'}]).choices)"
    )
    output = ["-o", tmp_path / "after"] * records
    with Origin(lambda peer: peer.reply(200, t.completion("Live"))) as real:
        variables = environment(AZURE_OPENAI_ENDPOINT=real.base_url.removesuffix("/v1"))
        done = tapdiff("serve", greeting, *output, "--", sys.executable, "-c", code, env=variables)
    assert (done.returncode, "Hello" in done.stdout, real.requests) == (0, True, [])


def test_without_a_command_it_serves_until_a_signal(tmp_path):
    asked, vectors = {"model": "e", "input": "Hi"}, {"object": "list", "data": [{"embedding": [0.5]}]}
    capture = t.write_capture(
        tmp_path / "c", t.on_chat("Hi", t.completion("Hello")), t.exchange("/embeddings", asked, vectors)
    )
    command = [TAPDIFF, "serve", capture, "--inject", "cut-stream"]
    with processes.Process(command, stderr=subprocess.PIPE, text=True, env=environment()) as server:
        try:
            base_url = re.search(r"http://127\.0\.0\.1:\d+/v1", server.stderr.readline())[0]
            with httpx2.Client(base_url=base_url, trust_env=False, timeout=PATIENCE) as client:
                assert client.post("/embeddings", json=asked).json() == vectors
                assert client.post("/embeddings", json=asked | {"input": "Ho"}).status_code == 404
                assert client.post("/responses", json={"input": "\x1b[2J"}).status_code == 400
        finally:
            server.send_signal(signal.SIGTERM)
        closing = server.stderr.read()
    assert server.returncode == 1
    assert "Served 1 call: 1 unmatched.\nRefused 1 other request." in closing
    assert "FAIL  No answer was recorded for 2 requests." in closing
    assert "call 0" not in closing
    assert "cut-stream had no effect" in closing
    assert "\x1b" not in closing


def test_bad_input_gets_one_line(greeting, tmp_path):
    empty = t.write_capture(tmp_path / "empty", t.exchange("/embeddings", {"input": "Hi"}, {}))
    for arguments in ([empty], [tmp_path / "none"], [greeting, "--inject", "x"], [greeting, "-o", empty]):
        done = served(*arguments)
        assert done.returncode == 2
        assert done.stderr.splitlines()[-1].startswith("tapdiff: ")
        assert "Traceback" not in done.stderr
