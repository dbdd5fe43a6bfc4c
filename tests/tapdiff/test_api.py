import gc
import json

import pytest

import tapdiff
from tapdiff import sources
from tests.support import traffic as t
from tests.support.cli import tapdiff as run


@pytest.fixture
def captures(tmp_path):
    before = t.on_chat([t.system("Be brief."), t.user("Hi")], t.completion("A"))
    after = t.on_responses("Hi", t.response_events(t.response("B", usage=t.usage(12, 3))), store=False)
    return t.write_capture(tmp_path / "before", before), t.write_capture(tmp_path / "after", after)


def test_load_gives_data_frames(captures):
    after = tapdiff.load(captures[1])
    assert after.exchanges.input_tokens.tolist() == [12]
    assert (len(after.events), len(after.items), len(after.fields)) == (9, 2, 3)


def test_check_and_compare_take_paths_or_loaded_captures(captures, tmp_path):
    assert tapdiff.check(str(captures[1])).passed
    report = tapdiff.compare(tapdiff.load(captures[0]), captures[1])
    finding = report.findings[0]
    assert (report.passed, finding.rule, finding.status) == (False, "system-prompt-lost", "new")
    assert report.pairs[["before_input_tokens", "after_input_tokens"]].values.tolist() == [[20, 12]]
    assert report.totals.loc["output_tokens"].tolist() == [5, 3]
    report.write(tmp_path / "report.json", "json")
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False
    assert tapdiff.compare(*captures, ignore=["system-prompt-lost"]).passed


def test_a_file_is_loaded_with_nothing_left_beside_it_or_behind(captures, tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    assert run("export", captures[1], "-o", tmp_path / "files" / "after.har").returncode == 0
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "files"))
    loaded = tapdiff.load(tmp_path / "files" / "after.har")
    assert loaded.exchanges.output_text.tolist() == ["B"]
    del loaded
    gc.collect()
    assert [path.name for path in (tmp_path / "files").iterdir()] == ["after.har"]


def test_a_read_only_capture_gets_its_tables_elsewhere(captures, monkeypatch):
    monkeypatch.setattr(sources, "can_refresh", lambda _: False)  # permissions do not hold root back
    assert len(tapdiff.load(captures[0]).exchanges) == 1
    assert not (captures[0] / "tables").exists()


def test_bad_input_raises_one_kind_of_error(tmp_path):
    with pytest.raises(tapdiff.TapdiffError, match="missing"):
        tapdiff.check(tmp_path / "missing")


def test_answers_are_a_data_frame_with_the_most_changed_first(tmp_path):
    def run(name, *answers):
        calls = [t.on_responses(f"Question {n}?", t.response(text), store=False) for n, text in enumerate(answers)]
        return t.write_capture(tmp_path / name, *calls)

    answers = tapdiff.compare(
        run("a", "Yes.", "It is red.", "Keep it."), run("b", "Yes.", "It is blue.", "No!")
    ).answers
    assert answers[["before_text", "after_text", "differs"]].values.tolist() == [
        ["Keep it.", "No!", True],
        ["It is red.", "It is blue.", True],
        ["Yes.", "Yes.", False],
    ]


def test_gateway_gives_a_report_with_its_field_table(tmp_path):
    client = t.write_capture(tmp_path / "client", t.on_chat("Hi", t.completion("A"), temperature=0.2))
    upstream = t.write_capture(tmp_path / "upstream", t.on_chat("Hi", t.completion("A")))
    report = tapdiff.gateway(client, upstream)
    assert not report.passed and "temperature" in report.findings[0].message
    fields = report.tables["fates"].set_index("Field")
    assert fields.loc["temperature", "Dropped"] == 1


def test_a_text_that_is_sent_again_is_one_object_in_the_items(tmp_path):
    turns = [t.on_chat([t.user("Long ago."), t.user(f"Turn {n}")], t.completion("A")) for n in range(2)]
    t.write_capture(tmp_path / "c", *turns)
    items = tapdiff.load(tmp_path / "c").items
    assert items.text.tolist() == ["Long ago.", "Turn 0", "A", "Long ago.", "Turn 1", "A"]
    assert items.text[0] is items.text[3]
    assert (items.text.dtype, items.position.dtype, items.call_id.isna().all()) == ("string", "Int64", True)
