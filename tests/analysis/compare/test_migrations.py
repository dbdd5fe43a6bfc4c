"""Whole runs of an app: the mistakes that people make, and the faithful migrations that look like them."""

import json

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared, finding, serious, verdict
from tests.support.scripts import ORDER, Step, Use, play

TALK = [
    Step("My name is Ann and I live in Leeds.", "Nice to meet you, Ann of Leeds."),
    Step("What is the weather like there?", "It often rains in Leeds."),
    Step("What should I wear tomorrow?", "Wear a good raincoat."),
    Step("What is my name?", "Your name is Ann."),
]
RETOLD = [step._replace(answer=f"Well: {step.answer.upper()}") for step in TALK]
FIND, TRACK = ORDER[0].answer
REWORDED = [ORDER[0]._replace(answer=[FIND._replace(arguments='{"id":"order 7"}'), TRACK]), *ORDER[1:]]
ONE_BY_ONE = [ORDER[0]._replace(answer=[FIND]), Step(None, [TRACK]), *ORDER[1:]]
TRIAGE = {"system": "You are triage.", "tools": ("to_billing", "to_sales")}
BILLING = {"system": "You are billing.", "tools": ("refund",)}
SALES = {"system": "You are sales.", "tools": ("quote",)}
IMAGE = "data:image/png;base64," + "QUJD" * 20_000
SHOTS = [t.user("great"), t.assistant("good"), t.user("awful"), t.assistant("bad")]


def asked(said, answer="Fine.", **fields):
    return [Step(said, answer, **fields)]


def sending(**fields):
    return lambda body, reply, n: body.update(fields)


def counting(counts):
    """`counts(n)` gives the arguments of each turn's usage."""

    def edit(body, reply, n):
        reply["usage"] = (t.chat_usage if "messages" in body else t.usage)(*counts(n))

    return edit


def rewriting(rewrite):
    """`rewrite(items)` gives the history to send in their place."""

    def edit(body, reply, n):
        key = "messages" if "messages" in body else "input"
        body[key] = rewrite(body[key])

    return edit


def text(item):
    return item["content"] if isinstance(item["content"], str) else item["content"][0]["text"]


def without_old_tool_turns(items):
    last = max(n for n, item in enumerate(items) if item.get("role") == "user")
    return [item for n, item in enumerate(items) if n > last or "call_id" not in item]


def old_results_blanked(items):
    last = max(n for n, item in enumerate(items) if item.get("role") == "user")
    return [item | {"output": "-"} if n < last and "output" in item else item for n, item in enumerate(items)]


def answers(rewrite):
    return rewriting(lambda items: [new for i in items for new in (rewrite(i) if i["role"] == "assistant" else [i])])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("after", ["chat", "replayed", "chained"])
@pytest.mark.parametrize("before", ["chat", "chained"])
def test_an_agent_in_any_style_is_the_same_agent(before, after, stream):
    result = compared(play(ORDER, before, stream=stream), play(REWORDED, after, stream=stream))
    assert (serious(result), len(result.pairs)) == ({}, len(ORDER))


@pytest.mark.parametrize("steps", [ORDER, REWORDED, ONE_BY_ONE], ids=["same calls", "other arguments", "other rounds"])
@pytest.mark.parametrize(
    ("rewrite", "rule"), [(without_old_tool_turns, "history-lost"), (old_results_blanked, "tool-result-changed")]
)
def test_drift_does_not_hide_what_a_replay_drops(steps, rewrite, rule):
    assert rule in verdict(play(ORDER, "chat"), play(steps, "replayed", rewriting(rewrite)))
    assert rule not in verdict(play(ORDER, "chat"), play(steps, "replayed"))
    assert rule not in verdict(*(play(run, "replayed", rewriting(rewrite)) for run in (ORDER, steps)))


@pytest.mark.parametrize(
    ("result", "severity", "words"),
    [
        ("[object Object]", "error", "[object Object]"),
        (json.dumps(FIND.result), "error", "encoded twice"),
        ("{'state': 'sent'}", "error", "Python repr"),
        (json.dumps({"image_url": IMAGE}), "error", "base64"),
        ("", "warning", "empty"),
    ],
    ids=range(5),
)
def test_a_corrupted_result_is_named_whatever_the_arguments(result, severity, words):
    steps = [ORDER[0]._replace(answer=[Use("find", '{"id":"order 7"}', result), TRACK]), ORDER[1]]
    found = compared(play(ORDER[:2], "chat"), play(steps, "chained"))
    assert serious(found) == {"tool-result-changed": severity}
    assert words in finding(found, "tool-result-changed").message


