"""Ids and encrypted reasoning, which a client only hands back. A gateway may swap them if it turns them back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from tapdiff.analysis.findings.finding import ABSENT
from tapdiff.analysis.gateway.grading.pieces import Link
from tapdiff.analysis.gateway.grading.trace import Location, Topic, Trace, general, intact
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.tap.model import EncryptedDigest, Item

type Kind = Literal["call id", "item id", "seal"]

TURNED_BACK = "swapped, and turned back"


class Swaps:
    def __init__(self, proxied_calls: Sequence[ProxiedCall]) -> None:
        self.originals: dict[str | EncryptedDigest, set[str | EncryptedDigest]] = defaultdict(
            set
        )  # by what the client got in their place
        self.turned_back: set[Kind] = set()
        for kind in ("call id", "item id", "seal"):
            for proxied in proxied_calls:
                told, said = (_values(call.response.items, kind) for call in (proxied.client, proxied.upstream))
                for mine, theirs in zip(told, said, strict=True) if len(told) == len(said) else ():
                    for swapped in mine - theirs:
                        self.originals[swapped] |= theirs
            if self.originals and any(self._turns_back(proxied, kind) for proxied in proxied_calls):
                self.turned_back.add(kind)

    def _turns_back(self, proxied: ProxiedCall, kind: Kind) -> bool:
        sent, forwarded = (
            set().union(*_values(call.request.items if call.request else (), kind))
            for call in (proxied.client, proxied.forwarded)
        )
        return any(self.originals.get(value, set()) & forwarded for value in sent - forwarded)


def _values(items: Iterable[Item], kind: Kind) -> list[set[str | EncryptedDigest]]:
    if kind == "seal":
        return [{*_seals(item)} for item in items if item.encrypted_digest]
    if kind == "item id":
        return [{item.id} for item in items if item.id]
    return [{item.call_id} for item in items if item.call_id]


def _seals(item: Item) -> list[EncryptedDigest]:
    return [encrypted_digest for encrypted_digest in (item.encrypted_digest, item.streamed_digest) if encrypted_digest]


def _items(links: list[Link], holds: Callable[[Item], object]) -> Iterable[tuple[Item, Item]]:
    pairs = ((source, target) for _, source, target in links if source and target and holds(source.item))
    found = {a.item: b.item for a, b in pairs if holds(b.item) and not (a.inherited or b.inherited)}
    return found.items()


def trace_item_ids(topic: Topic, links: list[Link], swaps: Swaps) -> Iterator[Trace]:
    """The provider finds a stored item by its id, and ties `encrypted_content` to it. Other ids are only labels."""
    for item, arrived in _items(links, lambda item: item.kind in ("reasoning", "reference") and item.id):
        source, target = Location(f"{item.path}.id", item.id or ""), Location(f"{arrived.path}.id", arrived.id or "")
        if item.id == arrived.id or (topic == "answer" and item.text):  # raw reasoning speaks for itself
            continue
        if "item id" in swaps.turned_back:
            yield Trace(topic, general(source.path), "translated", remark=TURNED_BACK)
        else:
            subject, remark = f"the id of the {item.wire_type} at {item.path}", "the provider knows only its own ids"
            yield Trace(topic, general(source.path), "changed", source, target, "warning", subject, remark, public=True)


def trace_seals(topic: Topic, links: list[Link], swaps: Swaps) -> Iterator[Trace]:
    """The value of each `encrypted_content` that is on both sides."""
    for item, arrived in _items(links, lambda item: item.encrypted_digest):
        before, after = (
            _seals(item)[0],
            next(
                (encrypted_digest for encrypted_digest in _seals(arrived) if encrypted_digest not in _seals(item)), None
            ),
        )
        source, target = f"{item.path}.encrypted_content", f"{arrived.path}.encrypted_content"
        if after is None:
            yield intact(topic, general(source), general(target))
            continue
        subject = f"encrypted_content of the {item.wire_type} at {item.path}"
        trace = Trace(topic, general(source), "changed", _spot(source, before), _spot(target, after), "error", subject)
        mine, theirs = (after, before) if topic == "answer" else (before, after)
        wrapped = mine.size > theirs.size and mine.tail == theirs.tail
        restored = topic == "answer" or theirs in swaps.originals.get(mine, ()) or mine not in swaps.originals
        if not after.size:
            yield trace._replace(fate="dropped", remark="it is missing from output_item.done, where clients take it")
        elif "seal" in swaps.turned_back and restored and (wrapped or mine in swaps.originals):
            yield Trace(topic, trace.field, "translated", remark=TURNED_BACK)
        elif wrapped:
            remark = "the client's is the provider's behind a prefix, which only this gateway can take off"
            yield trace._replace(severity="warning", remark=remark, public=True)
        else:
            yield trace._replace(remark="the provider can decrypt only the value that it gave", public=True)


def _spot(path: str, encrypted_digest: EncryptedDigest) -> Location:
    return Location(
        path,
        f"{encrypted_digest.size:,} characters (sha256:{encrypted_digest.digest})" if encrypted_digest.size else ABSENT,
    )
