"""Reasoning and other output items, as an app that keeps its own history sends them back."""

from collections.abc import Iterator
from itertools import pairwise

from tapdiff.analysis.check.api_errors import describe_error, error_evidence, error_is, error_names, with_refusal
from tapdiff.analysis.check.error_signatures import ErrorKind
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, FAILURE_RULES, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import by_model
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.tap.model import Item, Request
from tapdiff.tap.protocols.base import Feature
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
    fix="Append every item of the response's output to input, the reasoning with its encrypted_content too.",
    root_cause=True,
)
def reasoning_not_replayed(subject: Subject, request: Request) -> Iterator[Hit]:
    """A tool loop sends a tool call back without the reasoning item that came with it.

    The model has to reason again. OpenAI refuses a call that keeps its item id but not its
    reasoning, and some providers refuse the same on Chat, where the field is `reasoning_content` or a signature.
    """
    call, parent = subject.call, _replayed(subject)
    if error_is(call, ErrorKind.SIGNATURE_MISSING):
        message = "The history replays a tool call without the thought_signature or thinking block that came with it."
        fix = "Send the assistant's message back whole, with the fields that the provider added to it."
        yield with_refusal(Hit(message, (), cause="signature", fix=fix), call, refused=True)
        return
    refused = error_is(call, ErrorKind.REASONING_MISSING)
    reasoning = next((item for item in parent.output if item.kind == "reasoning"), None) if parent else None
    if not (refused or (parent and reasoning and _drops_reasoning(subject, parent))):
        return
    api = request_adapter(call)
    if api.has(Feature.REASONING_ITEMS):
        message = "The history replays the model's function_call or message without the reasoning item"
    else:
        message = "The history replays the model's tool_calls without the reasoning_content"
    evidence = [in_request(call, api.paths.history, "no reasoning", public=True)]
    if parent and reasoning:
        evidence.insert(0, in_answer(parent.final, f"{reasoning.path}.type", "reasoning", public=True))
    can_replay = reasoning and (reasoning.encrypted or reasoning.text or subject.value("store") is not False)
    hit = Hit(f"{message} that came with it.", tuple(evidence), severity=None if can_replay else "note")
    yield with_refusal(hit, call, refused)


def _drops_reasoning(subject: Subject, parent: Turn) -> bool:
    """Return whether the request continues a tool loop with its calls, but with no reasoning."""
    if parent.response.finish != "tool_calls" or not request_adapter(subject.call).has(Feature.REASONING_ITEMS):
        return False
    kinds = {item.kind for item in _since_the_user(subject.first_sent)}
    return "tool_call" in kinds and kinds.isdisjoint(("reasoning", "reference"))


@REQUEST_RULES.rule(
    "error",
    "app",
    fix='With store: false, send each item whole. Ask for include: ["reasoning.encrypted_content"], and send that back '
    "in the reasoning item.",
    protocols=("responses",),
    root_cause=True,
    explains=("model-not-found", "reasoning-not-replayed"),
)
def unstored_item_sent_by_id(subject: Subject, request: Request) -> Iterator[Hit]:
    """With `store: false`, an item is sent by its id alone: an `item_reference`, or reasoning with nothing encrypted.

    The server kept nothing under that id. OpenAI answers 404. Where a server answers anyway, the model does not get
    the item, and it is a warning.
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
                f"{item.path} is {what}, but with store: false the server keeps nothing under that id.",
                (in_request(call, f"{item.path}.id", item.id),),
                severity="warning",
            )
            yield with_refusal(hit, call, refused)
            return


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Keep or drop a reasoning item together with the item that followed it, and keep that item's id.",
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
        where = f"{orphan.path} is a reasoning item" if orphan else "The history has a reasoning item"
        message = f"{where} without the following message or function_call that it belongs to."
        yield with_refusal(Hit(message, ()), call, refused=True)


@FAILURE_RULES.rule(
    "error",
    "gateway",
    fix="Keep a conversation on one account, region and provider. When it has to move, drop its reasoning items.",
    root_cause=True,
)
def encrypted_reasoning_refused(subject: Subject) -> Iterator[Hit]:
    """The server cannot decrypt a reasoning item's `encrypted_content`.

    Only the account that made it can. A gateway that balances over several breaks this, and so does an app that keeps
    the partial value from `response.output_item.added`.
    """
    call = subject.call
    if error_is(call, ErrorKind.ENCRYPTED_CONTENT_INVALID):
        message = (
            f"The server cannot read the encrypted_content of a reasoning item: it answered {describe_error(call)}."
        )
        yield Hit(message, error_evidence(call))


@ANSWER_RULES.rule("warning", "server", fix="Have the gateway pass on include, and encrypted_content in the answer.")
def encrypted_reasoning_missing(subject: Subject) -> Iterator[Hit]:
    """The request asks for `reasoning.encrypted_content`, but a reasoning item comes without it.

    An app that keeps its own history then has nothing to send back. Servers that give the reasoning as plain text
    need none.
    """
    if "include[reasoning.encrypted_content]" in subject.settings:
        bare = (
            item for item in subject.response.items if item.kind == "reasoning" and not (item.encrypted or item.text)
        )
        if (item := next(bare, None)) and subject.response.finish in ("stop", "tool_calls"):
            yield Hit(
                f"include asks for reasoning.encrypted_content, but the reasoning item in {item.path} has none.",
                (in_answer(subject.call, f"{item.path}.encrypted_content"),),
            )


@REQUEST_RULES.rule("warning", "app", fix="Send assistant messages back with their phase.", stage=Stage.CONTEXT)
def phase_not_replayed(subject: Subject, request: Request) -> Iterator[Hit]:
    """A message with `phase: commentary` is sent back without its phase.

    The model then takes its own remarks on the way for final answers, and may stop early.
    """
    if (parent := _replayed(subject)) is None:
        return
    for commentary in (item for item in parent.output if item.phase == "commentary"):
        copies = (item for item in subject.first_sent if (item.role, item.text) == (commentary.role, commentary.text))
        if (replayed := next(copies, None)) and replayed.phase is None:
            yield Hit(
                f"{replayed.path} replays a message without its phase, which was commentary.",
                (
                    in_answer(parent.final, f"{commentary.path}.phase", "commentary", public=True),
                    in_request(subject.call, f"{replayed.path}.phase"),
                ),
            )
            return
