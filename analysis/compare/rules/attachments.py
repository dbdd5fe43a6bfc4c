"""Changes in the images, files and recordings that the model is given."""

from collections.abc import Iterator
from functools import partial

from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.history import field_changed
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, change_hit, history_path, value_of
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import counted, joined, quoted
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import BROKEN_ATTACHMENTS
from tapdiff.tap.model import Part

RULES = PAIR_RULES.at(Stage.CONTEXT)


def attachment_name(part: Part) -> Message:
    return joined(" ", [Name(part.wire_type or part.kind), quoted(part.name) if part.name else ""])


def _name(change: Change) -> str:
    part = change.locations[-1].part
    return attachment_name(part) if part else Name(change.name)


def _names(pair: TurnPair, change: Change) -> tuple[Evidence, ...]:
    """Return the attachment on the side that has it, and the history of the other."""
    return tuple(
        in_request(turn.call, side.path, _name(change)) if side else in_request(turn.call, history_path(turn))
        for turn, side in zip(pair.turns, (change.source, change.target), strict=True)
    )


def _source(turn: Turn, side: Location) -> Evidence:
    if side.part and side.part.size:
        return in_request(turn.call, side.path, counted(side.part.size, "byte"))
    return in_request(turn.call, side.path, side.value)


@RULES.rule(
    "error",
    "app",
    title="An attachment is no longer sent",
    fix="Send it as a content part of its own.",
    fixes={"responses": "Send it as an input_image, input_file or input_audio part."},
    root_cause=True,
    explains=("attachment-not-counted", "attachment-changed"),
)
def attachment_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An image, file, audio clip or other part that the model got in BEFORE is missing in AFTER.

    Moving it between inline data, a URL and a file id is not a loss.
    """
    for change in changes_for("attachment-lost", pair, comparison):
        message = Message("The {} is no longer sent.", _name(change))
        yield change_hit(pair, comparison, [change], message, change.name, evidence=_names(pair, change))


@RULES.rule(
    "error", "app", title="An attachment changed", fix="Send the same file, or accept the change.", root_cause=True
)
def attachment_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An attachment is new, or has different data, or a different address, media type or `detail`.

    Moving it between inline data, a URL and a file id is a note, since the traffic cannot show that the file is the
    same. The same data under a different file name, or in a different kind of part, is a warning.
    """
    changes = changes_for("attachment-changed", pair, comparison)
    moved = {change.locations[0].part for change in changes if change.reason is Reason.ATTACHMENT_SOURCE}
    for change in changes:
        name, was, now = _name(change), value_of(change.source), value_of(change.target)
        if change.keys == ("detail",):
            message = Message(
                "The detail of the {} changed from {} to {}.", name, Name(was or "auto"), Name(now or "auto")
            )
            fix = Message("Send the same detail. On Responses it goes next to image_url, not inside it.")
            yield change_hit(pair, comparison, [change], message, "detail", fix=fix)
        elif change.keys in (("media_type",), ("filename",)) and change.locations[0].part in moved:
            continue  # it follows from the move
        elif change.keys == ("media_type",):
            types = (Name(value) if value else Message("not given") for value in (was, now))
            message = Message("The media type of the {} was {}, and is now {}.", name, *types)
            fix = Message("Give the file's own media type.")
            yield change_hit(
                pair, comparison, [change], message, "media type", None if was and now else "note", fix=fix
            )
        elif change.keys:
            yield field_changed(pair, comparison, change)
        elif change.kind is ChangeKind.ADDED:
            message = Message("This call adds the {}, which was not sent on this turn before.", name)
            fix = Message("Send each attachment once: a chain keeps it, and it is billed on every turn.")
            yield change_hit(pair, comparison, [change], message, "added", fix=fix, evidence=_names(pair, change))
        else:
            yield _content_changed(pair, comparison, change)


def _content_changed(pair: TurnPair, comparison: Comparison, change: Change) -> Hit:
    name, evidence = _name(change), tuple(map(_source, pair.turns, change.locations))
    hit = partial(change_hit, pair, comparison, [change], evidence=evidence)
    if change.reason is Reason.ATTACHMENT_SOURCE:
        message = Message(
            "The {} moved between inline data, a URL and a file id, so its content was not compared.", name
        )
        return hit(message, "source", "note", fix=Message("No action is needed if it is the same file."))
    if change.reason is Reason.ROLE:
        message = Message(
            "The same file is sent as {} in {}, which is a different kind of part or message.",
            name,
            WirePath(evidence[1].path),
        )
        return hit(message, "kind", "warning", fix=Message("Check that the model reads it in this form."))
    if change.reason is Reason.REORDERED:
        return hit(Message("The {} is in a different place in the history.", name), "order")
    if change.reason in BROKEN_ATTACHMENTS:
        fault = BROKEN_ATTACHMENTS[change.reason]
        return hit(Message("The {} can no longer be read. {}", name, fault), fault)
    what = Message("data" if all(side.part and side.part.size for side in change.locations) else "address")
    return hit(Message("The {} of the {} changed.", what, name), what)
