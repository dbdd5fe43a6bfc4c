"""The I/O of `probe`: sends the probes' requests, and saves them as a capture."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tapdiff.analysis.findings.evidence import of_failure
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result
from tapdiff.probe import ROUTES
from tapdiff.probe.capabilities.base import Capability
from tapdiff.probe.probe_run import ProbeRun
from tapdiff.probe.report import build_report
from tapdiff.probe.session import ProbeRequest, ProbeResponse, is_unavailable
from tapdiff.tap.client import Client, Target, retry_delay
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.store.capture import StoredCapture, open_capture
from tapdiff.tap.store.log import LogWriter
from tapdiff.tap.store.new_capture import new_capture

PROBE_HEADER = "x-tapdiff-probe"  # names the probe, for the capture and for the server's own log
_MOST_RETRIES = 4  # in the whole run, so that the number of requests that it announces stays small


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
    progress: Callable[[str], None],
) -> Result:
    target = client.target
    sender = _ProbeSender(client, model, LogWriter(output), progress)
    run = ProbeRun(capabilities, model, max_tokens, sender.send)
    with sender.log:
        with new_capture(output):  # a run that cannot begin leaves no capture
            progress(_announcement(run, target, max_tokens))
            sender.start(ROUTES)
            run.find_routes(target.path)
            _require_access(run, target)
        try:
            for capability in capabilities:
                sender.start(capability.name)
                run.run_probe(capability)
        finally:  # after Ctrl-C too
            sender.probe = "clean-up"
            run.clean_up()
            progress(f"Saved {counted(len(sender.calls), 'request')} in {output}")
    return build_report(run, _with_calls(sender.calls, open_capture(output)), str(target), options)


def _announcement(run: ProbeRun, target: Target, max_tokens: int) -> str:
    return (
        f"Probing {target} with {target.key_source}: at most {run.most_requests + _MOST_RETRIES} requests, "
        f"each capped at {max_tokens:,} output tokens, and one more to delete each response that gets stored."
    )


class _ProbeSender:
    def __init__(self, client: Client, model: str, log: LogWriter, progress: Callable[[str], None]) -> None:
        self.log = log
        self.probe = ""
        self.calls: list[Call] = []
        self._client, self._model, self._progress = client, model, progress
        self._retries = 0

    def start(self, probe: str) -> None:
        self.probe = probe
        self._progress(f"  {probe}")

    def send(self, request: ProbeRequest) -> ProbeResponse:
        method, path, body, base_path = request
        headers = [(PROBE_HEADER, self.probe)]
        while True:
            exchange = self._client.send(method, path, body, model=self._model, headers=headers, base_path=base_path)
            self.log.write([exchange])
            self.calls.append(call := read_call(exchange))
            # A timeout or a broken connection is a result, and so is an error that the request itself caused.
            delay = retry_delay(exchange, self._retries, time.time()) if call.status and is_unavailable(call) else None
            if delay is None or self._retries == _MOST_RETRIES:
                return ProbeResponse(call, exchange)
            self._retries += 1
            self._progress(f"    status {call.status}: retrying in {delay:g} s")
            time.sleep(delay)


def _require_access(run: ProbeRun, target: Target) -> None:
    """Stop if the server cannot be reached or refuses the key. It has not failed the probes: they could not run."""
    chat, responses = (route.call for route in run.routes.values())
    error = target.access_error(responses.status, responses.failure or of_failure(responses).shown)
    if error and chat.status == responses.status and not any(session.is_served for session in run.sessions):
        raise TapdiffError(error)


def _with_calls(calls: Sequence[Call], capture: StoredCapture) -> StoredCapture:
    """Return the capture with the call objects that the results refer to, in place of its own copies."""
    judged = {call.id: call for call in calls}
    for stored in capture.calls:
        judged[stored.id].number, judged[stored.id].segment = stored.number, stored.segment
    return replace(capture, calls=[judged[stored.id] for stored in capture.calls])
