"""Which segments of two lists of items correspond.

Whole items that are equal are aligned first, as the longest common subsequence. That settles nearly all of a long
history at the cost of one cached key for each item. What is left is cut into segments, which are matched by ever
weaker evidence: equal content, one text inside another, the same call id, and last the same place.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel, LCSseq

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.canonical import calls_answered
from tapdiff.analysis.diff.change import Reason
from tapdiff.analysis.diff.equivalence import Equivalence
from tapdiff.analysis.diff.segments import Segment, role_of, segments_of
from tapdiff.tap.model import ATTACHMENTS, Item

_TEXTUAL = ("text", "result", "reasoning")
_NEARBY = 8  # texts on each side of the last container that are searched for a part, to keep the search linear
_SHORTEST_FOREIGN_TEXT = 8  # a shorter text may occur in another role's by chance
_COMPARED_CHARACTERS = 400  # of each text, when choosing the most similar one
_MOST_COMPARISONS = 2_500  # in one gap; beyond that, segments are matched in order
_LEAST_SIMILARITY = 0.6  # for two texts in different places to be one that changed


class Relation(Enum):
    EQUAL = auto()
    REGROUPED = auto()  # one text is a part of the other
    RECAST = auto()  # equal content, in another role or kind
    ALTERED = auto()
    REMOVED = auto()
    ADDED = auto()


class Position(NamedTuple):
    item: int
    segment: int
    offset: int = 0  # of a text inside the one that it was joined to


@dataclass(frozen=True, slots=True, eq=False)
class Placed:
    """A segment in its list."""

    segment: Segment
    position: Position
    gap: int = 0  # the number of equal items before it


class Match(NamedTuple):
    relation: Relation
    source: Placed | None
    target: Placed | None
    reason: Reason | None = None


class Alignment(NamedTuple):
    equal: list[tuple[int, int]]  # the indexes of whole items that are equal
    matches: list[Match]  # for the segments of all other items
    misplaced: list[Match]  # the first of each kind of move that changes the meaning, and results with a wrong id


@dataclass
class _Items:
    """One side, with the segments that are still to be matched."""

    items: Sequence[Item]
    equivalence: Equivalence
    tool_names: Mapping[str, str]  # what to read each tool's name as

    def __post_init__(self) -> None:
        self.calls = {item.call_id: item for item in self.items if item.kind == "tool_call"}
        self.unmatched: dict[Placed, None] = {}

    @cached_property
    def calls_by_order(self) -> dict[Item, Item | None]:
        return calls_answered(self.items, by_name=True)

    def call_of(self, result: Item) -> Item | None:
        """Return the call that a result answers: by its id, or else by its name and order."""
        return self.calls.get(result.call_id) if result.call_id else self.calls_by_order.get(result)

    def item_keys(self) -> list[int]:
        """Return a key for each item. Results with the same content are distinguished by the calls that they answer."""
        keys = [_item_key(item, self.equivalence) for item in self.items]
        for index, item in enumerate(self.items):
            if item.kind == "tool_result" and (call := self.call_of(item)):
                keys[index] = hash((keys[index], _item_key(call, self.equivalence)))
        return keys

    def placed(self, index: int, gap: int = 0) -> list[Placed]:
        segments = aligned_segments(self.items[index], self.equivalence)
        return [Placed(segment, Position(index, n), gap) for n, segment in enumerate(segments)]

    def tool_name(self, segment: Segment) -> str | None:
        name = segment.item.name or segment.item.wire_type or ""
        return self.tool_names.get(name, name) if segment.kind == "call" else None

    def content_key(self, segment: Segment) -> Hashable:
        return self.tool_name(segment), _content_key(segment, self.equivalence)

    def identity(self, segment: Segment) -> Hashable:
        call = self.call_of(segment.item) if segment.kind == "result" else None
        return self.content_key(segment), call and self.content_key(segments_of(call)[0])

    def slot(self, segment: Segment) -> Hashable:
        """Return what two segments must share for one to be the other, altered."""
        wire_type = segment.content if segment.kind == "other" else None
        return segment.kind, segment.role, segment.item.choice, wire_type, self.tool_name(segment)


def aligned_segments(item: Item, equivalence: Equivalence) -> tuple[Segment, ...]:
    """Return an item's segments. An opaque item has only its first."""
    segments = segments_of(item)
    if not equivalence.opaque(item):
        return segments
    return (next((one for one in segments if one.kind != "empty"), segments[0]),)


