"""`record` as a user runs it: with a command, around a gateway, inside mitmdump, and with bad input."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import httpx2
import pandas as pd
import pytest

from examples.scripted_server import ScriptedServer
from tapdiff.tap.store.folder import segments
from tests.support.cli import TAPDIFF, tapdiff
from tests.support.origin import FRAMES, Authority, Origin, held_stream, unused_port
from tests.support.recording import ASK, PATIENCE, environment, eventually, recording, stored

APPS = Path(__file__).parents[2] / "examples" / "order_assistant"
CALL = f"""
import os, urllib.request
reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", {json.dumps(ASK).encode()})
"""


def python(code):
    return ["--", sys.executable, "-c", code]


def record(capture, *arguments, **variables):
    done = tapdiff("record", capture, *arguments, env=environment(**variables))
    assert "Traceback" not in done.stderr
    return done


def test_the_sdk_on_chat_in_reverse_mode(tmp_path):
    capture = tmp_path / "before"
    with ScriptedServer() as server:
        done = record(capture, "--upstream", server.base_url, "--", sys.executable, APPS / "on_chat.py")
    assert done.returncode == 0, done.stderr
    calls = pd.read_parquet(capture / "tables" / "exchanges")
    assert set(calls.protocol) == {"chat"}
    assert calls.sort_values("seq").output_text.iloc[-1] == "You are welcome."
    assert done.stderr.count("200  POST /v1/chat/completions") == len(calls) > 3
    assert f"Recorded {len(calls)} calls" in done.stderr
    assert all(line.startswith(("customer:", "assistant:")) for line in done.stdout.splitlines())
    assert not [path for path in (capture, *capture.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_the_sdk_on_responses_in_forward_mode_with_tls(tmp_path):
    authority = Authority(tmp_path)
    with ScriptedServer(tls=authority.server()) as server:
        done = record(
            *(tmp_path / "after", "--", sys.executable, APPS / "on_responses.py"),
            OPENAI_BASE_URL=server.base_url,
            SSL_CERT_FILE=authority.pem,
            NO_PROXY="127.0.0.1",
        )
    assert done.returncode == 0, done.stderr
    calls = pd.read_parquet(tmp_path / "after" / "tables" / "exchanges")
    assert set(calls.url) == {f"{server.base_url}/responses"}
    assert calls.sort_values("seq").output_text.iloc[-1] == "You are welcome."


def test_the_status_of_a_failing_command_is_passed_on_and_its_calls_are_kept(tmp_path):
    with Origin() as origin:
        done = record(tmp_path / "c", "--upstream", origin.base_url, *python(f"{CALL}reply.read(); exit(7)"))
    assert (done.returncode, len(stored(tmp_path / "c"))) == (7, 1)


def test_the_command_gets_the_descriptors_that_it_was_meant_to_and_no_others(tmp_path):
    code = "import os; print(*(number for number in range(3, 1000) if os.path.exists(f'/dev/fd/{number}')))"
    with Path(__file__).open() as given:
        done = tapdiff("record", tmp_path / "c", *python(code), env=environment(), pass_fds=[given.fileno()])
        assert done.stdout.split() == [str(given.fileno())]


def test_a_command_is_not_taken_for_a_forgotten_capture(tmp_path):
    done = tapdiff("record", "--", "env", "true", cwd=tmp_path, env=environment())
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "name a new folder for the capture before --" in done.stderr


def test_a_stream_that_outlives_the_command_is_waited_for(tmp_path):
    code = f"{CALL}os.fork() or reply.read()\nos._exit(0)"
    with Origin(held_stream) as origin, recording(tmp_path / "c", "--upstream", origin.base_url, *python(code)) as run:
        run.wait_for("Waiting for 1 open call")
        origin.release.set()
        assert run.wait() == 0
    assert [(kept.ending, kept.response_body) for kept in stored(run.capture)] == [("complete", b"".join(FRAMES))]


def test_a_signal_reaches_the_command_and_its_open_call_is_interrupted(tmp_path):
    code = f"{CALL}reply.readline(); print('reading', flush=True); reply.read()"
    with Origin(held_stream) as origin, recording(tmp_path / "c", "--upstream", origin.base_url, *python(code)) as run:
        run.wait_for("reading")
        assert run.stop(signal.SIGTERM) == 128 + signal.SIGTERM
    assert [(kept.ending, kept.response_body) for kept in stored(run.capture)] == [("interrupted", FRAMES[0])]


def test_a_command_that_shuts_down_gracefully_can_finish_its_call(tmp_path):
    code = f"import signal\nsignal.signal(15, lambda *_: print('draining', flush=True)){CALL}"
    code += "print('reading', flush=True)\nimport select; select.select([], [], [], 0.2); reply.read()"
    with Origin(held_stream) as origin, recording(tmp_path / "c", "--upstream", origin.base_url, *python(code)) as run:
        run.wait_for("reading")
        run.process.terminate()
        run.wait_for("draining")
        origin.release.set()
        assert run.wait() == 0
    assert [kept.ending for kept in stored(run.capture)] == ["complete"]


def test_ctrl_c_at_a_terminal_reaches_the_command_once_and_it_may_carry_on(tmp_path):
    code = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT]){CALL}
reply.read()
exit(len(signal.sigpending()))
"""
    with Origin() as origin:
        keyboard, terminal = os.openpty()
        on_terminal = f"import os, sys; os.login_tty({terminal}); os.execv(sys.argv[1], sys.argv[1:])"
        command = [TAPDIFF, "record", tmp_path / "c", "--upstream", origin.base_url, *python(code)]
        process = subprocess.Popen(
            [sys.executable, "-c", on_terminal, *command], pass_fds=[terminal], env=environment()
        )
        os.close(terminal)
        try:
            shown = b""
            while b"ready" not in shown:
                shown += os.read(keyboard, 1000)
            os.write(keyboard, b"\x03")
            while b"Next: tapdiff check" not in shown:
                shown += os.read(keyboard, 1000)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(keyboard)
    assert [kept.ending for kept in stored(tmp_path / "c")] == ["complete"]


