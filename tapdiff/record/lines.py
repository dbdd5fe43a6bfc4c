"""A finished call as one line, with what the rules find in it underneath."""

import time
from collections.abc import Iterator

from rich.text import Text

from tapdiff.analysis.check import LiveCheck
from tapdiff.analysis.findings.formatting import counted
from tapdiff.show import facts
from tapdiff.show.findings import finding_fix, finding_summary
from tapdiff.show.lines import spaced
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import NORMAL_FINISHES, Call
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
        yield _call_line(call, self._label)
        if self._remembered_bytes > MAX_REMEMBERED_BYTES:
            self.forget()
        self._remembered_bytes += len(exchange.request_body) + len(exchange.response_body)
        for finding in self._check.findings_for(call):
            if finding.at_least("warning"):
                yield Text.assemble(_INDENT, finding_summary(finding))
                if finding.rule not in self._explained:
                    self._explained.add(finding.rule)
                    yield Text.assemble(_INDENT, finding_fix(finding))


def _call_line(call: Call, label: str) -> Text:
    response = call.response
    first_token = "" if call.first_token_ms is None else f" (first token {facts.duration(call.first_token_ms)})"
    return spaced(
        (time.strftime("%H:%M:%S", time.localtime(call.started_at)), "dim"),
        (label and f"{label:8}", "cyan"),
        facts.status(call),
        (f"{'WS' if call.socket else call.method} {address(call.url).path[:200]}", ""),
        ((call.model or "")[:80], "bold"),
        (counted(call.stream.events, "event") if call.stream else "", ""),
        (facts.tokens(call) if response.usage else "", ""),
        (facts.duration(call.total_ms) + first_token, "dim"),
        (response.finish, "" if response.finish in (*NORMAL_FINISHES, "pending") else "yellow"),
        (facts.failure(call)[:200], "red"),
    )
