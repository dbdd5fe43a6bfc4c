"""Which calls must be judged together, worked out from the parquet of their keys without loading a call.

The calls of all sides are numbered through from 0, as nodes of a graph. A group is a connected part of it, and is
known by its lowest node.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tapdiff.analysis.batches import LOG_BYTES_PER_CALL, Executor
from tapdiff.analysis.batches.keys import code_version, link_keys
from tapdiff.analysis.conversation.traffic import RECENT_ANSWERS, RETRY_WINDOW
from tapdiff.tap.model import MOST_SIDES
from tapdiff.tap.store.index import CaptureIndex, Table

type Nodes = NDArray[np.int64]
type Edges = tuple[Nodes, Nodes]

_ITEMS_PER_CALL = 500  # references to shared items that take the memory of one call
_EARLIER_TURNS = 3  # rules on the prompt cache look two turns back, and a retry may lie between


class Plan:
    """The conversations of some captures, and what else their calls need."""

    def __init__(self, indexes: Sequence[CaptureIndex], executor: Executor) -> None:
        self.starts = np.cumsum([0, *map(len, indexes)])  # each side's first node, and the end
        count = int(self.starts[-1])
        self.groups: Nodes = np.arange(count)
        self.weights = np.concatenate(list(map(_weights, indexes)))  # a short call weighs about 1
        self.is_first = np.zeros(count, bool)  # it begins a conversation
        self._positions = np.zeros(count, np.int64)  # in time order
        self._has_answer = np.zeros(count, bool)
        self._context: list[Edges] = []  # from a call to one that rules hold it against
        for start, index in zip(self.starts, indexes, strict=False):
            self._add(start, index.columns(link_keys, code_version(), executor.spreader("Indexing")))
            pa.default_memory_pool().release_unused()
        answers = np.flatnonzero(self._has_answer)
        self._answers = answers[np.argsort(self._positions[answers])]

    def _add(self, start: int, table: Table) -> None:
        lists = ["offers", "names", "continues"]
        calls, own = table.drop_columns(lists).to_pandas(use_threads=False), slice(start, start + len(table))
        calls["position"] = _time_order(calls)
        offers, names, continues = (_exploded(table[name]) for name in lists)
        offers = offers[offers.key.isin(names.key) | offers.key.isin(continues.key)]
        links = _best_links(continues, offers, calls.position.to_numpy())
        keyed = pd.concat([names, links, offers[offers.key.isin(names.key) | offers.key.isin(links.key)]])
        calls["is_first"] = calls.generates & ~calls.index.isin(links.node)
        self.is_first[own], self._has_answer[own] = calls.is_first, calls.has_answer
        self._positions[own] = calls.position + start
        turns = calls[calls.generates].assign(node=lambda rows: rows.index).sort_values("position")
        for one, other in (equal_keys(keyed, ["key"]), _retries(turns)):
            self.groups = connected(self.groups, (one + start, other + start))
        for one, other in _context(turns):
            is_outside = self.groups[one + start] != self.groups[other + start]
            self._context.append(((one[is_outside] + start).astype("i4"), (other[is_outside] + start).astype("i4")))

    def nodes(self, keys: Iterable[int]) -> Nodes:
        """Return the node for each `Call.key`. A canary may make two sides of one capture."""
        numbers, sides = np.divmod(np.fromiter(keys, np.int64), MOST_SIDES)
        nodes: Nodes = self.starts[np.minimum(sides, len(self.starts) - 2)] + numbers - 1
        return nodes

    def sides(self, nodes: Nodes) -> Nodes:
        return np.searchsorted(self.starts, nodes, side="right") - 1

    def keys(self, nodes: Nodes) -> Nodes:
        sides = self.sides(nodes)
        keys: Nodes = (nodes - self.starts[sides] + 1) * MOST_SIDES + sides
        return keys

    def numbers(self, nodes: Nodes, side: int) -> list[int]:
        """Return the `Call.number` of the nodes that are on one side."""
        numbers: list[int] = (nodes[self.sides(nodes) == side] - self.starts[side] + 1).tolist()
        return numbers

    def batches(self, groups: Nodes, size: float, nodes: Nodes | None = None, order: Any = None) -> list[Nodes]:
        """Return the nodes in batches of whole groups, of about one weight. `order` has a rank for each node."""
        nodes = np.arange(len(groups)) if nodes is None else nodes
        ranks = groups[nodes] if order is None else pd.Series(order).groupby(groups[nodes]).transform("min")
        nodes = nodes[np.lexsort((groups[nodes], ranks))]
        firsts = np.flatnonzero(np.diff(groups[nodes], prepend=-1))
        batch_numbers = (np.cumsum(self.weights[nodes], dtype=float) - self.weights[nodes])[firsts] // size
        return np.split(nodes, firsts[1:][np.diff(batch_numbers) > 0])

    def context(self, nodes: Nodes) -> Nodes:
        """Return the whole conversations that rules hold some calls against, such as the call just before."""
        is_own = self._marked(nodes)
        return members(self.groups, np.concatenate([other[is_own[one]] for one, other in self._context]))

    def recent_answers(self, nodes: Nodes) -> Nodes:
        """Return the other calls whose answers some calls may quote."""
        ends = np.searchsorted(self._positions[self._answers], self._positions[nodes])
        places = np.unique(ends[:, None] - np.arange(1, RECENT_ANSWERS + 1))
        return np.setdiff1d(self._answers[places[places >= 0]], nodes)

    def _marked(self, nodes: Nodes) -> NDArray[np.bool_]:
        marks = np.zeros(len(self.groups), bool)
        marks[nodes] = True
        return marks


def connected(groups: Nodes, *edges: Edges) -> Nodes:
    """Return the group of each node, once the edges have joined some of them."""
    groups = groups.copy()
    for one, other in edges:
        while (is_apart := groups[one] != groups[other]).any():
            ends = groups[one[is_apart]], groups[other[is_apart]]
            np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
            while not np.array_equal(parents := groups[groups], groups):
                groups = parents
    return groups


def members(groups: Nodes, nodes: Nodes) -> Nodes:
    """Return all the nodes of the groups that some nodes are in."""
    is_chosen = np.zeros(len(groups), bool)
    is_chosen[groups[nodes]] = True
    return np.flatnonzero(is_chosen[groups])


def equal_keys(rows: pd.DataFrame, columns: list[str]) -> Edges:
    """Return an edge from each row's node to that of the first row with the same values."""
    return _edges(rows.node, rows.groupby(columns, sort=False).node.transform("first"))


