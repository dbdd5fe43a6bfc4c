"""Tests and call sites in `show`, and the findings of `compare`."""

import pytest

from tapdiff.tap.errors import TapdiffError
from tests.support.screen import printed, squeezed
from tests.support.traffic import completion, on_chat, system, user, write_capture


def call(test, site, question, prompt="Be brief."):
    headers = [("x-tapdiff-test", test), ("x-tapdiff-call-site", site)]
    return on_chat([system(prompt), user(question)], completion("Fine."), {"request_headers": headers})


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return write_capture(
        tmp_path_factory.mktemp("show") / "before",
        call("tests/test_a.py::test_1", "src/shop.py:5", "One?"),
        call("tests/test_a.py::test_12[x]", "src/shop.py:50", "Two?"),
        call("tests/test_b.py::TestB::test_1", "src/bookshop.py:5", "Three?"),
        on_chat("Four?", completion("Fine.")),
    )


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    return write_capture(
        tmp_path_factory.mktemp("show") / "after",
        call("tests/test_a.py::test_12[x]", "src/shop.py:50", "Two?", "Be long."),
        call("tests/test_a.py::test_1", "src/shop.py:5", "One?"),
        call("tests/test_b.py::TestB::test_1", "src/bookshop.py:5", "Three?"),
    )


def numbers(text):
    return [int(line.split()[0]) for line in text.partition("\n\n")[0].splitlines()[1:]]


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--test", "test_1", [1, 3]),
        ("--test", "test_12", [2]),
        ("--test", "tests/test_a.py::test_12[x]", [2]),
        ("--test", "./tests/", [1, 2, 3]),
        ("--test", "test_a.py", [1, 2]),
        ("--test", "Test*", [3]),
        ("--call-site", "shop.py", [1, 2]),
        ("--call-site", "src/shop.py:5", [1]),
        ("--call-site", "*.py:5", [1, 3]),
    ],
)
def test_a_filter_matches_whole_parts_of_a_label(before, option, value, expected):
    assert numbers(printed("show", before, option, value)) == expected


def test_the_list_and_the_call_name_the_test_and_the_line(before):
    assert squeezed(printed("show", before))[1].startswith("1 tests/test_a.py::test_1 src/shop.py:5 200")
    assert {"test tests/test_a.py::test_1", "call site src/shop.py:5"} <= set(squeezed(printed("show", before, "1")))


def test_flagged_lists_what_compare_found_on_each_side(before, after):
    in_after, _, in_before = printed("show", before, after, "--flagged").partition(f"In BEFORE ({before}):\n")
    assert (numbers(in_after), numbers(in_before)) == ([1], [4])
    assert "system-prompt-changed" in in_after


def test_a_rule_of_compare_finds_its_calls(before, after):
    assert numbers(printed("show", before, after, "--rule", "system-prompt-changed")) == [1]


def test_a_call_of_after_shows_the_evidence_of_both_sides(before, after):
    text = printed("show", before, after, "1")
    assert all(part in text for part in ("system-prompt-changed", "before #2", "after #1"))
    assert "system-prompt-changed" not in printed("show", before, after, "2")


def test_a_rule_of_compare_is_refused_with_one_capture(after):
    with pytest.raises(TapdiffError, match="show BEFORE AFTER --rule system-prompt-changed"):
        printed("show", after, "--rule", "system-prompt-changed")


@pytest.mark.parametrize(("name", "message"), [("afetr", "afetr is not a capture"), ("no/afetr", "no/afetr")])
def test_a_mistyped_second_capture_is_named(before, name, message):
    with pytest.raises(TapdiffError, match=message):
        printed("show", before, name, "--flagged")
