"""What Chat chunks carry. Their order is in tap/protocols/chat/grammar.py."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tapdiff.analysis.check.rules.registry import STREAM_RULES
from tapdiff.analysis.check.rules.sdk_claims import crash_claim
from tapdiff.analysis.check.rules.stream_order import id_change, worst_violation
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.findings.evidence import in_event, missing_event
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import counted, listed, sentences, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Step
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.sse import DONE

_rule = partial(STREAM_RULES.rule, protocols=("chat",))

_FRAGMENT_PATH = "choices[].delta.tool_calls[]"
# The last words of fields that only stricter clients than the official ones need.
_MINOR_FIELDS = ("object", "type", "finish_reason", "role", "content", "id", "name")


def _has(index: StreamIndex, step_type: str) -> bool:
    return step_type in [step.type for step in index.stream.steps]


def _fragments(index: StreamIndex) -> list[Step]:
    return [step for step in index.stream.steps if step.type == "delta.tool_calls"]


def _identity(fragment: Step) -> dict[str, str]:
    """Return the fields with which a fragment names its tool call."""
    return {field: value for field, value in (("function.name", fragment.name), ("id", fragment.call_id)) if value}


@_rule(
    "error",
    "server",
    title="Chunks arrive after the answer has ended",
    fix=f"Send finish_reason after a choice's last delta, and {DONE} last of all.",
    explains=("text-doubled", "chunk-id-changed", "finish-reason-repeated", "tool-arguments-not-json"),
)
def chunks_after_end(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """Text or tool calls follow a choice's `finish_reason`, or any chunk follows `[DONE]`.

    Clients stop reading at `finish_reason` or at `[DONE]`, and lose what comes later. It is only a warning if the
    server sends a `finish_reason` after each tool call, which the official SDKs accept, or sends a second `[DONE]`.
    """
    for hit in worst_violation(call, index, "chunks-after-end"):
        later = {step.kind for step in index.stream.steps if step.position >= (hit.evidence[-1].event or 0)}
        finishes_again = "end" in later and not any(violation.illegal.stop for violation in index.violations)
        yield replace(hit, severity="warning") if finishes_again else hit


@_rule("warning", "server", title="The stream ends without [DONE]", fix=f"End the stream with data: {DONE}.")
def done_marker_missing(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A Chat stream has its `finish_reason`, but no `[DONE]`.

    The official SDKs stop when the connection closes. Other clients wait for the marker, or report a broken stream.
    """
    finished = call.response.finish not in (None, "failed")
    if finished and read_to_end(call) and not _has(index, DONE):
        message = Message("The stream has a finish_reason, but ends without [DONE].")
        yield Hit(message, (missing_event(call, index.stream.events, DONE),))


def read_to_end(call: Call) -> bool:
    """Return whether the recording has all that the server sent, including what follows `finish_reason`."""
    return call.ending not in ("client-closed", "interrupted") and not call.gaps


@_rule(
    "warning", "server", title="A choice has more than one finish_reason", fix="Send one finish_reason for each choice."
)
def finish_reason_repeated(call: Call, index: StreamIndex) -> list[Hit]:
    """A choice gets `finish_reason` more than once.

    Clients keep the last one, so a `stop` hides an earlier `tool_calls` or `length`. Clients that act on every
    `finish_reason` run a tool twice.
    """
    return worst_violation(call, index, "finish-reason-repeated")


