"""Usage and errors."""

from tapdiff.tap.model import ApiError, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS
from tapdiff.tap.protocols.writing.translation import Translation, fields_of, put

WRITTEN_AS_ZERO = "not reported, and written as 0: Responses requires it"
_DETAILS = ("cached", "cache_write", "reasoning")


def write_usage(usage: Usage | None, job: Translation) -> wire.Object | None:
    """Counts are never made up: an answer that was recorded without them is written without them."""
    if usage is None:
        return None
    if usage.input is None or usage.output is None:
        job.lose("usage", "it lacks the input or the output count")
        return None
    output = usage.output
    if usage.total == usage.input + output + (usage.reasoning or 0):
        output += usage.reasoning or 0  # some providers count reasoning beside the output, and OpenAI within it
    total = usage.input + output if usage.total is None else usage.total
    counts = {"input": usage.input, "output": output, "total": total} | {key: getattr(usage, key) for key in _DETAILS}
    written = _other_counts(usage, job)
    for name, count in counts.items():
        if count is None and job.target == "responses":
            job.lose(f"usage.{USAGE_PATHS[usage.names][name]}", WRITTEN_AS_ZERO)
            count = 0
        if count is not None:
            put(written, USAGE_PATHS[job.target][name], count)
    return written


def _other_counts(usage: Usage, job: Translation) -> wire.Object:
    """Such as audio tokens, or a gateway's cost. They have names on one protocol only."""
    others = fields_of(usage.extra)
    if usage.names == job.target:
        return others
    for key, value in others.items():
        counts = {f"{key}.{name}": count for name, count in value.items()} if type(value) is dict else {key: value}
        for path in filter(counts.get, counts):
            job.lacks(f"usage.{path}")
    return {}


def write_error(error: ApiError, status: int = 500) -> wire.Object:
    """The body of an HTTP error, which is the same on both protocols."""
    kind = error.type or ("server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}
