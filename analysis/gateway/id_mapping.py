"""Ids and encrypted reasoning, which a client only sends back. A gateway may replace them if it restores them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tapdiff.analysis.diff import Equivalence
from tapdiff.analysis.diff.item_fields import encrypted_digests
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.tap.model import EncryptedDigest, Item

_ENCRYPTED = "encrypted_content"
_FIELDS = ("call_id", "id", _ENCRYPTED)


class IdMapping:
    """Which values the gateway replaced in its responses, and in which fields a later request shows them restored."""

    def __init__(self, proxied_calls: Sequence[ProxiedCall]) -> None:
        self.originals: dict[object, set[object]] = defaultdict(set)  # by what the client got in their place
        self.restored_fields: set[str] = set()
        for field in _FIELDS:
            for proxied in proxied_calls:
                self._note_replacements(proxied, field)
            if self.originals and any(self._restores(proxied, field) for proxied in proxied_calls):
                self.restored_fields.add(field)

    def _note_replacements(self, proxied: ProxiedCall, field: str) -> None:
        client, upstream = (_values(call.response.items, field) for call in (proxied.client, proxied.upstream))
        if len(client) == len(upstream):
            for given, originals in zip(client, upstream, strict=True):
                for replacement in given - originals:
                    self.originals[replacement] |= originals

    def _restores(self, proxied: ProxiedCall, field: str) -> bool:
        sent, forwarded = (
            set().union(*_values(call.request_or_empty.items, field)) for call in (proxied.client, proxied.forwarded)
        )
        return any(self.originals.get(value, set()) & forwarded for value in sent - forwarded)


def _values(items: Iterable[Item], field: str) -> list[set[object]]:
    """Return the values of a field, for each item that has it."""
    if field == _ENCRYPTED:
        return [{*encrypted_digests(item)} for item in items if item.encrypted_digest]
    return [{value} for item in items if (value := getattr(item, field))]


class GatewayEquivalence(Equivalence):
    """Everything must cross exactly, but for the values that the gateway is seen to restore."""

    def __init__(self, mapping: IdMapping, *, in_response: bool) -> None:
        self._mapping, self._in_response = mapping, in_response

    def same_id(self, field: str, source: object, target: object) -> bool:
        if field not in self._mapping.restored_fields or not (source and target):
            return field == "response_id"  # whether that one is restored shows in the chain
        if not (isinstance(source, EncryptedDigest) and isinstance(target, EncryptedDigest)):
            return True
        client, upstream = (target, source) if self._in_response else (source, target)
        if client in self._mapping.originals:
            return self._in_response or upstream in self._mapping.originals[client]
        return has_prefix(client, upstream)


def has_prefix(client: EncryptedDigest, upstream: EncryptedDigest) -> bool:
    """Return whether the client's value is the upstream's with something before it, as LiteLLM adds a route."""
    return client.size > upstream.size and client.tail == upstream.tail
