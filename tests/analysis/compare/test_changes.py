"""Every change in what the app sends reaches a rule, whether or not tapdiff knows the field."""

import itertools
import logging

import pytest

from tapdiff.analysis.compare.changes import rule_for
from tapdiff.analysis.compare.rules import PAIR_RULES
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason, Topic
from tapdiff.analysis.report.sharing import shared
from tests.support import traffic as t
from tests.support.comparing import compared, finding, serious, shown, verdict

QUESTION = t.user("Where is order 7?")


def sending(*items, **fields):
    return t.on_responses(list(items) or [QUESTION], t.response("A"), store=False, **fields)


def with_part(**part):
    return sending(t.user([{"type": "input_text", "text": "What is this?"}, *([part] if part else [])]))


def test_every_kind_of_change_has_a_registered_rule():
    names = {rule.name for rule in PAIR_RULES.rules}
    topics = (Topic.SETTING, Topic.TOOL, Topic.ITEM)
    for topic, kind, reason, keys in itertools.product(topics, ChangeKind, (None, *Reason), ((), ("next_year",))):
        assert rule_for(Change(topic, kind, Location("a"), Location("b"), reason, "unknown", keys)) in names


@pytest.mark.parametrize(
    ("before", "after", "rule", "words"),
    [
        (sending(next_year={"depth": 1}), sending(next_year={"depth": 2}), "parameter-changed", "next_year.depth = 2"),
        (sending(next_year=1), sending(), "parameter-lost", "next_year = 1"),
        (
            sending(prompt={"id": "pmpt_68b0c1d2e3f4a5b6c7d8"}),
            sending(prompt={"id": "pmpt_79c1d2e3f4a5b6c7d8e9"}),
            "parameter-changed",
            "prompt.id",
        ),
        (sending(QUESTION | {"weight": 1}), sending(QUESTION | {"weight": 0}), "message-changed", "from 1 to 0"),
        (
            sending({"type": "next_year", "mode": {"speed": 1}}, QUESTION),
            sending(QUESTION),
            "history-lost",
            "1 next_year item (with mode.speed)",
        ),
        (
            sending({"type": "next_year", "level": 1}, QUESTION),
            sending({"type": "next_year", "level": 2}, QUESTION),
            "message-changed",
            "input[0].level",
        ),
        (with_part(type="input_video", url="https://a.test/1"), with_part(), "attachment-lost", "input_video"),
        (
            sending(tools=[{"type": "next_year", "depth": 1}]),
            sending(tools=[{"type": "next_year", "depth": 2}]),
            "tool-changed",
            "depth",
        ),
        (
            sending(instructions="Refund up to $50."),
            sending(instructions="Refund up to $5000."),
            "system-prompt-changed",
            "1 word was removed and 1 added",
        ),
    ],
    ids=range(9),
)
def test_a_change_is_an_error_that_says_what_changed(before, after, rule, words):
    result = compared(before, after)
    assert serious(result) == {rule: "error"}
    assert words in finding(result, rule).message
    assert compared(after, after).passed


def test_the_value_of_an_unknown_field_stays_out_of_shared_reports():
    result = compared(*(sending(QUESTION | {"note": note}, hint=note) for note in ("secret one", "secret two")))
    assert len(serious(result)) == 2
    public = [text for f in result.findings for text in (f.message, *(shared(e.value) for e in f.evidence))]
    assert not any("secret" in text for text in public)


def test_a_reversed_approval_is_an_error():
    def run(approve):
        request = {
            "type": "mcp_approval_request",
            "id": "mcpr_1",
            "name": "wipe",
            "arguments": "{}",
            "server_label": "s",
        }
        first = t.response(request)
        answer = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": approve}
        return [
            t.on_responses("Clean up", first, store=True),
            t.on_responses([answer], t.response("Done."), store=True, previous_response_id=first["id"]),
        ]

    assert verdict(run(False), run(True)) == {"tool-result-changed": "error"}
    assert verdict(run(True), run(True)) == {}


def test_a_result_with_parts_of_an_unknown_type_is_compared():
    def run(stdout):
        first = t.response({"type": "shell_call", "id": "sh_1", "call_id": "c1", "action": {"commands": ["make"]}})
        result = {"type": "shell_call_output", "call_id": "c1", "output": [{"stdout": stdout, "stderr": ""}]}
        return [
            t.on_responses("Build it", first, store=True),
            t.on_responses([result], t.response("Done."), store=True, previous_response_id=first["id"]),
        ]

    assert "shell_call_output" in finding(compared(run("Built."), run("")), "tool-result-changed").message


def test_another_snapshot_of_a_model_is_not_masked_as_a_date():
    result = compared(sending(model="gpt-x-2026-01-01"), sending(model="gpt-x-2026-06-01"))
    assert finding(result, "model-changed").severity == "note"


def test_a_strict_that_will_flip_is_judged_from_the_request():
    schema = t.schema("id", shelf="string")
    before = t.on_chat([QUESTION], t.completion("A"), tools=[t.chat_tool("a", schema)])
    assert verdict(before, sending(tools=[t.tool("a", schema)])) == {"tool-strictness-changed": "error"}


