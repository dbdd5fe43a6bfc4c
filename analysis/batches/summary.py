"""What a batch reports, and how the reports of several batches become one.

A summary is a dataclass of counts, sets, arrays, lists of hits, and dictionaries or dataclasses of those. It holds a
whole call only inside a hit, so that `trimmed` makes it small whatever the batch held.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

from tapdiff.analysis.findings.finding import Evidence, Hit, Hits, Omitted, Rule, Severity
from tapdiff.analysis.findings.message import Message
from tapdiff.tap.model import Call

KEPT_HITS = 10  # of one kind; more than a report names
_KEPT_VARIANTS = 12  # hits of one kind that state different differences; more than become findings of their own


class HitKind(NamedTuple):
    """What hits must share for one to stand for another."""

    rule: Rule
    cause: str
    severity: Severity
    accepted: str


type HitGroups = dict[HitKind, list[Hit]]


def grouped(hits: Iterable[tuple[Rule, Hit]]) -> HitGroups:
    groups: HitGroups = defaultdict(list)
    for rule, hit in hits:
        groups[HitKind(rule, hit.cause, hit.severity or rule.severity, hit.accepted)].append(hit)
    return dict(groups)


def ungrouped(*groups: HitGroups) -> Hits:
    """Return the hits in the order of their calls, which does not depend on the batches."""
    hits = [(kind.rule, hit) for group in groups for kind, members in group.items() for hit in members]
    return sorted(hits, key=lambda entry: _position(entry[1]))


def in_order(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=_position)


def _position(hit: Hit) -> float:
    return subjects[-1].key if (subjects := hit.subjects) else float("inf")


def total(hits: Iterable[Hit]) -> int:
    return sum(hit.count for hit in hits)


def as_one(hits: Sequence[Hit], message: Message, evidence: tuple[Evidence, ...] = (), cause: str = "") -> Hit:
    """Return one hit on all the calls of some hits."""
    calls = tuple(call for hit in in_order(hits) for call in hit.subjects)
    omitted = [hit.omitted for hit in hits if hit.omitted]
    return Hit(message, evidence, cause, calls=calls, omitted=replace(_joined(omitted), hits=0) if omitted else None)


def merge[Value](one: Value, other: Value) -> Value:
    """Return the sum of two summaries, or of two parts of them. It may change the first."""
    first: Any = one
    second: Any = other
    if isinstance(first, dict):
        for key, value in second.items():
            first[key] = merge(first[key], value) if key in first else value
    elif isinstance(first, set | bool):
        first |= second
    elif isinstance(first, Call):
        first = min(first, second, key=lambda call: call.number)
    elif _is_hit_list(first):
        first = _fewer(first + second)
    elif is_dataclass(first):
        for field in fields(first):
            setattr(first, field.name, merge(getattr(first, field.name), getattr(second, field.name)))
    else:
        first += second
    merged: Value = first
    return merged


def trimmed[Value](summary: Value) -> Value:
    """Return the summary with only the first hits of each list, which stand for the others."""
    return with_hits(summary, _fewer)


def with_hits[Value](summary: Value, change: Callable[[list[Hit]], list[Hit]]) -> Value:
    """Apply `change` to each list of hits in a summary, in place."""
    part: Any = summary
    if _is_hit_list(part):
        part[:] = change(part)
    elif isinstance(part, dict):
        for value in part.values():
            with_hits(value, change)
    elif is_dataclass(part):
        for field in fields(part):
            with_hits(getattr(part, field.name), change)
    return summary


def _is_hit_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Hit)


def _fewer(hits: list[Hit]) -> list[Hit]:
    # Each entry that accepts a hit must still have one, or it would be reported as unused.
    if hits[0].accepted and not all(hit.differences for hit in hits):
        return hits
    variants: dict[Hashable, list[Hit]] = defaultdict(list)
    for hit in in_order(hits):
        variants[tuple([(one.field, one.diff) for one in hit.differences])].append(hit)
    groups = list(variants.values())
    if len(groups) > _KEPT_VARIANTS and not hits[0].accepted:
        groups.sort(key=total, reverse=True)
        groups[_KEPT_VARIANTS - 1 :] = [in_order(hit for group in groups[_KEPT_VARIANTS - 1 :] for hit in group)]
    return in_order(hit for group in groups for hit in _first_of(group))


def _first_of(hits: list[Hit]) -> list[Hit]:
    if len(hits) <= KEPT_HITS:
        return hits
    last, dropped = hits[KEPT_HITS - 1], hits[KEPT_HITS:]
    calls = [call for hit in dropped for call in hit.subjects]
    newly = Omitted(
        len(dropped),
        array("q", [call.key for call in calls]),
        frozenset([call.test for call in calls if call.test]),
        frozenset([call.call_site for call in calls if call.call_site]),
    )
    omitted = _joined([*(hit.omitted for hit in (last, *dropped) if hit.omitted), newly])
    return [*hits[: KEPT_HITS - 1], replace(last, omitted=omitted)]


def _joined(parts: Sequence[Omitted]) -> Omitted:
    return Omitted(
        sum(part.hits for part in parts),
        sum((part.calls for part in parts), array("q")),
        frozenset[str]().union(*(part.tests for part in parts)),
        frozenset[str]().union(*(part.call_sites for part in parts)),
    )
