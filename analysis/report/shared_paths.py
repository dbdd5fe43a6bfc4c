"""How much of a JSON path a shared report shows: the API's keys, and none that a user or a model chose."""

import re
from functools import cache

from tapdiff.analysis.findings.message import WirePath
from tapdiff.tap.protocols.fields import is_identifier
from tapdiff.tap.protocols.registry import adapters

CUT = "…"  # ends a path whose rest is left out

# Besides the adapters' request fields. A key that is missing here only cuts a path short.
_MESSAGE_KEYS = """
    access_programs action actions allowed_domains allowed_tools allowedFunctionNames annotation annotation_index
    annotations approval_request_id approve args arguments async audio audio_tokens audio_url authorization background
    blockReason budget_tokens cache_control cached_tokens call_id caller caller_id candidates choices citation citations
    code codeExecutionResult completed_at completion_tokens_details container content content_block
    content_filter_results content_index contents context context_management conversation created created_at custom data
    defer_loading definition delta description detail details disable_parallel_tool_use display displayName effort
    encrypted_content end_index error executableCode execution expires_at extra_content file file_data file_id file_url
    fileData filename fileUri filters finish_reason finishReason format function function_call functionCall
    functionCallingConfig functionDeclarations functionResponse functions generationConfig google googleSearch grammar
    headers id image image_url images include incomplete_details index inlineData input input_audio input_schema
    input_tokens_details instructions is_error item item_id json_schema logprobs logprobsResult media_type message
    messages metadata mimeType mode model modelVersion name namespace object output output_config output_index
    output_text output_tokens_details outputs param parameters parametersJsonSchema part partial_json parts phase prompt
    prompt_cache_breakpoint prompt_filter_results prompt_tokens_details promptFeedback provider provider_specific_fields
    queries query reason reasoning reasoning_content reasoning_details refusal require_approval response response_format
    responseId responseJsonSchema responseSchema result results role schema search_context_size search_results
    sequence_number server_label server_url signature source sources start_index status stop_reason stop_sequence strict
    summary summary_index syntax system system_fingerprint systemInstruction text thinking thinking_blocks thought
    thought_signature thoughtSignature time title tool_call_id tool_calls tool_choice tool_use_id toolConfig tools
    transcript ttl type url url_citation usage usageMetadata user_id user_location variables vector_store_ids version
"""
_SCHEMA_KEYWORDS = """
    $defs $ref $schema additionalProperties allOf anyOf const default definitions dependentRequired dependentSchemas
    enum examples exclusiveMaximum exclusiveMinimum items maximum maxItems maxLength maxProperties minimum minItems
    minLength minProperties multipleOf not nullable oneOf pattern patternProperties prefixItems properties required
    uniqueItems
"""
# Besides the sensitive settings, the fields whose keys are data, even where they happen to spell a key of the API.
_DATA_FIELDS = "arguments args properties patternProperties $defs definitions headers variables"
_DATA_UNLESS_AT_ROOT = ("input", "response")  # those of a tool call, unlike a request's or an event's
# Servers add their own parameters and counts to the request itself, and to these.
_EXTENSIBLE = re.compile(r"usage.*|cache_creation|.*(?:details|config|options)|text|reasoning", re.IGNORECASE)
_EVENT_TYPE = re.compile(r"response\.[a-z_.]+\.(?:added|delta|done)")
_KEY = re.compile(r"(?P<key>[$\w-]+)(?:\[\d*\]|(?<=^include)\[[a-z_.]+\])*(?=\.|$)", re.ASCII)  # with its positions


def looks_like_path(name: str) -> bool:
    """Return whether a name is a path. A model's name or an event's type may hold dots too."""
    first, *rest = name.removeprefix("response.").split(".")
    return "[" in name or first == "$" or (bool(rest) and _is_api_key(first) and not _EVENT_TYPE.fullmatch(name))


def starts_with_api_key(path: str) -> bool:
    found = _KEY.match(path)
    return found is not None and _is_api_key(found["key"])


def inner_path(path: str) -> str:
    """Return a path inside an item, a tool or a setting. A key there that the API does not have is the app's data."""
    return WirePath(path) if starts_with_api_key(path) else path


def shared_path(path: str) -> str:
    """Return the path up to its first key that may not be shown. Empty if that is the very first."""
    start = 0
    parents: list[str] = []
    while (found := _KEY.match(path, start)) and _may_show(found["key"], parents):
        if found.end() == len(path):
            return path
        start = found.end() + 1
        parents.append(found["key"])
    return path[:start] + CUT if start else ""


def _may_show(key: str, parents: list[str]) -> bool:
    is_name = is_identifier(key) and not key[0].isdigit()
    if not parents:
        return is_name or key == "$"
    parent = parents[-1]
    if not _is_api_key(parents[0]) or _plain(parent) in _data_fields():
        return False
    if parent in _DATA_UNLESS_AT_ROOT and len(parents) > 1:
        return False
    if _EXTENSIBLE.fullmatch(parent):
        return is_name
    return _is_api_key(key) and _is_api_key(parent)


def _is_api_key(key: str) -> bool:
    return _plain(key) in _api_keys()


def _plain(key: str) -> str:
    """Return one spelling for snake_case and camelCase, as Gemini takes both."""
    return key.replace("_", "").lower()


@cache
def _api_keys() -> frozenset[str]:
    settings = [key for adapter in adapters() for path in adapter.fields_by_path for key in path.split(".")]
    return frozenset(map(_plain, [*_MESSAGE_KEYS.split(), *_SCHEMA_KEYWORDS.split(), *settings]))


@cache
def _data_fields() -> frozenset[str]:
    fields = [(path, field) for adapter in adapters() for path, field in adapter.fields_by_path.items()]
    sensitive = [path.rpartition(".")[2] for path, field in fields if field.sensitive]
    return frozenset(map(_plain, [*_DATA_FIELDS.split(), *sensitive]))
