"""The rule sets of `compare`, and the evidence that its rules share."""

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.turns import text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_request, in_response
from tapdiff.analysis.findings.finding import Evidence
from tapdiff.analysis.findings.formatting import listed, quoted
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.tap.model import Item
from tapdiff.tap.protocols.registry import request_adapter

PAIR_RULES = RuleSet[[TurnPair, Comparison]]()
RUN_RULES = RuleSet[[Comparison]]()


def history_path(turn: Turn, item: Item | None = None) -> str:
    """Return where the request holds an item, or the field through which the server supplied it."""
    if item is None:
        return request_adapter(turn.call).paths.history
    return item.path if not turn.chained or item in turn.sent else str(turn.link)


def of_item(turn: Turn, item: Item) -> Evidence:
    """Return an item of the turn's context or of its answer."""
    text = quoted(text_of([item]))
    if item in turn.output:
        return in_response(turn.final, item.path, text, public=False)
    return in_request(turn.call, history_path(turn, item), text, public=False)


def of_answer(turn: Turn) -> Evidence:
    """Return the tools that the answer calls, or else its text."""
    if calls := tool_calls(turn):
        return in_response(turn.final, calls[0].path, f"calls {listed(map(tool_name, calls))}")
    messages = [item for item in turn.output if item.kind == "message"]
    path = messages[0].path if messages else request_adapter(turn.call).paths.output
    text = "".join(part.text for item in messages for part in item.parts)
    return in_response(turn.final, path, quoted(text), public=False)


from tapdiff.analysis.findings.finding import ABSENT  # noqa

FOLLOWS_FROM_CONTEXT = ("answer-changed-kind", "tool-calls-changed", "tool-arguments-changed", "input-tokens-jumped")
item_at = of_item


def protocol(turn: Turn) -> str:
    return request_adapter(turn.call).name


def sent(turn: Turn, path: str, value: str = ABSENT, *, public: bool = False) -> Evidence:
    return in_request(turn.call, path, value, public=public)


def got(turn: Turn, path: str, value: str = ABSENT, *, public: bool = False) -> Evidence:
    return in_response(turn.final, path, value, public=public)
