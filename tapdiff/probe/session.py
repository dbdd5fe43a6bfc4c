"""The probes' requests on one protocol, and their results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, LiteralString, NamedTuple
from urllib.parse import quote

from tapdiff.analysis.check.error_signatures import BAD_REQUEST_STATUSES
from tapdiff.analysis.findings.evidence import of_answer_text
from tapdiff.analysis.findings.finding import Evidence, Severity
from tapdiff.analysis.findings.message import NOTHING, Message
from tapdiff.analysis.findings.outcomes import describe
from tapdiff.analysis.findings.terms import title_of
from tapdiff.probe.prompts import QUESTION, CodeWord
from tapdiff.probe.request_builders import RequestBuilder, user
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.write import restore, write_request
from tapdiff.tap.retries import is_retried_status

CRASHED = 500  # the one status that neither refuses a request nor says that the server is busy
_LEAST_BRIEFING_TOKENS = 40  # the briefing has about 100 words, so any tokenizer counts more
_STILL_WRITING_SHARE = 0.75  # a token in the last quarter of the timeout shows a slow model, not a stalled server

type Support = Literal["works", "rejected", "silently ignored", "faulty", "inconclusive", "skipped"]


@dataclass(frozen=True)
class ProbeResult:
    """What one probe found on one protocol."""

    support: Support
    detail: Message = NOTHING  # a few words for the matrix
    proof: Message = NOTHING  # for a fault, the sentence that says how it is known
    evidence: tuple[Evidence, ...] = ()
    severity: Severity | None = None  # only where the usual grading would be wrong
    arrived: bool | None = None  # whether the input tokens show that it reached the model; None if they cannot say
    calls: tuple[Call, ...] = ()  # filled in once the probe has run

    @property
    def works(self) -> bool:
        return self.support == "works"


class ProbeRequest(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    base_path: str | None = None  # in place of the base URL's own


class ProbeResponse(NamedTuple):
    call: Call
    exchange: Exchange

    @property
    def text(self) -> str:
        return self.call.response.output_text

    @property
    def input_tokens(self) -> int | None:
        """Return the input tokens, with the cached ones where a server has plainly left those out."""
        usage = self.call.response.usage
        if usage is None or usage.input is None:
            return None
        return usage.input + usage.cached if usage.cached and usage.cached > usage.input else usage.input

    @property
    def tool_calls(self) -> list[Item]:
        return self.call.response.items_of("tool_call")

    @property
    def hit_limit(self) -> bool:
        return self.call.response.finish == "length"

    @property
    def is_bad_request(self) -> bool:
        return self.call.status in BAD_REQUEST_STATUSES

    def tokens_beyond(self, baseline: "ProbeResponse") -> int | None:
        """Return how many more input tokens this call had. None where either has no count."""
        return self.input_tokens - baseline.input_tokens if baseline.input_tokens and self.input_tokens else None


class UnansweredError(Exception):
    """Ends a probe at a request that got no answer."""

    def __init__(self, result: ProbeResult) -> None:
        self.result = result


@dataclass(eq=False)
class ProbeSession:
    builder: RequestBuilder
    model: str
    max_tokens: int
    transport: Callable[[ProbeRequest], ProbeResponse]
    word: Callable[[str], CodeWord]  # the code word for a purpose, the same on both protocols
    calls: list[Call] = field(default_factory=list)
    excused: set[Call] = field(default_factory=set)  # meant to fail, or judged by their probe alone
    results: dict[str, ProbeResult] = field(default_factory=dict)  # by the probe's name
    is_served: bool = False  # both baselines were answered, so the probes can run
    always_streams: bool = False  # since plain calls fail
    on_chat: ProbeResult | None = None  # the control: what the running probe found on Chat
    counts_tool_results: bool = False  # a tool result raised the input tokens, which it need not behind a prompt cache

    # The two baselines, which the routes probe sends: the question alone, and the question after a briefing.
    bare: ProbeResponse = field(init=False)
    briefed: ProbeResponse = field(init=False)

    @property
    def adapter(self) -> Adapter:
        return adapter(self.builder.protocol)

    @property
    def title(self) -> Message:
        return title_of(self.adapter)

    @property
    def works_on_chat(self) -> bool:
        return self.on_chat is not None and self.on_chat.works

    @property
    def briefing_tokens(self) -> int | None:
        """Return what a briefing adds to the input tokens. None where the counts are missing or ignore the input."""
        added = self.briefed.tokens_beyond(self.bare)
        return added if added is not None and added >= _LEAST_BRIEFING_TOKENS else None

    @property
    def repeats_code_word(self) -> bool:
        """Return whether the model gave a code word that stood right before the question."""
        return self.word("briefed").is_in(self.briefed.text)

    @cached_property
    def stored(self) -> ProbeResponse:
        """Return the one response that the probes ask the server to store."""
        return self.attempt(self.briefing_for("stored"), store=True)

    def briefing_for(self, purpose: str) -> wire.Object:
        return user(f"{self.word(purpose).briefing}\n\n{QUESTION}")

    def attempt(
        self,
        *items: wire.Object,
        instructions: str | None = None,
        limit: int | None = None,
        base_path: str | None = None,
        **fields: Any,
    ) -> ProbeResponse:
        """Send a request, and return whatever comes back."""
        body = {"model": self.model, **self.builder.conversation(list(items), instructions)}
        body |= {self.builder.limit_field: limit or self.max_tokens, **fields}
        body |= self.builder.streamed if self.always_streams else {}
        return self._send(ProbeRequest("POST", self.adapter.endpoint, wire.to_json(body).encode(), base_path))

    def ask(self, *items: wire.Object, **fields: Any) -> ProbeResponse:
        """Send a request, and end the probe unless a model answers."""
        return self.require(self.attempt(*items, **fields))

    def require(self, response: ProbeResponse) -> ProbeResponse:
        """Return the response if a model answered, and else end the probe."""
        call = response.call
        # A stream that ends cleanly without its last event is left to the rules of `check`.
        is_broken = call.response.finish is None and call.ending != "complete"
        if call.answered and call.response.finish != "failed" and not call.gaps and not is_broken:
            return response
        if is_refusal(call):
            raise UnansweredError(refused(self.excuse(response).call))
        raise UnansweredError(unanswered(call))

    def excuse(self, response: ProbeResponse) -> ProbeResponse:
        """Keep the rules of `check` from judging this call."""
        self.excused.add(response.call)
        return response

    def send_to_stored(self, method: str, response_id: str) -> ProbeResponse:
        """Read or delete a stored response. Many servers can do neither, which is no fault."""
        segment = quote(response_id, safe="=").replace(".", "%2E")  # the server chose it, and ".." must stay an id
        return self.excuse(self._send(ProbeRequest(method, f"{self.adapter.endpoint}/{segment}")))

    def as_history(self, response: ProbeResponse) -> list[wire.Object]:
        """Return the response's output as an app sends it back: as it came, or rebuilt from its stream."""
        if response.call.stream is None:
            output = self.builder.output_of(wire.mapping(wire.parse(response.exchange.response_body)))
        else:
            request, name = Request(items=restore(*response).response.items), self.adapter.name
            output = write_request(request, name, name).body[self.adapter.paths.history]
        return self.builder.as_history(output)

    def _send(self, request: ProbeRequest) -> ProbeResponse:
        response = self.transport(request)
        self.calls.append(response.call)
        return response


