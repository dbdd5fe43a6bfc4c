"""The walker knows no event by name: here it runs a table for Anthropic's Messages events."""

import pytest

from tapdiff.analysis.check.grammar_walker import find_violations
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.tap.model import Step
from tapdiff.tap.protocols.grammar import Element, Grammar, Illegal, Input, Level, Move, State
from tapdiff.tap.protocols.registry import adapters

MESSAGE = Element(
    "message",
    Level.STREAM,
    {
        State.NEW: {Input.OPEN: State.OPEN, Input.INNER: Illegal("stream-start-missing", "", to=State.OPEN)},
        State.OPEN: {Input.CLOSE: State.CLOSED},
        State.CLOSED: {Input.INNER: Illegal("events-after-end", "", stop=True)},
    },
    "message_start",
    "message_stop",
)
BLOCK = Element(
    "block",
    Level.ITEM,
    {
        State.NEW: {Input.OPEN: State.OPEN, Input.DELTA: Illegal("item-never-announced", "", to=State.OPEN)},
        State.OPEN: {Input.CLOSE: State.CLOSED, Input.COMPLETE: Illegal("closing-event-missing", "")},
        State.CLOSED: {Input.DELTA: Illegal("event-out-of-order", "")},
        State.ANY: {
            Input.OPEN_AGAIN: Illegal("event-repeated", ""),
            Input.INDEX_SKIPPED: Illegal("output-index-wrong", ""),
        },
    },
    "content_block_start",
    "content_block_stop",
    "index",
)
INSIDE = Move(MESSAGE, Input.INNER)
MESSAGES = Grammar(
    events={
        "message_start": (Move(MESSAGE, Input.OPEN),),
        "content_block_start": (INSIDE, Move(BLOCK, Input.OPEN)),
        "content_block_delta": (INSIDE, Move(BLOCK, Input.DELTA)),
        "content_block_stop": (INSIDE, Move(BLOCK, Input.CLOSE)),
        "message_delta": (INSIDE,),
        "message_stop": (Move(MESSAGE, Input.CLOSE),),
    },
    other_events=(),
    response=MESSAGE,
    item=BLOCK,
    completed_by="message_stop",
)
START, OPEN, DELTA, CLOSE, FINISH, STOP = MESSAGES.events


def broken_rules(types, index=0, resumed=False):
    steps = [Step(name, position, output_index=index) for position, name in enumerate(types)]
    return [violation.illegal.rule for violation in find_violations(MESSAGES, steps, resumed=resumed)]


@pytest.mark.parametrize(
    ("types", "rules"),
    [
        ([START, OPEN, "ping", DELTA, DELTA, CLOSE, FINISH, STOP], []),
        ([OPEN, DELTA, CLOSE, FINISH, STOP], ["stream-start-missing"]),
        ([START, DELTA, DELTA, CLOSE, FINISH, STOP], ["item-never-announced"]),
        ([START, OPEN, OPEN, DELTA, CLOSE, FINISH, STOP], ["event-repeated"]),
        ([START, OPEN, CLOSE, DELTA, FINISH, STOP], ["event-out-of-order"]),
        ([START, OPEN, DELTA, FINISH, STOP], ["closing-event-missing"]),
        ([START, OPEN, DELTA, STOP, CLOSE, FINISH], ["events-after-end"]),
    ],
)
def test_another_protocol_needs_only_another_table(types, rules):
    assert broken_rules(types) == rules


def test_a_legal_order_is_not_taken_for_one_with_other_indexes_or_another_start():
    whole, rest = [START, OPEN, DELTA, CLOSE, STOP], [DELTA, CLOSE, STOP]
    assert (broken_rules(whole), broken_rules(whole, index=1)) == ([], ["output-index-wrong"])
    assert broken_rules(rest, resumed=True) == []
    assert broken_rules(rest) == ["stream-start-missing", "item-never-announced"]


@pytest.mark.parametrize("protocol", [one for one in adapters() if one.grammar], ids=lambda one: one.name)
def test_every_illegal_transition_names_a_rule_that_runs_on_its_protocol(protocol):
    elements = {move.element for moves in protocol.grammar.events.values() for move in moves}
    transitions = [one for element in elements for row in element.table.values() for one in row.values()]
    rules = [REGISTERED[one.rule] for one in transitions if isinstance(one, Illegal)]
    assert rules
    assert [rule.name for rule in rules if rule.protocols and protocol.name not in rule.protocols] == []
