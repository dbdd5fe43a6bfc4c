"""How a stream of either protocol was framed, paced and ended."""

from collections.abc import Iterator

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CALL_RULES, STREAM_RULES
from tapdiff.analysis.check.rules.sdk_claims import crashes_helpers
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_event, in_header, in_request, missing_event
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, FramingError, Stream
from tapdiff.tap.protocols.responses.events import TERMINAL
from tapdiff.tap.protocols.sse import DONE

_LONG_SILENCE_MS = 10_000
_NOTICEABLE_MS = 1000
_FASTEST_DELTA_MS = 0.4  # 2,500 tokens a second
_FEW_DELTAS, _MANY_DELTAS = 5, 40
_DELTAS_IN_A_BUFFER = 12
_HOW_IT_ENDED = {"upstream-closed": " The server's side broke the connection.", "timeout": " The connection timed out."}
_FLAWS = {
    "not-json": "A data: frame is not JSON, or no JSON object, as when it is split or no blank line ends it.",
    "not-utf8": "A frame is not valid UTF-8, which clients refuse or show as U+FFFD.",
    "stray-line": "The stream holds a line that is no SSE field, so clients skip it and lose what it says.",
}


def _is_unfinished(call: Call, stream: Stream) -> bool:
    if call.response.finish not in (None, "pending"):
        return False
    endings = (DONE,) if call.response.shape == "chat" else TERMINAL
    return not any(step.type in endings for step in stream.steps)


def _awaited(call: Call) -> str:
    return "finish_reason" if call.response.shape == "chat" else "response.completed"


def _frames_run_together(stream: Stream) -> bool:
    """Whether the last frame is several `data:` lines with no blank line between, and not one that was torn."""
    last = [flaw for flaw in stream.framing_errors if flaw.position == stream.events - 1]
    return len(last) > 1 and last[0].kind == "unterminated" and last[1].excerpt != last[0].excerpt


def _recording_stopped(call: Call) -> bool:
    return call.ending == "interrupted" or "response-body" in call.gaps


@CALL_RULES.rule(
    "error",
    "server",
    fix="Look for a timeout or a crash between the app and the model. The app should treat such a stream as failed.",
)
def stream_never_finished(subject: Subject) -> Iterator[Hit]:
    """A stream stops without the event that ends it.

    The status was 200, so nothing is retried, and an app that only reads deltas takes half an answer for the whole.
    A stream that the app closed or cancelled, or that the recorder did not see to its end, is not counted.
    """
    call, stream = subject.call, subject.call.stream
    if not (stream and call.answered and _is_unfinished(call, stream)):
        return
    cancelled = subject.turn is not None and subject.turn.response.finish == "cancelled"
    if not (cancelled or call.ending == "client-closed" or _recording_stopped(call) or _frames_run_together(stream)):
        chat, last = call.response.shape == "chat", stream.steps[-1]
        ending = f"no finish_reason and no {DONE}" if chat else "no response.completed or other terminal event"
        closed = any(step.type == "response.output_item.done" for step in stream.steps[-2:])
        verdict = "may be truncated" if closed else "is truncated"
        yield Hit(
            f"The stream stops after {last.type}, with {ending}: the answer {verdict}."
            + _HOW_IT_ENDED.get(call.ending, "")
            + crashes_helpers(call, not chat),
            (in_event(call, last), missing_event(call, stream.events, _awaited(call))),
        )


@STREAM_RULES.rule("note", "app", fix="If no user cancelled it, look for a crash or a read timeout in the app.")
def stream_abandoned(call: Call, stream: Stream) -> Iterator[Hit]:
    """The app hung up before the stream's end.

    Users cancel answers, so this is a note. After a long silence it looks like a timeout, and is a warning. Hanging
    up right after the last event is a success.
    """
    if call.ending == "client-closed" and _is_unfinished(call, stream) and not call.value("background"):
        last = stream.steps[-1]
        silence = call.total_ms - last.last_ms if call.total_ms and last.last_ms is not None else 0
        stalled = silence >= _LONG_SILENCE_MS
        yield Hit(
            f"The app closed the stream after {last.type}, before {_awaited(call)}."
            + (f" Nothing had come for {silence / 1000:.0f} s, so it looks like a timeout." if stalled else ""),
            (in_event(call, last), missing_event(call, stream.events, _awaited(call))),
            severity="warning" if stalled else None,
        )


