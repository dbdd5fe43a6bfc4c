"""Whether each turn gets the history that the app means it to have."""

from collections.abc import Iterator

from tapdiff.analysis.check.api_errors import error_is, error_names, has_error, with_refusal
from tapdiff.analysis.check.error_signatures import ErrorKind
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CHAINED_RULES, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request, of_setting, of_usage
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.formatting import counted, quoted
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import count_field
from tapdiff.analysis.metrics.token_estimates import whole_input
from tapdiff.tap.model import ATTACHMENTS, Item
from tapdiff.tap.outcome import overlaps

_SIBLINGS_SEARCHED = 20  # keeps the check linear where thousands of calls fork from one response
_COUNTED_ANSWER_SHARE = 0.5  # of the previous answer's tokens, the least that it adds when it is read back as input
_REPLAYED_REASONING_FACTOR = 2  # reasoning takes more tokens when it is read back


@CHAINED_RULES.rule(
    "error",
    "app",
    title="The previous response was not stored",
    fix="Set store to true on every response that will be continued, or send the history in input.",
    stage=Stage.REQUEST,
    root_cause=True,
    explains=("history-ignored", "model-not-found"),
)
def previous_response_not_stored(subject: Subject, turn: Turn, parent: Turn) -> Iterator[Hit]:
    """`previous_response_id` names a response that was made with `store: false`.

    The server has nothing to continue from. This does not apply within one WebSocket connection, where an unstored
    response can be continued. If the server answers anyway, it is only a warning.
    """
    call = subject.call
    if "previous_response_id" not in subject.settings:
        return
    if call.socket and call.socket == parent.call.socket:
        return
    sent_unstored = parent.call.value("store") is False
    refused = not error_is(call, ErrorKind.UNKNOWN_MODEL) and (
        call.status == 404 or error_is(call, ErrorKind.ABOUT_PREVIOUS_RESPONSE, ErrorKind.NOT_FOUND)
    )
    if sent_unstored and (refused or (call.answered and not has_error(call))):
        how = "was made with store: false"
        store = in_request(parent.call, "store", Name("false"))
    elif refused and parent.response.stored is False:
        how = "came back with store: false"
        store = in_answer(parent.final, "store", Name("false"))
    else:
        return
    hit = Hit(
        Message("previous_response_id names the response of call #{}, which " + how + ".", parent.call.number),
        (store, in_request(call, "previous_response_id", Name(parent.response.id))),
        severity="warning",
        party=None if sent_unstored else "server",
    )
    yield with_refusal(
        hit, call, refused, Message("This server answered anyway, but OpenAI would not find that history.")
    )


@CHAINED_RULES.rule(
    "warning",
    "app",
    title="previous_response_id names an older response",
    fix="After every turn, keep the new response's id for the next call.",
)
def previous_response_id_stale(subject: Subject, turn: Turn, parent: Turn) -> Iterator[Hit]:
    """A follow-up's `previous_response_id` names an older response, which another call has already continued.

    The model does not see the turns in between. Forking on purpose is legal, so it is not reported if the call repeats
    an earlier question, overlaps the other call in time, or comes from a separate file.
    """
    call = subject.call
    if turn.link != "previous_response_id" or parent.children[0] is turn:
        return
    new_items = list(map(canonical, turn.new_items))
    earlier = [
        sibling
        for sibling in parent.children[:_SIBLINGS_SEARCHED]
        if sibling.call.source == call.source
        and sibling.succeeded
        and subject.traffic.precedes(sibling.call, turn.call)
    ]
    if not earlier or any(list(map(canonical, sibling.new_items)) == new_items for sibling in earlier):
        return
    skipped = earlier[-1].final
    if overlaps(call, skipped):
        return
    yield Hit(
        Message(
            "previous_response_id is stale: it names the response of call #{}, which call #{} has already continued. "
            "The model does not see the turns since then.",
            parent.call.number,
            skipped.number,
        ),
        (
            in_answer(skipped, "id", Name(skipped.response.id)),
            in_request(call, "previous_response_id", Name(parent.response.id)),
        ),
    )


