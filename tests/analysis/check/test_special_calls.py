"""Healthy calls that ask for no answer, or whose history changes their settings."""

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared
from tests.support.judging import verdicts
from tests.support.playback import ask, player_of

FORCED = {"tools": [t.tool("find")], "tool_choice": "required", "store": False}
PREWARM = {"prompt_cache_options": {"prewarm": True}}
COMPACTED = {"type": "compaction", "id": "cmp_1", "encrypted_content": "abc"}
JSON_ONLY = {"format": {"type": "json_object"}}


def update(**fields):
    return {"type": "configuration_update", **fields}


def prewarm():
    return t.on_responses([t.user("Hi")], t.response(usage=t.usage(200, 0)), **FORCED, **PREWARM)


def compaction(*output):
    return t.on_responses([t.user("Hi"), {"type": "compaction_trigger"}], t.response(*output), **FORCED)


@pytest.mark.parametrize("special", [prewarm(), compaction(COMPACTED)], ids=["prewarm", "compaction"])
def test_a_call_that_asks_for_no_answer_needs_none_and_no_partner(special):
    usual = t.on_responses("Hi", t.response(t.function_call("find")), **FORCED)
    assert verdicts(special, usual) == []
    result = compared(usual, [special, usual])
    assert result.findings == []
    assert "1 to /v1/responses" in result.scope
    assert next(m.values for m in result.measures if m.key == "calls") == (1, 2)


def test_a_compaction_that_compacts_nothing_is_still_found():
    assert verdicts(compaction()) == ["error compaction-missing"]


def test_serve_does_not_spend_a_recorded_answer_on_a_prewarm():
    player = player_of(t.on_responses([t.user("Hi")], t.response("Hello."), store=False))
    assert not ask(player, "responses", "Hi", store=False, **PREWARM).answered
    assert len(player.unplayed()) == 1


@pytest.mark.parametrize(
    ("fields", "change", "answer", "otherwise"),
    [
        (
            {"tools": [t.tool("find")]},
            {"tools": {"add": [{"definition": t.tool("book")}]}},
            lambda: t.response(t.function_call("book")),
            "error undeclared-tool-called",
        ),
        (
            {"reasoning": {"effort": "none"}},
            {"reasoning": {"effort": "high"}},
            lambda: t.response("Ghent.", usage=t.usage(20, 320, reasoning=300)),
            "warning reasoning-not-turned-off",
        ),
        (
            {"text": JSON_ONLY},
            {"text": {"format": {"type": "text"}}},
            lambda: t.response("Ghent."),
            "error output-format-ignored",
        ),
    ],
    ids=["tools", "effort", "format"],
)
def test_a_configuration_update_holds_from_there_on(fields, change, answer, otherwise):
    asked = t.user("Answer in JSON.")
    assert verdicts(t.on_responses([asked], answer(), **fields)) == [otherwise]
    assert verdicts(t.on_responses([update(**change), asked], answer(), **fields)) == []
    first = t.response("{}")
    later = t.on_responses([asked], answer(), previous_response_id=first["id"], **fields)
    assert verdicts(t.on_responses([update(**change), t.user("Say JSON.")], first, **fields), later) == []
