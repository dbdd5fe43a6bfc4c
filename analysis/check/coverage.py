"""Whether a run holds enough evidence for a verdict. `check`, `compare` and `gateway` all decide that here."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Self

from tapdiff.analysis.batches.summary import as_one, in_order, total
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.evidence import at_url
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted, sentences
from tapdiff.analysis.findings.message import NOTHING, Message
from tapdiff.analysis.findings.result import Side
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome, silence_ms

# An app that has read enough disconnects right after an event. After a pause this long, it may have timed out.
_LONG_PAUSE_MS = 2_000
SHORTEST_TIMEOUT_MS = 5000  # hardly any app sets less, so an earlier disconnect is more likely a cancellation
_SEVERAL_DISCONNECTS = 3  # one or two are a user who cancelled, however short the run


class Reason(Enum):
    """Why a verdict cannot rest on a call."""

    UNPAIRED = Message("no call on the other side matches")
    NO_REQUEST = Message("a request was not recorded")
    INTERRUPTED = Message("the recorder stopped before the response ended")
    NO_RESPONSE = Message("the response was not recorded")
    NOT_FETCHED = Message("no call fetched the finished background response")
    MAY_HAVE_STALLED = Message("the client disconnected while it was waiting, so the response may have stalled")
    ABANDONED = Message("the client cancelled the response on this side only")
    UNREADABLE = Message("the entry could not be read")


class _Doubts(NamedTuple):
    """What may keep one call from counting. Which of them do depends on the whole run."""

    uncompared: Reason | None
    may_have_stalled: bool
    unfinished: Reason | None
    abandoned: bool


_NO_DOUBTS = _Doubts(None, False, None, False)


@dataclass
class CallCounts:
    """Some calls of one side, by what may keep them from counting. Those of several batches can be merged."""

    calls: int
    doubtful: dict[_Doubts, list[Hit]]

    @classmethod
    def judged(cls, side: Side, calls: Sequence[Call]) -> Self:
        return cls._of(side, calls, {}, {}, ())

    @classmethod
    def compared(
        cls, side: Side, paired: Mapping[Call, Call], unpaired: Sequence[Evidence], abandoned: Collection[Call] = ()
    ) -> Self:
        """`paired` has this side's calls, each with its partner. `unpaired` shows a place in each other call."""
        shown = {evidence.call: evidence for evidence in unpaired}
        uncompared = dict.fromkeys(shown, Reason.UNPAIRED)
        for call, partner in paired.items():
            if _lacks_request(call) or _lacks_request(partner):
                uncompared[call] = Reason.NO_REQUEST
        return cls._of(side, [*paired, *shown], uncompared, shown, abandoned)

    @classmethod
    def _of(
        cls,
        side: Side,
        calls: Sequence[Call],
        uncompared: Mapping[Call, Reason],
        shown: Mapping[Call, Evidence],
        abandoned: Collection[Call],
    ) -> Self:
        doubtful: dict[_Doubts, list[Hit]] = defaultdict(list)
        for call in calls:
            # At a gateway, the other side shows who kept the client waiting.
            stalled = _may_have_stalled(call, side.traffic) and not side.is_of_gateway
            doubts = _Doubts(uncompared.get(call), stalled, _why_unfinished(call, side.traffic), call in abandoned)
            if doubts != _NO_DOUBTS:
                doubtful[doubts].append(Hit(NOTHING, (shown.get(call) or at_url(call),)))
        return cls(len(calls), dict(doubtful))

    def lacking(self, *, unjudged: bool = True) -> dict[Reason, list[Hit]]:
        """Return the calls that do not count, by reason. `unjudged` includes those whose outcome is unknown."""
        disconnects = sum(total(hits) for doubts, hits in self.doubtful.items() if doubts.may_have_stalled)
        found: dict[Reason, list[Hit]] = {reason: [] for reason in Reason}
        for doubts, hits in self.doubtful.items():
            has_stalled = doubts.may_have_stalled and disconnects >= _SEVERAL_DISCONNECTS
            unknown = Reason.MAY_HAVE_STALLED if has_stalled else doubts.unfinished
            if reason := doubts.uncompared or (unjudged and unknown) or (doubts.abandoned and Reason.ABANDONED):
                found[reason] += hits
        return {reason: hits for reason, hits in found.items() if hits}


@dataclass(frozen=True)
class Evidenced:
    """How many of one side's calls a verdict would rest on."""

    side: Side
    calls: int  # with the entries that could not be read
    lacking: dict[Reason, list[Hit]]
    unreadable: int
    least_share: float

    @classmethod
    def judged(cls, side: Side, counts: CallCounts, least_share: float) -> Self:
        """Return the count of the calls whose outcome the capture shows."""
        unreadable = sum(notice.count for notice in side.capture.notices if notice.kind == "unreadable-entry")
        return cls(side, counts.calls + unreadable, counts.lacking(), unreadable, least_share)

    @classmethod
    def compared(cls, side: Side, counts: CallCounts, least_share: float) -> Self:
        """Return the count of the calls that were compared.

        Calls that could not be judged add to those that were not compared. By themselves they are another finding.
        """
        if any(doubts.uncompared for doubts in counts.doubtful):
            return cls.judged(side, counts, least_share)
        return cls(side, counts.calls, counts.lacking(unjudged=False), 0, least_share)

    @property
    def sound(self) -> int:
        return self.calls - sum(map(total, self.lacking.values())) - self.unreadable

    @property
    def is_enough(self) -> bool:
        return not self.calls or self.sound / self.calls >= self.least_share

    def shortfall(self, verb: Message) -> Iterator[Hit]:
        """Yield the hit that makes the run inconclusive, if too few calls could be `verb`, such as "checked"."""
        if self.is_enough:
            return
        reasons = Counter({reason: total(hits) for reason, hits in self.lacking.items()})
        reasons += Counter({Reason.UNREADABLE: self.unreadable})
        summary = Message(
            "The run is inconclusive: {:,} of {}{} could be {}, and at least {:.0%} must be.",
            self.sound,
            counted(self.calls, "call"),
            self.side.where,
            verb,
            self.least_share,
        )
        why = [Message("For {}, {}.", counted(count, "call"), reason.value) for reason, count in reasons.most_common()]
        hits = [hit for hits in self.lacking.values() for hit in hits]
        examples = in_order(self.lacking.get(Reason.UNPAIRED, hits))
        yield as_one(hits, sentences(summary, *why), examples[0].evidence if examples else (), self.side.label)


def _lacks_request(call: Call) -> bool:
    return call.request is None and "request-body" in call.gaps


def _why_unfinished(call: Call, traffic: Traffic) -> Reason | None:
    match outcome(call):
        case Outcome.UNRECORDED:
            return Reason.INTERRUPTED if call.ending == "interrupted" else Reason.NO_RESPONSE
        case Outcome.PENDING if (turn := traffic.turn_of.get(call)) and turn.final is call:
            return Reason.NOT_FETCHED
    return None


def _may_have_stalled(call: Call, traffic: Traffic) -> bool:
    """Return whether the client gave up on a call for good, and too soon for a rule to call that a timeout."""
    if call.ending != "client-closed" or not (turn := traffic.turn_of.get(call)) or turn.final is not call:
        return False
    if not call.answered:
        return outcome(call) is Outcome.STALLED and (call.total_ms or 0) < SHORTEST_TIMEOUT_MS
    has_begun = call.stream is None or any(step.carries_tokens for step in call.stream.steps)
    return outcome(call) is Outcome.CLIENT_CLOSED and (not has_begun or silence_ms(call) >= _LONG_PAUSE_MS)
