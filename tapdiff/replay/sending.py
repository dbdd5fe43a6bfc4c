"""Sends requests a few at a time, and logs each attempt as soon as it has ended."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import count

from tapdiff.analysis.metrics.measures import went_wrong
from tapdiff.replay.requests import PATHS, Outgoing
from tapdiff.tap.client import LONGEST_RETRY_AFTER, Client, retry_delay
from tapdiff.tap.exchange import REPLAY_HEADER, Exchange
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.retries import retry_after
from tapdiff.tap.store.log import LogWriter

ANSWERED = "answered"
INTERRUPTED = "interrupted"
_RETRY_COUNT_HEADER = "x-stainless-retry-count"  # as the SDKs send it, which is how attempts are told from new calls


class Sender:
    def __init__(self, client: Client, log: LogWriter, *, concurrency: int, retries: int) -> None:
        self.outcomes = Counter[str]()
        self.gave_up: str | None = None  # why the rest was not sent
        self.interrupted = False
        self._client, self._log = client, log
        self._concurrency, self._retries = concurrency, retries
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._resume_at = 0.0  # a server that asks for a pause gets it from every worker

    def interrupt(self) -> None:
        self.interrupted = True
        self._stop.set()
        self._client.interrupt()

    def send_all(self, requests: Iterable[Outgoing], on_sent: Callable[[int], None]) -> None:
        flying: set[Future[Exchange | None]] = set()

        def land(room: int) -> None:
            while len(flying) > room:
                for landed in wait(flying, return_when=FIRST_COMPLETED).done:
                    flying.remove(landed)
                    if exchange := landed.result():
                        self._count(exchange)
                        on_sent(self.outcomes.total())

        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                for outgoing in requests:
                    land(self._concurrency - 1)
                    if self._stop.is_set():
                        break
                    flying.add(pool.submit(self._send, outgoing))
                land(0)
            except BaseException:
                self.interrupt()
                raise

    def _send(self, outgoing: Outgoing) -> Exchange | None:
        exchange = None
        for retries in count():
            while (pause := self._resume_at - time.monotonic()) > 0 and not self._stop.is_set():
                self._stop.wait(pause)
            if self._stop.is_set():
                break
            headers = [(REPLAY_HEADER, outgoing.turn.call.id), (_RETRY_COUNT_HEADER, str(retries))]
            path = PATHS[outgoing.protocol]
            exchange = self._client.send("POST", path, outgoing.body, model=outgoing.model, headers=headers)
            delay = retry_delay(exchange, retries, time.time())
            with self._lock:
                self._log.write([exchange])
                if delay is not None and (
                    retries < self._retries or retry_after(exchange.response_headers, time.time())
                ):
                    self._resume_at = max(self._resume_at, time.monotonic() + delay)
            if delay is None or retries >= self._retries:
                break
        return exchange

    def _count(self, exchange: Exchange) -> None:
        is_first = not self.outcomes
        self.outcomes[_outcome(exchange)] += 1
        if is_first and exchange.ending == "no-connection":
            self._give_up(f"cannot reach {self._client.target}: {exchange.failure}")
        elif is_first and exchange.status == 401:
            key = self._client.target.key_env
            hint = f"refused the key in {key}" if key else "wants a key: name its variable with --key-env"
            self._give_up(f"{self._client.target} {hint}")
        elif (
            exchange.status in (429, 503)
            and (asked := retry_after(exchange.response_headers, time.time()) or 0) > LONGEST_RETRY_AFTER
        ):
            self._give_up(f"{self._client.target} asks for a pause of {asked:,.0f} s")

    def _give_up(self, reason: str) -> None:
        self.gave_up = self.gave_up or reason
        self._stop.set()


def _outcome(exchange: Exchange) -> str:
    if exchange.ending == "interrupted":
        return INTERRUPTED
    if (exchange.status or 0) >= 300:
        return f"got HTTP {exchange.status}"
    if exchange.ending != "complete":
        return "timed out" if exchange.ending == "timeout" else "lost the connection"
    call = read_call(exchange)
    return ANSWERED if call.answered and not went_wrong(call) else "got no whole answer"
