"""A finished call as one line, with what the rules find in it underneath."""

import time
from collections.abc import Iterator

from rich.text import Text

from tapdiff.analysis.check import LiveCheck
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.terminal import SEVERITY_STYLES
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, describe, failed, outcome
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.routes import address

MAX_REMEMBERED_BYTES = 64 << 20

_INDENT = " " * 10


class CallLines:
    def __init__(self, label: str = "") -> None:
        self._label = label
        self._explained: set[str] = set()
        self.forget()

    def forget(self) -> None:
        """Start afresh after calls were skipped, or the rules would blame the app for the gap in a conversation."""
        self._check = LiveCheck()
        self._remembered_bytes = 0

    def of(self, exchange: Exchange) -> Iterator[Text]:
        call = read_call(exchange)
        yield call_line(call, self._label)
        if self._remembered_bytes > MAX_REMEMBERED_BYTES:
            self.forget()
        self._remembered_bytes += len(exchange.request_body) + len(exchange.response_body)
        for finding in self._check.findings_for(call):
            if finding.at_least("warning"):
                severity = (finding.severity, SEVERITY_STYLES[finding.severity])
                yield Text.assemble(_INDENT, severity, "  ", (finding.rule, "bold"), "  ", one_line(finding.message))
                if finding.rule not in self._explained:
                    self._explained.add(finding.rule)
                    yield Text.assemble(_INDENT, (f"Fix ({finding.party}): ", "green"), one_line(finding.hint))


def call_line(call: Call, label: str = "") -> Text:
    response = call.response
    parts = [
        (time.strftime("%H:%M:%S", time.localtime(call.started_at)), "dim"),
        (label and f"{label:8}", "cyan"),
        (str(call.status or "---"), "bold red" if failed(call) else "green"),
        (f"{'WS' if call.socket else call.method} {address(call.url).path[:200]}", ""),
        ((call.model or "")[:80], "bold"),
        (counted(call.stream.events, "event") if call.stream else "", ""),
        (_tokens(call), ""),
        (_times(call), "dim"),
        (response.finish or "", "" if response.finish in ("stop", "tool_calls", "pending") else "yellow"),
        (_problem(call)[:200], "red"),
    ]
    return Text("  ").join(Text(one_line(text), style) for text, style in parts if text)


def _tokens(call: Call) -> str:
    if (usage := call.response.usage) is None:
        return ""
    read, written = ("?" if count is None else f"{count:,}" for count in (usage.input, usage.output))
    return f"{read} in, {written} out"


def _times(call: Call) -> str:
    total = "" if call.total_ms is None else _duration(call.total_ms)
    return total if call.first_token_ms is None else f"{total} (first token {_duration(call.first_token_ms)})"


def _duration(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def _problem(call: Call) -> str:
    """Return how a call went wrong, with the server's or the transport's own message."""
    if outcome(call) in (Outcome.COMPLETE, Outcome.PENDING):
        return ""
    if call.response.error and call.response.error.message:
        return f"{describe(call)}: {call.response.error.message}"
    return f"{describe(call)}: {call.failure}" if call.ending == "no-connection" and call.failure else describe(call)
