"""Never harm the app, never lose a call: signals, failing disks, and readers at work during a recording."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tapdiff.tap.exchange import Notice
from tapdiff.tap.recorder.outbox import MAX_BACKLOG_BYTES
from tapdiff.tap.store.capture import open_capture
from tapdiff.tap.store.folder import segments
from tapdiff.tap.store.log import SEGMENT_BYTES
from tests.support.cli import TAPDIFF
from tests.support.origin import FRAMES, Origin, held_stream
from tests.support.recording import ASK, PATIENCE, environment, eventually, in_flight, memory_mb, recording, stored

BODY = b"".join(FRAMES)


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


def call(run, times=1, ask=lambda: ASK):
    with run.client() as client:
        for _ in range(times):
            assert client.post("/responses", json=ask()).content == BODY


def incompressible(size, seed=random.Random(0)):  # noqa: B008
    return lambda: ASK | {"input": seed.randbytes(size // 2).hex()}


def lost(capture):
    return sum(notice.count for notice in stored(capture, Notice) if notice.kind == "calls-lost")


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True, text=True).stdout
    return bool(state) and not state.strip().startswith("Z")


def test_after_sigkill_finished_calls_are_read_and_a_later_cut_is_reported(tmp_path, origin):
    with recording(tmp_path / "c", "--upstream", origin.base_url) as run:
        call(run, 20)
        run.wait_for_calls(20)
        call(run)
        run.wait_for_calls(21)
        os.kill(run.writer_id(), signal.SIGKILL)
        run.stop(signal.SIGKILL)
    killed = open_capture(run.capture)
    assert (len(killed.calls), {notice.kind for notice in killed.notices}) == (21, {"unfinished-log"})

    longest = max(segments(run.capture), key=lambda segment: segment.stat().st_size)
    os.truncate(longest, longest.stat().st_size - 3)
    torn = open_capture(run.capture)
    assert sum(not call.in_flight for call in torn.calls) == 20
    assert "damaged-log" in {notice.kind for notice in torn.notices}


def test_calls_in_flight_outlast_a_kill(tmp_path):
    with (
        Origin(held_stream) as origin,
        recording(tmp_path / "c", "--upstream", origin.base_url) as run,
        run.client().stream("POST", "/responses", json=ASK),
    ):
        eventually(lambda: [exchange for exchange in in_flight(run.capture) if exchange.response_body])
        run.stop(signal.SIGKILL)
    (kept,) = open_capture(run.capture).calls
    assert (kept.ending, kept.model, kept.status, kept.stream.events) == ("interrupted", "test-model", 200, 1)


def test_a_stream_is_in_the_log_while_it_flows(tmp_path):
    seen = threading.Event()

    def never_silent(peer):
        peer.begin()
        while not seen.wait(0.02):
            peer.chunks(FRAMES[0])
        peer.chunks(b"")

    with (
        Origin(never_silent) as origin,
        recording(tmp_path / "c", "--upstream", origin.base_url) as run,
        run.client().stream("POST", "/responses", json=ASK) as reply,
    ):
        first = eventually(lambda: sum(len(one.response_body) for one in in_flight(run.capture)))
        eventually(lambda: len(in_flight(run.capture)[0].response_body) > first)
        seen.set()
        body = reply.read()
    assert [kept.response_body for kept in stored(run.capture)] == [body]


def test_killing_the_proxy_leaves_no_process_and_a_capture_marked_unfinished(tmp_path, origin):
    with recording(tmp_path / "c", "--upstream", origin.base_url, env={"TMPDIR": tmp_path}) as run:
        call(run, 3)
        run.wait_for_calls(3)
        writer = run.writer_id()
        run.stop(signal.SIGKILL)
    eventually(lambda: not is_running(writer))
    assert [notice.kind for notice in stored(run.capture, Notice)] == ["unfinished-log"]


def test_a_command_does_not_outlive_a_recorder_that_was_killed_as_it_began(tmp_path):
    script = 'sleep 600 & echo "processes $$ $!"; kill -9 $PPID; wait'
    with recording(tmp_path / "c", "--", "sh", "-c", script, env={"TMPDIR": tmp_path}) as run:
        run.wait()
    processes = run.output.split("processes ")[1].split()[:2]
    eventually(lambda: not any(map(is_running, processes)))
    assert "the command is being stopped too" in run.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_open_streams_as_interrupted(tmp_path, number):
    with (
        Origin(held_stream) as origin,
        recording(tmp_path / "c", "--upstream", origin.base_url) as run,
        run.client().stream("POST", "/responses", json=ASK) as reply,
    ):
        pieces = reply.iter_raw()
        assert next(pieces) == FRAMES[0]
        os.kill(run.writer_id(), number)  # as a supervisor that signals every process would
        assert run.stop(number) == 0
        pieces.close()
    assert [(kept.ending, kept.response_body) for kept in stored(run.capture)] == [("interrupted", FRAMES[0])]
    assert len(pd.read_parquet(run.capture / "tables" / "events")) == 1
    assert not stored(run.capture, Notice)


def assert_flowed_and_failed_loudly(run, cause, capture=None):
    assert f"Calls are being lost from {run.capture}: {cause}" in run.output
    assert "is incomplete" in run.output
    assert run.process.returncode == 2
    assert lost(capture or run.capture) > 0


def can_mount():
    return shutil.which("unshare") and not subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode


@pytest.mark.skipif(not can_mount(), reason="needs a private mount namespace, for a small disk")
def test_recording_stops_before_the_disk_is_full(tmp_path, origin):
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    # The disk ends with the namespace, so the shell copies the capture out. It leaves the signal to the recorder.
    script = f'mount -t tmpfs -o size=256k none {disk} || exit; trap : INT; "$@"; s=$?; cp -r {disk}/c {copy}; exit $s'
    launcher = ["unshare", "-rm", "sh", "-c", script, "sh", TAPDIFF]
    with recording(disk / "c", "--upstream", origin.base_url, launcher=launcher) as run:
        call(run)
        run.wait_for("200  POST")
        call(run, 10, incompressible(200_000))
        run.wait_for("Calls are being lost")
        call(run, 3)
        os.killpg(run.process.pid, signal.SIGINT)
        run.wait()
    assert_flowed_and_failed_loudly(run, "its disk is nearly full", copy)
    assert len(stored(copy)) + lost(copy) == 14
    assert stored(copy)[0].response_body == BODY


def test_a_write_that_fails_loses_only_its_own_calls(tmp_path, origin):
    launcher = ["sh", "-c", 'ulimit -f 2048; exec "$@"', "sh", TAPDIFF]
    with recording(tmp_path / "c", "--upstream", origin.base_url, launcher=launcher) as run:
        call(run, 1, incompressible(6_000_000))
        run.wait_for("Calls are being lost")
        call(run, 3)
    assert_flowed_and_failed_loudly(run, "the log cannot be written: File too large")
    assert (len(stored(run.capture)), lost(run.capture)) == (3, 1)


def test_a_folder_that_can_no_longer_be_written(tmp_path, origin):
    with recording(tmp_path / "c", "--upstream", origin.base_url) as run:
        (run.capture / "log").rename(run.capture / "away")  # unlike a mode, this also stops root
        call(run, 3)
        run.wait_for("Calls are being lost")
        (run.capture / "away").rename(run.capture / "log")
    assert_flowed_and_failed_loudly(run, "the log cannot be written")


def test_a_disk_that_stalls_cannot_grow_memory_without_bound(tmp_path, origin):
    size = 8 << 20
    times = 3 * MAX_BACKLOG_BYTES // size
    asked = b"x" * size
    with recording(tmp_path / "c", "--upstream", origin.base_url, "--quiet") as run, run.client() as client:
        before, writer = memory_mb(run.process.pid), run.writer_id()
        os.kill(writer, signal.SIGSTOP)  # to the proxy, this is a write that does not return
        try:
            for _ in range(times):
                assert client.post("/responses", content=asked).content == BODY
            grown = memory_mb(run.process.pid) - before
            run.wait_for("Calls are being lost")
        finally:
            os.kill(writer, signal.SIGCONT)
    assert grown < 1.6 * (MAX_BACKLOG_BYTES >> 20)
    assert_flowed_and_failed_loudly(run, "the disk cannot keep up")
    assert len(stored(run.capture)) + lost(run.capture) == times


def test_a_writer_that_dies_is_restarted_and_nothing_is_lost(tmp_path, origin):
    with recording(tmp_path / "c", "--upstream", origin.base_url) as run:
        for count in (2, 4):
            call(run, 2)
            run.wait_for_calls(count)
            os.kill(run.writer_id(), signal.SIGKILL)
    assert (run.process.returncode, len(stored(run.capture)), stored(run.capture, Notice)) == (0, 4, [])
    assert "Recorded 4 calls" in run.output


def test_output_that_nobody_reads_holds_up_neither_traffic_nor_the_log(tmp_path, origin):
    code = f"""
