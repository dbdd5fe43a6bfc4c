"""The rules of `check`, a family to a module. Importing a module adds its rules to the sets in `registry`."""

from tapdiff.analysis.check.rules import (  # noqa: F401
    answers,
    chat_streams,
    failures,
    final_output,
    ids,
    not_found,
    recording,
    registry,
    replayed_items,
    routing,
    settings_applied,
    state,
    stream_delivery,
    stream_fields,
    stream_order,
    stream_text,
    text,
    tool_calls,
    tool_results,
    usage,
    wrong_protocol,
)

from tapdiff.analysis.check.evaluate import evaluate_call as evaluate_call  # isort: skip
from tapdiff.analysis.check.evaluate import evaluate_traffic as evaluate_traffic  # isort: skip
