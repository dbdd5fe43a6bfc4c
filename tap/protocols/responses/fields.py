"""Responses' request fields, usage counts and endings."""

from tapdiff.tap.model import Finish
from tapdiff.tap.protocols.base import Field, WireField
from tapdiff.tap.protocols.fields import common, own
from tapdiff.tap.protocols.openai.fields import SHARED_FIELDS

LOGPROBS_INCLUDE = "message.output_text.logprobs"
_OTHER_INCLUDES = (
    "reasoning.encrypted_content",
    "message.input_image.image_url",
    "file_search_call.results",
    "web_search_call.results",
    "web_search_call.action.sources",
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
)

# Each entry of `include` is a field of its own, at the path `include[ENTRY]`.
WIRE_FIELDS = (
    *SHARED_FIELDS,
    common("output_limit", "max_output_tokens", minimum=16),
    common("output_format", "text.format", default={"type": "text"}),
    common("reasoning_effort", "reasoning.effort"),
    common("verbosity", "text.verbosity", default="medium"),
    common("logprobs", f"include[{LOGPROBS_INCLUDE}]", default=False),
    common("tool_choice", default="auto"),
    common("store", default=True),
    own(Field("previous_response_id", "state")),
    own(Field("conversation", "state")),
    own(Field("prompt", "behaviour", sensitive=True)),
    own(Field("truncation", "behaviour"), default="disabled"),
    own(Field("context_management", "behaviour")),
    own(Field("max_tool_calls", "behaviour")),
    own(Field("image", "behaviour", sensitive=True)),
    own(Field("multi_agent", "behaviour", sensitive=True)),
    own(Field("reasoning.context", "behaviour")),
    own(Field("reasoning.mode", "behaviour")),
    own(Field("reasoning.experimental", "behaviour")),
    WireField(Field("reasoning.summary", "transport"), ("reasoning.summary", "reasoning.generate_summary")),
    own(Field("background", "transport"), default=False),
    own(Field("background_options", "transport", sensitive=True)),
    own(Field("access_programs", "bookkeeping", sensitive=True)),
    own(Field("storage_routing", "bookkeeping", sensitive=True)),
    *(own(Field(f"include[{entry}]", "transport"), default=False) for entry in _OTHER_INCLUDES),
)

STRUCTURE = frozenset(["input", "instructions", "tools"])

USAGE_FIELDS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "total": "total_tokens",
    "cached": "input_tokens_details.cached_tokens",
    "cache_write": "input_tokens_details.cache_write_tokens",
    "reasoning": "output_tokens_details.reasoning_tokens",
}

WIRE_FINISHES: dict[Finish, str] = {
    "stop": "completed",
    "tool_calls": "completed",
    "length": "incomplete",
    "content_filter": "incomplete",
    "incomplete": "incomplete",
    "failed": "failed",
    "cancelled": "cancelled",
    "pending": "in_progress",
}
