"""Pairs whole conversations, each of which is represented by its first turn."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial

from tapdiff.analysis.compare.pairing.matches import Matches
from tapdiff.analysis.compare.text_similarity import TextMatcher, without_spaces
from tapdiff.analysis.compare.turns import answered_tools, is_user_turn, offered_tools, text_of
from tapdiff.analysis.conversation.canonical import canonical, stable_hash
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import MARK, Mask, is_id
from tapdiff.tap.model import Call, Setting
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
            return text if self._is_keyed_by_id(self._texts.mask(text)) else self._texts.mask_quotes(turn, text)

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
        settings = frozenset([(setting.name, setting.json) for setting in key_settings(first.call)])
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
        lines += sorted(f"{setting.name} {setting.json}" for setting in key_settings(first.call))
        lines += [tool.label for tool in offered_tools(first)]
        lines.append(first.call.test or "")  # a renamed or moved test keeps most of its name
        return "\n".join(lines)

    def _mask_unshared_values(self, _: Turn, text: str) -> Hashable:
        """A value that both runs hold is not noise: it may be all that tells two prompts apart."""
        return self._masked(text, [value for value in self._texts.mask.found(text) if self._is_shared(value)])

    def _mask_all_but_shared_ids(self, _: Turn, text: str) -> Hashable:
        return self._masked(text, self._shared_ids(text))

    def _mask_quotes(self, turn: Turn, text: str) -> Hashable:
        masked = self._texts.mask_quotes(turn, text)
        has_quotes = masked != self._texts.mask(text)
        return (without_spaces(masked),) if has_quotes else self._mask_all_but_shared_ids(turn, text)

    def _masked(self, text: str, kept_values: Sequence[str]) -> Hashable:
        masked = self._texts.mask(text)
        if self._is_keyed_by_id(masked) and not self._shared_ids(text):
            return None
        return (without_spaces(masked), *kept_values)

    def _shared_ids(self, text: str) -> list[str]:
        return [value for value in self._texts.mask.found(text) if is_id(value) and self._is_shared(value)]

    def _is_shared(self, value: str) -> bool:
        return stable_hash(value) in self._shared_values

    @cached_property
    def _shared_values(self) -> set[int]:
        """The digests of the timestamps and ids that occur in both runs."""
        before, after = (side.whole(_volatile_values, self._texts.mask) for side in self._matches.traffic)
        return set(before.values).intersection(after.values)

    def _is_keyed_by_id(self, masked: str) -> bool:
        """Return whether a masked prompt's ids mostly recur in the other run. Then another id is another question."""
        return MARK in masked and stable_hash(masked) in self._keyed_by_id

    @cached_property
    def _keyed_by_id(self) -> set[int]:
        found = self._matches.traffic[0].whole(_volatile_values, self._texts.mask)
        recurring: dict[int, set[int]] = defaultdict(set)
        for template, prompt, value, value_is_id in zip(
            found.templates, found.prompts, found.values, found.are_ids, strict=True
        ):
            if value_is_id and value in self._shared_values:
                recurring[template].add(prompt)
        every: dict[int, set[int]] = {template: set() for template, prompts in recurring.items() if len(prompts) > 1}
        for template, prompt in zip(found.templates, found.prompts, strict=True):
            if template in every:
                every[template].add(prompt)
        return {template for template, prompts in every.items() if 2 * len(recurring[template]) > len(prompts)}


@dataclass
class _VolatileValues:
    """A row of digests for each timestamp and id in a run's prompts. A large run has many, so they are arrays."""

    templates: "array[int]"  # the masked prompt
    prompts: "array[int]"
    values: "array[int]"
    are_ids: bytearray


def _volatile_values(traffic: Traffic, mask: Mask) -> _VolatileValues:
    prompts = {text_of(turn.new_items) for turn in traffic.turns if is_user_turn(turn)}
    prompts |= {text_of(turn.system) for turn in traffic.turns if turn.parent is None}
    found = _VolatileValues(array("q"), array("q"), array("q"), bytearray())
    for text in prompts:
        if values := set(mask.found(text)):
            found.templates.extend([stable_hash(mask(text))] * len(values))
            found.prompts.extend([stable_hash(text)] * len(values))
            found.values.extend(map(stable_hash, values))
            found.are_ids.extend(map(is_id, values))
    return found


def key_settings(call: Call) -> list[Setting]:
    settings = call.request.settings if call.request else ()
    return [setting for setting in settings if _is_key(setting)]


def _is_key(setting: Setting) -> bool:
    field = field_named(setting.name)
    return field is not None and (field.effect in ("contract", "behaviour") or field.name == "stream")
