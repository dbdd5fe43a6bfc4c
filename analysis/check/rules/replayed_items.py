"""Reasoning and other output items, as an app that keeps its own history sends them back."""

from collections.abc import Iterator
from itertools import pairwise

from tapdiff.analysis.check.api_errors import describe_error, error_evidence, error_is, error_names, with_refusal
from tapdiff.analysis.check.error_signatures import ErrorKind
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, FAILURE_RULES, OPENAI_PROTOCOLS, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import by_model
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import terms_of
from tapdiff.tap.model import NORMAL_FINISHES, Item
from tapdiff.tap.protocols.base import OPENAI, Feature
from tapdiff.tap.protocols.registry import request_adapter


def _replayed(subject: Subject) -> Turn | None:
    """Return the previous turn, if this request replays it on the same protocol."""
    turn = subject.turn
    if turn and turn.link == "replay" and turn.parent and turn.parent.call.protocol == subject.call.protocol:
        return turn.parent
    return None


def _since_the_user(items: tuple[Item, ...]) -> Iterator[Item]:
    for item in reversed(items):
        if item.role == "user":
            return
        yield item


@REQUEST_RULES.rule(
    "warning",
    "app",
    title="Reasoning was left out of the history",
    fix="Send back all of the model's answer, including its thinking and signatures.",
    fixes={
        "responses": "Append every item of the response's output to input, including the reasoning with its "
        "encrypted_content."
    },
    root_cause=True,
)
def reasoning_not_replayed(subject: Subject) -> Iterator[Hit]:
    """A tool loop sends a tool call back without the reasoning item that came with it.

    The model has to reason again. OpenAI refuses a call that is sent back with its item id but without its reasoning.
    Some providers refuse the same on Chat, where the missing field is `reasoning_content` or a signature.
    """
    call, parent = subject.call, _replayed(subject)
    if error_is(call, ErrorKind.SIGNATURE_MISSING):
        api = request_adapter(call)
        lost = Message("thought_signature or thinking block") if api.vendor == OPENAI else terms_of(api).reasoning
        message = Message("The history replays a tool call without the {} that came with it.", lost)
        fix = Message("Send the assistant's message back whole, with the fields that the provider added to it.")
        evidence = _unsigned_call(subject, parent) if parent else ()
        yield with_refusal(Hit(message, evidence, cause="signature", fix=fix), call, refused=True)
        return
    if parent and request_adapter(call).has(Feature.SIGNED_PARTS) and (evidence := _unsigned_call(subject, parent)):
        message = Message(
            "{} is missing: the history replays a tool call without its signature.", WirePath(evidence[1].path)
        )
        yield with_refusal(Hit(message, evidence, cause="signature"), call, refused=False)
        return
    refused = error_is(call, ErrorKind.REASONING_MISSING)
    reasoning = next((item for item in parent.output if item.kind == "reasoning"), None) if parent else None
    if not (refused or (parent and reasoning and _drops_reasoning(subject, parent))):
        return
    api = request_adapter(call)
    terms = terms_of(api)
    message = Message(
        "The history replays the model's {} or text without the {} that came with it.", terms.tool_call, terms.reasoning
    )
    evidence = (in_request(call, api.paths.history, Message("no reasoning")),)
    if parent and reasoning:
        evidence = (
            in_answer(parent.final, f"{reasoning.path}.type", Name(reasoning.wire_type or "reasoning")),
            *evidence,
        )
    can_replay = reasoning and (reasoning.encrypted or reasoning.text or subject.value("store") is not False)
    hit = Hit(message, evidence, severity=None if can_replay else "note")
    yield with_refusal(hit, call, refused)


def _unsigned_call(subject: Subject, parent: Turn) -> tuple[Evidence, ...]:
    """Return a call's signature in the previous answer and its absence in this request, if it was dropped."""
    signed = next((item for item in parent.output if item.kind == "tool_call" and item.encrypted), None)
    replayed = [item for item in _since_the_user(subject.first_sent) if item.kind == "tool_call"] if signed else []
    if not (signed and replayed) or any(item.encrypted for item in replayed):
        return ()
    return (
        in_answer(parent.final, signed.path_of("encrypted_content"), Message("(set)")),
        in_request(subject.call, replayed[-1].path_of("encrypted_content")),
    )