def _content_key(segment: Segment, equivalence: Equivalence) -> Hashable:
    if equivalence.opaque(segment.item):
        return segment.item.kind, segment.role, segment.item.choice, segment.kind == "other" and segment.content
    # Where a tool's result has no room for an image, a faithful translation hands it over as the user.
    role = "" if segment.kind in ATTACHMENTS else segment.role
    return segment.kind, role, segment.item.choice, equivalence.mask(segment.content)


@capture_cache(maxsize=1 << 16)
def _item_key(item: Item, equivalence: Equivalence) -> int:
    tool = item.kind == "tool_call" and (item.name or item.wire_type)
    is_commentary = item.phase == "commentary"  # it may repeat the answer, which must then be matched first
    return hash((tool, is_commentary, *[_content_key(one, equivalence) for one in aligned_segments(item, equivalence)]))


def align(
    sources: Sequence[Item], targets: Sequence[Item], equivalence: Equivalence, tool_names: Mapping[str, str]
) -> Alignment:
    """Return the alignment. `tool_names` has the target's name for each of the source's tools that was renamed."""
    source, target = _Items(sources, equivalence, tool_names), _Items(targets, equivalence, {})
    equal: list[tuple[int, int]] = []
    for step in LCSseq.opcodes(source.item_keys(), target.item_keys()):
        source_range, target_range = range(step.src_start, step.src_end), range(step.dest_start, step.dest_end)
        if step.tag == "equal":
            equal += zip(source_range, target_range, strict=True)
            continue
        for side, indexes in ((source, source_range), (target, target_range)):
            side.unmatched |= {placed: None for index in indexes for placed in side.placed(index, len(equal))}
    if not (source.unmatched or target.unmatched):
        return Alignment(equal, [], [])
    matches = list(_match_segments(source, target))
    return Alignment(
        equal, matches, [*_moves(source, target, equal, matches), *_wrong_ids(source, target, equal, matches)]
    )


def _match_segments(source: _Items, target: _Items) -> Iterator[Match]:
    if source.unmatched and target.unmatched:
        yield from _by_key(Relation.EQUAL, source, target, lambda side, one: (one.gap, side.identity(one.segment)))
        yield from _by_key(Relation.EQUAL, source, target, lambda side, one: side.identity(one.segment))
        yield from _by_key(Relation.EQUAL, source, target, lambda side, one: side.content_key(one.segment))
        yield from _regrouped(source, target)
        yield from _by_key(Relation.RECAST, source, target, _text_key)
        yield from _by_key(Relation.ALTERED, source, target, _call_key)
        yield from _altered(source, target, same_gap=True)
        yield from _altered(source, target, same_gap=False)
    yield from (Match(Relation.REMOVED, placed, None) for placed in source.unmatched)
    in_source = _content_keys(source) if target.unmatched else set()
    for placed in target.unmatched:
        repeats = not target.equivalence.opaque(placed.segment.item) and target.content_key(placed.segment) in in_source
        yield Match(Relation.ADDED, None, placed, Reason.DUPLICATED if repeats else None)


def _content_keys(side: _Items) -> set[Hashable]:
    return {side.content_key(segment) for item in side.items for segment in segments_of(item)}


def _text_key(side: _Items, placed: Placed) -> Hashable:
    segment = placed.segment
    has_text = segment.content and segment.kind != "call" and not side.equivalence.opaque(segment.item)
    return (segment.content, segment.item.choice) if has_text else None


def _call_key(_: _Items, placed: Placed) -> Hashable:
    segment = placed.segment
    return (segment.kind, segment.item.call_id) if segment.item.call_id else None


def _grouped(side: _Items, key: Callable[[_Items, Placed], Hashable]) -> dict[Hashable, list[Placed]]:
    """Return the unmatched segments by their key, less those whose key is None."""
    groups = defaultdict(list)
    for placed in side.unmatched:
        if (found := key(side, placed)) is not None:
            groups[found].append(placed)
    return groups


def _take(relation: Relation, source: _Items, target: _Items, one: Placed, another: Placed) -> Match:
    source.unmatched.pop(one, None)
    target.unmatched.pop(another, None)
    return Match(relation, one, another)


def _by_key(
    relation: Relation, source: _Items, target: _Items, key: Callable[[_Items, Placed], Hashable]
) -> Iterator[Match]:
    candidates = _grouped(target, key)
    for found, ones in _grouped(source, key).items() if candidates else ():
        for one, another in zip(ones, candidates.get(found, ()), strict=False):
            yield _take(relation, source, target, one, another)


