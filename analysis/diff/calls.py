"""Two whole requests, and two whole responses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tapdiff.analysis.diff.change import Change, ChangeKind, Diff, Location, Reason, Row, Topic, value_row
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.analysis.diff.items import diff_items
from tapdiff.analysis.diff.json_values import JsonDifference, struct_fields, walk_json
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.diff.settings import diff_settings
from tapdiff.analysis.diff.tools import diff_tools, renamed_tools
from tapdiff.analysis.diff.usage import diff_usage
from tapdiff.tap.model import NORMAL_FINISHES, Call, Item, Response, Setting, Tool
from tapdiff.tap.model_names import same_model
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.registry import adapter

# Every other field of `Response` is compared as JSON. These are compared in a way of their own,
_OWN_WAY = ("items", "usage", "finish", "wire_finish", "incomplete_reason", "has_logprobs", "logprobs_digest", "error")
# these are what the reader made of the body's form, which `check` judges,
_FORM = ("shape", "finish_path", "protocol", "schema_violations", "rebuilt", "keys")
# and these only repeat the request or another field.
_REPEATED = ("echo", "output_text_field", "finishes")
_HANDLED = frozenset([*_OWN_WAY, *_FORM, *_REPEATED])
_BOOKKEEPING = ("created", "created_at", "completed_at", "obfuscation")  # times, and the padding on a chunk


@dataclass(frozen=True)
class RequestDiff:
    settings: Diff[Setting]
    tools: Diff[Tool]
    items: Diff[Item]

    @property
    def changes(self) -> list[Change]:
        return [*self.settings.changes, *self.tools.changes, *self.items.changes]


@dataclass(frozen=True)
class ResponseDiff:
    items: Diff[Item]
    finish: Diff[Location]
    usage: Diff[Location]
    other: Diff[Location]  # its model, its log probabilities, an error, and every field that the model does not know

    @property
    def fields(self) -> Diff[Location]:
        """All but the items."""
        return Diff((*self.finish.rows, *self.other.rows, *self.usage.rows))

    @property
    def changes(self) -> list[Change]:
        return [*self.items.changes, *self.fields.changes]


def diff_requests(
    source: Call,
    target: Call,
    equivalence: Equivalence = DEFAULT,
    items: tuple[Sequence[Item], Sequence[Item]] | None = None,
) -> RequestDiff:
    """Return the differences between two calls' requests. A request that was not recorded counts as empty.

    `items` stand in for the requests' own: a history that was rebuilt from a chain, or only what is new.
    """
    one, another = source.request_or_empty, target.request_or_empty
    protocol = source.protocol or target.protocol
    if protocol is None:
        return RequestDiff(Diff(()), Diff(()), Diff(()))
    protocols = protocol, target.protocol or protocol
    tools = diff_tools(one.tools, another.tools, protocols, equivalence)
    return RequestDiff(
        diff_settings(one, another, protocols, equivalence),
        tools,
        diff_items(*items or (one.items, another.items), equivalence, tool_names=renamed_tools(tools)),
    )


def diff_responses(
    source: Call,
    target: Call,
    equivalence: Equivalence = DEFAULT,
    items: tuple[Sequence[Item], Sequence[Item]] | None = None,
    tool_names: Mapping[str, str] | None = None,
) -> ResponseDiff:
    """Return the differences between two calls' responses. `items` and `tool_names` are as for `diff_items`."""
    one, another = source.response, target.response
    compared = items or (one.items, another.items)
    return ResponseDiff(
        diff_items(*compared, equivalence, tool_names=tool_names, in_response=True),
        Diff(tuple(_finish(source, target))),
        Diff(tuple(diff_usage(one.usage, another.usage))),
        Diff(tuple(_fields(source, target, equivalence))),
    )


def finish_location(call: Call) -> Location:
    """Return where and how a response says that it ended, such as status: "incomplete (max_output_tokens)"."""
    response, protocol = call.response, _adapter(call)
    value = response.wire_finish
    if value and response.incomplete_reason and response.finish not in NORMAL_FINISHES:
        value = f"{value} ({response.incomplete_reason})"
    return Location(response.finish_path or (protocol.paths.finish if protocol else ""), value)


def _adapter(call: Call) -> Adapter | None:
    protocol = call.response.protocol or call.protocol
    return adapter(protocol) if protocol else None


def _finish(source: Call, target: Call) -> Iterator[Row[Location]]:
    one, another = source.response, target.response
    before, after = finish_location(source), finish_location(target)
    if (one.finish, before.value) == (another.finish, after.value):
        if before.value:
            yield value_row(before, after, [])
        return
    same = None
    if one.finish != another.finish and one.finish in NORMAL_FINISHES and another.finish in NORMAL_FINISHES:
        same = Same.FOLLOWS_FROM_ITEMS
    elif one.finish == another.finish and one.protocol != another.protocol:
        same = Same.SPELLING
    kind = ChangeKind.between(one.finish, another.finish) if one.finish or another.finish else ChangeKind.CHANGED
    yield value_row(before, after, [Change(Topic.FINISH, kind, before, after, same, "finish")])


def _fields(source: Call, target: Call, equivalence: Equivalence) -> Iterator[Row[Location]]:
    before, after = _values(source.response), _values(target.response)
    for name in before | after:
        one, another = Location(_path(source, name), before.get(name)), Location(_path(target, name), after.get(name))
        if one.value is None and another.value is None:
            continue
        changes = [
            found.change(Topic.RESPONSE, name, one, another, reason=_reason(name, found, equivalence))
            for found in walk_json(one.value, another.value, equivalence)
        ]
        yield value_row(one, another, changes)


def _values(response: Response) -> dict[str, Any]:
    return {
        "logprobs": response.logprobs_digest or response.has_logprobs or None,
        "error": response.error and struct_fields(response.error, ("path", "position")),
        "service_tier": response.echo and response.echo.value("service_tier"),  # the one that served it
    } | struct_fields(response, _HANDLED)


def _path(call: Call, name: str) -> str:
    protocol = _adapter(call)
    if protocol is None:
        return name
    paths = {"logprobs": protocol.paths.logprobs, "wire_finishes": without_positions(protocol.paths.finish)}
    return (paths | {"id": protocol.paths.id, "model": protocol.paths.model}).get(name, name)


def _reason(name: str, found: JsonDifference, equivalence: Equivalence) -> Reason | Same | None:
    before, after = found.source, found.target
    if name == "model" and type(before) is type(after) is str and same_model(before, after):
        return Reason.SAME_MODEL
    if name in _BOOKKEEPING:
        return Same.BOOKKEEPING
    if name == "logprobs" and True in (before, after) and before and after:
        return Same.SPELLING  # a side has them where the reader takes no digest
    if name == "id" and equivalence.same_id("response_id", before, after):
        return Same.ID
    return Same.EMPTY if before in (None, {}, [], "") and after in (None, {}, [], "") else None