@STREAM_RULES.rule(
    "error",
    "server",
    fix="Pass the stream's bytes on unchanged, and write each event as one data: line followed by a blank line.",
    explains=(
        "stream-text-differs",
        "sequence-broken",
        "text-garbled",
        "closing-event-missing",
        "item-never-announced",
        "part-never-announced",
        "stream-start-missing",
    ),
)
def frame_malformed(call: Call, stream: Stream) -> Iterator[Hit]:
    """A frame of the stream is not JSON, not UTF-8 or not SSE.

    The usual cause is a proxy that treats each network chunk as a whole frame. The torn last frame of a stream that
    was cut off is reported as that.
    """
    torn = next((flaw.position for flaw in stream.framing_errors if flaw.kind == "unterminated"), None)
    torn = None if _frames_run_together(stream) else torn
    hollow = [
        FramingError("not-json", step.position, "(no JSON object)")
        for step in stream.steps
        if step.type == "unreadable"
    ]
    if flaw := next((f for f in (*stream.framing_errors, *hollow) if f.kind in _FLAWS and f.position != torn), None):
        ignored = any(step.type == DONE and step.position <= flaw.position for step in stream.steps)
        harmless = ignored or (flaw.kind == "stray-line" and "{" not in flaw.excerpt)
        yield Hit(
            _FLAWS[flaw.kind] + crashes_helpers(call, flaw.kind != "stray-line" and not ignored),
            (Evidence(call, "event", "data", flaw.excerpt, flaw.position),),
            cause=flaw.kind,
            severity="warning" if harmless else None,
        )


@STREAM_RULES.rule("error", "server", fix="End every frame, also the last, with a blank line.")
def last_frame_unterminated(call: Call, stream: Stream) -> Iterator[Hit]:
    """The terminal event lacks the blank line that ends a frame.

    An SSE client drops such a frame, so it never sees the response end. Files often lose their last blank line, so
    this is reported only where the recording shows that the body ended there.
    """
    if (
        stream.framing_errors
        and stream.framing_errors[-1].kind == "unterminated"
        and call.ending == "complete"
        and call.url
    ):
        last = stream.steps[-1]
        if last.type in TERMINAL and sum(step.type in TERMINAL for step in stream.steps) == 1:
            message = f"No blank line follows {last.type}, so SSE clients drop that event."
            yield Hit(message + crashes_helpers(call), (in_event(call, last),))


@STREAM_RULES.rule(
    "warning",
    "gateway",
    fix="Turn off buffering and compression for text/event-stream. In nginx: proxy_buffering off, gzip off, or the "
    "header X-Accel-Buffering: no.",
)
def stream_buffered(call: Call, stream: Stream) -> Iterator[Hit]:
    """A stream was held back on the way, and arrived at once or in a few bursts.

    The answer is whole, but the user waits for it as if nothing were streamed. It is reported when, after a second or
    more, deltas arrive faster than a model writes them. A silence in which the model reasoned does not count.
    """
    if (call.total_ms or 0) < _NOTICEABLE_MS:
        return
    deltas = sum(passage.deltas for passage in stream.texts)
    if deltas >= _FEW_DELTAS and (found := _held_whole(call, stream, deltas) or _held_in_part(call, stream)):
        encoding = header(call.response_headers, "content-encoding")
        yield Hit(
            f"Something along the way buffers the stream: {found}."
            + (f" It is compressed with {encoding}, a common cause." if encoding else ""),
            (in_event(call, stream.steps[0]), *([in_header(call, "content-encoding", encoding)] if encoding else [])),
        )


def _worked_unseen(call: Call) -> bool:
    usage = call.response.usage
    return bool(usage and usage.reasoning) or any(item.kind in ("reasoning", "hosted") for item in call.response.items)