def test_a_command_that_passes_the_recorder_by_is_named_and_can_be_tried_again(tmp_path):
    with Origin() as origin:
        direct = f"import os; os.environ['OPENAI_BASE_URL'] = '{origin.base_url}'{CALL}"
        done = record(tmp_path / "c", "--upstream", origin.base_url, *python(direct))
    assert (done.returncode, len(origin.requests)) == (2, 1)
    assert f"{Path(sys.executable).name} made no call, or bypassed the recorder" in done.stderr
    assert "base URL is set in code" in done.stderr
    assert not (tmp_path / "c").exists()


def test_a_command_that_distrusts_the_ca_is_told_so(tmp_path):
    code = f"""
import httpx2, ssl
try:
    httpx2.post("https://localhost:{{}}/v1/responses", verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), json={ASK})
except httpx2.ConnectError:
    pass
"""
    with Origin(tls=Authority(tmp_path).server()) as origin:
        done = record(tmp_path / "c", "--host", "localhost", *python(code.replace("{}", str(origin.port))))
    assert done.returncode == 2
    assert "rejected the recorder's certificate for localhost, as" in done.stderr
    assert "--upstream" in done.stderr


def test_both_sides_of_a_gateway(tmp_path):
    def rename_the_model(peer):
        body = json.loads(peer.body) | {"model": "renamed"}
        peer.reply(200, httpx2.post(f"{provider_url}/responses", json=body, trust_env=False).content)

    with (
        Origin() as provider,
        Origin(rename_the_model) as gateway,
        recording(tmp_path / "hop", "--gateway", gateway.base_url, "--upstream", provider.base_url) as run,
    ):
        provider_url = run.output.split("set the provider's base URL to ")[1].split()[0]
        assert run.client().post("/responses", json=ASK).content == b"".join(FRAMES)
        assert run.stop() == 0
    [front], [back] = stored(run.capture / "client"), stored(run.capture / "upstream")
    assert (front.url, json.loads(front.request_body)["model"]) == (f"{gateway.base_url}/responses", "test-model")
    assert (back.url, json.loads(back.request_body)["model"]) == (f"{provider.base_url}/responses", "renamed")
    assert f"tapdiff gateway {run.capture / 'client'} {run.capture / 'upstream'}" in run.output


def test_a_gateway_that_rejects_every_call_leaves_an_empty_upstream_side_to_compare_with(tmp_path):
    with (
        Origin(lambda peer: peer.reply(404, {"error": {"message": "No such route."}})) as gateway,
        recording(tmp_path / "hop", "--gateway", gateway.base_url) as run,
    ):
        run.client().post("/responses", json=ASK)
        assert run.stop() == 2
    assert "Start the gateway with:\n  export HTTPS_PROXY=" in run.output
    assert "the gateway made no call, or bypassed the recorder" in run.output
    assert len(pd.read_parquet(run.capture / "client" / "tables" / "exchanges")) == 1
    assert len(pd.read_parquet(run.capture / "upstream" / "tables" / "exchanges")) == 0


