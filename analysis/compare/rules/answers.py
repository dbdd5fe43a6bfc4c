"""What came back. Wording alone is never a finding."""

import re
from collections import Counter
from collections.abc import Iterator

from rapidfuzz.fuzz import partial_ratio

from tapdiff.analysis.check.schema_validation import violation
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.json_changes import MISSING, Change, changes
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, got, output_path, protocol
from tapdiff.analysis.compare.steps import neutral_steps, outline
from tapdiff.analysis.compare.turns import text_of, tool_calls
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted, listed, quoted
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, meaning

_FOLLOWS = ("answer-changed-kind", "structured-output-broken", "citations-lost", "stream-steps-changed")
_NUMBER = re.compile(r"\d+")
_NAME = re.compile(r"[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}")
_SAME_NAME = 65  # percent of the shorter one
_MANY_DELTAS = 8
_LONG_TEXT = 60


def _answer(turn: Turn) -> Evidence:
    if calls := tool_calls(turn):
        return got(
            turn, calls[0].path, f"calls {listed(item.name or str(item.wire_type) for item in calls)}", public=True
        )
    message = next((item for item in turn.output if item.kind == "message"), None)
    text = "".join(part.text for item in turn.output if item.kind == "message" for part in item.parts)
    return got(turn, message.path if message else output_path(turn), quoted(text))


def _finish(turn: Turn) -> Evidence:
    path = "choices[0].finish_reason" if protocol(turn) == "chat" else "status"
    return got(turn, path, wire.to_json(turn.response.wire_finish), public=True)


def _refuses(turn: Turn) -> bool:
    parts = (part for item in turn.output for part in item.parts)
    return turn.response.finish == "content_filter" or any(part.kind == "refusal" and part.text for part in parts)


def _says_something(turn: Turn) -> bool:
    shown = any(
        part.text.strip() or part.kind == "audio" for i in turn.output if i.kind == "message" for part in i.parts
    )
    return shown or any(item.kind == "tool_call" or item.wire_type == "image_generation_call" for item in turn.output)