def _held_whole(call: Call, stream: Stream, deltas: int) -> str | None:
    first, last = stream.steps[0].first_ms, stream.steps[-1].last_ms
    if first is None or last is None:
        first, last = call.headers_ms, call.total_ms
    if first is None or last is None or first < _NOTICEABLE_MS or last - first > deltas * _FASTEST_DELTA_MS:
        return None
    if call.response.shape == "chat" and deltas < _MANY_DELTAS and _worked_unseen(call):
        return None  # Chat sends nothing while the model thinks
    return f"nothing came for {first / 1000:.1f} s, then all {stream.events:,} events within {last - first:.0f} ms"


def _held_in_part(call: Call, stream: Stream) -> str | None:
    texts = [step for step in stream.steps if step.type in ("response.output_text.delta", "delta.content")]
    deltas = sum(step.count for step in texts)
    if deltas < _MANY_DELTAS or not stream.bursts or texts[0].first_ms is None or texts[-1].last_ms is None:
        return None
    first, span = texts[0].first_ms, texts[-1].last_ms - texts[0].first_ms
    if first >= _NOTICEABLE_MS and span <= deltas * _FASTEST_DELTA_MS / 2 and not _worked_unseen(call):
        return f"no text came for {first / 1000:.1f} s, then all {deltas:,} deltas within {span:.0f} ms"
    if deltas >= stream.bursts * _DELTAS_IN_A_BUFFER and span >= stream.bursts * _NOTICEABLE_MS / 4:
        return f"{deltas:,} deltas came in {counted(stream.bursts, 'burst')} over {span / 1000:.1f} s"
    return None


@CALL_RULES.rule("error", "server", fix="Answer with an event stream when stream is true, and only then.")
def stream_setting_ignored(subject: Subject) -> Iterator[Hit]:
    """A request for a stream got one JSON body, or a request for none got a stream.

    An SDK that expects events finds none and ends without an error. One that expects JSON returns a string.
    """
    call = subject.call
    if not (call.generates and call.answered and call.request) or call.socket:
        return
    wanted, content_type = subject.value("stream") is True, header(call.response_headers, "content-type")
    # Some recorders keep the answer that a stream added up to, in place of its events.
    if wanted == (call.stream is not None) or (wanted and "json" not in (content_type or "")):
        return
    yield Hit(
        "The request has stream: true, but the answer is one JSON body and no text/event-stream."
        if wanted
        else "The request does not ask for a stream, but the answer is a text/event-stream and no JSON body.",
        (in_request(call, "stream", str(wanted).lower()), in_header(call, "content-type", content_type)),
        cause=str(wanted),
    )


@ANSWER_RULES.rule("warning", "server", fix="Send Content-Type: application/json.")
def json_mislabelled(subject: Subject) -> Iterator[Hit]:
    """A JSON answer has a `Content-Type` that is not JSON.

    Clients that go by the header, as the Node SDK does, give the app a string in place of an object.
    """
    call = subject.call
    content_type = header(call.response_headers, "content-type") or ""
    if call.stream is None and not call.gaps and content_type.startswith("text/") and not subject.value("stream"):
        yield Hit(
            f"The answer is JSON, but its content-type is {content_type[:60]}, not application/json.",
            (in_header(call, "content-type", content_type),),
        )


@STREAM_RULES.rule("warning", "server", fix="Send Content-Type: text/event-stream.")
def stream_mislabelled(call: Call, stream: Stream) -> Iterator[Hit]:
    """An event stream has another `Content-Type` than `text/event-stream`.

    The Python and Node SDKs read it anyway. Browsers and stricter clients refuse it, and proxies buffer it.
    """
    content_type = header(call.response_headers, "content-type")
    # What has no slash is a test suite's placeholder.
    if content_type and "/" in content_type and "event-stream" not in content_type.lower() and not call.socket:
        yield Hit(
            f"The stream's content-type is {content_type[:60]}, not text/event-stream.",
            (in_header(call, "content-type", content_type),),
        )
