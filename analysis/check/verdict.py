"""The result of `check`, and the parts of it that the other commands share."""

from collections import Counter
from collections.abc import Iterator

from tapdiff.analysis.check.evaluate import evaluate_traffic, is_api_call
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.metrics.measures import measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.registry import adapter, any_api
from tapdiff.tap.store.capture import Capture
from tapdiff.tap.store.gc import no_collections


@no_collections()
def check(capture: Capture, options: Options) -> Result:
    side = side_from(capture)
    return Result(
        "check",
        (side,),
        options,
        _scope(side.traffic),
        gather(evaluate_traffic(side.traffic, capture.notices)),
        measure([list(side.traffic.billed())], options.prices),
        not_checked=not_checked(side),
    )


def side_from(capture: Capture, label: str = "") -> Side:
    """Return a capture with its conversations. One with nothing to check is refused, since it must not pass."""
    traffic = Traffic(capture.calls)
    calls = api_calls(traffic)
    if not calls:
        held = f"{counted(len(capture.calls), 'request')}, but no" if capture.calls else "no"
        raise TapdiffError(f"{capture.name} holds {held} calls to {any_api()}")
    if all({"request-body", "response-body"} <= set(call.gaps) and (call.status or 0) < 400 for call in calls):
        raise TapdiffError(f"{capture.name} holds {counted(len(calls), 'call')}, but none of their bodies was recorded")
    return Side(label, capture, traffic)


def api_calls(traffic: Traffic) -> list[Call]:
    return list(filter(is_api_call, traffic.calls))


def not_checked(side: Side) -> list[str]:
    """Return a sentence for each thing that the capture cannot show."""
    where = f" on the {side.label} side" if side.label in ("client", "upstream") else f" {side.label}".rstrip()
    return list(_gaps(side.traffic, where))


def _gaps(traffic: Traffic, where: str) -> Iterator[str]:
    calls = api_calls(traffic)
    if count := sum("response-body" in call.gaps for call in calls):
        yield f"The answers of {counted(count, 'call')}{where}: their response bodies were not recorded."
    if count := sum("request-body" in call.gaps for call in calls):
        yield f"The requests of {counted(count, 'call')}{where}: their request bodies were not recorded."
    if count := sum(call.ending == "interrupted" for call in calls):
        yield f"The end of {counted(count, 'call')}{where}: the recorder was stopped first."
    if count := sum(not turn.past_known and turn.call.request is not None for turn in traffic.turns):
        yield f"The history of {counted(count, 'turn')}{where}: the server holds context that is not in the capture."
    if count := sum(call.first_token_ms is None and call.headers_ms is None for call in calls if call.stream):
        yield f"Buffering of {counted(count, 'stream')}{where}: the capture has no times for them."


def _scope(traffic: Traffic) -> str:
    calls = api_calls(traffic)
    scope = f"Checked {counted(len(calls), 'call')}"
    if traffic.turns:
        scope += f" in {counted(len(traffic.conversations()), 'conversation')}"
    counts = Counter(adapter(call.protocol).title for call in calls if call.protocol)
    if len(counts) > 1:
        scope += ", " + listed(f"{count:,} on {title}" for title, count in counts.items())
    elif counts:
        scope += f", on {next(iter(counts))}"
    return f"{scope}."