import os, urllib.request
for _ in range(320):
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/{"long" * 50}/responses", b'{{"input": "Hi."}}').read()
"""
    command = [TAPDIFF, "record", tmp_path / "c", "--upstream", origin.base_url, "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment()) as process:
        try:
            eventually(lambda: len(origin.requests) == 320)
            eventually(lambda: len(stored(tmp_path / "c")) == 320)
        finally:
            process.stderr.close()
        assert process.wait(PATIENCE) == 0


def test_the_size_cap_stops_the_log_and_not_the_traffic(tmp_path, origin):
    with recording(tmp_path / "c", "--upstream", origin.base_url, "--max-size", "100kB") as run:
        for count in (1, 2):
            call(run, 1, incompressible(120_000))
            run.wait_for_calls(count)
        call(run, 5)
    assert_flowed_and_failed_loudly(run, "the log reached its size cap of 100,000 bytes")
    assert (len(stored(run.capture)), lost(run.capture)) == (2, 5)


def test_a_long_recording_rolls_into_segments_while_several_readers_build_its_tables(tmp_path, origin):
    history = "All work and no play. " * 100_000
    times = SEGMENT_BYTES // len(history) + 4
    read = f"import tapdiff; print(len(tapdiff.load('{tmp_path}/c').exchanges))"
    with recording(tmp_path / "c", "--upstream", origin.base_url, "--quiet") as run, ThreadPoolExecutor() as pool:
        call(run, 2)
        run.wait_for_calls(2)
        readers = [pool.submit(subprocess.check_output, [sys.executable, "-c", read]) for _ in range(2)]
        numbers = iter(range(times))  # a request that repeats parts of an earlier one would hardly fill the segment
        call(run, times, lambda: ASK | {"input": history.replace("no", f"{next(numbers):02}")})
        assert all(2 <= int(reader.result()) <= times + 2 for reader in readers)
    assert sum(segment.stat().st_size > 100 for segment in segments(run.capture)) == 2
    assert sum(segment.stat().st_size for segment in segments(run.capture)) < len(history) / 10
    assert pd.read_parquet(run.capture / "tables" / "exchanges").seq.nunique() == times + 2
    assert not stored(run.capture, Notice)


def test_the_logs_of_two_recorders_merge_in_order_of_time(tmp_path, origin):
    with (
        recording(tmp_path / "a", "--upstream", origin.base_url) as a,
        recording(tmp_path / "b", "--upstream", origin.base_url) as b,
    ):
        for number, run in enumerate([a, b, a, b]):
            call(run, 1, lambda number=number: ASK | {"model": f"m{number}"})
    shutil.copytree(b.capture / "log", a.capture / "log", dirs_exist_ok=True)
    assert [one.model for one in open_capture(a.capture).calls] == ["m0", "m1", "m2", "m3"]
