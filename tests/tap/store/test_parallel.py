import contextlib
import os
import signal
import subprocess
import sys

import pytest

from tests.support import processes
from tests.support.recording import PATIENCE

ENDLESS = """
import os, signal, time
from tap.store.parallel import in_parallel

def job(_):
    os.write(1, b"working\\n")
    time.sleep(3600)

os.sched_getaffinity = lambda _: {0, 1}
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(in_parallel(job, range(10)))
except KeyboardInterrupt:
    print("interrupted")
"""
ON_ONE_CORE = """
import os
from tapdiff.tap.store.parallel import in_parallel

def job(_):
    return os.getpid()

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(set(in_parallel(job, range(4))) == {os.getpid()})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no workers")
@pytest.mark.parametrize(
    ("send", "number", "said"),
    [(os.killpg, signal.SIGINT, b"interrupted\n"), (os.kill, signal.SIGINT, b"interrupted\n"), (os.kill, 9, b"")],
)
def test_workers_end_quietly_with_their_parent(send, number, said):
    command = [sys.executable, "-c", ENDLESS]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0, "start_new_session": True}
    with subprocess.Popen(command, **options) as parent:
        try:
            assert parent.stdout.readline() == parent.stdout.readline() == b"working\n"
            send(parent.pid, number)
            assert parent.communicate(timeout=PATIENCE) == (said, b"")  # a worker that lived would hold the pipes open
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no workers")
def test_a_process_that_may_use_one_core_starts_no_worker():
    assert processes.run([sys.executable, "-c", ON_ONE_CORE], fresh=True).stdout == "True\n"
