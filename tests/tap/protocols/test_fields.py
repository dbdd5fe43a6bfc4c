import pytest

from tapdiff.tap.protocols.fields import field_of, is_sensitive
from tapdiff.tap.protocols.registry import adapter, adapters
from tests.support import traffic as t


def setting(protocol, **body):
    (only,) = adapter(protocol).read_request(body).settings
    return only


@pytest.mark.parametrize(
    "body",
    [
        {"model": "openai/ft:gpt-4o-mini:acme::9x"},
        {"temperature": 0.7},
        {"reasoning_effort": "low"},
        {"response_format": {"type": "json_object"}},
        {"tool_choice": {"type": "function", "function": {"name": "find"}}},
        {"top_k": 40},
        {"max_output_tokens": 100},
    ],
)
def test_numbers_and_the_apis_own_words_may_be_shown(body):
    assert not is_sensitive(setting("chat", **body))


@pytest.mark.parametrize(
    "body",
    [
        {"user": "ann"},
        {"user": 4711},
        {"metadata": {"id": "7"}},
        {"stop": ["Ann"]},
        {"logit_bias": {"1820": 5}},
        {"prompt": {"id": "p"}},
        {"customer": "ann"},
        {"routing": {"order": ["a"]}},
        {"tool_choice": "Where is Ann's order?"},
        {"tool_choice": {"type": "function", "note": "ann"}},
        {"reasoning_effort": "安的订单"},
        {"model": "https://ann:secret@host/model"},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": t.schema("salary")}}},
    ],
)
def test_identities_free_text_and_schemas_are_sensitive(body):
    assert is_sensitive(setting("chat", **body))


def test_a_field_is_known_under_another_protocols_path():
    foreign = setting("responses", max_tokens=5)
    assert (foreign.name, field_of(foreign).name) == (None, "output_limit")


def test_a_value_means_the_same_in_each_protocols_form():
    nested = setting("chat", response_format={"type": "json_schema", "json_schema": {"name": "a", "strict": False}})
    flat = setting("responses", text={"format": {"type": "json_schema", "name": "a"}})
    assert nested.meaning == flat.meaning == {"type": "json_schema", "name": "a"}


def test_adapters_agree_on_each_field_that_they_share():
    fields = {wire_field.field for one in adapters() for wire_field in one.wire_fields}
    assert len(fields) == len({field.name for field in fields})
