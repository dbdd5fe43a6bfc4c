"""Grades for the signatures of reasoning, which a provider must get back unaltered.

A translation may put one anywhere: in a field of its own, behind a tool call's id, or inside `encrypted_content`. So a
signature is not sought in known places. It is recognised, wherever it is, by its last characters.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from tapdiff.analysis.diff import Change, ChangeKind, Reason, Topic
from tapdiff.analysis.diff.item_fields import encrypted_digests
from tapdiff.analysis.diff.segments import segments_of
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.gateway.grading.graded import Aspect, Direction, Grade, Graded, Treatment, graded
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.tap.model import EncryptedDigest, Item
from tapdiff.tap.protocols.base import Feature

_BASE64 = re.compile(r"[\w+/-]{16,}", re.ASCII)
_END = 6  # characters; a digest keeps 12, of which padding and the JSON around a signature may take half
_STANDARD = str.maketrans("-_", "+/")


class Signatures:
    """The signatures that the upstream gave in a recording, and those that it got back."""

    def __init__(self, proxied_calls: Sequence[ProxiedCall]) -> None:
        self._upstream = [proxied.upstream for proxied in proxied_calls]

    @cached_property
    def _given(self) -> dict[str, EncryptedDigest]:
        digests = _digests(item for call in self._upstream for item in call.response.items)
        return {end: digest for digest in digests for end in _ends(digest)}

    @cached_property
    def _returned(self) -> set[EncryptedDigest]:
        return _digests(item for call in self._upstream for item in call.request_or_empty.items)

    def in_request(self, direction: Direction, entries: list[Graded]) -> list[Graded]:
        """Return the entries with each carrier as translated, or as an error if its signature was not turned back."""
        client, upstream, protocols = direction
        takes_them = protocols.target.has(Feature.REASONING_ITEMS) or protocols.target.has(Feature.SIGNED_PARTS)
        if not (protocols.differ and takes_them and client.request and upstream.request and self._given):
            return entries
        forwarded = _digests(upstream.request.items)
        carriers = {
            end: item for item in reversed(client.request.items) for end in _carried(item) if end in self._given
        }
        entries = _as_translated(entries, set(carriers))
        lost = [item for end, item in carriers.items() if self._given[end] not in forwarded]  # the latest first
        if not lost:
            return entries
        # Providers check the signatures of the tool loop in progress, and use earlier ones where they have them.
        since_user = _since_user(client.request.items)
        location = segments_of(lost[0])[0].location._replace(value=Message("a signature"))
        remark = Message("The provider needs it back unchanged.")
        grade = Grade("error" if lost[0] in since_user else "warning", remark)
        change = Change(Topic.ITEM, ChangeKind.REMOVED, location, None, name="signature", keys=("signature",))
        return [*entries, graded(Aspect.INPUT, change, grade, protocols, field="signature")]

    def in_response(self, direction: Direction, entries: list[Graded]) -> list[Graded]:
        """Return the entries with each carrier as translated, and a warning where a tool call's signature has none."""
        upstream, client, protocols = direction
        given = _digests(upstream.response.items)
        if not (protocols.differ and given):
            return entries
        carried = {end for item in client.response.items for end in _carried(item)}
        entries = _as_translated(entries, carried & {end for digest in given for end in _ends(digest)})
        # Responses can go on without its encrypted reasoning. Other providers refuse the tool's result.
        if upstream.response.finish != "tool_calls" or protocols.source.has(Feature.ITEM_IDS):
            return entries
        remark = Message("The provider needs its signature back with the tool's result.")
        return [
            replace(entry, severity="warning", remark=remark)
            if entry.severity == "note" and entry.treatment is Treatment.DROPPED and _lost(entry) - self._returned
            else entry
            for entry in entries
        ]


def _as_translated(entries: list[Graded], crossed: set[str]) -> list[Graded]:
    """Return the entries with no severity for those whose values hold one of the signatures that crossed."""
    return [
        replace(entry, treatment=Treatment.TRANSLATED, severity=None, remark=Message("it carries a signature"))
        if crossed and entry.severity and not crossed.isdisjoint(_in_entry(entry))
        else entry
        for entry in entries
    ]


def _in_entry(entry: Graded) -> Iterator[str]:
    for location in entry.locations:
        if entry.change and entry.change.keys:
            yield from _ends(location.value) if entry.change.keys[0] not in ("name", "arguments") else ()
        # Reasoning that is added was unpacked from a carrier. Reasoning that is dropped may still lose its text.
        elif location.item and location.item.kind == "reasoning" and entry.reason is not Reason.DUPLICATED:
            yield from _carried(location.item) if entry.treatment is Treatment.ADDED or not location.value else ()


def _lost(entry: Graded) -> set[EncryptedDigest]:
    source = entry.locations[0]
    is_signature = isinstance(source.value, EncryptedDigest) or (entry.change and not entry.change.keys)
    return _digests([source.item]) if source.item and is_signature else set()


def _since_user(items: Sequence[Item]) -> Sequence[Item]:
    return items[max((n for n, item in enumerate(items) if item.role == "user"), default=0) :]


def _digests(items: Iterable[Item]) -> set[EncryptedDigest]:
    return {digest for item in items if item.encrypted_digest for digest in encrypted_digests(item) if digest.size}


@lru_cache(maxsize=1 << 16)
def _carried(item: Item) -> frozenset[str]:
    """Return the end of each value in an item that may be a signature."""
    values = (item.call_id, item.id, item.extra, item.beside, *encrypted_digests(item))
    return frozenset([end for value in values if value for end in _ends(value)])


def _ends(value: object) -> list[str]:
    found = [value.tail.rstrip('="}] ')] if isinstance(value, EncryptedDigest) else _BASE64.findall(str(value))
    return [run[-_END:].translate(_STANDARD) for run in found if run]