@CHAINED_RULES.rule(
    "warning",
    "app",
    title="The history is both sent and linked",
    fix="With previous_response_id or conversation, send only the new items in input. Or send the whole "
    "history, and set neither.",
    stage=Stage.REQUEST,
    root_cause=True,
    explains=("system-prompt-repeated", "tool-result-repeated"),
)
def history_replayed_and_chained(subject: Subject, turn: Turn, parent: Turn) -> Iterator[Hit]:
    """A call sends the history in `input`, and also links to it with `previous_response_id` or `conversation`.

    The model sees every earlier turn twice, and the app pays for both. OpenAI refuses items whose id it already holds.
    """
    call = subject.call
    if (repeated := _first_repeated_item(turn, parent)) is None:
        return
    link = Name(turn.link)
    hit = Hit(
        Message(
            "From {} on, input replays history that {} already supplies, so the model sees it twice.",
            WirePath(repeated.path),
            link,
        ),
        (
            in_request(call, link, Name("set" if link == "conversation" else parent.response.id)),
            in_request(call, repeated.path, quoted(repeated.text or repeated.name or "")),
        ),
    )
    yield with_refusal(hit, call, error_is(call, ErrorKind.DUPLICATE_ITEM))


def _first_repeated_item(turn: Turn, parent: Turn) -> Item | None:
    """Return the first item of a request that the previous turn sent or received. One item alone is no history."""
    sent = [item for item in turn.sent if not item.is_instruction]
    if len(sent) < 2:
        return None
    sent_before = [canonical(item) for item in parent.sent if not item.is_instruction]
    if (
        0 < len(sent_before) < len(sent)
        and sent[0].role
        and list(map(canonical, sent[: len(sent_before)])) == sent_before
    ):
        return sent[0]
    messages = {canonical(item) for item in parent.output if item.kind == "message"} - {None}
    ids = {name for item in parent.output for name in (item.id, item.call_id) if name}
    for item in filter(by_model, sent):
        if item.id in ids or item.call_id in ids or canonical(item) in messages:
            return item
    return None


@CHAINED_RULES.rule("warning", "app", title="A follow-up sends no instructions", fix="Pass instructions on every call.")
def instructions_stopped(subject: Subject, turn: Turn, parent: Turn) -> Iterator[Hit]:
    """A chained follow-up has no `instructions`, although the turn before had.

    `instructions` lasts for one request. Neither `previous_response_id` nor a conversation carries it over.
    """
    if not (parent.sent and parent.sent[0].outside_history) or "prompt" in subject.settings:
        return
    if not any(item.is_instruction for item in subject.request.items):
        yield Hit(
            Message(
                "This follow-up chains with {} and sends no instructions. Responses does not carry them over, so the "
                "model has lost its system prompt.",
                Name(turn.link),
            ),
            (
                in_request(parent.call, "instructions", quoted(parent.sent[0].text)),
                in_request(subject.call, "instructions"),
            ),
        )


@CHAINED_RULES.rule(
    "warning",
    "app",
    title="The system prompt is repeated in the history",
    fix="Move the system prompt to instructions, or send it on the first turn only.",
)
def system_prompt_repeated(subject: Subject, turn: Turn, parent: Turn) -> Iterator[Hit]:
    """A chained follow-up sends a system message that the server has kept from an earlier turn.

    Unlike `instructions`, messages in `input` stay in the history, so every turn adds another copy.
    """
    for item in subject.request.items:
        recurs = subject.traffic.times_sent[canonical(item)] > 1  # if not, a long chain need not be searched
        if recurs and not item.outside_history and canonical(item) in map(canonical, turn.kept_system):
            yield Hit(
                Message(
                    "{} repeats a {} message that {} already supplies, so the history gains a copy on every turn.",
                    WirePath(item.path),
                    Name(item.role),
                    Name(turn.link),
                ),
                (in_request(subject.call, item.path, quoted(item.text)),),
            )
            return


@CHAINED_RULES.rule(
    "warning",
    "app",
    title="A follow-up sends no tools",
    fix="Pass tools on every call on which the model may use them.",
)
def tools_stopped(subject: Subject, turn: Turn, parent: Turn) -> Iterator[Hit]:
    """A chained follow-up has no `tools`, although the turn before had.

    Tools are not carried over, so the model can call none on this turn.
    """
    before = parent.call.request_or_empty.tools
    if before and not subject.request.tools and not before[0].in_history and "prompt" not in subject.settings:
        yield Hit(
            Message(
                "This chained follow-up sends no tools. Responses does not carry them over, so the model can call none."
            ),
            (in_request(parent.call, "tools", counted(len(before), "tool")), in_request(subject.call, "tools")),
        )


