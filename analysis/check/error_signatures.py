"""What a provider's error means, where the request and the status alone cannot tell.

This table is the only place that reads an error's wording. To teach tapdiff a new wording, add a row with a sample:
a test runs every sample against its row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

NO_ROUTE_STATUSES = (404, 405, 501)
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
BAD_REQUEST_STATUSES = (400, 422)
AUTH_STATUSES = (401, 403, 407)

_SERVER_ERRORS = range(500, 600)
_ERRORS = range(400, 600)
_FILTER_STATUSES = (400, 403, 451)
_WRONG_API_STATUSES = (400, *NO_ROUTE_STATUSES)


class ErrorKind(Enum):
    KEY_REFUSED = auto()
    REGION_NOT_SERVED = auto()
    QUOTA_USED_UP = auto()
    RATE_LIMIT = auto()
    PROMPT_BLOCKED = auto()
    CONTEXT_TOO_LONG = auto()
    GENERATION_FAILED = auto()  # the request is sound, and the model wrote something invalid

    NO_ROUTE = auto()
    NO_PROVIDER = auto()  # a router has the route, but no provider that takes this request
    API_VERSION = auto()
    UNKNOWN_MODEL = auto()
    MODEL_ON_OTHER_API = auto()
    MODEL_NOT_FOUND = auto()  # in words; it may still be about a parameter
    NOT_FOUND = auto()  # this and the next two do not say what is missing
    UNKNOWN_NAME = auto()
    EXPIRED = auto()

    BAD_REQUEST = auto()
    UNKNOWN_PARAMETER = auto()
    FIELD_NOT_TAKEN = auto()  # with any value
    UNSUPPORTED_SETTING = auto()
    ABOUT_A_PARAMETER = auto()
    ABOUT_REASONING_EFFORT = auto()
    ABOUT_TOOLS = auto()
    ABOUT_PREVIOUS_RESPONSE = auto()

    DUPLICATE_ITEM = auto()
    REQUIRED_ITEM = auto()  # an item or a field of one is required
    ITEM_NOT_STORED = auto()
    REASONING_MISSING = auto()
    SIGNATURE_MISSING = auto()
    SIGNATURE_INVALID = auto()
    FOLLOWING_ITEM_MISSING = auto()
    ENCRYPTED_CONTENT_INVALID = auto()
    TOOL_CALL_MISSING = auto()
    TOOL_RESULT_MISSING = auto()


@dataclass(frozen=True, slots=True)
class Signature:
    """An error matches if it meets each of `statuses`, `code` and `pattern` that is given."""

    provider: str  # one that is known to answer so; the row applies to every host
    sample: str = ""  # the part of such an error that `pattern` is written for
    pattern: str = ""  # searched in the error's code, type, param and message, one to a line, ignoring case
    code: str = ""
    statuses: Sequence[int | None] = ()  # None is an error that was pasted without its status


SIGNATURES: dict[ErrorKind, list[Signature]] = {
    ErrorKind.KEY_REFUSED: [
        Signature("any", statuses=AUTH_STATUSES),
        Signature("xAI", "Incorrect API key provided", r"(incorrect|invalid).api.key", statuses=(400, None)),
        Signature("Gemini", "API key not valid", r"key not valid", statuses=(400, None)),
    ],
    ErrorKind.REGION_NOT_SERVED: [
        Signature("OpenAI", "unsupported_country_region_territory", r"unsupported.(country|region)"),
        Signature("Gemini", "User location is not supported", r"(country|region|location).{0,30}not supported"),
    ],
    ErrorKind.QUOTA_USED_UP: [
        Signature("any", statuses=(402,)),
        Signature("OpenAI", "insufficient_quota", r"insufficient.(user.)?(quota|balance|credit)", statuses=_ERRORS),
        Signature("OpenAI", "You exceeded your current quota", r"current quota", statuses=_ERRORS),
        Signature("OpenAI", "billing_hard_limit_reached", r"billing_", statuses=_ERRORS),
        Signature("Anthropic", "Your credit balance is too low", r"credit balance", statuses=_ERRORS),
        Signature("LiteLLM", "Budget has been exceeded!", r"budget.{0,20}exceeded", statuses=_ERRORS),
    ],
    ErrorKind.RATE_LIMIT: [
        Signature("any", statuses=(429,)),
        Signature("LiteLLM", "litellm.RateLimitError", r"rate.?limit|too many requests", statuses=_SERVER_ERRORS),
    ],
    ErrorKind.PROMPT_BLOCKED: [
        Signature("Azure", "content_filter", r"content.(filter|policy)", statuses=_FILTER_STATUSES),
        Signature("OpenRouter", "Your input was flagged", r"flagged", statuses=_FILTER_STATUSES),
        Signature("Alibaba", "data_inspection_failed", r"data_inspection_failed", statuses=_FILTER_STATUSES),
        Signature(
            "LiteLLM",
            "Violated guardrail policy",
            r"violated guardrail|guardrail.{0,20}(block|interven)",
            statuses=_FILTER_STATUSES,
        ),
    ],
    ErrorKind.CONTEXT_TOO_LONG: [
        Signature("OpenAI", "context_length_exceeded", r"context.(length|window|size)", statuses=_ERRORS),
        Signature("Anthropic", "prompt is too long", r"prompt (is )?too long", statuses=_ERRORS),
        Signature(
            "Anthropic", "input length and `max_tokens` exceed context limit", r"context.limit", statuses=_ERRORS
        ),
        Signature(
            "Gemini",
            "The input token count (1200000) exceeds the maximum number of tokens allowed",
            r"input token count.{0,30}exceeds",
            statuses=_ERRORS,
        ),
    ],
    ErrorKind.NO_ROUTE: [
        Signature("any", statuses=NO_ROUTE_STATUSES),
        Signature("LM Studio", "Unexpected endpoint or method", r"unexpected endpoint", statuses=(200, 500)),
        Signature("New API", "not implemented", r"^not implemented", statuses=(200, 500)),
    ],
    ErrorKind.NO_PROVIDER: [
        Signature("OpenRouter", "No endpoints found that support tool use", r"no (allowed )?(endpoints|providers)"),
    ],
    ErrorKind.API_VERSION: [Signature("Azure", "API version not supported", r"api.version")],
    ErrorKind.UNKNOWN_MODEL: [
        Signature("OpenAI", code="model_not_found"),
        Signature("Azure", code="DeploymentNotFound"),
        Signature("Azure", code="unknown_model"),
    ],
    ErrorKind.MODEL_ON_OTHER_API: [
        Signature("GitHub Copilot", code="unsupported_api_for_model", statuses=_WRONG_API_STATUSES),
        Signature("Azure", code="OperationNotSupported", statuses=_WRONG_API_STATUSES),
        Signature(
            "OpenAI",
            "This model is only supported in v1/responses",
            r"only supported in \S*responses",
            statuses=_WRONG_API_STATUSES,
        ),
        Signature("OpenAI", "This is not a chat model", r"not a chat model", statuses=_WRONG_API_STATUSES),
        Signature(
            "GitHub Copilot",
            "model gpt-4o is not supported via Responses API",
            r"model.{0,80}not support.{0,30}(responses|completions)\b",
            statuses=_WRONG_API_STATUSES,
        ),
    ],
    ErrorKind.NOT_FOUND: [Signature("OpenAI", "Item with id 'msg_1' not found", r"not.found")],
    ErrorKind.UNKNOWN_NAME: [
        Signature("OpenAI", "The model `gpt-9` does not exist", r"not exist|unknown|not available|no model"),
        Signature("Mistral", "Invalid model: mistral-huge", r"invalid model"),
        Signature("OpenRouter", "gpt-9 is not a valid model ID", r"not a valid|no endpoints"),
        Signature("Groq", "The model `llama2-70b-4096` has been decommissioned", r"decommissioned"),
    ],
    ErrorKind.MODEL_NOT_FOUND: [Signature("Ollama", 'model "llama9" not found', r"\bmodel\b[^.]{0,60}not.found")],
    ErrorKind.EXPIRED: [Signature("OpenAI", "Container is expired", r"expired")],
    ErrorKind.BAD_REQUEST: [
        Signature("LiteLLM", "litellm.BadRequestError", r"bad.?request|unsupported|not supported"),
        Signature("vLLM", "1 validation error for ResponsesRequest", r"validation error"),
    ],
    ErrorKind.UNKNOWN_PARAMETER: [Signature("OpenAI", "Unknown parameter: 'n'", r"(unknown|unsupported).parameter")],
    ErrorKind.GENERATION_FAILED: [
        Signature("Groq", code="tool_use_failed"),
        Signature("Groq", code="json_validate_failed"),
    ],
    ErrorKind.FIELD_NOT_TAKEN: [
        Signature("Anthropic", "store: Extra inputs are not permitted", r"extra.(inputs|fields|forbidden)"),
        Signature(
            "Gemini", 'Unknown name "store"', r"(unknown|unrecogni[sz]ed|unexpected).(name|field|key|param|request)"
        ),
        Signature("Groq", "property 'store' is unsupported", r"unsupported|not.support|not (allowed|permitted)"),
    ],
    ErrorKind.UNSUPPORTED_SETTING: [
        Signature("OpenAI", code="unsupported_value"),
        Signature("OpenAI", code="unsupported_parameter"),
    ],
    ErrorKind.ABOUT_A_PARAMETER: [Signature("OpenAI", "Unrecognized request argument", r"parameter|argument")],
    ErrorKind.ABOUT_REASONING_EFFORT: [
        Signature("OpenAI", "Function tools with reasoning_effort are not supported", r"reasoning.effort"),
    ],
    ErrorKind.ABOUT_TOOLS: [Signature("OpenAI", "Function tools with reasoning_effort are not supported", r"tool")],
    ErrorKind.ABOUT_PREVIOUS_RESPONSE: [
        Signature("OpenAI", "Previous response with id 'resp_1' not found", r"previous.response"),
    ],
    ErrorKind.DUPLICATE_ITEM: [Signature("OpenAI", "Duplicate item found with id msg_1", r"duplicate")],
    ErrorKind.REQUIRED_ITEM: [Signature("OpenAI", "Item 'msg_1' was provided without its required", r"required")],
    ErrorKind.ITEM_NOT_STORED: [
        Signature("OpenAI", "Items are not persisted when `store` is set to false", r"not persisted"),
    ],
    ErrorKind.REASONING_MISSING: [
        Signature("OpenAI", "provided without its required 'reasoning' item", r"without its required .?reasoning"),
        Signature(
            "DeepSeek",
            "The `reasoning_content` in the thinking mode must be passed back",
            r"reasoning_content.{0,60}(passed|missing)",
        ),
        Signature("DeepSeek", "Missing `reasoning_content` field", r"missing.{0,4}reasoning"),
    ],
    ErrorKind.SIGNATURE_MISSING: [
        Signature("Gemini", "Function call is missing a thought_signature", r"missing.{0,20}thought.?signature"),
        Signature("Anthropic", "Expected `thinking` or `redacted_thinking`", r"expected .?thinking.? or"),
    ],
    ErrorKind.SIGNATURE_INVALID: [
        Signature(
            "Anthropic", "Invalid `signature` in `thinking` block", r"invalid .?(signature|data).? in .?\w*thinking"
        ),
        Signature("Gemini", "Corrupted thought signature", r"corrupted thought.signature"),
        Signature("Gemini", "Thought signature is not valid", r"thought.signature is not valid"),
    ],
    ErrorKind.FOLLOWING_ITEM_MISSING: [
        Signature("OpenAI", "provided without its required following item", r"required following item"),
    ],
    ErrorKind.ENCRYPTED_CONTENT_INVALID: [
        Signature("OpenAI", code="invalid_encrypted_content"),
        Signature(
            "OpenAI",
            "The encrypted content for item rs_1 could not be verified",
            r"encrypted.content.{0,200}(verified|decrypt)",
        ),
    ],
    ErrorKind.TOOL_CALL_MISSING: [Signature("OpenAI", "No tool call found for function call output", r"no tool call")],
    ErrorKind.TOOL_RESULT_MISSING: [
        Signature("OpenAI", "No tool output found for function call call_1", r"no tool output found"),
    ],
}
