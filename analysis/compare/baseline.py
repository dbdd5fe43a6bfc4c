"""What a second run of BEFORE shows to vary by itself. It excuses the same difference in AFTER, and no other.

A change in a request is held against the baseline's changes before any rule sees it (`Variation`). What the models
did, and what that cost, is held against the baseline's hits (`split_noise`).
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

from tapdiff.analysis.compare.text_similarity import without_spaces
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, Topic
from tapdiff.analysis.diff.change import Keys
from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.findings.difference import TOOLS_CALLED
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, Stage, rank
from tapdiff.tap.protocols.fields import field_named

type HitsByPair = dict[Turn | None, Hits]  # by the pair's turn in BEFORE; None for the runs as a whole

# What fills a varying part may be half or twice as long as in the two runs, give or take a long word. A sentence in
# place of a name, or nothing in place of a document, is another difference.
_LENGTH_FACTOR = 2
_LENGTH_SLACK = 16  # characters


class ChangeSite(NamedTuple):
    """A value in a request of BEFORE."""

    turn: Turn
    topic: Topic
    name: str
    keys: Keys
    text: str | None  # masked; None where BEFORE has nothing there


class Variation:
    """The values that the baseline sends in place of those in BEFORE."""

    def __init__(self) -> None:
        self._values: dict[ChangeSite, set[str | None]] = defaultdict(set)

    def add(self, place: ChangeSite, value: str | None) -> None:
        self._values[place].add(value)

    def covers(self, place: ChangeSite, value: str | None, change: Change) -> bool:
        """Return whether the baseline has this very value, or differs from BEFORE in the same parts of it."""
        seen = self._values.get(place, ())
        if value in seen:
            return True
        if place.text is None or value is None or _is_deliberate(change):
            return False
        return any(other is not None and _fits(value, _template(place.text, other)) for other in seen)


def _is_deliberate(change: Change) -> bool:
    """Return whether each value of a setting is another choice, as for a temperature and unlike a seed."""
    field = field_named(change.name) if change.topic is Topic.SETTING and not change.keys else None
    return field is not None and field.effect in ("behaviour", "contract") and field.name != "seed"


class _VaryingText(NamedTuple):
    """A part of a text that varies, with its length in the two runs, and the fixed text after it."""

    lengths: tuple[int, int]
    fixed: str


@capture_cache(maxsize=256)  # a system prompt is the same on many turns
def _template(one: str, another: str) -> list[_VaryingText]:
    """Return what two texts have in common, without white space. The first slot is empty."""
    slots = [_VaryingText((0, 0), "")]
    for is_same, group in groupby(word_diff(one, another), lambda piece: piece[0] == "same"):
        pieces = [(edit, without_spaces(text)) for edit, text in group]
        if is_same:
            slots[-1] = slots[-1]._replace(fixed="".join(text for _, text in pieces))
            continue
        removed, added = (sum(len(text) for edit, text in pieces if edit == kind) for kind in ("removed", "added"))
        (was, now), between = slots[-1]
        # Two passages that differ throughout still share a word here and there. A number is never such chance.
        if len(between) < min(max(was, now), max(removed, added)) and not any(map(str.isdigit, between)):
            slots[-1] = _VaryingText((was + len(between) + removed, now + len(between) + added), "")
        else:
            slots.append(_VaryingText((removed, added), ""))
    return slots


def _fits(text: str, template: list[_VaryingText]) -> bool:
    text, position = without_spaces(text), 0
    for number, (lengths, fixed) in enumerate(template, 1):
        least = max(min(*lengths, 1), min(lengths) // _LENGTH_FACTOR - _LENGTH_SLACK)
        most = max(lengths) * _LENGTH_FACTOR + _LENGTH_SLACK if any(lengths) else 0
        start = len(text) - len(fixed) if number == len(template) else text.find(fixed, position + least)
        if not (position + least <= start <= position + most and text.startswith(fixed, start)):
            return False
        position = start + len(fixed)
    return True


class _Gravity(NamedTuple):
    rank: int
    size: float

    def is_no_worse(self, other: "_Gravity") -> bool:
        return self.rank >= other.rank and self.size <= other.size


def _gravity(rule: Rule, hit: Hit) -> _Gravity:
    return _Gravity(rank(rule, hit), hit.size)


@dataclass
class NoiseCounts:
    """How often AFTER and the baseline have each hit that may move between turns. It can be merged over batches."""

    after: Counter[Hashable]
    baseline: dict[Hashable, Counter[_Gravity]]

    @classmethod
    def of(cls, found: HitsByPair, noise: HitsByPair) -> Self:
        counts = cls(Counter(_identity(*entry) for entry in _movable(found)), {})
        for turn, rule, hit in _movable(noise):
            counts.baseline.setdefault(_identity(turn, rule, hit), Counter())[_gravity(rule, hit)] += 1
        return counts


def split_noise(found: HitsByPair, noise: HitsByPair, counts: NoiseCounts) -> tuple[HitsByPair, Hits]:
    """Return the hits that remain, and those that the baseline has too. `counts` are of the whole run.

    The baseline must have a hit at the same turn. A model may also vary at another turn, as often as it did.
    """

    def is_noise(turn: Turn | None, rule: Rule, hit: Hit) -> bool:
        if rule.stage in (Stage.REQUEST, Stage.CONTEXT) or rule.party == "recording":
            return False  # `Variation` has judged the requests, and thin evidence stays thin
        identity, gravity = _identity(turn, rule, hit), _gravity(rule, hit)
        if (same := counts.baseline.get(identity)) and _may_move(turn, rule) and counts.after[identity] <= same.total():
            return any(map(gravity.is_no_worse, same))
        return turn is not None and any(
            _identity(turn, other_rule, other) == identity and gravity.is_no_worse(_gravity(other_rule, other))
            for other_rule, other in noise.get(turn, ())
        )

    remaining: HitsByPair = {turn: [] for turn in found}
    excused: Hits = []
    for turn, hits in found.items():
        for entry in hits:
            (excused if is_noise(turn, *entry) else remaining[turn]).append(entry)
    return remaining, excused


def _identity(turn: Turn | None, rule: Rule, hit: Hit) -> Hashable:
    """A message says what changed, unless it gives counts. An unpaired call of the app is known by its evidence."""
    # A value that varies by itself may take any value. Which tools are called is no such value.
    if rule.party == "model" and hit.differences and hit.differences[0].field != TOOLS_CALLED:
        return rule.name, hit.differences[0].field
    is_unpaired = turn is None and rule.party_of(hit) == "app"
    values = tuple(evidence.value for evidence in hit.evidence) if is_unpaired else ()
    return rule.name, hit.cause, "" if hit.size else hit.message, values


def _may_move(turn: Turn | None, rule: Rule) -> bool:
    return turn is None or rule.party != "app"


def _movable(found: HitsByPair) -> list[tuple[Turn | None, Rule, Hit]]:
    return [(turn, rule, hit) for turn, hits in found.items() for rule, hit in hits if _may_move(turn, rule)]
