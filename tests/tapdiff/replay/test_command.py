"""`tapdiff replay` against local servers. Only the model is scripted."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from examples.scripted_server import ScriptedServer
from tests.support import processes
from tests.support import traffic as t
from tests.support.cli import TAPDIFF, reported, tapdiff
from tests.support.origin import Origin, unused_port
from tests.support.playback import player_of, served
from tests.support.recording import PATIENCE, environment, eventually, stored

APPS = Path(__file__).parents[3] / "examples/order_assistant"
KEY = "key-of-the-team-0123456789"


def questions(folder, count):
    return t.write_capture(folder / "old", *(t.on_chat(f"Question {n}", t.completion("Yes")) for n in range(count)))


def replay(capture, base_url, *arguments, stdin=subprocess.DEVNULL, **variables):
    output = capture.with_name("new")
    return tapdiff(
        "replay", capture, "--to", base_url, "-o", output, *arguments, stdin=stdin, env=environment(**variables)
    )


def answer(peer):
    peer.reply(200, t.completion("No"))


@pytest.mark.parametrize(("app", "protocols"), [("chat", ["responses"]), ("responses_hasty", ["chat", "responses"])])
def test_a_replay_pairs_exactly_and_changes_nothing(tmp_path, app, protocols):
    old = tmp_path / "old"
    with ScriptedServer() as model:
        tapdiff(
            "record", old, "--upstream", model.base_url, "--", sys.executable, APPS / f"on_{app}.py", env=environment()
        )
    for protocol in protocols:
        new = tmp_path / protocol
        with ScriptedServer() as other_server:  # it knows none of the recorded ids
            done = tapdiff("replay", old, "--to", other_server.base_url, "--as", protocol, "-o", new, env=environment())
        assert done.returncode == 0, done.stderr
        report = reported("compare", old, new)
        origins = {one.id: dict(one.request_headers)["x-tapdiff-replay-of"] for one in stored(new)}
        assert {pair["after"]: pair["before"] for pair in report["pairs"]} == origins
        assert len(origins) == 6
        assert [finding["message"] for finding in report["findings"] if finding["severity"] == "error"] == []
        assert (new / "tables/exchanges").is_dir()


def test_a_dry_run_prints_the_requests_and_sends_nothing(tmp_path):
    capture = t.write_capture(tmp_path / "old", t.on_chat("Hi \x9b", t.completion("Hello"), seed=1))
    with Origin(answer) as origin:
        done = replay(capture, origin.base_url, "--as", "responses", "--dry-run")
    printed = json.loads(done.stdout)
    assert printed["body"] == {"model": t.MODEL, "input": [t.user("Hi \x9b")], "store": False}
    assert "\x9b" not in done.stdout
    assert "seed: Responses has no such field (#1)" in done.stderr
    assert (origin.requests, (tmp_path / "new").exists()) == ([], False)


def test_many_calls_need_a_yes(tmp_path):
    capture = questions(tmp_path, 21)
    with Origin(answer) as origin:
        refused = replay(capture, origin.base_url)
        assert (refused.returncode, origin.requests, (tmp_path / "new").exists()) == (2, [], False)
        assert "21 calls to" in refused.stderr
        assert "Estimated cost" in refused.stderr
        for typed, sent in ((b"n\n", 0), (b"y\n", 21)):
            keyboard, terminal = pty.openpty()
            os.write(keyboard, typed)
            replay(capture, origin.base_url, stdin=terminal)
            os.close(keyboard), os.close(terminal)
            assert len(origin.requests) == sent


@pytest.mark.parametrize(("arguments", "sent"), [([], None), (["--key-env", "OPENAI_API_KEY"], f"Bearer {KEY}")])
def test_another_server_gets_a_key_only_by_name(tmp_path, arguments, sent):
    with Origin(answer) as origin:
        replay(questions(tmp_path, 30), origin.base_url, "--limit", 1, *arguments, OPENAI_API_KEY=KEY)
    assert [headers["authorization"] for _, headers in origin.requests] == [sent]
    assert KEY not in repr(stored(tmp_path / "new"))


def test_concurrency_is_used_and_bounded(tmp_path):
    together, lock, open_now, most = threading.Barrier(3, timeout=PATIENCE), threading.Lock(), set(), []

    def in_threes(peer):
        with lock:
            open_now.add(peer)
            most.append(len(open_now))
        if len(most) > 1:
            together.wait()
        open_now.remove(peer)
        answer(peer)

    with Origin(in_threes) as origin:
        done = replay(questions(tmp_path, 25), origin.base_url, "--concurrency", 3, "--yes")
    assert (done.returncode, max(most), len(most)) == (0, 3, 25)


def test_retry_after_is_obeyed_and_both_attempts_are_one_turn(tmp_path):
    times = []

    def limited_once(peer):
        times.append(time.monotonic())
        peer.reply(429, t.api_error(), **{"retry-after": "1"}) if len(times) == 1 else answer(peer)

    capture = questions(tmp_path, 1)
    with Origin(limited_once) as origin:
        assert replay(capture, origin.base_url).returncode == 0
    assert times[1] - times[0] >= 1
    attempts = stored(tmp_path / "new")
    assert [one.status for one in attempts] == [429, 200]
    assert [pair["after"] for pair in reported("compare", capture, tmp_path / "new")["pairs"]] == [attempts[1].id]


@pytest.mark.parametrize("fail", [lambda peer: peer.reset(), lambda peer: peer.reply(522, t.api_error())])
def test_what_the_sdks_retry_is_retried(tmp_path, fail):
    with Origin(lambda peer: fail(peer) if len(peer.server.requests) == 1 else answer(peer)) as origin:
        done = replay(questions(tmp_path, 1), origin.base_url)
    assert (done.returncode, len(stored(tmp_path / "new"))) == (0, 2)


@pytest.mark.parametrize(("status", "exit_status", "sent", "kept"), [(400, 1, 3, 3), (401, 2, 1, False)])
def test_failures_are_kept_and_a_refused_key_stops_the_rest(tmp_path, status, exit_status, sent, kept):
    with Origin(lambda peer: peer.reply(status, t.api_error())) as origin:
        done = replay(questions(tmp_path, 3), origin.base_url)
    new = tmp_path / "new"
    assert (done.returncode, len(origin.requests), new.exists() and len(stored(new))) == (exit_status, sent, kept)


def test_a_server_that_cannot_be_reached_leaves_nothing_in_the_way_of_the_next_try(tmp_path):
    with unused_port() as refusing:
        done = replay(questions(tmp_path, 3), f"http://127.0.0.1:{refusing.getsockname()[1]}/v1")
    assert (done.returncode, (tmp_path / "new").exists()) == (2, False)
    assert "cannot reach" in done.stderr


def test_an_interrupted_replay_keeps_what_it_has(tmp_path):
    def two_and_no_more(peer):
        answer(peer) if len(peer.server.requests) <= 2 else peer.hold()

    with Origin(two_and_no_more) as origin:
        arguments = [questions(tmp_path, 9), "--to", origin.base_url, "-o", tmp_path / "new", "--concurrency", "1"]
        with processes.Process([TAPDIFF, "replay", *arguments], stderr=subprocess.PIPE, env=environment()) as process:
            eventually(lambda: len(origin.requests) == 3)
            process.send_signal(signal.SIGINT)
            stderr = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 130
    assert b"3 of 9 calls (2 answered, 1 interrupted)" in stderr
    assert [one.ending for one in stored(tmp_path / "new")] == ["complete", "complete", "interrupted"]


def test_it_refuses_before_sending_where_it_could_not_save_or_has_nothing_to_send(tmp_path):
    acting = t.write_capture(tmp_path / "mcp", t.on_responses("Hi", t.response("Hello"), tools=[{"type": "mcp"}]))
    capture = questions(tmp_path, 1)
    with Origin(answer) as origin:
        for source, more, words in (
            (capture, [], "-o"),
            (capture, ["-o", acting], "exists"),
            (capture, ["--dry-run", "--as", "chats"], "--as takes chat or responses"),
            (acting, ["--dry-run"], "--allow-actions"),
        ):
            done = tapdiff("replay", source, "--to", origin.base_url, *more, env=environment())
            assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
            assert words in done.stderr
    assert origin.requests == []


def test_a_truncated_stream_is_no_answer(tmp_path):
    capture = t.write_capture(tmp_path / "old", t.on_chat("Hi", t.chat_chunks(t.completion("Hello there, reader."))))
    with served(player_of(*stored(capture), inject=["cut-stream"])) as base_url:
        done = replay(capture, base_url)
    assert (done.returncode, "1 got a truncated stream" in done.stderr) == (1, True)
