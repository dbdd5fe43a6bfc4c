import csv
import io
import json
import os
import shutil
import socket

import pytest

from tapdiff.tap.errors import TapdiffError
from tests.support.cli import tapdiff
from tests.support.screen import on_terminal, printed, squeezed, unstyled
from tests.support.traffic import completion, on_chat, on_responses, response, write_capture

TRICK = '=1+1,"a"\n\x1b[2J\x9b[red]杭州'
TEXTS = "SELECT output_text, -seq AS n, cache_write_tokens FROM exchanges ORDER BY seq"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    calls = on_chat("Hello", completion("Hi."), {"started_at": 1_790_000_000.0}), on_responses("Sum", response(TRICK))
    return write_capture(tmp_path_factory.mktemp("sql") / "capture", *calls)


def rows(*arguments):
    return json.loads(printed("sql", *arguments, "--format", "json"))


def test_a_table_in_a_pipe_is_whole_and_inert(capture):
    assert squeezed(printed("sql", capture, TEXTS)) == [
        "output_text n cache_write_tokens",
        "Hi. -1 NULL",
        '=1+1,"a"\\n\\x1b[2J\\x9b[red]杭州 -2 NULL',
    ]
    assert "x" * 500 in printed("sql", capture, "SELECT repeat('x', 500)")


def test_a_terminal_gets_cut_cells_and_wide_rows_upright(capture):
    cut = unstyled(on_terminal("sql", capture, "SELECT 1 AS a, repeat('x', 500) AS b", width=40))
    assert cut.splitlines() == ["a  b", "1  " + "x" * 36 + "…", "1 row"]
    assert "input_tokens 20" in squeezed(unstyled(on_terminal("sql", capture, "FROM exchanges")))


def test_csv_holds_no_formula_and_keeps_numbers(capture):
    table = list(csv.reader(io.StringIO(printed("sql", capture, TEXTS, "--format", "csv"))))
    assert table == [["output_text", "n", "cache_write_tokens"], ["Hi.", "-1", ""], ["'" + TRICK, "-2", ""]]
    assert printed("sql", capture, 'SELECT 1 AS "=a" LIMIT 0', "--format", "csv").strip() == "'=a"


@pytest.mark.parametrize("output", ["table", "csv", "json"])
def test_no_format_sends_a_terminal_a_captured_escape_code(capture, output):
    screen = unstyled(on_terminal("sql", capture, TEXTS, "--format", output))
    assert "[red]杭州" in screen
    assert not {"\x1b", "\x9b"} & set(screen)


def test_json_is_exact_for_every_kind_of_value(capture):
    assert rows(capture, TEXTS)[1] == {"output_text": TRICK, "n": -2, "cache_write_tokens": None}
    query = "SELECT min(started_at) t, sum(seq) a, 1.50 a, 'nan'::DOUBLE n, {'k': [true]} s FROM exchanges"
    assert rows(capture, query) == [{"t": "2026-09-21T14:13:20Z", "a": 3, "a_": 1.5, "n": None, "s": {"k": [True]}}]
    assert rows(capture, "FROM exchanges WHERE false") == []
    assert [row["n"] for row in rows(capture, "SELECT range AS n FROM range(5000)")] == list(range(5000))


@pytest.mark.parametrize("name", ["it's", 'a"b', "c*", "[c]opy", "d\\[e]", "seq=9", "杭州 {a,b}?"])
def test_captures_with_odd_paths_are_told_apart(capture, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(capture, "copy")
    write_capture(tmp_path / name, on_chat("Hello", completion("Hi.")))
    found = rows(name, "copy", name, "SELECT capture, max(seq) AS calls FROM exchanges GROUP BY ALL ORDER BY calls")
    assert found == [{"capture": name, "calls": 1}, {"capture": "copy", "calls": 2}]


def test_an_importable_file_works_and_nothing_is_left_behind(tmp_path):
    (tmp_path / "answer.json").write_text(json.dumps(response("Pasted.")))
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = tapdiff("sql", "answer.json", "SELECT capture, output_text FROM exchanges", cwd=tmp_path, env=env)
    assert squeezed(done.stdout) == ["capture output_text", "answer.json Pasted."]
    assert [path.name for path in tmp_path.iterdir()] == ["answer.json"]


def test_a_read_only_capture_needs_no_tables(tmp_path, monkeypatch):
    capture = write_capture(tmp_path / "capture", on_chat("Hello", completion("Hi.")))
    monkeypatch.setattr(os, "access", lambda path, mode: path != capture)  # a folder's mode would not bind root
    assert rows(capture, "SELECT output_text FROM exchanges") == [{"output_text": "Hi."}]
    assert not (capture / "tables").exists()


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("SELEC 1", 'syntax error at or near "SELEC"'),
        ("SELECT modle FROM exchanges", '"model"'),
        ("FROM calls", "The tables are exchanges, events, items, fields"),
        ("SELECT output_text::INT FROM exchanges", "Could not convert"),
        (" ", "the query is empty"),
    ],
)
def test_a_bad_query_gets_one_line(capture, query, complaint):
    with pytest.raises(TapdiffError, match=complaint) as refusal:
        printed("sql", capture, query)
    assert "\n" not in str(refusal.value)


def test_a_missing_or_unquoted_argument_is_named(capture):
    for arguments, complaint in (
        ([capture], "give a capture and then a query"),
        ([capture, capture], "give a capture and then a query"),
        (["FROM exchanges"], "give a capture and then a query"),
        ([capture, "select", "seq", "from", "exchanges"], "put the query in quotes"),
    ):
        with pytest.raises(TapdiffError, match=complaint):
            printed("sql", *arguments)


def test_a_query_reaches_no_other_file_and_no_server(capture, tmp_path):
    (tmp_path / "other.csv").write_text("a\n1\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        for query in (f"FROM '{tmp_path}/other.csv'", f"INSTALL httpfs FROM '{url}'", f"FROM read_csv('{url}/a')"):
            with pytest.raises(TapdiffError, match="the captures' tables and nothing else"):
                printed("sql", capture, query)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert rows(capture, "SELECT current_setting('autoinstall_known_extensions') AS a") == [{"a": False}]


def test_a_query_cannot_write_among_the_tables(capture):
    with pytest.raises(TapdiffError, match="cannot write files"):
        printed("sql", capture, f"COPY (SELECT 1) TO '{capture}/tables/items/more.parquet'")


def test_a_map_can_have_keys_that_json_cannot(capture):
    query = "SELECT [histogram(streamed)] AS h FROM exchanges"
    assert rows(capture, query) == [{"h": [{"false": 2}]}]
    assert squeezed(printed("sql", capture, query)) == ["h", '[{"false":2}]']
