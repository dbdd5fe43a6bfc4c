"""What one probe found on one protocol."""

from dataclasses import dataclass
from typing import Literal

from tapdiff.analysis.findings.finding import ABSENT, Evidence, Severity
from tapdiff.analysis.findings.formatting import quoted
from tapdiff.tap.model import Call

type State = Literal["works", "rejected", "silently ignored", "faulty", "inconclusive", "skipped"]

FAULTS: tuple[State, ...] = ("silently ignored", "faulty")


@dataclass(frozen=True)
class Verdict:
    """Its words are posted in public, so they quote no answer and no server's sentence."""

    state: State
    detail: str = ""  # a few words for the matrix
    proof: str = ""  # for a fault, the sentence that says how it is known
    evidence: tuple[Evidence, ...] = ()
    severity: Severity | None = None  # only where the usual grading would be wrong
    arrived: bool | None = None  # whether the input tokens show that it reached the model; None if they cannot say


def said(call: Call) -> Evidence:
    """The answer's text or the error's, whichever came."""
    answer = call.response
    if answer.error:
        return Evidence(call, "response", answer.error.path, quoted(answer.error.message))
    if not call.answered:
        return Evidence(call, "response", "", quoted(answer.excerpt or call.failure or ""))
    part = next((part for item in answer.items if item.kind == "message" for part in item.parts), None)
    return Evidence(call, "response", part.path if part else "", quoted(answer.output_text) if part else ABSENT)


def sent(call: Call, name: str) -> Evidence:
    """A setting of the request, by its neutral name."""
    setting = call.request.setting(name) if call.request else None
    assert setting, f"the probe itself sent {name}"
    return Evidence(call, "request", setting.path, setting.json, public=True)
