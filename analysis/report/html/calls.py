"""One call's facts, bytes, events and versions of each streamed text."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.formatting import (
    as_words,
    first_difference,
    sentences,
)
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.findings.outcomes import call_path, describe
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.metrics.measures import TOKENS, spell
from tapdiff.analysis.metrics.prices import cost
from tapdiff.analysis.report.curl import curl_command
from tapdiff.analysis.report.html.interning import PageTexts, clip
from tapdiff.analysis.report.html.view import CallView, EventRunView, HttpMessageView, StreamedTextView, TextVersionView
from tapdiff.tap.exchange import Exchange, Headers
from tapdiff.tap.model import Call, Step, StreamedText, TextSource
from tapdiff.tap.outcome import Outcome, failed, outcome
from tapdiff.tap.protocols.read_response import stream_events
from tapdiff.tap.protocols.registry import adapter, response_adapter
from tapdiff.tap.protocols.sse import Event

LONGEST_BODY = 1_000_000
_LONGEST_STRING = 2000  # within a body that is too long
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_STRING_START = re.compile(r'"(?:[^\\]|\\u....|\\[^u])*')
_KEPT_AROUND_EVIDENCE = 2
_SOURCES: dict[TextSource, Message] = {
    "deltas": Message("deltas"),
    "done": Message(".done event"),
    "part": Message("part .done"),
    "item": Message("item .done"),
    "final": Message("final items"),
}
_ALWAYS_LISTED = ("deltas", "done", "final")
_OUTPUT_TEXT = Message("output_text")


def outcome_label(call: Call) -> str:
    """Return how the call ended. A whole answer goes by its finish, which is the same on every protocol."""
    finish = call.response.finish
    if call.in_flight:
        return Message("in flight")
    return as_words(finish) if finish and outcome(call) is Outcome.COMPLETE else describe(call)


def call_view(
    call: Call,
    exchange: Exchange,
    turn: Turn | None,
    *,
    side: int,
    cited_events: Collection[int],
    longest_run: int,
    prices: Mapping[str, Price],
    texts: PageTexts,
) -> CallView:
    """Return the call's view. Of a run of deltas, only `longest_run` and those near `cited_events` keep data."""
    events = _typed_events(exchange, call)
    framing_errors = call.stream.framing_errors if call.stream else ()
    request = _message(exchange.request_headers, exchange.request_body, texts)
    # A stream's events say all that its body does, unless the framing is broken.
    response = _message(
        exchange.response_headers, exchange.response_body, texts, with_body=bool(framing_errors) or not events
    )
    can_repeat = texts.content and not request.clipped and "request-body" not in call.gaps
    return CallView(
        side,
        call.number,
        call.method,
        call_path(call),
        texts.add(call.url),
        call.status,
        outcome_label(call),
        failed=failed(call),
        facts=list(_facts(call, prices)),
        request=request,
        response=response,
        model=call.model,
        test=call.test,
        call_site=call.call_site,
        chained_by=turn.link if turn and turn.chained else None,
        past_unknown=bool(turn and call.request and not turn.past_known),
        headers_ms=_rounded(call.headers_ms),
        first_token_ms=_rounded(call.first_token_ms),
        total_ms=_rounded(call.total_ms or None),
        failure=texts.add(call.failure or ""),
        gaps=list(call.gaps),
        framing_errors=[(error.position, error.kind, texts.add(error.excerpt)) for error in framing_errors],
        runs=list(_runs(call, events, cited_events, longest_run, texts)),
        texts=list(_streamed_texts(call, texts)),
        curl=texts.whole(curl_command(exchange)) if can_repeat else None,
    )


def _typed_events(exchange: Exchange, call: Call) -> Sequence[Event]:
    """Return the events. Each has the type of its first delta, or else that of its first step."""
    if call.stream is None:
        return ()
    events = stream_events(exchange, call.protocol)
    for step in sorted(call.stream.steps, key=lambda step: not step.carries_tokens):
        for event in events[step.position : step.position + step.count]:
            event.type = event.type or step.type
    return events


def _rounded(ms: float | None) -> float | None:
    return None if ms is None else round(ms, 1)


def _facts(call: Call, prices: Mapping[str, Price]) -> Iterator[tuple[str, str]]:
    dollars = cost(call, prices)
    protocol = call.protocol and title_of(adapter(call.protocol))
    started = call.start_time and (Name(f"{call.start_time:%Y-%m-%d}"), Name(f"{call.start_time:%H:%M:%S}"))
    facts: dict[Message, object] = {
        Message("Protocol"): protocol and Message("{} over WebSocket" if call.socket else "{}", protocol),
        Message("Started"): started and Message("{} {} UTC", *started),
        Message("Answered by"): call.response.model,
        **{title: spell(count, "tokens") for title, read in TOKENS.values() if (count := read(call)) is not None},
        Message("Cost"): dollars is not None and spell(dollars, "usd"),
        Message("Transport"): call.ending != "unknown" and as_words(call.ending, "-"),
        Message("Response id"): call.response.id,
        Message("Request id"): call.request_id,
    }
    return ((title, clip(value, 200)) for title, value in facts.items() if isinstance(value, str))


