"""One call as the model saw it: its settings, its context and its answer, then its findings."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from rich.text import Text

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import clipped, counted, listed
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.measures import spell
from tapdiff.analysis.metrics.prices import cost
from tapdiff.analysis.report.differences import ShownCall
from tapdiff.show import facts
from tapdiff.show.findings import call_number, finding_lines
from tapdiff.show.items import indent_long_json, item_lines, tool_label, tool_name
from tapdiff.show.lines import BLANK, Limit, Line, hanging, plain, quotation, spaced
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import NORMAL_FINISHES, Call

_OLD = Limit(lines=6, characters=500)
_NEW = Limit(lines=40, characters=4_000)
_FIRST_ITEMS, _LAST_ITEMS = 3, 12  # of a long history
_SETTING_LENGTH = 100


def title(call: Call) -> Line:
    return Line(spaced((f"#{call.number}", "bold"), (facts.request_line(call), ""), facts.status(call, "no response")))


def conversation(
    call: Call,
    exchange: Exchange,
    traffic: Traffic,
    findings: Sequence[Finding],
    prices: Mapping[str, Price],
    *,
    full: bool,
    name_of: Callable[[Call], str] = call_number,
) -> Iterator[Line]:
    turn = traffic.turn_of.get(call)
    yield title(call)
    for label, text in _summary(call, turn, prices, full):
        if text:
            yield hanging(Text(f"{label:9} ", "dim"), plain(text))
    if call.request is None:
        yield from _body("request body", exchange.request_body, full)
    else:
        yield from _context(call, turn, full)
    yield from _answer(call, exchange, full)
    if turn and call is turn.call and turn.final is not call:
        yield from _answer(turn.final, None, full, f"answer, from #{turn.final.number}")
    for finding in findings:
        yield BLANK
        yield from finding_lines(finding, name_of)


def _summary(call: Call, turn: Turn | None, prices: Mapping[str, Price], full: bool) -> Iterator[tuple[str, str]]:
    request, answer = call.request_or_empty, call.response
    if call.protocol:
        answered_by = f"answered by {answer.model}" if answer.model not in (None, call.model) else None
        yield "model", ", ".join(filter(None, [call.model, answered_by, f"on {facts.api(call)}", facts.delivery(call)]))
    yield "test", call.test or ""
    yield "call site", call.call_site or ""
    if turn:
        yield "turn", ", ".join(_links(call, turn))
    settings = [f"{one.path}={one.json}" for one in request.settings if one.name != "model"]
    yield "settings", "  ".join(settings if full else (clipped(setting, _SETTING_LENGTH) for setting in settings))
    yield "tools", listed(map(tool_label, request.tools), most=len(request.tools) if full else 20)
    if call.answered:
        price = cost(call, prices)
        yield "tokens", f"{facts.tokens(call)}, {'cost unknown' if price is None else spell(price, 'usd')}"
    yield "time", facts.times(call)
    ids = {"call": call.id, "response": answer.id, "request": call.request_id}
    yield "ids", ", ".join(f"{name} {clipped(value, 80)}" for name, value in ids.items() if value)


def _links(call: Call, turn: Turn) -> Iterator[str]:
    yield str(turn.depth + 1)
    how = "replaying its history" if turn.link == "replay" else turn.link
    if turn.parent:
        yield f"follows #{turn.parent.call.number} by {how}"
    elif turn.chained and not turn.past_known:
        yield f"follows a call that is not in the capture (by {how})"
    if turn.attempts:
        yield "attempts: " + listed(f"#{one.number}" for one in (*turn.attempts, turn.call))
    if call is not turn.call and call not in turn.attempts:
        yield f"requested in #{turn.call.number}"
    if turn.children:
        yield "continued by " + listed(f"#{child.call.number}" for child in turn.children)


def _context(call: Call, turn: Turn | None, full: bool) -> Iterator[Line]:
    shown = ShownCall.of(call, turn)
    items, own = shown.context(), shown.turn
    lead = int(bool(items) and items[0].outside_history)
    rebuilt = range(lead, lead + len(items) - len(own.sent)) if own else range(0)
    old = len(items) - len(own.new_items) if own else 0
    tool_names = {item.call_id: tool_name(item) for item in items if item.kind == "tool_call" and item.call_id}
    folded = range(_FIRST_ITEMS, len(items) - _LAST_ITEMS)
    if own and not own.past_known:
        yield from (BLANK, Line(Text("The server added earlier context that is not in the capture.", "yellow")))
    for index, item in enumerate(items):
        if not full and len(folded) > 1 and index in folded:
            if index == folded[0]:
                yield from (BLANK, Line(Text(f"… {counted(len(folded), 'more item')}; --full shows them", "dim")))
            continue
        limit = None if full else _OLD if index < old and own and own.parent else _NEW
        yield BLANK
        origin = "rebuilt: held by the server" if index in rebuilt else item.path
        yield from item_lines(item, tool_names, limit, origin, full=full)


def _answer(call: Call, exchange: Exchange | None, full: bool, heading: str = "answer") -> Iterator[Line]:
    answer, failure = call.response, facts.failure(call)
    finish = (answer.finish, "" if answer.finish in NORMAL_FINISHES else "yellow")
    yield BLANK
    yield Line(spaced((f"── {heading} ──", "bold"), finish, ("rebuilt from the events" * answer.rebuilt, "yellow")))
    for item in answer.items:
        yield BLANK
        yield from item_lines(item, {}, None if full or item.kind == "message" else _NEW, item.path, full=full)
    if failure:
        yield BLANK
        yield from quotation(failure, None if full else _NEW, "red")
    if exchange and not call.answered and not answer.error:
        yield from _body("response body", exchange.response_body, full)


def _body(name: str, body: bytes, full: bool) -> Iterator[Line]:
    if body:
        yield from (BLANK, Line(spaced((name, "bold"), (counted(len(body), "byte"), "dim"))))
        yield from quotation(indent_long_json(body.decode(errors="backslashreplace")), None if full else _NEW)
