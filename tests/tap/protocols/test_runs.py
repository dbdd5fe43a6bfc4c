"""Chunks that differ only in their text are read by a short way, which must give what the long way does."""

import copy
import random

import pytest
from msgspec.structs import astuple

from tapdiff.tap.protocols.anthropic import stream as anthropic
from tapdiff.tap.protocols.chat import stream as chat
from tapdiff.tap.protocols.gemini import stream as gemini
from tapdiff.tap.protocols.read import read_call_and_events
from tests.support import native_traffic as native
from tests.support import traffic as t

TEXT = "The parcel left on Monday, and should be with you by the end of the week. " * 2
KEYS = ["content", "text", "role", "index", "id", "obfuscation", "usageMetadata", "logprobs", "thought", "annotations"]
VALUES = [None, "", "assistant", 1, True, ["a"], {"content": ["a"]}]


def objects_in(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [inner for member in members for inner in objects_in(member)]


@pytest.mark.parametrize(
    ("reader", "on", "chunks"),
    [
        (chat, t.on_chat, t.chat_chunks(t.completion(TEXT))[:-1]),
        (gemini, native.on_gemini, native.gemini_chunks(native.generated(TEXT))),
        (anthropic, native.on_messages, native.message_events(native.message(TEXT))),
    ],
    ids=["chat", "gemini", "anthropic"],
)
def test_a_run_of_chunks_reads_as_each_would(monkeypatch, reader, on, chunks):
    chance, exchanges = random.Random(0), []
    for _ in range(300):
        changed = list(map(copy.deepcopy, chunks))
        for _ in range(chance.randrange(4)):
            start, place = chance.randrange(len(changed)), chance.randrange(12)
            key, values = chance.choice(KEYS), chance.sample(VALUES, chance.choice([1, 1, 2]))
            for chunk in changed[start : start + chance.choice([1, 5, 50])]:
                objects = objects_in(chunk)
                objects[place % len(objects)][key] = copy.deepcopy(chance.choice(values))
        exchanges.append(on("Hi", changed))

    def read_all():
        return [(astuple(call), events) for call, events in map(read_call_and_events, exchanges)]

    short = read_all()
    monkeypatch.setattr(reader, "read_run", lambda *_: [])
    assert short == read_all()
