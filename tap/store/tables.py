"""Calls into parquet."""

import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, repeat
from operator import is_not
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tapdiff.tap.model import ApiError, Call, Item, Request, Setting, Tool, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.store.folder import replacing
from tapdiff.tap.store.schema import TABLES, Column

_TYPES = {
    "text": pa.large_string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us", "UTC"),
}
_NO_USAGE = Usage(names="")
_NO_ERROR = ApiError("")
_LATEST_TIME = 2.5e11  # seconds; later ones are no timestamps, and would overflow
_EXCHANGE_COLUMNS = [column.name for column in TABLES["exchanges"].columns]
_ITEM_COUNT = Column("items", "integer", "How many items the request holds. It goes into the index alone")
_JOINED_ROWS = 50_000  # of `exchanges` that are held at once, so that memory stays flat
_HELD_EVENT_BYTES = 1 << 24  # with its echoes restored, a segment has many times its own size in events


@contextmanager
def writing_tables(paths: Mapping[str, Path]) -> Iterator[Callable[[Call, Sequence[Event]], None]]:
    """Yield a function that adds a call to one segment's share of each table. `paths` goes by the table's name."""
    calls, events = _CallRows(), _EventRows()
    with _writer(_EventRows().table().schema, paths["events"]) as writer:

        def add(call: Call, its_events: Sequence[Event]) -> None:
            nonlocal events
            if len(events.data) > _HELD_EVENT_BYTES:
                writer.write_table(events.table())
                events = _EventRows()
            calls.add(call)
            events.add(call, its_events)

        yield add
        writer.write_table(events.table())
    write_table(calls.exchanges(), paths["exchanges"])
    write_table(calls.items(), paths["items"])
    write_table(calls.fields(), paths["fields"])


class _CallRows:
    def __init__(self) -> None:
        self._exchanges: list[tuple[Any, ...]] = []
        self._items, self._fields = _Groups(), _Groups()
        self._item_cells, self._field_cells = _Distinct(_item_cells), _Distinct(_field_cells)

    def add(self, call: Call) -> None:
        request = call.request or Request()
        self._exchanges.append((*_exchange_row(call), len(request.items)))
        for direction, items in (("input", request.items), ("output", call.response.items)):
            self._items.add((call.id, direction), len(items))
            self._item_cells.add(items)
        self._fields.add((call.id,), len(request.settings) + len(request.tools))
        self._field_cells.add(request.settings + request.tools)

    def exchanges(self) -> Any:
        """`seq` holds the raw order until the parts are joined."""
        columns = (*TABLES["exchanges"].columns, _ITEM_COUNT)
        return _table(columns, *_arrays_of_rows(self._exchanges, columns))

    def items(self) -> Any:
        columns, groups = TABLES["items"].columns, self._items
        return _table(columns, *groups.arrays(columns[:2]), groups.positions(), *self._item_cells.arrays(columns[3:]))

    def fields(self) -> Any:
        columns = TABLES["fields"].columns
        return _table(columns, *self._fields.arrays(columns[:1]), *self._field_cells.arrays(columns[1:]))


class _EventRows:
    def __init__(self) -> None:
        self.data = bytearray()
        self._sizes: list[int] = []
        self._times: list[float | None] = []
        self._calls, self._types = _Groups(), _Distinct[str](lambda name: (name,))

    def add(self, call: Call, events: Sequence[Event]) -> None:
        self._calls.add((call.id,), len(events))
        self._types.add([event.type for event in events])
        self._times += [event.ms for event in events]
        data = [event.data for event in events]
        if call.stream and call.stream.framing_errors:  # one of which is invalid UTF-8
            data = [one.decode(errors="replace").encode() for one in data]
        self.data += b"".join(data)
        self._sizes += map(len, data)

    def table(self) -> Any:
        columns, calls = TABLES["events"].columns, self._calls
        cells = *self._types.arrays(columns[2:3]), _array(self._times, _TYPES["number"]), _texts(self._sizes, self.data)
        return _table(columns, *calls.arrays(columns[:1]), calls.positions(), *cells)


def _table(described: Sequence[Column], *arrays: Any) -> Any:
    return pa.Table.from_arrays(arrays, [column.name for column in described])


