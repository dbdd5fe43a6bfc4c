"""Pairs the turns of captures that do not fit in memory, before any batch is judged.

`TurnPairing` makes every pair. This module chooses which calls it sees together: first those with equal keys in the
index, and then all that are left, with the paired calls that are most like them.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce, update_wrapper
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tapdiff.analysis.batches.indexed import SplitRun
from tapdiff.analysis.batches.keys import as_table, code_version, key_of
from tapdiff.analysis.batches.plan import Edges, Nodes, connected, equal_keys, members
from tapdiff.analysis.batches.summary import merge
from tapdiff.analysis.compare.pairing import PAIR_KEYS, TurnPairing, label_of, last_message_key
from tapdiff.analysis.compare.pairing.conversations import key_settings
from tapdiff.analysis.compare.pairing.nearest import MAX_TEXTS_PER_TERM, terms_of
from tapdiff.analysis.compare.text_similarity import TextMatcher
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.canonical import in_dialogue, stable_hash
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Side
from tapdiff.tap.exchange import REPLAY_HEADER, header
from tapdiff.tap.model import Call
from tapdiff.tap.store.index import Table

_ENOUGH_ALIKE = MAX_TEXTS_PER_TERM + 1  # texts with a term, to show that it is common
_MOST_SEARCHED = 1000  # unpaired conversations whose words are looked up in the whole run
_LEAST_PROGRESS = 0.1  # the share of the remaining turns that a round must pair for another to follow
# What tells apart the calls of a group that is too large to be seen at once, from the strictest to none.
_FINER_KEYS = (("request", "dialogue"), ("opening", "dialogue"), ("opening",), ("dialogue",), ())


class _Keys(NamedTuple):
    """One call's row in the index. A digest of 0 stands for none."""

    id: int
    replay_of: int
    test: int
    label: int
    message: int  # the last one, masked
    opening: int  # the last one, as it is
    request: int  # with the system prompt and the settings


def pairing_keys(volatile: tuple[str, ...], label_names: tuple[str, ...], calls: list[Call]) -> Table:
    mask = Mask(volatile)

    def keys(call: Call) -> _Keys:
        items = call.request.items if call.request else ()
        last = [item for item in (next(filter(in_dialogue, reversed(items)), None),) if item]
        opening = key_of(text_of(last))
        settings = sorted(f"{setting.name} {setting.json}" for setting in key_settings(call))
        return _Keys(
            key_of(call.id),
            key_of(header(call.request_headers, REPLAY_HEADER)),
            key_of(call.test),
            key_of(label_of(call, label_names)),
            key_of(last_message_key(last, mask)),
            opening,
            stable_hash((opening, text_of(item for item in items[:1] if item.is_instruction), settings)),
        )

    return as_table(_Keys, list(map(keys, calls)))


@dataclass
class _Paired:
    """What pairing found in some batches, by `Call.key`."""

    pairs: dict[str, "array[int]"] = field(default_factory=dict)  # by how they matched, one pair after another
    related: "array[int]" = field(default_factory=lambda: array("q"))  # likewise, calls to be judged together
    unpaired: "array[int]" = field(default_factory=lambda: array("q"))


def pair_up(run: SplitRun, options: Options) -> None:
    """Pair each further side of the run with the first, and join the groups of partners."""
    names = (options.pair_by,) if options.pair_by else PAIR_KEYS
    build = update_wrapper(partial(pairing_keys, options.volatile, names), pairing_keys)
    version, spread = f"{code_version()} {options.volatile} {names}", run.executor.spreader("Indexing")

    def keys(side: int) -> pd.DataFrame:
        calls: pd.DataFrame = run.indexes[side].columns(build, version, spread).to_pandas(use_threads=False)
        return calls.assign(node=calls.index + run.plan.starts[side], is_after=side > 0)

    groups = run.groups
    for side in range(1, len(run.sides)):
        pairer = _Pairer(run, options, side, pd.concat([keys(0), keys(side)], ignore_index=True))
        pairer.pair_rest(pairer.pair_equal())
        groups = connected(groups, (np.arange(len(groups)), pairer.groups))
    run.groups = groups
    pa.default_memory_pool().release_unused()


