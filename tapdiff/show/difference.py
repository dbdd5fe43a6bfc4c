"""`show --diff`: the rows in which the diff found a change. It shows them, where `compare` and `gateway` judge."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.diff import Change, Location, Row, diff_responses
from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.report.differences import ShownCall, change_field, change_reason, default_values, diff_calls
from tapdiff.analysis.report.escaping import printable
from tapdiff.show import facts
from tapdiff.show.items import part_text, role_label, tool_label, tool_name
from tapdiff.show.lines import BLANK, GUTTER, Line, hanging, plain, spaced
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Setting, Tool
from tapdiff.tap.protocols import wire

_MARKS = {"same": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
_AROUND = 120  # characters kept on each side of a change
_ONE_SIDED_LENGTH = 1_000
_FIELDS_IN_TEXT = ("", "name", "arguments")  # a change in these shows in an item's own text


class DiffSide(NamedTuple):
    name: str
    shown: ShownCall
    exchange: Exchange


class _ChangedText(NamedTuple):
    """What to print for one change. A side is None where it lacks the thing."""

    label: str
    before: str | None
    after: str | None
    note: str = ""
    is_block: bool = False  # its text goes under its label, and not beside it
    by_word: bool = True


type _ChangedRows = list[list[_ChangedText]]  # an entry for each row, which is empty where the sides are the same


def difference(before: DiffSide, after: DiffSide, *, full: bool) -> Iterator[Line]:
    for sign, style, side in (("- ", "red", before), ("+ ", "green", after)):
        name = spaced((side.name, f"bold {style}"), (facts.request_line(side.shown.call), ""))
        yield hanging(Text(sign, style), name)
    for heading, rows in _sections(before, after).items():
        if not rows:
            continue
        same = rows.count([])
        tally = (
            "the same" if same == len(rows) else f"{len(rows) - same:,} different, {same:,} the same" if same else ""
        )
        yield from (BLANK, Line(spaced((f"── {heading} ──", "bold"), (tally, "dim"))))
        yield from (line for row in rows for changed in row for line in _lines(changed, full))


def _sections(before: DiffSide, after: DiffSide) -> dict[str, _ChangedRows]:
    calls = before.shown.call, after.shown.call
    diff = diff_calls(before.shown, after.shown)
    sent = [set(call.request_or_empty.items) for call in calls]
    received = [set(side.shown.final.response.items) for side in (before, after)]
    # What the reader could not parse is compared as text.
    request_bodies = [None if side.shown.call.request else side.exchange.request_body for side in (before, after)]
    response_bodies = [
        None if _has_answer(side.shown.call) else side.exchange.response_body for side in (before, after)
    ]
    return {
        "settings": _changed(diff.settings, lambda row: _setting(row, calls)),
        "tools": _changed(diff.tools, _tool),
        "context": _changed(diff.context, lambda row: _items(row, sent)) + _bodies(request_bodies),
        "answer": _changed(diff.answer, lambda row: _items(row, received)) + _bodies(response_bodies),
        "outcome": _outcome(before.shown.final, after.shown.final),
    }


def _changed[Thing](rows: Sequence[Row[Thing]], texts: Callable[[Row[Thing]], Iterator[_ChangedText]]) -> _ChangedRows:
    return [list(texts(row)) if row.changes else [] for row in rows]


def _json(value: Any) -> str | None:
    return None if value is None else canonical_json(wire.to_json(value))


def _value(location: Location | None) -> str | None:
    value = location.value if location else None
    return value if isinstance(value, str) else _json(value)


def _arrow(*names: str) -> str:
    return " → ".join(dict.fromkeys(filter(None, names)))


def _reasons(changes: Sequence[Change]) -> str:
    return ", ".join(dict.fromkeys(filter(None, map(change_reason, changes))))


def _field(label: str, change: Change) -> _ChangedText:
    return _ChangedText(label, _value(change.source), _value(change.target), change_reason(change))


def _setting(row: Row[Setting], calls: Sequence[Call]) -> Iterator[_ChangedText]:
    if row.sources or row.targets:
        before, after = (_json(side[0].meaning) if side else None for side in (row.sources, row.targets))
    else:  # both sides omit it, and their defaults differ
        before, after = (_json(value) or "unset" for value in default_values(row.changes[0], calls))
    paths = [setting.path for setting in (*row.sources, *row.targets)] or [row.changes[0].name]
    yield _ChangedText(_arrow(*paths), before, after, _reasons(row.changes))


def _tool(row: Row[Tool]) -> Iterator[_ChangedText]:
    label = _arrow(*map(tool_label, (*row.sources, *row.targets)))
    if row.sources and row.targets:
        yield from (_field(f"{label} {change_field(change)}".strip(), change) for change in row.changes)
    else:
        before, after = (side[0].description or side[0].kind if side else None for side in (row.sources, row.targets))
        yield _ChangedText(label, before, after, _reasons(row.changes))


def _items(row: Row[Item], on_the_wire: Sequence[set[Item]]) -> Iterator[_ChangedText]:
    sides = row.sources, row.targets
    roles = [" + ".join(dict.fromkeys(role_label(item)[0] for item in items)) for items in sides]
    paths = [
        ", ".join(dict.fromkeys(item.path if item in own else "rebuilt" for item in items))
        for items, own in zip(sides, on_the_wire, strict=True)
    ]
    before, after = ("\n".join(map(_item_text, items)) if items else None for items in sides)
    note = "  ".join(filter(None, [_arrow(*paths), _reasons(row.changes)]))
    yield _ChangedText(_arrow(*roles), before, after, note, is_block=True)
    for change in row.changes:
        if (field := change_field(change)) not in _FIELDS_IN_TEXT:
            yield _field(f"  {field}", change)._replace(note="")


def _item_text(item: Item) -> str:
    call = f"{name}({canonical_json(item.arguments or '')})" if (name := tool_name(item)) else ""
    parts = [canonical_json(part_text(part)) for part in item.parts]
    texts = parts if item.kind in ("message", "tool_result") else [call, *parts]
    bare = item.id if item.kind == "reference" else canonical_json(item.extra or "")
    return "\n".join(filter(None, texts)) or bare or ""


def _has_answer(call: Call) -> bool:
    return call.answered or call.response.error is not None


def _bodies(bodies: Sequence[bytes | None]) -> _ChangedRows:
    before, after = (body.decode(errors="backslashreplace") if body else None for body in bodies)
    if before is None and after is None:
        return []
    return [[] if before == after else [_ChangedText("body", before, after, is_block=True)]]


def _outcome(before: Call, after: Call) -> _ChangedRows:
    """Return the responses' fields beside their items, and then how the responses were delivered."""

    def field(row: Row[Location]) -> Iterator[_ChangedText]:
        for change in row.changes:
            yield _field(_arrow(*(location.path for location in change.locations)), change)._replace(by_word=False)

    rows = _changed(diff_responses(before, after, items=((), ())).fields.rows, field)
    for label, fact in {"failure": facts.failure, "delivery": facts.delivery, "time": facts.times}.items():
        if (texts := (fact(before) or None, fact(after) or None)) != (None, None):
            rows.append([] if texts[0] == texts[1] else [_ChangedText(label, *texts, by_word=False)])
    return rows


