"""How much dialogue each turn's context holds, added up along a chain so that none is walked twice."""

from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn


class Extent(NamedTuple):
    items: int = 0
    size: int = 0  # bytes of text
    attachments: int = 0


def extents(traffic: Traffic) -> dict[Turn, Extent]:
    found: dict[Turn, Extent] = {}
    for turn in traffic.turns:
        parent = turn.parent if turn.extends_parent else None
        old = found[parent] if parent else Extent()
        new = list(
            filter(None, map(canonical, dialogue((*parent.output, *turn.new_items) if parent else turn.context())))
        )
        found[turn] = Extent(
            old.items + len(new),
            old.size + sum(len(said.text.encode(errors="replace")) for said in new),
            old.attachments + sum(len(said.attachments) for said in new),
        )
    return found
