"""An event is parsed the same, whatever was parsed before it."""

import json

import pytest

from tapdiff.tap.protocols.responses.echoed_tools import EventDecoder

TOOLS = json.dumps([{"type": "function", "name": "find", "description": "Finds it. " * 300}])
USUAL = '{"response": {"id": "a", "tools": TOOLS}}'


def data(form):
    return form.replace("TOOLS", TOOLS).encode()


def test_a_list_that_comes_again_is_not_parsed_again():
    decode = EventDecoder()
    first, second = decode(data(USUAL)), decode(data('{"type": "b", "response": {"tools": TOOLS, "id": "b"}}'))
    assert second == {"type": "b", "response": {"tools": json.loads(TOOLS), "id": "b"}}
    assert second["response"]["tools"] is first["response"]["tools"]


@pytest.mark.parametrize(
    "form",
    [
        '{"item": {"tools": TOOLS}}',
        '{"response": {"output": [{"tools": TOOLS}], "tools": TOOLS}}',
        '{"response": {"tools": TOOLS, "tools": []}}',
        '{"response": {"tools": [TOOLS]}}',
        '{"response": TOOLS}',
        "TOOLS",
        USUAL.replace("TOOLS", TOOLS[:-4] + '!"}]'),
    ],
    ids=range(7),
)
def test_the_list_in_another_place_or_with_an_edit(form):
    decode = EventDecoder()
    for sent in map(data, (USUAL, form, form, USUAL)):
        assert decode(sent) == json.loads(sent)


def test_an_event_that_is_cut_after_the_list_is_no_json():
    decode = EventDecoder()
    decode(data(USUAL))
    with pytest.raises(ValueError, match="truncated"):
        decode(data(USUAL)[:-1])
