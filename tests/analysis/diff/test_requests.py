import pytest

from tapdiff.analysis.diff import Equivalence, IgnoredFields, Same, diff_item, diff_requests
from tapdiff.analysis.diff.schema import diff_schemas, made_strict, normalize, optional_properties
from tapdiff.tap.protocols.strict_mode import fits_strict_mode
from tests.analysis.diff.calls import changes, chat, equivalences, responses, summary
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    chat_tool,
    function_call,
    function_output,
    holding,
    schema,
    system,
    tool,
    user,
)

CITY = {"type": "string", "description": "A city"}
CALL, CHAT_CALL = function_call("get", call_id="call_1"), chat_call("get", call_id="call_1")
GET = [tool("get", strict=True)]


def offering(parameters, **fields):
    return {"tools": [tool("get", parameters, **{"strict": False} | fields)]}


SPELLINGS = [
    (holding({"$ref": "#/$defs/City"}, **{"$defs": {"City": CITY}}), holding(CITY)),
    (holding({"anyOf": [{"type": "string"}, {"type": "null"}]}), holding({"type": ["null", "string"]})),
    (holding({"const": 1}, title="A"), holding({"enum": [1]}, required=[])),
    (schema("a", "b"), schema("a", "b") | {"required": ["b", "a"]}),
]


@pytest.mark.parametrize(
    ("source", "target", "same"),
    [
        *((offering(one), offering(another), Same.SCHEMA_SPELLING) for one, another in SPELLINGS),
        ({"temperature": 0.7}, {"temperature": 0.699999988079071}, Same.FLOAT32),
        ({"user": "u-17"}, {"safety_identifier": "u-17"}, Same.SECOND_NAME),
        ({"top_p": 1}, {}, Same.DEFAULT),
        ({"vendor": []}, {}, Same.EMPTY),
        ({"tool_choice": "none"}, {}, Same.NO_TOOLS),
        (
            {"tools": GET, "tool_choice": {"type": "function", "name": "get"}},
            {"tools": GET, "tool_choice": "required"},
            Same.ALL_TOOLS,
        ),
        (offering(CITY, description="Get  it.\n"), offering(CITY, description="Get it."), Same.WHITE_SPACE),
        ({"tools": [{"type": "web_search_preview"}]}, {"tools": [{"type": "web_search"}]}, Same.SPELLING),
        ({"items": [user("One."), user("Two.")]}, {"items": [user("One.\nTwo.")]}, Same.REGROUPED),
    ],
)
def test_an_equivalence_is_named_and_holds_both_ways(source, target, same):
    for sides in ((source, target), (target, source)):
        diff = diff_requests(*(responses(**side) for side in sides))
        assert (diff.changes, equivalences(diff)) == ([], {same})


def test_a_faithful_translation_has_no_changes():
    history = [
        system("Be brief."),
        user("Look."),
        assistant(None) | {"tool_calls": [CHAT_CALL]},
        chat_output(CHAT_CALL),
    ]
    on_chat = chat(history, max_tokens=50, tools=[chat_tool("get", strict=True)])
    items = [user("Look."), CALL, function_output(CALL)]
    on_responses = responses(items, instructions="Be brief.", max_output_tokens=50, tools=GET)
    assert changes(on_chat, on_responses) == changes(on_responses, on_chat) == []


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ({"seed": 1}, {}, ("REMOVED", "seed", (), "NO_FORM")),
        ({"max_tokens": 5}, {"max_output_tokens": 16}, ("CHANGED", "output_limit", (), "RAISED_TO_MINIMUM")),
        ({"max_tokens": 50}, {"max_tokens": 50}, ("CHANGED", "output_limit", (), "WRONG_NAME")),
        ({"store": None}, {"store": None}, ("CHANGED", "store", (), "DEFAULT_DIFFERS")),
        ({"model": "gpt-4o"}, {"model": "gpt-4o-2024-08-06"}, ("CHANGED", "model", (), "SAME_MODEL")),
        ({"vendor": {"think": False}}, {}, ("REMOVED", "vendor", (), None)),
        ({"tools": [chat_tool("get")]}, {"tools": [tool("get")]}, ("CHANGED", "get", ("strict",), "DEFAULT_DIFFERS")),
    ],
)
def test_a_change_says_why(source, target, expected):
    assert changes(chat(**source), responses(**target)) == [expected]


def test_a_change_behind_a_reference_has_each_sides_own_path():
    referring, _ = SPELLINGS[0]
    (change,) = diff_requests(responses(**offering(referring)), chat(tools=[chat_tool("get", holding({}))])).changes[:1]
    assert change.source.path == "tools[0].parameters.$defs.City.type"
    assert change.target.path == "tools[0].function.parameters.properties.a.type"


def test_a_schema_that_was_only_made_strict():
    loose = schema("id", note="string")
    found = changes(responses(**offering(loose)), responses(**offering(made_strict(loose), strict=True)))
    assert {reason for _, _, keys, reason in found if keys != ("strict",)} == {"MADE_STRICT"}
    assert (optional_properties(loose), fits_strict_mode(loose)) == (["note"], False)
    assert fits_strict_mode(made_strict(loose))


