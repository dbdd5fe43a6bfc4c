"""Gemini's request fields, usage counts and endings. Paths are in camelCase; the API also takes snake_case."""

from tapdiff.tap.model import Finish
from tapdiff.tap.protocols.base import Field, WireField
from tapdiff.tap.protocols.fields import common

MODEL_IN_URL, STREAM_IN_URL = "url.model", "url.stream"
MEDIA_TYPE = "generationConfig.responseMimeType"
SCHEMAS = ("generationConfig.responseJsonSchema", "generationConfig.responseSchema")
GROUPS = ("generationConfig", "generationConfig.thinkingConfig", "toolConfig")  # objects that only group other fields

WIRE_FIELDS = (
    common("model", MODEL_IN_URL, "model"),
    common("stream", STREAM_IN_URL, default=False),
    common("output_limit", "generationConfig.maxOutputTokens"),
    common("output_format", *SCHEMAS, MEDIA_TYPE, default={"type": "text"}),
    common("reasoning_effort", "generationConfig.thinkingConfig.thinkingLevel"),
    common("thinking", "generationConfig.thinkingConfig.thinkingBudget"),
    common("logprobs", "generationConfig.responseLogprobs", default=False),
    common("top_logprobs", "generationConfig.logprobs", default=0),
    common("tool_choice", "toolConfig.functionCallingConfig", default="auto"),
    common("temperature", "generationConfig.temperature"),
    common("top_p", "generationConfig.topP"),
    common("top_k", "generationConfig.topK"),
    common("n", "generationConfig.candidateCount", default=1),
    common("stop", "generationConfig.stopSequences", default=[]),
    common("seed", "generationConfig.seed"),
    common("frequency_penalty", "generationConfig.frequencyPenalty", default=0),
    common("presence_penalty", "generationConfig.presencePenalty", default=0),
    common("modalities", "generationConfig.responseModalities", default=["text"]),
    common("metadata", "labels", default={}),
    common("service_tier", "serviceTier", default="auto"),
    WireField(Field("include_thoughts", "transport"), ("generationConfig.thinkingConfig.includeThoughts",), False),
    WireField(Field("safety_settings", "behaviour"), ("safetySettings",)),
    WireField(Field("cached_content", "state"), ("cachedContent",)),
)
# Beside a schema, which is then the output format, the media type only says how the answer is written.
SCHEMA_MEDIA_TYPE = WireField(Field("schema_media_type", "contract"), (MEDIA_TYPE,), "application/json")

STRUCTURE = frozenset(["contents", "systemInstruction", "tools"])

USAGE_FIELDS = {
    "input": "promptTokenCount",
    "output": "candidatesTokenCount",
    "total": "totalTokenCount",
    "cached": "cachedContentTokenCount",
    "reasoning": "thoughtsTokenCount",
}

USAGE_ADDENDS = {"output": ("reasoning",)}

WIRE_FINISHES: dict[Finish, str] = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
    "incomplete": "OTHER",
}
_FILTERED = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION", "PUP_LIMITED_DISABLED"),
)
_INCOMPLETE = (
    *("OTHER", "LANGUAGE", "IMAGE_OTHER", "NO_IMAGE", "CONTINUATION", "MALFORMED_RESPONSE"),
    *("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE"),
)
# The finish reasons of an answer that is not whole. After any other, the parts say whether tools were called.
EARLY_FINISHES: dict[str, Finish] = {
    "MAX_TOKENS": "length",
    **dict.fromkeys(_FILTERED, "content_filter"),
    **dict.fromkeys(_INCOMPLETE, "incomplete"),
}
