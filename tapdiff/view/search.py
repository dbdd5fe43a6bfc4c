"""Finds text in calls that the browser has not loaded. It covers what templates/script/matches.js does in a turn."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from tapdiff.analysis.report.differences import ShownCall
from tapdiff.analysis.report.html import blocks
from tapdiff.analysis.report.html.history import new_items, same_system_prompt
from tapdiff.tap.model import Call, Item, Request

_CACHED = 4096  # settings, tools and headers, which most calls share


class SearchIndex:
    """Holds each distinct text once, in lower case, with the calls that have it."""

    def __init__(self) -> None:
        self.calls: set[Call] = set()
        self._calls_with: dict[str, list[Call]] = defaultdict(list)

    def add(self, shown: ShownCall) -> None:
        self.calls.add(shown.call)
        for text in set(filter(None, _texts(shown))):
            self._calls_with[text.lower()].append(shown.call)

    def find(self, phrase: str) -> set[Call]:
        phrase = phrase.lower()
        return {call for text, calls in self._calls_with.items() if phrase in text for call in calls}


_setting_text = lru_cache(_CACHED)(blocks.setting_text)
_tool_text = lru_cache(_CACHED)(blocks.tool_text)


def _texts(shown: ShownCall) -> Iterator[str | None]:
    call, request = shown.call, shown.call.request or Request()
    response = call.response
    yield from (call.url, call.request_id, call.failure, response.id, response.model, response.excerpt)
    yield from (f"{name}: {value}" for name, value in (*call.request_headers, *call.response_headers))
    if error := response.error:
        yield from (error.message, error.code)
    for setting in request.settings:
        yield from (setting.name, setting.path, _setting_text(setting))
    for tool in request.tools:
        yield from (tool.label, _tool_text(tool))
    for item in (*_new_system_prompt(shown), *new_items(shown), *response.items):
        yield from _item_texts(item)
    for streamed in call.stream.texts if call.stream else ():
        yield from (text for _, text in streamed.each_version())


def _new_system_prompt(shown: ShownCall) -> list[Item]:
    turn = shown.turn
    if turn is None or (turn.parent and same_system_prompt(turn, turn.parent)):
        return []
    return [item for item in (*turn.added, *turn.sent) if item.is_instruction]


def _item_texts(item: Item) -> Iterator[str | None]:
    yield from (item.name, item.call_id, blocks.items_text([item]))
    for part in item.parts:
        yield from (blocks.attachment_name(part), *part.citations)