def test_text_beside_tool_calls_that_is_no_longer_replayed():
    steps = [ORDER[0]._replace(answer=["Let me look that up.", FIND, TRACK]), ORDER[1]]
    only_calls = rewriting(lambda items: [item for item in items if item.get("role") != "assistant"])
    assert verdict(play(steps, "chat"), play(steps, "replayed", only_calls)) == {"preamble-lost": "warning"}
    assert verdict(play(steps, "chat"), play(steps, "replayed")) == {}
    assert verdict(play(steps, "chat"), play(ORDER[:2], "replayed")) == {}
    assert verdict(play(ORDER[:2], "chat"), play(steps, "replayed", only_calls)) == {}
    assert verdict(play(steps, "replayed", only_calls), play(steps, "replayed", only_calls)) == {}


def test_results_that_go_to_the_wrong_calls_are_one_error():
    swapped = [FIND._replace(result=TRACK.result), TRACK._replace(result=FIND.result)]
    result = compared(play(ORDER, "chat"), play([ORDER[0]._replace(answer=swapped), *ORDER[1:]], "chained"))
    assert serious(result) == {"tool-result-changed": "error"}
    assert "by its id" in finding(result, "tool-result-changed").hint


@pytest.mark.parametrize("steps", [ORDER, REWORDED])
def test_an_app_that_stops_at_the_tool_call(steps):
    assert verdict(play(ORDER[:2], "chat"), play(steps[:1], "chained")) == {"tool-loop-stopped": "error"}
    assert verdict(play(ORDER[:1], "chat"), play(steps[:1], "chained")) == {}


@pytest.mark.parametrize(
    ("edit", "rule", "words"),
    [
        (answers(lambda item: [t.user(text(item))]), "history-lost", "input[1] has 1 user message"),
        (answers(lambda item: [item, t.assistant(text(item))]), "history-added", "1 assistant message twice"),
        (
            rewriting(lambda items: "\n".join(f"{i['role']}: {text(i)}" for i in items) if items[1:] else items),
            "history-lost",
            "written out",
        ),
        (rewriting(lambda items: json.dumps(items) if items[1:] else items), "history-lost", "written out"),
    ],
    ids=["answers as the user's", "answers twice", "a transcript", "a JSON dump"],
)
def test_a_history_that_is_replayed_wrongly_is_one_error(edit, rule, words):
    result = compared(play(TALK, "chat"), play(RETOLD, "replayed", edit))
    assert (serious(result), len(result.pairs)) == ({rule: "error"}, len(TALK))
    assert words in finding(result, rule).message


@pytest.mark.parametrize(
    "edit",
    [answers(lambda item: [t.assistant(text(item)[:14])]), rewriting(lambda items: items[-3:])],
    ids=["clips answers", "keeps a window"],
)
def test_what_the_app_does_to_its_history_on_both_sides_is_no_change(edit):
    assert verdict(play(TALK, "replayed", edit), play(RETOLD, "replayed", edit)) == {}


@pytest.mark.parametrize("hidden", [{"type": "compaction", "encrypted_content": "x"}, {"id": "msg_elsewhere"}])
def test_history_behind_an_opaque_item_is_not_lost(hidden):
    edit = rewriting(lambda items: [items[0], hidden, items[-1]] if items[1:] else items)
    assert verdict(play(TALK, "chat"), play(TALK, "replayed", edit)) == {}


def test_two_users_on_one_chain():
    bob = [Step("Hello, I am Bob from York.", "Hi Bob."), Step("Tell me a joke about trains.", "Choo choo.")]
    before = play(TALK[:2], "chat") + play(bob, "chat")
    assert verdict(before, play(TALK[:2] + bob, "chained")) == {"history-added": "error"}


def test_examples_are_the_apps_words_even_where_the_model_says_them_too():
    def run(style, shots):
        return [
            call for label in ("good", "bad") for call in play(asked([*shots, t.user(f"so {label}")], label), style)
        ]

    assert verdict(run("chat", SHOTS), run("chained", SHOTS)) == {}
    assert verdict(run("chat", SHOTS), run("chained", [SHOTS[n] for n in (0, 3, 2, 1)]))


def handing_off(to, agent, reason="a refund"):
    return [Step("I want a refund", [Use(to, json.dumps({"id": reason}))], **TRIAGE), Step(None, "Done.", **agent)]


def test_a_hand_off_that_never_happens_is_not_drift():
    before = play(handing_off("to_billing", BILLING), "chat")
    assert verdict(before, play(handing_off("to_billing", BILLING, "wants money"), "chained")) == {}
    assert "tool-lost" in verdict(before, play(handing_off("to_billing", TRIAGE, "wants money"), "chained"))


