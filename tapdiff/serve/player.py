"""Requests in, replies out. For one thread at a time."""

import secrets
import time
from collections import Counter
from collections.abc import Hashable, Sequence

from tapdiff.analysis.findings.formatting import quoted_difference
from tapdiff.analysis.metrics.measures import stops_short
from tapdiff.replay.losses import Losses
from tapdiff.serve import faults
from tapdiff.serve.endpoints import answer_from_state
from tapdiff.serve.faults import STREAM_KINDS, Fault
from tapdiff.serve.question import Question, question_of
from tapdiff.serve.recording_index import Match, RecordingIndex, holds_outcome
from tapdiff.serve.replies import (
    NO_RETRY,
    QUICK_RETRY,
    RefusedError,
    Reply,
    Verdict,
    error_reply,
    json_reply,
    stream_reply,
)
from tapdiff.serve.state import State
from tapdiff.serve.verbatim import Verbatim
from tapdiff.tap.exchange import SERVED_HEADER, header
from tapdiff.tap.model import ApiError, Call, Protocol, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.writing import WRITTEN_AS_ZERO
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import address, route
from tapdiff.tap.protocols.write import fits, restore_request, write_answer, write_stream

MATCH_HEADER = "x-tapdiff-match"
_BAD_GATEWAY = 502


