"""JSON Schemas, compared by what they allow and what they tell the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tapdiff.analysis.diff.change import Keys, Reason
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.analysis.diff.json_values import JsonDifference, value_at, walk_json
from tapdiff.tap.protocols import wire

_LABELS = ("$schema", "$id", "$comment", "title")
_ANNOTATIONS = ("description", "examples", "default", "strict")
_SETS = ("required", "enum", "type")
_OMITTED_IF_EMPTY = ("required", "properties", "description")
_DEFINITIONS = ("$defs", "definitions")
_SCHEMA_MAPS = ("properties", "patternProperties", *_DEFINITIONS)
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_DEEPEST = 64  # levels that are rewritten; far beyond what providers accept, and well within Python's stack
_MOST_INLINED = 1000  # references that `normalize` writes out, as shared definitions can grow exponentially


class _Node(NamedTuple):
    """A value in a schema, with its place on the wire."""

    value: Any
    keys: Keys

    def child(self, key: str | int) -> "_Node":
        return _Node(value_at(self.value, (key,)), (*self.keys, key))


def diff_schemas(source: Any, target: Any, equivalence: Equivalence = DEFAULT) -> list[JsonDifference]:
    """Return where two schemas differ. Schemas that only differ in spelling give one `Same.SCHEMA_SPELLING`."""
    found = list(_walk(source, target, equivalence))
    if not found and source != target:
        return [JsonDifference((), source, target, Same.SCHEMA_SPELLING)]
    return found


def _walk(source: Any, target: Any, equivalence: Equivalence) -> Iterator[JsonDifference]:
    pending = [(_Node(source, ()), _Node(target, ()))]
    seen: set[tuple[Keys, Keys]] = set()  # a schema may refer to itself
    while pending:
        one, another = pending.pop()
        if (one.keys, another.keys) in seen:
            continue
        seen.add((one.keys, another.keys))
        if type(one.value) is type(another.value) is list and len(one.value) == len(another.value):
            pending += [(one.child(index), another.child(index)) for index in range(len(one.value))][::-1]
        elif type(one.value) is type(another.value) is dict:
            inner: list[tuple[_Node, _Node]] = []
            yield from _keyword_differences(_resolved(one, source), _resolved(another, target), inner, equivalence)
            pending += inner[::-1]
        else:
            yield from _as_json(one, another, equivalence)


class _Keywords(NamedTuple):
    """One level of a schema in its normal form."""

    nodes: dict[str, _Node]
    keys: Keys

    def get(self, keyword: str) -> _Node:
        return self.nodes.get(keyword) or _Node(None, (*self.keys, keyword))


def _keyword_differences(
    source: _Keywords, target: _Keywords, inner: list[tuple[_Node, _Node]], equivalence: Equivalence
) -> Iterator[JsonDifference]:
    """Yield the differences on one level, and add the pairs of its subschemas to `inner`."""
    for keyword in source.nodes | target.nodes:
        one, another = source.get(keyword), target.get(keyword)
        if keyword in _SCHEMA_MAPS and {type(one.value), type(another.value)} <= {dict, type(None)}:
            names, others = list(one.value or ()), list(another.value or ())
            if keyword == "properties" and names != others and set(names) == set(others):
                yield JsonDifference(one.keys, names, others, Reason.PROPERTY_ORDER, another.keys)
            # A definition on one side only counts where it is referred to.
            shared = [name for name in names if name in (another.value or ())]
            compared = shared if keyword in _DEFINITIONS else dict.fromkeys([*names, *others])
            inner += [(one.child(name), another.child(name)) for name in compared]
        elif keyword == "strict" and None in (one.value, another.value):
            continue  # some SDKs copy a tool's `strict` into its schema, where it means nothing
        elif keyword in _SUBSCHEMAS:
            inner.append((one, another))
        elif keyword not in _SETS or _as_set(one.value) != _as_set(another.value):
            yield from _as_json(
                one, another, equivalence, Reason.SCHEMA_ANNOTATION if keyword in _ANNOTATIONS else None
            )


def _as_json(
    one: _Node, another: _Node, equivalence: Equivalence, reason: Reason | None = None
) -> Iterator[JsonDifference]:
    for found in walk_json(one.value, another.value, equivalence):
        keys, target_keys = (*one.keys, *found.keys), (*another.keys, *found.keys)
        yield found._replace(keys=keys, target_keys=target_keys, reason=found.reason or reason)


def _as_set(value: Any) -> list[str]:
    return sorted(set(map(wire.to_json, value if type(value) is list else [value])))


def _resolved(node: _Node, root: Any) -> _Keywords:
    """Return a schema's keywords with its $ref followed, each in one spelling, and without those that say nothing."""
    nodes = {key: node.child(key) for key in node.value}
    followed = set()
    while "$ref" in nodes and (referred := _referred(nodes["$ref"].value, root)) and referred.keys not in followed:
        followed.add(referred.keys)
        del nodes["$ref"]
        nodes, node = {key: referred.child(key) for key in referred.value} | nodes, referred
    nodes = {key: child for key, child in nodes.items() if not _says_nothing(key, child.value)}
    choices = wire.sequence(nodes["anyOf"].value) if "anyOf" in nodes else []
    if choices and "type" not in nodes and all(wire.mapping(choice).keys() == {"type"} for choice in choices):
        nodes["type"] = nodes.pop("anyOf")._replace(value=[choice["type"] for choice in choices])
    if "const" in nodes and "enum" not in nodes:
        constant = nodes.pop("const")
        nodes["enum"] = constant._replace(value=[constant.value])
    if "properties" in nodes and "type" not in nodes:
        nodes["type"] = _Node("object", (*node.keys, "type"))
    return _Keywords(nodes, node.keys)


