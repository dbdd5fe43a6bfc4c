"""Pairs whole conversations, each of which is represented by its first turn."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from enum import StrEnum
from functools import cached_property, partial

from tapdiff.analysis.compare.pairing.matches import Matches
from tapdiff.analysis.compare.text_similarity import TextMatcher, without_spaces
from tapdiff.analysis.compare.turns import answered_tools, is_user_turn, offered_tools, text_of
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import is_id
from tapdiff.tap.model import Setting
from tapdiff.tap.protocols.fields import field_named

type Conversations = dict[Turn, list[Turn]]  # all the turns, by the first
type Normaliser = Callable[[Turn, str], Hashable]  # returns None for a text that must not match


class _Scope(StrEnum):
    """How much of two conversations must be equal, the strictest first."""

    STEPS = "same steps"  # every user turn, and the tools that were called in between
    PROMPTS = "same prompts"  # every user turn
    OPENING = "same opening"  # the first turn


class ConversationMatcher:
    def __init__(self, before: Conversations, after: Conversations, texts: TextMatcher, matches: Matches) -> None:
        self._first_turns = (list(before), list(after))
        self._turns = before | after
        self._texts = texts
        self._matches = matches

    def pair_equal(self) -> None:
        """Pair by ever looser keys, so that conversations which open alike are told apart where possible."""
        for exact in (self._key_with_schemas, self._exact_key):
            self._matches.join_by_key(*self._first_turns, exact, "same request")
        normalisers: list[tuple[Normaliser, str]] = [
            (lambda _, text: without_spaces(text), ""),
            (self._mask_unshared_values, ", timestamps and ids aside"),
            (self._mask_all_but_shared_ids, ", timestamps and ids aside"),
            (self._mask_quotes, ", earlier answers aside"),
        ]
        for scope in _Scope:
            for with_system in (True, False):
                for normalise, aside in normalisers:
                    key = partial(self._key, scope, with_system, normalise)
                    self._matches.join_by_key(*self._first_turns, key, scope + aside, self._tie_breaker)

    def pair_similar(self) -> None:
        def opening(turn: Turn) -> str:
            text = text_of(turn.new_items)
            return text if self._texts.mask(text) in self._keyed_by_id else self._texts.mask_quotes(turn, text)

        def with_system(turn: Turn) -> str:
            return self._texts.mask_quotes(turn, text_of((*turn.system, *turn.new_items)))

        self._matches.join_similar(*self._first_turns, opening, "similar opening")
        # An app may move its system prompt into the user's message. Where both turns have a system prompt, it is left
        # out, since its words would outweigh those of the question.
        for before_has_system in (True, False):
            before, after = (
                [turn for turn in turns if turn.new_items and bool(turn.system) == has_system]
                for turns, has_system in zip(self._first_turns, (before_has_system, not before_has_system), strict=True)
            )
            self._matches.join_similar(before, after, with_system, "similar opening")

    def _key_with_schemas(self, first: Turn) -> Hashable:
        tools = tuple([(tool.description, tool.parameters, tool.strict) for tool in offered_tools(first)])
        return (key, tools) if tools and (key := self._exact_key(first)) else None

    def _exact_key(self, first: Turn) -> Hashable:
        contents = tuple([tuple(filter(None, map(canonical, turn.new_items))) for turn in self._turns[first]])
        system = tuple(map(canonical, first.system))
        if not (system or any(contents)):
            return None
        settings = frozenset([(setting.name, setting.json) for setting in _key_settings(first)])
        return settings, tuple([tool.label for tool in offered_tools(first)]), system, contents

    def _key(self, scope: _Scope, with_system: bool, normalise: Normaliser, first: Turn) -> Hashable:
        if not (first.new_items or first.system):
            return None
        turns = [first] if scope is _Scope.OPENING else filter(is_user_turn, self._turns[first])
        texts = [normalise(turn, text_of(turn.new_items)) for turn in turns]
        if with_system or not first.new_items:
            texts.append(normalise(first, text_of(first.system)))
        tools = tuple(map(answered_tools, self._turns[first])) if scope is _Scope.STEPS else ()
        return None if None in texts else (tuple(texts), tools)

    def _tie_breaker(self, first: Turn) -> str:
        """Return all that can tell a conversation from another with the same key, as one text."""
        items = [*first.system, *(item for turn in self._turns[first] for item in turn.new_items)]
        lines = [self._texts.mask(text_of(items))]
        lines += [name for item in items if (content := canonical(item)) for name in content.attachments]
        lines += [name for turn in self._turns[first] for name in answered_tools(turn)]
        lines += sorted(f"{setting.name} {setting.json}" for setting in _key_settings(first))
        lines += [tool.label for tool in offered_tools(first)]
        lines.append(first.call.test or "")  # a renamed or moved test keeps most of its name
        return "\n".join(lines)

    def _mask_unshared_values(self, _: Turn, text: str) -> Hashable:
        """A value that both runs hold is not noise: it may be all that tells two prompts apart."""
        return self._masked(text, [value for value in self._texts.mask.found(text) if value in self._shared_values])

    def _mask_all_but_shared_ids(self, _: Turn, text: str) -> Hashable:
        return self._masked(text, self._shared_ids(text))

    def _mask_quotes(self, turn: Turn, text: str) -> Hashable:
        masked = self._texts.mask_quotes(turn, text)
        has_quotes = masked != self._texts.mask(text)
        return (without_spaces(masked),) if has_quotes else self._mask_all_but_shared_ids(turn, text)

    def _masked(self, text: str, kept_values: Sequence[str]) -> Hashable:
        masked = self._texts.mask(text)
        if masked in self._keyed_by_id and not self._shared_ids(text):
            return None
        return (without_spaces(masked), *kept_values)

    def _shared_ids(self, text: str) -> list[str]:
        return [value for value in self._texts.mask.found(text) if value in self._shared_values and is_id(value)]

    def _prompts(self, first_turns: list[Turn]) -> set[str]:
        user_turns = (turn for first in first_turns for turn in self._turns[first] if is_user_turn(turn))
        return {text_of(turn.new_items) for turn in user_turns} | {text_of(first.system) for first in first_turns}

    @cached_property
    def _shared_values(self) -> set[str]:
        """The timestamps and ids that occur in both runs."""
        before, after = (
            {value for text in self._prompts(turns) for value in self._texts.mask.found(text)}
            for turns in self._first_turns
        )
        return before & after

    @cached_property
    def _keyed_by_id(self) -> set[str]:
        """The masked prompts whose ids mostly recur in the other run. There, another id means another question."""
        recurring: dict[str, Counter[bool]] = defaultdict(Counter)
        for text in self._prompts(self._first_turns[0]):
            recurring[self._texts.mask(text)][bool(self._shared_ids(text))] += 1
        return {template for template, counts in recurring.items() if counts[True] > max(counts[False], 1)}


def _key_settings(turn: Turn) -> list[Setting]:
    settings = turn.call.request.settings if turn.call.request else ()
    return [setting for setting in settings if _is_key(setting)]


def _is_key(setting: Setting) -> bool:
    field = field_named(setting.name)
    return field is not None and (field.effect in ("contract", "behaviour") or field.name == "stream")
