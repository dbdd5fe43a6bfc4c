"""Bad news, told without making the forwarding path wait for a terminal or a disk."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tapdiff.tap.exchange import Notice
from tapdiff.tap.store.log import LogWriter

MAX_ALARMS = 50


class Alarms:
    """Tells each distinct message once, from a thread."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._told: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()

    def sound(self, message: str) -> None:
        with self._lock:
            if message not in self._told and len(self._told) < MAX_ALARMS:
                self._told[message] = threading.Thread(target=self._tell, args=[message], daemon=True)
                self._told[message].start()

    def wait(self) -> None:
        for thread in list(self._told.values()):
            thread.join()


class Losses:
    """Counts lost calls, and marks the capture as incomplete.

    The marks go to a segment that is opened at the start. It has its block on a disk that fills up later, and if
    even that cannot be written, or the recorder is killed, the segment stays unfinished, which is a mark too.
    """

    def __init__(self, capture: Path, alarms: Alarms) -> None:
        self.counts: Counter[str] = Counter()
        self._capture = capture
        self._alarms = alarms
        self._log = LogWriter(capture)
        self._log.write([])
        self._counting = threading.Lock()
        self._writing = threading.Lock()
        self._first_marks: list[threading.Thread] = []

    def add(self, cause: str, count: int = 1) -> None:
        with self._counting:
            if cause not in self.counts:
                self._alarms.sound(f"Calls are being lost from {self._capture}: {cause}. Traffic still flows.")
                self._first_marks.append(threading.Thread(target=self._mark, args=[cause, 1], daemon=True))
                self._first_marks[-1].start()
            self.counts[cause] += count

    def close(self) -> None:
        for thread in self._first_marks:
            thread.join()
        for cause, count in self.counts.items():
            if count > 1:
                self._mark(cause, count - 1)
        with contextlib.suppress(OSError):
            self._log.close()

    def _mark(self, cause: str, count: int) -> None:
        with self._writing, contextlib.suppress(OSError):
            self._log.write([Notice("calls-lost", f"the recorder lost calls: {cause}", count)])
