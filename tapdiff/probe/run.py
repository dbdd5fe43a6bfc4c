"""Running the probes: sending what they ask for, and keeping it as a capture."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result
from tapdiff.probe.capability import Capability
from tapdiff.probe.judging import judge_survey
from tapdiff.probe.probe_run import ROUTES, ProbeRun
from tapdiff.probe.session import Ask, Reply
from tapdiff.probe.verdict import said
from tapdiff.tap.client import Client, Target
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.store.capture import Capture, open_capture
from tapdiff.tap.store.log import LogWriter
from tapdiff.tap.store.new_capture import new_capture

PROBE_HEADER = "x-tapdiff-probe"  # names the probe, for the capture and for the server's own log
SPARE_REQUESTS = 4  # for retries, in the whole run
_RETRIED_STATUSES = (429, 503)
_LONGEST_WAIT_SECONDS = 60
_USUAL_WAIT_SECONDS = 2


def default_capture() -> Path:
    return Path("captures") / f"probe-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def run_probes(
    client: Client,
    model: str,
    capabilities: Sequence[Capability],
    *,
    max_tokens: int,
    output: Path,
    options: Options,
    say: Callable[[str], None],
) -> Result:
    target = client.target
    sender = _Sender(client, model, LogWriter(output), say)
    probe_run = ProbeRun(capabilities, model, max_tokens, sender.send)
    with sender.log:
        with new_capture(output):  # a run that cannot begin leaves no capture
            say(_announcement(probe_run, target, max_tokens))
            sender.start(ROUTES)
            probe_run.find_routes(target.path)
            _require_access(probe_run, target)
        try:
            probe_run.try_capabilities(sender.start)
        finally:  # after Ctrl-C too
            sender.probe = "clean-up"
            probe_run.clean_up()
            say(f"Saved {counted(len(sender.calls), 'request')} in {output}")
    return judge_survey(probe_run, _holding(sender.calls, open_capture(output)), str(target), options)


def _announcement(probe_run: ProbeRun, target: Target, max_tokens: int) -> str:
    key = f"the key in {target.key_env}" if target.key_env else "no key from the environment"
    return (
        f"Probing {target} with {key}: at most {probe_run.most_requests + SPARE_REQUESTS} requests, each capped at "
        f"{max_tokens:,} output tokens, and one more to delete each response that gets stored."
    )


class _Sender:
    def __init__(self, client: Client, model: str, log: LogWriter, say: Callable[[str], None]) -> None:
        self.log = log
        self.probe = ""
        self.calls: list[Call] = []
        self._client, self._model, self._say = client, model, say
        self._spare = SPARE_REQUESTS

    def start(self, probe: str) -> None:
        self.probe = probe
        self._say(f"  {probe}")

    def send(self, ask: Ask) -> Reply:
        while True:
            headers = [(PROBE_HEADER, self.probe)]
            exchange = self._client.send(
                ask.method, ask.path, ask.body, model=self._model, headers=headers, base_path=ask.base_path
            )
            self.log.write([exchange])
            self.calls.append(call := read_call(exchange))
            wait = _wait_asked(exchange, call)
            if wait is None or not self._spare:
                return Reply(call, exchange.response_body)
            self._spare -= 1
            self._say(f"    status {exchange.status}: trying again in {wait:g} s")
            time.sleep(wait)


def _wait_asked(exchange: Exchange, call: Call) -> float | None:
    """None where trying again soon would not help."""
    error = call.response.error
    if exchange.status not in _RETRIED_STATUSES or (error and error.code == "insufficient_quota"):
        return None
    asked = header(exchange.response_headers, "retry-after") or ""
    wait = float(asked) if asked.replace(".", "", 1).isdecimal() else _USUAL_WAIT_SECONDS
    return wait if wait <= _LONGEST_WAIT_SECONDS else None


def _require_access(probe_run: ProbeRun, target: Target) -> None:
    """A server that cannot be reached or lets nobody in has not failed the probes: they could not run."""
    calls = [route.call for route in probe_run.routes.values()]
    if all(call.status is None for call in calls):
        failure = calls[-1].failure or "no answer"
        advice = ". If it has a private CA, name that with --ca" if "certificate" in failure.lower() else ""
        raise TapdiffError(f"cannot reach {target}: {failure}{advice}")
    if all(call.status == 401 for call in calls):
        refusal = f"{target} answered 401 {said(calls[-1]).shown(content=True)}"
        advice = f"check the key in {target.key_env}" if target.key_env else "name its key's variable with --key-env"
        raise TapdiffError(f"{refusal}: {advice}")


def _holding(calls: Sequence[Call], capture: Capture) -> Capture:
    """The capture with the very calls that the verdicts point to, in place of its own copies."""
    judged = {call.id: call for call in calls}
    for stored in capture.calls:
        judged[stored.id].number, judged[stored.id].segment = stored.number, stored.segment
    return replace(capture, calls=[judged[stored.id] for stored in capture.calls])
