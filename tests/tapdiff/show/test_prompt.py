import re

import cmarkgfm

from tapdiff.show.prompt import prompt_markdown
from tests.support.traffic import chat_tool, completion, on_chat, on_responses, response, system, user
from tests.support.views import traffic_of


def markdown(*exchanges):
    traffic = traffic_of(*exchanges)
    return prompt_markdown(traffic.calls, traffic)


def headings(text):
    html = cmarkgfm.github_flavored_markdown_to_html(text)
    return [re.sub("</?code>", "", heading) for heading in re.findall(r"<h\d>(.*)</h\d>", html)]


def test_each_distinct_prompt_stands_once_without_the_dialogue():
    tools = [chat_tool("find", description="Look it up.", strict=True)]
    calls = [on_chat([system("Be brief."), user(f"Question {n}")], completion("Yes."), tools=tools) for n in range(2)]
    text = markdown(*calls, on_chat("Question 3", completion("No.")))
    assert headings(text) == ["Prompt of #1 and #2", "System message", "Tools", "find", "Prompt of #3"]
    assert all(expected in text for expected in ("Be brief.", "Look it up.", "strict", '"additionalProperties": false'))
    assert "Question" not in text


def test_a_chained_call_keeps_developer_messages_and_loses_instructions():
    rules = {"role": "developer", "content": "No refunds."}
    first = on_responses([rules, user("Hi")], response("Hello.", id="resp_a"), instructions="Be brief.")
    text = markdown(first, on_responses("And?", response("So."), previous_response_id="resp_a"))
    assert headings(text) == ["Prompt of #1", "Instructions", "Developer message", "Prompt of #2", "Developer message"]


def test_a_prompt_cannot_break_out_of_its_block():
    text = markdown(on_responses("Hi", response("Hello."), instructions="```\n# Mine\n\x1b[2J"))
    assert headings(text) == ["Prompt of #1", "Instructions"]
    assert "\x1b" not in text
