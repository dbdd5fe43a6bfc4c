"""Whether an answer is whole, and says so truthfully."""

from collections.abc import Iterator

from tapdiff.analysis.check.api_errors import identifier
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CALL_RULES
from tapdiff.analysis.check.subject import Subject, by_a_program
from tapdiff.analysis.check.working_routes import reached
from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.findings.evidence import at_url, how_it_finished, in_answer, of_setting
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import listed, quoted
from tapdiff.tap.model import Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS
from tapdiff.tap.protocols.routes import address

_WHOLE = ("stop", "tool_calls")
_SENTENCE_ENDS = tuple(".!?。！？`")  # noqa: RUF001
_FEW_TOKENS = 32  # that a server may spend unseen, on a template or a call that it dropped
_VITAL_TYPES = ('"output_text"', '"function_call"')
_CHAT_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")


def _has_substance(answer: Response) -> bool:
    for item in answer.items:
        if item.kind == "message":
            if any(part.text.strip() or part.kind != "text" for part in item.parts) or '"images"' in (item.extra or ""):
                return True
        elif item.kind != "reasoning" and item.wire_type not in ("mcp_list_tools", "web_search_call"):
            return True
    return False


def _ending(answer: Response) -> str:
    return f"{'finish_reason' if answer.shape == 'chat' else 'status'} is {identifier(answer.wire_finish)}"


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Report status incomplete with the reason max_output_tokens, or finish_reason length. Until then, have the app "
    "compare the output tokens with its limit.",
    explains=(
        "structured-output-broken",
        "answer-turned-empty",
        "output-format-ignored",
        "tool-arguments-not-json",
        "answer-empty",
        "tool-choice-ignored",
    ),
)
def cut_off_reported_complete(subject: Subject) -> Iterator[Hit]:
    """An answer was cut off, but its status says that it is complete.

    Its tokens equal the limit, or it has `incomplete_details` or an incomplete item. Whole JSON or a whole sentence
    may just fit the limit. That is a warning, and passes where the same server reports other cuts truthfully.
    """
    call, answer, limit = subject.call, subject.response, subject.settings.get("output_limit")
    if answer.finish not in _WHOLE:
        return
    usage = answer.usage
    if limit and usage and usage.output and usage.output == limit.value and not any(i.choice for i in answer.items):
        name = USAGE_PATHS[usage.names]["output"]
        last = (answer.items[-1].arguments or answer.items[-1].text).rstrip() if answer.items else ""
        closed = wire.parse(last) is not wire.NOT_JSON or usage.output == 1 or last.endswith(_SENTENCE_ENDS)
        truthful = (address(call.url).origin, call.protocol) in subject.traffic.derived(reached).reports_cuts
        if truthful and closed:
            return
        yield Hit(
            f"The answer {'may have been' if closed else 'was'} cut off: {name} equals {limit.path}, "
            f"{usage.output:,}. Yet {_ending(answer)}, not {'length' if answer.shape == 'chat' else 'incomplete'}.",
            (of_setting(subject.asker, limit), in_answer(call, f"usage.{name}", usage.output), how_it_finished(call)),
            severity="warning" if closed else None,
        )
    elif reason := identifier(answer.incomplete_reason):
        evidence = (in_answer(call, "incomplete_details.reason", reason), how_it_finished(call))
        yield Hit(f"incomplete_details gives the reason {reason}, yet {_ending(answer)}.", evidence)
    elif answer.items and (item := answer.items[-1]).status == "incomplete" and item.kind in ("message", "tool_call"):
        evidence = (in_answer(call, f"{item.path}.status", item.status), how_it_finished(call))
        yield Hit(f"{item.path} is incomplete, yet the response's {_ending(answer)}.", evidence)