def _altered(source: _Items, target: _Items, *, same_gap: bool) -> Iterator[Match]:
    """Yield the segments of one kind and role that stand for each other."""

    def key(side: _Items, placed: Placed) -> Hashable:
        return placed.gap if same_gap else None, side.slot(placed.segment)

    candidates = _grouped(target, key)
    for found, ones in _grouped(source, key).items() if candidates else ():
        for one, another in _most_similar(ones, candidates.get(found, [])):
            in_dialogue = one.segment.kind in ("text", "result") and one.segment.role != "system"
            if in_dialogue and not same_gap and _similarity(one, another) < _LEAST_SIMILARITY:
                continue
            if one.segment.kind != "text" or source.equivalence.is_rewording(one.segment.item, another.segment.item):
                yield _take(Relation.ALTERED, source, target, one, another)


def _most_similar(ones: list[Placed], others: list[Placed]) -> list[tuple[Placed, Placed]]:
    """Return each of the shorter list with the most similar of the longer that keeps them in order."""
    if len(ones) > len(others):
        return [(one, another) for another, one in _most_similar(others, ones)]
    spare = len(others) - len(ones)
    if not spare or len(ones) * spare > _MOST_COMPARISONS:
        return list(zip(ones, others, strict=False))
    pairs, start = [], 0
    for index, one in enumerate(ones):
        scores = {at: _similarity(one, others[at]) for at in range(start, index + spare + 1)}
        start = max(scores, key=scores.__getitem__) + 1
        pairs.append((one, others[start - 1]))
    return pairs


def _similarity(one: Placed, another: Placed) -> float:
    return Indel.normalized_similarity(*[side.segment.content[:_COMPARED_CHARACTERS] for side in (one, another)])


class _Container(NamedTuple):
    whole: Placed
    parts: dict[Placed, Placed]  # each with its place in the whole
    rest: str  # what is left of the whole without them


def _regrouped(source: _Items, target: _Items) -> Iterator[Match]:
    """Yield the texts that were joined into one, and those that were split into several."""
    for whole, parts, rest in _containers(source, target):
        joined = whole.segment
        if rest and (joined.kind != "text" or (joined.role == "assistant" and len(parts) == 1)):
            continue  # an answer or a result with more in it is another one
        if rest.startswith("[{") and rest.endswith("}]"):
            continue  # the list of parts itself was made into text
        for part, place in parts.items():
            yield _take(_regrouping(part, whole), source, target, part, whole)._replace(target=place)
        if rest:
            repeats = any(segment.content == rest for item in source.items for segment in segments_of(item))
            addition = replace(whole, segment=replace(joined, content=rest))
            yield Match(Relation.ADDED, None, addition, Reason.DUPLICATED if repeats else Reason.EXTENDED)
    for whole, parts, rest in _containers(target, source):
        for part, place in () if rest else parts.items():
            yield _take(_regrouping(whole, part), source, target, whole, part)._replace(source=place)


def _regrouping(one: Placed, another: Placed) -> Relation:
    return Relation.REGROUPED if _same_role(one.segment, another.segment) else Relation.RECAST


def _same_role(one: Segment, another: Segment) -> bool:
    return (one.kind, one.role) == (another.kind, another.role)


def _texts(side: _Items) -> list[Placed]:
    texts = [placed for placed in side.unmatched if placed.segment.kind in _TEXTUAL and placed.segment.content]
    return [placed for placed in texts if not side.equivalence.opaque(placed.segment.item)]


def _containers(inner: _Items, outer: _Items) -> list[_Container]:
    """Return each unmatched text of `outer` that holds unmatched texts of `inner`."""
    mask, wholes = inner.equivalence.mask, _texts(outer)
    rests = [mask(whole.segment.content) for whole in wholes]
    parts: dict[int, dict[Placed, Placed]] = defaultdict(dict)
    cursor = 0
    for part in _texts(inner) if wholes else ():
        text = mask(part.segment.content)
        nearby = range(max(cursor - _NEARBY, 0), min(cursor + _NEARBY, len(wholes)))
        if holders := [n for n in nearby if text in rests[n] and _may_hold(wholes[n].segment, part.segment)]:
            cursor = min(holders, key=lambda n: wholes[n].segment.role != part.segment.role)
            whole, rest = wholes[cursor], rests[cursor]
            # A short text may also occur inside an earlier one, so it is sought first behind the last that was found.
            previous = next(reversed(parts[cursor].values()), whole).position.offset
            offset = rest.find(text, previous) if text in rest[previous:] else rest.find(text)
            rests[cursor] = rest[:offset] + rest[offset + len(text) :]
            parts[cursor][part] = replace(whole, position=whole.position._replace(offset=offset))
    return [_Container(wholes[n], held, rests[n].strip()) for n, held in parts.items()]