def _edges(one: "pd.Series[Any]", other: "pd.Series[Any]") -> Edges:
    is_edge = other.notna() & (one != other)
    return one[is_edge].to_numpy(np.int64), other[is_edge].to_numpy(np.int64)


def _weights(index: CaptureIndex) -> NDArray[np.float32]:
    log_bytes = {stem: part.segment_size / (part.calls or 1) for stem, part in index.parts.items()}
    stems = pc.dictionary_encode(index.places["part"]).combine_chunks()
    sizes = np.array([log_bytes[stem] for stem in stems.dictionary.to_pylist()])[stems.indices.to_numpy()]
    weights = 1 + sizes / LOG_BYTES_PER_CALL + index.places["items"].to_numpy() / _ITEMS_PER_CALL
    return np.asarray(weights, np.float32)


def _exploded(lists: Any) -> pd.DataFrame:
    columns = {"node": pc.list_parent_indices(lists), "key": pc.list_flatten(lists)}
    return pd.DataFrame({name: column.to_numpy() for name, column in columns.items()}, copy=False)


def _time_order(calls: pd.DataFrame) -> Nodes:
    """Return each call's place in the order in which `Traffic` links them."""
    is_timed = (calls.source != 0) & (calls.started_at != 0).groupby(calls.source).transform("all")
    positions = np.empty(len(calls), np.int64)
    positions[np.lexsort((calls.started_at * is_timed, calls.source))] = np.argsort(calls.source, kind="stable")
    return positions


def _best_links(continues: pd.DataFrame, offers: pd.DataFrame, positions: Nodes) -> pd.DataFrame:
    """Return for each call the first of its keys that an earlier call offers."""
    earliest = pd.Series(positions[offers.node]).groupby(offers.key.to_numpy()).min()
    return continues[continues.key.map(earliest) < positions[continues.node]].drop_duplicates("node")


def _retries(turns: pd.DataFrame) -> Edges:
    """Return an edge to each failed call from the next calls with its prompt."""
    turns = turns[(turns.prompt != 0) & turns.prompt.isin(turns.prompt[turns.may_be_retried])]
    turns = turns.assign(rank=turns.groupby("prompt").cumcount())
    failures = turns[["node", "rank"]].where(turns.may_be_retried).groupby(turns.prompt).ffill()
    last = failures.groupby(turns.prompt).shift()
    return _edges(turns.node, last.node.where(turns["rank"] - last["rank"] <= RETRY_WINDOW))


def _context(turns: pd.DataFrame) -> Iterator[Edges]:
    yield equal_keys(turns[turns.response != 0], ["response"])
    by_model = turns.groupby("model").node
    for back in range(1, _EARLIER_TURNS + 1):
        yield _edges(turns.node, by_model.shift(back).where(turns.is_first & turns.may_be_cached))
    for back in range(1, _EARLIER_TURNS):
        yield _edges(turns.node, turns.node.shift(back).where(turns.is_first))
