"""YAML as plain data. It is built from the parser's events, so no tag can construct an object."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from tapdiff.tap.importers.entry import MAX_REPEATED_BYTES, Unreadable

MAX_YAML_DEPTH = 200  # far beyond any cassette, and within the recursion limit of what reads the result

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # PyYAML can be built without libyaml
_resolver = yaml.resolver.Resolver()
_constructor = yaml.constructor.SafeConstructor()
_TYPED_SCALARS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_NODE_BYTES = 16  # what a node counts for, besides its text


@dataclass
class _Open:
    start: yaml.CollectionStartEvent
    size_before: int
    children: list[object] = field(default_factory=list)


def listed_under(data: bytes, keys: tuple[str, ...]) -> Iterator[tuple[object, object]]:
    """The items of the top-level lists with these keys, each with its key and as soon as it is whole."""
    try:
        yield from _items(yaml.parse(data, _Loader), keys)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unreadable(f"invalid YAML{line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise Unreadable(f"invalid YAML at byte {error.position}: {error.reason}; save it as UTF-8") from None


def _items(events: Iterator[yaml.Event], keys: tuple[str, ...]) -> Iterator[tuple[object, object]]:
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[object, int]] = {}
    size = repeated = 0
    value: object
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            value, anchor, weight = _scalar(event), event.anchor, _NODE_BYTES + len(event.value)
            size += weight
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) >= MAX_YAML_DEPTH:
                raise Unreadable(f"the YAML nests deeper than {MAX_YAML_DEPTH} levels")
            stack.append(_Open(event, size))
            size += _NODE_BYTES
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value, anchor, weight = _collection(closed), closed.start.anchor, size - closed.size_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Unreadable("a YAML alias refers to itself or to nothing")
            (value, weight), anchor = anchors[event.anchor], None
            size, repeated = size + weight, repeated + weight
            if repeated > MAX_REPEATED_BYTES:
                raise Unreadable(f"the YAML's aliases repeat more than {MAX_REPEATED_BYTES >> 20} MiB")
        else:
            continue
        if anchor:
            anchors[anchor] = value, weight
        if len(stack) == 2 and _is_wanted_list(stack, keys):
            yield stack[0].children[-1], value
        elif stack:
            stack[-1].children.append(value)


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
        merged = mapping.pop("<<", None)
        return merged | mapping if isinstance(merged, dict) else mapping
    # A subclass of str, as aiohttp's header names are, is written as a call with one argument.
    is_wrapped_text = "python/object" in (node.start.tag or "") and len(children) == 1
    return children[0] if is_wrapped_text else children


def _key(key: object) -> str:
    return key.decode(errors="replace") if isinstance(key, bytes) else "" if isinstance(key, list | dict) else str(key)
