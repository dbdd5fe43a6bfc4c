import queue
import signal
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter
from tests.support import processes
from tests.support.cli import TAPDIFF
from tests.support.screen import printed
from tests.support.traffic import completion, on_chat, on_responses, response, response_events


@contextmanager
def following(capture, *options):
    """Gives a function that waits for the next line, and ends the command with Ctrl-C."""
    command = [TAPDIFF, "show", capture, "--follow", *options]
    with processes.Process(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        lines = queue.SimpleQueue()
        reader = threading.Thread(target=lambda: list(map(lines.put, process.stdout)))
        reader.start()
        try:
            assert lines.get(timeout=120).startswith("id ")
            yield lambda: lines.get(timeout=120)
            process.send_signal(signal.SIGINT)
            assert (process.wait(120), process.stderr.read()) == (130, "")
        finally:
            process.kill()
            reader.join()
    assert lines.empty()


def test_it_shows_the_last_calls_then_each_new_one_with_its_findings(tmp_path):
    create_capture(tmp_path)
    with LogWriter(tmp_path) as log:
        log.write([on_chat("Hello", completion(f"Answer {n}")) for n in range(3)])
        with following(tmp_path, "--last", "1") as next_line:
            assert next_line().endswith("Answer 2\n")
            log.write([on_chat("Hello", completion("Answer 3"), {"id": "the-new-one"})])
            assert next_line().startswith("the-new-one ")
            log.close()
            log.write([on_responses("Hello", response_events(response("Cut short"))[:-1])])
            assert next_line().endswith("a truncated stream\n")
            assert next_line().startswith("  error  stream-never-finished")
    assert not (tmp_path / "tables").exists()


def test_a_call_in_flight_is_shown_once_and_again_when_it_has_finished(tmp_path):
    create_capture(tmp_path)
    started = on_chat("Hello", b"", {"id": "slow", "ending": "interrupted", "in_flight": True})
    with following(tmp_path) as next_line, LogWriter(tmp_path) as log:
        log.write([started])
        assert next_line().endswith("a call still in flight\n")
        log.write([started])
        log.write([on_chat("Hello", completion("Done"), {"id": "slow"})])
        assert next_line().endswith("Done\n")


def test_filters_apply_to_new_calls(tmp_path):
    create_capture(tmp_path)
    with following(tmp_path, "--search", "wanted") as next_line, LogWriter(tmp_path) as log:
        log.write([on_chat("Hello", completion("Other")), on_chat("Hello", completion("Wanted"))])
        assert next_line().endswith("Wanted\n")


def test_it_needs_a_capture(tmp_path):
    with pytest.raises(TapdiffError, match="needs a capture folder"):
        printed("show", tmp_path / "missing", "--follow")
