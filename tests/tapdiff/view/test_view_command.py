"""`tapdiff view` as a process, and what its server refuses."""

import os
import pty
import re
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import httpx2
import pytest

from tests.support import processes
from tests.support import traffic as t
from tests.support.cli import TAPDIFF, tapdiff
from tests.support.origin import Origin, unused_port
from tests.support.recording import PATIENCE, environment, eventually, stored
from tests.support.viewing import viewing

PATHS = ("/", "/summary", "/update", "/turn", "/search", "/other")
APP = """
import os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", b"{}").read()
raise SystemExit(7)
"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return t.write_capture(
        tmp_path_factory.mktemp("view") / "run", t.on_chat("A private question?", t.completion("No."))
    )


@pytest.fixture(scope="module")
def url(capture):
    with viewing(capture) as address:
        yield address


def get(url, path="/", headers=None, **fields):
    query = {"token": url.partition("token=")[2], "call": "1", "q": "private"} | fields
    address = f"http://{urlsplit(url).netloc}{path}"
    return httpx2.get(address, params=query, headers=headers, trust_env=False, timeout=PATIENCE, verify=False)


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_it_prints_its_address_writes_nothing_and_ends_on_a_signal(capture):
    before = files_in(capture.parent)
    command = [TAPDIFF, "view", capture, "--no-open"]
    with processes.Process(command, stdout=subprocess.PIPE, text=True, cwd=capture.parent) as process:
        try:
            url = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", url)
            assert "A private question?" in get(url, "/turn").text
            assert get(url, "/search").json() == ["1"]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert files_in(capture.parent) == before


@pytest.mark.parametrize("token", ["", "wrong", "é"])
def test_every_path_needs_the_token(url, token):
    assert {get(url, path, token=token).status_code for path in PATHS} == {403}


def test_only_its_own_host_names_are_served(url):
    for host in ("example.test", "127.0.0.1.example.test:80"):
        assert {get(url, path, {"host": host}).status_code for path in PATHS} == {403}
    assert get(url, headers={"host": "localhost:8000"}).status_code == 200


def test_a_bad_query_is_refused_with_the_reason(url):
    assert get(url, "/update", since="x").text == "`since` must be a number."
    assert get(url, "/turn", call="99").status_code == 404


def test_a_busy_port_or_a_missing_capture_is_one_line(capture):
    with unused_port() as holder:
        holder.listen()
        busy = tapdiff("view", capture, "--no-open", "--port", holder.getsockname()[1])
    missing = tapdiff("view", capture.with_name("nothing"), "--no-open")
    for done, words in ((busy, "cannot listen on 127.0.0.1"), (missing, "nothing")):
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert words in done.stderr


def test_in_a_script_record_with_view_ends_with_its_command(tmp_path):
    with Origin() as origin:
        arguments = "--view", "--upstream", origin.base_url, "--", sys.executable, "-c", APP
        done = tapdiff("record", tmp_path / "run", *arguments, env=environment(BROWSER="true"))
    assert (done.returncode, len(stored(tmp_path / "run"))) == (7, 1), done.stderr
    with pytest.raises(httpx2.ConnectError):
        get(done.stdout.strip())


def test_in_a_terminal_record_with_view_serves_until_ctrl_c_and_keeps_the_status(tmp_path):
    keyboard, terminal = pty.openpty()
    with Origin() as origin, os.fdopen(keyboard, errors="replace") as screen:
        arguments = "--view", "--upstream", origin.base_url, "--", sys.executable, "-c", APP
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        command = [TAPDIFF, "record", tmp_path / "run", *arguments]
        with subprocess.Popen(command, env=environment(BROWSER="true"), **streams) as process:
            os.close(terminal)
            try:
                url = next(line.strip() for line in screen if "token=" in line)
                assert any("The page is served until Ctrl-C." in line for line in screen)
                eventually(lambda: "/responses" in get(url, "/turn").text)
            finally:
                process.send_signal(signal.SIGINT)
    assert process.returncode == 7
    with pytest.raises(httpx2.ConnectError):
        get(url)
