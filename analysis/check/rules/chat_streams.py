"""The grammar of Chat chunks."""

from collections.abc import Iterator

from tapdiff.analysis.check.rules.registry import CHUNK_RULES
from tapdiff.analysis.check.rules.sdk_claims import crashes_helpers
from tapdiff.analysis.findings.evidence import in_event, missing_event
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Step, Stream
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.stream import TOKEN_STEPS
from tapdiff.tap.protocols.sse import DONE

_FRAGMENT = "delta.tool_calls"
_SURVIVABLE = ("object", "type", "finish_reason", "role", "content", "id", "name")
_INDEX = "choices[].delta.tool_calls[].index"


@CHUNK_RULES.rule(
    "error",
    "server",
    fix=f"Send finish_reason after a choice's last delta, and {DONE} last of all.",
    explains=("text-doubled", "chunk-id-changed", "finish-reason-repeated", "tool-arguments-not-json"),
)
def chunks_after_end(call: Call, stream: Stream) -> Iterator[Hit]:
    """Text or tool calls follow a choice's `finish_reason`, or any chunk follows `[DONE]`.

    Clients stop reading at one or the other, and lose what comes later. Some servers send a `finish_reason` after each
    tool call, which the official SDKs survive, and which is a warning. So is a second `[DONE]`.
    """
    ends: dict[int | None, Step] = {}
    done = None
    for step in stream.steps:
        end = done or (ends.get(step.output_index) if step.type in TOKEN_STEPS else None)
        if end and step.type not in (DONE, "chunk", "unreadable"):
            message = f"A chunk with {step.type} arrives after {end.type}, where clients stop reading."
            again = not done and any(s.type == end.type and s.position >= step.position for s in stream.steps)
            evidence = (in_event(call, end), in_event(call, step))
            yield Hit(message, evidence, cause=end.type, severity="warning" if again else None)
            return
        if step.type == DONE and done and step is stream.steps[-1]:
            message = f"{DONE} is sent twice: the second is a duplicate."
            yield Hit(message, (in_event(call, done), in_event(call, step)), cause="twice", severity="warning")
            return
        if step.type == DONE:
            done = done or step
        elif step.type == "finish_reason":
            ends[step.output_index] = step


@CHUNK_RULES.rule("warning", "server", fix=f"End the stream with data: {DONE}.")
def done_marker_missing(call: Call, stream: Stream) -> Iterator[Hit]:
    """A Chat stream has its `finish_reason`, but no `[DONE]`.

    The official SDKs end with the connection. Other clients wait for the marker, or report a broken stream.
    """
    seen_to_its_end = call.ending not in ("client-closed", "interrupted") and not call.gaps
    if call.response.finish not in (None, "failed") and seen_to_its_end and all(s.type != DONE for s in stream.steps):
        yield Hit(
            f"The stream has a finish_reason, but ends without {DONE}.", (missing_event(call, stream.events, DONE),)
        )


@CHUNK_RULES.rule("warning", "server", fix="Send one finish_reason for each choice.")
def finish_reason_repeated(call: Call, stream: Stream) -> Iterator[Hit]:
    """A choice gets `finish_reason` more than once.

    Clients keep the last, so a `stop` after `tool_calls` or `length` hides the first. Those that act on each
    run a tool twice.
    """
    firsts: dict[int | None, Step] = {}
    for step in stream.steps:
        if step.type == "finish_reason" and (first := firsts.setdefault(step.output_index, step)) is not step:
            yield Hit(
                f"One choice has finish_reason twice: {first.status}, then {step.status}.",
                tuple(in_event(call, one, "finish_reason", one.status) for one in (first, step)),
            )
            return


