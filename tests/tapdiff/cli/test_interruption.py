"""Signals that a process sends itself at a chosen moment: when it first does something that Python audits."""

import json
import signal
import sys

import pytest

from tests.support import processes
from tests.support.importing import har, har_entry
from tests.support.recording import environment
from tests.support.traffic import on_responses, response, write_capture

SIGNALLING = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

def stop():
    os.kill(os.getpid(), {number})

def as_import_error():
    try:
        stop()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def twice():
    sys.addaudithook(lambda event, _: event == "shutil.rmtree" and stop())
    stop()

class in_finaliser:
    def __del__(self):
        stop()

def audit(event, arguments, waiting=[os.getpid()]):
    if os.getpid() in waiting and event == {event!r} and {naming!r} in str(arguments[:2]):
        waiting.clear()
        {how}()

sys.addaudithook(audit)
from tapdiff.cli import main
main()
"""


def interrupted(folder, arguments, event, naming, number=signal.SIGINT, how="stop"):
    """The status and output. Nothing may be left, in the folder or among the temporary files."""
    (folder / "a.har").write_text(json.dumps(har(har_entry())))
    write_capture(folder / "old", on_responses("Hi", response("Hello")))
    before = set(folder.iterdir())
    code = SIGNALLING.format(number=int(number), event=event, naming=naming, how=how)
    command = [sys.executable, "-c", code, *arguments.split()]
    done = processes.run(command, cwd=folder, env=environment(TMPDIR=folder), fresh=event == "import")
    assert set(folder.iterdir()) == before
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "event", "naming"),
    [
        ("--help", "import", "tapdiff.cli.interruption"),
        ("--help", "import", "typer"),
        ("record new/c", "import", "mitmproxy"),
        ("record new/c", "open", ".gitignore"),
        ("record new/c", "subprocess.Popen", "writer_process"),
        ("record new/c -- touch started", "open", "upstream.pem"),
        ("import a.har -o new/c", "open", ".seg"),
        ("import a.har -o new/c", "open", ".partial"),
        ("merge old -o new/c", "open", ".partial"),
        ("export a.har -o new.har", "sqlite3.connect", "entries"),
    ],
)
def test_ctrl_c_is_quiet_and_leaves_nothing(tmp_path, arguments, event, naming):
    assert interrupted(tmp_path, arguments, event, naming) == (130, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("arguments", ["import a.har -o new", "check a.har", "record new"])
def test_other_signals_are_cleared_up_after_too(tmp_path, arguments, number):
    assert interrupted(tmp_path, arguments, "open", ".seg", number) == (128 + number, "")


@pytest.mark.parametrize("how", ["as_import_error", "in_finaliser", "twice"])
def test_an_interrupt_that_is_disguised_dropped_or_repeated(tmp_path, how):
    assert interrupted(tmp_path, "import a.har -o new", "import", "pyarrow", how=how) == (130, "")