def _referred(reference: Any, root: Any) -> _Node | None:
    if type(reference) is not str or reference.partition("/")[0] != "#":
        return None
    node = _Node(root, ())
    for step in reference.split("/")[1:]:
        is_index = type(node.value) is list and step.isdecimal()
        node = node.child(int(step) if is_index else step.replace("~1", "/").replace("~0", "~"))
    return node if type(node.value) is dict else None


def _says_nothing(keyword: str, value: Any) -> bool:
    if keyword == "additionalProperties":
        return value is True
    return keyword in _LABELS or (keyword in _OMITTED_IF_EMPTY and not value)


def normalize(schema: Any) -> Any:
    """Return a schema in one spelling, for use as a key. A definition that refers to itself keeps its $ref."""
    inlined = 0

    def normal(node: _Node, above: tuple[Keys, ...]) -> Any:
        nonlocal inlined
        if len(above) > _DEEPEST or type(node.value) not in (dict, list):
            return node.value
        if type(node.value) is list:
            return [normal(node.child(index), (*above, node.keys)) for index in range(len(node.value))]
        keywords = _resolved(node, schema)
        inlined += keywords.keys != node.keys
        if keywords.keys != node.keys and (keywords.keys in above or inlined > _MOST_INLINED):
            return node.value
        above = (*above, keywords.keys)
        result: wire.Object = {}
        for keyword, child in sorted(keywords.nodes.items()):
            if keyword in _SETS:
                result[keyword] = [wire.parse(member) for member in _as_set(child.value)]
            elif keyword in _SUBSCHEMAS:
                result[keyword] = normal(child, above)
            elif keyword == "strict":
                continue
            elif keyword not in _SCHEMA_MAPS or type(child.value) is not dict:
                result[keyword] = child.value
            elif keyword not in _DEFINITIONS:
                result[keyword] = {name: normal(child.child(name), above) for name in child.value}
        return result

    return normal(_Node(schema, ()), ())


def made_strict(schema: Any, depth: int = 0) -> Any:
    """Return a schema as strict mode takes it: objects are closed, and what was optional is required but nullable."""
    if depth > _DEEPEST or type(schema) not in (dict, list):
        return schema
    if type(schema) is list:
        return [made_strict(member, depth + 1) for member in schema]
    strict = schema | {key: made_strict(schema[key], depth + 1) for key in _SUBSCHEMAS if key in schema}
    for key in _SCHEMA_MAPS:
        if members := wire.mapping(schema.get(key)):
            strict[key] = {name: made_strict(member, depth + 1) for name, member in members.items()}
    for name in _optional(schema):
        member = wire.mapping(strict["properties"][name])
        if wire.text(member.get("type")):
            strict["properties"][name] = member | {"type": [member["type"], "null"]}
    if _is_object(schema):
        strict |= {"required": list(wire.mapping(schema.get("properties"))), "additionalProperties": False}
    return strict


def optional_properties(schema: Any) -> list[str]:
    """Return the names of the properties, at any depth, that need not be given."""
    return list(dict.fromkeys(name for subschema in _subschemas(schema) for name in _optional(subschema)))


def enums(schema: Any) -> list[list[Any]]:
    """Return each list of fixed choices in the schema."""
    return [node["enum"] for node in _subschemas(schema) if type(node.get("enum")) is list]


def _is_object(schema: wire.Object) -> bool:
    return schema.get("type") == "object" or bool(wire.mapping(schema.get("properties")))


def _optional(schema: wire.Object) -> list[str]:
    required = wire.sequence(schema.get("required"))
    return [name for name in wire.mapping(schema.get("properties")) if name not in required]


def _subschemas(schema: Any) -> Iterator[wire.Object]:
    """Yield the schema and every schema in it, the outer ones first."""
    nodes = [schema]
    for node in nodes:  # the list grows as it is read
        if type(node) is list:
            nodes += node
        elif type(node) is dict:
            yield node
            nodes += [member for key in _SCHEMA_MAPS for member in wire.mapping(node.get(key)).values()]
            nodes += [node[key] for key in _SUBSCHEMAS if key in node]
