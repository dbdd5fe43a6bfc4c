"""Whether each turn gets the history that the app means it to have."""

from collections.abc import Iterator

from tapdiff.analysis.check.api_errors import (
    REJECTION,
    consequence,
    failed,
    grave_if,
    names,
    refusal_evidence,
    says,
    shown_if,
)
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted, quoted
from tapdiff.tap.model import Item, Request
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS

_SIBLINGS_SEARCHED = 20


def _chained_to(subject: Subject) -> Turn | None:
    turn = subject.turn
    return turn.parent if turn and turn.chained and subject.call.protocol == "responses" else None


@REQUEST_RULES.rule(
    "error",
    "app",
    fix="Set store to true on every response that will be continued, or send the history in input.",
    explains=(*REJECTION, "stored-object-gone", "history-ignored", "model-not-found", "base-path-wrong"),
)
def previous_response_not_stored(subject: Subject, request: Request) -> Iterator[Hit]:
    """`previous_response_id` names a response that was made with `store: false`.

    The server has nothing to continue from. One WebSocket connection may chain unstored responses. Where the server
    answers anyway, it is a warning.
    """
    call, parent = subject.call, _chained_to(subject)
    if (
        not parent
        or "previous_response_id" not in subject.settings
        or (call.socket and call.socket == parent.call.socket)
    ):
        return
    echo = parent.response.echo
    asked = parent.call.value("store") is False
    refused = call.status == 404 or says(call, "previous.response|not.found")
    if (asked and call.answered and not failed(call)) or (
        refused and (asked or (echo and echo.value("store") is False))
    ):
        how = "was made with store: false" if asked else "came back with store: false"
        yield Hit(
            f"previous_response_id names the response of call #{parent.call.number}, which {how}."
            + consequence(call, refused, "The server answered, but OpenAI would not find that history."),
            (
                in_request(parent.call, "store", "false") if asked else in_answer(parent.final, "store", "false"),
                in_request(call, "previous_response_id", parent.response.id),
                *shown_if(call, refused),
            ),
            severity=grave_if(refused),
            party=None if asked else "server",
        )


@REQUEST_RULES.rule("warning", "app", fix="After every turn, keep the new response's id for the next call.")
def previous_response_id_stale(subject: Subject, request: Request) -> Iterator[Hit]:
    """A follow-up names an older response, although that one has been continued since.

    The turns in between are lost to the model. Forking on purpose is legal, so asking the same again, calls that
    overlap in time, and calls in separate files are not counted.
    """
    call, turn, parent = subject.call, subject.turn, _chained_to(subject)
    if not (turn and parent and turn.link == "previous_response_id") or parent.children[0] is turn:
        return
    asked = list(map(canonical, turn.new_items))
    siblings = [t for t in parent.children[:_SIBLINGS_SEARCHED] if t.call.source == call.source]
    earlier = [t for t in siblings if subject.traffic.precedes(t.call, turn.call) and t.succeeded]
    if not earlier or any(list(map(canonical, sibling.new_items)) == asked for sibling in earlier):
        return
    skipped = earlier[-1].final
    began, took = skipped.started_at, skipped.total_ms
    if began and took and call.started_at and began != call.started_at < began + took / 2000:
        return
    yield Hit(
        f"previous_response_id is stale: it names the response of call #{parent.call.number}, which call "
        f"#{skipped.number} has already continued. The model does not see the turns since.",
        (in_answer(skipped, "id", skipped.response.id), in_request(call, "previous_response_id", parent.response.id)),
    )


