"""What a request asks of a model, apart from its protocol and from where its history is stored."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from tapdiff.analysis.conversation.canonical import canonical, canonical_json
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.schema import normalize
from tapdiff.analysis.diff.settings import canonical_setting
from tapdiff.tap.model import CLIENT_TOOLS, Item, Protocol, Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import field_named
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.protocols.write import with_call_ids


class PromptItem(NamedTuple):
    role: str  # "user", "assistant", "call", "result", or "stored" for what only the provider can read
    text: str
    attachments: tuple[str, ...] = ()
    call: str = ""  # for a result, the text of its call


class CanonicalPrompt(NamedTuple):
    system: str
    items: tuple[PromptItem, ...]  # at least one is the user's
    contract: frozenset[tuple[str, str]]  # what an answer must keep to: tools by name, the output format and the like
    settings: frozenset[tuple[str, str]]  # with the tools' schemas; they only choose between equal prompts

    @property
    def content(self) -> tuple[str, tuple[PromptItem, ...]]:
        return self.system, self.items

    @property
    def last_user_item(self) -> PromptItem:
        return next(item for item in reversed(self.items) if item.role == "user")

    @property
    def tool_step(self) -> tuple[str, ...]:
        return _tool_step(reversed(self.items))

    @property
    def ending(self) -> "PromptEnding":
        return PromptEnding(self.last_user_item.text, self.tool_step)


class PromptEnding(NamedTuple):
    """What a prompt asks now. Unlike the whole prompt, it is found without walking the history."""

    message: str  # the user's last
    tool_step: tuple[str, ...]


def _tool_step(backwards: Iterable[PromptItem]) -> tuple[str, ...]:
    """Return how far the model has come since the user's last message: the last role, and the latest tool calls."""
    last_role = ""
    calls: list[str] = []
    for item in backwards:
        last_role = last_role or item.role
        if item.role == "call":
            calls.append(item.text)
        elif item.role == "user" or (calls and item.role == "result"):
            break
    return (last_role, *sorted(calls))


def recorded_endings(turns: Iterable[Turn]) -> dict[Turn, PromptEnding]:
    """Return `recorded_prompt(turn).ending` for each turn, in a time that does not grow with a chain's length."""
    messages: dict[Turn, str] = {}
    endings = {}
    for turn in turns:
        own = _dialogue(chain(reversed(turn.sent), reversed(turn.added)))
        message = next((item.text for item in own if item.role == "user"), None)
        if message is None and turn.chained and turn.parent:
            message = messages.get(turn.parent)
        if message is None:
            endings[turn] = recorded_prompt(turn).ending
        else:
            messages[turn] = message
            endings[turn] = PromptEnding(message, _tool_step(_dialogue(turn.backwards())))
    return endings


def _dialogue(items: Iterable[Item]) -> Iterator[PromptItem]:
    return (item for item in map(_prompt_item, items) if item and item.role != "system")


def prompt_of(context: Iterable[Item], request: Request, protocol: Protocol) -> CanonicalPrompt:
    system: list[str] = []
    items = [PromptItem("user", canonical_json(stored.json))] if (stored := request.setting("prompt")) else []
    calls: dict[str | None, str] = {}
    for source in with_call_ids(context):
        if (item := _prompt_item(source)) is None:
            continue
        if item.role == "system":
            system.append(item.text)
            continue
        if item.role == "call":
            calls[source.call_id] = item.text
        elif item.role == "result":
            item = PromptItem(item.role, item.text, item.attachments, calls.get(source.call_id, ""))
        items.append(item)
    if not any(item.role == "user" for item in items):  # the system prompt is then all that is asked
        items.insert(0, PromptItem("user", "\n".join(system)))
        system = []
    settings = {key for setting in request.settings if (key := _setting_key(setting, protocol))}
    contract = {
        (name, value) for name, value in settings if (field := field_named(name)) and field.effect == "contract"
    }
    contract |= {("tools", tool.label) for tool in request.tools if tool.kind in CLIENT_TOOLS}
    settings.update(map(_tool_key, request.tools))
    return CanonicalPrompt("\n".join(system), tuple(items), frozenset(contract), frozenset(settings))


def recorded_prompt(turn: Turn) -> CanonicalPrompt:
    return prompt_of(recorded_context(turn), turn.call.request_or_empty, request_adapter(turn.call).name)


def recorded_context(turn: Turn) -> Iterator[Item]:
    first = turn
    while first.chained and first.parent:
        first = first.parent
    if not first.past_known and (name := external_id(first)):
        yield external_history(name)
    yield from turn.context()


def external_id(turn: Turn) -> str | None:
    """Return the id of the response or conversation that a turn continues, if that began outside the capture."""
    setting = turn.call.request and turn.call.request.setting(turn.link or "")
    return wire.text(setting.meaning) if setting and turn.parent is None and not turn.past_known else None


def external_history(name: str) -> Item:
    """Return a placeholder for a history that only its id stands for."""
    return Item("reference", "", id=name)


@lru_cache(maxsize=1 << 16)
def _prompt_item(item: Item) -> PromptItem | None:
    if item.kind == "reference" or item.wire_type == "compaction":
        return PromptItem("stored", item.id or "")
    if (content := canonical(item)) is None:
        return None
    # The canonical form leaves out what only one protocol has, such as a video or an approval. Here that counts too.
    extras = [part.extra for part in item.parts if part.kind == "other" and part.extra]
    extras += [item.extra] if item.kind == "tool_result" and not item.is_portable and item.extra else []
    return PromptItem(content.role, content.text, (*content.attachments, *map(canonical_json, extras)))


@lru_cache(maxsize=1 << 12)
def _tool_key(tool: Tool) -> tuple[str, str]:
    return f"tool {tool.label}", _as_key(normalize(wire.fields_of(tool.parameters)))


@lru_cache(maxsize=1 << 12)
def _setting_key(setting: Setting, protocol: Protocol) -> tuple[str, str] | None:
    """Return the name and value of a setting that can change the answer and is not its default."""
    field, value = field_named(setting.name), canonical_setting(setting, protocol)
    if value is None or (field and field.effect not in ("contract", "behaviour")):
        return None
    if "schema" in wire.mapping(value):
        value = value | {"schema": normalize(value["schema"])}
    return setting.name or setting.path, _as_key(value)


def _as_key(value: Any) -> str:
    return canonical_json(wire.to_json(int(value) if type(value) is float and value.is_integer() else value))
