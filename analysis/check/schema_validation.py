"""Whether a JSON text fits a JSON Schema. Both come from captured traffic, so neither is trusted."""

from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.findings.formatting import joined, quoted
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.protocols import wire

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

NOT_JSON = Message("it is not JSON")
_MOST_VISITS = 100_000  # a few references that each name the next one twice would otherwise take for ever


def violation(schema_json: str, instance_text: str) -> Message | None:
    """Return where and why the text does not fit, quoting no value, or None if it fits or the schema is unusable."""
    validator = _validator(schema_json)
    if validator is None:
        return None
    instance = wire.parse(instance_text)
    if instance is wire.NOT_JSON:
        return NOT_JSON
    try:
        error = None if validator.is_valid(instance) else next(validator.iter_errors(instance), None)
    except ValueError:  # nested deeper than the validator goes
        return None
    return None if error is None else _describe(error)


@capture_cache(maxsize=1024)
def _validator(schema_json: str) -> "Validator | None":
    """Return a validator that fetches no `$ref`, and whose regular expressions match in linear time."""
    import jsonschema_rs

    schema = wire.parse(schema_json)
    if type(schema) is not dict or not _is_safe_to_compile(schema):
        return None
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, pattern_options=jsonschema_rs.RegexOptions()
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _is_safe_to_compile(schema: wire.Object) -> bool:
    """Return whether its references only point into itself, and stay few when written out up to any recursion."""
    waiting: list[tuple[Any, tuple[str, ...]]] = [(schema, ())]
    for _ in range(_MOST_VISITS):
        if not waiting:
            return True
        node, followed = waiting.pop()
        children = node.values() if type(node) is dict else wire.sequence(node)
        waiting += [(child, followed) for child in children if type(child) in (dict, list)]
        fields = wire.mapping(node)
        target = wire.text(fields.get("$ref") or fields.get("$dynamicRef") or fields.get("$recursiveRef"))
        if target and target not in followed:
            if target != "#" and not target.startswith("#/"):
                return False
            waiting.append((_pointed_at(schema, target), (*followed, target)))
    return False


def _pointed_at(node: Any, pointer: str) -> Any:
    for token in unquote(pointer).split("/")[1:]:
        members = {str(n): member for n, member in enumerate(node)} if type(node) is list else wire.mapping(node)
        node = members.get(token.replace("~1", "/").replace("~0", "~"))
    return node


def _describe(error: "ValidationError") -> Message:
    where = WirePath("$" + path_suffix(tuple(error.instance_path)))
    details = error.kind.as_dict()
    match error.kind.name:
        case "required":
            return Message("{} lacks the required property {}", where, quoted(details["property"]))
        case "additionalProperties":
            unexpected = quoted(details["unexpected"][0][:60])
            return Message("{} has the property {}, which the schema does not allow", where, unexpected)
        case "type":
            return Message("{} is not of type {}", where, joined(" or ", map(Name, details["types"])))
        case keyword:
            return Message("{} breaks the schema's {}", where, Name(keyword))