def test_a_hand_off_to_an_agent_that_was_never_reached_is_the_models_choice():
    before, after = play(handing_off("to_billing", BILLING), "chat"), play(handing_off("to_sales", SALES), "chained")
    assert verdict(before, after) == {"tool-calls-changed": "warning"}


def test_a_bare_call_elsewhere_does_not_excuse_a_lost_setup():
    title = asked("Give this chat a title", system=None, tools=())
    bare = [REWORDED[0], REWORDED[1]._replace(system=None, tools=())]
    found = verdict(play(ORDER[:2], "chat") + play(title, "chat"), play(bare, "chained") + play(title, "chained"))
    assert found == {"system-prompt-lost": "error", "tool-lost": "error"}


def labelled(style, label):
    return play(asked("Classify: my parcel is late", label), style) + play(asked(f"Reply to a {label} ticket"), style)


def planned(style, title):
    return play(asked("Plan a trip", json.dumps({"title": title})), style) + play(asked(f"Write up: {title}"), style)


def delegated(style, task):
    outer = play([Step("Greet them", [Use("find", json.dumps({"id": task}), "Hola")]), Step(None, "Done.")], style)
    return [outer[0], *play(asked(task, "Hola", system="You translate."), style), outer[1]]


@pytest.mark.parametrize("pipeline", [labelled, planned, delegated])
def test_a_prompt_made_from_an_earlier_answer_is_no_change(pipeline):
    words = ("delay", "shipping") if pipeline is labelled else ("Three days in Lisbon", "A weekend by the Tagus")
    result = compared(pipeline("chat", words[0]), pipeline("chained", words[1]))
    assert (serious(result), result.unpaired) == ({}, [])


def looking(style, *urls):
    chat = style == "chat"
    images = [
        {"type": "image_url", "image_url": {"url": u}} if chat else {"type": "input_image", "image_url": u}
        for u in urls
    ]
    return asked([t.user([{"type": "text" if chat else "input_text", "text": "What is this?"}, *images])])


@pytest.mark.parametrize(
    ("before", "after", "tokens", "expected"),
    [
        ("https://a.test/1.png?signed=1", ["https://a.test/1.png?signed=2"], 900, {}),
        ("https://a.test/1.png", ["https://a.test/2.png"], 900, {"attachment-changed": "error"}),
        ("https://a.test/photo?id=1", ["https://a.test/photo?id=2"], 900, {"attachment-changed": "error"}),
        (IMAGE, [IMAGE, IMAGE], 1800, {"attachment-changed": "error"}),
        (IMAGE, [IMAGE], 2500, {}),
        (IMAGE, [IMAGE], 55_000, {"input-tokens-jumped": "warning"}),
    ],
    ids=["signed again", "another image", "another query", "twice", "counted otherwise", "counted as text"],
)
def test_images(before, after, tokens, expected):
    runs = (
        play(looking("chat", before), "chat", counting(lambda n: [900])),
        play(looking("chained", *after), "chained", counting(lambda n: [tokens])),
    )
    assert verdict(*runs) == expected


def test_speakers_that_lose_their_names():
    before = play(asked([t.user("I vote yes") | {"name": "ann"}, t.user("I vote no") | {"name": "bob"}]), "chat")
    after = play(asked([t.user("I vote yes"), t.user("I vote no")]), "chained")
    assert verdict(before, after) == {"speaker-names-lost": "warning"}


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [
        ({"tool_choice": "required"}, {"tool_choice": "auto"}, "error"),
        ({"service_tier": "flex"}, {"service_tier": "priority"}, "warning"),
    ],
)
def test_a_value_that_is_replaced(before, after, severity):
    runs = play(ORDER[:1], "chat", sending(**before)), play(ORDER[:1], "chained", sending(**after))
    assert verdict(*runs) == {"parameter-changed": severity}


def test_an_app_that_no_longer_streams():
    assert verdict(play(TALK, "chat", stream=True), play(TALK, "chained")) == {"parameter-changed": "warning"}
    assert verdict(play(TALK, "chat"), play(TALK, "chained", stream=True)) == {}


def test_one_change_to_every_tool_is_one_finding():
    after = play(TALK, "chained", lambda body, *_: [tool["parameters"].pop("required") for tool in body["tools"]])
    assert "find and track" in finding(compared(play(TALK, "chat"), after), "tool-changed").message


def test_a_schema_rewritten_for_strict_mode_is_only_a_note():
    strict = t.schema("id", "note")
    strict["properties"]["note"]["type"] = ["string", "null"]
    before = play(TALK, "chat", sending(tools=[t.chat_tool("find", t.schema("id", note="string"))]))
    assert verdict(before, play(TALK, "chained", sending(tools=[t.tool("find", strict, strict=True)]))) == {}
    required = sending(tools=[t.tool("find", t.schema("id", "note"), strict=True)])
    assert verdict(before, play(TALK, "chained", required)) == {"tool-changed": "error"}


