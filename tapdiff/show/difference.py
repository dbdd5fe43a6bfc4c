"""What differs between two calls, on either protocol. `compare` judges such differences; this only shows them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Indel
from rich.text import Text

from tapdiff.analysis.conversation.canonical import canonical, canonical_json
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.text import word_diff
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.report.escaping import printable
from tapdiff.show import facts
from tapdiff.show.conversation import context_of
from tapdiff.show.items import part_text, speaker, tool_label, tool_name
from tapdiff.show.lines import BLANK, GUTTER, Line, hanging, plain, spaced
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import meaning

_MARKS = {"same": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
_AROUND = 120  # characters kept on each side of a change
_ONE_SIDED_LENGTH = 1_000


class Subject(NamedTuple):
    name: str
    call: Call
    exchange: Exchange
    traffic: Traffic


class _Entry(NamedTuple):
    kind: str  # only entries of one kind are held against each other
    text: str
    path: str = ""


def difference(before: Subject, after: Subject, *, full: bool) -> Iterator[Line]:
    for sign, style, subject in (("- ", "red", before), ("+ ", "green", after)):
        name = spaced((subject.name, f"bold {style}"), (facts.request_line(subject.call), ""))
        yield hanging(Text(sign, style), name)
    yield from _section("settings", _by_kind(_settings(before), _settings(after)), full, inline=True)
    yield from _section("tools", _by_kind(_tools(before, after), _tools(after, before)), full, inline=True)
    for heading, read in (("context", _context), ("answer", _answer)):
        yield from _section(heading, _in_order(read(before), read(after)), full, inline=False)
    yield from _section("outcome", _by_kind(_outcome(before), _outcome(after)), full, inline=True, by_word=False)


def _settings(subject: Subject) -> list[_Entry]:
    settings = (subject.call.request or Request()).settings
    return [_Entry(one.name or one.path, canonical_json(wire.to_json(meaning(one))), one.path) for one in settings]


def _tools(subject: Subject, other: Subject) -> list[_Entry]:
    """Field by field, but for a tool that the other call lacks."""
    in_other = set(map(tool_label, (other.call.request or Request()).tools))
    entries = []
    for tool in (subject.call.request or Request()).tools:
        name = tool_label(tool)
        if name not in in_other:
            entries.append(_Entry(name, tool.description or tool.kind))
            continue
        strict = None if tool.strict is None else wire.to_json(tool.strict)
        fields = {"type": tool.kind, "description": tool.description, "parameters": tool.parameters, "strict": strict}
        for field, text in (fields | {"options": tool.extra}).items():
            entries += [_Entry(f"{name} {field}", canonical_json(text))] if text else []
    return entries


def _context(subject: Subject) -> list[_Entry]:
    call = subject.call
    if call.request is None:
        return _body(subject.exchange.request_body)
    sent = set(map(id, call.request.items))
    items = context_of(call, subject.traffic.turn_of.get(call))
    return [entry for item in items for entry in _item(item, item.path if id(item) in sent else "rebuilt")]


def _answer(subject: Subject) -> list[_Entry]:
    call = subject.call
    if not call.answered and not call.response.error:
        return _body(subject.exchange.response_body)
    return [entry for item in call.response.items for entry in _item(item, item.path)]


def _outcome(subject: Subject) -> list[_Entry]:
    call = subject.call
    told = {
        "status": str(call.status or "no response"),
        "model": call.response.model,
        "finish": call.response.finish,
        "trouble": facts.trouble(call),
        "delivery": facts.delivery(call),
        "tokens": facts.tokens(call),
        "time": facts.times(call),
    }
    return [_Entry(name, text) for name, text in told.items() if text]


def _body(body: bytes) -> list[_Entry]:
    return [_Entry("body", body.decode(errors="backslashreplace"))] if body else []


def _item(item: Item, path: str) -> list[_Entry]:
    if item.kind == "message" and canonical(item) is None:
        return []  # Chat wraps tool calls in an empty message
    call = f"{name}({canonical_json(item.arguments or '')})" if (name := tool_name(item)) else ""
    said = [canonical_json(part_text(part)) for part in item.parts]
    texts = said if item.kind in ("message", "tool_result") else [call, *said]
    texts += [f"[cites {citation}]" for part in item.parts for citation in dict.fromkeys(part.citations)]
    bare = item.id if item.kind == "reference" else canonical_json(item.extra or "")
    return [_Entry(speaker(item)[0], "\n".join(filter(None, texts)) or bare or "", path)]


type _Match = tuple[_Entry | None, _Entry | None]


def _by_kind(olds: Sequence[_Entry], news: Sequence[_Entry]) -> Iterator[_Match]:
    for kind in dict.fromkeys(entry.kind for entry in (*olds, *news)):
        yield from zip_longest(*([entry for entry in side if entry.kind == kind] for side in (olds, news)))


def _in_order(olds: Sequence[_Entry], news: Sequence[_Entry]) -> Iterator[_Match]:
    """Equal entries are aligned first, and those between them by their kind."""
    for same, old, new in _aligned(olds, news, fields=2):
        stretches = [(same, old, new)] if same else _aligned(old, new, fields=1)
        for alike, gone, come in stretches:
            yield from zip(gone, come, strict=True) if alike else [*zip_longest(gone, ()), *zip_longest((), come)]


def _aligned(
    olds: Sequence[_Entry], news: Sequence[_Entry], fields: int
) -> Iterator[tuple[bool, Sequence[_Entry], Sequence[_Entry]]]:
    opcodes = Indel.opcodes([entry[:fields] for entry in olds], [entry[:fields] for entry in news])
    for same, run in groupby(opcodes, lambda step: step.tag == "equal"):
        steps = list(run)
        yield same, olds[steps[0].src_start : steps[-1].src_end], news[steps[0].dest_start : steps[-1].dest_end]


def _section(
    heading: str, matches: Iterable[_Match], full: bool, *, inline: bool, by_word: bool = True
) -> Iterator[Line]:
    both = list(matches)
    changed = [(old, new) for old, new in both if not (old and new and old.text == new.text)]
    if not both:
        return
    same = len(both) - len(changed)
    tally = "the same" if not changed else f"{len(changed):,} different, {same:,} the same" if same else ""
    yield from (BLANK, Line(spaced((f"── {heading} ──", "bold"), (tally, "dim"))))
    for old, new in changed:
        sign, style = ("~", "yellow") if old and new else ("-", "red") if old else ("+", "green")
        entries = [entry for entry in (old, new) if entry]
        paths = " → ".join(dict.fromkeys(entry.path for entry in entries if entry.path))
        if old and new:
            text = _marked(old.text, new.text, full) if by_word else plain(f"{old.text} → {new.text}")
        else:
            text = Text(
                printable(entries[0].text if full else _shortened(entries[0].text, _ONE_SIDED_LENGTH, 0)), style
            )
        if inline and "\n" not in text:
            label = plain(paths or entries[0].kind, "bold")
            yield hanging(Text(f"{sign} ", style), Text("  ").join([label, text]))
        else:
            yield Line(spaced((f"{sign} {entries[0].kind}", f"bold {style}"), (paths, "dim")))
            yield from (Line(line, GUTTER) for line in (text.split(allow_blank=True) if text else ()))


def _marked(before: str, after: str, full: bool) -> Text:
    pieces = word_diff(before, after)
    text = Text()
    for place, (change, piece) in enumerate(pieces):
        if change == "same" and not full:
            piece = _shortened(piece, _AROUND * (place > 0), _AROUND * (place < len(pieces) - 1))
        opening, closing, style = _MARKS[change]
        text.append(opening + printable(piece) + closing, style)
    return text


def _shortened(text: str, head: int, tail: int) -> str:
    hidden = len(text) - head - tail
    if hidden < _AROUND:
        return text
    return f"{text[:head]} … {counted(hidden, 'character')} … {text[len(text) - tail :]}"
