from tests.support.judging import Case, each, findings
from tests.support.traffic import completion, message, on_chat, on_responses, response, schema, tool, usage

SCORES = [{"token": "Yes", "logprob": -0.1}]
WITH_SCORES = {"include": ["message.output_text.logprobs"]}
CHOICE = completion("Yes")["choices"][0]


def formatted(*texts, strict=True):
    wanted = {"type": "json_schema", "name": "order", "schema": schema("id"), "strict": strict}
    return on_responses("Hi", response(*texts), text={"format": wanted})


def echoed(sent, back):
    return on_responses("Hi", response("Hello.", **back), **sent)


def limited(made, reasoning=0):
    return on_responses("Hi", response("Hello.", usage=usage(20, made, reasoning=reasoning)), max_output_tokens=20)


def answered_by(asked, got):
    return echoed({"model": asked}, {"model": got})


def scored(logprobs, **request):
    return on_responses("Hi", response(message("Yes", logprobs=logprobs)), **request)


def echo_case(verdict, words, sent, wrong, right=None):
    return Case(verdict, words, echoed(sent, wrong), echoed(sent, sent if right is None else right))


@each(
    Case("error output-limit-ignored", "max_output_tokens|90", limited(90), limited(19)),
    Case("warning output-limit-ignored", "max_output_tokens", limited(90, reasoning=80), limited(19)),
    Case("error output-format-ignored", "text.format|not JSON", formatted("Prose."), formatted('{"id":"7"}')),
    Case("error output-format-ignored", 'required property "id"', formatted("{}"), formatted('{"id":"7"}')),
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
    Case("warning output-format-ignored", "2 messages", formatted('{"id":"?"}', '{"id":"7"}'), formatted('{"id":"7"}')),
    Case(
        "error chat-setting-ignored",
        "n is 1|2 answers",
        on_chat("Hi", completion(choices=[CHOICE, CHOICE | {"index": 1}])),
        on_chat("Hi", completion(choices=[CHOICE, CHOICE | {"index": 1}]), n=2),
    ),
    Case(
        "warning logprobs-missing",
        "message.output_text.logprobs",
        scored([], **WITH_SCORES),
        scored(SCORES, **WITH_SCORES),
    ),
    Case("warning logprobs-missing", "top_logprobs|include", scored([], top_logprobs=2), scored([], top_logprobs=0)),
    Case(
        "warning logprobs-missing",
        "choices[0].logprobs",
        on_chat("Hi", completion('The "logprob": 1'), logprobs=True),
        on_chat("Hi", completion(choices=[CHOICE | {"logprobs": {"content": SCORES}}]), logprobs=True),
    ),
    echo_case(
        "warning setting-not-applied",
        "service_tier",
        {"service_tier": "fast"},
        {"service_tier": "default"},
        {"service_tier": "priority"},
    ),
    echo_case(
        "warning setting-not-applied",
        "added a system prompt",
        {},
        {"instructions": "You write code."},
        {"instructions": None},
    ),
    Case(
        "warning other-model-answered",
        "gpt-4.1|llama-3",
        answered_by("gpt-4.1", "llama-3"),
        answered_by("gpt-4.1", "eu-gpt-4.1"),
    ),
    Case(
        "warning chat-setting-ignored",
        "includes a stop",
        on_chat("Hi", completion("a END"), stop="END"),
        on_chat("Hi", completion("a\n"), stop="\n"),
    ),
    Case(
        "warning reasoning-not-turned-off",
        "reasoning.effort|reasoning_tokens is 3",
        echoed({"reasoning": {"effort": "none"}}, {"usage": usage(reasoning=3)}),
        echoed({"reasoning": {"effort": "low"}}, {"usage": usage(reasoning=3)}),
    ),
    echo_case(
        "warning setting-not-applied",
        "look_up|strict",
        {"tools": [tool("look_up", strict=True)]},
        {"tools": [tool("look_up", strict=False)]},
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_both_protocols_give_an_ignored_format_the_same_cause():
    on_chat_side = on_chat("Other", completion("Prose."), response_format={"type": "json_object"})
    [finding] = findings(on_chat_side, formatted("Prose."))
    assert len(finding.calls) == 2
