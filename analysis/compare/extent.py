"""How much dialogue each turn's context holds, added up along a chain so that none is walked twice."""

from typing import NamedTuple

from analysis.gist import dialogue, gist
from analysis.traffic import Traffic
from analysis.turn import Turn


class Extent(NamedTuple):
    items: int = 0
    size: int = 0  # bytes of text
    attachments: int = 0


def extents(traffic: Traffic) -> dict[Turn, Extent]:
    found: dict[Turn, Extent] = {}
    for turn in traffic.turns:
        parent = turn.parent if turn.extends_parent else None
        old = found[parent] if parent else Extent()
        new = list(filter(None, map(gist, dialogue((*parent.output, *turn.news) if parent else turn.context()))))
        found[turn] = Extent(
            old.items + len(new),
            old.size + sum(len(said.text.encode(errors="replace")) for said in new),
            old.attachments + sum(len(said.attachments) for said in new),
        )
    return found