def _drops_reasoning(subject: Subject, parent: Turn) -> bool:
    """Return whether the request continues a tool loop with its calls, but with no reasoning."""
    if parent.response.finish != "tool_calls" or not request_adapter(subject.call).has(Feature.REASONING_ITEMS):
        return False
    kinds = {item.kind for item in _since_the_user(subject.first_sent)}
    return "tool_call" in kinds and kinds.isdisjoint(("reasoning", "reference"))


@REQUEST_RULES.rule(
    "error",
    "app",
    title="An unstored item is sent by id alone",
    fix="With store: false, send the content of each item, not just its id. Ask for include: "
    '["reasoning.encrypted_content"], and send that back in the reasoning item.',
    protocols=("responses",),
    root_cause=True,
    explains=("model-not-found", "reasoning-not-replayed"),
)
def unstored_item_sent_by_id(subject: Subject) -> Iterator[Hit]:
    """With `store: false`, an item is sent by its id alone: an `item_reference`, or reasoning with no
    `encrypted_content`.

    The server kept nothing under that id, so OpenAI answers 404. If a server answers anyway, the model does not get the
    item, and it is a warning.
    """
    call, parent = subject.call, subject.parent
    if call.socket:
        return
    made_unstored = parent is not None and parent.call.value("store") is False
    if (
        not made_unstored
        and (parent or subject.value("store") is not False)
        and not error_is(call, ErrorKind.ITEM_NOT_STORED)
    ):
        return
    for item in subject.first_sent:
        bare = item.kind == "reasoning" and not item.encrypted and all(part.kind == "summary" for part in item.parts)
        if not (item.id and (bare or item.kind == "reference")):
            continue
        refused = error_names(call, item.id) or call.status == 404 or error_is(call, ErrorKind.ITEM_NOT_STORED)
        if refused or (made_unstored and call.answered):
            what = "a reasoning item with an id and no encrypted_content" if bare else "an item_reference"
            hit = Hit(
                Message(
                    "{} is " + what + ", but with store: false the server keeps nothing under that id.",
                    WirePath(item.path),
                ),
                (in_request(call, f"{item.path}.id", Name(item.id)),),
                severity="warning",
            )
            yield with_refusal(hit, call, refused)
            return


@FAILURE_RULES.rule(
    "error",
    "app",
    title="Reasoning is sent back without its following item",
    fix="Keep or drop a reasoning item together with the item that followed it, and keep that item's id.",
    protocols=OPENAI_PROTOCOLS,
    root_cause=True,
)
def reasoning_without_its_item(subject: Subject) -> Iterator[Hit]:
    """A reasoning item is sent back without the message or call that followed it, and is refused.

    It happens when history is trimmed or filtered, or when a message is rebuilt without its id.
    """
    call = subject.call
    if call.status != 400:
        return
    pairs = pairwise([*subject.request.items, None])
    alone = (item for item, after in pairs if item and item.kind == "reasoning" and not (after and by_model(after)))
    orphan = next((item for item in alone if error_names(call, item.id)), None)
    if orphan or error_is(call, ErrorKind.FOLLOWING_ITEM_MISSING):
        where = Message("{} is", WirePath(orphan.path)) if orphan else Message("The history has")
        message = Message(
            "{} a reasoning item without the following message or function_call that it belongs to.", where
        )
        yield with_refusal(Hit(message, ()), call, refused=True)


@FAILURE_RULES.rule(
    "error",
    "gateway",
    title="The server cannot decrypt the reasoning",
    fix="Keep a conversation on one account, region and provider. When it has to move, drop its reasoning items.",
    root_cause=True,
)
def encrypted_reasoning_refused(subject: Subject) -> Iterator[Hit]:
    """The server cannot decrypt a reasoning item's `encrypted_content`.

    Only the account that created it can decrypt it, so this happens behind a gateway that balances calls over several
    accounts. It also happens if the app keeps the partial value from `response.output_item.added`.
    """
    call = subject.call
    if error_is(call, ErrorKind.ENCRYPTED_CONTENT_INVALID):
        message = Message(
            "The server cannot read the encrypted_content of a reasoning item: it answered {}.", describe_error(call)
        )
        yield Hit(message, error_evidence(call))


