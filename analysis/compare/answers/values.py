"""Which differences between two JSON values that models wrote are more than wording."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from rapidfuzz.fuzz import partial_ratio

from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.json_values import JsonDifference
from tapdiff.analysis.diff.schema import enums
from tapdiff.analysis.diff.volatile import Mask, is_id
from tapdiff.tap.protocols import wire

NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
# An id, a URL or an address: no spaces, and a digit or a sign that no word has.
_IDENTIFIER = re.compile(r"(?=\S*(?:\d|://|@))[\w.:/@#?=&%+~-]+", re.ASCII)
_LABEL = re.compile(r"[a-z][a-z_-]*|[A-Z][A-Z_-]*")  # a choice that no schema lists, such as keep or NEEDS_REVIEW
_PROPER_NAME = re.compile(r"[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}")
_SAME_NAME_SCORE = 65  # percent of the shorter name; another spelling, such as Lisboa for Lisbon, scores higher
_RECENT_ITEMS = 200  # of a history, in which a copied value is sought; all of it would take quadratic time


class ValueChanges:
    """Tells a changed choice, switch, number or id from reworded text, in the answers of two turns."""

    def __init__(self, before: Turn, after: Turn, schema: Any, mask: Mask) -> None:
        self._turns, self._mask = (before, after), mask
        self._has_schema = bool(schema)
        self._choices = [{choice for choice in choices if type(choice) is str} for choices in enums(schema)]

    def is_significant(self, change: JsonDifference) -> bool:
        was, now = (value if value or value in (0, False) else None for value in (change.source, change.target))
        if was is None and now is None:
            return False
        if type(change.source) is type(change.target) is list:
            return self._list_changed(change.source, change.target)
        if was is None or now is None:
            return self._has_schema  # with none, the model chooses its keys as freely as its words
        if self._follows_from_request(was, now):
            return False
        return self._text_changed(was, now) if type(was) is type(now) is str else True

    def _list_changed(self, was: list[Any], now: list[Any]) -> bool:
        (old_numbers, old), (new_numbers, new) = self._fixed_values(was), self._fixed_values(now)
        if old_numbers != new_numbers or list(map(self._mask, old)) != list(map(self._mask, new)):
            return True
        lost, added = ([text for text in one if text not in known] for one, known in ((old, {*new}), (new, {*old})))
        return not all(map(self._follows_from_request, lost, added))

    def _text_changed(self, was: str, now: str) -> bool:
        if any({was, now} <= choices for choices in self._choices):
            return True
        if was.casefold() == now.casefold():
            return False
        if _IDENTIFIER.fullmatch(was) and _IDENTIFIER.fullmatch(now):
            return True
        if NUMBER.sub("", was) == NUMBER.sub("", now):
            return numbers(was) != numbers(now)
        if _PROPER_NAME.fullmatch(was) and _PROPER_NAME.fullmatch(now):
            return self._replaces_given_name(was.lower(), now.lower())
        return bool(_LABEL.fullmatch(was) and _LABEL.fullmatch(now))

    def _replaces_given_name(self, was: str, now: str) -> bool:
        """Return whether a name that the model copied from the request was replaced by one that is nothing like it."""
        given = self._contexts[1].lower()
        return was in given and now not in given and partial_ratio(was, now) < _SAME_NAME_SCORE

    def _follows_from_request(self, was: Any, now: Any) -> bool:
        """Return whether two values differ only in a time or a random id that cannot be the same in both runs."""
        one, another = map(wire.to_json, (was, now))
        if self._mask(one) != self._mask(another):
            return False
        before, after = self._contexts
        lost = [value for value in self._mask.found(one) if value not in another]
        if lost and all(map(is_id, lost)):
            return not any(value in after for value in lost)
        return self._mask.found(before) != self._mask.found(after)

    @cached_property
    def _contexts(self) -> list[str]:
        return [text_of([*turn.system, *islice(turn.backwards(), _RECENT_ITEMS)]) for turn in self._turns]

    def _fixed_values(self, members: list[Any]) -> tuple[list[float], list[str]]:
        """Return a list's numbers, whose order counts as in coordinates, and its texts that are not free text."""
        leaves = list(_leaves(members))
        texts = (leaf for leaf in leaves if type(leaf) is str and self._is_fixed(leaf))
        return [leaf for leaf in leaves if isinstance(leaf, int | float)], sorted(texts, key=self._mask)

    def _is_fixed(self, text: str) -> bool:
        return bool(_IDENTIFIER.fullmatch(text)) or any(text in choices for choices in self._choices)


def numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in NUMBER.findall(text)]


def _leaves(value: Any) -> Iterator[Any]:
    pending = [value]
    for value in pending:  # it grows by the members of each
        if type(value) is dict:
            pending += [value[key] for key in sorted(value)]
        elif type(value) is list:
            pending += value
        else:
            yield value