@CHUNK_RULES.rule("warning", "server", fix="Send role in a choice's first chunk only.")
def role_repeated(call: Call, stream: Stream) -> Iterator[Hit]:
    """More than one chunk of a choice has `delta.role`.

    The Python SDK's stream helper joins them into a role such as `assistantassistant`, which is refused when the
    message is sent back. Many servers do this and other clients keep one, so it is a note where the `User-Agent` is
    another client's.
    """
    firsts: dict[int | None, Step] = {}
    for step in stream.steps:
        if step.type == "delta.role" and (first := firsts.setdefault(step.output_index, step)) is not step:
            client = header(call.request_headers, "user-agent") or "python"
            yield Hit(
                "delta.role is repeated in later chunks. The Python SDK's stream helper joins them into a role such "
                "as assistantassistant.",
                (in_event(call, first), in_event(call, step)),
                severity=None if "python" in client.lower() else "note",
            )
            return


@CHUNK_RULES.rule("warning", "server", fix="Use one id for all chunks of a completion.")
def chunk_id_changed(call: Call, stream: Stream) -> Iterator[Hit]:
    """The chunks of one completion have different ids.

    Clients that group chunks by id take them for several answers. Azure's first chunk, with an empty id, is normal.
    """
    named = [step for step in stream.steps if step.response_id]
    if changed := next((step for step in named if step.response_id != named[0].response_id), None):
        evidence = tuple(in_event(call, step, "id", step.response_id) for step in (named[0], changed))
        yield Hit("The chunk id changes within one stream.", evidence)


@CHUNK_RULES.rule(
    "error",
    "server",
    fix="Give every chunk its object and choices, and every choice an index and a delta.",
    explains=("answer-field-missing",),
)
def chunk_field_missing(call: Call, stream: Stream) -> Iterator[Hit]:
    """Chat chunks lack a field that clients need, or have it with another type.

    The Python SDK's stream helper skips chunks whose `object` is not `chat.completion.chunk`, and raises on those
    without `choices`, `index` or `delta`. It is a warning where those chunks carry nothing, as with Azure's content
    filter, where only `object` is wrong, and for what only stricter clients need: the `role` assistant, `content` as
    a string, a tool call's `type`, its `id` and `name` in its first fragment, and a `finish_reason` that is null and
    not empty until the end.
    """
    chunks = [step for step in stream.steps if step.type not in (DONE, "unreadable", "error")]
    first_without: dict[str, Step] = {}
    for step in chunks:
        of_a_choice = step.type not in ("chunk", "usage")
        if step.lacks and (of_a_choice or step.lacks != ("object",)):
            first_without.setdefault(step.lacks[-1], step)
        elif of_a_choice and step.output_index is None:
            first_without.setdefault("choices[].index", step)
    first_without |= _told_late(chunks)
    if first_without:
        skipped = first_without.keys() == {"object"}
        slight = all(name.endswith(_SURVIVABLE) for name in first_without)
        crashes = any(
            not name.endswith((*_SURVIVABLE, "arguments")) and "object" not in step.lacks
            for name, step in first_without.items()
        )
        yield Hit(
            f"Chunks lack {listed(first_without)}, or have another kind of value there."
            + (" The Python SDK's stream helper skips such chunks." if skipped else "")
            + crashes_helpers(call, crashes and min(first_without.values(), key=_position).position > 0),
            tuple(in_event(call, step, name, ABSENT) for name, step in first_without.items()),
            cause=min(first_without),
            severity="warning" if slight or all(step.type == "chunk" for step in first_without.values()) else None,
        )
    elif (
        call.url and call.response.finish and all(step.type != "delta.role" for step in chunks) and call.response.items
    ):
        message = "No chunk has delta.role, so the message that a client builds from them has no role."
        yield Hit(message, (missing_event(call, 0, "delta.role"),), cause="role", severity="warning")


def _told_late(chunks: list[Step]) -> dict[str, Step]:
    """What a tool call's first fragment lacks, and a later one has."""
    openers: dict[tuple[int | None, int | None], Step] = {}
    late: dict[str, Step] = {}
    for step in chunks:
        if step.type == _FRAGMENT:
            opener = openers.setdefault((step.output_index, step.part_index), step)
            for field, first, now in (("id", opener.call_id, step.call_id), ("function.name", opener.name, step.name)):
                if now and not first:
                    late.setdefault(f"choices[].delta.tool_calls[].{field}", opener)
    return late


