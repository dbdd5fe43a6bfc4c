"""The rules of `compare`, by what they are asked about."""

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.analysis.findings.formatting import quoted
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.tap.model import Item, Protocol

PAIR_RULES = RuleSet[[TurnPair, Comparison]]()
RUN_RULES = RuleSet[[Comparison]]()

FOLLOWS_FROM_CONTEXT = ("answer-changed-kind", "tool-calls-changed", "tool-arguments-changed", "input-tokens-jumped")


def protocol(turn: Turn) -> Protocol:
    return turn.call.protocol or "responses"


def sent(turn: Turn, path: str, value: str = ABSENT, *, public: bool = False) -> Evidence:
    return Evidence(turn.call, "request", path, value, public=public)


def item_at(turn: Turn, item: Item) -> Evidence:
    """An item of its context or of its answer."""
    text = quoted(text_of([item]))
    return got(turn, item.path, text) if item in turn.output else sent(turn, history_path(turn, item), text)


def got(turn: Turn, path: str, value: str = ABSENT, *, public: bool = False) -> Evidence:
    return Evidence(turn.final, "response", path, value, public=public)


def history_path(turn: Turn, item: Item | None = None) -> str:
    """Where the request holds an item, or the field through which the server supplied it."""
    if item is None:
        return "messages" if protocol(turn) == "chat" else "input"
    return item.path if item in turn.sent or not turn.chained else str(turn.link)


def output_path(turn: Turn) -> str:
    return "choices[0].message" if protocol(turn) == "chat" else "output"