class _Groups:
    """Runs of rows that begin with the same cells, such as the events of one call. No work is done for each row."""

    def __init__(self) -> None:
        self._cells: list[tuple[Any, ...]] = []
        self._sizes: list[int] = []

    def add(self, cells: tuple[Any, ...], rows: int) -> None:
        self._cells.append(cells)
        self._sizes.append(rows)

    def arrays(self, described: Sequence[Column]) -> list[Any]:
        numbers = _joined_integers(array("q", [number]) * size for number, size in enumerate(self._sizes))
        return [_repeated(cells, numbers) for cells in _arrays_of_rows(self._cells, described)]

    def positions(self) -> Any:
        """Return each row's place in its group."""
        counting = array("q", range(max(self._sizes, default=0)))
        return _joined_integers(counting[:size] for size in self._sizes)


class _Distinct[Value]:
    """Agents send each item and tool again on every turn, so its cells are made once, and rows only refer to them."""

    def __init__(self, cells_of: Callable[[Value], tuple[Any, ...]]) -> None:
        self._cells_of = cells_of
        self._distinct: dict[Value, int] = defaultdict(count().__next__)
        self._numbers: list[int] = []  # of each row's value in `_distinct`

    def add(self, values: Iterable[Value]) -> None:
        self._numbers += map(self._distinct.__getitem__, values)

    def arrays(self, described: Sequence[Column]) -> list[Any]:
        numbers, rows = integers(self._numbers), list(map(self._cells_of, self._distinct))
        return [_repeated(cells, numbers) for cells in _arrays_of_rows(rows, described)]


def join_exchanges(parts: Mapping[str, Path], exchanges: Path, index: Path) -> None:
    """Write the parts, given by stem, as one table in the capture's order, and the index of where each call is."""
    places = pa.concat_tables(_places(stem, path) for stem, path in parts.items())
    places = places.sort_by([("order", "ascending"), ("id", "ascending")])
    places = places.add_column(0, "number", integers(range(1, len(places) + 1)))
    write_table(places.drop_columns("id"), index)
    with _writer(read_table(next(iter(parts.values())), _EXCHANGE_COLUMNS).schema, exchanges) as writer:
        for start in range(0, len(places), _JOINED_ROWS):
            writer.write_table(_gather(parts, places.slice(start, _JOINED_ROWS)))


def _places(stem: str, path: Path) -> Any:
    rows = read_table(path, ["id", "seq", "items"]).rename_columns(["id", "order", "items"])
    rows = rows.append_column("part", _repeated(_array([stem], _TYPES["text"]), integers([0] * len(rows))))
    return rows.append_column("position", integers(range(len(rows))))


def _gather(parts: Mapping[str, Path], places: Any) -> Any:
    """Return the rows of `exchanges` for some calls, numbered and in order."""
    gathered = []
    for stem in pc.unique(places["part"]).to_pylist():
        own = places.filter(pc.is_in(places["part"], _array([stem], _TYPES["text"])))
        rows = read_table(parts[stem], _EXCHANGE_COLUMNS).take(own["position"])
        gathered.append(rows.set_column(_EXCHANGE_COLUMNS.index("seq"), "seq", own["number"]))
    return pa.concat_tables(gathered).sort_by("seq")


def _arrays_of_rows(rows: Sequence[tuple[Any, ...]], described: Sequence[Column]) -> list[Any]:
    columns = list(zip(*rows, strict=True)) or [()] * len(described)
    return [_array(cells, _TYPES[column.type]) for column, cells in zip(described, columns, strict=True)]


def _array(cells: Sequence[Any], kind: Any) -> Any:
    """Return what `pa.array` would. That always imports pandas, which would slow a small `import` by a third."""
    missing, present = cells.count(None), None
    if missing == len(cells):
        return pa.nulls(missing, kind)
    textual = pa.types.is_large_string(kind)
    if missing:
        present = _bits(map(is_not, cells, repeat(None)), len(cells))
        cells = [cell or "" for cell in cells] if textual else [cell or 0 for cell in cells]
    if textual:
        texts = list(map(str.encode, cells))
        return _texts(list(map(len, texts)), b"".join(texts), present)
    number = "d" if pa.types.is_floating(kind) else "q"
    values = _bits(cells, len(cells)) if pa.types.is_boolean(kind) else pa.py_buffer(array(number, cells))
    return pa.Array.from_buffers(kind, len(cells), [present, values])