@REQUEST_RULES.rule(
    "error",
    "app",
    title="The request has both previous_response_id and conversation",
    fix="Send either previous_response_id or conversation.",
    root_cause=True,
)
def two_history_links(subject: Subject) -> Iterator[Hit]:
    """A request has both `previous_response_id` and `conversation`, which exclude each other."""
    call, links = subject.call, ("previous_response_id", "conversation")
    if all(link in subject.settings for link in links):
        evidence = tuple(of_setting(call, subject.settings[link]) for link in links)
        hit = Hit(Message("The request has both previous_response_id and conversation."), evidence, severity="warning")
        yield with_refusal(hit, call, error_names(call, *links) or call.status == 400)


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The model did not see the history",
    fix="Raise the server's context size, or look for a gateway that trims the history.",
    fixes={
        "responses": "Send the history in input, because this server does not keep it. If the app already does, raise "
        "the server's context size."
    },
    stage=Stage.USAGE,
    explains=("input-tokens-jumped", "setting-not-applied", "input-not-counted"),
)
def history_ignored(subject: Subject) -> Iterator[Hit]:
    """The server answers a follow-up, but its input tokens show that the model did not see the history.

    Stateless servers accept `previous_response_id` and ignore it, and some silently truncate a long history. It is an
    error if a chained call has fewer input tokens than the previous turn. It is a warning if they grew too little to
    include the previous answer, or if the app sent the history itself.
    """
    turn, parent, usage = subject.turn, subject.parent, subject.response.usage
    before = parent and parent.response.usage
    if not (turn and parent and usage and usage.input and before and before.input) or usage.input == before.input:
        return
    least = before.input
    if turn.chained and before.reasoning is not None:
        least += int(((before.output or 0) - before.reasoning) * _COUNTED_ANSWER_SHARE)
    counted_input = whole_input(usage) or 0
    if counted_input >= least or not _should_grow(subject, turn, parent):
        return
    if counted_input + _earlier_reasoning(parent) >= least:
        return
    link = Name(turn.link) if turn.chained else Message("The history that was sent")
    yield Hit(
        Message(
            "{} seems to be ignored: this follow-up counts only {:,} {}. The turn before had {:,}, and its answer "
            "should have added to that.",
            link,
            usage.input,
            count_field(usage, "input"),
            before.input,
        ),
        (of_usage(parent.final, "input"), of_usage(subject.call, "input")),
        severity=None if turn.chained and usage.input < before.input else "warning",
    )


def _should_grow(subject: Subject, turn: Turn, parent: Turn) -> bool:
    """Return whether this turn's context holds all of the last one's, counted in the same way."""
    now, then = subject.request, parent.call.request
    if then is None or now.tools != then.tools or any(tool.kind != "function" for tool in now.tools):
        return False
    if subject.lets_server_trim or "prompt" in subject.settings:
        return False
    if any(now.setting(name) != then.setting(name) for name in ("model", "output_format", "tool_choice")):
        return False
    if not all(map(_is_plain, (*turn.sent, *parent.output))) or turn.call.url != parent.call.url or not turn.past_known:
        return False
    if parent.parent is None and any(item.kind == "reasoning" for item in parent.sent):
        return False  # reasoning of unknown size, which counts until the user's next message
    if turn.chained:
        return _instructions(turn) == _instructions(parent)
    if any(part.kind in ATTACHMENTS for item in turn.new_items for part in item.parts):
        return False  # with media in it, Gemini counts the rest of the prompt in another way
    return now.items[: len(then.items)] == then.items


def _instructions(turn: Turn) -> list[Item]:
    return [item for item in turn.sent if item.outside_history]


def _is_plain(item: Item) -> bool:
    return item.kind in ("message", "tool_call", "tool_result", "reasoning")


def _earlier_reasoning(turn: Turn) -> int:
    """Return the reasoning tokens of a tool loop, which count as input until the user's next message."""
    tokens = 0
    while turn.parent and turn.parent.response.finish == "tool_calls":
        turn = turn.parent
        if any(item.kind == "reasoning" for item in turn.output) and turn.response.usage:
            tokens += _REPLAYED_REASONING_FACTOR * (turn.response.usage.output or 0)
    return tokens


@ANSWER_RULES.rule(
    "note",
    "app",
    title="The provider stores responses by default",
    fix="Set store to false: no call in the capture uses a stored response.",
    stage=Stage.REQUEST,
    protocols=("responses",),
)
def stored_by_default(subject: Subject) -> Iterator[Hit]:
    """A Responses request does not set `store`, so the provider keeps the prompt and the answer.

    On OpenAI that is for at least 30 days. Chat keeps nothing unless it is asked to, or the project is set to. It is
    not reported for an app that chains, or that uses stored responses in another way.
    """
    call = subject.call
    is_omitted = call.generates and call.request and "store" not in subject.settings
    if is_omitted and not subject.traffic.uses_storage and subject.response.stored is not False:
        message = Message(
            "store is not set. On Responses it defaults to true, so the provider keeps the prompt and answer."
        )
        yield Hit(message, (in_request(call, "store"),))
