"""Calls, one to a line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.text import Text

from tapdiff.analysis.conversation.canonical import by_model
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import clipped, counted
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.terminal import SEVERITY_STYLES
from tapdiff.show import facts
from tapdiff.show.columns import Columns
from tapdiff.show.findings import finding_summary
from tapdiff.show.items import part_text, tool_name
from tapdiff.show.lines import BLANK, Line, StyledText, hanging, plain
from tapdiff.tap.model import NORMAL_FINISHES, Call, Item
from tapdiff.tap.protocols.routes import address

_NUMBERS = ("#", "in", "out", "took")
_SHARED = {"api": "on", "model": "to"}  # written once, below the list, where all calls agree
_DISPENSABLE = ("utc", "call site", "in", "out", "model", "took")  # in the order in which a narrow terminal drops them
_ROOM_FOR_TEXT = 18
_EXCERPT_LENGTH = 60
# A call's number is its index by start time, so it is not known while an earlier call may still be running.
_LIVE_WIDTHS = {"id": 16, "utc": 8, "api": 9, "model": 18, "status": 6, "in": 7, "out": 6, "took": 7, "response": 60}
_LIVE_WHEN_NARROW = ("id", "utc", "status", "took", "response")
_NARROW = 110


def _call_cells(call: Call) -> dict[str, StyledText]:
    """Return the cells that need nothing but the call itself."""
    usage = call.response.usage
    input_count, output_count = (usage.input, usage.output) if usage else (None, None)
    return {
        "utc": (f"{started:%H:%M:%S}" if (started := call.start_time) else "", "dim"),
        "api": (facts.api(call), ""),
        "model": (_excerpt(call.model or "", 32), ""),
        "status": facts.status(call),
        "in": ("" if input_count is None else f"{input_count:,}", ""),
        "out": ("" if output_count is None else f"{output_count:,}", ""),
        "took": (facts.duration(call.total_ms or None), ""),
        "request": (_request_cell(call), "cyan"),
        "response": _response_cell(call),
    }


def listing(
    calls: Sequence[Call], traffic: Traffic, findings: Mapping[Call, Sequence[Finding]], width: int | None
) -> Iterator[Line]:
    """Yield the list. `width` is a terminal's. A pipe has none, and gets every column."""
    total = counted(len(traffic.calls), "call")
    if not calls:
        yield Line(
            plain(
                f"No call matches the filters. The capture has {total}."
                if traffic.calls
                else "The capture holds no calls."
            )
        )
        return
    rows = [
        {"#": (str(call.number), "bold"), "follows": (_follows(call, traffic), "dim")}
        | {"test": (_test_cell(call, width), ""), "call site": (one_line(call.call_site or ""), "dim")}
        | _call_cells(call)
        | {"finding": _worst(findings.get(call, ()))}
        for call in calls
    ]
    texts = {title: {row[title][0] for row in rows} for title in rows[0]}
    shared = [title for title in _SHARED if len(texts[title] - {""}) == 1 and texts[title] != {"other"}]
    titles = [title for title in texts if texts[title] != {""} and title not in shared]
    columns = _columns(titles, rows, width)
    yield Line(columns.head())
    yield from (Line(columns.row([row[title] for title in columns.titles])) for row in rows)
    yield BLANK
    shown = total if len(calls) == len(traffic.calls) else f"{len(calls):,} of {total}"
    about = "".join(f" {_SHARED[title]} {max(texts[title])}" for title in shared)
    yield Line(plain(f"{shown}{about}. To read one, add its number to the command.", "dim"))


def _columns(titles: list[str], rows: list[dict[str, StyledText]], width: int | None) -> Columns:
    widths = Columns.around(titles, [[row[title] for title in titles] for row in rows]).widths
    wanted = dict(zip(titles, widths, strict=True))
    for title in _DISPENSABLE:
        if width and sum(min(size, _ROOM_FOR_TEXT) + 2 for size in wanted.values()) - 2 > width:
            wanted.pop(title, None)
    return _fitted(wanted, width, narrowest=8)


def _fitted(widths: Mapping[str, int], width: int | None, narrowest: int) -> Columns:
    columns = Columns(list(widths), list(widths.values()), [n for n, title in enumerate(widths) if title in _NUMBERS])
    if width:
        columns.shrink(width, narrowest, whole=("finding",))
    return columns


def _excerpt(text: str, length: int = _EXCERPT_LENGTH) -> str:
    return one_line(clipped(" ".join(text[: length * 10].split()), length))


def _test_cell(call: Call, width: int | None) -> str:
    """Return the test. A terminal cuts a long cell at its end, so there it goes without its file."""
    test = call.test or ""
    return one_line(test.partition("::")[2] or test if width else test)


def _follows(call: Call, traffic: Traffic) -> str:
    if (turn := traffic.turn_of.get(call)) is None:
        return ""
    tries = [*turn.attempts, turn.call]
    if call not in tries:
        return f"#{turn.call.number} poll"
    if index := tries.index(call):
        return f"#{tries[index - 1].number} retry"
    return (
        f"#{turn.parent.call.number}" if turn.parent else "not recorded" if turn.chained and not turn.past_known else ""
    )


def _worst(findings: Sequence[Finding]) -> StyledText:
    serious = [finding for finding in findings if finding.at_least("warning")]
    if not serious:
        return "", ""
    return serious[0].rule + (f" +{len(serious) - 1}" if serious[1:] else ""), SEVERITY_STYLES[serious[0].severity]


def _item_excerpt(item: Item) -> str:
    """Return the item's text, or else its attachments: text tells calls apart better."""
    return item.text or " ".join(map(part_text, item.parts)) or f"[{item.wire_type or 'empty'}]"


def _request_cell(call: Call) -> str:
    if not call.generates:
        return _excerpt(f"{call.method} {address(call.url).path}")
    items = call.request_or_empty.items
    last = next((item for item in reversed(items) if not item.is_instruction and not by_model(item)), None)
    if last is None:
        return _excerpt(_item_excerpt(items[-1]) if items else "")
    return _excerpt(f"[result] {_item_excerpt(last)}" if last.kind == "tool_result" else _item_excerpt(last))


def _response_cell(call: Call) -> StyledText:
    if failure := facts.failure(call):
        return _excerpt((call.response.error and call.response.error.message) or failure), "red"
    items, finish = call.response.items, call.response.finish
    calls = [f"{tool_name(item)}({item.arguments or ''})" for item in items if item.kind == "tool_call"]
    text = " ".join(calls or [_item_excerpt(item) for item in items if item.kind == "message" and item.parts])
    if finish not in (None, *NORMAL_FINISHES):
        return _excerpt(f"[{finish}] {text}"), "yellow"
    return _excerpt(text), "yellow" if calls else ""


class LiveListing:
    """Calls as they finish, in columns of fixed widths."""

    def __init__(self, width: int | None) -> None:
        titles = _LIVE_WHEN_NARROW if width and width < _NARROW else list(_LIVE_WIDTHS)
        self._columns = _fitted({title: _LIVE_WIDTHS[title] for title in titles}, width, _LIVE_WIDTHS["model"])

    def head(self) -> Line:
        return Line(self._columns.head())

    def lines(self, call: Call, findings: Iterable[Finding]) -> Iterator[Line]:
        cells = {"id": (one_line(call.id), "dim")} | _call_cells(call)
        if not cells["response"][0] and not call.generates:
            cells["response"] = cells["request"]
        yield Line(self._columns.row([cells[title] for title in self._columns.titles]))
        for finding in findings:
            yield hanging(Text("  "), finding_summary(finding))
