"""Two runs, paired: what the rules of `compare` look at."""

from collections.abc import Hashable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise

from analysis.compare.openings import asks
from analysis.compare.pairing import Pairing
from analysis.compare.wording import Wording, text_of
from analysis.gist import Gist, gist
from analysis.options import Options
from analysis.traffic import Traffic
from analysis.turn import Turn
from analysis.volatile import Mask
from tap.model import Request


@dataclass(eq=False, slots=True)
class TurnPair:
    before: Turn
    after: Turn
    parent: "TurnPair | None"  # where the two turns' parents are a pair too
    rejoined: bool  # it follows a turn that only one run has, so the histories must differ
    drifted: bool  # the model called other tools at some earlier turn
    detoured: bool  # and that was since the app last spoke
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
        return all(turn.succeeded and turn.answer.finish not in (None, "pending") for turn in self.turns)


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

    def is_detour(self, turn: Turn) -> bool:
        """Whether an unpaired turn only returns tool results that the other run's model did not ask for."""
        while not asks(turn) and turn.parent and turn.parent not in self.pair_of:
            turn = turn.parent
        pair = self.pair_of.get(turn.parent) if turn.parent and not asks(turn) else None
        return pair is not None and pair.both_answered and (pair.detoured or self._acts_differ(pair))

    def same_role(self, pair: TurnPair) -> bool:
        """False where the runs drifted to different agents of the app, each with a setup that it had before too."""
        if not pair.drifted:
            return True
        after = self._setup(pair.after)
        return after == self._setup(pair.before) or after not in self._setups_before

    @cached_property
    def answers(self) -> dict[Gist, bool]:
        """All that the models said in either run, and whether each was said on the way to a tool call."""
        turns = (*self.before.turns, *self.after.turns)
        return {
            said: turn.answer.finish == "tool_calls"
            for turn in turns
            for item in turn.answer.items
            if (said := gist(item))
        }

    @cached_property
    def previous_after(self) -> dict[Turn, Turn]:
        return {turn: earlier for earlier, turn in pairwise(self.after.turns)}

    @cached_property
    def _setups_before(self) -> set[Hashable]:
        return set(map(self._setup, self.before.turns))

    def _setup(self, turn: Turn) -> Hashable:
        tools = turn.call.request.tools if turn.call.request else ()
        return self.wording.mask(text_of(turn.system)), frozenset(tool.label for tool in tools)

    def _acts_differ(self, pair: TurnPair) -> bool:
        before, after = (
            sorted(self.wording.mask(text_of([item])) for item in turn.output if item.kind == "tool_call")
            for turn in pair.turns
        )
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
        outputs = [turn.answer.usage.output or 0 if turn.answer.usage else 0 for turn in parents]
        pair = TurnPair(
            before,
            after,
            parent,
            rejoined=rejoined,
            drifted=rejoined or strayed or any(pair.drifted for pair in earlier),
            detoured=not asks(before) and (strayed or any(pair.detoured for pair in earlier)),
            answered_tokens=sum(pair.answered_tokens for pair in earlier[:1]) + max(outputs, default=0),
        )
        self.pair_of[before] = self.pair_of[after] = pair
        return pair
