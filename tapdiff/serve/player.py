"""Turns each HTTP request into its response. It does no I/O, and serves one thread at a time."""

import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from tapdiff.analysis.findings.formatting import quoted_difference
from tapdiff.replay.rewriting import LossReport
from tapdiff.serve import faults
from tapdiff.serve.faults import InjectedFault
from tapdiff.serve.prompt import CanonicalPrompt, prompt_of, recorded_prompt
from tapdiff.serve.recording_index import PromptMatch, RecordedTurn, RecordingIndex, Tolerance, is_playable
from tapdiff.serve.served_response import (
    NO_RETRY,
    QUICK_RETRY,
    REQUEST_ID_HEADER,
    RefusedError,
    ServedAs,
    ServedResponse,
    error_response,
    json_response,
    no_recorded_answer,
    refusal,
    stream_response,
)
from tapdiff.serve.storage import Storage, new_serial
from tapdiff.serve.verbatim import VerbatimIndex
from tapdiff.tap.exchange import MATCH_HEADER, SERVED_HEADER, Exchange, header
from tapdiff.tap.model import ApiError, Call, Request
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Route
from tapdiff.tap.protocols.openai.writing import WRITTEN_AS_ZERO
from tapdiff.tap.protocols.read import test_of
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import address, route
from tapdiff.tap.protocols.write import fits, restore_request, write_answer, write_stream
from tapdiff.tap.redact.restoring import Restorer
from tapdiff.tap.retries import retry_after

_log = logging.getLogger(__name__)


