"""A process that ends the command if tapdiff is killed, as the command would go on against a port that is closed."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator

_GRACE_SECONDS = 5
_ENDED = b"ended"


@contextlib.contextmanager
def watchdog() -> Iterator[Callable[[], None]]:
    """Give a function for the command's process to call between fork and exec, so that it is never unwatched.

    An exception in the block ends that process too.
    """
    # In a session of its own, it gets no signal that is meant for the command. -P: nothing may shadow this module.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:

        def send(word: bytes) -> None:
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), word + b"\n")

        yield lambda: send(b"%d" % os.getpid())
        send(_ENDED)


def _end_with_descendants(process_id: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        processes = [psutil.Process(process_id)]
        for process in processes:  # each is stopped first, so that it starts no child that the list would lack
            with contextlib.suppress(psutil.Error):
                process.suspend()
                processes += process.children()
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.terminate()
                process.resume()
        with contextlib.suppress(OSError):
            print("tapdiff: the proxy has died, so the command is being stopped too", file=sys.stderr, flush=True)
        for process in psutil.wait_procs(processes, _GRACE_SECONDS)[1]:
            with contextlib.suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    words = sys.stdin.buffer.read().split()  # the pipe closes when tapdiff's process ends, in whichever way
    if words and words[-1] != _ENDED:
        _end_with_descendants(int(words[0]))
