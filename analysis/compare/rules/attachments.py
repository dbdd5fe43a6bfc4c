"""Changes in the images, files and recordings that the model is given."""

from collections.abc import Iterator

from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.history import field_changed
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, history_path, of_change, value_of
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import quoted
from tapdiff.tap.model import Part

RULES = PAIR_RULES.at(Stage.CONTEXT)

_CLAUSES: dict[object, str] = {
    Reason.ATTACHMENT_EMPTY: "has no data, URL or file id",
    Reason.DATA_AS_LINK: "has base64 data without its data: prefix, where a URL belongs",
    Reason.LINK_AS_DATA: "has a URL or a file id where base64 data belongs",
    Reason.REORDERED: "is in another place in the history",
}


def attachment_name(part: Part) -> str:
    return f"{part.wire_type or part.kind}{f' {quoted(part.name)}' if part.name else ''}"


def _name(change: Change) -> str:
    part = change.locations[-1].part
    return attachment_name(part) if part else change.name


def _names(pair: TurnPair, change: Change) -> tuple[Evidence, ...]:
    """Return the attachment on the side that has it, and the history of the other."""
    return tuple(
        in_request(turn.call, side.path, _name(change), public=True)
        if side
        else in_request(turn.call, history_path(turn))
        for turn, side in zip(pair.turns, (change.source, change.target), strict=True)
    )


def _source(turn: Turn, side: Location) -> Evidence:
    if side.part and side.part.size:
        return in_request(turn.call, side.path, f"{side.part.size:,} bytes", public=True)
    return in_request(turn.call, side.path, side.value)


@RULES.rule(
    "error",
    "app",
    fix="Send it as a content part of its own.",
    fixes={"responses": "Send it as an input_image, input_file or input_audio part."},
    root_cause=True,
    explains=("attachment-not-counted", "attachment-changed"),
)
def attachment_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An image, file, recording or other part that the model was given before is not given after.

    One that only moved between inline data, a URL and a file id is no loss.
    """
    for change in changes_for("attachment-lost", pair, comparison):
        yield Hit(f"The {_name(change)} is no longer sent.", _names(pair, change), change.name)


@RULES.rule("error", "app", fix="Send the same file.", root_cause=True)
def attachment_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An attachment has other data, or another address, media type or `detail`, or the model is given one more.

    A move between inline data, a URL and a file id is a note, since the traffic cannot show that the file is the same.
    The same data under another file name, or as another kind of part, is a warning.
    """
    changes = changes_for("attachment-changed", pair, comparison)
    moved = {change.locations[0].part for change in changes if change.reason is Reason.ATTACHMENT_SOURCE}
    for change in changes:
        name, was, now = _name(change), value_of(change.source), value_of(change.target)
        if change.keys == ("detail",):
            message = f"The detail of the {name} was {was or 'auto'}, and is {now or 'auto'}."
            yield Hit(message, of_change(pair, change), "detail", fix="On Responses, detail stands beside image_url.")
        elif change.keys in (("media_type",), ("filename",)) and change.locations[0].part in moved:
            continue  # it follows from the move
        elif change.keys == ("media_type",):
            message = f"The media type of the {name} was {was or 'not given'}, and is {now or 'not given'}."
            fix = "Give the file's own media type."
            yield Hit(message, of_change(pair, change), "media type", None if was and now else "note", fix=fix)
        elif change.keys:
            yield field_changed(pair, change)
        elif change.kind is ChangeKind.ADDED:
            message = f"This call adds the {name}, which was not sent on this turn before."
            fix = "Send each attachment once: a chain keeps it, and bills it on every turn."
            yield Hit(message, _names(pair, change), "added", fix=fix)
        else:
            yield _content_changed(pair, change)


def _content_changed(pair: TurnPair, change: Change) -> Hit:
    name, evidence = _name(change), tuple(map(_source, pair.turns, change.locations))
    if change.reason is Reason.ATTACHMENT_SOURCE:
        message = f"The {name} moved between inline data, a URL and a file id, so its content was not compared."
        return Hit(message, evidence, "source", "note", fix="Nothing, if it is the same file.")
    if change.reason is Reason.ROLE:
        message = f"The same file is sent as {name} in {evidence[1].path}, which is another kind of part or message."
        return Hit(message, evidence, "kind", "warning", fix="Check that the model reads it in this form.")
    if clause := _CLAUSES.get(change.reason):
        return Hit(f"The {name} {clause}.", evidence, clause)
    what = "data" if all(side.part and side.part.size for side in change.locations) else "address"
    return Hit(f"The {what} of the {name} has changed.", evidence, what)
