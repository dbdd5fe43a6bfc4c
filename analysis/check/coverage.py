"""Whether a run holds enough evidence for a verdict. `check`, `compare` and `gateway` all decide that here."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.evidence import at_url
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.result import Side
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome, silence_ms

# An app that has read enough leaves right after an event. After a pause this long, it may have timed out.
_LONG_PAUSE_MS = 2_000
SHORTEST_TIMEOUT_MS = 5000  # hardly any app sets less, so an earlier hang-up is more likely a cancellation
_SEVERAL_HANG_UPS = 3  # one or two are a user who cancelled, however short the run
_UNREADABLE = "the entry could not be read"


@dataclass(frozen=True)
class Evidenced:
    """How many of one side's calls a verdict would rest on."""

    side: Side
    total: int  # with the entries that could not be read
    lacking: dict[Call, str]  # the calls that it would not rest on, each with the reason
    unreadable: int
    least_share: float

    @classmethod
    def judged(cls, side: Side, calls: Sequence[Call], least_share: float) -> "Evidenced":
        """Return the count of the calls whose outcome the capture shows."""
        unreadable = sum(notice.count for notice in side.capture.notices if notice.kind == "unreadable-entry")
        return cls(side, len(calls) + unreadable, unjudged(side, calls), unreadable, least_share)

    @classmethod
    def compared(
        cls, side: Side, paired: Mapping[Call, Call], unpaired: Sequence[Call], least_share: float
    ) -> "Evidenced":
        """Return the count of the calls that were compared. `paired` has this side's calls, each with its partner.

        Calls that could not be judged add to those that were not compared. By themselves they are another finding.
        """
        lacking = dict.fromkeys(unpaired, "no call on the other side matches")
        for call, partner in paired.items():
            if any("request-body" in one.gaps and one.request is None for one in (call, partner)):
                lacking[call] = "a request was not recorded"
        if not lacking:
            return cls(side, len(paired), {}, 0, least_share)
        judged = cls.judged(side, [*paired, *unpaired], least_share)
        return replace(judged, lacking=judged.lacking | lacking)

    @property
    def sound(self) -> int:
        return self.total - len(self.lacking) - self.unreadable

    @property
    def is_enough(self) -> bool:
        return not self.total or self.sound / self.total >= self.least_share

    def shortfall(self, verb: str) -> Iterator[Hit]:
        """Yield the hit that makes the run inconclusive, if too few calls could be `verb`, such as "judged"."""
        if self.is_enough:
            return
        reasons = Counter(self.lacking.values()) + Counter({_UNREADABLE: self.unreadable})
        why = " ".join(f"For {count:,}, {reason}." for reason, count in reasons.most_common())
        message = (
            f"The run is inconclusive: {self.sound:,} of {counted(self.total, 'call')}{self.side.where} could be "
            f"{verb}, and {self.least_share:.0%} must be. {why}"
        )
        calls = tuple(self.lacking)
        yield Hit(message, tuple(map(at_url, calls[:1])), self.side.label, calls=calls)


def unjudged(side: Side, calls: Sequence[Call]) -> dict[Call, str]:
    """Return the calls of which the capture does not show whether they went well, each with the reason."""
    reasons = {call: reason for call in calls if (reason := _why_unfinished(call, side.traffic))}
    # At a gateway, the other side shows who kept the client waiting.
    left = [] if side.is_of_gateway else [call for call in calls if _may_have_stalled(call, side.traffic)]
    if len(left) >= _SEVERAL_HANG_UPS:
        reasons |= dict.fromkeys(left, "the client left while it was waiting, which may have been a stall")
    return reasons


def _why_unfinished(call: Call, traffic: Traffic) -> str | None:
    match outcome(call):
        case Outcome.UNRECORDED if call.ending == "interrupted":
            return "the recorder stopped before the response ended"
        case Outcome.UNRECORDED:
            return "the response was not recorded"
        case Outcome.PENDING if (turn := traffic.turn_of.get(call)) and turn.final is call:
            return "no call fetched the finished background response"
    return None


def _may_have_stalled(call: Call, traffic: Traffic) -> bool:
    """Return whether the client gave up on a call for good, and too soon for a rule to call that a timeout."""
    if call.ending != "client-closed" or not (turn := traffic.turn_of.get(call)) or turn.final is not call:
        return False
    if not call.answered:
        return outcome(call) is Outcome.STALLED and (call.total_ms or 0) < SHORTEST_TIMEOUT_MS
    has_begun = call.stream is None or any(step.carries_tokens for step in call.stream.steps)
    return outcome(call) is Outcome.CLIENT_CLOSED and (not has_begun or silence_ms(call) >= _LONG_PAUSE_MS)
