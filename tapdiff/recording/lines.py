"""One line for each finished call. This runs in the scribe's process, and sheds its work before the log would wait."""

import queue
import threading
import time

from rich.text import Text

from analysis.report.inert import one_line
from tap.exchange import Exchange
from tap.model import Call
from tap.protocols.read import read_call
from tap.protocols.routes import address
from tapdiff.recording.terminal import counted, say, warn

MAX_WAITING_CALLS = 200
MAX_WAITING_BYTES = 64 << 20
# While calls queue up, each one shown is followed by a rest, which leaves the processor to the app and the proxy.
REST_PER_WORK = 9

_ENDINGS = {
    "client-closed": "the client hung up",
    "upstream-closed": "the upstream hung up",
    "no-connection": "no connection",
    "timeout": "timed out",
    "interrupted": "interrupted",
}


class CallLines:
    """A `Watcher`."""

    def __init__(self, label: str = "") -> None:
        self._label = label
        # Each of these is changed by one thread only.
        self._bytes_put = self._bytes_taken = self._skipped = self._skips_told = 0

    def start(self) -> None:
        self._waiting: queue.SimpleQueue[Exchange | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def show(self, exchange: Exchange) -> None:
        if self._waiting.qsize() >= MAX_WAITING_CALLS or self._bytes_put - self._bytes_taken > MAX_WAITING_BYTES:
            self._skipped += 1
        else:
            self._bytes_put += _size(exchange)
            self._waiting.put(exchange)

    def close(self) -> None:
        self._closing.set()
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        while exchange := self._waiting.get():
            self._bytes_taken += _size(exchange)
            began = time.thread_time()
            try:
                say(describe(read_call(exchange), self._label))
            except Exception as error:  # the call is stored, and the next one may well be shown
                warn(f"call {exchange.id} is stored, but showing it failed with {type(error).__name__}")
            if self._waiting.empty():
                self._tell_skips()
            elif self._waiting.qsize() > MAX_WAITING_CALLS // 10:
                self._closing.wait((time.thread_time() - began) * REST_PER_WORK)
        self._tell_skips()

    def _tell_skips(self) -> None:
        if count := self._skipped - self._skips_told:
            self._skips_told += count
            say(Text(f"{counted(count, 'more call')} stored, too fast to show", "dim"))


def describe(call: Call, label: str = "") -> Text:
    answer = call.answer
    failed = call.status is None or call.status >= 400
    parts = [
        (time.strftime("%H:%M:%S", time.localtime(call.started_at)), "dim"),
        (label and f"{label:8}", "cyan"),
        (str(call.status or "---"), "bold red" if failed else "green"),
        (f"{'WS' if call.socket else call.method} {address(call.url).path[:200]}", ""),
        ((call.model or "")[:80], "bold"),
        (counted(call.stream.events, "event") if call.stream else "", ""),
        (_tokens(call), ""),
        (_times(call), "dim"),
        (answer.finish or "", "" if answer.finish in ("stop", "tool_calls", "pending") else "yellow"),
        (_trouble(call)[:200], "red"),
    ]
    return Text("  ").join(Text(one_line(text), style) for text, style in parts if text)


def _tokens(call: Call) -> str:
    if (usage := call.answer.usage) is None:
        return ""
    asked, answered = ("?" if count is None else f"{count:,}" for count in (usage.input, usage.output))
    return f"{asked} in, {answered} out"


def _times(call: Call) -> str:
    total = "" if call.total_ms is None else _duration(call.total_ms)
    return total if call.first_token_ms is None else f"{total} (first token {_duration(call.first_token_ms)})"


def _duration(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def _trouble(call: Call) -> str:
    if error := call.answer.error:
        return error.message or error.code or "error"
    if call.ending not in _ENDINGS or call.answer.finish not in (None, "pending"):
        return ""  # hanging up after the last event is a success
    return _ENDINGS[call.ending] + (f": {call.failure}" if call.ending == "no-connection" else "")


def _size(exchange: Exchange) -> int:
    return len(exchange.request_body) + len(exchange.response_body)