def refused(call: Call) -> ProbeResult:
    """Return the result for a valid request that got an error status."""
    if call.status == CRASHED:
        proof = Message("A valid request got status 500, which the SDKs retry and monitoring counts as an outage.")
        return ProbeResult("faulty", Message("status 500"), proof, (of_answer_text(call),), "error")
    proof = Message("The server answered with status {}.", call.status)
    return ProbeResult("rejected", Message("status {}", call.status), proof, (of_answer_text(call),))


def inconclusive(why: LiteralString, *values: object, arrived: bool | None = None) -> ProbeResult:
    return ProbeResult("inconclusive", Message(why, *values), arrived=arrived)


def unanswered(call: Call) -> ProbeResult:
    """Return the result for a request that failed for a reason outside it."""
    if was_still_writing(call):
        return inconclusive("the answer needs a higher --timeout")
    return inconclusive("{}", describe(call))


def is_unavailable(call: Call) -> bool:
    """Return whether the call failed for a reason outside the request: the network, the key, the quota or the load."""
    # The SDKs retry a 500 or 501 too, but servers answer so to a request that they cannot handle.
    return call.status in (None, 401, 402) or (is_retried_status(call.status) and call.status not in (CRASHED, 501))


def is_refusal(call: Call) -> bool:
    return (call.status or 0) >= 300 and not is_unavailable(call)


def was_still_writing(call: Call) -> bool:
    """Return whether the probe's own timeout ended a stream while a slow model's tokens were still coming."""
    times = [step.last_ms or 0 for step in call.stream.steps if step.carries_tokens] if call.stream else []
    return call.ending == "timeout" and max(times, default=0) > (call.total_ms or 0) * _STILL_WRITING_SHARE
