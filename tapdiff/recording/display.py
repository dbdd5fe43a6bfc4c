"""Shows calls as they are stored. It runs in the scribe's process, and sheds its work before the log would wait."""

import queue
import threading
import time
from typing import NamedTuple

from rich.text import Text

from analysis.phrases import counted
from tap.exchange import Exchange
from tapdiff.recording.terminal import say, warn

MAX_WAITING_CALLS = 100
MAX_WAITING_BYTES = 64 << 20
# While calls queue up, the display rests between them, which leaves the processor to the app and the proxy.
BUSY_CALLS = 10
REST_PER_WORK = 19


class _Waiting(NamedTuple):
    exchange: Exchange | None  # None ends the display
    skipped_before: int


class Display:
    """A `Watcher`."""

    def __init__(self, label: str = "") -> None:
        self._label = label
        # Each of these is changed by one thread only.
        self._bytes_put = self._bytes_taken = self._skipped = 0

    def start(self) -> None:
        self._waiting: queue.SimpleQueue[_Waiting] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def show(self, exchange: Exchange) -> None:
        # Once skipping, it waits for the queue to empty: whole runs of calls read better than every tenth one.
        room = 1 if self._skipped else MAX_WAITING_CALLS
        if self._waiting.qsize() >= room or self._bytes_put - self._bytes_taken > MAX_WAITING_BYTES:
            self._skipped += 1
        else:
            self._bytes_put += _size(exchange)
            self._waiting.put(_Waiting(exchange, self._skipped))
            self._skipped = 0

    def close(self) -> None:
        self._closing.set()
        self._waiting.put(_Waiting(None, self._skipped))
        self._thread.join()

    def _run(self) -> None:
        from tapdiff.recording.lines import CallLines  # the proxy's process has no use for the rules

        lines = CallLines(self._label)
        rested = time.thread_time()
        while True:
            exchange, skipped = self._waiting.get()
            if skipped:
                say(Text(f"{counted(skipped, 'more call')} stored, too fast to show", "dim"))
                lines.forget()
            if exchange is None:
                return
            self._bytes_taken += _size(exchange)
            shown: list[Text] = []
            try:
                shown.extend(lines.of(exchange))
                say(*shown)
            except Exception as error:  # the call is stored, and the next one may well be shown
                say(*shown)
                warn(f"call {exchange.id} is stored, but checking it failed with {type(error).__name__}")
            worked, rested = time.thread_time() - rested, time.thread_time()
            if self._waiting.qsize() > BUSY_CALLS or self._skipped:
                self._closing.wait(min(worked * REST_PER_WORK, 1))


def _size(exchange: Exchange) -> int:
    return len(exchange.request_body) + len(exchange.response_body)
