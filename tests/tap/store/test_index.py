import pickle

import pyarrow as pa
import pytest
from msgspec.structs import astuple, replace

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store import tables
from tapdiff.tap.store.capture import open_capture
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.index import open_index
from tapdiff.tap.store.log import LogWriter
from tests.support import traffic as t


def asking(order, **changes):
    exchange = t.on_chat(f"Prompt {order}", t.completion("A"), tools=[t.chat_tool("a")])
    return replace(exchange, id=f"call-{order}", order=order, **changes)


def prompts(calls):
    return pa.table({"prompt": [call.request.items[0].text for call in calls]})


@pytest.fixture
def capture(tmp_path):
    """Three writers whose calls interleave, one of which never finished."""
    create_capture(tmp_path / "c")
    for name, orders in {"z": (1, 4, 7), "a": (8, 5, 2), "m": (6, 9)}.items():
        with LogWriter(tmp_path / "c", name=name) as log:
            log.write([*map(asking, orders), *([asking(3, in_flight=True)] if name == "m" else [])])
    return tmp_path / "c"


def test_chosen_calls_are_those_of_the_whole_capture(capture):
    whole = open_capture(capture, tables=False).calls
    chosen = pickle.loads(pickle.dumps(open_index(capture).locate([8, 3, 1]))).load()
    assert list(map(astuple, chosen.calls)) == [astuple(whole[number - 1]) for number in (1, 3, 8)]
    assert {exchange.id for exchange in chosen.exchanges(chosen.calls)} == {"call-1", "call-3", "call-8"}


def test_every_table_is_in_the_order_of_the_capture(capture, monkeypatch):
    monkeypatch.setattr(tables, "_JOINED_ROWS", 4)
    index = open_index(capture)
    assert len(index) == 9
    assert index.exchanges(["seq", "id"]).to_pylist() == [{"seq": n, "id": f"call-{n}"} for n in range(1, 10)]
    assert index.columns(prompts, "1")["prompt"].to_pylist() == [f"Prompt {n}" for n in range(1, 10)]


def test_columns_are_built_again_only_for_a_new_segment_or_version(capture):
    built = []

    def spread(function, jobs):
        built.append(len(jobs))
        return map(function, jobs)

    open_index(capture).columns(prompts, "1", spread)
    with LogWriter(capture) as log:
        log.write([asking(0)])
    assert open_index(capture).columns(prompts, "1", spread)["prompt"][0].as_py() == "Prompt 0"
    open_index(capture).columns(prompts, "2", spread)
    assert built == [4, 1, 5]


def test_only_the_segments_of_the_chosen_calls_are_read(capture):
    index = open_index(capture)
    (capture / "derived" / "a-000001.calls").write_bytes(b"damaged")
    assert [call.id for call in index.load([4]).calls] == ["call-4"]
    with pytest.raises(TapdiffError, match="is damaged"):
        index.load([5])
    assert [call.id for call in open_index(capture).load([5]).calls] == ["call-5"]


def test_tables_are_built_wherever_the_caller_spreads_the_work(capture):
    sent = []

    def elsewhere(function, jobs):
        sent.extend(jobs)
        return map(pickle.loads(pickle.dumps(function)), jobs)

    assert len(open_index(capture, spread=elsewhere)) == len(open_capture(capture).calls)
    assert sorted(sent) == [segment.stem for segment in segments(capture)]