@FAILURE_RULES.rule(
    "error",
    "app",
    title="The server refused a thinking signature",
    fix="Send thinking and signatures back unchanged, to the model and provider that made them. Drop them when a "
    "conversation moves to another one.",
    protocols=("anthropic", "gemini"),
    root_cause=True,
)
def signature_refused(subject: Subject) -> Iterator[Hit]:
    """The server does not accept the signature of a thinking block or of a part.

    It was cut short or emptied on the way, its thinking was edited, or another model or provider made it.
    """
    call, parent = subject.call, subject.parent
    if not error_is(call, ErrorKind.SIGNATURE_INVALID):
        return
    given = [item for item in parent.output if item.encrypted] if parent else []
    known = {item.encrypted_digest for item in given}
    sent = (item for item in reversed(subject.first_sent) if item.encrypted or item.wire_type == "thinking")
    changed = next((item for item in sent if item.encrypted_digest not in known), None)
    if parent and given and changed:
        path = changed.path_of("encrypted_content")
        message = Message("{} is not the signature that call #{} returned.", WirePath(path), parent.final.number)
        evidence = (
            in_answer(parent.final, given[0].path_of("encrypted_content"), _signature_size(given[0])),
            in_request(call, path, _signature_size(changed)),
        )
        yield with_refusal(Hit(message, evidence), call, refused=True)
    else:
        yield with_refusal(
            Hit(Message("A signature in the history is not valid for this model or provider."), ()), call, refused=True
        )


def _signature_size(item: Item) -> str:
    return counted(item.encrypted_digest.size if item.encrypted_digest else 0, "character")


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A thinking block has no signature",
    fix="Forward each thinking block's signature. In a stream, send it as a signature_delta.",
    protocols=("anthropic",),
)
def signature_missing(subject: Subject) -> Iterator[Hit]:
    """A thinking block from a Claude model has no `signature`.

    Anthropic refuses the block when it is sent back, which a tool loop must do.
    """
    answer = subject.response
    unsigned = next((item for item in answer.items if item.wire_type == "thinking" and not item.encrypted), None)
    if unsigned and answer.finish in NORMAL_FINISHES and "claude" in (answer.model or "").lower():
        message = Message(
            "The thinking block in {} has no signature, so it cannot be sent back.", WirePath(unsigned.path)
        )
        yield Hit(message, (in_answer(subject.call, unsigned.path_of("encrypted_content")),))


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The requested encrypted reasoning is missing",
    fix="Have the gateway pass on include in the request, and encrypted_content in the response.",
    protocols=("responses",),
)
def encrypted_reasoning_missing(subject: Subject) -> Iterator[Hit]:
    """The request asks for `reasoning.encrypted_content`, but a reasoning item comes without it.

    An app that keeps its own history then has nothing to send back. Servers that give the reasoning as plain text
    need none.
    """
    if "include[reasoning.encrypted_content]" in subject.settings:
        bare = (
            item for item in subject.response.items if item.kind == "reasoning" and not (item.encrypted or item.text)
        )
        if (item := next(bare, None)) and subject.response.finish in NORMAL_FINISHES:
            yield Hit(
                Message(
                    "include asks for reasoning.encrypted_content, but the reasoning item in {} has none.",
                    WirePath(item.path),
                ),
                (in_answer(subject.call, f"{item.path}.encrypted_content"),),
            )


@REQUEST_RULES.rule(
    "warning",
    "app",
    title="A message is sent back without its phase",
    fix="Send assistant messages back with their phase.",
    stage=Stage.CONTEXT,
)
def phase_not_replayed(subject: Subject) -> Iterator[Hit]:
    """A message with `phase: commentary` is sent back without its phase.

    The model then mistakes its own progress remarks for final answers, and may stop early.
    """
    if (parent := _replayed(subject)) is None:
        return
    for commentary in (item for item in parent.output if item.phase == "commentary"):
        copies = (item for item in subject.first_sent if (item.role, item.text) == (commentary.role, commentary.text))
        if (replayed := next(copies, None)) and replayed.phase is None:
            yield Hit(
                Message("{} replays a message without its phase, which was commentary.", WirePath(replayed.path)),
                (
                    in_answer(parent.final, f"{commentary.path}.phase", Name("commentary")),
                    in_request(subject.call, f"{replayed.path}.phase"),
                ),
            )
            return
