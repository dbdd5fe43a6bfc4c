"""Which value of a request an error is about. It goes by the paths and names in the error, not by its wording."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tapdiff.analysis.check.api_errors import error_of, error_text
from tapdiff.analysis.diff import Location
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Call, EncryptedDigest, Item, Request, Tool
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import request_adapter

FORM_KEYS = ("role", "type")

_PYDANTIC_LOCATION = re.compile(r"""["']loc["']: ?[\[(]((?:"[^"]*"|'[^']*'|[\w, ])+)""")
_WORD = re.compile(r"""(?P<quote>['"`])?(?P<text>[\w$](?:[\w$\[\]-]|\.(?=[\w$]))*)(?P<colon>:)?""")
_NUMBERED_STEP = re.compile(r"\.(\d+)(?=\.|$)")
_NO_PLAIN_WORD = re.compile(r"[_.\[$]|[a-z][A-Z]")
_STEP_END = re.compile(r"[.\[]|$")
_ROOT = re.compile(r"^(?:body|\w*Request)\.")
# Any error may use these as plain words, so they name a field only in quotes or before a colon.
_EVERYDAY_WORDS = frozenset(
    [
        "content", "description", "format", "function", "include", "input", "items", "message", "model", "n", "prompt",
        "properties", "reasoning", "required", "status", "stop", "store", "stream", "text", "tool", "type", "user",
    ]
)  # fmt: skip
# Every server takes these roles and types, and errors list them as the alternatives.
_UNIVERSAL = ("user", "assistant", "tool", "message", "text", "function")
_ITEM_KEYS = ("id", "call_id", "name", "arguments", "status")
_LONGEST_NAME = 500  # characters; gateways make ids of 400


class Named(NamedTuple):
    """A value of a request or a response, with the key that an error would call it by. A whole item has no key."""

    location: Location  # with the setting, tool or item that holds it
    key: str = ""
    value: str | EncryptedDigest | None = None

    @property
    def path(self) -> str:
        return self.location.path

    @property
    def shown(self) -> str:
        if isinstance(self.value, EncryptedDigest):
            return Message("{:,} characters", self.value.size)
        if self.value is None:
            return Message("(present)")
        return Name(self.value) if self.key in (*FORM_KEYS, "id", "call_id", "status") else self.value

    @property
    def kind(self) -> str | None:
        """The type or role of the part, item or tool that holds it."""
        tool, item, part = self.location.tool, self.location.item, self.location.part
        of_item = item and (item.wire_type or item.role)
        return identifier((part and part.wire_type) or of_item or (tool and tool.kind) or None)

    @property
    def is_universal(self) -> bool:
        return self.key in FORM_KEYS and self.value in _UNIVERSAL


def path_in_error(call: Call) -> str | None:
    """Return the path that an error gives in a place made for one: `param`, Pydantic's `loc`, or the vendor's own."""
    error = error_of(call)
    found = _PYDANTIC_LOCATION.search(_whole_text(call))
    steps = [step.strip(" \"'") for step in found[1].split(",")] if found else []
    # Pydantic also lists the types that it tried.
    location = _as_path(".".join([step for step in steps if re.fullmatch(r"[a-z_\d]+", step) and step != "str"]))
    in_message = request_adapter(call).refused_path(error.message) if call.protocol else None
    return identifier(error.param) or identifier(location) or identifier(in_message)


def _whole_text(call: Call) -> str:
    return f"{error_text(call)} {error_of(call).extra or ''}".replace('\\"', '"')


def _as_path(name: str) -> str:
    return _ROOT.sub("", _NUMBERED_STEP.sub(r"[\1]", name))


def names_in_error(call: Call) -> dict[str, bool]:
    """Return an error's path and then its words, each with whether it is surely a name."""
    text = _whole_text(call)
    names = dict.fromkeys(filter(None, [path_in_error(call)]), True)
    for found in _WORD.finditer(_PYDANTIC_LOCATION.sub("", text)):
        word = found["text"]
        if found["quote"] or found["colon"] or _NO_PLAIN_WORD.search(word):
            names[word] = True
        elif word.lower() not in _EVERYDAY_WORDS:
            names.setdefault(word, False)
    return {_as_path(name): is_sure for name, is_sure in names.items()}


def named_value(call: Call) -> Named | None:
    """Return the value that the error points at. A path narrows the search, and the first name ends it."""
    names = {_plain(name): is_sure for name, is_sure in names_in_error(call).items()}
    values = list(_of_request(call.request_or_empty))
    by_root: dict[str, list[Named]] = {}
    for one in values:
        by_root.setdefault(_plain(_root(one.location)), []).append(one)
    for name in sorted(names, key=lambda name: not names[name]):
        starts = (name[: step.start()] for step in _STEP_END.finditer(name))
        if root := next(filter(by_root.__contains__, starts), None):
            return _at_path(name, by_root[root], names)
    if found := _first_named(values, names):
        return found
    # Servers that lack a role seldom say which.
    roles = [one for one in values if one.key.endswith("role") and not one.is_universal]
    return max(roles, key=lambda one: one.value != "system", default=None) if "role" in names else None


def _at_path(path: str, values: list[Named], names: dict[str, bool]) -> Named:
    """Return the deepest of one setting's, tool's or message's values that an error's path and names lead to."""
    on_path = [one for one in values if _is_under(path, _plain(one.path))]
    deepest = max(on_path, key=lambda one: len(one.path), default=None)
    below = [one for one in values if deepest is None or (_is_under(one.path, deepest.path) and one is not deepest)]
    # A validator puts the variants that it tried into the path, so that only the last step is a key.
    by_key = next((one for one in below if _plain(one.path).endswith(f".{path.rpartition('.')[2]}")), None)
    return by_key or _first_named(below, names) or deepest or values[0]


def _first_named(values: list[Named], names: dict[str, bool]) -> Named | None:
    by_name: dict[str, Named] = {}
    for one in values:
        is_a_name = one.key in (*FORM_KEYS, "id", "call_id", "name") and not one.is_universal
        if is_a_name and type(one.value) is str and len(one.value) <= _LONGEST_NAME:
            by_name.setdefault(_plain(one.value), one)
        elif one.key not in ("", *FORM_KEYS, *_ITEM_KEYS):
            by_name.setdefault(_plain(one.key.rpartition(".")[2]), one)
    found = (
        by_name[name]
        for name, is_sure in names.items()
        if name in by_name and (is_sure or by_name[name].key in FORM_KEYS)
    )
    return next(found, None)


def _plain(path: str) -> str:
    """Return one spelling for snake_case and camelCase, which Google's errors mix."""
    return path.replace("_", "").lower()


def _is_under(path: str, holder: str) -> bool:
    return path == holder or path.startswith((f"{holder}.", f"{holder}["))


def _root(location: Location) -> str:
    """Return the path of the setting, tool or whole message that holds a value."""
    if location.item:
        return location.item.message_path
    return (location.setting or location.tool or location).path


def _of_request(request: Request) -> Iterator[Named]:
    for setting in request.settings:
        if setting.name != "model":  # which nearly every error mentions
            yield Named(Location(setting.path, setting=setting), setting.path, wire.text_or_json(setting.value))
    for tool in request.tools:
        yield from _of_tool(tool)
    yield from values_of(request.items)


def _of_tool(tool: Tool) -> Iterator[Named]:
    holder = Location(tool.path, tool=tool)
    yield Named(holder)
    yield from _members(holder, {"type": tool.kind})
    body = holder._replace(path=tool.fields_path)
    yield from _members(body, {"name": tool.name, "strict": tool.strict, **wire.fields_of(tool.extra)})
    pending = [(f"{body.path}.{dict(tool.wire_keys).get('parameters', 'parameters')}", parsed(tool.parameters))]
    for path, schema in pending:
        for key, value in wire.mapping(schema).items():
            inner = path + path_suffix((key,))
            pending.append((inner, value))
            is_keyword = not path.endswith(".properties") and key != "type"
            yield Named(holder._replace(path=inner), key if is_keyword else "")


def values_of(items: Iterable[Item]) -> Iterator[Named]:
    """Yield each item, its role, type, ids and other fields, and the same of its parts."""
    for item in items:
        holder = Location(item.path, item=item)
        is_a_field = item.kind == "reasoning" and not item.wire_type  # of a Chat message
        yield Named(holder, item.path.rpartition(".")[2], item.text) if is_a_field else Named(holder)
        fields = {
            "role": None if item.outside_history else item.role,
            "type": item.wire_type,
            **{key: getattr(item, key) for key in _ITEM_KEYS},
            "encrypted_content": item.encrypted_digest,
        }
        for key, value in fields.items():
            if value is not None:
                yield Named(holder._replace(path=item.path_of(key)), key, value)
        yield from _members(holder, wire.fields_of(item.extra))
        on_message = wire.mapping(wire.fields_of(item.beside).get("message"))
        yield from _members(holder._replace(path=item.path.rpartition(".")[0]), on_message)
        for part in item.parts:
            of_part = holder._replace(path=part.path, part=part)
            yield Named(of_part)
            yield from _members(of_part, {"type": part.wire_type, "detail": part.detail, **wire.fields_of(part.extra)})


def _members(holder: Location, fields: wire.Object) -> Iterator[Named]:
    for key, value in fields.items():
        if value is not None:
            yield Named(holder._replace(path=holder.path + path_suffix((key,))), key, wire.text_or_json(value))