@ANSWER_RULES.rule(
    "warning",
    "app",
    fix="Raise the limit, which reasoning counts towards, or lower the effort. Have the app check status or "
    "finish_reason.",
)
def answer_cut_off(subject: Subject) -> Iterator[Hit]:
    """The answer stopped early, most often at the token limit, and says so.

    The status is 200, so the app only notices if it looks. A reasoning model can spend the whole limit before it
    writes a word. A cut far below the request's limit, or with no reason, is the server's doing.
    """
    call, answer, limit = subject.call, subject.response, subject.settings.get("output_limit")
    if answer.finish not in ("length", "incomplete") or answer.incomplete_reason == "steered":
        return
    reason = identifier(answer.incomplete_reason)
    why = f", with the reason {reason}" if reason else ", and incomplete_details gives no reason"
    at = f" at {limit.path} {limit.json[:20]}" if limit and answer.finish == "length" else ""
    most, usage = limit and wire.integer(limit.value), answer.usage
    # The total also holds the reasoning that some providers count apart.
    made = max(usage.output or 0, (usage.total or 0) - (usage.input or 0)) if usage else 0
    early = bool(at and most and 0 < made < min(most / 2, most - _FEW_TOKENS))
    if early:
        at = f" after {made:,} tokens, far below{at.removeprefix(' at')}"
    empty, thought = not _has_substance(answer), answer.usage and answer.usage.reasoning
    spent = f" reasoning_tokens took {thought:,}, and" if thought else ""
    yield Hit(
        f"The answer was cut off{at}: {_ending(answer)}{'' if answer.shape == 'chat' else why}."
        + (f"{spent or ' So'} the output text is empty." if empty else ""),
        (*([of_setting(subject.asker, limit)] if limit else []), how_it_finished(call)),
        cause="early" if early else "empty" if empty else answer.finish,
        party="server" if early or (answer.finish == "incomplete" and not reason) else None,
        fix="Look for a lower limit in the server or gateway, or a context window that is full." if early else None,
    )


@CALL_RULES.rule("warning", "server", fix="Give every answer a status, or a finish_reason that OpenAI defines.")
def answer_unfinished(subject: Subject) -> Iterator[Hit]:
    """An answer does not say how it ended, or is still `in_progress` without having been sent to the background.

    The app cannot tell a whole answer from one that was cut off. A `finish_reason` that OpenAI does not have, such
    as `end_turn`, is refused by typed clients and missed by agents that wait for `tool_calls`.
    """
    call, answer = subject.call, subject.response
    if not (call.generates and call.answered):
        return
    chat = answer.shape == "chat"
    if call.stream and not (chat and call.stream.steps[-1].type == "[DONE]"):
        return
    if answer.finish is None and (answer.items or call.stream):
        name = "finish_reason" if chat else "status"
        odd = f": the API has no {name} {answer.wire_finish}" if identifier(answer.wire_finish) else ""
        yield Hit(
            f"The answer has no valid {name}, so it may have been cut off{odd}.", (how_it_finished(call),), "absent"
        )
    elif answer.finish == "pending" and call.request and not subject.value("background"):
        message = f"The request is not a background one, yet the response's {_ending(answer)}."
        yield Hit(message, (how_it_finished(call),), cause="pending", severity="error" if not answer.items else None)
    elif chat and answer.wire_finish and answer.wire_finish not in _CHAT_REASONS and answer.finish != "failed":
        yield Hit(f"{_ending(answer)}, which Chat does not have.", (how_it_finished(call),), "unknown")


@ANSWER_RULES.rule("warning", "server", fix="Give each finished item the status completed.")
def item_unfinished(subject: Subject) -> Iterator[Hit]:
    """A completed response holds a message or function call whose own `status` is still `in_progress`.

    Clients that go by the item's status wait for it, or never run the tool.
    """
    answer = subject.response
    for item in answer.items if answer.finish in _WHOLE and not answer.rebuilt else ():
        if item.status == "in_progress" and item.wire_type in ("message", "function_call") and not by_a_program(item):
            evidence = (in_answer(subject.call, f"{item.path}.status", item.status), how_it_finished(subject.call))
            yield Hit(f"The {item.wire_type} in {item.path} is in_progress, yet the response is completed.", evidence)
            return


