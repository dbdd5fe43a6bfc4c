"""A warning of `check` that the paired call shows to be intended is not new, and advice fits the app."""

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared, finding, verdict
from tests.support.judging import all_findings, verdicts

OPENING = [t.user("Name a city."), t.assistant("Ghent is one.")]


def on_both(first, *follow_ups):
    """The same conversation on Chat and as a chain. Each follow-up continues from the first answer."""
    answer = t.response(OPENING[1]["content"])
    chat, chain = [], []
    for number, fields in enumerate([first, *follow_ups]):
        asked = [t.user(f"Tell me fact {'ABC'[number]}.")] if number else OPENING[:1]
        prompt = [t.system(fields["instructions"])] if "instructions" in fields else []
        tools = {"tools": [t.chat_tool("find", strict=True)]} if "tools" in fields else {}
        reply = t.completion("So." if number else OPENING[1]["content"])
        chat.append(t.on_chat([*prompt, *(OPENING if number else []), *asked], reply, store=True, **tools))
        link = {"previous_response_id": answer["id"]} if number else {}
        chain.append(t.on_responses(asked, t.response("So.") if number else answer, store=True, **fields, **link))
    return chat, chain


TOOLS, PROMPT = {"tools": [t.tool("find", strict=True)]}, {"instructions": "Be brief."}


@pytest.mark.parametrize(
    ("turns", "rule"),
    [
        ((TOOLS, {}), "tools-stopped"),
        ((PROMPT, {}), "instructions-stopped"),
        (({}, {}, {}), "previous-response-id-stale"),
    ],
)
def test_what_chat_did_too_is_no_warning(turns, rule):
    chat, chain = on_both(*turns)
    assert verdicts(*chain) == [f"warning {rule}"]
    assert compared(chat, chain).findings == []
    assert [(f.rule, f.status) for f in compared(chain, chain).findings] == [(rule, "existing")]


@pytest.mark.parametrize(("fields", "rule"), [(TOOLS, "tool-lost"), (PROMPT, "system-prompt-lost")])
def test_what_chat_did_send_is_still_missed(fields, rule):
    assert verdict(on_both(fields, fields)[0], on_both(fields, {})[1]) == {rule: "error"}


def test_an_app_that_chains_is_not_told_to_turn_store_off():
    first = t.response("Ghent is one.", store=True)
    single = t.on_responses("Hello", t.response("Hi.", store=True))
    chain = [
        t.on_responses(OPENING[:1], first),
        t.on_responses("More?", t.response("No.", store=True), previous_response_id=first["id"]),
    ]
    chat = [
        t.on_chat("Hello", t.completion("Hi.")),
        t.on_chat(OPENING[:1], t.completion("Ghent is one.")),
        t.on_chat([*OPENING, t.user("More?")], t.completion("No.")),
    ]
    assert finding(compared(chat[0], single), "storage-changed").hint == "Pass store: false."
    assert "false" not in finding(compared(chat, [single, *chain]), "storage-changed").hint
    assert [found.rule for found in all_findings(single)] == ["stored-by-default"]
    assert all_findings(single, *chain) == []
