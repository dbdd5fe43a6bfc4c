import json
import unicodedata

import pytest

from tapdiff.analysis.report.escaping import markdown_block, one_line, printable, printable_json, spreadsheet_text

CONTROLS = "".join(chr(code) for code in range(0x100) if unicodedata.category(chr(code)) == "Cc") + "\u202e\u2028"


def test_controls_are_spelt_out_and_other_text_is_kept():
    assert set(printable(CONTROLS)) & set(CONTROLS) == {"\n", "\t"}
    assert one_line(CONTROLS).isprintable()
    assert printable("杭州 \x1b[2J é") == "杭州 \\x1b[2J é"


def test_json_keeps_its_value():
    text = printable_json(json.dumps([CONTROLS, "杭州"], ensure_ascii=False))
    assert text.isprintable()
    assert json.loads(text) == [CONTROLS, "杭州"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t1", "\r1", "  =1", "\uff1d1"])
def test_a_formula_becomes_text(text):
    assert spreadsheet_text(text) == "'" + text


@pytest.mark.parametrize("text", ["", "a=1", " a", "12"])
def test_other_cells_are_unchanged(text):
    assert spreadsheet_text(text) == text


def test_a_block_cannot_be_closed_from_inside():
    assert markdown_block("a\n````\nb") == "`````text\na\n````\nb\n`````"