class Player:
    def __init__(
        self, library: RecordingIndex, injected: Sequence[Fault] = (), verbatim: Verbatim | None = None
    ) -> None:
        self.library = library
        self.faults = injected
        self.verdicts = Counter[Verdict]()
        self.losses = Losses()
        self.calls = 0  # requests for an answer, retries among them
        self.others_refused = 0
        self._state = State(library)
        self._verbatim = verbatim or Verbatim()

    def respond(self, method: str, url: str, body: bytes) -> Reply:
        earlier = self.calls
        try:
            reply = self._route(method, url, body)
        except RefusedError as refusal:
            reply = refusal.reply
        if self.calls > earlier:
            reply.call = self.calls
            self.verdicts[reply.verdict] += 1
        elif reply.verdict == "refused":
            self.others_refused += 1
        reply.headers["x-request-id"] = f"req_{secrets.token_hex(16)}"
        return reply

    def _route(self, method: str, url: str, raw: bytes) -> Reply:
        routed, path = route(method, url), address(url).path
        body = wire.parse(raw) if raw else {}
        if routed.operation == "create" and routed.protocol:
            self.calls += 1
            if routed.protocol == "responses" and self._strikes("responses-404", self.calls):
                return _injected("responses-404", error_reply(404, ApiError("", f"Invalid URL ({method} {path})")))
            if type(body) is not dict or not body:
                raise RefusedError(400, "The request's body is no JSON object.", "invalid_json")
            return self._create(routed.protocol, body)
        reply = answer_from_state(self._state, routed, method, url, wire.mapping(body))
        reply = reply or self._verbatim.answer(method, url, raw)
        if reply is None and method == "GET" and path.endswith("/models"):
            names = dict.fromkeys(filter(None, (turn.call.model for turn in self.library.recordings)))
            models = [{"id": name, "object": "model", "created": 0, "owned_by": "tapdiff"} for name in names]
            reply = json_reply({"object": "list", "data": models})
        if reply is None:
            raise RefusedError(404, f"tapdiff serve has no recorded answer for {method} {path}.", "no_recorded_answer")
        return reply

    def _create(self, protocol: Protocol, body: wire.Object) -> Reply:
        request = restore_request(adapter(protocol).read_request(body), body, protocol)
        question = question_of(self._state.context(request), request)
        match = self.library.find(question, stream=bool(request.value("stream")))
        if match.nearness.obstacle:
            return self._unmatched(question, match)
        number, differences = match.recording.turn.call.number, match.nearness.differences
        reply = self._play(match, protocol, request, body)
        remarks = [f"answered from #{number}, though {' and '.join(differences)}"] if differences else []
        if reply.verdict != "refused":
            reply.verdict = "near" if differences else "exact"
        reply.remark = "; ".join(filter(None, [*remarks, reply.remark]))
        reply.headers |= {SERVED_HEADER: str(number), MATCH_HEADER: "near" if differences else "exact"}
        return reply

    def _unmatched(self, live: Question, nearest: Match) -> Reply:
        number = nearest.recording.turn.call.number
        ours, theirs = quoted_difference(live.asked, self.library.asked_in(nearest.recording))
        words = f"Both ask {ours}." if ours == theirs else f"It asks {theirs}, and this request {ours}."
        message = (
            f"tapdiff serve has no recorded answer for this request. "
            f"The nearest call is #{number}, but {nearest.nearness.obstacle}. {words}"
        )
        reply = RefusedError(400, message, "no_recorded_answer").reply
        reply.verdict, reply.remark = "unmatched", message.partition(". ")[2]
        return reply

    def _play(self, match: Match, protocol: Protocol, request: Request, sent: wire.Object) -> Reply:
        """A recording counts as played once its last outcome has gone out whole."""
        recording = match.recording
        occasion = (recording, recording.plays)
        if self._strikes("429", occasion):
            error = ApiError("", "Rate limit reached (injected by tapdiff serve).", "rate_limit_exceeded", "requests")
            return _injected("429", error_reply(429, error, {"retry-after": "1"} | QUICK_RETRY))
        call = recording.next_call(protocol)
        is_last = call is recording.turn.final
        fault = None
        if is_last and recording.turn.succeeded and holds_outcome(call):
            possible = ("incomplete", *(STREAM_KINDS if request.value("stream") else ()))
            fault = next((kind for kind in possible if self._strikes(kind, occasion)), None)
        if is_last and fault in (None, "repeated-events"):
            self.library.played(recording)
        reply = _recorded_failure(call, request) or self._answer(call, protocol, request, sent, fault)
        return _injected(fault, reply) if fault else reply

    def _answer(self, call: Call, protocol: Protocol, request: Request, sent: wire.Object, fault: str | None) -> Reply:
        if not fits(call.response, protocol):
            message = f"The recorded answer of call #{call.number} holds only items that Chat does not have."
            return RefusedError(_BAD_GATEWAY, message, "no_recorded_answer").reply
        answer = faults.incomplete(call.response) if fault == "incomplete" else call.response
        body, losses = write_answer(answer, request, protocol, serial=secrets.token_hex(16), created=int(time.time()))
        # No app misses a count of 0, or the ending of a stream that is cut again below.
        self.losses.add(call.number, [loss for loss in losses if answer.finish and loss.reason != WRITTEN_AS_ZERO])
        streams, was_cut = bool(request.value("stream")), stops_short(call)
        if was_cut and not streams:
            return RefusedError(_BAD_GATEWAY, f"The recorded answer of call #{call.number} was cut short.").reply
        if protocol == "responses":
            self._state.keep_response(request, sent.get("input"), body)
        else:
            self._state.keep_completion(request, body)
        if not streams:
            failed = protocol == "chat" and "error" in body
            reply = json_reply({"error": body["error"]}, 500, NO_RETRY) if failed else json_reply(body)
        else:
            events = write_stream(body, request, protocol)
            if was_cut or fault in ("cut-stream", "dropped-connection"):
                events = faults.cut(events, 1 if was_cut else 0.5)
            reply = stream_reply(faults.repeated(events) if fault == "repeated-events" else events)
            reply.dropped = fault == "dropped-connection" or (was_cut and call.ending == "upstream-closed")
        wanted, held = wire.integer(request.value("n")) or 1, len(answer.finishes) or 1
        reply.remark = f"it asks for {wanted} choices, and #{call.number} has {held}" if wanted > held else ""
        return reply

    def _strikes(self, kind: str, occasion: Hashable) -> bool:
        return any(fault.strikes(self.calls, occasion) for fault in self.faults if fault.kind == kind)


def _recorded_failure(call: Call, request: Request) -> Reply | None:
    if not holds_outcome(call):
        message = f"This request is call #{call.number} of the capture, whose answer was not recorded."
        return RefusedError(_BAD_GATEWAY, message, "no_recorded_answer").reply
    if call.answered:
        return None
    error, status = call.response.error, call.status or 0
    if error and status < 400:  # it came with a 200, so the SDK did not try again and use up the next recording
        return error_reply(500 if call.stream or request.value("stream") else 200, error, NO_RETRY)
    status = status if status < 600 else 500
    wait = header(call.response_headers, "retry-after") or ""
    retry = header(call.response_headers, "x-should-retry")
    headers = QUICK_RETRY | ({"retry-after": wait} if wait.isascii() and wait.isdigit() else {})
    headers |= {"x-should-retry": retry} if retry in ("true", "false") else {}
    return error_reply(status, error or ApiError("", call.response.excerpt or f"HTTP {status}"), headers)


def _injected(kind: str, reply: Reply) -> Reply:
    reply.remark = f"injected {kind}"
    return reply
