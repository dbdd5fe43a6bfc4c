"""Independent jobs, spread over the machine's cores."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

MOST_WORKERS = 8  # each holds a segment in memory


def in_parallel[Job, Outcome](
    function: Callable[[Job], Outcome], jobs: Sequence[Job], meanwhile: Callable[[], object] = lambda: None
) -> Iterator[Outcome]:
    """The outcomes in the jobs' order. `meanwhile` is work that this process can get ahead with while it waits.

    Workers are forked, since spawning would run a caller's unguarded script again. Where forking is not safe
    (other systems, or a process with threads), the jobs run here, one after another.
    """
    workers = min(len(jobs), os.cpu_count() or 1, MOST_WORKERS)
    if workers < 2 or sys.platform != "linux" or threading.active_count() > 1:
        yield from map(function, jobs)
        return
    with ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("fork")) as pool:
        outcomes = pool.map(function, jobs)
        meanwhile()
        yield from outcomes