@REQUEST_RULES.rule(
    "warning",
    "app",
    fix="With previous_response_id or conversation, send only the new items in input. Or send the history and no link.",
    explains=(*REJECTION, "system-prompt-repeated", "tool-result-repeated"),
)
def history_replayed_and_chained(subject: Subject, request: Request) -> Iterator[Hit]:
    """A call sends the history in `input`, and also links to it with `previous_response_id` or `conversation`.

    The model sees every earlier turn twice, and the app pays for both. OpenAI refuses items whose id it already holds.
    """
    call, turn, parent = subject.call, subject.turn, _chained_to(subject)
    if not (turn and parent):
        return
    own = [item for item in turn.sent if not item.is_instruction]
    if len(own) < 2:
        return
    said = {canonical(item) for item in parent.output if item.kind == "message"} - {None}
    ids = {name for item in parent.output for name in (item.id, item.call_id) if name}
    again = next((i for i in own if by_model(i) and (i.id in ids or i.call_id in ids or canonical(i) in said)), None)
    before = [canonical(item) for item in parent.sent if not item.is_instruction]
    users_again = (
        before and len(own) > len(before) and own[0].role and list(map(canonical, own[: len(before)])) == before
    )
    if repeated := own[0] if users_again else again:
        refused = says(call, "duplicate")
        yield Hit(
            f"input replays history that {turn.link} already supplies, from {repeated.path} on, so the model sees it "
            "twice." + consequence(call, refused),
            (
                in_request(call, turn.link or "", parent.response.id if turn.link != "conversation" else "set"),
                in_request(call, repeated.path, quoted(repeated.text or repeated.name or ""), public=False),
                *shown_if(call, refused),
            ),
            severity=grave_if(refused),
        )


@REQUEST_RULES.rule("warning", "app", fix="Pass instructions on every call.")
def instructions_stopped(subject: Subject, request: Request) -> Iterator[Hit]:
    """A chained follow-up has no `instructions`, although the turn before had.

    `instructions` lasts for one request. Neither `previous_response_id` nor a conversation carries it over.
    """
    turn, parent = subject.turn, _chained_to(subject)
    if not (turn and parent and parent.sent) or parent.sent[0].path != "instructions" or "prompt" in subject.settings:
        return
    if not any(item.is_instruction for item in request.items):
        yield Hit(
            f"This follow-up chains with {turn.link} and sends no instructions. Responses does not carry them over, "
            "so the model has lost its system prompt.",
            (
                in_request(parent.call, "instructions", quoted(parent.sent[0].text), public=False),
                in_request(subject.call, "instructions"),
            ),
        )


@REQUEST_RULES.rule("warning", "app", fix="Move the system prompt to instructions, or send it on the first turn only.")
def system_prompt_repeated(subject: Subject, request: Request) -> Iterator[Hit]:
    """A chained follow-up sends a system message that the server has kept from an earlier turn.

    Unlike `instructions`, messages in `input` stay in the history, so one more copy piles up with every turn.
    """
    turn = subject.turn
    if not (turn and turn.kept_system and _chained_to(subject)):
        return
    for item in request.items:
        if item.is_instruction and item.path != "instructions" and canonical(item) in map(canonical, turn.kept_system):
            yield Hit(
                f"{item.path} repeats a {item.role} message that {turn.link} already supplies, so copies pile up.",
                (in_request(subject.call, item.path, quoted(item.text), public=False),),
            )
            return


@REQUEST_RULES.rule("warning", "app", fix="Pass tools on every call on which the model may use them.")
def tools_stopped(subject: Subject, request: Request) -> Iterator[Hit]:
    """A chained follow-up has no `tools`, although the turn before had.

    Tools are not carried over, so the model can call none on this turn.
    """
    parent = None if request.tools else _chained_to(subject)
    before = parent.call.request.tools if parent and parent.call.request else ()
    if parent and before and before[0].path.startswith("tools") and "prompt" not in subject.settings:
        yield Hit(
            "This chained follow-up sends no tools, and Responses does not carry them over.",
            (in_request(parent.call, "tools", counted(len(before), "tool")), in_request(subject.call, "tools")),
        )


