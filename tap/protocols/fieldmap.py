"""How request fields correspond between the protocols. This table is the only place that says so."""

from typing import Any, Literal, NamedTuple

from tapdiff.tap.model import Protocol, Setting

# What is at stake when a field is lost or changed.
type Effect = Literal[
    "contract",  # the form of answer that the app relies on
    "behaviour",  # what the model says, or how much
    "bookkeeping",  # billing, tracing and caching
    "transport",  # how the same answer is delivered
    "state",  # where the history comes from; judged through the context that it gives
]


class Field(NamedTuple):
    name: str
    chat: tuple[str, ...]  # wire paths, the preferred one first; empty where the protocol has no such field
    responses: tuple[str, ...]
    effect: Effect
    default: Any = None  # what omitting it means; None where that depends on the model or the account
    responses_default: Any = None  # only where it is not `default`

    def paths(self, protocol: Protocol) -> tuple[str, ...]:
        return self.chat if protocol == "chat" else self.responses

    def default_on(self, protocol: Protocol) -> Any:
        flips = protocol == "responses" and self.responses_default is not None
        return self.responses_default if flips else self.default


def _same(path: str, effect: Effect, default: Any = None, responses_default: Any = None) -> Field:
    return Field(path, (path,), (path,), effect, default, responses_default)


def _chat(path: str, effect: Effect, default: Any = None) -> Field:
    return Field(path, (path,), (), effect, default)


def _responses(path: str, effect: Effect, default: Any = None) -> Field:
    return Field(path, (), (path,), effect, default)


LOGPROBS_INCLUDE = "message.output_text.logprobs"

# Each entry of `include` is a field of its own, at the path `include[ENTRY]`.
_TABLE = [
    _same("model", "behaviour"),
    Field("output_limit", ("max_completion_tokens", "max_tokens"), ("max_output_tokens",), "behaviour"),
    Field("output_format", ("response_format",), ("text.format",), "contract", {"type": "text"}),
    Field("reasoning_effort", ("reasoning_effort",), ("reasoning.effort",), "behaviour"),
    Field("verbosity", ("verbosity",), ("text.verbosity",), "behaviour", "medium"),
    Field("logprobs", ("logprobs",), (f"include[{LOGPROBS_INCLUDE}]",), "behaviour", False),
    Field("tool_choice", ("tool_choice", "function_call"), ("tool_choice",), "contract", "auto"),
    _same("parallel_tool_calls", "behaviour", True),
    _same("temperature", "behaviour", 1),
    _same("top_p", "behaviour", 1),
    _same("top_logprobs", "behaviour", 0),
    _same("moderation", "behaviour"),
    _same("store", "bookkeeping", None, True),
    _same("metadata", "bookkeeping", {}),
    _same("user", "bookkeeping"),
    _same("safety_identifier", "bookkeeping"),
    _same("service_tier", "bookkeeping", "auto"),
    _same("prompt_cache_key", "bookkeeping"),
    _same("prompt_cache_retention", "bookkeeping"),
    _same("prompt_cache_options", "bookkeeping"),
    _same("stream", "transport", False),
    _same("stream_options.include_obfuscation", "transport", True),
    _chat("stream_options.include_usage", "transport", False),
    _chat("n", "behaviour", 1),
    _chat("stop", "behaviour", []),
    _chat("seed", "behaviour"),
    _chat("frequency_penalty", "behaviour", 0),
    _chat("presence_penalty", "behaviour", 0),
    _chat("logit_bias", "behaviour", {}),
    _chat("prediction", "behaviour"),
    _chat("modalities", "contract", ["text"]),
    _chat("audio", "contract"),
    _responses("previous_response_id", "state"),
    _responses("conversation", "state"),
    _responses("prompt", "behaviour"),
    _responses("truncation", "behaviour", "disabled"),
    _responses("context_management", "behaviour"),
    _responses("max_tool_calls", "behaviour"),
    _responses("image", "behaviour"),
    _responses("multi_agent", "behaviour"),
    _responses("reasoning.context", "behaviour"),
    _responses("reasoning.mode", "behaviour"),
    _responses("reasoning.experimental", "behaviour"),
    Field("reasoning.summary", (), ("reasoning.summary", "reasoning.generate_summary"), "transport"),
    _responses("background", "transport", False),
    _responses("background_options", "transport"),
    _responses("access_programs", "bookkeeping"),
    _responses("storage_routing", "bookkeeping"),
    *(
        _responses(f"include[{entry}]", "transport", False)
        for entry in (
            "reasoning.encrypted_content",
            "message.input_image.image_url",
            "file_search_call.results",
            "web_search_call.results",
            "web_search_call.action.sources",
            "code_interpreter_call.outputs",
            "computer_call_output.output.image_url",
        )
    ),
]

FIELDS = {field.name: field for field in _TABLE}
PROTOCOLS: tuple[Protocol, ...] = ("chat", "responses")
BY_PATH = {protocol: {path: field for field in _TABLE for path in field.paths(protocol)} for protocol in PROTOCOLS}
TITLES: dict[Protocol, str] = {"chat": "Chat", "responses": "Responses"}

# Objects that only group other fields.
GROUPS = ("text", "reasoning", "stream_options")

# Fields that become items and tools, with the other protocol's way to say the same.
STRUCTURE: dict[Protocol, dict[str, str]] = {
    "chat": {"messages": "input", "tools": "tools", "functions": "tools", "web_search_options": "a web_search tool"},
    "responses": {"input": "messages", "instructions": "a system message", "tools": "tools"},
}

USAGE_PATHS: dict[Protocol, dict[str, str]] = {
    protocol: {
        "input": f"{sent}_tokens",
        "output": f"{made}_tokens",
        "total": "total_tokens",
        "cached": f"{sent}_tokens_details.cached_tokens",
        "cache_write": f"{sent}_tokens_details.cache_write_tokens",
        "reasoning": f"{made}_tokens_details.reasoning_tokens",
    }
    for protocol, (sent, made) in zip(PROTOCOLS, [("prompt", "completion"), ("input", "output")], strict=True)
}


def other(protocol: Protocol) -> Protocol:
    return "responses" if protocol == "chat" else "chat"


def meaning(setting: Setting) -> Any:
    """A setting's value in one form for both protocols: Responses' flat one, less what only restates a default."""
    from tapdiff.tap.protocols.openai.settings import _neutral_value

    return _neutral_value(setting.name, setting.value)
