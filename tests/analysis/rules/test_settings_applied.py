from tests.support.judging import Case, each, findings
from tests.support.traffic import completion, on_chat, on_responses, response, schema, usage


def formatted(text, strict=True):
    wanted = {"type": "json_schema", "name": "order", "schema": schema("id"), "strict": strict}
    return on_responses("Hi", response(text), text={"format": wanted})


def echoed(sent, back):
    return on_responses("Hi", response("Hello.", **back), **sent)


def limited(made, reasoning=0):
    return on_responses("Hi", response("Hello.", usage=usage(20, made, reasoning=reasoning)), max_output_tokens=20)


def answered_by(asked, got):
    return echoed({"model": asked}, {"model": got})


def echo_case(verdict, words, sent, wrong, right=None):
    return Case(verdict, words, echoed(sent, wrong), echoed(sent, sent if right is None else right))


@each(
    Case("error output-limit-ignored", "max_output_tokens|90", limited(90), limited(19)),
    Case("warning output-limit-ignored", "max_output_tokens", limited(90, reasoning=80), limited(19)),
    Case("error output-format-ignored", "text.format|not JSON", formatted("Prose."), formatted('{"id":"7"}')),
    Case("error output-format-ignored", "required property id", formatted("{}"), formatted('{"id":"7"}')),
    Case(
        "warning output-format-ignored", "schema", formatted("{}", strict=False), formatted('{"id":"7"}', strict=False)
    ),
    Case(
        "error chat-setting-ignored",
        "n is 3",
        on_chat("Hi", completion("Yes."), n=3),
        on_chat("Hi", completion("Yes."), n=1),
    ),
    Case(
        "error chat-setting-ignored",
        "stop",
        on_chat("Hi", completion("a END b"), stop="END"),
        on_chat("Hi", completion("a"), stop="END"),
    ),
    echo_case(
        "warning setting-not-applied",
        "temperature|0.2|1.0",
        {"temperature": 0.2},
        {"temperature": 1.0},
        {"temperature": 0.20000000298},
    ),
    echo_case(
        "warning setting-not-applied",
        "reasoning.effort|null",
        {"reasoning": {"effort": "low"}},
        {"reasoning": None},
        {},
    ),
    echo_case("error setting-not-applied", "store", {"store": False}, {"store": True}),
    echo_case(
        "warning setting-not-applied", "instructions", {"instructions": "Be brief."}, {"instructions": "Be a pirate."}
    ),
    echo_case(
        "warning setting-not-applied",
        "web_search",
        {"tools": [{"type": "web_search"}]},
        {"tools": []},
        {"tools": [{"type": "web_search_preview"}]},
    ),
    Case(
        "warning other-model-answered",
        "gpt-4.1-mini",
        answered_by("gpt-4.1", "gpt-4.1-mini-2025-04-14"),
        answered_by("openai/gpt-4.1", "gpt-4.1-2025-04-14"),
    ),
    Case("note other-model-answered", "fast", answered_by("fast", "qwen3"), answered_by("qwen3", "qwen3:8b")),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_both_protocols_give_an_ignored_format_the_same_cause():
    on_chat_side = on_chat("Other", completion("Prose."), response_format={"type": "json_object"})
    [finding] = findings(on_chat_side, formatted("Prose."))
    assert len(finding.calls) == 2
