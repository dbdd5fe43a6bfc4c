from tests.support.judging import Case, each, findings, verdicts, without
from tests.support.traffic import (
    chat_chunks,
    chat_usage,
    completion,
    exchange,
    frame,
    on_chat,
    on_responses,
    response,
    response_events,
    usage,
)

EVENTS = response_events(response("The order has shipped, and it will arrive on Monday."))
LONG = response_events(response("".join(f"{n:03} " for n in range(120)), usage=usage(20, 130)))
CHUNKS = chat_chunks(completion("The order has shipped."))
BODY = b"".join(map(frame, EVENTS))


def stream(events=EVENTS, **wire):
    return on_responses("Hi", events, wire)


def raw(body, **wire):
    return stream(response_body=body, piece_sizes=[], piece_times_us=[], **wire)


def paced(events, ms_of):
    times = [int(ms_of(place) * 1000) for place in range(len(events))]
    return stream(events, piece_times_us=times, total_ms=times[-1] / 1000)


def unpaced(headers_ms):
    return raw(BODY, headers_ms=headers_ms, total_ms=3002.0)


@each(
    Case("error stream-never-finished", "response.completed", stream(EVENTS[:7]), stream(ending="client-closed")),
    Case("error stream-never-finished", "truncated", raw(BODY[:-300]), raw(BODY[:-300], ending="interrupted")),
    Case("error stream-never-finished", "finish_reason|[DONE]", on_chat("Hi", CHUNKS[:3]), on_chat("Hi", CHUNKS)),
    Case(
        "error stream-never-finished",
        "broke",
        stream(EVENTS[:7], ending="upstream-closed"),
        stream(EVENTS[:7], gaps=["response-body"]),
    ),
    Case("note stream-abandoned", "closed", stream(EVENTS[:7], ending="client-closed"), stream()),
    Case(
        "error stream-abandoned",
        "stalled|timeout",
        stream(EVENTS[:7], ending="client-closed", total_ms=60_000.0),
        stream(),
    ),
    Case("error frame-malformed", "not JSON", raw(BODY.replace(b'"The "', b'"The ', 1)), raw(b": hello\n\n" + BODY)),
    Case(
        "error frame-malformed",
        "UTF-8",
        raw(BODY.replace(b'"The "', b'"\xe4\xbd"', 1)),
        raw(BODY.replace(b"\n", b"\r\n")),
    ),
    Case("error frame-malformed", "not an SSE field", raw(BODY + b'{"error": "late"}\n'), raw(BODY)),
    Case("error frame-without-data", "retry|Python", raw(b"retry: 3000\n\n" + BODY), raw(b"retry: 3000\n" + BODY)),
    Case("error frame-without-data", "event: ping", raw(b"event: ping\n\n" + BODY), raw(b"event:\n\n" + BODY)),
    Case("error frame-without-data", "id:", raw(b"id: 1\n" + BODY + b": ping\n\n"), raw(b"id: 1\n" + BODY)),
    Case("error last-frame-unterminated", "response.completed", raw(BODY[:-1]), raw(BODY[:-1], ending="unknown")),
    Case("warning stream-buffered", "3.0 s", paced(EVENTS, lambda _: 3000), paced(EVENTS, lambda n: 3000 + 20 * n)),
    Case("warning stream-buffered", "buffers", unpaced(3000.0), unpaced(None)),
    Case(
        "warning stream-buffered",
        "no text came",
        paced(LONG, lambda n: 50 if n < 2 else 4000),
        paced(LONG, lambda n: 10 * n),
    ),
    Case("warning stream-buffered", "bursts", paced(LONG, lambda n: n // 30 * 900), paced(LONG, lambda n: n // 3 * 90)),
    Case("error stream-setting-ignored", "stream: true", on_responses("Hi", response("Yes."), stream=True), stream()),
    Case("error stream-setting-ignored", "does not ask", on_responses("Hi", EVENTS, stream=False), stream()),
    Case(
        "warning stream-mislabelled", "text/plain", stream(response_headers=[("Content-Type", "text/plain")]), stream()
    ),
    Case("error frame-malformed", "blank line", raw(BODY.replace(b"\n\n", b"\n")), raw(BODY)),
    Case(
        "error stream-never-finished", "may be truncated", stream([*EVENTS[:-1], "[DONE]"]), stream([*EVENTS, "[DONE]"])
    ),
    Case("error stream-never-finished", "is truncated", raw(BODY[: BODY.index(b"order")]), raw(BODY)),
    Case(
        "warning json-mislabelled",
        "text/event-stream|application/json",
        on_responses("Hi", response("Hello."), {"response_headers": [("content-type", "text/event-stream")]}),
        on_responses("Hi", response("Hello."), {"response_headers": []}),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_chat_model_that_thinks_in_silence_is_not_buffered():
    chunks = chat_chunks(completion("The order has shipped today.", usage=chat_usage(20, 400, reasoning=384)))
    assert verdicts(on_chat("Hi", chunks, {"piece_times_us": [8_000_000] * len(chunks), "total_ms": 8000.0})) == []


def test_a_background_stream_that_the_app_cancels_has_no_terminal_event():
    opened = EVENTS[0]["response"]
    cancel = exchange(f"/responses/{opened['id']}/cancel", None, opened | {"status": "cancelled"})
    assert verdicts(on_responses("Hi", EVENTS[:7], background=True), cancel) == []


def test_a_harmless_framing_fault_hides_no_other():
    assert verdicts(raw(b"hello\n" + BODY.replace(b'"The "', b'"The ', 1))) == ["error frame-malformed"]
    unannounced = b"".join(map(frame, without(EVENTS, "content_part.added")))
    assert verdicts(raw(b"retry: 5\n\n" + unannounced)) == ["error frame-without-data", "error part-never-announced"]


def test_a_frame_without_data_after_the_marker_is_never_read():
    assert verdicts(raw(BODY + b"data: [DONE]\n\nevent: ping\n\n")) == []


def test_a_truncated_stream_cites_its_last_event_and_a_buffered_one_the_whole_stream():
    [truncated], [buffered] = findings(stream(EVENTS[:7])), findings(paced(EVENTS, lambda _: 3000))
    assert [evidence.event for evidence in truncated.evidence] == [6, 7]
    assert buffered.evidence[0].where == "stream"
