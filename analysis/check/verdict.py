"""The result of `check`, and the parts of it that the other commands share."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Self

from tapdiff.analysis.batches import Input, open_run
from tapdiff.analysis.batches.summary import HitGroups, grouped, total, ungrouped
from tapdiff.analysis.check.coverage import CallCounts, Evidenced
from tapdiff.analysis.check.evaluate import evaluate_calls, is_api_call
from tapdiff.analysis.check.rules.registry import EVIDENCE_RULES, NOTICE_RULES
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hits, gather
from tapdiff.analysis.findings.formatting import counted, joined, listed, sentences
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.outcomes import url_path
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.metrics.measures import Figures
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import SNAPSHOT_HEADER, header
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.registry import adapter, any_api
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.store.gc import no_collections

_MOST_PATHS = 12
_MOST_PATHS_IN_VERDICT = 3
_PLAIN_SEGMENT = re.compile(r"(?:v\d\w{0,6}|[a-z_.-]{0,24})(?::[A-Za-z]{1,24})?")  # such as v1beta or files:upload


@dataclass
class SideSummary:
    """What one capture holds, and what it cannot show. Those of several batches can be merged."""

    requests: int
    with_bodies: int  # calls that show something to judge
    conversations: int
    protocols: Counter[str]
    calls: CallCounts  # to a model API
    main_calls: CallCounts  # the same, less polls and token counts
    without_request: int
    without_history: int
    without_times: int
    other_paths: Counter[str]  # of the requests that the command left out

    @classmethod
    def of(cls, side: Side, others: Sequence[Call] | None = None) -> Self:
        """`others` are the requests that the command left out: by default, all that are no call to a model API."""
        traffic, calls = side.traffic, api_calls(side.traffic)
        return cls(
            requests=len(traffic.calls),
            with_bodies=sum(map(_has_body, calls)),
            conversations=sum(turn.parent is None for turn in traffic.turns),
            protocols=Counter(call.protocol for call in calls if call.protocol),
            calls=CallCounts.judged(side, calls),
            main_calls=CallCounts.judged(side, [call for call in calls if not _is_incidental(call, traffic)]),
            without_request=sum("request-body" in call.gaps for call in calls),
            without_history=sum(not turn.past_known and turn.call.request is not None for turn in traffic.turns),
            without_times=sum(_lacks_times(call, side) for call in calls if call.stream),
            other_paths=Counter(map(_plain_path, other_requests(traffic) if others is None else others)),
        )

    def require_calls(self, side: Side) -> None:
        """Refuse a capture with nothing to check, since it must not pass."""
        name, calls = side.capture.name, self.calls.calls
        if not calls:
            held = f"{counted(self.requests, 'request')}, but no" if self.requests else "no"
            raise TapdiffError(f"{name} holds {held} calls to {any_api()}")
        if not self.with_bodies:
            raise TapdiffError(f"{name} holds {counted(calls, 'call')}, but none of their bodies was recorded")

    def too_few_judged(self, side: Side, options: Options) -> Hits:
        return EVIDENCE_RULES.evaluate(Evidenced.judged(side, self.main_calls, options.thresholds.min_judged))

    def not_checked(self, side: Side) -> Iterator[Message]:
        """Yield a sentence for each thing that the capture cannot show."""
        where = side.where
        for reason, hits in self.calls.lacking().items():
            yield Message("The answers of {}{}: {}.", counted(total(hits), "call"), where, reason.value)
        if count := self.without_request:
            template = "The requests of {}{}: their request bodies were not recorded."
            yield Message(template, counted(count, "call"), where)
        if count := self.without_history:
            template = "The history of {}{}: part of it is stored on the server, and is not in the capture."
            yield Message(template, counted(count, "turn"), where)
        if count := self.without_times:
            yield Message(
                "Buffering of {}{}: the capture does not say when each event arrived.", counted(count, "stream"), where
            )
        if self.other_paths:
            paths = [Message("{} ({:,})", path, count) for path, count in _commonest_paths(self.other_paths)]
            requests = counted(self.other_paths.total(), "other request")
            yield Message("{}{}: {}.", requests, where, listed(paths, most=_MOST_PATHS))


def _lacks_times(call: Call, side: Side) -> bool:
    """A snapshot never has times, and as BEFORE it needs none."""
    if side.label == "before" and header(call.response_headers, SNAPSHOT_HEADER) is not None:
        return False
    return call.first_token_ms is None and call.headers_ms is None


@dataclass
class _CheckSummary:
    side: SideSummary
    hits: HitGroups
    figures: Figures


@no_collections()
def check(capture: Input, options: Options) -> Result:
    run = open_run([capture], [""])
    (side,), summary = run.sides, run.summarize(partial(_check_batch, options))
    summary.side.require_calls(side)
    result = Result(
        "check",
        run.sides,
        options,
        sentences(_scope(summary.side), left_out(summary.side.other_paths, Message("checked"))),
        gather([*ungrouped(summary.hits), *notice_hits(side), *summary.side.too_few_judged(side, options)]),
        summary.figures.measures(),
        not_checked=list(summary.side.not_checked(side)),
    )
    return run.finish(result)


def _check_batch(options: Options, sides: Sequence[Side]) -> _CheckSummary:
    (side,) = sides
    figures = Figures.of([list(side.traffic.billed())], options.prices)
    return _CheckSummary(SideSummary.of(side), grouped(evaluate_calls(side.traffic)), figures)


def notice_hits(side: Side) -> Hits:
    """Return the hits on what a side's capture lacks."""
    return NOTICE_RULES.evaluate(side.capture.notices)


