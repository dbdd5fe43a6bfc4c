"""A request reads the same, whatever was read before it."""

import json
import random

import pytest

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.history import RequestReader
from tapdiff.tap.protocols.registry import adapter

LONG = "A long opening. " * 200
TOOLS = [{"type": "function", "name": "found"}]
SYSTEM = {"chat": "user", "responses": "instructions", "anthropic": "system", "gemini": "systemInstruction"}
ODD_ENTRIES = [7, 71, "text", None, [], {}, {"role": "user", "content": "half a character: \ud83d"}]


def entries(protocol, text):
    """One entry of each kind, some of which make several items."""
    call = {"id": "c", "function": {"name": "f", "arguments": text}}
    return {
        "chat": [{"role": "user", "content": text}, {"role": "assistant", "content": "a", "tool_calls": [call, call]}],
        "responses": [{"role": "user", "content": text}, {"type": "tool_search_output", "id": text, "tools": TOOLS}],
        "anthropic": [
            {"role": "user", "content": text},
            {"role": "assistant", "content": [{"type": "text", "text": text}, {"type": "tool_use", "id": "c"}]},
        ],
        "gemini": [{"parts": [{"text": text}]}, {"role": "model", "parts": [{"text": text}, {"functionCall": {}}]}],
    }[protocol]


def assert_read_as_whole(reader, protocol, data):
    """Return how many entries were not parsed again."""
    body, request = reader.read(data, "")
    assert request == adapter(protocol).read_request(wire.parse(data))
    first = body[adapter(protocol).paths.history][0]
    return len(first.places) if isinstance(first, wire.Omitted) else 0


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("protocol", SYSTEM)
def test_histories_that_grow_branch_and_are_edited(protocol, indent):
    chance, reader, omitted = random.Random(1), RequestReader(adapter(protocol)), 0
    histories = [entries(protocol, LONG)[:1] for _ in range(3)]
    for turn in range(150):
        history = chance.choice(histories)
        if chance.random() < 0.2:
            del history[chance.randint(1, len(history)) :]
        if chance.random() < 0.3:
            place = chance.randrange(len(history))
            history[place : place + chance.randint(0, 2)] = entries(protocol, f"{turn}{LONG}")[:1]
        odd = chance.sample(ODD_ENTRIES, int(chance.random() < 0.1))
        history += chance.sample(entries(protocol, f'é "{turn}" ]'), chance.randint(0, 2)) + odd
        fields = [(adapter(protocol).paths.history, history), (SYSTEM[protocol], f"{turn}"), ("tools", TOOLS)]
        body = dict(fields[:1] + chance.sample(fields[1:], chance.randint(0, 2)))
        body = dict(chance.sample(list(body.items()), len(body)))
        omitted += assert_read_as_whole(reader, protocol, json.dumps(body, indent=indent).encode())
    assert omitted > 150


def test_only_the_new_entries_are_parsed():
    reader, history = RequestReader(adapter("chat")), entries("chat", LONG)
    bodies = [{"messages": history * turns} for turns in (1, 2, 3, 3)]
    assert [assert_read_as_whole(reader, "chat", json.dumps(body).encode()) for body in bodies] == [0, 2, 4, 5]


@pytest.mark.parametrize("protocol", SYSTEM)
def test_what_follows_an_edited_first_message_is_not_parsed_again(protocol):
    reader, omitted = RequestReader(adapter(protocol)), []
    for turns in (2, 3, 4):
        later = [entry for n in range(turns) for entry in entries(protocol, random.Random(n).randbytes(3000).hex())]
        history = [*entries(protocol, f"It is {9**turns} past one."), *later]
        body = {adapter(protocol).paths.history: history, SYSTEM[protocol]: "Be brief.", "tools": TOOLS}
        omitted.append(assert_read_as_whole(reader, protocol, json.dumps(body).encode()))
    assert omitted == [0, 3, 5]


@pytest.mark.parametrize(
    "form",
    [
        '{{"messages": [{0}], "messages": [{{"role": "user", "content": "the later key counts"}}, 1]}}',
        '{{"metadata": {{"messages": [{0}]}}, "messages": [{{"role": "user", "content": "the real one"}}, 1]}}',
    ],
)
def test_another_list_with_the_name_of_the_history(form):
    reader, entry = RequestReader(adapter("chat")), json.dumps(entries("chat", LONG)[0])
    for turns, text in enumerate([form, '{{"messages": [{0}]}}', form, form], 1):
        assert_read_as_whole(reader, "chat", text.format(",".join([entry] * turns)).encode())


def test_a_request_that_is_cut_after_its_repeated_history_is_not_read():
    reader, history = RequestReader(adapter("chat")), entries("chat", LONG)
    reader.read(json.dumps({"messages": history}).encode(), "")
    assert reader.read(json.dumps({"messages": history * 2}).encode()[:-9], "") is None