@PAIR_RULES.rule(
    "error",
    "model",
    fix="Look first for a lost system prompt, then at the model and its filters.",
    explains=(*_FOLLOWS, "answer-refused", "answer-turned-empty"),
)
def answer_turned_refusal(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A question that was answered before is refused or filtered after."""
    if _refuses(pair.after) and pair.both_answered and not _refuses(pair.before):
        how = "stopped by the content_filter" if pair.after.response.finish == "content_filter" else "a refusal"
        yield Hit(f"Before, the model answered. After, the answer is {how}.", tuple(map(_answer, pair.turns)))


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Raise the limit, or lower the reasoning effort.",
    explains=(*_FOLLOWS, "answer-turned-empty", "answer-cut-off"),
)
def answer_turned_truncated(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An answer that was whole before is cut off after.

    `max_output_tokens` counts reasoning too. It is only a warning where the answer before had already used half of
    the limit, as wording alone can then tip it over.
    """
    before, after = (turn.response for turn in pair.turns)
    if (
        after.finish not in ("length", "incomplete")
        or before.finish in ("length", "incomplete")
        or not pair.both_answered
    ):
        return
    setting = pair.after.call.request and pair.after.call.request.setting("output_limit")
    limit = wire.integer(setting.value) if setting else None
    name = (
        f"{setting.path} = {limit}"
        if setting
        else f"the server's own {FIELDS['output_limit'].paths(protocol(pair.after))[0]}"
    )
    reasoning = after.usage.reasoning if after.usage else None
    message = f"Before, the answer was whole. After, it is {after.wire_finish}"
    message += f": cut off at {name}" if after.finish == "length" else f": {after.incomplete_reason or 'no reason'}"
    message += f", of which reasoning_tokens took {reasoning:,}." if reasoning else "."
    near = (
        limit and before.usage and limit <= 2 * (before.usage.output or 0) <= 2 * limit and _says_something(pair.after)
    )
    yield Hit(message, tuple(map(_finish, pair.turns)), severity="warning" if near else None)


@PAIR_RULES.rule(
    "error", "server", fix="Compare the two raw answers with `tapdiff show`.", explains=(*_FOLLOWS, "answer-empty")
)
def answer_turned_empty(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An answer that had text or a tool call before has neither after.

    It is a warning for a background response that the app is not seen to fetch.
    """
    if pair.after.response.finish == "pending" and pair.after.call.value("background") and _says_something(pair.before):
        message = "Before, the model answered. After, background is true, and no call fetches the finished response."
        fix = "Poll GET /responses/{id} until its status is final: output_text is empty until then."
        yield Hit(message, tuple(map(_finish, pair.turns)), "background", "warning", "app", fix)
    elif not _says_something(pair.after) and pair.both_answered and _says_something(pair.before):
        where = output_path(pair.after)
        message = f"Before, the model answered. After, {where} holds no text and no tool call, so output_text is empty."
        yield Hit(message, tuple(map(_answer, pair.turns)))


def _comparable(pair: TurnPair) -> bool:
    return not pair.drifted_this_round and pair.both_answered


@PAIR_RULES.rule(
    "warning",
    "model",
    fix="Rule out chance with --baseline. Then check that the tools reach the model: `tapdiff gateway`.",
    explains=("structured-output-broken", "citations-lost"),
)
def answer_changed_kind(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model called a tool before and writes prose after, or the reverse.

    It is only a note once the runs have drifted apart, as the model then has another history.
    """
    before, after = map(tool_calls, pair.turns)
    if bool(before) != bool(after) and _comparable(pair):
        names = listed(dict.fromkeys(item.name or str(item.wire_type) for item in before or after))
        acts = (
            (f"called {names}", "answers in text, with no tool call")
            if before
            else ("answered in text", f"calls {names}")
        )
        message = f"Before, the model {acts[0]}. After, it {acts[1]}."
        if after and pair.after.parent and text_of(after) == text_of(tool_calls(pair.after.parent)):
            message += " That is the call just answered: its function_call_output may not reach the model."
        yield Hit(
            message, tuple(map(_answer, pair.turns)), "prose" if before else "call", "note" if pair.drifted else None
        )


@PAIR_RULES.rule("warning", "model", fix="Run both sides again, or use --baseline, to see whether it is only chance.")
def tool_calls_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model calls other tools, or another number of them. Their order is no change."""
    before, after = (Counter(item.name or str(item.wire_type) for item in tool_calls(turn)) for turn in pair.turns)
    if before and after and before != after and _comparable(pair):
        was, now = (
            listed(name if n == 1 else f"{name} {n} times" for name, n in sorted(c.items())) for c in (before, after)
        )
        message = f"Before, the model called {was}. After, it calls {now}."
        yield Hit(message, tuple(map(_answer, pair.turns)), severity="note" if pair.drifted else None)


def _only_wording(change: Change) -> bool:
    if type(change.before) is str and type(change.after) is str:
        return bool(change.before and change.after) and _NUMBER.findall(change.before) == _NUMBER.findall(change.after)
    return all(value is MISSING or value is None for value in (change.before, change.after))


def _enumerated(turn: Turn, name: str | None, change: Change) -> bool:
    """Whether both values are among a schema's fixed choices, and so are no free text."""
    tools = turn.call.request.tools if turn.call.request else ()
    schema = next((tool.parameters or "" for tool in tools if tool.name == name), "")
    return '"enum"' in schema and change.shown(0) in schema and change.shown(1) in schema


def _strays_from_prompt(turn: Turn, change: Change) -> bool:
    """Whether a name that the model copied from the prompt gave way to one that is nothing like it."""
    values = [value.lower() for value in (change.before, change.after) if _NAME.fullmatch(wire.text(value) or "")]
    if len(values) < 2:
        return False
    prompt = text_of(turn.new_items).lower()
    return values[0] in prompt and values[1] not in prompt and partial_ratio(*values) < _SAME_NAME


@PAIR_RULES.rule("warning", "model", fix="Run both sides again, or use --baseline, to see whether it is only chance.")
def tool_arguments_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model calls the same tool with other arguments, compared as JSON.

    Other keys, numbers, switches or fixed choices are a warning, and so is a name from the prompt that gave way to
    another. Free text in other words is only a note.
    """
    if not (calls := tool_calls(pair.before)) or not _comparable(pair):
        return
    before, after = (
        sorted(items, key=lambda item: (item.name or "", text_of([item]))) for items in (calls, tool_calls(pair.after))
    )
    if [item.name for item in before] != [item.name for item in after]:
        return
    for one, another in zip(before, after, strict=True):
        texts = [comparison.texts.mask(item.arguments or "{}") for item in (one, another)]
        parsed = [wire.parse(item.arguments or "{}") for item in (one, another)]
        found = [
            change
            for change in changes(*(texts if any(value is wire.NOT_JSON for value in parsed) else parsed))
            if comparison.texts.mask(change.shown(0)) != comparison.texts.mask(change.shown(1))
        ]
        telling = [
            change
            for change in found
            if not _only_wording(change)
            or _enumerated(pair.after, one.name, change)
            or (len(before) == 1 and _strays_from_prompt(pair.after, change))
        ]
        if found:
            paths = listed(change.path.lstrip(".") or "its input" for change in telling or found)
            evidence = (
                got(pair.before, one.path, one.arguments or ""),
                got(pair.after, another.path, another.arguments or ""),
            )
            message = f"The model calls {one.name} with {'other arguments' if telling else 'other wording'} in {paths}."
            yield Hit(message, evidence, one.name or "", None if telling and not pair.drifted else "note")


def _misfit(turn: Turn, wanted: wire.Object) -> str | None:
    text = turn.response.output_text
    if wire.parse(text) is wire.NOT_JSON:
        return "it is not JSON"
    return violation(wire.to_json(wanted["schema"]), text) if "schema" in wanted else None


@PAIR_RULES.rule(
    "error",
    "server",
    fix="Set strict: true, and check that the format reaches the model: `tapdiff probe`.",
    explains=("output-format-ignored",),
)
def structured_output_broken(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer fitted the requested JSON format before, and does not after.

    Where only the prompt asks for JSON, it is a warning when a JSON object has turned into plain prose.
    """
    setting = pair.after.call.request and pair.after.call.request.setting("output_format")
    wanted = wire.mapping(meaning(setting)) if setting else {}
    if not pair.both_answered or pair.after.response.finish != "stop":
        return
    if not setting or wanted.get("type") not in ("json_schema", "json_object"):
        was, now = (turn.response.output_text for turn in pair.turns)
        by_prompt_alone = pair.before.parent is None and not pair.before.call.value("output_format")
        if by_prompt_alone and now and "{" not in now and wire.mapping(wire.parse(was)):
            path = FIELDS["output_format"].paths(protocol(pair.after))[0]
            message = f"Before, the answer was a JSON object. After, it is prose, and no {path} asks for JSON."
            yield Hit(message, tuple(map(_answer, pair.turns)), "unasked", "warning", "model", f"Set {path}.")
    elif (why := _misfit(pair.after, wanted)) and not _misfit(pair.before, wanted):
        yield Hit(
            f"Before, the answer fitted the format. After, it does not fit {setting.path}: {why}.",
            tuple(map(_answer, pair.turns)),
        )


@PAIR_RULES.rule("warning", "server", fix="Check that search still runs, and that the gateway passes annotations on.")
def citations_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer cited sources before, and cites none after."""
    before, after = ([part for item in turn.output for part in item.parts if part.citations] for turn in pair.turns)
    if before and not after and pair.after.response.output_text and _comparable(pair):
        cited = [source for part in before for source in part.citations]
        evidence = (got(pair.before, before[0].path, listed(cited)), got(pair.after, output_path(pair.after)))
        yield Hit(
            f"Before, the answer had {counted(len(cited), 'citation')} in its annotations. After, it has none.",
            evidence,
        )


@PAIR_RULES.rule(
    "warning", "server", fix="Check whether a gateway waits for the whole answer and only then plays it as a stream."
)
def stream_steps_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Both answers are streams, but they take other steps.

    Events are compared as neutral steps: runs of text, reasoning, refusal and argument deltas, then the end. It is a
    warning when a long text that came piece by piece now comes at once, and a note when reasoning is no longer shown.
    """
    one, another = (turn.final.stream for turn in pair.turns)
    if one is None or another is None:
        return
    deltas = [Counter[str](), Counter[str]()]
    for counts, stream in zip(deltas, (one, another), strict=True):
        for passage in stream.texts:
            counts["reasoning" if passage.channel == "summary" else passage.channel] += passage.deltas
    if (
        deltas[0]["text"] >= _MANY_DELTAS
        and deltas[1]["text"] <= 1
        and len(pair.after.response.output_text) >= _LONG_TEXT
    ):
        message = f"Before, the text came in {deltas[0]['text']:,} deltas. After, it comes all at once."
        cause = "text"
    elif deltas[0]["reasoning"] and not deltas[1]["reasoning"]:
        message, cause = "Before, the stream showed the model's reasoning. After, it does not.", "reasoning"
    else:
        return
    if pair.both_answered:
        evidence = tuple(
            Evidence(turn.final, "event", "", outline(neutral_steps(stream)), public=True)
            for turn, stream in zip(pair.turns, (one, another), strict=True)
        )
        fix = None if cause == "text" else "On Responses, ask for it with reasoning.summary."
        yield Hit(message, evidence, cause, None if cause == "text" else "note", fix=fix)
