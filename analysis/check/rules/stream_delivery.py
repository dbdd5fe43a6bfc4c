"""How a stream was framed, paced and ended."""

from collections.abc import Iterator

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CALL_RULES, OPENAI_PROTOCOLS, STREAM_RULES
from tapdiff.analysis.check.rules.sdk_claims import crash_claim
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import (
    at_event,
    at_url,
    header_value,
    in_event,
    in_header,
    in_request,
    missing_event,
)
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import choice_json, counted, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.exchange import MATCH_HEADER, header
from tapdiff.tap.model import Call, FramingError, Stream
from tapdiff.tap.outcome import Outcome, identifier, outcome, silence_ms
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.gemini.adapter import asks_for_sse
from tapdiff.tap.protocols.registry import request_adapter, response_adapter

_NOTICEABLE_MS = 1000  # a shorter wait bothers no user
_FASTEST_DELTA_MS = 0.4  # 2,500 tokens a second, which the fastest hosts reach
_FEW_DELTAS = 5  # fewer may share a packet on any network
_MANY_DELTAS = 40  # enough to judge a pace by
_DELTAS_IN_A_BUFFER = 12  # a proxy's 4 KB buffer holds at least this many events
_BUFFER_FILL_MS = 250  # bursts that are closer together still read as a stream
_CONNECTION_ENDINGS = {
    "upstream-closed": Message("The server's side broke the connection."),
    "timeout": Message("The connection timed out."),
}
_FRAMING_MESSAGES = {
    "not-json": Message(
        "A data: frame is not JSON, or not a JSON object. It may be split, or lack the blank line that ends it."
    ),
    "not-utf8": Message("A frame is not valid UTF-8. Clients refuse it, or show U+FFFD."),
    "unknown-line": Message(
        "The stream holds a line that is not an SSE field, so clients skip it and lose its content."
    ),
}


def _frames_run_together(stream: Stream) -> bool:
    """Return whether the last frame is several `data:` lines with no blank line between, and not a truncated one."""
    last = [error for error in stream.framing_errors if error.position == stream.events - 1]
    return len(last) > 1 and last[0].kind == "unterminated" and last[1].excerpt != last[0].excerpt


def _early_end(call: Call, stream: Stream) -> tuple[Evidence, ...]:
    """Return the last event that came, and the one that should have ended the stream."""
    last, awaited = stream.steps[-1], response_adapter(call).paths.terminal_event
    last_event = at_event(call, last.position + last.count - 1, "type", Name(last.type))
    return last_event, missing_event(call, stream.events, awaited)


@CALL_RULES.rule(
    "error",
    "server",
    title="The stream stopped before its final event",
    fix="Look for a timeout or a crash between the app and the model. The app should treat such a stream as failed.",
    stage=Stage.STREAM,
)
def stream_never_finished(subject: Subject) -> Iterator[Hit]:
    """A stream stops without the event that ends it.

    The status was 200, so clients do not retry, and an app that only reads deltas treats a partial answer as complete.
    It is not reported if the app closed or cancelled the stream, or if the recorder did not see its end.
    """
    call, stream = subject.call, subject.call.stream
    if not stream or outcome(call) is not Outcome.TRUNCATED or any(step.kind == "end" for step in stream.steps):
        return
    cancelled = subject.turn is not None and subject.turn.response.finish == "cancelled"
    if cancelled or "response-body" in call.gaps or _frames_run_together(stream):
        return
    protocol, last = response_adapter(call), stream.steps[-1]
    has_marker, grammar = protocol.has(Feature.DONE_MARKER), protocol.grammar
    item_closed = grammar and any(step.type == grammar.item.closer for step in stream.steps[-2:])
    message = Message(
        "The stream stops after {}, with no {} {}: the answer {} truncated.",
        Name(last.type),
        Name(protocol.paths.terminal_event),
        Message("and no [DONE]" if has_marker else "or other terminal event"),
        Message("may be" if item_closed else "is"),
    )
    claim = crash_claim(call, python=not has_marker, node=has_marker)
    yield Hit(sentences(message, _CONNECTION_ENDINGS.get(call.ending, ""), claim), _early_end(call, stream))


