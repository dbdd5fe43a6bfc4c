"""What the Chat and Responses writers share: content, settings, tools, usage and errors."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tapdiff.tap.model import ATTACHMENTS, ApiError, Item, Part, Request, Setting, Tool, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.strict_mode import fits_strict_mode
from tapdiff.tap.protocols.translation import Translation

type PartWriter = Callable[[Part, Translation], wire.Object | None]
type ValueWriter = Callable[[Setting], Any]  # gives a setting's value in the target's form, or None to leave it out

WRITTEN_AS_ZERO = "not reported, and written as 0: Responses requires it"
SEARCH_OPTIONS = ("search_context_size", "user_location")
_SHARED_PART_FIELDS = ("prompt_cache_breakpoint",)
_DETAILS = ("cached", "cache_write", "reasoning")
_SHORTEST_DELTA = 12  # characters: about three tokens
_LONGEST_WORD = 24
_MOST_DELTAS = 200  # keeps the stream of a long text short


def present(**fields: object) -> wire.Object:
    return {key: value for key, value in fields.items() if value is not None}


def put(body: wire.Object, path: str, value: object) -> None:
    """Set a field by its wire path: `name`, `group.name` or `include[ENTRY]`."""
    group, dot, name = path.partition(".")
    if path.startswith("include["):
        if value:
            body.setdefault("include", []).append(path.removeprefix("include[").removesuffix("]"))
    elif dot and type(body.setdefault(group, {})) is dict:
        body[group][name] = value
    else:
        body[path] = value


def nested(flat: wire.Object) -> wire.Object:
    """Chat nests a variant's fields under the name of its type."""
    kind = wire.text(flat.get("type"))
    rest = {key: value for key, value in flat.items() if key != "type"}
    return {"type": kind, kind: rest} if kind and rest else flat


