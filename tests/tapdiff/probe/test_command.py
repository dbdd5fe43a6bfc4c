"""`tapdiff probe` as a user runs it, against a scripted server."""

import json
import os
import re
import signal
import socket
import subprocess
import threading

import pytest

from tapdiff.probe.capabilities import CAPABILITIES
from tapdiff.tap.store.capture import open_capture
from tests.support import processes
from tests.support.cli import TAPDIFF, tapdiff
from tests.support.probed_server import MODEL, ProbedServer

KEY = "sk-proj-0a1b2c3d4e5f6a7b8c9d"


@pytest.fixture
def run(tmp_path):
    def probe(url, *arguments, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        return tapdiff("probe", url, "--model", MODEL, *arguments, cwd=tmp_path, env=environment | variables)

    return probe


def test_the_plain_form_announces_keeps_its_word_and_cleans_up(run, tmp_path):
    with ProbedServer() as server:
        done = run(server.base_url, OPENAI_API_KEY=KEY)
    assert done.returncode == 0, done.stdout
    assert re.search(r"pdf +works +works", done.stdout)
    announced = int(re.search(r"at most (\d+) requests", done.stderr.splitlines()[0])[1])
    assert len(server.seen) <= announced
    limits = [
        seen.body.get("max_output_tokens") or seen.body["max_completion_tokens"] for seen in server.seen if seen.body
    ]
    assert max(limits) == 1000
    assert KEY not in str(server.seen)
    assert [seen.method for seen in server.seen].count("DELETE") == 1
    assert server.stored == {}
    saved = re.search(r"Saved \d+ requests in (.+)", done.stderr)[1]
    assert len(open_capture(tmp_path / saved).calls) == len(server.seen)


def test_json_alone_goes_to_standard_output_and_the_key_goes_only_to_the_server(run, tmp_path):
    with ProbedServer("drops-pdf") as server:
        options = ("--only", "pdf", "--key-env", "GW_KEY", "-H", "X-Team: a", "-o", "out", "--json", "-")
        done = run(server.base_url, *options, GW_KEY=KEY)
    report, capture = json.loads(done.stdout), open_capture(tmp_path / "out")
    (finding,) = report["findings"]
    assert (done.returncode, finding["rule"]) == (1, "capability-ignored")
    assert finding["exchanges"] == [capture.calls[-1].id]
    assert [row["Responses"] for row in report["tables"]["capabilities"]] == ["works", "silently ignored"]
    assert {(seen.headers["authorization"], seen.headers["x-team"]) for seen in server.seen} == {(f"Bearer {KEY}", "a")}
    assert KEY not in done.stdout + done.stderr + str(list(capture.exchanges(capture.calls)))


def test_the_help_lists_every_probe():
    listed = re.sub(r"\s", "", tapdiff("probe", "--help").stdout)
    assert ",".join(["routes", *(each.name for each in CAPABILITIES)]) in listed


def test_azures_dated_api(run):
    def azure(seen):
        path = seen.path.replace(f"/deployments/{MODEL}/chat", "/chat")
        return 200, server.respond(seen._replace(path=path))

    with ProbedServer(prefix="/openai", intercept=azure) as server:
        done = run(server.base_url, "--api-version", "V", "--key-env", "AZURE_KEY", "--only", "routes", AZURE_KEY="abc")
    assert done.returncode == 0
    assert {(seen.path, seen.headers["api-key"]) for seen in server.seen} == {
        (f"/openai/deployments/{MODEL}/chat/completions?api-version=V", "abc"),
        ("/openai/responses?api-version=V", "abc"),
    }


def test_a_server_that_is_not_there_is_status_2(run, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = run(f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith(": Connection refused\n")
    assert not list(tmp_path.glob("captures/*"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "pdfs"], "did you mean pdf?"),
        (["--timeout", "0"], "--timeout"),
        (["--key-env", "UNSET_KEY"], "UNSET_KEY"),
        (["-o", "taken"], "never overwritten"),
    ],
)
def test_bad_options_send_nothing(run, tmp_path, arguments, words):
    (tmp_path / "taken").write_text("mine")
    with ProbedServer() as server:
        done = run(server.base_url, *arguments)
    assert (done.returncode, server.seen, len(done.stderr.splitlines())) == (2, [], 1)
    assert words in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_ctrl_c_keeps_the_capture_and_deletes_what_was_stored(tmp_path):
    reached, over = threading.Event(), threading.Event()

    def stall(seen):
        if "previous_response_id" in seen.body:
            reached.set()
            over.wait(120)

    with ProbedServer(intercept=stall) as server:
        command = [TAPDIFF, "probe", server.base_url, "--model", MODEL, "--only", "chaining", "-o", tmp_path / "out"]
        with processes.Process(command, stderr=subprocess.PIPE, text=True) as process:
            assert reached.wait(120)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=120)[1]
        assert (process.returncode, server.stored) == (130, {})
        over.set()
    capture = open_capture(tmp_path / "out")
    assert (capture.calls[-1].method, capture.notices) == ("DELETE", [])
