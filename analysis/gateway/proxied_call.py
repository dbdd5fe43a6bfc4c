"""One client call with the upstream calls that it caused."""

from dataclasses import dataclass, field

from tapdiff.analysis.check.evaluate import is_api_call
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, failed, outcome


@dataclass(eq=False, slots=True)
class ProxiedCall:
    client: Call
    upstream: Call  # the call whose outcome the client got
    matched_by: str
    attempts: list[Call] = field(default_factory=list)  # other tries at the same request: retries and fall-backs
    rounds: list[Call] = field(default_factory=list)  # earlier rounds of a tool loop that the gateway ran itself

    @property
    def forwarded(self) -> Call:
        """The call that carried the client's request."""
        return self.rounds[0] if self.rounds else self.upstream

    @property
    def unread(self) -> Call | None:
        """The side that is in an API with no adapter, if one is. Only the statuses and times are then compared."""
        return next((call for call in (self.upstream, self.client) if not is_api_call(call)), None)


def caller_left(call: Call) -> bool:
    """Return whether the caller closed the connection before the answer ended. Upstream, the caller is the gateway."""
    return outcome(call) in (Outcome.STALLED, Outcome.CLIENT_CLOSED)


def server_failed(call: Call) -> bool:
    """Return whether a call failed at the end that answers it. Which end failed is what attributes a failure."""
    return failed(call) and not caller_left(call)


def broke_off(call: Call) -> bool:
    """Return whether a call ended without its whole answer, whichever end stopped it."""
    return failed(call) or caller_left(call)


def partly_recorded(call: Call) -> bool:
    """Return whether the recording may lack some of the response, whatever its status."""
    return "response-body" in call.gaps or call.ending == "interrupted"
