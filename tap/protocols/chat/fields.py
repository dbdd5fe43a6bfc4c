"""Chat Completions' request fields, usage counts and endings."""

from tapdiff.tap.model import Finish
from tapdiff.tap.protocols.base import Field
from tapdiff.tap.protocols.fields import INCLUDE_USAGE, common, own
from tapdiff.tap.protocols.openai.fields import SHARED_FIELDS

WIRE_FIELDS = (
    *SHARED_FIELDS,
    common("output_limit", "max_completion_tokens", "max_tokens"),
    common("output_format", "response_format", default={"type": "text"}),
    common("reasoning_effort"),
    common("verbosity", default="medium"),
    common("logprobs", default=False),
    common("tool_choice", "tool_choice", "function_call", default="auto"),
    common("store"),
    common("n", default=1),
    common("stop", default=[]),
    common("seed"),
    common("frequency_penalty", default=0),
    common("presence_penalty", default=0),
    common("modalities", default=["text"]),
    own(Field(INCLUDE_USAGE, "transport"), default=False),
    own(Field("logit_bias", "behaviour", sensitive=True), default={}),
    own(Field("prediction", "behaviour", sensitive=True)),
    own(Field("audio", "contract")),
)

STRUCTURE = frozenset(["messages", "tools", "functions", "web_search_options"])

USAGE_FIELDS = {
    "input": "prompt_tokens",
    "output": "completion_tokens",
    "total": "total_tokens",
    "cached": "prompt_tokens_details.cached_tokens",
    "cache_write": "prompt_tokens_details.cache_write_tokens",
    "reasoning": "completion_tokens_details.reasoning_tokens",
}

WIRE_FINISHES: dict[Finish, str] = {
    "stop": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "content_filter": "content_filter",
}