@pytest.mark.parametrize(("one", "another"), SPELLINGS)
def test_schemas_that_mean_the_same_have_one_normal_form(one, another):
    assert normalize(one) == normalize(another) != normalize(holding({"type": "integer"}))


def test_references_that_loop_or_multiply_come_to_an_end():
    definitions = {f"D{n}": {"anyOf": [{"$ref": f"#/$defs/D{(n + 1) % 40}"}] * 2} for n in range(40)}
    looping = holding({"$ref": "#/$defs/D0"}, **{"$defs": definitions})
    assert normalize(looping)["type"] == ["object"]
    assert [found.reason for found in diff_schemas(looping, looping | {"title": "A"})] == [Same.SCHEMA_SPELLING]


def test_rows_hold_every_item_once_and_in_order():
    source = [user("One."), assistant("Gone."), user("The last question."), assistant("Same.")]
    target = [user("One."), user("The final question."), CALL, assistant("Same.")]
    rows = diff_requests(responses(source), responses(target)).items.rows
    assert [[[item.path for item in side] for side in (row.sources, row.targets)] for row in rows] == [
        [["input[0]"], ["input[0]"]],
        [["input[1]"], []],
        [["input[2]"], ["input[1]"]],
        [[], ["input[2]"]],
        [["input[3]"], ["input[3]"]],
    ]
    assert [bool(row.changes) for row in rows] == [False, True, True, True, False]


def test_an_altered_message_is_found_among_lost_ones():
    source = [user("Where is my order?"), user("Please cancel the subscription today."), user("Thanks.")]
    diff = diff_requests(chat(source), chat([user("Please cancel the subscription now.")]))
    assert [change.kind.name for change in diff.changes] == ["REMOVED", "CHANGED", "REMOVED"]


@pytest.mark.parametrize("item", [{"type": "configuration_update"}, user([{"type": "hologram"}])])
def test_unknown_types_are_compared_as_json(item):
    def with_depth(depth):
        holder = {"options": {"depth": depth}}
        return responses([item | {"content": [item["content"][0] | holder]} if "content" in item else item | holder])

    assert changes(with_depth(1), with_depth(2)) == [("CHANGED", "other", ("options", "depth"), None)]
    assert changes(with_depth(1), responses([])) == [("REMOVED", "other", (), None)]


def test_an_item_that_defines_tools_is_excused_only_if_it_holds_nothing_else():
    update, plain = {"type": "configuration_update", "tools": GET}, responses([], tools=GET)
    assert changes(responses([update]), plain) == []
    assert changes(responses([update | {"reasoning": {"effort": "low"}}]), plain) == [("REMOVED", "other", (), None)]


def test_a_namespaces_own_fields_go_by_its_name():
    def shop(description):
        return {"type": "namespace", "name": "shop", "description": description, "tools": GET}

    source, other = responses(tools=[shop("Orders."), tool("put")]), tool("put")
    assert changes(source, responses(tools=[other, shop("Orders.")])) == []
    assert changes(source, responses(tools=[shop("Refunds."), other])) == [
        ("CHANGED", "tools.shop.description", (), None)
    ]


class Lenient(Equivalence):
    def mask(self, text):
        return "".join(character for character in text if not character.isdigit())

    def opaque(self, item):
        return item.role == "assistant"


def test_a_command_may_mask_text_and_set_items_aside():
    source, target = ([user(f"It is {n}."), assistant(answer)] for n, answer in ((1, "Yes."), (2, "Indeed.")))
    diff = diff_requests(chat(source), chat(target), Lenient())
    assert (diff.changes, equivalences(diff)) == ([], {Same.MASKED, Same.OPAQUE})
    assert changes(chat(source), chat(target[:1]), Lenient()) == [("REMOVED", "text", (), None)]


def test_two_results_that_the_caller_paired():
    one, another = (responses([function_output(CALL, text)]).request.items[0] for text in ('{"a": 1}', '{"a":2}'))
    assert summary(diff_item(one, another).changes) == [("CHANGED", "result", (), None)]


@pytest.mark.parametrize(
    ("pattern", "ignored"),
    [
        ("reasoning", {"reasoning_effort"}),
        ("reasoning_effort", {"reasoning_effort"}),
        ("reasoning.e*", {"reasoning_effort"}),
        ("reason", set()),
        ("tools", {"get"}),
        ("tools.get", {"get"}),
        ("tools[*].strict", {"get"}),
        ("tools[].function.strict", {"get"}),
        ("strict", {"get"}),
        ("tools.get.description", set()),
        ("instructions", {"text"}),
        ("system", {"text"}),
    ],
)
def test_ignore_fields_takes_any_name_of_a_field(pattern, ignored):
    source = chat([system("Be brief."), user("Hello.")], reasoning_effort="low", tools=[chat_tool("get", strict=True)])
    found = diff_requests(source, responses(tools=[tool("get", strict=False)])).changes
    assert len(found) == 3
    assert {change.name for change in found if IgnoredFields([pattern]).covers(change)} == ignored
