"""Reasoning and other output items, as an app that keeps its own history sends them back."""

from collections.abc import Iterator
from itertools import pairwise

from tapdiff.analysis.check.api_errors import (
    REJECTION,
    code_of,
    consequence,
    grave_if,
    names,
    outcome,
    refusal_evidence,
    says,
    shown_if,
)
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, FAILURE_RULES, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import by_model
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import Hit
from tapdiff.tap.model import Item, Request

_COMMENTARY = '"phase":"commentary"'


def _replayed(subject: Subject) -> Turn | None:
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
    explains=(*REJECTION, "stored-object-gone"),
)
def reasoning_not_replayed(subject: Subject, request: Request) -> Iterator[Hit]:
    """A tool loop sends a tool call back without the reasoning item that came with it.

    The model loses its train of thought and reasons again. OpenAI refuses a call that keeps its item id but not its
    reasoning, and some providers refuse the same on Chat, where the field is `reasoning_content` or a signature.
    """
    call, parent = subject.call, _replayed(subject)
    refused = says(
        call, r"without its required .?reasoning|reasoning_content.{0,60}(passed|missing)|missing.{0,4}reasoning"
    )
    if says(call, r"missing.{0,20}thought.?signature|expected .?thinking.? or"):
        message = "The history replays a tool call without the thought_signature or thinking block that came with it."
        fix = "Send the assistant's message back whole, with the fields that the provider added to it."
        yield Hit(message + consequence(call, True), refusal_evidence(call), "signature", "error", fix=fix)
        return
    thought = next((item for item in parent.output if item.kind == "reasoning"), None) if parent else None
    lost = False
    if parent and thought and call.protocol == "responses" and parent.response.finish == "tool_calls":
        loop = list(_since_the_user(subject.first_sent))
        kept = any(item.kind in ("reasoning", "reference") for item in loop)
        lost = not kept and any(item.kind == "tool_call" for item in loop)
    if lost or refused:
        chat = call.protocol == "chat"
        usable = thought is not None and bool(thought.encrypted or thought.text or subject.value("store") is not False)
        shown = [in_answer(parent.final, f"{thought.path}.type", "reasoning")] if parent and thought else []
        yield Hit(
            f"The history replays the model's {'tool_calls' if chat else 'function_call or message'} without the "
            f"{'reasoning_content' if chat else 'reasoning item'} that came with it." + consequence(call, refused),
            (*shown, in_request(call, "messages" if chat else "input", "no reasoning"), *shown_if(call, refused)),
            severity=grave_if(refused, "warning" if usable else "note"),
        )


@REQUEST_RULES.rule(
    "error",
    "app",
    fix='With store: false, send each item whole. Ask for include: ["reasoning.encrypted_content"], and send that back '
    "in the reasoning item.",
    explains=(*REJECTION, "stored-object-gone", "model-not-found", "base-path-wrong", "reasoning-not-replayed"),
)
def unstored_item_sent_by_id(subject: Subject, request: Request) -> Iterator[Hit]:
    """With `store: false`, an item is sent by its id alone: an `item_reference`, or reasoning with nothing encrypted.

    The server kept nothing under that id. OpenAI answers 404. Where a server answers anyway, the model does not get
    the item, and it is a warning.
    """
    call, parent = subject.call, subject.parent
    if call.protocol != "responses" or call.socket:
        return
    made_unstored = parent is not None and parent.call.value("store") is False
    if not made_unstored and (parent or subject.value("store") is not False) and not says(call, "not persisted"):
        return
    for item in subject.first_sent:
        bare = item.kind == "reasoning" and not item.encrypted and all(part.kind == "summary" for part in item.parts)
        if not (item.id and (bare or item.kind == "reference")):
            continue
        refused = names(call, item.id) or call.status == 404 or says(call, "not persisted")
        if refused or (made_unstored and call.answered):
            what = "a reasoning item with an id and no encrypted_content" if bare else "an item_reference"
            yield Hit(
                f"{item.path} is {what}, but with store: false the server keeps nothing under that id."
                + consequence(call, refused),
                (in_request(call, f"{item.path}.id", item.id), *shown_if(call, refused)),
                severity=grave_if(refused),
            )
            return


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Keep or drop a reasoning item together with the item that followed it, and keep that item's id.",
    explains=(*REJECTION, "stored-object-gone"),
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
    orphan = next((item for item in alone if names(call, item.id)), None)
    if orphan or says(call, "required following item"):
        where = f"{orphan.path} is a reasoning item" if orphan else "The history has a reasoning item"
        yield Hit(
            f"{where} without the following message or function_call that it belongs to." + consequence(call, True),
            refusal_evidence(call),
        )


@FAILURE_RULES.rule(
    "error",
    "gateway",
    fix="Keep a conversation on one account, region and provider. When it has to move, drop its reasoning items.",
    explains=(*REJECTION, "stored-object-gone"),
)
def encrypted_reasoning_refused(subject: Subject) -> Iterator[Hit]:
    """The server cannot decrypt a reasoning item's `encrypted_content`.

    Only the account that made it can. A gateway that balances over several breaks this, and so does an app that keeps
    the partial value from `response.output_item.added`.
    """
    call = subject.call
    if code_of(call) == "invalid_encrypted_content" or says(call, "encrypted.content.{0,200}(verified|decrypt)"):
        message = f"The server cannot read the encrypted_content of a reasoning item: it answered {outcome(call)}."
        yield Hit(message, refusal_evidence(call))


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


@REQUEST_RULES.rule("warning", "app", fix="Send assistant messages back with their phase.")
def phase_not_replayed(subject: Subject, request: Request) -> Iterator[Hit]:
    """A message with `phase: commentary` is sent back without its phase.

    The model then takes its own remarks on the way for final answers, and may stop early.
    """
    parent = _replayed(subject)
    for said in parent.output if parent else ():
        if parent and said.extra and _COMMENTARY in said.extra:
            again = next(
                (item for item in subject.first_sent if item.role == said.role and item.text == said.text), None
            )
            if again and '"phase"' not in (again.extra or ""):
                yield Hit(
                    f"{again.path} replays a message without its phase, which was commentary.",
                    (
                        in_answer(parent.final, f"{said.path}.phase", "commentary"),
                        in_request(subject.call, f"{again.path}.phase"),
                    ),
                )
                return
