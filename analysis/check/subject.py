"""One call as the rules see it."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.traffic import Traffic, updated
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import Call, Item, Setting

_MOST_RECHECKED_ANSWERS = 4  # as many as a request may have cache marks


class Subject:
    """A call with its turn and the request that it answers, looked up once for all rules."""

    __slots__ = ("call", "first_sent", "request", "request_call", "response", "settings", "traffic", "turn")

    def __init__(self, call: Call, traffic: Traffic) -> None:
        self.call = call
        self.response = call.response
        self.traffic = traffic
        self.turn: Turn | None = traffic.turn_of.get(call)
        # A poll has no request of its own.
        self.request_call = self.turn.call if self.turn and not call.generates else call
        self.request = self.request_call.request_or_empty
        if self.turn and self.turn.update:
            self.request = updated(self.request, self.turn.update)
        self.settings: dict[str | None, Setting] = {setting.name: setting for setting in self.request.settings}
        self.first_sent = self._first_sent()

    @property
    def parent(self) -> Turn | None:
        return self.turn and self.turn.parent

    @property
    def lets_server_trim(self) -> bool:
        """Whether the request allows the server to drop or shorten history."""
        return self.value("truncation") == "auto" or bool(self.value("context_management"))

    def value(self, name: str) -> Any:
        setting = self.settings.get(name)
        return None if setting is None else setting.value

    def _first_sent(self) -> tuple[Item, ...]:
        """Return the request's items, less those that the previous turn sent too, which were checked there."""
        items, parent = self.request.items, self.parent
        if not (parent and parent.call.request and self.turn and self.turn.link == "replay" and self.call.answered):
            return items
        before = parent.call.request.items
        # A cache mark that moves on edits the last few messages. They are checked again, with the calls they answer.
        for start in chain([len(before)], islice(_answer_starts(before), _MOST_RECHECKED_ANSWERS)):
            if items[:start] == before[:start]:
                is_same = list(map(canonical, items[start : len(before)])) == list(map(canonical, before[start:]))
                return items[start:] if is_same else items
        return items


def _answer_starts(items: tuple[Item, ...]) -> Iterator[int]:
    """Yield where each of the model's answers begins in a history, the last first."""
    return (at for at in range(len(items) - 1, 0, -1) if by_model(items[at]) and not by_model(items[at - 1]))