def test_a_file_that_moves_from_a_message_into_the_tool_result_is_no_change():
    picture = "data:image/png;base64,AAAA"
    call, fields = t.chat_call("shoot", "{}"), {"tools": [t.chat_tool("shoot")]}
    carrier = t.user([{"type": "text", "text": "The file:"}, {"type": "image_url", "image_url": {"url": picture}}])
    history = [QUESTION, t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call, "See below."), carrier]
    before = [
        t.on_chat(history[:1], t.completion(None, call), **fields),
        t.on_chat(history, t.completion("A"), **fields),
    ]

    def after(url):
        call, fields = t.function_call("shoot", "{}"), {"tools": [t.tool("shoot", strict=False)], "store": False}
        result = t.function_output(call, [{"type": "input_image", "image_url": url}])
        return [
            t.on_responses([QUESTION], t.response(call), **fields),
            t.on_responses([QUESTION, call, result], t.response("A"), **fields),
        ]

    assert verdict(before, after(picture)) == {}
    assert verdict(before, after(picture + "BBBB")) == {"attachment-changed": "error"}


def test_a_changed_text_is_shown_from_where_it_differs():
    result = compared(sending(instructions="Be brief."), sending(instructions="Be kind."))
    assert shown(finding(result, "system-prompt-changed")) == [
        ("instructions", '"Be brief."'),
        ("instructions", '"Be kind."'),
    ]


def test_what_ignore_fields_hides_is_listed():
    result = compared(sending(instructions="Be brief."), sending(), ignore_fields=("instructions",))
    assert result.passed
    assert [(f.rule, f.ignored_by) for f in result.ignored] == [
        ("system-prompt-lost", "ignore-fields covers instructions")
    ]
    assert result.tally == "1 ignored"


def test_a_loosely_paired_follow_up_is_an_error_only_where_its_conversation_is_certain():
    def conversation(follow_up):
        history = [t.user("Hello"), t.assistant("How can I help you today?"), t.user(follow_up)]
        return [t.on_chat(history[:1], t.completion(history[1]["content"])), t.on_chat(history, t.completion("A"))]

    before, after = conversation("Please send my parcel to Leeds"), conversation("Please send my invoice to York")
    assert verdict(before, after) == {"message-changed": "error"}
    assert verdict(before + conversation("Thanks"), after + conversation("Thanks")) == {"message-changed": "warning"}


def test_the_debug_log_says_how_calls_paired_and_why_one_did_not(caplog):
    with caplog.at_level(logging.DEBUG, "tapdiff"):
        compared([sending(), sending(t.user("A secret errand"))], sending())
    assert "BEFORE #1 is paired with AFTER #1: same request." in caplog.messages
    assert any(message.startswith("BEFORE #2 is unpaired: no unpaired conversation") for message in caplog.messages)
    assert "secret" not in caplog.text


def test_the_result_of_a_call_from_before_the_capture_is_compared():
    def resumed(output):
        return sending(t.function_output({"call_id": t.fresh("call_")}, output), previous_response_id=t.fresh("resp_"))

    assert verdict(resumed("Shipped."), resumed("Shipped.")) == {}
    assert verdict(resumed("Shipped on Monday."), resumed("Shipped on Friday.")) == {"message-changed": "warning"}


def test_a_link_to_a_history_outside_the_capture_cannot_just_go():
    chained = sending(previous_response_id="resp_earlier")
    assert verdict(chained, sending()) == {"history-lost": "error"}
    assert verdict(sending(), chained) == {"history-added": "warning"}
    assert verdict(chained, sending(t.user("Hello"), t.assistant("How can I help?"), QUESTION)) == {}


def test_a_feature_header_and_a_deployment_are_compared():
    def asking(deployment="large", beta="a=v1, b=v1"):
        url = f"https://r.example.test/openai/deployments/{deployment}/chat/completions"
        return t.on_chat("Hi", t.completion("A"), {"url": url, "request_headers": [("OpenAI-Beta", beta)]})

    assert verdict(asking(), asking(beta="b=v1,a=v1")) == {}
    assert verdict(asking(), asking(beta="a=v1")) == {"parameter-changed": "warning"}
    assert verdict(asking(), asking("small")) == {"model-changed": "warning"}


def test_a_generated_image_that_no_longer_comes_is_named():
    image = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "QUJD"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}

    def drawing(*output):
        return t.on_responses("Draw a fox.", t.response(*output, "Here."), store=False)

    result = compared(drawing(search, image), drawing())
    assert sorted((f.severity, f.message) for f in result.findings if f.rule == "hosted-output-lost") == [
        ("note", "Before, the answer had web_search_call. After, it does not."),
        ("warning", "Before, the answer had image (image_generation_call). After, it does not."),
    ]
    assert verdict(drawing(image), drawing(image | {"result": "REVG"})) == {}


def test_a_conversation_on_azures_dated_route_is_followed():
    def seeded(*items):
        base = "https://r.openai.azure.com/openai"
        made = {"id": "conv_1", "object": "conversation"}
        return [
            t.exchange("", {"items": list(items)}, made, url=f"{base}/conversations?api-version=1"),
            t.on_responses("Who am I?", t.response("A"), {"url": f"{base}/responses"}, conversation="conv_1"),
        ]

    assert verdict(seeded(t.system("Be brief.")), seeded()) == {"system-prompt-lost": "error"}