def _message(headers: Headers, body: bytes, texts: PageTexts, with_body: bool = True) -> HttpMessageView:
    lines = texts.add("\n".join(f"{name}: {value}" for name, value in headers))
    if not with_body:
        return HttpMessageView(lines, len(body))
    return HttpMessageView(lines, len(body), texts.whole(_shortened(body)), clipped=len(body) > LONGEST_BODY)


def _shortened(body: bytes) -> str:
    """Return the body. A huge one loses the ends of its long strings first, so that it stays JSON."""

    def shorten(found: re.Match[str]) -> str:
        start = len(found[0]) > _LONGEST_STRING and _STRING_START.match(found[0], 0, _LONGEST_STRING)
        return f'{start[0]}… ({len(found[0]) - len(start[0]) - 1:,} more characters left out)"' if start else found[0]

    text = body.decode(errors="replace")
    return text if len(body) <= LONGEST_BODY else clip(_JSON_STRING.sub(shorten, text), LONGEST_BODY)


def _runs(
    call: Call, events: Sequence[Event], cited: Collection[int], longest: int, texts: PageTexts
) -> Iterator[EventRunView]:
    about: dict[int, list[str | None]] = defaultdict(list)
    delta_steps: dict[int, Step] = {}  # by each event's position
    for step in call.stream.steps if call.stream else ():
        status = None if step.type.startswith("response.") else step.status  # those types say it themselves
        about[step.position] += (step.type, step.name or step.item_type, status)
        if step.carries_tokens:
            delta_steps |= dict.fromkeys(range(step.position, step.position + step.count), step)
    near = {n + offset for n in cited for offset in range(-_KEPT_AROUND_EVIDENCE, _KEPT_AROUND_EVIDENCE + 1)}

    def run_of(position: int) -> object:
        """Return what the events of one run share. A run ends where the deltas turn to another item or part."""
        event, step = events[position], delta_steps.get(position)
        return (event.type, event.name, step.output_index, step.part_index) if step else position

    for _, grouped in groupby(range(len(events)), run_of):
        positions = list(grouped)
        first, end = events[positions[0]], longest // 2
        kept = near.union(positions[:end], positions[-end:])
        yield EventRunView(
            first.type,
            positions[0],
            times=[_rounded(events[n].ms) for n in positions],
            data=[texts.whole(_shortened(events[n].data)) if n in kept else None for n in positions],
            is_delta=positions[0] in delta_steps,
            about=sentences(
                *[Name(word) for word in dict.fromkeys(about[positions[0]]) if word and word != first.type]
            ),
            event_name=first.name,
        )


class _SentText(NamedTuple):
    text: str
    event: int | None = None


type _Versions = dict[Message, _SentText | None]  # by the title of their source; None where it was not sent


def _streamed_texts(call: Call, texts: PageTexts) -> Iterator[StreamedTextView]:
    response, streamed = call.response, call.stream.texts if call.stream else ()
    # Only a protocol whose last event holds the whole response sends each text more than once.
    repeats_texts = call.answered and bool(response_adapter(call).paths.terminal_prefix)
    field = None if response.output_text_field is None else _SentText(response.output_text_field)
    answer_texts = sum(one.channel == "text" for one in streamed)
    for one in streamed:
        versions = _versions(call, one, repeats_texts)
        if repeats_texts and one.channel == "text" and answer_texts == 1:
            versions[_OUTPUT_TEXT] = field
        yield StreamedTextView(one.channel, one.path, list(_version_views(versions, texts)))
    only_in_final = call.stream and response.output_text and not answer_texts
    if repeats_texts and answer_texts != 1 and (field or only_in_final):  # the field is all the texts joined
        versions = {_SOURCES["final"]: _SentText(response.output_text), _OUTPUT_TEXT: field}
        yield StreamedTextView("text", response_adapter(call).paths.answers, list(_version_views(versions, texts)))


def _versions(call: Call, streamed: StreamedText, repeats_texts: bool) -> _Versions:
    sent = {version.source: _SentText(text, version.position) for version, text in streamed.each_version()}
    if repeats_texts and call.stream and response_adapter(call).paths.answers in call.response.keys.split():
        end = next((step for step in call.stream.steps if step.kind == "end"), None)
        # Final items that lack the text say that it is empty, unless they are those of a failure.
        if end and not failed(call):
            sent.setdefault("final", _SentText("", end.position))
    listed = [source for source in _SOURCES if source in sent or (repeats_texts and source in _ALWAYS_LISTED)]
    return {_SOURCES[source]: sent.get(source) for source in listed}


def _version_views(versions: _Versions, texts: PageTexts) -> Iterator[TextVersionView]:
    first = next((sent.text for sent in versions.values() if sent), "")
    for source, sent in versions.items():
        if sent is None:
            yield TextVersionView(source)
        else:
            differs_at = None if sent.text == first else first_difference(first, sent.text)
            yield TextVersionView(source, len(sent.text), sent.event, texts.whole(sent.text), differs_at)
