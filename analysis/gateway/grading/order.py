"""Which moves change what a history or an answer means. The protocols order one turn's pieces freely."""

from collections.abc import Iterator
from itertools import groupby

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.gateway.grading.content import describe, shown
from tapdiff.analysis.gateway.grading.pieces import Link, Piece
from tapdiff.analysis.gateway.grading.trace import Route, Topic, Trace


def trace_order(
    topic: Topic, route: Route, sources: list[Piece], targets: list[Piece], links: list[Link]
) -> Iterator[Trace]:
    """The first piece that arrives after one that it must precede."""
    if not any(link.relation == "moved" for link in links):
        return
    before, after = ({id(piece): place for place, piece in enumerate(side)} for side in (sources, targets))
    arrived = [(source, target) for _, source, target in links if source and target]
    arrived.sort(key=lambda pair: (after[id(pair[1])], before[id(pair[0])]))
    turns = groupby([piece for piece in sources if piece.speaker != "system"], lambda piece: piece.speaker == "user")
    turn_of = {id(piece): number for number, (_, pieces) in enumerate(turns) for piece in pieces}
    last_turn = last_text = last_sent = -1
    mild = None
    for source, target in arrived:
        place, turn = before[id(source)], turn_of.get(id(source))
        is_text = source.kind == "text" and turn is not None and not source.item.choice
        if turn is not None and (turn < last_turn or (is_text and place < last_text)):
            yield _late(topic, source, target, "error")
            return
        leads = turn is None or (source.kind == "reasoning" and route.target_protocol == "responses")
        if leads and place < last_sent and not source.inherited:
            mild = mild or _late(topic, source, target, "warning")
        if turn is not None:
            last_turn, last_text = turn, place if is_text else last_text
            last_sent = last_sent if source.inherited else max(last_sent, place)
    if mild:
        yield mild


def _late(topic: Topic, source: Piece, target: Piece, severity: Severity) -> Trace:
    remark = "it is out of order, behind something that followed it"
    return Trace(topic, source.row, "changed", shown(source), shown(target), severity, describe(source), remark)