@pytest.mark.parametrize(
    ("city", "expected"), [("Paris, France", {}), ("Berlin", {"tool-arguments-changed": "warning"})]
)
def test_a_name_from_the_prompt_is_more_than_wording(city, expected):
    runs = (asked("Weather in Paris?", [Use("find", json.dumps({"id": name}))]) for name in ("Paris", city))
    assert verdict(*map(play, runs, ("chat", "chained"))) == expected


@pytest.mark.parametrize(
    ("answer", "expected"), [('```json\n{"a": 1}\n```', {}), ("It is two.", {"structured-output-broken": "warning"})]
)
def test_json_that_only_the_prompt_asks_for(answer, expected):
    assert verdict(play(asked("In JSON", '{"a":1}'), "chat"), play(asked("In JSON", answer), "chained")) == expected


def test_a_background_response_must_be_fetched():
    final = t.response("Fine.")
    queued = final | {"status": "queued", "output": [], "usage": None}
    before, started = t.on_chat("Hi", t.completion("Fine.")), t.on_responses("Hi", queued, background=True, store=False)
    assert verdict(before, started) == {"answer-turned-empty": "warning", "too-few-judged": "error"}
    assert verdict(before, [started, t.exchange(f"/responses/{final['id']}", None, final, method="GET")]) == {}


@pytest.mark.parametrize(
    ("steps", "before", "after", "expected"),
    [
        (TALK, lambda n: [30 + 25 * n], lambda n: [28 + 24 * n], {}),
        (TALK, lambda n: [30 + 25 * n], lambda n: [30], {"input-tokens-jumped": "warning"}),
        (TALK, lambda n: [3000, 5, 2900], lambda n: [3000, 5, 2900 * (n > 1)], {}),
        (TALK, lambda n: [3000, 5, 2900], lambda n: [3000, 5, 0], {"cache-lost": "warning"}),
        (REWORDED, lambda n: [200], lambda n: [9000 if n else 200], {"input-tokens-jumped": "warning"}),
    ],
    ids=["the same", "the chain is ignored", "a cache warms up", "it never does", "a hidden prompt after drift"],
)
def test_what_the_token_counts_give_away(steps, before, after, expected):
    original = ORDER if steps is REWORDED else steps
    assert verdict(play(original, "chat", counting(before)), play(steps, "chained", counting(after))) == expected


@pytest.mark.parametrize(("later", "expected"), [(300, {}), (0, {"reasoning-tokens-lost": "warning"})])
def test_an_effort_that_no_longer_reaches_the_model(later, expected):
    before = [
        t.on_chat(q, t.completion("A", usage=t.chat_usage(20, 905, 0, 900)), reasoning_effort="high") for q in "xy"
    ]
    after = [
        t.on_responses(q, t.response("A", usage=t.usage(20, 5 + n, 0, n)), reasoning={"effort": "high"}, store=False)
        for q, n in zip("xy", (0, later), strict=True)
    ]
    assert verdict(before, after) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([2000, 1800, 2400, 1500], {"reasoning-tokens-new": "warning"}),
        ([2000, 100, 300, 200], {}),
        ([900, 1100, 1000, 1200], {}),
    ],
    ids=["on every call", "on one by chance", "by too few"],
)
def test_far_more_reasoning(after, expected):
    def run(style, counts):
        return play(TALK, style, counting(lambda n: [100, counts[n] + 10, 0, counts[n]]))

    assert verdict(run("chat", [200] * 4), run("chained", after)) == expected


def test_noise_does_not_explain_away_a_real_difference():
    def run(mood, answer):
        return play(asked(f"Where is order 7? My mood is {mood}.", answer), "chat")

    found = verdict(run("calm", [FIND]), run("warm", "No idea."), run("glad", [FIND]))
    assert found == {"answer-changed-kind": "warning"}


def test_a_second_cause_on_the_same_call_is_not_already_there():
    def run(**stray):
        return t.on_responses("Hi", t.response("A"), store=False, **stray)

    result = compared(run(seed=1), run(seed=1, max_tokens=50))
    assert sorted(f.status for f in result.findings if f.rule == "chat-field-on-responses") == ["existing", "new"]


def test_two_runs_with_no_answer_at_all_are_no_pass():
    refused = t.api_error(), {"status": 401}
    result = compared(t.on_chat("Hi", *refused), t.on_responses("Hi", *refused, store=False))
    assert any("failed on both sides" in sentence for sentence in result.not_checked)
    assert [finding.rule for finding in result.findings if result.fails(finding)] == ["nothing-answered"]
