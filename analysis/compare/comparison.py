"""Two runs with their turns paired, and how far each pair has drifted: what the rules of `compare` look at.

The runs have *drifted* once their models have made different tool calls. From then on the app rightly sends different
tool results and histories, and may hand over to another agent, so the rules must not blame it for those.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tapdiff.analysis.compare.baseline import Variation
from tapdiff.analysis.compare.equivalence import Equivalences, ModelOutput
from tapdiff.analysis.compare.pairing import TurnPairing
from tapdiff.analysis.compare.text_similarity import TextMatcher
from tapdiff.analysis.compare.times import Times
from tapdiff.analysis.compare.turns import ContextSize, context_sizes, is_user_turn, offered_tools, text_of, tool_calls
from tapdiff.analysis.conversation.canonical import stable_hash
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, IgnoredFields
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Side
from tapdiff.tap.model import Request

logger = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class TurnPair:
    before: Turn
    after: Turn
    parent: "TurnPair | None"  # where the two turns' parents are a pair too
    follows_unpaired: bool  # it follows a user turn that only one run has, so the histories must differ
    drifted: bool  # the models made different tool calls at some earlier turn
    drifted_tools: bool  # those calls differed in more than their arguments
    drifted_this_round: bool  # they differed since the last user turn
    earlier_output_tokens: int  # the most by which the wording of earlier answers can move the input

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
        return self.before.has_whole_answer and self.after.has_whole_answer


class HiddenChange(NamedTuple):
    """A change that no rule is given, and that the report lists as ignored."""

    pair: TurnPair
    rule: str
    ignored_by: Message


class _Agent(NamedTuple):
    """What tells one agent of an app from another."""

    system_prompt: str
    tools: tuple[str, ...]  # sorted


class Comparison:
    def __init__(
        self, sides: tuple[Side, Side], options: Options, noise: Variation | None = None, *, is_baseline: bool = False
    ) -> None:
        before, after = (side.traffic for side in sides)
        self.sides, self.before, self.after, self.options = sides, before, after, options
        self.texts = TextMatcher.of(options.volatile, before, after)
        self.times = Times(self.texts.mask, before, after)
        self.model_output = ModelOutput(before, after)
        self.equivalences = Equivalences(self.texts.mask, self.model_output)
        self.ignored_fields = IgnoredFields(options.ignore_fields)
        self.noise = noise  # what a baseline excuses
        self.variation = Variation() if is_baseline else None  # filled in as the rules ask for the changes
        self.hidden: dict[HiddenChange, Change] = {}  # likewise
        self.pairing = TurnPairing(before, after, self.texts, options.pair_by)
        self.pairing.complete()
        self.pair_of: dict[Turn, TurnPair] = {}
        self.pairs = [self._add_pair(turn) for turn in before.turns if turn in self.pairing.partner]
        if logger.isEnabledFor(logging.DEBUG):
            for label, side in (("BEFORE", before), ("AFTER", after)):
                for turn in self.unpaired(side):
                    logger.debug("%s #%d is unpaired: %s.", label, turn.call.number, self.pairing.why_unpaired(turn))

    def unpaired(self, side: Traffic) -> list[Turn]:
        copies = {copy for copies in self.pairing.copies.values() for copy in copies}
        return [turn for turn in side.turns if turn not in self.pair_of and turn not in copies]

    def is_extra_round(self, turn: Turn) -> bool:
        """Return whether an unpaired turn only serves tool calls that the other run's model did not make.

        It returns their results, or belongs to a conversation that such a tool began, as an agent used as a tool does.
        """
        first = self.pairing.first_turn(turn)
        call = None if first in self.pair_of else self.texts.caller(first)
        caller = self.before.turn_of.get(call) or self.after.turn_of.get(call) if call else None
        pair = self.pair_of.get(caller) if caller else None
        pair = pair or self.branch_points.get(caller or turn)
        return pair is not None and pair.both_answered and (pair.drifted_this_round or self._calls_differ(pair))

    def tool_loop_stopped(self, pair: TurnPair) -> bool:
        """Return whether the app no longer returns the results of tools whose results it did return."""
        before, after = pair.turns
        if after.response.finish != "tool_calls" or not (calls := tool_calls(after)):
            return False
        rounds_before = [child for child in before.children if not is_user_turn(child)]
        return (
            bool(rounds_before)
            and _called_tools(after) <= _called_tools(before)
            and not any(turn in self.pair_of for turn in rounds_before)
            and all(map(is_user_turn, after.children))
            and self.after.whole(_call_ids_returned).isdisjoint(stable_hash(item.call_key) for item in calls)
        )

    def same_agent(self, pair: TurnPair) -> bool:
        """Return False where the runs drifted to different agents of the app, whose requests rightly differ."""
        if not pair.drifted:
            return True
        before, after, first = (
            _agent(turn, self.texts.mask) for turn in (*pair.turns, self.pairing.first_turn(pair.after))
        )
        if after == before or not any(after):
            return True
        if stable_hash(after) in self.before.whole(_agents, self.texts.mask):
            return after == first and not pair.drifted_tools
        # An agent that BEFORE never reached has both a prompt and tools of its own.
        is_new = all(after.system_prompt != old.system_prompt and after.tools != old.tools for old in (before, first))
        return not (pair.drifted_tools and after.system_prompt and is_new)

    @cached_property
    def branch_points(self) -> dict[Turn, TurnPair | None]:
        """For each unpaired tool round, the pair whose tool calls led to it."""
        found: dict[Turn, TurnPair | None] = {}
        for turn in (*self.before.turns, *self.after.turns):
            if turn.parent and turn not in self.pair_of and not is_user_turn(turn):
                found[turn] = self.pair_of.get(turn.parent) or found.get(turn.parent)
        return found

    @cached_property
    def context_size(self) -> dict[Turn, ContextSize]:
        return self.before.derived(context_sizes) | self.after.derived(context_sizes)

    @cached_property
    def previous_after(self) -> dict[Turn, Turn]:
        """For each turn of AFTER, the one that was made just before it."""
        return {turn: earlier for earlier, turn in pairwise(self.after.with_context.turns)}

    def _calls_differ(self, pair: TurnPair) -> bool:
        before, after = (sorted(self.texts.mask(text_of([item])) for item in tool_calls(turn)) for turn in pair.turns)
        return before != after or pair.before.succeeded != pair.after.succeeded

    def _user_turn_is_unpaired(self, turn: Turn) -> bool:
        while not is_user_turn(turn) and turn.parent:
            turn = turn.parent
        return turn not in self.pairing.partner

    def _add_pair(self, before: Turn) -> TurnPair:
        after = self.pairing.partner[before]
        parents = [turn.parent for turn in (before, after) if turn.parent]
        unpaired_parents = [turn for turn in parents if turn not in self.pairing.partner]
        earlier = list(dict.fromkeys(self.pair_of[turn] for turn in parents if turn in self.pair_of))
        parent = earlier[0] if earlier and list(earlier[0].turns) == parents else None
        follows_unpaired = parent is None and len(parents) == 2 and any(map(self._user_turn_is_unpaired, parents))
        just_drifted = any(map(self._calls_differ, earlier)) or not all(map(is_user_turn, unpaired_parents))
        other_tools = any(old.drifted_tools or _called_tools(old.before) != _called_tools(old.after) for old in earlier)
        last_output = max((turn.response.usage.output or 0 for turn in parents if turn.response.usage), default=0)
        pair = TurnPair(
            before,
            after,
            parent,
            follows_unpaired=follows_unpaired,
            drifted=follows_unpaired or just_drifted or any(old.drifted for old in earlier),
            drifted_tools=follows_unpaired or other_tools or bool(unpaired_parents),
            drifted_this_round=not is_user_turn(before)
            and (just_drifted or any(old.drifted_this_round for old in earlier)),
            earlier_output_tokens=last_output + (earlier[0].earlier_output_tokens if earlier else 0),
        )
        self.pair_of[before] = self.pair_of[after] = pair
        return pair


def _call_ids_returned(traffic: Traffic) -> set[int]:
    results = (item for turn in traffic.turns for item in turn.new_items if item.kind == "tool_result")
    return {stable_hash(item.call_key) for item in results}


def _agents(traffic: Traffic, mask: Mask) -> set[int]:
    return set(map(stable_hash, {_agent(turn, mask) for turn in traffic.turns}))


def _agent(turn: Turn, mask: Mask) -> _Agent:
    return _Agent(mask(text_of(turn.system)), tuple(sorted({tool.label for tool in offered_tools(turn)})))


def _called_tools(turn: Turn) -> set[str | None]:
    return {item.name for item in tool_calls(turn)}
