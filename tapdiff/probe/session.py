"""The probes' conversation with one protocol of the endpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.probe.dialects import Dialect, user
from tapdiff.probe.prompts import QUESTION, CodeWord
from tapdiff.probe.verdict import Verdict, said
from tapdiff.tap.model import Call
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS
from tapdiff.tap.protocols.response import carries_tokens

# The server or the way to it was unwell, which says nothing about the request. Many refuse with a 500.
PASSING_STATUSES = (401, 402, 408, 409, 429, 502, 503, 504, 529)
_LEAST_BRIEFING_TOKENS = 40  # it has about 100 words
_STILL_WRITING_SHARE = 0.75


class Ask(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    base_path: str | None = None  # in place of the base URL's own


class Reply(NamedTuple):
    call: Call
    body: bytes

    @property
    def text(self) -> str:
        return self.call.response.output_text

    @property
    def input_tokens(self) -> int | None:
        """With the cached ones, where a server has plainly left those out."""
        usage = self.call.response.usage
        if usage is None or usage.input is None:
            return None
        return usage.input + usage.cached if usage.cached and usage.cached > usage.input else usage.input

    @property
    def cut_off(self) -> bool:
        return self.call.response.finish == "length"


type Send = Callable[[Ask], Reply]


class UnansweredError(Exception):
    """Ends a probe at a request that got no answer."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@dataclass(eq=False)
class Session:
    dialect: Dialect
    model: str
    max_tokens: int
    send: Send
    word: Callable[[str], CodeWord]  # the code word for a purpose, the same on both protocols
    calls: list[Call] = field(default_factory=list)
    excused: set[Call] = field(default_factory=set)  # meant to fail, or judged by their probe alone
    control: Verdict | None = None  # what the running probe found on Chat
    results_counted: bool = False  # a tool's result raised the input tokens, which it need not behind a prompt cache

    # The two controls, which the routes probe sends: the bare question, and the question after a briefing.
    bare: Reply = field(init=False)
    briefed: Reply = field(init=False)

    def attempt(
        self,
        *items: wire.Object,
        instructions: str | None = None,
        limit: int | None = None,
        base_path: str | None = None,
        **fields: Any,
    ) -> Reply:
        body = {"model": self.model, **self.dialect.conversation(list(items), instructions)}
        body |= {self.dialect.limit_field: limit or self.max_tokens, **fields}
        return self._send(Ask("POST", self.dialect.path, wire.to_json(body).encode(), base_path))

    def ask(self, *items: wire.Object, **fields: Any) -> Reply:
        return self.require(self.attempt(*items, **fields))

    def require(self, reply: Reply) -> Reply:
        """Ends the probe unless a model answered."""
        call = reply.call
        if call.answered and call.response.finish != "failed" and not call.gaps and not is_cut(call):
            return reply
        if is_refusal(call):
            self.excused.add(call)
            proof = f"The server answered with status {call.status}."
            raise UnansweredError(Verdict("rejected", trouble(call), proof, (said(call),)))
        raise UnansweredError(Verdict("inconclusive", trouble(call)))

    def excuse(self, reply: Reply) -> Reply:
        self.excused.add(reply.call)
        return reply

    def at_response(self, method: str, response_id: str) -> Reply:
        """Reads or deletes a stored response. Many servers can do neither, which is no fault."""
        segment = quote(response_id, safe="=").replace(".", "%2E")  # the server chose it, and ".." must stay an id
        return self.excuse(self._send(Ask(method, f"/responses/{segment}")))

    def replayed(self, reply: Reply) -> list[wire.Object]:
        return self.dialect.replayed(wire.mapping(wire.parse(reply.body)))

    def briefing_for(self, purpose: str) -> wire.Object:
        return user(f"{self.word(purpose).briefing}\n\n{QUESTION}")

    @cached_property
    def stored(self) -> Reply:
        """The one response that the probes ask the server to keep."""
        return self.attempt(self.briefing_for("stored"), store=True)

    @property
    def briefing_tokens(self) -> int | None:
        """What a briefing adds to the input tokens. None where the counts are missing or do not follow the input."""
        rise = rise_between(self.bare, self.briefed)
        return rise if rise is not None and rise >= _LEAST_BRIEFING_TOKENS else None

    def tokens_of(self, reply: Reply, count: str = "input") -> Evidence:
        usage = reply.call.response.usage
        path = USAGE_PATHS[usage.names if usage else self.dialect.protocol][count]
        value = getattr(usage, count, None)
        return Evidence(reply.call, "response", f"usage.{path}", ABSENT if value is None else str(value), public=True)

    def _send(self, ask: Ask) -> Reply:
        reply = self.send(ask)
        self.calls.append(reply.call)
        return reply


def rise_between(before: Reply, after: Reply) -> int | None:
    return after.input_tokens - before.input_tokens if before.input_tokens and after.input_tokens else None


def is_refusal(call: Call) -> bool:
    return call.status is not None and call.status >= 300 and call.status not in PASSING_STATUSES


def is_cut(call: Call) -> bool:
    return call.response.finish is None and call.ending != "complete"


def was_still_writing(call: Call) -> bool:
    """Whether it was the probe's own timeout that ended a stream, with a slow model's tokens still coming."""
    times = [step.last_ms or 0 for step in call.stream.steps if carries_tokens(step.type)] if call.stream else []
    return call.ending == "timeout" and max(times, default=0) > (call.total_ms or 0) * _STILL_WRITING_SHARE


def trouble(call: Call) -> str:
    """In a few words, why a call has no usable answer."""
    if was_still_writing(call):
        return "the answer needs a higher --timeout"
    if call.status is None or (call.status < 300 and is_cut(call)):
        return {"no-connection": "no connection", "timeout": "timed out"}.get(call.ending, "the connection broke")
    return f"status {call.status}" if call.status >= 300 else f"a {call.status} with no usable answer"
