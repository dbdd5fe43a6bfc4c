"""The request fields that have the same path and default on Chat and on Responses."""

from tapdiff.tap.protocols.fields import common

SHARED_FIELDS = (
    common("model"),
    common("parallel_tool_calls", default=True),
    common("temperature", default=1),
    common("top_p", default=1),
    common("top_logprobs", default=0),
    common("moderation"),
    common("metadata", default={}),
    common("user"),
    common("safety_identifier"),
    common("service_tier", default="auto"),
    common("prompt_cache_key"),
    common("prompt_cache_retention"),
    common("prompt_cache_options"),
    common("stream", default=False),
    common("stream_options.include_obfuscation", default=True),
)
