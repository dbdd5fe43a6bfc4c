"""A process that ends the command if tapdiff is killed, as the command would go on against a port that is closed."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator

_GRACE_SECONDS = 5
_ENDED = b"ended"


@contextlib.contextmanager
def watchdog() -> Iterator[Callable[[int], object]]:
    """Give a function that takes the id of the process to watch. An exception in the block ends that process too."""
    # In a session of its own, it gets no signal that is meant for the command. -P: nothing may shadow this module.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:

        def send(word: bytes) -> None:
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(word + b"\n")

        yield lambda process_id: send(b"%d" % process_id)
        send(_ENDED)


def _end_with_descendants(process_id: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        command = psutil.Process(process_id)
        processes = [command, *command.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        with contextlib.suppress(OSError):
            print(
                "tapdiff: its own process has ended, so the command is being stopped too", file=sys.stderr, flush=True
            )
        for process in psutil.wait_procs(processes, _GRACE_SECONDS)[1]:
            with contextlib.suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    words = sys.stdin.buffer.read().split()  # the pipe closes when tapdiff's process ends, in whichever way
    if words and words[-1] != _ENDED:
        _end_with_descendants(int(words[0]))
