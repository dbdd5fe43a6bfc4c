"""A replay from start to end."""

import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, islice
from pathlib import Path

import typer
from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.escaping import one_line
from tapdiff.cli.output import progress_bar
from tapdiff.record.terminal import print_status
from tapdiff.replay import preview
from tapdiff.replay.plan import Plan, ReplayOptions, plan_replay
from tapdiff.replay.requests import Outgoing, request_for
from tapdiff.replay.restoring import restored_traffic
from tapdiff.replay.sending import ANSWERED, Sender
from tapdiff.tap.client import Client, Target
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.write import answer_needs_log, request_needs_log
from tapdiff.tap.store.capture import Capture
from tapdiff.tap.store.derive import refresh
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter
from tapdiff.tap.store.new_capture import new_capture

CALLS_WITHOUT_ASKING = 20
SOME_FAILED = 1
INTERRUPTED = 130
_BATCH = 1000  # requests whose bytes are in memory at once


def plan_for(capture: Capture, options: ReplayOptions) -> Plan:
    traffic = restored_traffic(capture, lambda call: request_needs_log(call) or answer_needs_log(call))
    if not traffic.turns:
        raise TapdiffError(f"{capture.name} holds no calls to Chat Completions or Responses")
    plan = plan_replay(traffic, options)
    if not plan.turns:
        raise TapdiffError(f"no call of {capture.name} can be replayed. {'. '.join(preview.skipped(plan))}")
    return plan


def requests_of(capture: Capture, plan: Plan) -> Iterator[Outgoing]:
    for turns in batched(plan.turns, _BATCH):
        bodies = {exchange.id: exchange.request_body for exchange in capture.exchanges(turn.call for turn in turns)}
        yield from (request_for(turn, bodies[turn.call.id], plan.options) for turn in turns)


def dry_run(capture: Capture, plan: Plan, target: Target, options: Options) -> None:
    def printed() -> Iterator[Outgoing]:
        for outgoing in requests_of(capture, plan):
            typer.echo(preview.as_json(outgoing).encode())
            yield outgoing

    print_status(*preview.describe(plan, printed(), target, options.prices), "Nothing was sent.")


def replay(
    capture: Capture,
    plan: Plan,
    client: Client,
    output: Path,
    options: Options,
    *,
    yes: bool,
    concurrency: int,
    retries: int,
) -> int:
    """Returns the exit status."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        create_capture(output)  # refuses, and should do so before the user is asked
    print_status(*preview.describe(plan, requests_of(capture, plan), client.target, options.prices))
    if len(plan.turns) > CALLS_WITHOUT_ASKING and not yes:
        _ask(len(plan.turns))
    requests = requests_of(capture, plan)
    log = LogWriter(output)
    sender = Sender(client, log, concurrency=concurrency, retries=retries)
    with _on_signals(sender.interrupt), progress_bar("Replaying") as advance:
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
    return INTERRUPTED if sender.interrupted else 0 if sender.outcomes.keys() == {ANSWERED} else SOME_FAILED


def _ask(calls: int) -> None:
    if not sys.stdin.isatty():
        raise TapdiffError(f"more than {CALLS_WITHOUT_ASKING} calls need a yes: pass --yes, or lower them with --limit")
    if not typer.confirm(f"Send {counted(calls, 'call')}?", err=True):
        raise TapdiffError("nothing was sent")


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    earlier = {number: signal.signal(number, lambda *_: stop()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _summary(sender: Sender, planned: int, name: str, output: Path) -> Iterable[str | Text]:
    sent = sender.outcomes.total()
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in sender.outcomes.most_common())
    share = counted(sent, "call") if sent == planned else f"{sent:,} of {counted(planned, 'call')}"
    yield Text(one_line(f"Sent {share}{outcomes and f' ({outcomes})'}, saved in {output}"), "bold")
    if sender.outcomes[ANSWERED]:
        yield Text(one_line(f"Next: tapdiff compare {shlex.join([name, str(output)])}"), "dim")
    elif sent and not sender.gave_up:
        yield Text(one_line(f"Next: tapdiff check {shlex.quote(str(output))}"), "dim")