@STREAM_RULES.rule(
    "note",
    "app",
    title="The app closed the stream early",
    fix="If no user cancelled it, look for a crash or a read timeout in the app.",
)
def stream_abandoned(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The app closed the connection before the stream's end.

    Users cancel answers, so this is only a note. If the app closed it after a long silence, the stream had stalled and
    the call failed, which is an error. Closing right after the last event is normal, and is not reported.
    """
    if index.end or call.ending != "client-closed" or call.value("background"):
        return
    last, awaited = index.steps[-1], response_adapter(call).paths.terminal_event
    message = Message("The app closed the stream after {}, before {}.", Name(last.type), Name(awaited))
    evidence = _early_end(call, index.stream)
    if outcome(call) is Outcome.CLIENT_CLOSED:
        yield Hit(message, evidence)
    elif outcome(call) is Outcome.STALLED:
        yield Hit(
            Message(
                "{} The stream had stalled: nothing came for {:.0f} s, so the app most likely hit its timeout.",
                message,
                silence_ms(call) / 1000,
            ),
            evidence,
            severity="error",
            party="server",
            fix=Message("Find which server or proxy stopped sending, or raise the app's read timeout."),
        )


@STREAM_RULES.rule(
    "error",
    "server",
    title="A stream frame is malformed",
    fix="Pass the stream's bytes on unchanged, and write each event as one data: line followed by a blank line.",
    root_cause=True,
    explains=("text-garbled", "item-never-announced", "part-never-announced", "stream-start-missing"),
)
def frame_malformed(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A frame of the stream is not JSON, not UTF-8 or not SSE.

    The usual cause is a proxy that treats each network chunk as a whole frame. If only the last frame of a truncated
    stream is incomplete, `stream-never-finished` reports it instead.
    """
    stream = index.stream
    unreadable = [step.position for step in stream.steps if step.kind == "unreadable"]
    if not (stream.framing_errors or unreadable):
        return
    errors = [*stream.framing_errors, *(FramingError("not-json", at, "(no JSON object)") for at in unreadable)]
    if not _frames_run_together(stream):
        truncated = {error.position for error in errors if error.kind == "unterminated"}
        errors = [error for error in errors if error.position not in truncated]
    if errors := [error for error in errors if error.kind in _FRAMING_MESSAGES]:
        harmful = next((error for error in errors if _is_harmful(error, stream)), None)
        error = harmful or errors[0]
        crashes = harmful is not None and error.kind != "unknown-line"
        yield Hit(
            sentences(
                _FRAMING_MESSAGES[error.kind],
                crash_claim(call, python=crashes, node=crashes and error.kind == "not-json"),
            ),
            (at_event(call, error.position, "data", error.excerpt),),
            cause=error.kind,
            severity=None if harmful else "warning",
        )


def _is_harmful(error: FramingError, stream: Stream) -> bool:
    """Clients read nothing after the marker, and a line that they skip is a loss only if it holds JSON."""
    if any(step.kind == "done" and step.position < error.position for step in stream.steps):
        return False
    return error.kind != "unknown-line" or "{" in error.excerpt


@STREAM_RULES.rule(
    "error",
    "server",
    title="A stream frame has no data line",
    fix="Put retry: and id: lines in a frame that has data. Send keep-alives as comments, in a stream without ids.",
    protocols=OPENAI_PROTOCOLS,
)
def frame_without_data(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A frame has `event:`, `retry:` or `id:`, but no `data:` line.

    SSE allows that, and the Node SDK skips it. The Python SDK parses the empty data as JSON and raises, with or
    without its stream helper. Once any frame has had an `id:`, it does the same on a frame that is only a comment.
    """
    for error in index.stream.framing_errors:
        if error.kind == "no-data" and _is_harmful(error, index.stream):
            field, _, value = error.excerpt.partition(":")
            name = identifier(value.strip()) if field == "event" else None
            line = Message("{}: {}" if name else "{}:", Name(field), Name(name))
            message = Message('After a line "{}", a frame ends with no data: line.', line)
            yield Hit(
                sentences(message, crash_claim(call, python=True)),
                (at_event(call, error.position, Name(f"{field}:"), Name(name) if name else value.strip()),),
                cause=field,
            )
            return


@STREAM_RULES.rule(
    "error",
    "server",
    title="A Gemini stream has the wrong framing",
    fix="With alt=sse, send only data: frames that hold JSON. Without it, send one JSON array.",
    protocols=("gemini",),
)
def stream_framing_wrong(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A Gemini stream ends with `data: [DONE]`, or is a JSON array although the URL has `alt=sse`.

    Google's SDKs read each frame as one JSON object, and raise on these. Server-sent events for a URL without
    `alt=sse` are a warning: a client that waits for an array cannot parse them.
    """
    wants_sse, stream = asks_for_sse(call.url), index.stream
    if marker := next((step for step in stream.steps if step.kind == "done"), None):
        message = Message("The stream has data: [DONE], which Gemini does not send. Google's Python SDK raises on it.")
        yield Hit(message, (in_event(call, marker),), cause="marker")
    elif wants_sse and stream.is_array:
        yield Hit(Message("The URL has alt=sse, but the response is a JSON array."), (at_url(call),), cause="array")
    elif call.value("stream") and not (wants_sse or stream.is_array):
        message = Message("The URL has no alt=sse, but the response is server-sent events instead of a JSON array.")
        yield Hit(message, (at_url(call),), cause="sse", severity="warning")


@STREAM_RULES.rule(
    "error",
    "server",
    title="The last frame lacks its blank line",
    fix="End every frame, also the last, with a blank line.",
)
def last_frame_unterminated(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The terminal event lacks the blank line that ends a frame.

    An SSE client drops such a frame, so it never sees the response end. Files often lose their last blank line, so
    this is reported only where the recording shows that the body ended there.
    """
    errors, last = index.stream.framing_errors, index.stream.steps[-1]
    unterminated = errors and errors[-1].kind == "unterminated" and call.ending == "complete" and call.url
    if unterminated and last is index.end and not response_adapter(call).has(Feature.DONE_MARKER):
        message = Message("No blank line follows {}, so SSE clients drop that event.", Name(last.type))
        yield Hit(sentences(message, crash_claim(call, python=True)), (in_event(call, last),))


@STREAM_RULES.rule(
    "warning",
    "gateway",
    title="The stream was buffered",
    fix="Turn off buffering and compression for text/event-stream. In nginx: proxy_buffering off, gzip off, or the "
    "header X-Accel-Buffering: no.",
)
def stream_buffered(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A stream was held back on the way, and arrived at once or in a few bursts.

    The answer is complete, but the user waits for it as if it were not streamed. It is reported when nothing arrives
    for a second or more, and deltas then arrive faster than a model can write them. A silence in which the model was
    reasoning does not count.
    """
    if (call.total_ms or 0) < _NOTICEABLE_MS or header(call.response_headers, MATCH_HEADER):  # `serve` buffers
        return
    stream = index.stream
    deltas = sum(text.deltas for text in stream.texts)
    if deltas >= _FEW_DELTAS and (found := _held_whole(call, stream, deltas) or _held_in_part(call, stream)):
        encoding = header(call.response_headers, "content-encoding")
        compression = Message("It is compressed with {}, a common cause.", Name(encoding)) if encoding else ""
        yield Hit(
            sentences(Message("Something between the model and the app buffers the stream: {}.", found), compression),
            (at_event(call, None, "", found), *([in_header(call, "content-encoding", encoding)] if encoding else [])),
        )


def _had_hidden_work(call: Call) -> bool:
    """Return whether reasoning or a hosted tool can explain a silence."""
    return call.response.reasoned or bool(call.response.items_of("hosted"))


def _held_whole(call: Call, stream: Stream, deltas: int) -> str | None:
    """Return a clause about a stream whose events all came at once."""
    first, last = stream.steps[0].first_ms, stream.steps[-1].last_ms
    if first is None or last is None:
        first, last = call.headers_ms, call.total_ms
    if first is None or last is None or first < _NOTICEABLE_MS or last - first > deltas * _FASTEST_DELTA_MS:
        return None
    if deltas < _MANY_DELTAS and _had_hidden_work(call) and not response_adapter(call).has(Feature.REASONING_ITEMS):
        return None  # such a protocol sends nothing while the model reasons
    return Message(
        "nothing came for {:.1f} s, then all {:,} events came within {:.0f} ms",
        first / 1000,
        stream.events,
        last - first,
    )


def _held_in_part(call: Call, stream: Stream) -> str | None:
    """Return a clause about a text that came at once, or in a few bursts."""
    texts = [step for step in stream.steps if step.kind == "text"]
    deltas = sum(step.count for step in texts)
    if deltas < _MANY_DELTAS or not stream.bursts or texts[0].first_ms is None or texts[-1].last_ms is None:
        return None
    first, span = texts[0].first_ms, texts[-1].last_ms - texts[0].first_ms
    # The events before the text came in time, so it takes twice the pace to rule out a fast model.
    if first >= _NOTICEABLE_MS and span <= deltas * _FASTEST_DELTA_MS / 2 and not _had_hidden_work(call):
        return Message(
            "no text came for {:.1f} s, then all {:,} deltas came within {:.0f} ms", first / 1000, deltas, span
        )
    if deltas >= stream.bursts * _DELTAS_IN_A_BUFFER and span >= stream.bursts * _BUFFER_FILL_MS:
        return Message("{:,} deltas came in {} over {:.1f} s", deltas, counted(stream.bursts, "burst"), span / 1000)
    return None


@CALL_RULES.rule(
    "error",
    "server",
    title="The server ignored the stream setting",
    fix="Answer with an event stream when the request asks for one, and only then.",
    stage=Stage.STREAM,
)
def stream_setting_ignored(subject: Subject) -> Iterator[Hit]:
    """A streaming request got a single JSON body, or a non-streaming request got a stream.

    An SDK that expects events finds none and ends without an error. One that expects JSON returns a string.
    """
    call = subject.call
    if not (call.generates and call.answered and call.request) or call.socket:
        return
    wanted, content_type = subject.value("stream") is True, header(call.response_headers, "content-type")
    path = request_adapter(call).path_of("stream") or "stream"
    # Some recorders keep the answer that a stream added up to, in place of its events.
    if wanted == (call.stream is not None) or (wanted and "json" not in (content_type or "")):
        return
    if wanted:
        message = Message(
            "The request has {}: true, but the response is one JSON body, not text/event-stream.", WirePath(path)
        )
    else:
        message = Message("The request does not ask for a stream, but the response is text/event-stream, not JSON.")
    yield Hit(
        message,
        (in_request(call, path, choice_json(wanted)), in_header(call, "content-type", content_type)),
        cause=str(wanted),
    )


@ANSWER_RULES.rule(
    "warning", "server", title="A JSON response has the wrong content type", fix="Send Content-Type: application/json."
)
def json_mislabelled(subject: Subject) -> Iterator[Hit]:
    """A JSON answer has a `Content-Type` that is not JSON.

    Clients that go by the header, as the Node SDK does, give the app a string in place of an object.
    """
    call = subject.call
    content_type = header(call.response_headers, "content-type") or ""
    if call.stream is None and not call.gaps and content_type.startswith("text/") and not subject.value("stream"):
        yield Hit(
            Message(
                "The response is JSON, but its content-type is {}, not application/json.",
                header_value(content_type[:60]),
            ),
            (in_header(call, "content-type", content_type),),
        )


@STREAM_RULES.rule(
    "warning", "server", title="A stream has the wrong content type", fix="Send Content-Type: text/event-stream."
)
def stream_mislabelled(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """An event stream has a `Content-Type` other than `text/event-stream`.

    The Python and Node SDKs read it anyway. Browsers and stricter clients refuse it, and proxies buffer it.
    """
    content_type = header(call.response_headers, "content-type")
    is_sse = not (call.socket or index.stream.is_array)
    # What has no slash is a test suite's placeholder.
    if is_sse and content_type and "/" in content_type and "event-stream" not in content_type.lower():
        yield Hit(
            Message("The stream's content-type is {}, not text/event-stream.", header_value(content_type[:60])),
            (in_header(call, "content-type", content_type),),
        )
