"""The fate of what the model was given to read. A chain on one side may be replayed history on the other."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.gateway.grading.content import describe, trace_content
from tapdiff.analysis.gateway.grading.id_mapping import Swaps, trace_item_ids, trace_seals
from tapdiff.analysis.gateway.grading.order import trace_order
from tapdiff.analysis.gateway.grading.pieces import Link, Piece, cut, line_up
from tapdiff.analysis.gateway.grading.trace import Location, Route, Trace, general, intact
from tapdiff.tap.model import ATTACHMENTS, Call, Request, Setting


def trace_history(
    route: Route,
    client: Traffic,
    upstream: Traffic,
    upstream_of: Mapping[Call, Call],
    names: Mapping[str, str],
    swaps: Swaps,
) -> Iterator[Trace]:
    mine, theirs = _turn(route.source, client), _turn(route.target, upstream)
    sent, forwarded = _chain(route.source), _chain(route.target)
    sources = _pieces(mine, with_past=bool(sent and not forwarded))
    targets = _pieces(theirs, with_past=bool(forwarded and not sent))
    links = list(line_up(sources, targets, names, back=False))
    yield from trace_order("input", route, sources, targets, links)
    links = _without_captions(links)
    if sent and forwarded:
        yield _chain_kept(mine, theirs, sent, forwarded, upstream_of)
        links = _with_doubled_past(links, mine)
    elif sent:
        links, trace = _chain_replayed(route, mine, sent, links)
        yield trace
    elif forwarded:
        yield Trace(
            "history", forwarded.path, "added", None, Location(forwarded.path), remark="in place of the history"
        )
    # What one side only refers to, and the capture does not show, the other side may spell out.
    if _refers(mine, sent) and not (sent and forwarded):
        spelled_out = any(map(_is_new_dialogue, links))
        links = [link for link in links if link.relation != "new" and not (spelled_out and _is_reference(link.source))]
    if _refers(theirs, forwarded) and not sent:
        links = [link for link in links if link.relation != "lost" or not _may_be_past(link.source, sources)]
    yield from trace_content("input", route, links, names)
    yield from _call_ids(links, theirs)
    yield from trace_seals("input", links, swaps)
    yield from trace_item_ids("input", links, swaps)
    if route.target_protocol == "chat" and (split := _split_turn(targets)) and not _split_turn(sources):
        remark = "parallel tool_calls went upstream in separate assistant messages, but Chat needs them in one"
        target = Location(split.path, split.item.name or "")
        yield Trace("input", split.row, "changed", None, target, "error", describe(split), remark, public=True)


def _turn(call: Call, traffic: Traffic) -> Turn:
    return traffic.turn_of.get(call) or Turn(call, call, call.request.items if call.request else ())


def _chain(call: Call) -> Setting | None:
    request = call.request or Request()
    return request.setting("previous_response_id") or request.setting("conversation")


def _pieces(turn: Turn, *, with_past: bool) -> list[Piece]:
    lead = 1 if turn.sent and turn.sent[0].path == "instructions" else 0
    past = cut(turn.inherited(), inherited=True) if with_past else []
    return [*cut(turn.sent[:lead]), *past, *cut(turn.sent[lead:])]


def _refers(turn: Turn, chain: Setting | None) -> bool:
    return (chain is not None and not turn.past_known) or any(item.kind == "reference" for item in turn.sent)


def _is_new_dialogue(link: Link) -> bool:
    return link.relation == "new" and link.target is not None and link.target.speaker != "system"


def _without_captions(links: list[Link]) -> list[Link]:
    """A tool's image goes to Chat as the user's. The result and that message may then point to each other."""
    moved = [
        (source.item.call_id, target.item)
        for _, source, target in links
        if source and target and source.kind in ATTACHMENTS and (source.speaker, target.speaker) == ("tool", "user")
    ]
    call_ids, carriers = {call_id for call_id, _ in moved}, {item for _, item in moved}

    def is_caption(source: Piece | None, target: Piece) -> bool:
        if target.kind == "result" and target.item.call_id in call_ids:
            return source is None or source.content in target.content
        return source is None and target.kind == "text" and target.item in carriers

    return [
        link
        for link in links
        if not (link.relation in ("new", "altered") and link.target and is_caption(link.source, link.target))
    ]


def _with_doubled_past(links: list[Link], turn: Turn) -> list[Link]:
    """History that is spelled out beside the chain is read twice."""
    if not any(map(_is_new_dialogue, links)):
        return links
    past = {(piece.speaker, piece.content) for piece in cut(turn.inherited())}
    return [
        Link("doubled", None, target)
        if relation == "new" and target and (target.speaker, target.content) in past
        else Link(relation, source, target)
        for relation, source, target in links
    ]


def _is_reference(piece: Piece | None) -> bool:
    return piece is not None and piece.item.kind == "reference"


def _may_be_past(piece: Piece | None, pieces: list[Piece]) -> bool:
    return piece is not None and piece.item is not pieces[-1].item and piece.path != "instructions"


def _chain_kept(mine: Turn, theirs: Turn, sent: Setting, forwarded: Setting, upstream_of: Mapping[Call, Call]) -> Trace:
    """A gateway may give out ids of its own, but must turn them back into the upstream's."""
    spots = Location(sent.path, sent.json), Location(forwarded.path, forwarded.json)
    earlier = mine.parent and upstream_of.get(mine.parent.call)
    expected = earlier.response.id if earlier and sent.name == forwarded.name == "previous_response_id" else None
    keeps_ids = mine.response.id is not None and mine.response.id == theirs.response.id
    if not expected and keeps_ids and sent.name == forwarded.name == "previous_response_id":
        expected = sent.value
    if expected and forwarded.value != expected:
        remark = f"the response that it continues is {expected} upstream"
        return Trace("history", sent.path, "changed", *spots, "error", "", remark, sent.name, public=True)
    return intact("history", sent.path, sent.path) if sent == forwarded else Trace("history", sent.path, "translated")


