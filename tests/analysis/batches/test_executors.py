"""Batches in other processes: on this machine's cores, and on a real Dask cluster on 127.0.0.1."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

import tapdiff
from tapdiff.analysis.batches import Executor, cluster
from tapdiff.tap.errors import TapdiffError
from tests.support import processes
from tests.support import traffic as t
from tests.support.batching import WHOLE, everything, in_segments, judged
from tests.support.cli import reported
from tests.support.hard_runs import hard_runs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked and killed")

# The command, with batches of one call.
_IN_TINY_BATCHES = """
import functools, os, sys
from tapdiff.analysis import batches
from tapdiff.cli import main
os.sched_getaffinity = lambda _: {0, 1}
batches.Executor = functools.partial(batches.Executor, unsplit_size=0, batch_size=1, workers=2)
sys.exit(main())
"""


@pytest.fixture
def runs(tmp_path):
    return [in_segments(tmp_path / str(side), run) for side, (run, _) in enumerate(hard_runs(1, 8))]


@pytest.fixture
def other_answers(tmp_path):
    def run(answer):
        return [t.on_chat(f"Question {n}", t.completion(answer)) for n in range(6)]

    return [in_segments(tmp_path / answer, run(answer)) for answer in ("Yes", "No")]


def judge(script):
    """A judge is a child of the worker, so it can stop that, or the command, halfway through the run."""
    return sys.executable, "-c", f'import os, time\n{script}\nprint(\'{{"verdict": "worse"}}\')'


def compare_in_tiny_batches(paths, script, tmp_path, **options):
    (tmp_path / "judge.py").write_text(judge(script)[-1])
    command = [sys.executable, "-c", _IN_TINY_BATCHES, "compare", *paths, "--judge", f"{sys.executable} judge.py"]
    return processes.Process(command, cwd=tmp_path, text=True, stdout=subprocess.PIPE, **options)


def test_a_small_capture_needs_no_pandas_dask_or_workers(runs):
    judged(WHOLE, *runs)
    script = (
        "import sys; from tapdiff.cli import main\ntry: main()\n"
        "finally: print({'pandas', 'numpy', 'pyarrow', 'distributed', 'multiprocessing'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, "compare", *runs], capture_output=True, text=True, check=False)
    assert done.stdout.endswith("\nset()\n")


def test_a_worker_that_dies_gives_no_verdict(other_answers, tmp_path):
    process = compare_in_tiny_batches(other_answers, "os.kill(os.getppid(), 9)", tmp_path, stderr=subprocess.PIPE)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, output, len(errors.splitlines())) == (2, "", 1)
    assert "a worker process died" in errors


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_workers(other_answers, tmp_path):
    terminal, screen = pty.openpty()
    options = {"stderr": screen, "start_new_session": True, "env": os.environ | {"TERM": "xterm"}}
    process = compare_in_tiny_batches(other_answers, "time.sleep(1)", tmp_path, **options)
    os.close(screen)
    with os.fdopen(terminal, "rb", buffering=0) as shown:
        seen = b""
        while b"Comparing" not in seen:
            seen += shown.read(4096)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60)[0] == ""
    assert process.returncode == 130
    assert not psutil.wait_procs(workers, timeout=30)[1]


def local_cluster(workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=50, **options)


@pytest.fixture(scope="module")
def scheduler():
    with local_cluster(2) as started:
        yield started.scheduler_address


def test_a_cluster_builds_the_tables_and_gives_the_same_result(runs, scheduler):
    with Client(scheduler, set_as_default=False) as client:

        def jobs_done():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        assert not (runs[0] / "tables").exists()
        on_cluster = everything(judged(Executor(spread=None, batch_size=20), *runs, scheduler=scheduler))
        assert jobs_done() > 10
    assert on_cluster == everything(judged(WHOLE, *runs))


def test_the_command_and_the_api_take_a_scheduler(runs, scheduler, tmp_path):
    whole = reported("check", runs[1])
    assert reported("check", runs[1].name, "--scheduler", scheduler, cwd=tmp_path) | {"sides": whole["sides"]} == whole
    tapdiff.compare(*runs, scheduler=scheduler).write(tmp_path / "report.json", "json")
    assert json.loads((tmp_path / "report.json").read_text()) == reported("compare", *runs)


def test_a_batch_whose_worker_is_killed_runs_again(other_answers, scheduler, tmp_path):
    once = f"try: os.mkdir({str(tmp_path / 'killed')!r}); os.kill(os.getppid(), 9)\nexcept FileExistsError: pass"
    result = judged(Executor(batch_size=1), *other_answers, scheduler=scheduler, judge=judge(once))
    assert (tmp_path / "killed").exists()
    assert everything(result) == everything(judged(WHOLE, *other_answers, judge=judge(once)))


def test_workers_that_cannot_see_the_capture(scheduler):
    unseen = cluster.on_cluster(scheduler, [Path("/only/here")], WHOLE)
    with pytest.raises(TapdiffError, match="cannot read and write /only/here"), unseen:
        pass


def test_workers_with_another_tapdiff_or_none(runs, scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "code_version", lambda: "other")
    with pytest.raises(TapdiffError, match="another version of tapdiff"):
        judged(WHOLE, runs[0], scheduler=scheduler)

    def hide(name):
        import sys

        sys.modules[f"hidden {name}"], sys.modules[name] = sys.modules.get(name), None

    def restore(name):
        import sys

        del sys.modules[name]
        sys.modules.update({name: module} if (module := sys.modules.pop(f"hidden {name}")) else {})

    with Client(scheduler, set_as_default=False) as client:
        client.wait_for_workers(2)  # one may be starting again
        client.run(hide, cluster.__name__)
        with pytest.raises(TapdiffError, match="install tapdiff on every worker"):
            judged(WHOLE, runs[0], scheduler=scheduler)
        client.run(restore, cluster.__name__)


def test_a_cluster_without_workers(runs, monkeypatch):
    monkeypatch.setattr(cluster, "_FIRST_WORKER_SECONDS", 0.1)
    with local_cluster(0) as empty, pytest.raises(TapdiffError, match="has no workers"):
        judged(WHOLE, runs[0], scheduler=empty.scheduler_address)


def test_no_scheduler_or_no_dask(runs, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with closing(socket.socket()) as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused.getsockname()[1]}", "nonsense://", ""):
            with pytest.raises(TapdiffError, match="no Dask scheduler answers"):
                judged(WHOLE, runs[0], scheduler=address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(TapdiffError, match=r"dask\[distributed\]"):
        judged(WHOLE, runs[0], scheduler="tcp://127.0.0.1:1")
