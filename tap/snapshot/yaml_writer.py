"""JSON values as YAML in which a repeated value is written once.

A long value that comes again is an alias. An object that is much like an earlier one merges it with `<<`. A run of
members from an earlier list is `...`, which is the only addition to YAML.

PyYAML's emitters are not used. They refuse a block to a text with a tab or a trailing space, and libyaml's also to one
with an emoji, so that an edit to such a prompt would change one long escaped line, and the bytes would depend on the
build. `plain_yaml` reads the result.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress, count, repeat
from operator import attrgetter, is_, is_not
from typing import Any

from tapdiff.tap.importers.plain_yaml import Operator

# Below these sizes in characters, a value is easier to read in place than to look up.
_LEAST_SHARED_TEXT = 40
_LEAST_SHARED = 80
_LEAST_MERGED_FIELDS = 3
_LINE_WIDTH = 120
_LONGEST_KEY = 1000  # YAML needs a `?` before a key of over 1,024 characters

_UNPRINTABLE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff"
_NEEDS_ESCAPE = re.compile(f"[{_UNPRINTABLE}]")
# Editors and commit hooks trim white space at the end of a line or a file.
_NO_LITERAL = re.compile(rf"[{_UNPRINTABLE}]|[ \t](?:\n|\Z)|\n\n\Z|\A\n\Z")
_PLAIN = re.compile(rf"(?:[^\W\d]|[$/])[^\n\t{_UNPRINTABLE}]*")
_ENDS_PLAIN = re.compile(r": | #|[:\s]\Z")
_FLOW_MARKS = re.compile(r"[,\[\]{}?]")
_KEYWORDS = frozenset(["true", "false", "null", "yes", "no", "on", "off", "y", "n"])
_NOT_IN_ANCHOR = re.compile(r"[^A-Za-z0-9_-]")

_size = attrgetter("size")


@dataclass(eq=False, slots=True)
class _Value:
    """A distinct JSON value. Equal values are one object, so they compare at once."""

    scalar: Any = None
    keys: tuple[str, ...] | None = None
    members: "tuple[_Value, ...] | None" = None
    size: int = 0
    first: "_Node | None" = None  # where it was first written


@dataclass(eq=False, slots=True)
class _Node:
    """One place in the document: a scalar, a mapping, a sequence or an alias."""

    name: str = ""  # of the field that it is in, which names its anchor
    scalar: Any = None
    fields: "list[tuple[str, _Node]] | None" = None  # the keys are in YAML already
    members: "list[_Node] | None" = None
    alias_of: "_Node | None" = None
    has_alias: bool = False
    anchor: str = ""


@dataclass
class _Planner:
    """Decides, in the document's order, which values refer to earlier ones."""

    _distinct: dict[object, _Value] = field(default_factory=dict)
    _by_identity: dict[int, _Value] = field(default_factory=dict)
    _last_mapping: dict[tuple[str, tuple[str, ...]], _Value] = field(default_factory=dict)
    _last_list: dict[str, dict[_Value, _Value]] = field(default_factory=dict)  # by field, for each member

    def record(self, fields: dict[str, Any]) -> _Node:
        return _Node(fields=[(key, self._node(self._value(value), key)) for key, value in fields.items()])

    def _value(self, given: Any) -> _Value:
        if type(given) not in (dict, list):
            return self._distinct.setdefault((type(given), given), _Value(given, size=len(str(given))))
        if known := self._by_identity.get(id(given)):  # a history shares its items with the turn before
            return known
        keys = tuple(given) if type(given) is dict else None
        members = tuple(
            mapped(self._value, given, self._by_identity) if keys is None else map(self._value, given.values())
        )
        size = sum(map(len, keys or ())) + sum(map(_size, members)) + 2 * len(members)
        value = self._distinct.setdefault((keys, members), _Value(None, keys, members, size))
        self._by_identity[id(given)] = value
        return value

    def _node(self, value: _Value, name: str) -> _Node:
        is_text = value.members is None and " " in str(value.scalar)
        if value.first and value.size >= (_LEAST_SHARED_TEXT if is_text else _LEAST_SHARED):
            return _alias(value)
        node = _Node(name, value.scalar)
        if value.keys is not None:
            node.fields = self._fields(value, name)
        elif value.members is not None:
            node.members = list(self._members(value, name))
        value.first = value.first or node
        return node

    def _fields(self, value: _Value, name: str) -> list[tuple[str, _Node]]:
        keys, members = value.keys or (), value.members or ()
        base = self._last_mapping.get((name, keys))
        earlier = base.members or () if base else ()
        same = {key: new.size for key, new, old in zip(keys, members, earlier, strict=False) if new is old}
        merged = []
        if base and len(same) >= _LEAST_MERGED_FIELDS and sum(same.values()) + sum(map(len, same)) >= _LEAST_SHARED:
            merged.append((Operator.MERGE.value, _alias(base)))
        else:
            same = {}
        pairs = zip(keys, members, strict=True)
        own = [(_flow_scalar(key), self._node(member, key)) for key, member in pairs if key not in same]
        if not merged:
            self._last_mapping[name, keys] = value
        return merged + own

    def _members(self, value: _Value, name: str) -> Iterator[_Node]:
        members, position = value.members or (), 0
        last_list = self._last_list.setdefault(name, {})
        while position < len(members):
            source = last_list.get(members[position]) if members[position].members is not None else None
            earlier = source.members or () if source and source is not value else ()
            start = earlier.index(members[position]) if earlier else 0
            length = _common_length(members[position:], earlier[start:]) if earlier else 0
            if source and length > 1 and sum(map(_size, members[position : position + length])) >= _LEAST_SHARED:
                yield _spread(source, start, start + length)
                position += length
            else:
                yield self._node(members[position], name)
                position += 1
        last_list.update(dict.fromkeys(members, value))


