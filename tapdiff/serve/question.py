"""What a request asks, apart from its protocol and from where its history is kept."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import canonical, canonical_json
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import Item, Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, meaning
from tapdiff.tap.protocols.translation import CLIENT_TOOLS
from tapdiff.tap.protocols.write import with_call_ids

_CONTRACT = {field.name for field in FIELDS.values() if field.effect == "contract"}


class Line(NamedTuple):
    speaker: str  # "user", "assistant", "call", "result", or "stored" for what only the provider can read
    text: str
    attachments: tuple[str, ...] = ()
    answers: str = ""  # the call that a result belongs to


class Question(NamedTuple):
    system: str
    lines: tuple[Line, ...]
    contract: frozenset[tuple[str, str]]  # what an answer must keep to: tools by name, the output format and the like
    form: frozenset[str]  # its other settings and its tools' schemas, which only tell twins apart

    @property
    def asked(self) -> str:
        """The user's last words."""
        return next((line.text for line in reversed(self.lines) if line.speaker == "user"), "")

    @property
    def step(self) -> tuple[str, ...]:
        """How far the model has come with those words: who spoke last, and the latest tool calls."""
        calls: list[str] = []
        for line in reversed(self.lines):
            if line.speaker == "call":
                calls.append(line.text)
            elif line.speaker == "user" or (calls and line.speaker == "result"):
                break
        return (*(line.speaker for line in self.lines[-1:]), *sorted(calls))


def question_of(context: Iterable[Item], request: Request) -> Question:
    system: list[str] = []
    lines = [Line("user", canonical_json(prompt.json))] if (prompt := request.setting("prompt")) else []
    calls: dict[str | None, str] = {}
    for item in with_call_ids(context):
        if (line := _line(item)) is None:
            continue
        if line.speaker == "system":
            system.append(line.text)
            continue
        if line.speaker == "call":
            calls[item.call_id] = line.text
        elif line.speaker == "result":
            line = Line(line.speaker, line.text, line.attachments, calls.get(item.call_id, ""))
        lines.append(line)
    if not any(line.speaker == "user" for line in lines):  # the system prompt is then all that is asked
        lines.insert(0, Line("user", "\n".join(system)))
        system = []
    settings = [(setting, value) for setting in request.settings if (value := _setting(setting))]
    contract = {(setting.name or "", value) for setting, value in settings if setting.name in _CONTRACT}
    contract |= {("tools", tool.label) for tool in request.tools if tool.kind in CLIENT_TOOLS}
    form = {*(value for _, value in settings), *map(_tool, request.tools)}
    return Question("\n".join(system), tuple(lines), frozenset(contract), frozenset(form))


def recorded_question(turn: Turn) -> Question:
    return question_of(recorded_context(turn), turn.call.request or Request())


def recorded_context(turn: Turn) -> Iterator[Item]:
    first = turn
    while first.chained and first.parent:
        first = first.parent
    if not first.past_known and (name := outside_id(first)):
        yield unknown_past(name)
    yield from turn.context()


def outside_id(turn: Turn) -> str | None:
    """The response or conversation that a turn continues, where that began outside the capture."""
    setting = turn.call.request and turn.call.request.setting(turn.link or "")
    return wire.text(meaning(setting)) if setting and turn.parent is None and not turn.past_known else None


def unknown_past(name: str) -> Item:
    return Item("reference", "", id=name)


@lru_cache(maxsize=1 << 16)
def _line(item: Item) -> Line | None:
    if item.kind == "reference" or item.wire_type == "compaction":
        return Line("stored", item.id or "")
    if (said := canonical(item)) is None:
        return None
    # A gist leaves out what only one protocol has, such as a video or an approval. Here that is part of the question.
    unread = [part.extra for part in item.parts if part.kind == "other" and part.extra]
    unread += [item.extra] if item.kind == "tool_result" and not item.is_portable and item.extra else []
    return Line(said.speaker, said.text, (*said.attachments, *map(canonical_json, unread)))


@lru_cache(maxsize=1 << 12)
def _tool(tool: Tool) -> str:
    return f"{tool.label}({canonical_json(tool.parameters or '')})"


@lru_cache(maxsize=1 << 12)
def _setting(setting: Setting) -> str | None:
    field = FIELDS.get(setting.name or "")
    if field and (field.effect not in ("contract", "behaviour") or meaning(setting) == field.default):
        return None
    value = meaning(setting)
    value = int(value) if type(value) is float and value.is_integer() else value
    return f"{setting.name or setting.path}={canonical_json(wire.to_json(value))}"