@ANSWER_RULES.rule(
    "warning", "server", fix="Have the app check each item's status and error. For MCP, read that server's log."
)
def hosted_tool_failed(subject: Subject) -> Iterator[Hit]:
    """A tool that the server runs, such as an MCP call or a web search, failed inside a completed response.

    The model answers without its result, and only that item says so.
    """
    for item in subject.response.items:
        error = wire.mapping(wire.parse(item.extra)).get("error") if item.kind == "hosted" and item.extra else None
        if error or (item.kind == "hosted" and item.status == "failed"):
            field, value = ("error", wire.text_or_json(error)) if error else ("status", item.status)
            yield Hit(
                f"The {item.wire_type} in {item.path} failed, as its {field} says, and the answer went on without it.",
                (in_answer(subject.call, f"{item.path}.{field}", value, public=not error),),
                cause=item.wire_type or "",
            )
            return


@ANSWER_RULES.rule(
    "warning",
    "model",
    fix="Have the app handle an empty answer. If tokens were counted, look for a gateway or parser that lost the text.",
)
def answer_empty(subject: Subject) -> Iterator[Hit]:
    """The answer is reported as complete, but has no text, refusal or tool call.

    Models now and then have nothing to add after a tool result. It is an error where there is no output at all
    although tokens were written, or where the JSON that was asked for came as reasoning.
    """
    call, answer = subject.call, subject.response
    if answer.finish not in ("stop", None) or answer.wire_finish == "tool_calls" or _has_substance(answer):
        return
    usage, chat = answer.usage, answer.shape == "chat"
    written = (usage.output or 0) - (usage.reasoning or 0) if usage else 0
    only_reasoning = any(item.kind == "reasoning" for item in answer.items)
    place = ("choices[0].message.content" if answer.items else "choices") if chat else "output"
    thought = answer.items[0].text if only_reasoning and "output_format" in subject.settings else ""
    if type(wire.parse(thought)) is dict:
        message = (
            f"The answer is empty: {place} has no text, and the JSON that was asked for is in {answer.items[0].path}."
        )
        fix = "Start the server with this model's reasoning parser, or turn its reasoning off."
        yield Hit(message, (in_answer(call, place, "(empty)"),), "misfiled", "error", "server", fix)
        return
    yield Hit(
        f"The answer is empty: {place} has {'only reasoning, and ' if only_reasoning else ''}no text or tool call"
        + (f", although {_ending(answer)}" if answer.wire_finish else "")
        + (f" and {USAGE_PATHS[usage.names]['output']} is {usage.output:,}." if usage and usage.output else "."),
        (in_answer(call, place, "(empty)"),),
        severity="error" if not answer.items and (written > 0 or chat) else None,
        party=None if answer.items else "server",
    )


@ANSWER_RULES.rule(
    "warning", "server", fix="Put reasoning before the item that it led to, and make no message where there is no text."
)
def output_unfit_to_replay(subject: Subject) -> Iterator[Hit]:
    """A completed response ends in a reasoning item, or has an empty message beside its function calls.

    Translators from Chat make both. Sent back as history, they are refused by OpenAI and by other providers. An empty
    message with a `phase` is OpenAI's own, and passes.
    """
    answer = subject.response
    if answer.shape != "responses" or answer.finish not in _WHOLE or not _has_substance(answer):
        return
    last = answer.items[-1]
    if last.kind == "reasoning" and all(item.kind != "reasoning" for item in answer.items[:-1]):
        message = f"The output is out of order: the reasoning in {last.path} comes after the item that it led to."
        yield Hit(message, (in_answer(subject.call, f"{last.path}.type", last.wire_type),), cause="order")
    for item in answer.items if answer.finish == "tool_calls" else ():
        blank = all(part.kind == "text" and not part.text for part in item.parts)
        if item.kind == "message" and blank and '"phase"' not in (item.extra or ""):
            message = f"{item.path} is an empty message beside a function_call."
            yield Hit(message, (in_answer(subject.call, f"{item.path}.content", "(empty)"),), cause="empty")
            return