class Player:
    """With `forwards`, a request that it has no answer for is not refused: the caller sends it upstream."""

    def __init__(
        self,
        index: RecordingIndex,
        injected: Sequence[InjectedFault] = (),
        verbatim: VerbatimIndex | None = None,
        patterns: Sequence[re.Pattern[str]] = (),
        *,
        forwards: bool = False,
    ) -> None:
        self.index = index
        self.faults = injected
        self.patterns = patterns
        self.storage = Storage(index)
        self.losses = LossReport()
        self.calls = 0  # model calls, retries among them
        self.served_calls = Counter[ServedAs]()
        self.served_others = Counter[ServedAs]()
        self._restorer = Restorer(patterns, index.traffic.prompt_texts())
        self._verbatim = verbatim or VerbatimIndex()
        self._forwards = forwards
        self._recording_of = {turn.final.id: recording for turn, recording in index.recordings.items()}

    def respond(self, method: str, url: str, body: bytes, headers: Sequence[tuple[str, str]] = ()) -> ServedResponse:
        """Match the request as a capture would hold it, which is redacted."""
        routed = route(method, url)
        protocol = adapter(routed.protocol) if routed.protocol and routed.operation == "create" else None
        self.calls += protocol is not None
        sent = Exchange(id="", order=0, method=method, url=url, request_headers=list(headers), request_body=body)
        clean = self._restorer.redact(sent)
        # The capture may lack a password that only its other calls gave away, or be older than a pattern.
        as_recorded = self._restorer.with_recorded_marks(clean.request_body)
        forms = [(clean.url, as_recorded), (clean.url, clean.request_body), (url, body)]
        requests = (
            replace(sent, url=form[0], request_body=form[1], secret_digests=clean.secret_digests)
            for form in dict.fromkeys(forms)
        )
        responses = (self._dispatch(routed, protocol, request) for request in requests)
        if (response := next(responses)).kind == "unmatched":
            response = next((other for other in responses if other.kind != "unmatched"), response)
        if self._forwards and response.kind in ("unmatched", "refused"):
            response.kind = "forwarded"
        response.chunks = self._restorer.restore(response.chunks, body)
        response.call = self.calls if protocol else None
        (self.served_calls if protocol else self.served_others)[response.kind] += 1
        response.headers[REQUEST_ID_HEADER] = f"req_{secrets.token_hex(16)}"
        return response

    @property
    def unmatched(self) -> int:
        """Return how many requests were refused because the capture has no answer for them."""
        return self.served_calls["unmatched"] + self.served_others["unmatched"]

    def unplayed(self) -> list[Call]:
        """Return the recorded calls whose answer was never served whole."""
        calls = [turn.call for turn, recording in self.index.recordings.items() if not recording.plays]
        return [call for call in calls if call.id not in self._verbatim.played]

    def _dispatch(self, routed: Route, protocol: Adapter | None, request: Exchange) -> ServedResponse:
        try:
            return self._model_call(protocol, request) if protocol else self._other(routed, request)
        except RefusedError as refused:
            return refused.response

    def _other(self, routed: Route, sent: Exchange) -> ServedResponse:
        method, url, path = sent.method, sent.url, address(sent.url).path
        stored = self.storage.respond(routed, method, url, wire.mapping(wire.parse(sent.request_body)))
        if response := stored or self._verbatim.respond(
            method, url, sent.request_body, test_of(sent), sent.secret_digests
        ):
            return response
        if method == "GET" and path.endswith("/models") and not self._forwards:
            names = dict.fromkeys(filter(None, (turn.call.model for turn in self.index.recordings)))
            models = [{"id": name, "object": "model", "created": 0, "owned_by": "tapdiff"} for name in names]
            return json_response({"object": "list", "data": models})
        return no_recorded_answer(404, f"No identical {method} {path} was recorded.")

    def _model_call(self, protocol: Adapter, sent: Exchange) -> ServedResponse:
        url, test = sent.url, test_of(sent)
        if self._inject(missing_route := f"{protocol.name}-404", self.calls):
            error = ApiError("", f"Invalid URL (POST {address(url).path})")
            return _injected(missing_route, error_response(404, error))
        if protocol.writer() is None and (
            response := self._verbatim.respond("POST", url, sent.request_body, test, sent.secret_digests)
        ):
            if recording := self._recording_of.get(response.source or ""):
                self.index.mark_played(recording)
            response.kind = "exact"
            return response
        if not (body := wire.mapping(wire.parse(sent.request_body))):
            return refusal(400, "The request's body is not a JSON object.", "invalid_json")
        if (operation := protocol.operation_of(body)) != "create":
            return self._other(Route(protocol.name, operation), sent)
        request = restore_request(protocol.read_request(body, url), body, protocol.name)
        prompt = prompt_of(self.storage.context(request), request, protocol.name)
        if not self.index.recordings:
            return no_recorded_answer(400, "No call was recorded yet.")
        match = self.index.find(prompt, stream=bool(request.value("stream")), test=test, secrets=sent.secret_digests)
        if match.score.mismatch:
            return _unmatched(prompt, match)
        call, differences = match.recording.turn.call, match.score.differences
        _log.debug("Call %d matches recorded call #%d.", self.calls, call.number)
        if not has_same_form(call, protocol, request):
            if protocol.writer() is None:
                reason = f"Call #{call.number} matches, but tapdiff cannot translate its answer to {protocol.title}."
                return no_recorded_answer(400, reason)
            if self.index.tolerance is Tolerance.UP_TO_DATE:
                return no_recorded_answer(400, f"Call #{call.number} matches, but its answer is in another form.")
        response = self._play(match.recording, protocol, request, body)
        kind: ServedAs = "near" if differences else "exact"
        if response.kind == "other":
            response.kind = kind
        remark = (
            f"answered from recorded call #{call.number}, though {' and '.join(differences)}" if differences else ""
        )
        response.remark = "; ".join(filter(None, [remark, response.remark]))
        response.headers |= {SERVED_HEADER: str(call.number), MATCH_HEADER: kind}
        return response

    def _play(self, recording: RecordedTurn, protocol: Adapter, request: Request, sent: wire.Object) -> ServedResponse:
        """Return the recording's next attempt. It counts as played once its last one has gone out whole."""
        if protocol.writer() is None:
            self.index.mark_played(recording)
            return self._verbatim.play(recording.turn.final.id) or _not_recorded(recording.turn.final)
        play = (recording, recording.plays)
        if self._inject("429", play):
            error = ApiError("", "Rate limit reached (injected by tapdiff serve).", "rate_limit_exceeded", "requests")
            return _injected("429", error_response(429, error, {"retry-after": "1"} | QUICK_RETRY))
        call = recording.next_call(protocol.name)
        is_last = call is recording.turn.final
        fault = None
        if is_last and recording.turn.succeeded and is_playable(call):
            possible = ("incomplete", *(faults.STREAM_KINDS if request.value("stream") else ()))
            fault = next((kind for kind in possible if self._inject(kind, play)), None)
        if is_last and fault in (None, "repeated-events"):
            self.index.mark_played(recording)
        if not is_playable(call):
            return _not_recorded(call)
        response = self._answer(call, protocol, request, sent, fault) if call.answered else _failure(call, request)
        response.source = call.id
        return _injected(fault, response) if fault else response

    def _answer(
        self, call: Call, protocol: Adapter, request: Request, sent: wire.Object, fault: str | None
    ) -> ServedResponse:
        if not fits(call.response, protocol.name):
            reason = f"The answer of call #{call.number} holds only items that {protocol.title} does not have."
            return no_recorded_answer(502, reason)
        answer = faults.incomplete(call.response) if fault == "incomplete" else call.response
        serial = new_serial()
        body, losses = write_answer(answer, request, protocol.name, serial=serial, created=int(time.time()))
        # No app misses a count of 0, or the ending of a stream that is truncated again below.
        self.losses.add(call.number, [loss for loss in losses if answer.finish and loss.reason != WRITTEN_AS_ZERO])
        is_truncated = call.response.finish is None and outcome(call) is not Outcome.COMPLETE
        if is_truncated and not request.value("stream"):
            return refusal(502, f"The recorded answer of call #{call.number} was truncated.")
        self.storage.store(protocol, request, sent, body)
        if request.value("stream"):
            events = write_stream(body, request, protocol.name)
            if is_truncated or fault in ("cut-stream", "dropped-connection"):
                events = faults.truncated(events, share=1 if is_truncated else 0.5)
            response = stream_response(faults.repeated(events) if fault == "repeated-events" else events)
            response.dropped = fault == "dropped-connection" or (is_truncated and call.ending == "upstream-closed")
        elif "error" in body and "failed" not in protocol.wire_finishes:  # it can only report a failure by status
            response = json_response({"error": body["error"]}, 500, NO_RETRY)
        else:
            response = json_response(body)
        wanted, recorded = wire.integer(request.value("n")) or 1, len(answer.finishes) or 1
        if wanted > recorded:
            response.remark = f"it asks for {wanted} choices, and #{call.number} has {recorded}"
        return response

    def _inject(self, kind: str, occasion: Hashable) -> bool:
        return any(fault.inject(self.calls, occasion) for fault in self.faults if fault.kind == kind)


