"""The I/O of `replay`: asks for consent, sends the requests a few at a time, and logs each attempt as it ends."""

import shlex
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import batched, islice
from pathlib import Path

import typer
from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.outcomes import describe
from tapdiff.analysis.report.escaping import one_line
from tapdiff.cli.interruption import restoring_signal_handlers
from tapdiff.cli.output import progress_bar
from tapdiff.record.terminal import print_status
from tapdiff.replay import preview
from tapdiff.replay.plan import ReplayOptions, ReplayPlan, plan_replay
from tapdiff.replay.requests import ReplayRequest, request_for
from tapdiff.replay.rewriting import restored_traffic
from tapdiff.tap.client import LONGEST_RETRY_AFTER, Client, Target, retry_delay
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import REPLAY_HEADER, Exchange
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.protocols.write import answer_needs_log, request_needs_log
from tapdiff.tap.retries import is_retried, retry_after
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.derive import refresh
from tapdiff.tap.store.folder import require_unused
from tapdiff.tap.store.gc import frequent_collections
from tapdiff.tap.store.log import LogWriter
from tapdiff.tap.store.new_capture import new_capture

CALLS_WITHOUT_ASKING = 20  # enough for a trial, and too few for a surprising bill
SOME_FAILED = 1
INTERRUPTED = 130
_BATCH = 1000  # requests whose bytes are in memory at once
_ANSWERED = "answered"
_RETRY_COUNT_HEADER = "x-stainless-retry-count"  # as the SDKs send it, to mark a retry


def plan_for(capture: StoredCapture, options: ReplayOptions) -> ReplayPlan:
    if options.protocol not in (None, *(each.name for each in adapters())):
        raise TapdiffError(f"--as takes {' or '.join(each.name for each in adapters() if each.writer())}")
    traffic = restored_traffic(capture, lambda call: request_needs_log(call) or answer_needs_log(call))
    if not traffic.turns:
        raise TapdiffError(f"{capture.name} holds no model calls")
    plan = plan_replay(traffic, options)
    if not plan.turns:
        raise TapdiffError(f"no call in {capture.name} can be replayed. {'. '.join(preview.skipped(plan))}")
    return plan


def requests_of(capture: StoredCapture, plan: ReplayPlan) -> Iterator[ReplayRequest]:
    for turns in batched(plan.turns, _BATCH):
        bodies = {exchange.id: exchange.request_body for exchange in capture.exchanges(turn.call for turn in turns)}
        yield from (request_for(turn, bodies[turn.call.id], plan.options) for turn in turns)


def dry_run(capture: StoredCapture, plan: ReplayPlan, target: Target, options: Options) -> None:
    def printed() -> Iterator[ReplayRequest]:
        for request in requests_of(capture, plan):
            typer.echo(preview.as_json(request).encode())
            yield request

    print_status(*preview.summary(plan, printed(), target, options.prices), "Nothing was sent.")


@frequent_collections()
def replay(
    capture: StoredCapture,
    plan: ReplayPlan,
    client: Client,
    output: Path,
    options: Options,
    *,
    yes: bool,
    concurrency: int,
    retries: int,
) -> int:
    """Send the planned calls, and return the exit status."""
    require_unused(output)  # before the user is asked
    print_status(*preview.summary(plan, requests_of(capture, plan), client.target, options.prices))
    if len(plan.turns) > CALLS_WITHOUT_ASKING and not yes:
        _confirm(len(plan.turns))
    requests = requests_of(capture, plan)
    log = LogWriter(output)
    sender = _ReplaySender(client, log, concurrency=concurrency, retries=retries)
    with restoring_signal_handlers(), progress_bar("Replaying") as advance:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: sender.interrupt())
        advance(0, len(plan.turns))
        # If the server cannot be reached or refuses the key, the rest is not sent and no capture is in the way.
        with new_capture(output), log:
            sender.send_all(islice(requests, 1), lambda done: advance(done, len(plan.turns)))
            if sender.gave_up:
                raise TapdiffError(sender.gave_up)
        with log:
            sender.send_all(requests, lambda done: advance(done, len(plan.turns)))
    client.close()  # its thread must be gone before workers are forked
    refresh(output)
    print_status(*_summary(sender, len(plan.turns), capture.name, output))
    if sender.gave_up:
        raise TapdiffError(sender.gave_up)
    return INTERRUPTED if sender.interrupted else 0 if sender.outcomes.keys() == {_ANSWERED} else SOME_FAILED


