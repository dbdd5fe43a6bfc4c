"""A turn's context and answer, lined up across the sides, with what an earlier turn showed folded away."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.report.html.blocks import block, kind_of, legible, text_of
from tapdiff.analysis.report.html.cases import Case
from tapdiff.analysis.report.html.interning import Texts, ranges
from tapdiff.analysis.report.html.rows import Rows, row
from tapdiff.analysis.report.html.view import Block, Row, Section
from tapdiff.tap.model import Call, Item


class Said(NamedTuple):
    item: Item
    new: bool = True
    rebuilt: bool = False
    call: Item | None = None  # that a tool result answers


type Line = tuple[Said | None, ...]  # one for each side
type Stage = Literal["system", "input", "answer"]


def dialogue(case: Case, rows: Rows, texts: Texts) -> list[Section]:
    def numbers(lines: Sequence[Line]) -> list[int]:
        return [_number(line, alone, rows, texts) for line in lines]

    alone = not all(case.calls)
    stages = _stages(case)
    earlier = _stages(case.parent) if case.parent else {}
    seen = {_meanings(line) for lines in earlier.values() for line in lines}
    same_system = list(map(_meanings, stages["system"])) == list(map(_meanings, earlier.get("system", ())))
    sections = [Section("system", ranges(numbers(stages["system"])), folded=same_system)]
    for old, lines in groupby(stages["input"], lambda line: _is_history(line, seen, alone)):
        sections.append(Section("history" if old else "input", ranges(numbers(list(lines))), folded=old))
    sections.append(Section("answer", ranges([*numbers(stages["answer"]), *_failures(case, rows, texts)])))
    return [section for section in sections if section.rows]


def _meaning(item: Item) -> Hashable:
    return canonical(item) or (
        item.kind,
        item.wire_type if item.kind != "reasoning" else None,
        item.arguments,
        item.text,
    )


def _meanings(line: Line) -> tuple[Hashable, ...]:
    return tuple([said and _meaning(said.item) for said in line])


def _is_history(line: Line, seen: set[tuple[Hashable, ...]], alone: bool) -> bool:
    """Old, and either the same on every side or different in a way that the turn before has shown."""
    present = [said for said in line if said]
    if any(said.new for said in present):
        return False
    meanings = _meanings(line)
    return alone or len(set(meanings)) == 1 or meanings in seen or present[0].item.kind == "reasoning"


def _stages(case: Case) -> dict[Stage, list[Line]]:
    sides = [_of_turn(turn) if turn else _of_call(call) for turn, call in zip(case.turns, case.shown, strict=True)]
    return {stage: list(_line_up([side[stage] for side in sides])) for stage in sides[0]}


def _of_turn(turn: Turn) -> dict[Stage, list[Said]]:
    news, kept = set(map(id, turn.new_items)), set(map(id, turn.kept_system))
    context = [Said(item, id(item) in news, rebuilt=True) for item in turn.inherited() if not item.is_instruction]
    own = [item for item in turn.sent if not item.is_instruction]
    if turn.parent and not (turn.chained or turn.extends_parent):  # an app may rewrite the history that it replays
        known = set(map(_meaning, (*turn.parent.context(), *turn.parent.response.items)))
        news.update(id(item) for item in own if canonical(item) and _meaning(item) not in known)
    context += [Said(item, id(item) in news) for item in own]
    return {
        "system": [Said(item, rebuilt=id(item) in kept) for item in turn.system],
        "input": _results_by_calls(context),
        "answer": _results_by_calls(list(map(Said, turn.response.items))),
    }


def _of_call(call: Call | None) -> dict[Stage, list[Said]]:
    sent = call.request.items if call and call.request else ()
    return {
        "system": [],
        "input": list(map(Said, sent)),
        "answer": list(map(Said, call.response.items if call else ())),
    }


def _results_by_calls(items: list[Said]) -> list[Said]:
    """Each result learns its call. Where both are new, or both old, it also moves up to stand right under it."""
    groups: list[list[Said]] = []
    calls: dict[str | None, list[Said]] = {}
    for said in items:
        group = calls.get(said.item.call_id) if said.item.kind == "tool_result" else None
        if group:
            said = said._replace(call=group[0].item)
        if group and group[0].new == said.new:
            group.append(said)
        else:
            groups.append([said])
        if said.item.kind == "tool_call" and said.item.call_id:
            calls[said.item.call_id] = groups[-1]
    return [said for group in groups for said in group]


def _line_up(sides: list[list[Said]]) -> Iterator[Line]:
    """Items that say the same are matched first. Between those, items of the same kind."""
    if len(sides) == 1:
        yield from zip(sides[0], strict=True)
        return
    for same, before, after in _stretches(sides[0], sides[1], _meaning):
        if same:
            yield from zip(before, after, strict=True)
            continue
        for alike, one, another in _stretches(before, after, kind_of):
            yield from zip(one, another, strict=True) if alike else zip_longest(one, another)


def _stretches(
    before: list[Said], after: list[Said], key: Callable[[Item], Hashable]
) -> Iterator[tuple[bool, list[Said], list[Said]]]:
    one, another = ([key(said.item) for said in side] for side in (before, after))
    for same, run in groupby(Indel.opcodes(one, another), lambda step: step.tag == "equal"):
        steps = list(run)
        yield same, before[steps[0].src_start : steps[-1].src_end], after[steps[0].dest_start : steps[-1].dest_end]


def _number(line: Line, alone: bool, rows: Rows, texts: Texts) -> int:
    key = (alone, *[said and (said.item, said.call, said.rebuilt) for said in line])
    if (known := rows.numbers.get(key)) is not None:
        return known
    blocks = [block(said.item, said.call, said.rebuilt, texts) if said else None for said in line]
    differs = not alone and len(set(_meanings(line))) > 1
    return rows.add(key, row(blocks, [text_of(said.item) for said in line if said and differs], differs, texts))


def _failures(case: Case, rows: Rows, texts: Texts) -> list[int]:
    finals = iter(case.finals)
    blocks = [_failure(next(finals), texts) if calls else None for calls in case.calls]
    return [rows.add(case, Row(blocks, differs=len(case.finals) > 1))] if any(blocks) else []


def _failure(call: Call, texts: Texts) -> Block | None:
    """What came back in place of an answer, or broke it off."""
    answer = call.response
    if error := answer.error:
        tags = [tag for tag in (error.type, error.param and f"param {error.param}") if tag]
        return Block("error", "Error", error.path, error.code or "", texts.add(error.message), tags=tags)
    if answer.excerpt and not answer.items:
        return Block("other", "Body", name=answer.shape, text=texts.add(legible(answer.excerpt)), code=True)
    if call.failure and not answer.finish:
        return Block("error", "Connection", name=call.ending, text=texts.add(call.failure))
    return None
