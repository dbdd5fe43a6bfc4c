"""A request's settings and tools, lined up across the sides by what they mean."""

from collections.abc import Hashable

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.report.html.blocks import legible
from tapdiff.analysis.report.html.cases import Case
from tapdiff.analysis.report.html.interning import Texts, ranges
from tapdiff.analysis.report.html.rows import Rows, row
from tapdiff.analysis.report.html.view import Block, Section
from tapdiff.tap.model import Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, meaning

# Settings that hold a name from a fixed list, or an id. Any other string may be a user's words.
_PUBLIC = ("model", "reasoning_effort", "verbosity", "service_tier", "truncation", "previous_response_id")


def settings(case: Case, rows: Rows, texts: Texts) -> list[Section]:
    requests = [(call and call.request) or Request() for call in case.shown]
    compared = all(call and call.request for call in case.shown)
    by_name = [{setting.name or setting.path: setting for setting in request.settings} for request in requests]
    by_label = [{(tool.namespace, tool.label): tool for tool in request.tools} for request in requests]
    sections = [
        Section("settings", ranges(_number(line, compared, rows, texts) for line in _line_up(by_name))),
        Section("tools", ranges(_number(line, compared, rows, texts) for line in _line_up(by_label))),
    ]
    return [section for section in sections if section.rows]


def _line_up[Key, Value](sides: list[dict[Key, Value]]) -> list[tuple[Value | None, ...]]:
    return [tuple([side.get(key) for side in sides]) for key in dict.fromkeys(key for side in sides for key in side)]


def _number(line: tuple[Setting | Tool | None, ...], compared: bool, rows: Rows, texts: Texts) -> int:
    if (known := rows.numbers.get((compared, line))) is not None:
        return known
    differs = compared and len({sent and _meaning(sent) for sent in line}) > 1 and not _is_mechanism(line)
    blocks = [_block(sent, texts) if sent else None for sent in line]
    return rows.add((compared, line), row(blocks, [_text(sent) for sent in line if sent], differs, texts))


def _is_mechanism(line: tuple[Setting | Tool | None, ...]) -> bool:
    """Such as previous_response_id: one protocol's way to do what the other does without a field."""
    sent = next(filter(None, line))
    field = FIELDS.get(sent.name or "") if isinstance(sent, Setting) else None
    if field is None or (field.chat and field.responses):
        return False
    return field.effect == "state" or field.name == "stream_options.include_usage"


def _meaning(sent: Setting | Tool) -> Hashable:
    if isinstance(sent, Setting):
        return canonical_json(wire.to_json(meaning(sent)))
    return sent.kind, sent.description or "", canonical_json(sent.parameters or ""), sent.strict, sent.extra


def _text(sent: Setting | Tool) -> str:
    if isinstance(sent, Setting):
        return legible(wire.to_json(meaning(sent)))
    strict = None if sent.strict is None else f"strict: {wire.to_json(sent.strict)}"
    return "\n".join(map(legible, filter(None, [sent.description, strict, sent.parameters, sent.extra])))


def _block(sent: Setting | Tool, texts: Texts) -> Block:
    if isinstance(sent, Tool):
        return Block("tool", sent.kind, sent.path, sent.label, texts.add(_text(sent)), code=True)
    public = isinstance(sent.value, int | float | None) or (sent.name in _PUBLIC and isinstance(sent.value, str))
    text = sent.json if public else texts.add(_text(sent))
    return Block("setting", sent.name or sent.path, sent.path, text=text, code=True)