@REQUEST_RULES.rule("error", "app", fix="Send one of the two.", explains=(*REJECTION, "stored-object-gone"))
def two_history_links(subject: Subject, request: Request) -> Iterator[Hit]:
    """A request has both `previous_response_id` and `conversation`, which exclude each other."""
    if "conversation" in subject.settings and "previous_response_id" in subject.settings:
        call = subject.call
        refused = names(call, "conversation", "previous_response_id") or call.status == 400
        yield Hit(
            "The request has both previous_response_id and conversation." + consequence(call, refused),
            refusal_evidence(call),
            severity=grave_if(refused),
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Send the history in input, as this server does not keep it. If it is sent, raise the server's context size.",
    explains=("input-tokens-jumped", "setting-not-applied", "input-not-counted"),
)
def history_ignored(subject: Subject) -> Iterator[Hit]:
    """The server answers a follow-up, but its input tokens show that the model did not see the history.

    Stateless servers accept `previous_response_id` and ignore it, and some cut a long history short in silence. It is
    an error where the count falls below the previous turn's, and a warning where it only grows too little.
    """
    turn, parent, usage = subject.turn, subject.parent, subject.response.usage
    before = parent and parent.response.usage
    if not (turn and parent and usage and usage.input and before and before.input) or usage.input == before.input:
        return
    visible = (before.output or 0) - (before.reasoning or 0) if before.reasoning is not None else 0
    counted_in_all = usage.input + (usage.cached if usage.cached and usage.cached > usage.input else 0)
    if counted_in_all >= before.input + (visible // 2 if turn.chained else 0) or not _should_grow(
        subject, turn, parent
    ):
        return
    if counted_in_all + _earlier_reasoning(parent) >= before.input + (visible // 2 if turn.chained else 0):
        return
    path = f"usage.{USAGE_PATHS[usage.names]['input']}"
    link = turn.link if turn.chained else "The history that was sent"
    yield Hit(
        f"{link} seems to be ignored: this follow-up counts {usage.input:,} {path.partition('.')[2]}, although the "
        f"turn before had {before.input:,} and then an answer.",
        (in_answer(parent.final, path, before.input), in_answer(subject.call, path, usage.input)),
        severity=None if turn.chained and usage.input < before.input else "warning",
    )


def _should_grow(subject: Subject, turn: Turn, parent: Turn) -> bool:
    """Whether this turn's context holds all of the last one's, counted in the same way."""
    now, then = subject.request, parent.call.request
    if then is None or now.tools != then.tools or any(tool.kind != "function" for tool in now.tools):
        return False
    if subject.value("truncation") == "auto" or not {"context_management", "prompt"}.isdisjoint(subject.settings):
        return False
    if any(now.setting(name) != then.setting(name) for name in ("model", "output_format", "tool_choice")):
        return False
    if not all(map(_is_plain, (*turn.sent, *parent.output))) or turn.call.url != parent.call.url or not turn.past_known:
        return False
    if parent.parent is None and any(item.kind == "reasoning" for item in parent.sent):
        return False  # reasoning of unknown size, which counts until the user's next message
    if turn.chained:
        return [item for item in turn.system if item.path == "instructions"] == [
            item for item in parent.system if item.path == "instructions"
        ]
    return now.items[: len(then.items)] == then.items


def _is_plain(item: Item) -> bool:
    return item.kind in ("message", "tool_call", "tool_result", "reasoning")


def _earlier_reasoning(turn: Turn) -> int:
    """Reasoning counts as input during a tool loop, and is dropped at the user's next message."""
    tokens = 0
    while turn.parent and turn.parent.response.finish == "tool_calls":
        turn = turn.parent
        if any(item.kind == "reasoning" for item in turn.output) and turn.response.usage:
            tokens += 2 * (turn.response.usage.output or 0)  # it takes more tokens when it is read back
    return tokens


@ANSWER_RULES.rule("note", "app", fix="Set store to false unless the app continues from stored responses.")
def stored_by_default(subject: Subject) -> Iterator[Hit]:
    """A Responses request does not set `store`, so the provider keeps the prompt and the answer.

    On OpenAI that is for at least 30 days. Chat keeps nothing unless it is asked to, or the project is set to.
    """
    call, echo = subject.call, subject.response.echo
    if call.protocol == "responses" and call.generates and call.request and "store" not in subject.settings:
        relies = bool(subject.turn and (subject.turn.chained or any(child.chained for child in subject.turn.children)))
        if not relies and not (echo and echo.value("store") is False):
            yield Hit("store is not set, and on Responses it defaults to true.", (in_request(call, "store"),))
