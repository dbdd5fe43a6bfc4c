"""The result of `check`, and the parts of it that the other commands share."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from tapdiff.analysis.check.coverage import Evidenced, unjudged
from tapdiff.analysis.check.evaluate import evaluate_traffic, is_api_call
from tapdiff.analysis.check.rules.registry import EVIDENCE_RULES
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hits, gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.metrics.measures import measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.registry import adapter, any_api
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.gc import no_collections

_MOST_PATHS = 12
_MOST_PATHS_IN_VERDICT = 3
_PLAIN_SEGMENT = re.compile(r"(?:v\d\w{0,6}|[a-z_.-]{0,24})(?::[A-Za-z]{1,24})?")  # such as v1beta or files:upload


@no_collections()
def check(capture: StoredCapture, options: Options) -> Result:
    side = side_from(capture)
    return Result(
        "check",
        (side,),
        options,
        _scope(side.traffic) + left_out(other_requests(side.traffic), "checked"),
        gather([*evaluate_traffic(side.traffic, capture.notices), *thin_evidence(side, options)]),
        measure([list(side.traffic.billed())], options.prices),
        not_checked=list(not_checked(side)),
    )


def side_from(capture: StoredCapture, label: str = "") -> Side:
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


def thin_evidence(side: Side, options: Options) -> Hits:
    """Return the hit for a side of which too few calls could be judged."""
    calls = [call for call in api_calls(side.traffic) if not _is_incidental(call, side.traffic)]
    return EVIDENCE_RULES.evaluate(Evidenced.judged(side, calls, options.thresholds.min_judged))


def _is_incidental(call: Call, traffic: Traffic) -> bool:
    """Polls and token counts can outnumber the answers many times, and would hide their loss."""
    turn = traffic.turn_of.get(call)
    return call.operation == "count" or (turn is not None and not call.generates and call is not turn.final)


def not_checked(side: Side, others: Sequence[Call] | None = None) -> Iterator[str]:
    """Yield a sentence for each thing that the capture cannot show.

    `others` are the requests that the command left out: by default, all that are no call to a model API.
    """
    traffic, where, calls = side.traffic, side.where, api_calls(side.traffic)
    for reason, count in Counter(unjudged(side, calls).values()).items():
        yield f"The answers of {counted(count, 'call')}{where}: {reason}."
    if count := sum("request-body" in call.gaps for call in calls):
        yield f"The requests of {counted(count, 'call')}{where}: their request bodies were not recorded."
    if count := sum(not turn.past_known and turn.call.request is not None for turn in traffic.turns):
        yield f"The history of {counted(count, 'turn')}{where}: the server holds context that is not in the capture."
    if count := sum(call.first_token_ms is None and call.headers_ms is None for call in calls if call.stream):
        yield f"Buffering of {counted(count, 'stream')}{where}: the capture has no times for them."
    if others := other_requests(traffic) if others is None else others:
        paths = listed((f"{path} ({count:,})" for path, count in _by_path(others)), most=_MOST_PATHS)
        yield f"{counted(len(others), 'other request')}{where}: {paths}."


def other_requests(traffic: Traffic) -> list[Call]:
    return list(filterfalse(is_api_call, traffic.calls))


def left_out(others: Sequence[Call], verb: str) -> str:
    """Return the verdict's sentence on the requests that were not `verb`, with a space before it, or "" for none."""
    if not others:
        return ""
    paths = listed((f"{count:,} to {path}" for path, count in _by_path(others)), most=_MOST_PATHS_IN_VERDICT)
    return f" Other requests were not {verb}: {paths}."


def _by_path(calls: Sequence[Call]) -> list[tuple[str, int]]:
    """Return each path with its count, the commonest first. A segment that may be an id or a secret is a star."""
    paths = (address(call.url).path.split("/") for call in calls)
    return Counter("/".join(s if _PLAIN_SEGMENT.fullmatch(s) else "*" for s in path) for path in paths).most_common()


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
