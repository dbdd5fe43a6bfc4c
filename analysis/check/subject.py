"""One call as the rules see it."""

from typing import Any

from tapdiff.analysis.conversation.traffic import Traffic, updated
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import Call, Item, Setting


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

    def value(self, name: str) -> Any:
        setting = self.settings.get(name)
        return None if setting is None else setting.value

    def _first_sent(self) -> tuple[Item, ...]:
        """Return the request's items, less those that the previous turn sent too, which were checked there."""
        items, parent = self.request.items, self.parent
        if not (parent and parent.call.request and self.turn and self.turn.link == "replay" and self.call.answered):
            return items
        before = parent.call.request.items
        return items[len(before) :] if items[: len(before)] == before else items
