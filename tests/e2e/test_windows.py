"""Each command under the limits of Windows, imitated on Linux. No test runs on Windows itself."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tapdiff.cli.app import app
from tests.support import traffic as t
from tests.support.origin import Origin
from tests.support.recording import environment

LIKE_WINDOWS = """
import asyncio, builtins, contextlib, filelock, json, os, signal, sys, types, warnings

for name in "fork getuid geteuid killpg getpgrp setsid pread pwrite ctermid mkfifo sched_getaffinity".split():
    delattr(os, name)
for name in "SIGHUP SIGKILL SIGPIPE SIGALRM SIGWINCH pthread_sigmask".split():
    delattr(signal, name)
del asyncio.SelectorEventLoop.add_signal_handler
warnings.filterwarnings("error", category=EncodingWarning, module="tapdiff")

def open_files():
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/self/fd/{number}")

def audit(event, arguments):
    if event == "os.symlink":
        raise OSError(22, "A required privilege is not held by the client")
    if event in ("os.rename", "os.remove"):
        paths = {os.path.abspath(path) for path in arguments[:2] if isinstance(path, str | os.PathLike)}
        if paths.intersection(open_files()) and not any(path.endswith("lock") for path in paths):
            raise PermissionError(13, "The file is being used", arguments[0])

def importing(name, scope=None, *rest, real=builtins.__import__, **more):
    if name in ("fcntl", "resource", "termios", "pwd") and (scope or {}).get("__name__", "").startswith("tapdiff"):
        raise ModuleNotFoundError(name)
    return real(name, scope, *rest, **more)

sys.addaudithook(audit)
builtins.__import__ = importing

from tapdiff.cli import app, interruption
from tapdiff.tap.store import parallel

parallel.sys = types.SimpleNamespace(platform="win32")
app._exit, statuses = sys.exit, []
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["tapdiff", *arguments]
    try:
        app.run(interruption.Interruption())
    except SystemExit as ending:
        statuses.append(ending.code or 0)
print(statuses)
"""


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="open files are listed in /proc")
def test_each_command_works_or_says_in_one_line_why_not(tmp_path):
    for name, system in (("a", "答えて. DB_PASSWORD=hunter2"), ("b", "Réponds → vite")):
        t.write_capture(tmp_path / name, t.on_responses("天気は", t.response("晴れ"), instructions=system))
    with Origin(lambda peer: peer.reply(200, t.response("晴れ"))) as origin:
        expected = {
            "check a --html r.html --markdown r.md --junit r.xml --json r.json": 0,
            "compare a b": 1,
            "accept a b --prune": 0,
            "gateway a a": 0,
            "snapshot a -o snap": 0,
            "compare snap a": 0,
            "export a -o a.har": 0,
            "import a.har -o c": 0,
            "merge a b -o d": 0,
            "scrub a -o e": 0,
            "show a 1": 0,
            "sql a from/**/items": 0,
            "explain": 0,
            "view a --no-open --until-input-ends": 0,
            f"replay a --to {origin.base_url} -o f": 0,
            f"probe {origin.base_url} --model m --only streaming": 1,
            "record g -- python": 2,
            "serve a": 2,
            "test snap -- python": 2,
        }
        commands = [command.split() for command in expected]
        done = subprocess.run(
            [sys.executable, "-X", "warn_default_encoding", "-c", LIKE_WINDOWS, json.dumps(commands)],
            cwd=tmp_path,
            env=environment(PYTHONIOENCODING="cp1252"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="latin-1",
            check=True,
        )
    statuses = json.loads(done.stdout.splitlines()[-1])
    assert dict(zip(expected, statuses, strict=True)) == expected, done.stderr
    assert ("Traceback" in done.stderr, done.stderr.count("run it under WSL\n")) == (False, 3)
    assert {command[0] for command in commands} == {command.name for command in app.registered_commands}