def _lines(changed: _ChangedText, full: bool) -> Iterator[Line]:
    before, after = changed.before, changed.after
    if before is not None and after is not None:
        sign, style = "~", "yellow"
        text = _marked(before, after, full) if changed.by_word else plain(f"{before} → {after}")
    else:
        sign, style, whole = ("+", "green", after or "") if before is None else ("-", "red", before)
        text = Text(printable(whole if full else _shortened(whole, _ONE_SIDED_LENGTH, 0)), style)
    if changed.is_block or "\n" in text:
        yield Line(spaced((f"{sign} {changed.label}", f"bold {style}"), (changed.note, "dim")))
        yield from (Line(line, GUTTER) for line in (text.split(allow_blank=True) if text else ()))
    else:
        pieces = [plain(changed.label, "bold"), text, plain(changed.note and f"({changed.note})", "dim")]
        yield hanging(Text(f"{sign} ", style), Text("  ").join(filter(None, pieces)))


def _marked(before: str, after: str, full: bool) -> Text:
    if before == after and not full:
        return Text(printable(_shortened(before, _AROUND, 0)))
    pieces = word_diff(before, after)
    text = Text()
    for index, (change, piece) in enumerate(pieces):
        if change == "same" and not full:
            piece = _shortened(piece, _AROUND * (index > 0), _AROUND * (index < len(pieces) - 1))
        opening, closing, style = _MARKS[change]
        text.append(opening + printable(piece) + closing, style)
    return text


def _shortened(text: str, head: int, tail: int) -> str:
    hidden = len(text) - head - tail
    if hidden < _AROUND:
        return text
    return f"{text[:head]} … {counted(hidden, 'character')} … {text[len(text) - tail :]}"
