"""Any JSON survives the snapshot's YAML."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.tap.importers.entry import Unreadable
from tapdiff.tap.importers.plain_yaml import listed_under
from tapdiff.tap.snapshot.yaml_writer import write_records

AWKWARD = [*"\n \t\r:#-'\"\\&*|,{🙂\x85\u2028\ufeff", "<<", "...", "null", "no", "1e3", "0x1f", "=", "word " * 30]
texts = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join) | st.text(max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(scalars, lambda one: st.lists(one, max_size=4) | st.dictionaries(texts, one, max_size=4))


def written(*bodies):
    return "calls:\n" + write_records({"body": body} for body in bodies)


def read(text):
    return [call["body"] for _, call in listed_under(text.encode(), ("calls",), limit_each=True)]


@settings(max_examples=150)
@given(st.lists(values, min_size=1, max_size=4))
def test_any_json_is_read_back_and_no_line_ends_in_a_space(items):
    bodies = [items, [*items, 1], [0, *items[1:], *items]]
    text = written(*bodies)
    assert json.dumps(read(text)) == json.dumps(read(text.replace("\n", "\r\n"))) == json.dumps(bodies)
    assert not [line for line in text.split("\n") if line.endswith((" ", "\t"))]
    assert len(yaml.safe_load(text)["calls"]) == 3  # as a commit hook would check it


@pytest.mark.parametrize("ending", ["", " ", "\t", " 🙂", "\r"])
def test_a_text_keeps_one_line_for_each_of_its_lines(ending):
    lines = written(f"Be brief.{ending}\nBe kind.{ending}\nBe right.").splitlines()
    assert sum("Be " in line for line in lines) == 3


def test_a_history_is_written_once_even_if_its_middle_changes():
    items = [{"role": "user", "content": f"This is message number {number} of a long talk."} for number in range(300)]
    bodies = [[*items[: end // 2], {"cleared": end}, *items[end // 2 + 1 : end]] for end in range(2, 300)]
    text = written(*bodies)
    assert read(text) == bodies
    assert len(text) < 300 * len(bodies)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{...: [1]}", "belongs in a list"),
        ("[&a text, {...: *a}]", "belongs in a list"),
        ("[&a [1], {...: *a, to: x}]", "whole numbers"),
        (f"[&a0 [{'x' * 9999}], {', '.join(f'&a{n + 1} [{{...: *a{n}}}, {{...: *a{n}}}]' for n in range(60))}]", "MiB"),
    ],
    ids=["not in a list", "of a text", "bad bound", "doubling"],
)
def test_a_bad_spread_is_refused(body, reason):
    with pytest.raises(Unreadable, match=reason):
        read(f"calls:\n  - body: {body}\n")
