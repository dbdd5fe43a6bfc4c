"""Pairing whole conversations, each known by its first turn."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Literal, get_args

from tapdiff.analysis.compare.matches import Matches
from tapdiff.analysis.compare.text_similarity import Wording, squeezed, text_of
from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import is_id
from tapdiff.tap.model import Request
from tapdiff.tap.protocols.fieldmap import FIELDS

type Scope = Literal["same steps", "same prompts", "same opening"]
type Conversations = dict[Turn, list[Turn]]

_TELLING_SETTINGS = {name for name, field in FIELDS.items() if field.effect in ("contract", "behaviour")} | {"stream"}


def asks(turn: Turn) -> bool:
    """Whether the app speaks in it, and does not only return what the model called for."""
    since_the_model = takewhile(lambda item: not by_model(item), reversed(turn.new_items))
    return turn.parent is None or not any(item.kind == "tool_result" for item in since_the_model)


def answered_tools(turn: Turn) -> tuple[str, ...]:
    return (
        tuple(sorted(item.name or "" for item in turn.parent.output if item.kind == "tool_call")) if turn.parent else ()
    )


class Openings:
    def __init__(self, before: Conversations, after: Conversations, wording: Wording, matches: Matches) -> None:
        self._sides = (list(before), list(after))
        self._turns = before | after
        self._wording = wording
        self._matches = matches

    def pair_equal(self) -> None:
        """From the surest key to the loosest, to tell apart conversations that open alike where that can be done."""
        self._matches.by_key(*self._sides, self._everything, "same request")
        ways: list[tuple[Callable[[Turn, str], Hashable], str]] = [
            (lambda _, text: squeezed(text), ""),
            (self._with_shared_values, ", timestamps and ids aside"),
            (self._with_shared_ids, ", timestamps and ids aside"),
            (self._without_quotes, ", earlier answers aside"),
        ]
        for scope in get_args(Scope.__value__):
            for with_system in (True, False):
                for spell, aside in ways:
                    self._pair_by(spell, scope, with_system, scope + aside)

    def pair_similar(self) -> None:
        def opening(turn: Turn) -> str:
            text = text_of(turn.new_items)
            return text if self._wording.mask(text) in self._keyed_by_id else self._wording.steady(turn, text)

        def with_system(turn: Turn) -> str:
            return self._wording.steady(turn, text_of((*turn.system, *turn.new_items)))

        self._matches.by_likeness(*self._sides, opening, "similar opening")
        # An app may fold its system prompt into the user's message. Where both have one, it would drown the question.
        before, after = ([turn for turn in turns if turn.new_items] for turns in self._sides)
        for has, lacks in ((before, after), (after, before)):
            sides = [[turn for turn in has if turn.system], [turn for turn in lacks if not turn.system]]
            first, second = sides if has is before else sides[::-1]
            self._matches.by_likeness(first, second, with_system, "similar opening")

    def _pair_by(self, spell: Callable[[Turn, str], Hashable], scope: Scope, with_system: bool, how: str) -> None:
        def key(root: Turn) -> Hashable:
            turns = [root] if scope == "same opening" else list(filter(asks, self._turns[root]))
            texts = [(turn, text_of(turn.new_items)) for turn in turns]
            texts += [(root, text_of(root.system))] if with_system or not root.new_items else []
            spelt = tuple([spell(turn, text) for turn, text in texts])
            way = tuple(map(answered_tools, self._turns[root])) if scope == "same steps" else ()
            return None if None in spelt or not (root.new_items or root.system) else (spelt, way)

        self._matches.by_key(*self._sides, key, how, self._description)

    def _everything(self, root: Turn) -> Hashable:
        request = root.call.request or Request()
        settings = frozenset([(s.name, s.json) for s in request.settings if s.name in _TELLING_SETTINGS])
        said = tuple([tuple(filter(None, map(canonical, turn.new_items))) for turn in self._turns[root]])
        system = tuple(map(canonical, root.system))
        return (settings, tuple([tool.label for tool in request.tools]), system, said) if any(said) or system else None

    def _description(self, root: Turn) -> str:
        request = root.call.request or Request()
        items = [*root.system, *(item for turn in self._turns[root] for item in turn.new_items)]
        settings = sorted(f"{s.name} {s.json}" for s in request.settings if s.name in _TELLING_SETTINGS)
        attached = [name for item in items if (said := canonical(item)) for name in said.attachments]
        attached += [name for turn in self._turns[root] for name in answered_tools(turn)]
        return "\n".join([self._wording.mask(text_of(items)), *attached, *settings, *(t.label for t in request.tools)])

    def _with_shared_values(self, _: Turn, text: str) -> Hashable:
        """A value that both runs hold is no noise: it may be all that tells two prompts apart."""
        return self._masked(text, [value for value in self._wording.mask.found(text) if value in self._shared])

    def _with_shared_ids(self, _: Turn, text: str) -> Hashable:
        return self._masked(text, self._shared_ids(text))

    def _without_quotes(self, turn: Turn, text: str) -> Hashable:
        steady = self._wording.steady(turn, text)
        return self._masked(text, self._shared_ids(text)) if steady == self._wording.mask(text) else (squeezed(steady),)

    def _masked(self, text: str, kept: Sequence[str]) -> Hashable:
        masked = self._wording.mask(text)
        if masked in self._keyed_by_id and not self._shared_ids(text):
            return None
        return (squeezed(masked), *kept)

    def _shared_ids(self, text: str) -> list[str]:
        return [value for value in self._wording.mask.found(text) if value in self._shared and is_id(value)]

    def _texts(self, roots: list[Turn]) -> set[str]:
        news = {text_of(turn.new_items) for root in roots for turn in self._turns[root] if asks(turn)}
        return news | {text_of(root.system) for root in roots}

    @cached_property
    def _shared(self) -> set[str]:
        before, after = (
            {v for text in self._texts(roots) for v in self._wording.mask.found(text)} for roots in self._sides
        )
        return before & after

    @cached_property
    def _keyed_by_id(self) -> set[str]:
        """Templates whose ids mostly recur in the other run. There, an id that does not is another question."""
        recurring: dict[str, Counter[bool]] = defaultdict(Counter)
        for text in self._texts(self._sides[0]):
            recurring[self._wording.mask(text)][bool(self._shared_ids(text))] += 1
        return {template for template, counts in recurring.items() if counts[True] > max(counts[False], 1)}