def deltas(text: str) -> list[str]:
    """Return a text, cut up for a stream. A short word stays whole, so that `serve` can replace a secret's mark."""
    size = max(_SHORTEST_DELTA, len(text) // _MOST_DELTAS + 1)
    return re.findall(rf".{{1,{size}}}\w{{,{_LONGEST_WORD}}}", text, re.DOTALL | re.ASCII)


def is_custom(item: Item) -> bool:
    return (item.wire_type or "").startswith("custom")


def inline_data(part: Part) -> str | None:
    return wire.text(wire.fields_of(part.verbatim).get("data"))


def write_content(
    parts: Sequence[Part], job: Translation, write: PartWriter, *, text_only: bool = False
) -> str | list[wire.Object]:
    """Return the parts. A lone text is a plain string, which both protocols take."""
    written = []
    for part in parts:
        if text_only and part.kind in ATTACHMENTS:
            job.lacks(part.path, f"place for {part.kind} content outside a user's message")
        elif part.size is not None and not inline_data(part):
            job.lose(part.path, "its data is not available")
        elif part.kind == "other" and (job.crosses or part.text):
            if part.text:
                written.append(write(Part("text", part.path, part.text), job) or {})
            else:
                job.lacks(part.path, f"{part.wire_type or 'such'} content")
        elif part.kind == "other":
            written.append(present(type=part.wire_type) | wire.fields_of(part.extra))
        elif fields := write(part, job):
            written.append(fields | job.carry(part.extra, part.path, _SHARED_PART_FIELDS))
    if len(written) == 1 and written[0].keys() == {"type", "text"}:
        return str(written[0]["text"])
    return written or ""


def write_settings(request: Request, job: Translation, write_value: ValueWriter) -> wire.Object:
    source, target = adapter(job.source), adapter(job.target)
    body: wire.Object = {}
    for setting in request.settings:
        if not job.crosses and setting.path != "function_call":  # the legacy functions are written as tools
            put(body, setting.path, setting.value)
        elif setting.name is None or setting.name not in source.fields:
            job.lose(setting.path, f"it is no {source.title} field, so it has no known equivalent")
        elif setting is not _preferred(request, setting, job):
            continue
        elif (path := target.path_of(setting.name)) is None:
            # A protocol with no option to request usage always reports it.
            if setting.meaning != source.default_of(setting.name) and setting.name != "stream_options.include_usage":
                job.lacks(setting.path)
        elif setting.name == "stream_options.include_obfuscation" and not request.value("stream"):
            continue
        elif (value := write_value(setting)) is not None:
            put(body, path, _within_limits(value, setting, job))
    if job.crosses:
        body.setdefault("store", bool(source.default_of("store")))
    return body


def _preferred(request: Request, setting: Setting, job: Translation) -> Setting:
    """Return the spelling that counts, of two such as `max_tokens` and `max_completion_tokens`."""
    paths = adapter(job.source).fields[setting.name or ""].paths
    best = min((s for s in request.settings if s.name == setting.name), key=lambda s: paths.index(s.path))
    if best.json != setting.json:
        job.lose(setting.path, f"{best.path} overrules it")
    return best


def _within_limits(value: Any, setting: Setting, job: Translation) -> Any:
    target = adapter(job.target)
    minimum = target.fields[setting.name or ""].minimum
    if minimum is None or not isinstance(value, int) or value >= minimum:
        return value
    job.lose(setting.path, f"raised to {minimum}, the least that {target.title} takes")
    return minimum


def explicit_value(setting: Setting) -> Any:
    """Return a setting's neutral value, with a JSON schema's `strict` written out."""
    value = setting.meaning
    is_schema = setting.name == "output_format" and wire.mapping(value).get("type") == "json_schema"
    return value | {"strict": value.get("strict", False)} if is_schema else value


def flat_tool(tool: Tool, job: Translation) -> wire.Object:
    """Return a tool's fields. `strict` is written out when it crosses protocols, because its default differs."""
    flat = present(type=tool.kind, description=tool.description)
    flat = {"type": tool.kind} | present(**{"server_label" if tool.kind == "mcp" else "name": tool.name}) | flat
    if tool.kind == "function":
        parameters = None if tool.parameters is None else wire.parse(tool.parameters)
        fields = {"parameters": parameters, "strict": _strict(tool, parameters, job)}
        flat |= fields
    return flat | job.carry(tool.extra, tool.path, ("format",))


def _strict(tool: Tool, parameters: Any, job: Translation) -> bool | None:
    if tool.strict is not None or not job.crosses:
        return tool.strict
    if not adapter(job.source).has(Feature.STRICT_BY_DEFAULT):
        return False
    if parameters and not fits_strict_mode(parameters):
        job.lose(f"{tool.path}.strict", "Responses may tighten this schema to make it strict, which Chat does not")
        return False
    return bool(parameters)


def write_usage(usage: Usage | None, job: Translation, *, all_counts: bool = False) -> wire.Object | None:
    """Return the usage object, or None if none was recorded. With `all_counts`, a missing detail is written as 0."""
    if usage is None:
        return None
    if usage.input is None or usage.output is None:
        job.lose("usage", "it lacks the input or the output count")
        return None
    output = usage.output
    if usage.total == usage.input + output + (usage.reasoning or 0):
        output += usage.reasoning or 0  # some providers count reasoning beside the output, and OpenAI within it
    total = usage.input + output if usage.total is None else usage.total
    counts = {"input": usage.input, "output": output, "total": total} | {key: getattr(usage, key) for key in _DETAILS}
    written = _other_counts(usage, job)
    for name, count in counts.items():
        if count is None and all_counts:
            job.lose(adapter(usage.names).usage_path(name), WRITTEN_AS_ZERO)
            count = 0
        if count is not None:
            put(written, adapter(job.target).usage_fields[name], count)
    return written


def _other_counts(usage: Usage, job: Translation) -> wire.Object:
    """Return such counts as audio tokens, or a gateway's cost. They have names on one protocol only."""
    others = wire.fields_of(usage.extra)
    if usage.names == job.target:
        return others
    for key, value in others.items():
        counts = {f"{key}.{name}": count for name, count in value.items()} if type(value) is dict else {key: value}
        for path in filter(counts.get, counts):
            job.lacks(f"usage.{path}")
    return {}


def write_error(error: ApiError, status: int = 500) -> wire.Object:
    """Return the body of an HTTP error, which is the same on both protocols."""
    kind = error.type or ("server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}