def has_same_form(call: Call, protocol: Adapter, request: Request) -> bool:
    """Return whether a recorded call's response could go to a request as it is: same protocol, and same streaming."""
    return call.protocol == protocol.name and bool(call.value("stream")) == bool(request.value("stream"))


def _not_recorded(call: Call) -> ServedResponse:
    return no_recorded_answer(502, f"It matches call #{call.number}, whose answer was not recorded.")


def _unmatched(live: CanonicalPrompt, nearest: PromptMatch) -> ServedResponse:
    turn = nearest.recording.turn
    ours, theirs = quoted_difference(live.last_user_item.text, recorded_prompt(turn).last_user_item.text)
    quotes = f"In both, the user's last message is {ours}." if ours == theirs else f"Recorded: {theirs}. Sent: {ours}."
    return no_recorded_answer(
        400, f"The nearest recorded call is #{turn.call.number}, but {nearest.score.mismatch}. {quotes}"
    )


def _failure(call: Call, request: Request) -> ServedResponse:
    """Return a recorded error, with headers that make the SDK retry it only if it did so then."""
    error, status = call.response.error, call.status or 0
    if error and status < 400:  # a retry would use up the next recording
        return error_response(500 if call.stream or request.value("stream") else 200, error, NO_RETRY)
    status = status if status < 600 else 500
    headers = dict(QUICK_RETRY)
    if (wait := retry_after(call.response_headers, call.started_at or time.time())) is not None:
        headers["retry-after"] = f"{wait:.0f}"
    if (advice := header(call.response_headers, "x-should-retry")) in ("true", "false"):
        headers["x-should-retry"] = advice
    return error_response(status, error or ApiError("", call.response.excerpt or f"HTTP {status}"), headers)


def _injected(kind: str, response: ServedResponse) -> ServedResponse:
    response.remark = f"injected {kind}"
    return response