class _Pairer:
    """Pairs the first side with one other."""

    def __init__(self, run: SplitRun, options: Options, side: int, calls: pd.DataFrame) -> None:
        self._run, self._plan, self._options, self._side, self._calls = run, run.plan, options, side, calls
        self._block_size = run.executor.block_size
        self.groups = run.plan.groups  # joined by the pairs so far
        calls["test"] = calls.test.where(_on_both_sides(calls, ["test"]), 0)

    def pair_equal(self) -> Nodes:
        """Pair by labels and equal prompts, and return the turns that are left."""
        calls = self._calls
        is_replay = calls.replay_of != 0
        replays = calls[is_replay | calls.id.isin(calls.replay_of[is_replay])]
        edges = [equal_keys(replays.assign(id=replays.replay_of.where(is_replay, replays.id)), ["id"])]
        is_labelled = (calls.label != 0) & (calls.is_after[calls.label != 0].nunique() > 1)
        is_opening = self._plan.is_first[calls.node] & ~is_labelled & ~calls.node.isin(np.concatenate(edges[0]))
        size = self._run.executor.batch_size
        for chosen, key in ((is_labelled, "label"), (is_opening, "message")):
            rows = calls.loc[chosen, ["node", "is_after", "test", key]]
            is_large = self._weight_by(rows, ["test", key]) > self._block_size
            edges.append(equal_keys(rows[~is_large], ["test", key]))
            if is_large.any():
                edges += self._in_order(calls.loc[rows.index[is_large]], ["test", key])
                size = self._block_size  # what such calls are seen with must not depend on the batch size
        batches = self._plan.batches(connected(self.groups, *edges), size, calls.node.to_numpy())
        return self._pair(batches, is_last=False)

    def _weight_by(self, rows: pd.DataFrame, columns: list[str]) -> "pd.Series[float]":
        """Return for each row the weight of the groups of all rows with its values."""
        weights = np.bincount(self.groups, self._plan.weights)[self.groups[rows.node]]
        return pd.Series(weights, rows.index).groupby([rows[name] for name in columns], sort=False).transform("sum")

    def _in_order(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[Edges]:
        """Yield edges between the first of each side's calls that are alike, the second, and so on."""
        dialogues = self._calls.message.groupby(self.groups[self._calls.node]).transform("sum")
        rows = rows.assign(dialogue=dialogues)
        for finer in _FINER_KEYS:
            rows = rows.assign(rank=rows.groupby([*columns, *finer, "is_after"], sort=False).cumcount())
            is_matched = _on_both_sides(rows, [*columns, *finer, "rank"])
            yield equal_keys(rows[is_matched], [*columns, *finer, "rank"])
            rows = rows[~is_matched]

    def pair_rest(self, unpaired: Nodes) -> None:
        """Pair the remaining turns at once. If they are too many, each is seen with those at its place in the run."""
        plan, calls, rounds = self._plan, self._calls, 0
        while plan.weights[nodes := members(self.groups, unpaired)].sum() > self._block_size:
            left = calls[calls.node.isin(unpaired)]
            is_unique = ~left.duplicated(["test", "message", "is_after"], keep=False)
            tested = left[(left.test != 0) & (self._weight_by(left, ["test"]) <= self._block_size)]
            edges = equal_keys(left[is_unique], ["test", "message"]), equal_keys(tested, ["test"])
            sides = plan.sides(nodes)
            places = (nodes - plan.starts[sides]) / np.diff(plan.starts)[sides]
            size = self._block_size * (1, 0.7)[rounds % 2]  # so that the next round cuts between other calls
            unpaired = self._pair(plan.batches(connected(self.groups, *edges), size, nodes, places), is_last=True)
            is_stuck = len(unpaired) > (1 - _LEAST_PROGRESS) * len(left)
            if left.is_after.nunique() < 2 or (rounds and is_stuck):
                return
            rounds += 1
        if len(nodes):
            self._pair([np.union1d(nodes, self._alike(unpaired, nodes))], is_last=True)

    def _alike(self, unpaired: Nodes, nodes: Nodes) -> Nodes:
        """Return the paired calls that an unpaired one could be mistaken for, which make a match a guess."""
        calls = self._calls
        left = calls[calls.node.isin(unpaired)]
        if left.is_after.nunique() < 2:
            return nodes
        found = [
            calls[calls[key].isin(left[key]) & (calls[key] != 0)].groupby([*by, "is_after"]).node.head(most).to_numpy()
            for key, by, most in (("message", ["test", "message"], 2), ("test", ["test"], _ENOUGH_ALIKE))
        ]
        openings = left[self._plan.is_first[left.node]]
        if openings.is_after.nunique() > 1 and len(openings) <= _MOST_SEARCHED:
            found.append(self._with_same_words(openings.node.to_numpy(), nodes))
        groups = pd.unique(self.groups[np.concatenate(found)])
        weights = np.bincount(self.groups, self._plan.weights)[groups]
        return members(self.groups, groups[np.cumsum(weights) <= self._block_size])

    def _with_same_words(self, openings: Nodes, nodes: Nodes) -> Nodes:
        """Return the first conversations that open with each word of some others, those for the rarest words first."""
        run, volatile, keys = self._run, self._options.volatile, set(self._plan.keys(openings).tolist())
        (terms,) = run.each(partial(_opening_terms, volatile, keys), [nodes], "Pairing")
        batches = self._plan.batches(self._plan.groups, run.executor.batch_size, self._calls.node.to_numpy())
        found: _Holders = defaultdict(dict)
        for holders in run.each(partial(_holders, volatile, terms), batches, "Pairing"):
            for term, texts in holders.items():
                for text, key in texts.items():
                    found[term][text] = min(key, found[term].get(text, key))
                if len(found[term]) > _ENOUGH_ALIKE:
                    found[term] = dict(sorted(found[term].items(), key=lambda entry: entry[1])[:_ENOUGH_ALIKE])
        ranked = sorted((len(texts), key) for texts in found.values() for key in texts.values())
        return self._plan.nodes(key for _, key in ranked)

    def _pair(self, batches: Sequence[Nodes], *, is_last: bool) -> Nodes:
        function = partial(_pair_batch, self._options, self._side, is_last)
        paired = reduce(merge, self._run.each(function, batches, "Pairing"))
        edges = []
        for matched_by, keys in (*paired.pairs.items(), (None, paired.related)):
            before, after = self._plan.nodes(keys).reshape(-1, 2).T
            edges.append((before, after))
            if matched_by:
                self._run.partners[after], self._run.matched_by[after] = before, matched_by
        self.groups = connected(self.groups, *edges)
        return self._plan.nodes(paired.unpaired)


def _on_both_sides(rows: pd.DataFrame, columns: list[str]) -> "pd.Series[bool]":
    by_key = rows.groupby(columns, sort=False).is_after
    return by_key.transform("any") & ~by_key.transform("all")


def _pair_batch(options: Options, side: int, is_last: bool, sides: Sequence[Side]) -> _Paired:
    before, after = sides[0].traffic, sides[side].traffic
    texts = TextMatcher.of(options.volatile, before, after)
    pairing, paired = TurnPairing(before, after, texts, options.pair_by), _Paired()
    pairing.pair_equal()
    if is_last:
        pairing.pair_rest()
    for turn, matched_by in pairing.matched_by.items():
        paired.pairs.setdefault(matched_by, array("q")).extend((turn.call.key, pairing.partner[turn].call.key))
    copies = {copy: turn for turn, copies in pairing.copies.items() for copy in copies}
    for turn in (*before.turns, *after.turns):
        if turn in copies:
            paired.related.extend((turn.call.key, copies[turn].call.key))
        elif turn not in pairing.partner:
            paired.unpaired.append(turn.call.key)
            if original := pairing.repeated(turn):
                paired.related.extend((turn.call.key, original.call.key))
            if is_last and turn.parent is None and (caller := texts.caller(turn)):
                paired.related.extend((turn.call.key, caller.key))
    return paired


# For a side, whether the text is masked, and a term: the key of the first call with each text that has the term.
type _Holders = dict[tuple[int, bool, str], dict[int, int]]


def _openings(volatile: tuple[str, ...], sides: Iterable[Side]) -> Iterator[tuple[Call, bool, str]]:
    mask = Mask(volatile)
    for turn in (turn for side in sides for turn in side.traffic.turns if turn.parent is None):
        text = text_of(turn.new_items)
        yield turn.call, False, text
        yield turn.call, True, mask(text)


def _opening_terms(volatile: tuple[str, ...], keys: set[int], sides: Sequence[Side]) -> set[str]:
    return {term for call, _, text in _openings(volatile, sides) if call.key in keys for term in terms_of(text)}


def _holders(volatile: tuple[str, ...], terms: set[str], sides: Sequence[Side]) -> _Holders:
    found: _Holders = defaultdict(dict)
    for call, is_masked, text in _openings(volatile, sides):
        digest = stable_hash(text)
        for term in terms.intersection(terms_of(text)):
            if len(texts := found[call.side, is_masked, term]) < _ENOUGH_ALIKE:
                texts.setdefault(digest, call.key)
    return found