class _ReplaySender:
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

    def send_all(self, requests: Iterable[ReplayRequest], on_sent: Callable[[int], None]) -> None:
        pending: set[Future[Exchange | None]] = set()

        def wait_until_at_most(limit: int) -> None:
            while len(pending) > limit:
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    pending.remove(future)
                    if exchange := future.result():
                        self._count(exchange)
                        on_sent(self.outcomes.total())

        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                for request in requests:
                    wait_until_at_most(self._concurrency - 1)
                    if self._stop.is_set():
                        break
                    pending.add(pool.submit(self._send, request))
                wait_until_at_most(0)
            except BaseException:
                self.interrupt()
                raise

    def _send(self, request: ReplayRequest) -> Exchange | None:
        """Return the last attempt, or None if the replay stopped before the first."""
        exchange = None
        for retries in range(self._retries + 1):
            while (pause := self._resume_at - time.monotonic()) > 0 and not self._stop.is_set():
                self._stop.wait(pause)
            if self._stop.is_set():
                break
            headers = [*request.headers, (REPLAY_HEADER, request.turn.call.id), (_RETRY_COUNT_HEADER, str(retries))]
            exchange = self._client.send("POST", request.path, request.body, model=request.model, headers=headers)
            delay = retry_delay(exchange, retries, time.time())
            with self._lock:
                self._log.write([exchange])
                if delay is None:
                    break
                if retries < self._retries or retry_after(exchange.response_headers, time.time()):
                    self._resume_at = max(self._resume_at, time.monotonic() + delay)
        return exchange

    def _count(self, exchange: Exchange) -> None:
        target, is_first = self._client.target, not self.outcomes
        pause = retry_after(exchange.response_headers, time.time()) or 0
        self.outcomes[_outcome_label(exchange)] += 1
        if is_first and (exchange.ending == "no-connection" or exchange.status == 401):
            self._give_up(target.access_error(exchange.status, exchange.failure))
        elif is_retried(exchange.status, exchange.response_headers) and pause > LONGEST_RETRY_AFTER:
            self._give_up(f"{target} asks for a pause of {pause:,.0f} s")

    def _give_up(self, reason: str | None) -> None:
        self.gave_up = self.gave_up or reason
        self._stop.set()


def _outcome_label(exchange: Exchange) -> str:
    if exchange.ending == "interrupted":
        return "interrupted"
    call = read_call(exchange)
    return _ANSWERED if outcome(call) is Outcome.COMPLETE else f"got {describe(call)}"


def _confirm(calls: int) -> None:
    if not sys.stdin.isatty():
        raise TapdiffError(
            f"sending more than {CALLS_WITHOUT_ASKING} calls needs confirmation: pass --yes, or send fewer with --limit"
        )
    if not typer.confirm(f"Send {counted(calls, 'call')}?", err=True):
        raise TapdiffError("nothing was sent")


def _summary(sender: _ReplaySender, planned: int, name: str, output: Path) -> Iterable[str | Text]:
    sent = sender.outcomes.total()
    outcomes = ", ".join(f"{count:,} {label}" for label, count in sender.outcomes.most_common())
    share = counted(sent, "call") if sent == planned else f"{sent:,} of {counted(planned, 'call')}"
    yield Text(one_line(f"Sent {share}{outcomes and f' ({outcomes})'}, saved in {output}"), "bold")
    if sender.outcomes[_ANSWERED]:
        yield Text(one_line(f"Next: tapdiff compare {shlex.join([name, str(output)])}"), "dim")
    elif sent and not sender.gave_up:
        yield Text(one_line(f"Next: tapdiff check {shlex.quote(str(output))}"), "dim")
