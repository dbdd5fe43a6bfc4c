"""Names for the ids that a server makes up, which are the same in every run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import filterfalse
from typing import Any

from msgspec.structs import replace

from tapdiff.analysis.diff.volatile import MARK, Mask
from tapdiff.tap.model import Call, Item
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.snapshot.calls import SnapshotCall
from tapdiff.tap.snapshot.yaml_writer import mapped

_LONGEST_CALL_ID = 64  # a longer one is a finding, and often holds a signature, so it is kept
_LEAST_DISTINCTIVE = 20  # characters; a shorter id may stand in a prompt or an answer by chance
# Gemini's ids are some 23 characters of URL-safe Base64, which may begin like a prefix by chance.
_PREFIX = re.compile(r"(?!(?=.*[A-Z])[\w-]{21,24}$)[A-Za-z]{1,12}[_-]")
_POSITION = re.compile(rf"(?<={MARK})[_-]\d{{1,3}}$")  # after the random part, as in xAI's call-UUID-0
_MASK = Mask()
_TOKEN = re.compile(r"[\w-]+", re.ASCII)
_LONG_TOKEN = re.compile(rf"[\w-]{{{_LEAST_DISTINCTIVE},}}", re.ASCII)
_ID_FIELD = re.compile(r"(?:^|_)ids?$|Id$|^conversation$")


def created_resource(call: Call) -> str | None:
    """Return the id of the file, conversation or other thing that a call creates, if it is not an answer."""
    is_new = call.method == "POST" and not call.generates and (call.status or 0) < 300
    return call.response.id if is_new and call.response.id not in address(call.url).path.split("/") else None


def name_ids(file_name: str, calls: Sequence[Call]) -> dict[str, str]:
    """Return a new name for each id of a file, such as resp_e4d1c7001.

    It keeps the id's prefix. The file's digest makes it unique in the snapshot, and a count within the file.
    """
    digest = sha256(file_name.encode()).hexdigest()[:5]
    names: dict[str, str] = {}
    counts = Counter[str]()
    seen: set[Item] = set()
    for call in calls:
        seen.update(new_items := list(filterfalse(seen.__contains__, call.request.items if call.request else ())))
        names |= {given: given for given in _chosen_by_app(call, new_items) if given not in names}
        for given in _made_up(call, new_items):
            if given and given not in names and not given.isdigit():
                prefix = found[0] if (found := _PREFIX.match(given)) else ""
                counts[prefix] += 1
                position = found[0] if (found := _POSITION.search(_MASK(given))) else ""
                # Hex with a letter, which `compare` takes for an id where a text quotes it.
                names[given] = f"{prefix}e{digest}{counts[prefix]:03}{position}"
    return {given: name for given, name in names.items() if given != name}


def _chosen_by_app(call: Call, new_items: list[Item]) -> Iterator[str]:
    """Yield ids that the app will send again as they are, unless an earlier response gave them."""
    settings = [call.request.setting(name) for name in ("previous_response_id", "conversation")] if call.request else []
    yield from (str(setting.meaning) for setting in settings if setting)
    yield from filter(None, [call.resource_id])
    yield from (item.id for item in new_items if item.id and item.kind == "reference")


def _made_up(call: Call, new_items: list[Item]) -> Iterator[str | None]:
    yield call.socket and f"socket-{call.socket}"
    yield call.response.id if call.generates or call.protocol else created_resource(call)
    for item in (*new_items, *call.response.items):
        yield item.id if item.wire_type != "compaction" else None  # `serve` knows a compacted history by its id alone
        yield item.call_id if len(item.call_id or "") <= _LONGEST_CALL_ID else None
    for step in call.stream.steps if call.stream else ():
        yield from (step.response_id, step.item_id)


class Renamer:
    """Puts new names for ids into calls. A value that several requests share is renamed once, and stays shared."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self._done: dict[int, Any] = {}  # by the old value's address
        self._old: list[Any] = []  # so that each keeps its address

    def call(self, call: SnapshotCall) -> SnapshotCall:
        is_error = (call.status or 0) >= 400  # whose message may quote an id of any length
        response = wire.parse(self.text(wire.to_json(call.response))) if is_error and call.response else call.response
        return replace(
            call,
            url=self.text(call.url),
            socket=call.socket and self._names.get(f"socket-{call.socket}", call.socket),
            request=self.value(call.request),
            request_text=self.text(call.request_text),
            response=response if is_error else self.value(response),
            response_text=call.response_text if call.message_sizes else self.text(call.response_text),
            stream=call.stream and replace(call.stream, events=self.value(call.stream.events)),
        )

    def text(self, text: str, tokens: re.Pattern[str] = _TOKEN) -> str:
        return tokens.sub(lambda found: self._names.get(found[0], found[0]), text)

    def value(self, value: Any, key: str = "") -> Any:
        if type(value) is str:
            return (
                self._names[value] if value in self._names and _ID_FIELD.search(key) else self.text(value, _LONG_TOKEN)
            )
        if type(value) not in (dict, list):
            return value
        if id(value) not in self._done:
            self._old.append(value)
            self._done[id(value)] = self._collection(value, key)
        return self._done[id(value)]

    def _collection(self, value: Any, key: str) -> Any:
        if type(value) is list:
            return mapped(lambda member: self.value(member, key), value, self._done)
        return {name: self.value(member, name) for name, member in value.items()}
