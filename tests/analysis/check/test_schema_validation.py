import json
import socket

import pytest

from tapdiff.analysis.check.schema_validation import violation

ORDER = {
    "type": "object",
    "properties": {"lines": {"type": "array", "items": {"$ref": "#/$defs/line"}}, "state": {"enum": ["open"]}},
    "required": ["lines"],
    "additionalProperties": False,
    "$defs": {"line": {"type": "object", "properties": {"count": {"type": "integer"}, "part": {"$ref": "#"}}}},
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"lines": [{"count": 1, "part": {"lines": []}}]}', None),
        ("secret", "it is not JSON"),
        ("{}", '$ lacks the required property "lines"'),
        ('{"lines": [{"count": "secret"}]}', "$.lines[0].count is not of type integer"),
        ('{"lines": [], "state": "secret"}', "$.state breaks the schema's enum"),
        ('{"lines": [], "note": "secret"}', '$ has the property "note", which the schema does not allow'),
    ],
)
def test_says_where_and_why_without_the_value(text, expected):
    assert violation(json.dumps(ORDER), text) == expected


@pytest.mark.parametrize("schema", ["", "[]", '{"type": 7}', '{"$ref": "#/nowhere"}', '{"pattern": "("}'])
def test_an_unusable_schema_proves_nothing(schema):
    assert violation(schema, '"text"') is None


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_fetches_nothing(keyword, tmp_path):
    (tmp_path / "number.json").write_text('{"type": "number"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for target in ((tmp_path / "number.json").as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/s.json"):
            assert violation(json.dumps({keyword: target}), '"text"') is None
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_pattern_that_would_backtrack_for_ever_is_still_judged():
    assert violation('{"pattern": "^(a+)+$"}', json.dumps("a" * 5000 + "!")) == "$ breaks the schema's pattern"


def test_references_that_multiply_are_not_followed():
    levels = {f"l{n}": {"allOf": [{"$ref": f"#/$defs/l{n + 1}"}] * 2} for n in range(80)} | {"l80": {"type": "string"}}
    assert violation(json.dumps({"$ref": "#/$defs/l0", "$defs": levels}), "7") is None


def test_a_schema_that_is_only_itself_accepts_anything():
    assert violation('{"allOf": [{"$ref": "#"}]}', "7") is None