@CALL_RULES.rule("error", "server", fix="Pass /responses/compact on to a server that has it, or answer it with 404.")
def compaction_missing(subject: Subject) -> Iterator[Hit]:
    """A call to `/responses/compact` succeeds, but its output has no `compaction` item.

    The app replaces its history with that output. Where other items came, they may be a summary, and it is a warning.
    """
    call, items = subject.call, subject.response.items
    if call.operation == "compact" and call.answered and not any("compact" in (i.wire_type or "") for i in items):
        kinds = listed(dict.fromkeys(identifier(item.wire_type) or item.kind for item in items))
        yield Hit(
            f"The output of a compact call has no compaction item: it {f'has only {kinds}' if items else 'is empty'}.",
            (in_answer(call, "output", kinds or "[]"),),
            severity="warning" if items else None,
        )


@CALL_RULES.rule("warning", "server", fix="Store a response as it was given, under the id that the app got.")
def stored_response_differs(subject: Subject) -> Iterator[Hit]:
    """A response that is fetched again has another id than was asked for, or says something else than when it was made.

    Later turns build on the stored copy, and an app that polls cannot tell that the answer is its own.
    """
    call, answer, turn = subject.call, subject.response, subject.turn
    if call.operation != "retrieve" or not (turn and call.answered) or call.stream or answer.shape != "responses":
        return
    if answer.id and answer.id != call.resource_id:
        message = "The response that was retrieved has another id than the one in the path."
        yield Hit(message, (at_url(call), in_answer(call, "id", answer.id)), cause="id")
    elif turn.response.finish in _WHOLE and subject.traffic.precedes(turn.final, call):
        made, kept = ([canonical(item) for item in dialogue(one.items)] for one in (turn.response, answer))
        if made != kept:
            yield Hit(
                f"The output of the retrieved response {'differs from' if kept else 'is empty, unlike'} that of call "
                f"#{turn.final.number}, which made it.",
                tuple(in_answer(c, "output", quoted(c.response.output_text), public=False) for c in (turn.final, call)),
            )


@ANSWER_RULES.rule("warning", "model", fix="Have the app read refusals, which are not in output_text or content.")
def answer_refused(subject: Subject) -> Iterator[Hit]:
    """The model refused, or a content filter stopped the answer.

    A refusal is a part of its own with status `completed`, so an app that reads only the text gets an empty string.
    """
    call, answer = subject.call, subject.response
    if answer.finish == "content_filter":
        message = f"A content_filter stopped the answer: {_ending(answer)}."
        fix = "Have the app check status or finish_reason, and review the filter's settings."
        yield Hit(message, (how_it_finished(call),), cause="filter", party="server", fix=fix)
    elif part := next((part for item in answer.items for part in item.parts if part.kind == "refusal"), None):
        evidence = in_answer(call, part.path, quoted(part.text), public=False)
        yield Hit(f"The model answered with a refusal, in {part.path}.", (evidence,))


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Send these fields, with the types that OpenAI's schema gives them.",
    explains=("output-unfit-to-replay",),
)
def answer_field_missing(subject: Subject) -> Iterator[Hit]:
    """The answer lacks a field that clients rely on, or has it with another type.

    Clients that validate, such as those in Go, Rust and Java, refuse the whole answer. It is an error for the fields
    that hold the text or a call's `arguments`, on which any client fails. The SDKs leave a part out of `output_text`
    unless that is its type.
    """
    answer = subject.response
    faults = [fault for fault in answer.schema_violations if not (fault[0] == "output" and answer.rebuilt)]
    if faults:
        vital = [fault for fault in faults if _is_vital(*fault)]
        path, kind = (vital or faults)[0]
        others = listed(dict.fromkeys(other for other, _ in faults if other != path), most=4)
        yield Hit(
            f"{path} is missing from the answer, or is not {kind}."
            + (f" The same goes for {others}." if others else ""),
            (in_answer(subject.call, path, ABSENT),),
            cause=path.rpartition(".")[2],
            severity="error" if vital else None,
        )


def _is_vital(path: str, wanted: str) -> bool:
    if path.endswith("message.content"):  # some providers give Chat a list of parts, which their own clients read
        return False
    return path.endswith(("arguments", "content", "text", "output", "message")) or wanted.startswith(_VITAL_TYPES)