def _position(step: Step) -> int:
    return step.position


@CHUNK_RULES.rule(
    "error",
    "server",
    fix="Give every chunk of one answer the same choices[].index, counted from 0.",
    explains=(
        "chat-setting-ignored",
        "answer-empty",
        "answer-unfinished",
        "finish-reason-wrong",
        "tool-call-incomplete",
    ),
)
def choice_index_wrong(call: Call, stream: Stream) -> Iterator[Hit]:
    """A chunk's `choices[].index` names a choice that was not asked for.

    Some servers count the chunks there, or the upstream's content blocks. Clients take each index for another answer.
    """
    highest = max((step.output_index or 0 for step in stream.steps), default=0)
    if highest and call.request and highest >= (wanted := wire.integer(call.value("n")) or 1):
        step = next(step for step in stream.steps if (step.output_index or 0) >= wanted)
        yield Hit(
            f"A chunk has choices[].index {step.output_index}, but the request asks for {counted(wanted, 'choice')}.",
            (in_event(call, step, "choices[].index", step.output_index),),
        )


@CHUNK_RULES.rule(
    "error",
    "server",
    fix="Number the tool calls of a choice from 0, and put that index in every fragment.",
    explains=(
        "tool-arguments-not-json",
        "tool-arguments-break-schema",
        "tool-call-incomplete",
        "tool-fragment-repeats-name",
    ),
)
def tool_fragment_index_wrong(call: Call, stream: Stream) -> Iterator[Hit]:
    """Streamed tool calls have no `index`, share one, spread over several, or do not count from 0.

    Clients join fragments by that index. With a shared one, parallel calls merge into one with broken arguments.
    """
    openers: dict[int | None, dict[int, Step]] = {}
    named = {(s.output_index, s.part_index) for s in stream.steps if s.type == _FRAGMENT and (s.name or s.call_id)}
    for step in stream.steps:
        if step.type != _FRAGMENT:
            continue
        index, opened = step.part_index, openers.setdefault(step.output_index, {})
        if index is None:
            message = "A tool_calls fragment has no index." + crashes_helpers(call)
            yield Hit(message, (in_event(call, step, _INDEX, ABSENT),), cause="absent")
            return
        if index not in opened and index != len(opened):
            message = f"A tool_calls fragment has index {index}, where the next call should have {len(opened)}."
            crashes = index > len(opened)
            yield Hit(message + crashes_helpers(call, crashes), (in_event(call, step, _INDEX, index),), cause="skipped")
            return
        if index and (step.output_index, index) not in named:
            message = (
                f"A call's arguments go on under index {index} of tool_calls, so clients take them for a new call."
            )
            yield Hit(message, (in_event(call, step, _INDEX, index),), cause="split")
            return
        opener = opened.setdefault(index, step)
        if step.name and step.call_id and opener.call_id not in (None, step.call_id):
            message = f"A second call in tool_calls, to {step.name}, has index {index} too, so clients merge the two."
            yield Hit(message, (in_event(call, opener, _INDEX, index), in_event(call, step, _INDEX, index)), "shared")
            return


@CHUNK_RULES.rule("warning", "server", fix="Send a tool call's id and name in its first fragment only.")
def tool_fragment_repeats_name(call: Call, stream: Stream) -> Iterator[Hit]:
    """Later fragments of a streamed tool call have an `id` or a `name` again.

    The Python SDK's stream helper joins every string that a fragment holds, so the call ends up with a name or id
    that matches nothing.
    """
    seen: set[tuple[int | None, int | None, str]] = set()
    for step in stream.steps:
        for field, value in (("function.name", step.name), ("id", step.call_id)) if step.type == _FRAGMENT else ():
            key = (step.output_index, step.part_index, field)
            if value and (key in seen or step.count > 1):
                message = f"Several fragments of one call in tool_calls have {field}, and clients join them into one."
                yield Hit(message, (in_event(call, step, f"choices[].delta.tool_calls[].{field}", value),))
                return
            if value:
                seen.add(key)