def api_calls(traffic: Traffic) -> list[Call]:
    return list(filter(is_api_call, traffic.calls))


def other_requests(traffic: Traffic) -> list[Call]:
    return list(filterfalse(is_api_call, traffic.calls))


def left_out(paths: Counter[str], verb: Message) -> Message:
    """Return the verdict's sentence on the requests that were not `verb`. It is empty if there are none."""
    if not paths:
        return Message()
    parts = [Message("{:,} to {}", count, path) for path, count in _commonest_paths(paths)]
    return Message("Other requests were not {}: {}.", verb, listed(parts, most=_MOST_PATHS_IN_VERDICT))


def _has_body(call: Call) -> bool:
    return "request-body" not in call.gaps or "response-body" not in call.gaps or (call.status or 0) >= 400


def _is_incidental(call: Call, traffic: Traffic) -> bool:
    """Polls and token counts can outnumber the answers many times, and would hide their loss."""
    turn = traffic.turn_of.get(call)
    return call.operation == "count" or (turn is not None and not call.generates and call is not turn.final)


def _plain_path(call: Call) -> str:
    """Return the path, with a star for each segment that may be an id or a secret."""
    return "/".join(part if _PLAIN_SEGMENT.fullmatch(part) else "*" for part in address(call.url).path.split("/"))


def _commonest_paths(paths: Counter[str]) -> list[tuple[Message, int]]:
    return [(url_path(path, "*"), count) for path, count in _commonest(paths)]


def _commonest(counts: Counter[str]) -> list[tuple[str, int]]:
    """Unlike `most_common`, its order does not depend on the order of counting."""
    return sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))


def _scope(summary: SideSummary) -> Message:
    checked = Message("Checked {}", counted(summary.calls.calls, "call"))
    if summary.conversations:
        checked = Message("{} in {}", checked, counted(summary.conversations, "conversation"))
    counts = [(count, Name(adapter(protocol).title)) for protocol, count in _commonest(summary.protocols)]
    protocols = [Message("{:,} on {}" if len(counts) > 1 else "on {1}", *one) for one in counts]
    return Message("{}.", joined(", ", [checked, listed(protocols)]))
