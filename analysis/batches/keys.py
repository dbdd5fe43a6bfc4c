"""What may link a call to another, as columns of 64-bit digests. The index keeps them as parquet, by segment.

`Traffic` decides what is linked. These keys only have to put all the calls that it might link into one group.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tapdiff.analysis.check.rules.across_calls import LEAST_CACHED_TOKENS
from tapdiff.analysis.conversation.caches import capture_cache, clear_capture_caches
from tapdiff.analysis.conversation.canonical import by_model, canonical, stable_hash
from tapdiff.tap.model import Call, Item
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.store.derive import code_digest
from tapdiff.tap.store.index import Table

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), list[int]: pa.list_(pa.int64())}
_WHOLE_DIALOGUE, _DIALOGUE, _EXCHANGE, _PROMPT = range(4)  # the kinds of key for an answer


class _Links(NamedTuple):
    """One call's row. A digest of 0 stands for none."""

    source: int
    started_at: float
    generates: bool
    has_answer: bool
    may_be_cached: bool  # its prompt is not known to be too short for that
    may_be_retried: bool
    prompt: int  # which its retries share
    response: int  # its id, if it succeeded
    model: int  # with its source and host
    offers: list[int]  # the keys by which other calls can refer to it
    names: list[int]  # the ids that it refers to
    continues: list[int]  # the keys of the turn that it may continue, best first


def link_keys(calls: list[Call]) -> Table:
    offered: dict[int, Call] = {}
    rows = []
    for call in calls:
        rows.append(_links(call, offered))
        offered |= dict.fromkeys(rows[-1].offers, call)
    clear_capture_caches()
    return as_table(_Links, rows)


def as_table(row_type: Any, rows: Sequence[tuple[Any, ...]]) -> Table:
    """Return the table of some named tuples."""
    columns = enumerate(row_type.__annotations__.items())
    return pa.table({name: pa.array([row[n] for row in rows], _ARROW_TYPES[kind]) for n, (name, kind) in columns})


def key_of(*values: object) -> int:
    """Return a digest of the values, or 0 if the last one is empty."""
    return stable_hash(values) if values[-1] else 0


@cache
def code_version() -> str:
    """Return a digest of the code that reads and judges calls."""
    import tapdiff.analysis
    import tapdiff.tap

    roots = (Path(package.__path__[0]) for package in (tapdiff.tap, tapdiff.analysis))
    return code_digest(source for root in roots for source in sorted(root.rglob("*.py")))


def _links(call: Call, offered: dict[int, Call]) -> _Links:
    response, sent = call.response, call.request.items if call.request else ()
    output = [item for item in response.items if not item.choice]
    previous, conversation = wire.text(call.value("previous_response_id")), call.conversation_id
    names = [previous, conversation, call.resource_id, *(item.id for item in sent if item.kind == "reference")]
    offers = [key_of(name) for name in (response.id, *(item.id for item in output)) if name]
    source, prompt, continues = key_of(call.source), 0, []
    if call.generates:
        items = [item for item in sent if not item.is_instruction]
        digests = list(accumulate(map(_item_hash, items), _extended, initial=source))
        if output or response.finish == "pending":
            offers += _answer_keys(source, digests[-1], items[-1:], output)
        if previous:
            continues = [key_of(previous)]
        elif conversation:
            continues = [key_of("turn of", conversation)]
            offers += continues
        else:
            prompt = hash((digests[-1], 1))
            continues = list(_replayed(call, items, digests, offered))
    ended, usage = outcome(call), response.usage
    has_succeeded = call.answered and response.finish not in ("failed", "cancelled")
    return _Links(
        source,
        call.started_at or 0,
        call.generates,
        has_answer=bool(response.items),
        may_be_cached=not (usage and usage.input) or usage.input >= LEAST_CACHED_TOKENS,
        may_be_retried=ended is not Outcome.COMPLETE or call.ending not in ("complete", "unknown"),
        prompt=prompt,
        response=key_of(call.source, response.id) if has_succeeded and call.generates else 0,
        model=stable_hash((call.source, address(call.url).origin, call.model)),
        offers=offers,
        names=[key_of(name) for name in names if name],
        continues=continues,
    )


def _replayed(call: Call, items: list[Item], digests: list[int], offered: dict[int, Call]) -> Iterator[int]:
    """Yield the keys of each answer in a history, from the last one back to one that is known to be in the capture."""
    end = len(items)
    while end:
        start = end
        while start and by_model(items[start - 1]):
            start -= 1
        if start < end:
            for key in _answer_keys(digests[0], digests[start], items[start - 1 : start], items[start:end]):
                yield key
                earlier = offered.get(key)
                if earlier and earlier.order < call.order and (earlier.started_at or 0) <= (call.started_at or 0):
                    return
        end = max(start - 1, 0)


def _answer_keys(source: int, prompt: int, last_input: Sequence[Item], answer: Sequence[Item]) -> list[int]:
    """Return the keys by which `Traffic` finds an answer in a later request, in its order."""
    comparable = [item for item in answer if canonical(item)]
    if not comparable:
        return [hash((_PROMPT, prompt))]
    *_, dialogue = accumulate(contents := list(map(_item_hash, comparable)), _extended, initial=prompt)
    call_ids = key_of([item.call_id for item in comparable if item.call_id])
    return [
        *([hash((_WHOLE_DIALOGUE, dialogue, call_ids))] if call_ids else []),
        hash((_DIALOGUE, dialogue)),
        hash((_EXCHANGE, source, *map(_item_hash, last_input), *contents, call_ids)),
        hash((_PROMPT, prompt)),
    ]


@capture_cache(maxsize=1 << 16)
def _item_hash(item: Item) -> int:
    return key_of(canonical(item))


def _extended(digest: int, item_hash: int) -> int:
    """Unlike that of a string, the hash of integers is the same in every process."""
    return hash((digest, item_hash)) if item_hash else digest