def _chain_replayed(route: Route, turn: Turn, chain: Setting, links: list[Link]) -> tuple[list[Link], Trace]:
    """The chain's fate, and the links that it does not account for."""
    past = [link for link in links if link.source and link.source.inherited]
    unknown = any(map(_is_new_dialogue, links))
    nothing_to_replay = turn.past_known and not past
    if nothing_to_replay or unknown or any(link.target for link in past):
        return links, Trace("history", chain.path, "translated", remark="replayed as history")
    echo = route.source.response.echo
    remark = "no history took its place, so the model saw this turn alone"
    trace = Trace(
        "history", chain.path, "dropped", Location(chain.path, chain.json), None, "error", "", remark, chain.name
    )
    own = [link for link in links if not (link.source and link.source.inherited)]
    return own, trace._replace(fate="echoed") if echo and echo.setting(chain.name or "") else trace


def _split_turn(pieces: list[Piece]) -> Piece | None:
    """A Chat tool call that follows one in another message, whose result is then not where Chat requires it."""
    for before, piece in pairwise(pieces):
        if before.kind == piece.kind == "call":
            (first, nested, _), (second, _, _) = (one.path.partition(".tool_calls") for one in (before, piece))
            if nested and first != second:
                return piece
    return None


def _call_ids(links: list[Link], forwarded: Turn) -> Iterator[Trace]:
    """A gateway may rename a tool call, if the call's result follows suit."""
    joined = [(link.source, link.target) for link in links if link.source and link.target]
    renamed = {source.item.call_id: target.item.call_id for source, target in joined if source.kind == "call"}
    upstream_ids = {item.call_id for item in forwarded.parent.output} if forwarded.parent else None
    for source, target in joined:
        mine, theirs = source.item.call_id, target.item.call_id
        if source.kind != "result" or target.kind != "result" or mine is None:
            continue
        if mine in renamed:
            right = theirs == renamed[mine]
        else:
            right = theirs in upstream_ids if forwarded.chained and upstream_ids and mine != theirs else True
        if not right:
            spots = _id_spot(source), _id_spot(target)
            subject, remark = f"the call id of {describe(source)}", "it no longer answers its own tool call"
            yield Trace("input", general(spots[0].path), "changed", *spots, "error", subject, remark, public=True)


def _id_spot(piece: Piece) -> Location:
    path = f"{piece.item.path}.{'tool_call_id' if piece.item.role else 'call_id'}"
    return Location(path, piece.item.call_id) if piece.item.call_id else Location(path)
