"""Two lists of items, as rows of the items that correspond."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.diff.alignment import Alignment, Match, Relation, align, aligned_segments
from tapdiff.analysis.diff.change import Change, ChangeKind, Diff, Reason, Row, Topic
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.analysis.diff.item_fields import (
    ItemContext,
    call_id_location,
    compare_items,
    compare_segments,
    segment_change,
    unmatched,
)
from tapdiff.analysis.diff.segments import Segment
from tapdiff.tap.model import Item

type _SegmentMatch = tuple[Relation, Segment | None, Segment | None, Reason | None]  # a `Match` with no positions


def diff_items(
    source: Sequence[Item],
    target: Sequence[Item],
    equivalence: Equivalence = DEFAULT,
    *,
    tool_names: Mapping[str, str] | None = None,
    in_response: bool = False,
) -> Diff[Item]:
    """Return the rows in the source's order. `tool_names` has the target's name for each tool that was renamed.

    Rows are cached, so their items are equal to the given ones, and not always the same objects.
    """
    context = ItemContext(equivalence, in_response, frozenset((tool_names or {}).items()))
    alignment = align(source, target, equivalence, tool_names or {})
    equal = [_equal_row(source[one], target[another], context) for one, another in alignment.equal]
    if not alignment.matches:
        return Diff(tuple(equal))
    return Diff(tuple(_all_rows(source, target, alignment, equal, context)))


def diff_item(source: Item, target: Item, equivalence: Equivalence = DEFAULT) -> Row[Item]:
    """Return the row for two items that the caller knows to correspond."""
    rows = diff_items([source], [target], equivalence).rows
    found = [change for row in rows for change in (*row.changes, *row.equivalences)]
    return Row.of([source], [target], found, [pair for row in rows for pair in row.pairs])


@capture_cache(maxsize=1 << 16)
def _equal_row(source: Item, target: Item, context: ItemContext) -> Row[Item]:
    segments = zip(
        aligned_segments(source, context.equivalence), aligned_segments(target, context.equivalence), strict=True
    )
    return _row((source,), (target,), tuple([(Relation.EQUAL, *pair, None) for pair in segments]), context)


def _row(
    sources: tuple[Item, ...], targets: tuple[Item, ...], matches: tuple[_SegmentMatch, ...], context: ItemContext
) -> Row[Item]:
    found: list[Change] = []
    pairs = [(one, another) for _, one, another, _ in matches if one and another]
    compared: set[tuple[Item, Item]] = set()
    for relation, one, another, reason in matches:
        if one and another:
            if one == another:
                continue
            found += compare_segments(relation, one, another, context)
            # An attachment that moved to another role's item takes nothing of its own item with it.
            if (one.item, another.item) not in compared and (one.kind, one.role) == (another.kind, another.role):
                compared.add((one.item, another.item))
                found += compare_items(one, another, context)
            elif one.role != another.role and relation is not Relation.RECAST:
                is_of_result = {one.role, another.role} == {"tool", "user"}
                found.append(segment_change(one, another, Same.RESULT_ATTACHMENT if is_of_result else Reason.ROLE))
        elif segment := one or another:
            found += unmatched(segment, ChangeKind.REMOVED if one else ChangeKind.ADDED, reason, context)
    found += _joined_commentary(pairs)
    locations = [(one.location, another.location) for one, another in pairs if one.kind != "empty"]
    return Row.of(sources, targets, found, locations)


_cached_row = capture_cache(maxsize=1 << 14)(_row)  # an agent's history has the same differences in every turn


def _joined_commentary(pairs: list[tuple[Segment, Segment]]) -> list[Change]:
    texts = [(one, another) for one, another in pairs if one.kind == "text"]
    answers = {another for one, another in texts if one.item.phase != "commentary"}
    return [
        segment_change(one, another, Reason.COMMENTARY_JOINED)
        for one, another in texts
        if one.item.phase == "commentary" and another in answers
    ]


def _all_rows(
    source: Sequence[Item], target: Sequence[Item], alignment: Alignment, equal: list[Row[Item]], context: ItemContext
) -> Iterator[Row[Item]]:
    rows: dict[int, Row[Item]] = {one: row for (one, _), row in zip(alignment.equal, equal, strict=True)}
    row_of_target = {another: one for one, another in alignment.equal}  # a row goes by its first source's index
    row_of_source: dict[int, int] = {}
    added: dict[int, Row[Item]] = {}
    for group in _connected(alignment.matches):
        ones = sorted({match.source.position.item for match in group if match.source})
        others = sorted({match.target.position.item for match in group if match.target})
        matches = [
            (m.relation, m.source.segment if m.source else None, m.target.segment if m.target else None, m.reason)
            for m in group
        ]
        row = _cached_row(tuple([source[n] for n in ones]), tuple([target[n] for n in others]), tuple(matches), context)
        if ones:
            rows[ones[0]] = row
            row_of_source |= dict.fromkeys(ones, ones[0])
            row_of_target |= dict.fromkeys(others, ones[0])
        else:
            added[others[0]] = row
    for match in alignment.misplaced:
        assert match.source and match.target
        at = row_of_source.get(match.source.position.item, match.source.position.item)
        change = _misplaced(match.source.segment, match.target.segment, match.reason)
        rows[at] = replace(rows[at], changes=(*rows[at].changes, change))
    # An addition stands before the row of the next item that has a counterpart.
    before: dict[int, list[Row[Item]]] = defaultdict(list)
    following = len(source)
    for index in reversed(range(len(target))) if added else ():
        if index in added:
            before[following].append(added[index])
        following = row_of_target.get(index, following)
    for index in sorted(rows):
        yield from reversed(before.get(index, []))
        yield rows[index]
    yield from reversed(before.get(len(source), []))


def _misplaced(one: Segment, another: Segment, reason: Reason | None) -> Change:
    if reason is Reason.CALL_ID_MISMATCH:
        locations = call_id_location(one), call_id_location(another)
        return Change(Topic.ITEM, ChangeKind.CHANGED, *locations, reason, one.kind, ("call_id",))
    return segment_change(one, another, reason)


def _connected(matches: list[Match]) -> Iterable[list[Match]]:
    """Return the matches in groups, such that all the segments of an item are in one group."""
    parent: dict[int, int] = {}  # a source item by its index, and a target item by the complement of its index

    def root(node: int) -> int:
        while parent.setdefault(node, node) != node:
            parent[node] = node = parent[parent[node]]
        return node

    def nodes(match: Match) -> list[int]:
        sources = [match.source.position.item] if match.source else []
        return [*sources, ~match.target.position.item] if match.target else sources

    for match in matches:
        first, *others = map(root, nodes(match))
        parent |= dict.fromkeys(others, first)
    groups = defaultdict(list)
    for match in matches:
        groups[root(nodes(match)[0])].append(match)
    return groups.values()