def _texts(sizes: list[int], data: bytes | bytearray, present: Any = None) -> Any:
    offsets = pc.cumulative_sum(integers([0, *sizes])).buffers()[1]
    return pa.Array.from_buffers(_TYPES["text"], len(sizes), [present, offsets, pa.py_buffer(data)])


def integers(cells: Sequence[int]) -> Any:
    return _joined_integers([array("q", cells)])


def _joined_integers(parts: Iterable["array[int]"]) -> Any:
    data = b"".join(parts)
    return pa.Array.from_buffers(pa.int64(), len(data) // 8, [None, pa.py_buffer(data)])


def _repeated(cells: Any, numbers: Any) -> Any:
    """Return the cell for each number, with no copy of its text."""
    return pc.dictionary_encode(cells).take(numbers)


def _bits(flags: Iterable[int], rows: int) -> Any:
    return pa.Array.from_buffers(pa.uint8(), rows, [None, pa.py_buffer(bytes(flags))]).cast(pa.bool_()).buffers()[1]


def read_table(path: Path, columns: Sequence[str] | None = None) -> Any:
    # Arrow's threads must hold no Python object: one that lets go of it while Python exits aborts the process.
    with pa.OSFile(os.fsencode(path)) as file:
        return pq.ParquetFile(file).read(columns, use_threads=False)


def write_table(table: Any, path: Path) -> None:
    with _writer(table.schema, path) as writer:
        writer.write_table(table)


@contextmanager
def _writer(schema: Any, path: Path) -> Iterator[Any]:
    with (
        replacing(path) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            compression_level=3,  # level 1 misses the tools that a response echoes, and is no faster
            # History that is sent again is then stored once. Events rarely repeat, and are left to zstd.
            use_dictionary=[name for name in schema.names if name not in ("data", "offset_ms")],
            dictionary_pagesize_limit=1 << 26,
            data_page_size=_HELD_EVENT_BYTES,  # each page is compressed alone, and so holds the echoed tools again
            write_statistics=False,
            store_schema=False,
        ) as writer,
    ):
        yield writer


def _exchange_row(call: Call) -> tuple[Any, ...]:
    response = call.response
    usage, error = response.usage or _NO_USAGE, response.error or _NO_ERROR
    return (
        call.id,
        call.order,
        call.source,
        call.test,
        call.call_site,
        round(call.started_at * 1e6) if call.started_at is not None and abs(call.started_at) < _LATEST_TIME else None,
        call.protocol,
        call.operation,
        call.method,
        call.url,
        call.socket,
        call.status,
        call.stream is not None,
        call.model,
        response.model,
        call.request_id,
        response.id,
        wire.text(call.value("previous_response_id")),
        response.finish,
        error.code or error.type,
        error.message or None,
        usage.input,
        usage.cached,
        usage.cache_write,
        usage.output,
        usage.reasoning,
        usage.total,
        response.output_text if call.answered else None,
        call.headers_ms,
        call.first_token_ms,
        call.total_ms,
        call.ending,
    )


def _item_cells(item: Item) -> tuple[Any, ...]:
    plain = all(part.kind == "text" and not part.citations and not part.extra for part in item.parts)
    return (
        item.path,
        item.kind,
        item.wire_type,
        item.role,
        item.id,
        item.call_id,
        item.name,
        item.arguments,
        item.text,
        None if plain else wire.to_json(item.parts),
        item.extra,
    )


def _field_cells(field: Setting | Tool) -> tuple[Any, ...]:
    return ("tool", field.path, _tool_json(field)) if isinstance(field, Tool) else (field.name, field.path, field.json)


def _tool_json(tool: Tool) -> str:
    fields = {"type": tool.kind, "name": tool.name, "description": tool.description, "strict": tool.strict}
    fields |= wire.mapping(wire.parse(tool.extra or "{}")) | {"parameters": wire.parse(tool.parameters or "null")}
    return wire.to_json({key: value for key, value in fields.items() if value not in (None, wire.NOT_JSON)})
