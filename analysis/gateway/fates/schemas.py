"""How much a change to a JSON Schema matters."""

from analysis.findings import Severity
from analysis.gateway.fates.trace import Difference

_MEANINGLESS = ("$schema", "$id", "$comment", "title", "strict")
_ADVISORY = ("description", "examples", "default")
_SETS = ("required", "enum", "type")
_NAME_HOLDERS = ("properties", "$defs", "definitions")


def schema_severity(difference: Difference) -> Severity | None:
    """None where the schema allows the same values and tells the model the same."""
    keys, source, target, reordered = difference
    if reordered:
        return "warning"
    is_name = len(keys) > 1 and keys[-2] in _NAME_HOLDERS and keys[-3:-2] != ("properties",)
    keyword = keys[-1] if keys and not is_name else None
    if keyword in _MEANINGLESS:
        return None
    if keyword in _SETS and type(source) is type(target) is list and set(map(repr, source)) == set(map(repr, target)):
        return None
    if keyword in ("required", "properties") and not source and not target:
        return None
    if not keys and not any(type(side) is dict and side.get("properties") for side in (source, target)):
        return None  # two ways to say that a tool takes no arguments
    if source is None and (keyword, target) == ("type", "object"):
        return None
    return "warning" if keyword in (*_ADVISORY, "additionalProperties") else "error"
