"""Turns each HTTP request into its response. It does no I/O, and serves one thread at a time."""

import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Hashable, Sequence

from tapdiff.analysis.findings.formatting import quoted_difference
from tapdiff.replay.rewriting import LossReport
from tapdiff.serve import faults
from tapdiff.serve.faults import InjectedFault
from tapdiff.serve.prompt import CanonicalPrompt, prompt_of, recorded_prompt
from tapdiff.serve.recording_index import PromptMatch, RecordedTurn, RecordingIndex, is_playable
from tapdiff.serve.served_response import (
    NO_RETRY,
    QUICK_RETRY,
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
from tapdiff.tap.exchange import SERVED_HEADER, Exchange, header
from tapdiff.tap.model import ApiError, Call, Request
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Route
from tapdiff.tap.protocols.openai.writing import WRITTEN_AS_ZERO
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import address, route
from tapdiff.tap.protocols.write import fits, restore_request, write_answer, write_stream
from tapdiff.tap.redact import redact
from tapdiff.tap.redact.marks import MarkedPlaces
from tapdiff.tap.retries import retry_after

_log = logging.getLogger(__name__)

MATCH_HEADER = "x-tapdiff-match"


class Player:
    def __init__(
        self,
        index: RecordingIndex,
        injected: Sequence[InjectedFault] = (),
        verbatim: VerbatimIndex | None = None,
        patterns: Sequence[re.Pattern[str]] = (),
    ) -> None:
        self.index = index
        self.faults = injected
        self.patterns = patterns
        self.losses = LossReport()
        self.calls = 0  # model calls, retries among them
        self.served_calls = Counter[ServedAs]()
        self.served_others = Counter[ServedAs]()
        self._storage = Storage(index)
        self._redacted = MarkedPlaces(index.traffic.prompt_texts())
        self._verbatim = verbatim or VerbatimIndex()

    def respond(self, method: str, url: str, body: bytes, headers: Sequence[tuple[str, str]] = ()) -> ServedResponse:
        """Match the request as a capture would hold it, which is redacted."""
        routed = route(method, url)
        protocol = adapter(routed.protocol) if routed.protocol and routed.operation == "create" else None
        self.calls += protocol is not None
        sent = Exchange(id="", order=0, method=method, url=url, request_headers=list(headers), request_body=body)
        clean = redact(sent, self.patterns)
        # The capture may lack a password that only its other calls gave away, or be older than a pattern.
        forms = [(clean.url, self._redacted.in_body(clean.request_body)), (clean.url, clean.request_body), (url, body)]
        responses = (self._dispatch(routed, protocol, method, *form) for form in dict.fromkeys(forms))
        if (response := next(responses)).kind == "unmatched":
            response = next((other for other in responses if other.kind != "unmatched"), response)
        response.call = self.calls if protocol else None
        (self.served_calls if protocol else self.served_others)[response.kind] += 1
        response.headers["x-request-id"] = f"req_{secrets.token_hex(16)}"
        return response

    @property
    def unmatched(self) -> int:
        """Return how many requests were refused because the capture has no answer for them."""
        return self.served_calls["unmatched"] + self.served_others["unmatched"]

    def unplayed(self) -> list[Call]:
        """Return the recorded calls whose answer never went out whole."""
        calls = [turn.call for turn, recording in self.index.recordings.items() if not recording.plays]
        return [call for call in calls if call.id not in self._verbatim.played]

    def _dispatch(self, routed: Route, protocol: Adapter | None, method: str, url: str, body: bytes) -> ServedResponse:
        try:
            if protocol:
                return self._model_call(protocol, url, body)
            return self._other(routed, method, url, body)
        except RefusedError as refused:
            return refused.response

    def _other(self, routed: Route, method: str, url: str, raw: bytes) -> ServedResponse:
        path = address(url).path
        stored = self._storage.respond(routed, method, url, wire.mapping(wire.parse(raw)))
        if response := stored or self._verbatim.respond(method, url, raw):
            return response
        if method == "GET" and path.endswith("/models"):
            names = dict.fromkeys(filter(None, (turn.call.model for turn in self.index.recordings)))
            models = [{"id": name, "object": "model", "created": 0, "owned_by": "tapdiff"} for name in names]
            return json_response({"object": "list", "data": models})
        return no_recorded_answer(404, f"The capture has no equal {method} {path}.")

    def _model_call(self, protocol: Adapter, url: str, raw: bytes) -> ServedResponse:
        if self._inject(missing_route := f"{protocol.name}-404", self.calls):
            error = ApiError("", f"Invalid URL (POST {address(url).path})")
            return _injected(missing_route, error_response(404, error))
        if protocol.writer() is None:
            if response := self._verbatim.respond("POST", url, raw):
                response.kind = "exact"
                return response
            return no_recorded_answer(
                400, f"No equal call was recorded, and tapdiff cannot translate to {protocol.title}."
            )
        if not (body := wire.mapping(wire.parse(raw))):
            return refusal(400, "The request's body is no JSON object.", "invalid_json")
        if (operation := protocol.operation_of(body)) != "create":
            return self._other(Route(protocol.name, operation), "POST", url, raw)
        request = restore_request(protocol.read_request(body, url), body, protocol.name)
        prompt = prompt_of(self._storage.context(request), request, protocol.name)
        match = self.index.find(prompt, stream=bool(request.value("stream")))
        if match.score.mismatch:
            return _unmatched(prompt, match)
        number, differences = match.recording.turn.call.number, match.score.differences
        _log.debug("Call %d matches recorded call #%d.", self.calls, number)
        response = self._play(match.recording, protocol, request, body)
        kind: ServedAs = "near" if differences else "exact"
        if response.kind == "other":
            response.kind = kind
        remark = f"answered from #{number}, though {' and '.join(differences)}" if differences else ""
        response.remark = "; ".join(filter(None, [remark, response.remark]))
        response.headers |= {SERVED_HEADER: str(number), MATCH_HEADER: kind}
        return response

    def _play(self, recording: RecordedTurn, protocol: Adapter, request: Request, sent: wire.Object) -> ServedResponse:
        """Return the recording's next attempt. It counts as played once its last one has gone out whole."""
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
            return no_recorded_answer(502, f"It is call #{call.number}, whose answer was not recorded.")
        response = self._answer(call, protocol, request, sent, fault) if call.answered else _failure(call, request)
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
        self._storage.store(protocol, request, sent, body)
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


def _unmatched(live: CanonicalPrompt, nearest: PromptMatch) -> ServedResponse:
    turn = nearest.recording.turn
    ours, theirs = quoted_difference(live.last_user_item.text, recorded_prompt(turn).last_user_item.text)
    quotes = f"Both ask {ours}." if ours == theirs else f"It asks {theirs}, and this request {ours}."
    return no_recorded_answer(400, f"The nearest call is #{turn.call.number}, but {nearest.score.mismatch}. {quotes}")


def _failure(call: Call, request: Request) -> ServedResponse:
    """Return a recorded error, so that the SDK retries it just if it did then."""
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
