"""One call's facts, events and bytes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.measures import TOKENS, spell, went_wrong
from tapdiff.analysis.metrics.prices import cost
from tapdiff.analysis.report.curl import curl_command
from tapdiff.analysis.report.html.interning import Texts, clip
from tapdiff.analysis.report.html.text_versions import passages
from tapdiff.analysis.report.html.view import CallView, Raw, Run
from tapdiff.tap.exchange import Exchange, Headers
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import TITLES
from tapdiff.tap.protocols.read import read_call_and_events
from tapdiff.tap.protocols.response import carries_tokens
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.protocols.sse import Event

LONGEST_BODY = 1_000_000
_LONGEST_STRING = 2000  # within a body that is too long
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_STRING_START = re.compile(r'"(?:[^\\]|\\u....|\\[^u])*')
_KEPT_AROUND_EVIDENCE = 2


def outcome(call: Call) -> str:
    """Such as "stop", "404" or "no connection"."""
    if call.status is None and not call.answered:
        return "no answer" if call.ending in ("complete", "unknown") else call.ending.replace("-", " ")
    if call.answered:
        return (call.response.finish or "unfinished").replace("_", " ")
    return "not recorded" if "response-body" in call.gaps and (call.status or 0) < 300 else f"HTTP {call.status}"


def call_view(
    call: Call,
    exchange: Exchange,
    turn: Turn | None,
    *,
    cited_events: Collection[int],
    longest_run: int,
    prices: Mapping[str, Price],
    texts: Texts,
) -> CallView:
    """Of a run of deltas, only `longest_run` keep their data, beside those around `cited_events`."""
    events = read_call_and_events(exchange)[1] if call.stream else ()
    flaws = call.stream.framing_errors if call.stream else ()
    request = _raw(exchange.request_headers, exchange.request_body, texts)
    # A stream's events say all that its body does, unless the framing is broken.
    response = _raw(exchange.response_headers, exchange.response_body, texts, with_body=bool(flaws) or not events)
    can_repeat = texts.content and not request.clipped and "request-body" not in call.gaps
    return CallView(
        call.number,
        call.method,
        address(call.url).path,
        texts.add(call.url),
        call.status,
        outcome(call),
        failed=went_wrong(call),
        facts=list(_facts(call, prices)),
        request=request,
        response=response,
        model=call.model,
        chained_by=turn.link if turn and turn.chained else None,
        past_unknown=bool(turn and call.request and not turn.past_known),
        headers_ms=_rounded(call.headers_ms),
        first_token_ms=_rounded(call.first_token_ms),
        total_ms=_rounded(call.total_ms or None),
        failure=texts.add(call.failure or ""),
        gaps=list(call.gaps),
        flaws=[(flaw.position, flaw.kind, texts.add(flaw.excerpt)) for flaw in flaws],
        runs=list(_runs(call, events, cited_events, longest_run, texts)),
        passages=passages(call, texts),
        curl=texts.whole(curl_command(exchange)) if can_repeat else None,
    )


def _rounded(ms: float | None) -> float | None:
    return None if ms is None else round(ms, 1)


def _facts(call: Call, prices: Mapping[str, Price]) -> Iterator[tuple[str, str]]:
    started = call.started_at
    dollars = cost(call, prices)
    facts = {
        "Protocol": call.protocol and TITLES[call.protocol] + (" over WebSocket" if call.socket else ""),
        "Started": started and 0 < started < 1e10 and f"{datetime.fromtimestamp(started, UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Answered by": call.response.model,
        **{title: spell(count, "tokens") for title, read in TOKENS.values() if (count := read(call)) is not None},
        "Cost": dollars is not None and spell(dollars, "usd"),
        "Transport": call.ending != "unknown" and call.ending.replace("-", " "),
        "Response id": call.response.id,
        "Request id": call.request_id,
    }
    return ((title, clip(value, 200)) for title, value in facts.items() if isinstance(value, str))


def _raw(headers: Headers, body: bytes, texts: Texts, with_body: bool = True) -> Raw:
    lines = texts.add("\n".join(f"{name}: {value}" for name, value in headers))
    if not with_body:
        return Raw(lines, len(body))
    return Raw(lines, len(body), texts.whole(_shortened(body)), clipped=len(body) > LONGEST_BODY)


def _shortened(body: bytes) -> str:
    """A huge body loses the ends of its long strings first, so that it stays JSON and a path still leads somewhere."""

    def shorten(found: re.Match[str]) -> str:
        start = len(found[0]) > _LONGEST_STRING and _STRING_START.match(found[0], 0, _LONGEST_STRING)
        return f'{start[0]}… ({len(found[0]) - len(start[0]) - 1:,} more characters left out)"' if start else found[0]

    text = body.decode(errors="replace")
    return text if len(body) <= LONGEST_BODY else clip(_JSON_STRING.sub(shorten, text), LONGEST_BODY)


def _runs(call: Call, events: Sequence[Event], cited: Collection[int], longest: int, texts: Texts) -> Iterator[Run]:
    about: dict[int, list[str | None]] = defaultdict(list)
    owners: dict[int, object] = {}  # a run ends where the deltas turn to another item or part
    for step in call.stream.steps if call.stream else ():
        status = step.status if step.type == "finish_reason" else None
        about[step.position] += (step.type, step.name or step.item_type, status)
        owners |= dict.fromkeys(range(step.position, step.position + step.count), (step.output_index, step.part_index))
    near = {n + offset for n in cited for offset in range(-_KEPT_AROUND_EVIDENCE, _KEPT_AROUND_EVIDENCE + 1)}

    def run_of(position: int) -> object:
        event = events[position]
        return (event.type, event.name, owners.get(position)) if carries_tokens(event.type) else position

    for _, grouped in groupby(range(len(events)), run_of):
        positions = list(grouped)
        first, end = events[positions[0]], longest // 2
        kept = near.union(positions[:end], positions[-end:])
        yield Run(
            first.type,
            positions[0],
            times=[_rounded(events[n].ms) for n in positions],
            data=[texts.whole(_shortened(events[n].data)) if n in kept else None for n in positions],
            about=" ".join(word for word in dict.fromkeys(about[positions[0]]) if word and word != first.type),
            event_name=first.name,
        )
