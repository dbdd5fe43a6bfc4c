"""Shows calls as they are stored. It runs in the writer process, and skips calls rather than delay the log."""

import queue
import threading
import time
from typing import NamedTuple

from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.record.terminal import print_status, print_warning
from tapdiff.tap.exchange import Exchange

MAX_WAITING_CALLS = 500
MAX_WAITING_BYTES = 64 << 20
# Beyond a burst, the display takes only this much of one core. The rest is the app's and the proxy's.
SHARE_OF_A_CORE = 0.1
BURST_SECONDS = 0.1


class _Waiting(NamedTuple):
    exchange: Exchange | None  # None ends the display
    skipped_before: int


class Display:
    """A `Watcher` that prints and checks each call, on a thread of its own."""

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
        from tapdiff.record.lines import CallLines

        lines = CallLines(self._label)
        budget = _Budget()
        while True:
            exchange, skipped = self._waiting.get()
            if skipped:
                print_status(Text(f"{counted(skipped, 'more call')} stored, too fast to show", "dim"))
                lines.forget()
            if exchange is None:
                return
            self._bytes_taken += _size(exchange)
            shown: list[Text] = []
            try:
                shown.extend(lines.of(exchange))
                print_status(*shown)
            except Exception as error:  # the call is stored, and the next one may well be shown
                print_status(*shown)
                print_warning(f"call {exchange.id} is stored, but checking it failed with {type(error).__name__}")
            self._closing.wait(budget.seconds_to_rest())


class _Budget:
    """A token bucket of one thread's processor time."""

    def __init__(self) -> None:
        self._left = BURST_SECONDS
        self._balance = self._earned_less_spent()

    def seconds_to_rest(self) -> float:
        before, self._balance = self._balance, self._earned_less_spent()
        self._left = min(self._left + self._balance - before, BURST_SECONDS)
        return max(-self._left / SHARE_OF_A_CORE, 0)

    @staticmethod
    def _earned_less_spent() -> float:
        return time.monotonic() * SHARE_OF_A_CORE - time.thread_time()


def _size(exchange: Exchange) -> int:
    return len(exchange.request_body) + len(exchange.response_body)
