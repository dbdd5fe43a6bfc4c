"""Two runs, paired: what the rules of `compare` look at."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tapdiff.analysis.compare.extent import Extent, extents
from tapdiff.analysis.compare.openings import asks
from tapdiff.analysis.compare.pairing import Pairing
from tapdiff.analysis.compare.text_similarity import Wording, text_of
from tapdiff.analysis.conversation.canonical import CanonicalItem, canonical
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.options import Options
from tapdiff.tap.model import Item, Request


class Setup(NamedTuple):
    """What tells one agent of an app from another."""

    system: str
    tools: frozenset[str]


def tool_calls(turn: Turn) -> list[Item]:
    return [item for item in turn.output if item.kind == "tool_call"]


def _tool_names(turn: Turn) -> set[str | None]:
    return {item.name for item in tool_calls(turn)}


@dataclass(eq=False, slots=True)
class TurnPair:
    before: Turn
    after: Turn
    parent: "TurnPair | None"  # where the two turns' parents are a pair too
    rejoined: bool  # it follows a turn that only one run has, so the histories must differ
    drifted: bool  # the model made other tool calls at some earlier turn
    rerouted: bool  # they differ in more than their arguments
    detoured: bool  # the drift came since the app last spoke
    answered_tokens: int  # the most by which the wording of earlier answers can move the input

    @property
    def turns(self) -> tuple[Turn, Turn]:
        return self.before, self.after

    @property
    def requests(self) -> tuple[Request, Request] | None:
        before, after = self.before.call.request, self.after.call.request
        return (before, after) if before and after else None

    @property
    def both_answered(self) -> bool:
        """Whether both have a whole answer to compare. Failures and broken streams are for the rules of `check`."""
        return all(turn.succeeded and turn.response.finish not in (None, "pending") for turn in self.turns)


class Run:
    def __init__(self, before: Traffic, after: Traffic, options: Options) -> None:
        self.before, self.after, self.options = before, after, options
        self.wording = Wording(Mask(options.volatile), before, after)
        self.pairing = Pairing(before, after, self.wording, options.pair_by)
        self.pair_of: dict[Turn, TurnPair] = {}
        self.pairs = [self._pair(turn) for turn in before.turns if turn in self.pairing.partner]

    def ignores(self, *names: str | None) -> bool:
        """Whether the team ignores a field under any of its names. Only `*` is special: paths hold brackets."""
        patterns = [pattern.replace("[", "[[]") for pattern in self.options.ignore_fields]
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in names if name)

    def unpaired(self, side: Traffic) -> list[Turn]:
        copies = {copy for copies in self.pairing.copies.values() for copy in copies}
        return [turn for turn in side.turns if turn not in self.pair_of and turn not in copies]

    def branch_point(self, turn: Turn) -> TurnPair | None:
        """For an unpaired tool round, the pair whose tool calls led to it."""
        return self._branch_points.get(turn)

    def is_detour(self, turn: Turn) -> bool:
        """Whether an unpaired turn only returns tool results that the other run's model did not ask for."""
        pair = self.branch_point(turn)
        return pair is not None and pair.both_answered and (pair.detoured or self._acts_differ(pair))

    def abandoned(self, pair: TurnPair) -> bool:
        """Whether the app no longer returns the results of tools whose results it did return."""
        before, after = pair.turns
        return (
            after.response.finish == "tool_calls"
            and _tool_names(after) <= _tool_names(before)
            and any(not asks(child) for child in before.children)
            and not any(child in self.pair_of and not asks(child) for child in before.children)
            and all(map(asks, after.children))
            and bool(calls := tool_calls(after))
            and self._returned_after.isdisjoint(item.call_id for item in calls)
        )

    def same_role(self, pair: TurnPair) -> bool:
        """False where the runs drifted to different agents of the app."""
        if not pair.drifted:
            return True
        before, after, first = map(self._setup, (*pair.turns, self.pairing.tree_of[pair.after][0]))
        if after == before or not any(after):
            return True
        if after in self._setups_before:
            return after == first and not pair.rerouted
        # An agent that the run before never reached has both a prompt and tools of its own.
        own = all(after.system != other.system and after.tools != other.tools for other in (before, first))
        return not (pair.rerouted and after.system and own)

    @cached_property
    def _branch_points(self) -> dict[Turn, TurnPair | None]:
        found: dict[Turn, TurnPair | None] = {}
        for turn in (*self.before.turns, *self.after.turns):
            if turn.parent and turn not in self.pair_of and not asks(turn):
                found[turn] = self.pair_of.get(turn.parent) or found.get(turn.parent)
        return found

    @cached_property
    def answers(self) -> dict[CanonicalItem, bool]:
        """All that the models said in either run, and whether each was said on the way to a tool call."""
        turns = (*self.before.turns, *self.after.turns)
        return {
            said: turn.response.finish == "tool_calls"
            for turn in turns
            for item in turn.response.items
            if (said := canonical(item))
        }

    @cached_property
    def extent(self) -> dict[Turn, Extent]:
        return self.before.derived(extents) | self.after.derived(extents)

    @cached_property
    def tool_of(self) -> dict[str | None, str | None]:
        """The tool behind each call id, for a result whose call has gone from the history."""
        turns = (*self.before.turns, *self.after.turns)
        return {item.call_id: item.name for turn in turns for item in tool_calls(turn)}

    @cached_property
    def _returned_after(self) -> set[str | None]:
        return {item.call_id for turn in self.after.turns for item in turn.new_items if item.kind == "tool_result"}

    @cached_property
    def previous_after(self) -> dict[Turn, Turn]:
        return {turn: earlier for earlier, turn in pairwise(self.after.turns)}

    @cached_property
    def _setups_before(self) -> set[Setup]:
        return set(map(self._setup, self.before.turns))

    def _setup(self, turn: Turn) -> Setup:
        tools = turn.call.request.tools if turn.call.request else ()
        return Setup(self.wording.mask(text_of(turn.system)), frozenset(tool.label for tool in tools))

    def _acts_differ(self, pair: TurnPair) -> bool:
        before, after = (sorted(self.wording.mask(text_of([item])) for item in tool_calls(turn)) for turn in pair.turns)
        return before != after or pair.before.succeeded != pair.after.succeeded

    def _asked_alone(self, turn: Turn) -> bool:
        while not asks(turn) and turn.parent:
            turn = turn.parent
        return turn not in self.pairing.partner

    def _pair(self, before: Turn) -> TurnPair:
        after = self.pairing.partner[before]
        parents = [turn.parent for turn in (before, after) if turn.parent]
        earlier = [self.pair_of[parent] for parent in parents if parent in self.pair_of]
        parent = earlier[0] if len(earlier) == 2 and earlier[0] is earlier[1] else None
        strayed = any(map(self._acts_differ, earlier[:1] if parent else earlier)) or any(
            turn not in self.pairing.partner and not asks(turn) for turn in parents
        )
        rejoined = parent is None and len(parents) == 2 and any(self._asked_alone(turn) for turn in parents)
        outputs = [turn.response.usage.output or 0 if turn.response.usage else 0 for turn in parents]
        pair = TurnPair(
            before,
            after,
            parent,
            rejoined=rejoined,
            drifted=rejoined or strayed or any(pair.drifted for pair in earlier),
            rerouted=rejoined
            or any(turn not in self.pairing.partner for turn in parents)
            or any(pair.rerouted or _tool_names(pair.before) != _tool_names(pair.after) for pair in earlier),
            detoured=not asks(before) and (strayed or any(pair.detoured for pair in earlier)),
            answered_tokens=sum(pair.answered_tokens for pair in earlier[:1]) + max(outputs, default=0),
        )
        self.pair_of[before] = self.pair_of[after] = pair
        return pair