def mitmdump(tmp_path, *arguments):
    script = tapdiff("record", "--script-path").stdout.strip()
    command = [TAPDIFF.with_name("mitmdump"), "-s", script, "--set", f"confdir={tmp_path / 'conf'}", *arguments]
    with (tmp_path / "output").open("w") as output:
        return subprocess.Popen(
            command, stdout=output, stderr=output, env=environment(PYTHONUNBUFFERED=1), cwd=tmp_path
        )


def test_the_script_records_in_stock_mitmdump(tmp_path):
    (tmp_path / "tapdiff.toml").write_text('redact = ["hello"]')
    capture = tmp_path / "c"
    with unused_port() as free:
        port = free.getsockname()[1]
    with Origin(held_stream) as origin:
        mode = f"reverse:{origin.url}@127.0.0.1:{port}"
        process = mitmdump(tmp_path, "--mode", mode, "--set", f"tapdiff_capture={capture}")
        try:
            eventually(lambda: "listening at" in (tmp_path / "output").read_text())
            with httpx2.stream("POST", f"http://127.0.0.1:{port}/v1/responses", json=ASK, trust_env=False) as reply:
                pieces = reply.iter_raw()
                assert next(pieces) == FRAMES[0]
                process.terminate()
                assert process.wait(PATIENCE) == 0
                pieces.close()
        finally:
            process.kill()
    assert [(kept.ending, kept.response_body) for kept in stored(capture)] == [("interrupted", FRAMES[0])]
    assert b"Say REDACTED" in stored(capture)[0].request_body
    assert len(pd.read_parquet(capture / "tables" / "events")) == 1


def test_the_script_leaves_no_empty_capture_in_the_way(tmp_path):
    process = mitmdump(tmp_path, "--no-server", "--set", f"tapdiff_capture={tmp_path / 'c'}")
    try:
        eventually(lambda: segments(tmp_path / "c"))
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
    assert "no model API call came" in (tmp_path / "output").read_text()
    assert not (tmp_path / "c").exists()


def test_the_script_does_not_mix_into_an_existing_capture(tmp_path):
    process = mitmdump(tmp_path, "--no-server", "--set", f"tapdiff_capture={tmp_path}")
    try:
        assert process.wait(PATIENCE) == 1
    finally:
        process.kill()
    assert "never overwritten" in (tmp_path / "output").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--upstream", "api.example.test/v1"], "needs http:// or https://"),
        (["--upstream", "http://me:hunter2@127.0.0.1/v1"], "without a user, password or query"),
        (["--redact", "hunter2("], "not a regular expression"),
        (["--max-size", "big"], "is not a size"),
        (["--upstream-port", "1"], "needs --gateway"),
        (["--upstream-ca", __file__], "holds no certificate"),
        (["--", "no-such-program"], "cannot run no-such-program"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, arguments, cause):
    done = record(tmp_path / "c", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert "hunter2" not in done.stderr
    assert not (tmp_path / "c").exists()


def test_a_busy_port_gets_one_line_and_leaves_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        done = record(tmp_path / "c", "--port", port)
    assert (done.returncode, done.stderr) == (
        2,
        f"tapdiff: cannot listen on 127.0.0.1:{port}: Address already in use\n",
    )
    assert not (tmp_path / "c").exists()


def test_a_second_recorder_cannot_take_a_capture(tmp_path):
    with Origin() as origin, recording(tmp_path / "c", "--upstream", origin.base_url) as run:
        others = [record(run.capture, option, origin.base_url) for option in ("--upstream", "--gateway")]
        run.client().post("/responses", json=ASK)
    assert [(done.returncode, "never overwritten" in done.stderr) for done in others] == [(2, True)] * 2
    assert len(stored(run.capture)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_remarks_that_cannot_be_written_do_not_change_the_commands_status(tmp_path):
    with Path("/dev/full").open("wb") as full:
        done = tapdiff("record", tmp_path / "c", *python("exit(7)"), env=environment(), stderr=full, fresh=True)
    assert done.returncode == 7
