"""Results made by hand, for the report writers."""

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Evidence, Finding, Hit
from tapdiff.analysis.findings.message import declared
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.metrics.measures import measure
from tapdiff.analysis.report.formats import pieces
from tests.support.traffic import capture_of, completion, on_chat, on_responses, response, usage

PROMPT = "my private question"


def _side(label, *exchanges):
    capture = capture_of(*exchanges)
    return Side(label, capture, Traffic(capture.calls))


BEFORE = _side("before", on_chat(PROMPT, completion("One.")), on_chat("Two?", completion("Two.")))
AFTER = _side("after", on_responses(PROMPT, response("One.", usage=usage(50, 5))), on_responses("3?", response("3.")))


def finding(rule="lost-field", severity="error", *, message="It is lost.", hint="Send it.", status=None, **evidence):
    message, hint = declared(message), declared(hint)
    shown = Evidence(AFTER.capture.calls[0], "request", **{"path": "input", "value": PROMPT} | evidence)
    return Finding(rule, severity, "app", message, hint, "", [Hit(message, (shown,))], status, title="A field is lost")


def result_of(*findings, scope="Compared 1 pair.", tables=(), not_checked=(), **options):
    """A comparison of one pair, with a call left unpaired on each side."""
    (before, lone_before), (after, lone_after) = BEFORE.capture.calls, AFTER.capture.calls
    return Result(
        "compare",
        (BEFORE, AFTER),
        Options(**options),
        declared(scope),
        list(findings),
        measure([[before], [after]], {}),
        [Pair(before, after, "prompt")],
        [lone_before, lone_after],
        list(tables),
        list(map(declared, not_checked)),
    )


def render(kind, result, **options):
    return "".join(pieces(kind, result, **options))
