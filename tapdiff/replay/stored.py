"""What a request holds that only the server which it was recorded on can read."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tapdiff.tap.model import Item, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.translation import Loss, file_id
from tapdiff.tap.protocols.wire import fields_of

_STORED_FIELDS = ("vector_store_ids", "file_ids", "file_id", "container", "container_id", "skill_id")


def stored_things(request: Request, items: Iterable[Item]) -> Iterator[str]:
    """Those that the question cannot do without."""
    if request.setting("prompt"):
        yield "a stored prompt"
    for item in items:
        extras = (item.extra, *(part.extra for part in item.parts))
        if item.wire_type == "compaction":
            yield "a compacted history"
        elif any(map(file_id, item.parts)):
            yield "an uploaded file" if item.role != "assistant" else "stored audio"
        elif item.kind != "hosted" and any(_names_stored(fields_of(extra)) for extra in extras if extra):
            yield "stored data in its history"
    for tool in request.tools:
        if tool.kind != "function" and _names_stored(fields_of(tool.extra)):
            yield f"stored data in its {tool.kind} tool"


def _names_stored(value: object) -> bool:
    """An object under such a name is no id: it describes a new container, or a parameter of a tool."""
    fields = wire.mapping(value)
    named = any(key in _STORED_FIELDS and held and type(held) is not dict for key, held in fields.items())
    return named or any(map(_names_stored, [*fields.values(), *wire.sequence(value)]))


def stands_alone(items: Iterable[Item]) -> bool:
    """Whether its own server can take the history back without having stored it."""
    return all(item.encrypted for item in items if item.wire_type == "reasoning")


def without_ids(items: Sequence[Item]) -> tuple[list[Item], list[Loss]]:
    """The history as any server can read it. A server looks up an item's id, and refuses one that it does not know."""
    kept, losses = [], []
    for item in items:
        if item.kind == "hosted":
            losses.append(Loss(item.path, f"a {item.wire_type} item is known only to the server that made it"))
        elif item.wire_type == "reasoning" and not item.text:
            losses.append(Loss(item.path, "a reasoning item is known only to the server that made it"))
        elif item.is_portable or not item.verbatim or item.call_id == item.id is not None:
            kept.append(replace(item, id=None))
        else:
            fields = fields_of(item.verbatim)
            fields.pop("id", None)
            if fields.pop("encrypted_content", None):
                losses.append(Loss(f"{item.path}.encrypted_content", "only the server that made it can read it"))
            kept.append(replace(item, id=None, verbatim=wire.to_json(fields)))
    return kept, losses
