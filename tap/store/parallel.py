"""Independent jobs, spread over the machine's cores."""

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# Maps a function over jobs, and gives the results in order: `in_parallel`, or a cluster. Both must be fit for pickling.
type Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

MOST_WORKERS = 8  # each holds a segment in memory


def usable_cores() -> int:
    """A container or `taskset` may allow fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def can_fork() -> bool:
    """Return whether forking is safe, and there is a second core to gain by it."""
    return sys.platform == "linux" and threading.active_count() == 1 and usable_cores() > 1


def in_parallel[Job, Returned](
    function: Callable[[Job], Returned], jobs: Sequence[Job], meanwhile: Callable[[], object] | None = None
) -> Iterator[Returned]:
    """Yield the results in the jobs' order. `meanwhile` is work that this process can get ahead with while it waits.

    Workers are forked, since spawning would run a caller's unguarded script again. Where forking is not safe
    (other systems, or a process with threads), the jobs run here, one after another.
    """
    cores = min(len(jobs) + bool(meanwhile), usable_cores())
    if cores < 2 or not can_fork():
        yield from map(function, jobs)
        return
    import multiprocessing  # slow to import
    from concurrent.futures import ProcessPoolExecutor

    # With a few more workers than cores, no core waits while the last job runs alone.
    workers = min(math.ceil(len(jobs) / max(len(jobs) // cores, 1)), MOST_WORKERS)
    child_end, parent_end = multiprocessing.Pipe(duplex=False)
    forking = multiprocessing.get_context("fork")
    with child_end, parent_end, ProcessPoolExecutor(workers, forking, _start_worker, (child_end, parent_end)) as pool:
        try:
            # A worker is born with this mask, so it never runs this process's handlers.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
            try:
                futures = [pool.submit(function, job) for job in jobs]
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if meanwhile:
                meanwhile()
            yield from (future.result() for future in futures)
        except BaseException:
            parent_end.close()
            raise


def _start_worker(child_end: "Connection", parent_end: "Connection") -> None:
    """A worker ends when its parent gives up or dies. Left behind, it would hold the capture's lock for ever."""

    def end_with_parent() -> None:
        child_end.poll(None)
        os._exit(1)

    parent_end.close()
    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # with which a broken pool ends its other workers
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
