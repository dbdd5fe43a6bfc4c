"""YAML as plain data. It is built from the parser's events, so no tag can construct an object."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import cast

import yaml

from tapdiff.tap.importers.entry import MAX_REPEATED_BYTES, Unreadable

MAX_YAML_DEPTH = 200  # far beyond any cassette, and within the recursion limit of what reads the result

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # PyYAML can be built without libyaml
_resolver = yaml.resolver.Resolver()
_constructor = yaml.constructor.SafeConstructor()
_TYPED_SCALARS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_NODE_BYTES = 16  # what a node counts for, besides its text


class Operator(Enum):
    """A key that is an instruction where it has no quotes."""

    MERGE = "<<"
    SPREAD = "..."  # a snapshot's own: {...: *list, from: 1, to: 3} in a list stands for those members of another


_OPERATORS = {operator.value: operator for operator in Operator}


@dataclass(slots=True)
class _Open:
    start: yaml.CollectionStartEvent
    children: list[object] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of each child, with its aliases written out
    aliased_sizes: Sequence[int] = ()  # those of the collection that its last alias names


def listed_under(data: bytes, keys: tuple[str, ...], *, limit_each: bool = False) -> Iterator[tuple[object, object]]:
    """The items of the top-level lists with these keys, each with its key and as soon as it is whole.

    With `limit_each`, the limit on what aliases repeat holds for each item, and not for the file.
    """
    try:
        yield from _items(yaml.parse(data, _Loader), keys, limit_each)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unreadable(f"invalid YAML{line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise Unreadable(f"invalid YAML at byte {error.position}: {error.reason}; save it as UTF-8") from None


def _items(events: Iterator[yaml.Event], keys: tuple[str, ...], limit_each: bool) -> Iterator[tuple[object, object]]:
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[object, int, Sequence[int]]] = {}
    repeated = 0
    value: object
    for event in events:
        sizes: Sequence[int] = ()
        if isinstance(event, yaml.ScalarEvent):
            value, anchor, size = _scalar(event), event.anchor, _NODE_BYTES + len(event.value)
            if event.value in _OPERATORS and not event.style and stack and _expects_key(stack[-1]):
                value = _OPERATORS[event.value]
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) >= MAX_YAML_DEPTH:
                raise Unreadable(f"the YAML nests deeper than {MAX_YAML_DEPTH} levels")
            stack.append(_Open(event))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value, anchor, sizes = _collection(closed), closed.start.anchor, closed.sizes
            if isinstance(value, dict) and Operator.SPREAD in value:
                _spread(value, closed, stack)
                continue
            size = _NODE_BYTES + sum(sizes)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Unreadable(f"the YAML alias at line {_line(event)} refers to itself or to nothing")
            (value, size, stack[-1].aliased_sizes), anchor = anchors[event.anchor], None
            if (repeated := repeated + size) > MAX_REPEATED_BYTES:
                raise Unreadable(f"the YAML's aliases repeat more than {MAX_REPEATED_BYTES >> 20} MiB")
        elif isinstance(event, yaml.DocumentStartEvent):
            anchors = {}
            continue
        else:
            continue
        if anchor:
            anchors[anchor] = value, size, sizes
        if len(stack) == 2 and _is_wanted_list(stack, keys):
            yield stack[0].children[-1], value
            repeated = 0 if limit_each else repeated
        elif stack:
            stack[-1].children.append(value)
            stack[-1].sizes.append(size)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0


def _expects_key(node: _Open) -> bool:
    return isinstance(node.start, yaml.MappingStartEvent) and len(node.children) % 2 == 0


def _spread(fields: dict[object, object], node: _Open, stack: list[_Open]) -> None:
    source, start, end = fields[Operator.SPREAD], fields.get("from", 0), fields.get("to")
    is_aliased_list = isinstance(source, list) and len(source) == len(node.aliased_sizes)
    is_in_list = len(stack) > 2 and isinstance(stack[-1].start, yaml.SequenceStartEvent)
    if not (is_in_list and is_aliased_list and isinstance(start, int) and isinstance(end, int | None)):
        line = _line(node.start)
        raise Unreadable(f"the `...` at line {line} belongs in a list, and needs a list's alias and whole numbers")
    stack[-1].children += cast(list[object], source)[start:end]
    stack[-1].sizes += node.aliased_sizes[start:end]


def _is_wanted_list(stack: list[_Open], keys: tuple[str, ...]) -> bool:
    top, inner = stack
    return isinstance(inner.start, yaml.SequenceStartEvent) and bool(top.children) and top.children[-1] in keys


def _scalar(event: yaml.ScalarEvent) -> object:
    try:
        if event.tag in ("!binary", "tag:yaml.org,2002:binary", "tag:yaml.org,2002:python/bytes"):
            return base64.b64decode(event.value)
        # Unquoted, and short enough for a number. Only YAML 1.1 takes 12:30 for one, and no recorder means that.
        if event.implicit[0] and len(event.value) < 100 and ":" not in event.value:
            tag = _resolver.resolve(yaml.ScalarNode, event.value, event.implicit)
            if tag in _TYPED_SCALARS:
                return _constructor.yaml_constructors[tag](_constructor, yaml.ScalarNode(tag, event.value))
    except ValueError:
        return None
    return event.value


def _collection(node: _Open) -> object:
    children = node.children
    if isinstance(node.start, yaml.MappingStartEvent):
        pairs = zip(children[::2], children[1::2], strict=True)
        mapping = {_key(key): value for key, value in pairs}
        merged = mapping.pop(Operator.MERGE, None)
        return merged | mapping if isinstance(merged, dict) else mapping
    # A subclass of str, as aiohttp's header names are, is written as a call with one argument.
    is_wrapped_text = "python/object" in (node.start.tag or "") and len(children) == 1
    return children[0] if is_wrapped_text else children


def _key(key: object) -> str | Operator:
    if isinstance(key, str | Operator):
        return key
    return key.decode(errors="replace") if isinstance(key, bytes) else "" if isinstance(key, list | dict) else str(key)