@_rule("warning", "server", title="The role is sent in several chunks", fix="Send role in a choice's first chunk only.")
def role_repeated(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """More than one chunk of a choice has `delta.role`.

    The Python SDK's stream helper joins them into a role such as `assistantassistant`, which is refused when the
    message is sent back. Many servers repeat the role, and other clients keep only one, so it is only a note if the
    `User-Agent` shows a client that is not Python's.
    """
    for hit in worst_violation(call, index, "role-repeated"):
        client = header(call.request_headers, "user-agent")
        yield replace(hit, severity="note") if client and "python" not in client.lower() else hit


@_rule("warning", "server", title="The id changes between chunks", fix="Use one id for all chunks of a completion.")
def chunk_id_changed(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The chunks of one completion have different ids.

    Clients that group chunks by id take them for several answers. Azure's first chunk, with an empty id, is normal.
    """
    if steps := id_change(index.stream.steps):
        evidence = tuple(in_event(call, step, "id", Name(step.response_id)) for step in steps)
        yield Hit(Message("The chunk id changes within one stream."), evidence)


@_rule(
    "error",
    "server",
    title="Chunks lack a required field",
    fix="Give every chunk its object and choices, and every choice an index and a delta.",
    explains=("answer-field-missing",),
)
def chunk_field_missing(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """Chat chunks lack a field that clients need, or the field has the wrong type.

    The Python SDK's stream helper skips chunks whose `object` is not `chat.completion.chunk`, and raises on those
    without `choices`, `index` or `delta`.

    It is only a warning if those chunks carry no content (as with Azure's content filter), if only `object` is wrong,
    or if only stricter clients need the field. Those clients expect the `role` assistant, `content` as a string, a tool
    call's `type`, its `id` and `name` in its first fragment, and a `finish_reason` that is null, not an empty string,
    until the end.
    """
    if first_without := _missing_fields(index):
        steps = first_without.values()
        minor = all(name.endswith(_MINOR_FIELDS) for name in first_without)
        skipped = (
            Message("The Python SDK's stream helper skips such chunks.") if first_without.keys() == {"object"} else ""
        )
        crashes = all(step.position for step in steps) and any(  # the helper does not look into the first chunk
            not name.endswith((*_MINOR_FIELDS, "arguments")) and "object" not in step.lacks
            for name, step in first_without.items()
        )
        message = Message("Chunks lack {}, or have an invalid value there.", listed(map(WirePath, first_without)))
        yield Hit(
            sentences(message, skipped, crash_claim(call, python=crashes)),
            tuple(in_event(call, step, name, ABSENT) for name, step in first_without.items()),
            cause=min(first_without),
            severity="warning" if minor or all(step.type == "chunk" for step in steps) else None,
        )
    elif call.url and call.response.finish and call.response.items and not _has(index, "delta.role"):
        message = Message("No chunk has delta.role, so the message that a client builds from them has no role.")
        yield Hit(message, (missing_event(call, 0, "delta.role"),), cause="role", severity="warning")


def _missing_fields(index: StreamIndex) -> dict[str, Step]:
    """Return the first chunk that lacks each field."""
    first_without: dict[str, Step] = {}
    for step in index.stream.steps:
        if step.kind in ("done", "unreadable", "error"):
            continue
        has_choice = step.type not in ("chunk", "usage")
        if step.lacks and (has_choice or step.lacks != ("object",)):
            first_without.setdefault(step.lacks[-1], step)
        elif has_choice and step.output_index is None:
            first_without.setdefault("choices[].index", step)
    openers: dict[tuple[int | None, int | None], Step] = {}
    for step in _fragments(index):
        opener = openers.setdefault((step.output_index, step.part_index), step)
        for field in _identity(step):
            if field not in _identity(opener):
                first_without.setdefault(f"{_FRAGMENT_PATH}.{field}", opener)
    return first_without


@_rule(
    "error",
    "server",
    title="A chunk has the wrong choice index",
    fix="Give every chunk of one answer the same choices[].index, counted from 0.",
    explains=(
        "chat-setting-ignored",
        "answer-empty",
        "answer-unfinished",
        "finish-reason-wrong",
        "tool-call-incomplete",
    ),
)
def choice_index_wrong(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A chunk's `choices[].index` names a choice that the request did not ask for.

    Some servers put the chunk's number there, or the number of the upstream's content block. Clients treat each index
    as a separate answer.
    """
    later_choices = [step for step in index.stream.steps if step.output_index]
    if not (later_choices and call.request):
        return
    wanted = wire.integer(call.value("n")) or 1
    if step := next((step for step in later_choices if (step.output_index or 0) >= wanted), None):
        yield Hit(
            Message(
                "A chunk has choices[].index {}, but the request asks for {}.",
                step.output_index,
                counted(wanted, "choice"),
            ),
            (in_event(call, step, "choices[].index", step.output_index),),
        )


@_rule(
    "error",
    "server",
    title="A streamed tool call has the wrong index",
    fix="Number the tool calls of a choice from 0, and put that index in every fragment.",
    explains=(
        "tool-arguments-not-json",
        "tool-arguments-break-schema",
        "tool-call-incomplete",
        "tool-fragment-repeats-name",
    ),
)
def tool_fragment_index_wrong(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The `index` of a streamed tool call is missing, is shared by two calls, changes within a call, or does not count
    from 0.

    Clients join a call's fragments by that index. If two parallel calls share one, they merge into one call with broken
    arguments.
    """
    fragments = _fragments(index)
    identified = {(step.output_index, step.part_index) for step in fragments if _identity(step)}
    openers_by_choice: dict[int | None, dict[int, Step]] = {}
    for step in fragments:
        number, openers, shown = step.part_index, openers_by_choice.setdefault(step.output_index, {}), [step]
        if number is None:
            cause = "absent"
            message = sentences(Message("A tool_calls fragment has no index."), crash_claim(call, python=True))
        elif number not in openers and number != len(openers):
            cause = "skipped"
            message = sentences(
                Message("A tool_calls fragment has index {}, but the next call should have {}.", number, len(openers)),
                crash_claim(call, python=number > len(openers)),
            )
        elif number and (step.output_index, number) not in identified:
            cause = "split"
            message = Message(
                "A call's arguments continue under index {} of tool_calls, so clients see a new call.", number
            )
        elif _starts_another_call(step, opener := openers.setdefault(number, step)):
            cause, shown = "shared", [opener, step]
            message = Message(
                "A second call in tool_calls, to {}, also has index {}, so clients merge the two.",
                short_name(step.name),
                number,
            )
        else:
            continue
        value = ABSENT if number is None else number
        yield Hit(message, tuple(in_event(call, one, f"{_FRAGMENT_PATH}.index", value) for one in shown), cause)
        return


def _starts_another_call(fragment: Step, opener: Step) -> bool:
    return bool(fragment.name and fragment.call_id) and opener.call_id not in (None, fragment.call_id)


@_rule(
    "warning",
    "server",
    title="A streamed tool call repeats its name",
    fix="Send a tool call's id and name in its first fragment only.",
)
def tool_fragment_repeats_name(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """Later fragments of a streamed tool call have an `id` or a `name` again.

    The Python SDK's stream helper joins every string that a fragment holds, so the call ends up with a name or id
    that matches nothing.
    """
    seen: set[tuple[int | None, int | None, str]] = set()
    for step in _fragments(index):
        for field, value in _identity(step).items():
            key = (step.output_index, step.part_index, field)
            if key in seen or step.count > 1:
                message = Message(
                    "Several fragments of one call in tool_calls have {}, and clients join the copies into one string.",
                    Name(field),
                )
                yield Hit(message, (in_event(call, step, f"{_FRAGMENT_PATH}.{field}", Name(value)),))
                return
            seen.add(key)
