"""Every vendor's thinking switch has one meaning."""

import pytest

from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.thinking import thinking_of
from tests.support.native_traffic import on_gemini, on_messages
from tests.support.traffic import on_chat, on_responses

OFF = (False, None, None)


def gemini(**config):
    return {"generationConfig": {"thinkingConfig": config}}


@pytest.mark.parametrize(
    ("build", "fields", "meaning"),
    [
        (on_chat, {}, (None, None, None)),
        (on_chat, {"reasoning_effort": "none"}, OFF),
        (on_chat, {"reasoning_effort": "low"}, (True, "low", None)),
        (on_chat, {"enable_thinking": True, "thinking_budget": 50}, (True, None, 50)),
        (on_chat, {"chat_template_kwargs": {"enable_thinking": False}}, OFF),
        (on_chat, {"chat_template_kwargs": {"thinking": False}, "reasoning_effort": "high"}, (False, "high", None)),
        (on_chat, {"chat_template_kwargs": {"add_vision_id": False}}, (None, None, None)),
        (on_chat, {"thinking": {"type": "disabled"}}, OFF),
        (on_chat, {"reasoning": {"enabled": False}}, OFF),
        (on_chat, {"reasoning": {"max_tokens": 2000}}, (True, None, 2000)),
        (on_chat, {"extra_body": {"google": {"thinking_config": {"thinking_budget": 0}}}}, OFF),
        (on_responses, {"reasoning": {"effort": "none"}}, OFF),
        (on_messages, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, (True, None, 1024)),
        (on_messages, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, (True, "max", None)),
        (on_messages, {"output_config": {"effort": "low"}}, (None, "low", None)),
        (on_gemini, gemini(thinkingBudget=0), OFF),
        (on_gemini, gemini(thinking_budget=-1), (True, None, None)),
        (on_gemini, gemini(thinkingLevel="LOW"), (True, "low", None)),
        (on_gemini, gemini(includeThoughts=False), (None, None, None)),
    ],
)
def test_meaning(build, fields, meaning):
    thinking = thinking_of(read_call(build("Hi", b"", **fields)).request)
    assert (thinking.enabled, thinking.effort, thinking.budget) == meaning