def _common_length(one: tuple[_Value, ...], another: tuple[_Value, ...]) -> int:
    return next(compress(count(), map(is_not, one, another)), min(len(one), len(another)))


def mapped[Made](make: Callable[[Any], Made], members: list[Any], known: Mapping[int, Made]) -> list[Made]:
    """Return `make` of each member. Those that are `known` by their address, as a re-sent history is, cost no call."""
    made: list[Any] = list(map(known.get, map(id, members)))
    for at in list(compress(count(), map(is_, made, repeat(None)))):
        made[at] = make(members[at])
    return made


def _alias(value: _Value) -> _Node:
    assert value.first, "only a value that was written is referred to"
    value.first.has_alias = True
    return _Node(alias_of=value.first)


def _spread(source: _Value, start: int, end: int) -> _Node:
    fields = [(Operator.SPREAD.value, _alias(source))]
    if start:
        fields.append(("from", _Node(scalar=start)))
    if end < len(source.members or ()):
        fields.append(("to", _Node(scalar=end)))
    return _Node(fields=fields)


def write_records(records: Iterable[dict[str, Any]]) -> str:
    """Return a YAML list of objects, indented to stand under a top-level key, with a blank line between two."""
    planner, alive = _Planner(), list(records)  # the planner knows values by their address
    nodes = [planner.record(record) for record in alive]
    _name_anchors(nodes, Counter())
    return "\n".join("".join(_block_member(node, "  ")) for node in nodes)


def _name_anchors(nodes: Iterable[_Node], counts: Counter[str]) -> None:
    for node in nodes:
        if node.has_alias:
            name = _NOT_IN_ANCHOR.sub("", node.name)[:_LEAST_SHARED_TEXT] or "value"
            counts[name] += 1
            node.anchor = f"{name}-{counts[name]}"
        _name_anchors(node.members or [child for _, child in node.fields or ()], counts)


def _lines(lead: str, node: _Node, indent: str) -> Iterator[str]:
    """Yield a value after its key or dash. `indent` is that of the value's own further lines."""
    is_row = node.members and all(type(member.scalar) in (int, float) for member in node.members)  # an embedding
    is_scalar = node.fields is None and node.members is None
    room = None if is_row or is_scalar else _LINE_WIDTH
    anchored = f"{lead} &{node.anchor}" if node.anchor else lead
    if type(node.scalar) is str:
        yield f"{anchored} {_block_text(node.scalar, indent)}\n"
    elif (flow := _flow(node, room)) is not None:
        yield f"{lead} {flow}\n"
    elif node.fields is None:
        yield f"{anchored}\n"
        for member in node.members or ():
            yield from _lines(f"{indent}-", member, indent + "  ")
    elif lead.endswith("-") and not node.anchor:
        yield from _block_member(node, indent[2:])
    else:
        yield f"{anchored}\n"
        yield from _block_fields(node, indent, indent)


def _block_member(node: _Node, indent: str) -> Iterator[str]:
    return _block_fields(node, f"{indent}- ", indent + "  ")


def _block_fields(node: _Node, first_indent: str, indent: str) -> Iterator[str]:
    for position, (key, child) in enumerate(node.fields or ()):
        label = key if len(key) < _LONGEST_KEY else f"? {key}\n{indent}"
        yield from _lines(f"{indent if position else first_indent}{label}:", child, indent + "  ")


def _flow(node: _Node, room: int | None) -> str | None:
    """Return a value on one line, or None if that takes more than `room` characters or holds a line break."""
    if node.alias_of:
        return f"*{node.alias_of.anchor}"
    anchor = f"&{node.anchor} " if node.anchor else ""
    if node.fields is None and node.members is None:
        if type(node.scalar) is str and ("\n" in node.scalar or len(node.scalar) > _LINE_WIDTH):
            return None
        return anchor + _flow_scalar(node.scalar)
    parts: list[str] = []
    for key, child in node.fields or [("", member) for member in node.members or ()]:
        if (part := _flow(child, room)) is None:
            return None
        parts.append(f"{key}: {part}" if key else part)
        if room is not None and (room := room - len(parts[-1]) - 2) < 0:
            return None
    return f"{anchor}[{', '.join(parts)}]" if node.fields is None else f"{anchor}{{{', '.join(parts)}}}"


def _flow_scalar(value: Any) -> str:
    if type(value) is str:
        return value if _is_plain(value) and not _FLOW_MARKS.search(value) else _quoted(value)
    number = json.dumps(value)
    return number.replace("e", ".0e") if type(value) is float and "." not in number else number  # as YAML 1.1 wants it


def _block_text(text: str, indent: str) -> str:
    if "\n" not in text:
        return text if _is_plain(text) else _quoted(text)
    if _NO_LITERAL.search(text):
        lines = (re.sub("^ ", r"\\ ", _escaped(line)) for line in re.findall(r"[^\n]*\n|[^\n]+", text))
        return '"' + f"\\\n{indent}".join(lines) + '"'
    header = "|" + ("2" if text.lstrip("\n")[0] in " \t" else "") + ("" if text.endswith("\n") else "-")
    return "\n".join([header, *(line and indent + line for line in text.removesuffix("\n").split("\n"))])


def _is_plain(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text)) and not _ENDS_PLAIN.search(text) and text.lower() not in _KEYWORDS


def _quoted(text: str) -> str:
    if '"' in text and text.isprintable():  # such as JSON, which backslashes would make hard to read
        return "'" + text.replace("'", "''") + "'"
    return f'"{_escaped(text)}"'


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False)[1:-1])
