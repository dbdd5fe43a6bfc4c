"""One client call's way through the gateway."""

from dataclasses import dataclass, field

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.metrics.measures import failed, stops_short
from tapdiff.tap.model import Call


@dataclass(eq=False, slots=True)
class ProxiedCall:
    client: Call
    upstream: Call  # the call whose outcome the client got
    matched_by: str
    attempts: list[Call] = field(default_factory=list)  # other tries at the same question: retries and fall-backs
    rounds: list[Call] = field(default_factory=list)  # earlier rounds of a tool loop that the gateway ran itself

    @property
    def forwarded(self) -> Call:
        """The call that carried the client's request."""
        return self.rounds[0] if self.rounds else self.upstream


def broke(call: Call) -> bool:
    """Whether a call ended in an error or without its end, by no choice of the caller or the recorder."""
    if hung_up(call) or call.ending == "interrupted":
        return False
    if call.operation not in ("create", "retrieve", "compact"):
        return call.status is None or call.status >= 400
    return failed(call) or cut_off(call)


def cut_off(call: Call) -> bool:
    if call.stream is None or not call.answered or "response-body" in call.gaps:
        return False
    if call.response.shape == "chat":
        return stops_short(call)
    return call.response.finish in (None, "pending") and not call.value("background")


def hung_up(call: Call) -> bool:
    """Whether the caller left before the answer was over. Leaving right after the last event is normal."""
    return call.ending == "client-closed" and (call.status or 0) < 400 and call.response.finish in (None, "pending")


def unrecorded(call: Call) -> bool:
    return "response-body" in call.gaps or call.ending == "interrupted"


def finished_by(call: Call, traffic: Traffic) -> Call:
    """The call itself, or the poll that fetched its answer from the background."""
    turn = traffic.turn_of.get(call)
    return turn.final if turn and turn.call is call else call