def _may_hold(whole: Segment, part: Segment) -> bool:
    is_distinct = _same_role(whole, part) or len(part.content) >= _SHORTEST_FOREIGN_TEXT
    return is_distinct and whole.item.choice == part.item.choice


def _moves(source: _Items, target: _Items, equal: list[tuple[int, int]], matches: list[Match]) -> list[Match]:
    """Return the first segment that comes after one that it must precede, or else the first of each milder move.

    The protocols order the segments of one turn freely, but for its texts.
    """
    if not _any_moved([(match.source, match.target) for match in matches if _keeps_content(match)]):
        return []
    pairs = [(one, another) for _, one, another, _ in matches if one and another and one.segment.kind != "empty"]
    for source_index, target_index in equal:
        pairs += zip(source.placed(source_index), target.placed(target_index), strict=True)
    pairs.sort(key=lambda pair: (pair[1].position, pair[0].position))
    turn_of = _turns(source.items)
    last_turn, last_text, last_in_dialogue = -1, Position(-1, 0), Position(-1, 0)
    last_system: tuple[Placed, Placed] | None = None
    milder: dict[Reason, tuple[Placed, Placed]] = {}
    for one, another in pairs:
        segment, turn = one.segment, turn_of.get(one.position.item)
        if turn is None:
            if one.position < last_in_dialogue or (last_system and one.position < last_system[0].position):
                milder.setdefault(Reason.SYSTEM_MOVED, (one, another))
            else:
                last_system = one, another
            continue
        is_text = segment.kind == "text" and not segment.item.choice
        if turn < last_turn or (is_text and one.position < last_text):
            return [Match(Relation.EQUAL, one, another, Reason.REORDERED)]
        if last_system and one.position < last_system[0].position:
            milder.setdefault(Reason.SYSTEM_HOISTED, last_system)
        if segment.kind == "reasoning" and one.position < last_in_dialogue:
            milder.setdefault(Reason.REASONING_MOVED, (one, another))
        last_turn, last_in_dialogue = turn, max(last_in_dialogue, one.position)
        last_text = one.position if is_text else last_text
    return [Match(Relation.EQUAL, *pair, reason) for reason, pair in milder.items()]


def _keeps_content(match: Match) -> bool:
    is_kept = match.relation in (Relation.EQUAL, Relation.REGROUPED)
    return is_kept and match.source is not None and match.source.segment.kind != "empty"


def _any_moved(matched: list[tuple[Placed | None, Placed | None]]) -> bool:
    pairs = sorted([(one, another) for one, another in matched if one and another], key=lambda pair: pair[0].position)
    left_its_gap = any(one.gap != another.gap for one, another in pairs)
    return left_its_gap or any(earlier[1].position > later[1].position for earlier, later in pairwise(pairs))


def _turns(items: Sequence[Item]) -> dict[int, int]:
    """Return a number for each item but system messages. It grows whenever the user starts or stops speaking."""
    dialogue = [index for index, item in enumerate(items) if not item.is_instruction]
    turns = groupby(dialogue, lambda index: role_of(items[index]) == "user")
    return {index: number for number, (_, indexes) in enumerate(turns) for index in indexes}


def _wrong_ids(source: _Items, target: _Items, equal: list[tuple[int, int]], matches: list[Match]) -> Iterator[Match]:
    """Yield the results that no longer answer their call. A call may get another id, if its result follows suit."""
    pairs = [(one, another) for _, one, another, _ in matches if one and another]
    results = {one.segment.item: (one, another) for one, another in pairs if one.segment.kind == "result"}
    if not results:
        return
    items = [(source.items[one], target.items[another]) for one, another in equal]
    items += [(one.segment.item, another.segment.item) for one, another in pairs]
    new_calls: dict[str | Item | None, list[Item]] = defaultdict(list)  # some servers use one id in every turn
    for before, after in items:
        if before.kind == "tool_call":
            new_calls[before.call_id or before].append(after)
    for result, (one, another) in results.items():
        answered, expected = another.segment, new_calls.get(result.call_id or source.call_of(result))
        if answered.kind != "result" or source.equivalence.opaque(result) or not expected:
            continue
        if answered.item.call_id is None and answered.item.name:
            is_wrong = target.call_of(answered.item) not in expected
        else:
            is_wrong = all(call.call_id != answered.item.call_id for call in expected)
        if is_wrong:
            yield Match(Relation.EQUAL, one, another, Reason.CALL_ID_MISMATCH)
