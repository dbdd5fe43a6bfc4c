"""Is this traffic right?"""

from collections import Counter

from tapdiff.analysis.check.rules import evaluate_traffic
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.metrics.measures import measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import TITLES
from tapdiff.tap.store.capture import Capture
from tapdiff.tap.store.gc import no_collections


@no_collections()
def check(capture: Capture, options: Options) -> Result:
    side = side_from(capture)
    traffic = side.traffic
    calls = api_calls(traffic)
    spoken = Counter(TITLES[call.protocol] for call in calls if call.protocol)
    protocols = listed(f"{count:,} on {title}" if len(spoken) > 1 else f"on {title}" for title, count in spoken.items())
    conversations = f" in {counted(len(traffic.conversations()), 'conversation')}" if traffic.turns else ""
    return Result(
        "check",
        (side,),
        options,
        f"Checked {counted(len(calls), 'call')}{conversations}{', ' if protocols else ''}{protocols}.",
        gather(evaluate_traffic(traffic, capture.notices)),
        measure([list(traffic.billed())], options.prices),
        not_checked=blind_spots(side),
    )


def side_from(capture: Capture, label: str = "") -> Side:
    """Refuses a capture with nothing to judge, since no evidence is no pass."""
    traffic = Traffic(capture.calls)
    calls = api_calls(traffic)
    if not calls:
        held = f"{counted(len(capture.calls), 'request')}, but no" if capture.calls else "no"
        raise TapdiffError(f"{capture.name} holds {held} calls to Chat Completions or Responses")
    if all({"request-body", "response-body"} <= set(call.gaps) and (call.status or 0) < 400 for call in calls):
        raise TapdiffError(f"{capture.name} holds {counted(len(calls), 'call')}, but none of their bodies was recorded")
    return Side(label, capture, traffic)


def api_calls(traffic: Traffic) -> list[Call]:
    return [call for call in traffic.calls if call.protocol or call.operation != "other"]


def blind_spots(side: Side) -> list[str]:
    """What the capture cannot show."""
    calls, turns = api_calls(side.traffic), side.traffic.turns
    streams = [call for call in calls if call.stream]
    spots = {
        ("The answers of", "call", "their response bodies were not recorded"): sum(
            "response-body" in call.gaps for call in calls
        ),
        ("The requests of", "call", "their request bodies were not recorded"): sum(
            "request-body" in call.gaps for call in calls
        ),
        ("The end of", "call", "the recorder was stopped first"): sum(call.ending == "interrupted" for call in calls),
        ("The history of", "turn", "the server holds context that is not in the capture"): sum(
            not turn.past_known and turn.call.request is not None for turn in turns
        ),
        ("Buffering of", "stream", "the capture has no times for them"): sum(
            call.first_token_ms is None and call.headers_ms is None for call in streams
        ),
    }
    where = (
        f" {side.label}" if side.label in ("before", "after") else f" on the {side.label} side" if side.label else ""
    )
    return [f"{what} {counted(count, noun)}{where}: {why}." for (what, noun, why), count in spots.items() if count]
