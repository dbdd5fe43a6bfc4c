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

KEPT_HITS = 10  # calls with one kind of hit; more than a report names
_KEPT_VARIANTS = 50  # different differences of one kind: the first few, and the commonest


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
        groups[HitKind(rule, hit.cause, rule.severity_of(hit), hit.accepted)].append(hit)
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
    """Return the hits on the first calls that differ in each way, as compare/acceptance.py tells them apart."""
    # Each entry that accepts a hit must still have one, or it would be reported as unused.
    if len(hits) <= KEPT_HITS or (hits[0].accepted and not all(hit.differences for hit in hits)):
        return hits
    by_call: dict[Hashable, list[Hit]] = defaultdict(list)
    for hit in in_order(hits):
        by_call[tuple([call.key for call in hit.subjects])].append(hit)
    variants: dict[Hashable, list[list[Hit]]] = defaultdict(list)
    for own in by_call.values():
        variants[_variant(own)].append(own)
    unstated, losses = variants.pop((), []), []
    groups = list(variants.values())
    if len(groups) > _KEPT_VARIANTS and not hits[0].accepted:
        groups[KEPT_HITS:] = sorted(groups[KEPT_HITS:], key=lambda group: -sum(map(total, group)))
        for own in (own for group in groups[_KEPT_VARIANTS:] for own in group):
            if all(one.is_loss for hit in own for one in hit.differences):  # these are one finding in any case
                losses.append(own)
            else:
                unstated.append([replace(hit, differences=()) for hit in own])
        del groups[_KEPT_VARIANTS:]
    return in_order(hit for group in (*groups, unstated, losses) for hit in _first_of(group))


def _variant(hits: list[Hit]) -> Hashable:
    if not all(hit.differences for hit in hits):
        return ()
    differences = [one for hit in hits for one in hit.differences]
    if hits[0].accepted:
        return frozenset([(one.field, one.diff, one.follows, one.question) for one in differences])
    return frozenset([(one.field, one.diff) for one in differences])


def _first_of(by_call: list[list[Hit]]) -> list[Hit]:
    by_call = sorted(by_call, key=lambda own: _position(own[0]))
    kept, dropped = ([hit for own in part for hit in own] for part in (by_call[:KEPT_HITS], by_call[KEPT_HITS:]))
    if not dropped:
        return kept
    calls = [call for hit in dropped for call in hit.subjects]
    newly = Omitted(
        len(dropped),
        array("q", [call.key for call in calls]),
        frozenset([call.test for call in calls if call.test]),
        frozenset([call.call_site for call in calls if call.call_site]),
    )
    omitted = _joined([*(hit.omitted for hit in (kept[-1], *dropped) if hit.omitted), newly])
    return [*kept[:-1], replace(kept[-1], omitted=omitted)]


def _joined(parts: Sequence[Omitted]) -> Omitted:
    return Omitted(
        sum(part.hits for part in parts),
        sum((part.calls for part in parts), array("q")),
        frozenset[str]().union(*(part.tests for part in parts)),
        frozenset[str]().union(*(part.call_sites for part in parts)),
    )
