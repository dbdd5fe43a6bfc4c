"""Messages' request fields, usage counts and endings."""

from tapdiff.tap.model import Finish
from tapdiff.tap.protocols.base import Field
from tapdiff.tap.protocols.fields import common, own

MODEL_IN_URL = "url.model"  # on Vertex AI
DISABLE_PARALLEL = "disable_parallel_tool_use"

WIRE_FIELDS = (
    common("model", "model", MODEL_IN_URL),
    common("output_limit", "max_tokens")._replace(required=True),
    common("output_format", "output_config.format", "output_format", default={"type": "text"}),
    common("reasoning_effort", "output_config.effort"),
    common("thinking"),
    common("tool_choice", default="auto"),
    common("parallel_tool_calls", f"tool_choice.{DISABLE_PARALLEL}", default=True),
    common("temperature", default=1),
    common("top_p", default=1),
    common("top_k"),
    common("stop", "stop_sequences", default=[]),
    common("user", "metadata.user_id"),
    common("service_tier", default="auto"),
    common("stream", default=False),
    own(Field("cache_control", "bookkeeping")),
    own(Field("container", "behaviour", sensitive=True)),
    own(Field("context_management", "behaviour")),
    own(Field("mcp_servers", "behaviour", sensitive=True)),
    own(Field("inference_geo", "bookkeeping")),
    own(Field("anthropic_version", "transport")),
    own(Field("anthropic_beta", "transport")),
)

STRUCTURE = frozenset(["messages", "system", "tools"])

USAGE_FIELDS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cached": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
    "reasoning": "output_tokens_details.thinking_tokens",
}

USAGE_ADDENDS = {"input": ("cached", "cache_write")}

WIRE_FINISHES: dict[Finish, str] = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "incomplete": "pause_turn",
}
# The stop reasons of an answer that is not whole. After any other, the blocks say whether tools were called.
EARLY_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "pause_turn": "incomplete",
    "compaction": "incomplete",
    "schema_enforcement_failed": "incomplete",
}
