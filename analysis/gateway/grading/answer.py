"""The fate of the model's answer on its way back."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.gateway.grading.content import describe, trace_content
from tapdiff.analysis.gateway.grading.id_mapping import TURNED_BACK, Swaps, trace_item_ids, trace_seals
from tapdiff.analysis.gateway.grading.models import same_model
from tapdiff.analysis.gateway.grading.order import trace_order
from tapdiff.analysis.gateway.grading.pieces import Link, Piece, cut, line_up
from tapdiff.analysis.gateway.grading.trace import Location, Route, Trace, intact, spot
from tapdiff.analysis.gateway.proxied_call import broke, hung_up
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.protocols.fieldmap import BY_PATH, GROUPS

_THINKING = re.compile(r"<think>(.*?)</think>(.*)", re.DOTALL)
_BARE_TAGS = re.compile(r"<think>\s*</think>")
_FINISH_PATHS: dict[Protocol, str] = {"chat": "choices[0].finish_reason", "responses": "status"}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_LOGPROBS_PATHS: dict[Protocol, str] = {"chat": "choices[].logprobs", "responses": "output[].content[].logprobs"}
_NORMAL = ("stop", "tool_calls")
_CALLING = ("tool_calls", "function_call")
# What the model's answer is read from, or what only repeats the request.
_JUDGED_KEYS = {
    *("id", "object", "created", "created_at", "completed_at", "model", "choices", "output", "output_text", "usage"),
    *("status", "error", "incomplete_details", "instructions", "tools", "frequency_penalty", "presence_penalty"),
    "obfuscation",  # padding on a chunk
    *BY_PATH["responses"],
    *GROUPS,
}
_STREAMED = {"reasoning": ("reasoning", "summary"), "call": ("arguments",)}
_SOURCES = ("citations", "search_results")


def trace_answer(route: Route, names: Mapping[str, str], swaps: Swaps, *, ran_tools: bool) -> Iterator[Trace]:
    said, told = route.source.response, route.target.response
    sources, targets = cut(said.items), cut(told.items)
    if any(piece.kind == "reasoning" for piece in targets):
        sources = [part for piece in sources for part in _without_think_tags(piece)]
    links = list(line_up(sources, targets, names, back=True))
    # Reasoning that was put into the text is reported as that, without the tags around it.
    links = [link for link in links if link.source or not (link.target and _BARE_TAGS.fullmatch(link.target.content))]
    if ran_tools:  # the earlier rounds' calls and results may be shown too
        links = [link for link in links if link.relation != "new"]
    yield from trace_content("answer", route, links, names)
    yield from trace_order("answer", route, sources, targets, links)
    yield from _call_ids(links, swaps)
    yield from trace_seals("answer", links, swaps)
    yield from trace_item_ids("answer", links, swaps)
    if not broke(route.source) and not hung_up(route.source):
        yield from _finish(route)
    yield from _model(route)
    yield from _deltas(route)
    yield from _logprobs(route)
    yield from _service_tier(route)
    kept = told.keys.split()
    for key in said.keys.split():
        if key in kept and key not in _JUDGED_KEYS:
            yield intact("answer", key, key)
        elif key not in _JUDGED_KEYS:
            lost = Trace("answer", key, "dropped", Location(key, "(present)"), Location(key), None, key, public=True)
            yield lost._replace(severity="warning") if key in _SOURCES else lost


def _without_think_tags(piece: Piece) -> list[Piece]:
    """Open models write their reasoning into the text, and a gateway may move it to its proper place."""
    if piece.kind != "text" or not (found := _THINKING.match(piece.content)):
        return [piece]
    parts = piece._replace(kind="reasoning", content=found[1].strip()), piece._replace(content=found[2].strip())
    return [part for part in parts if part.content]


def _call_ids(links: list[Link], swaps: Swaps) -> Iterator[Trace]:
    """A new id is survivable if the gateway turns it back, which the next request shows."""
    calls = [
        (source, target) for _, source, target in links if source and target and source.kind == target.kind == "call"
    ]
    mine, theirs = (Counter(pair[side].item.call_id for pair in calls) for side in (0, 1))
    for source, target in calls:
        before, after = source.item.call_id, target.item.call_id
        if not before or before == after or target.path.endswith(".function_call"):  # Chat's old form has no id
            continue
        spots = (
            Location(_id_path(source), before),
            Location(_id_path(target), after) if after else Location(_id_path(target)),
        )
        subject = f"the call id of {describe(source)}"
        trace = Trace(
            "answer", "tool call id", "changed" if after else "dropped", *spots, "warning", subject, public=True
        )
        if not after or theirs[after] > mine[before]:
            yield trace._replace(severity="error", remark="the client cannot say which call a result answers")
        elif "call id" in swaps.turned_back:
            yield Trace("answer", trace.field, "translated", remark=TURNED_BACK)
        elif after == source.item.id:
            yield trace._replace(remark="that is the item's id, not its call_id")
        else:
            yield trace


def _deltas(route: Route) -> Iterator[Trace]:
    """What the upstream streamed and the client got only at the end. For text, `check` sees that from one side."""
    if not (route.source.stream and route.target.stream):
        return
    for kind, channels in _STREAMED.items():
        said, told = (
            [passage for passage in stream.texts if passage.deltas and passage.channel in channels]
            for stream in (route.source.stream, route.target.stream)
        )
        arrived = any(piece.kind == kind and piece.content for piece in cut(route.target.response.items))
        if said and arrived and not told:
            name, source = f"{channels[0]} deltas", Location(said[0].path, counted(said[0].deltas, "delta"))
            remark = "the client gets them only in the finished item"
            yield Trace("answer", name, "dropped", source, None, "warning", f"the {name}", remark, public=True)


def _logprobs(route: Route) -> Iterator[Trace]:
    source, target = _LOGPROBS_PATHS[route.source_protocol], _LOGPROBS_PATHS[route.target_protocol]
    if route.source.response.has_logprobs and route.target.response.has_logprobs:
        yield intact("answer", source, target)
    elif route.source.response.has_logprobs and route.target.value("logprobs") is True:
        yield Trace(
            "answer", source, "dropped", Location(source, "(present)"), Location(target), "error", name="logprobs"
        )


def _service_tier(route: Route) -> Iterator[Trace]:
    """The tier that served a call sets its price, and need not be the one that was asked for."""
    name, answers = "service_tier", (route.source.response, route.target.response)
    said, told = (answer.echo and answer.echo.value(name) for answer in answers)
    had, has = (name in answer.keys.split() for answer in answers)
    if said and told and said != told:
        severity: Severity = "note" if (said, told) == ("default", "auto") else "warning"
        yield Trace("answer", name, "changed", spot(name, said), spot(name, told), severity, public=True)
    elif had and not has and not route.translates and route.target.value(name) not in (None, "auto", "default"):
        yield Trace("answer", name, "dropped", Location(name, "(present)"), Location(name), "warning")


def _id_path(piece: Piece) -> str:
    return f"{piece.item.path}.{'id' if piece.item.wire_type in ('function', 'custom') else 'call_id'}"


def _finish(route: Route) -> Iterator[Trace]:
    said, told = route.source.response, route.target.response
    if said.finish in (None, "pending"):
        return
    source, target = finish_spot(route.source), finish_spot(route.target)
    trace = Trace("finish", _FINISH_PATHS[route.source_protocol], "changed", source, target, "error", public=True)
    makes_calls = any(item.kind == "tool_call" for item in told.items)
    if told.finish is None:
        yield trace._replace(fate="dropped")
    elif said.finish in _NORMAL and told.finish in _NORMAL:
        mislabelled = route.target_protocol == "chat" and makes_calls != (told.wire_finish in _CALLING)
        forced = isinstance(route.target.value("tool_choice"), dict)  # OpenAI itself then says `stop`
        if mislabelled and told.finish == said.finish and told.wire_finish != said.wire_finish and not forced:
            yield trace._replace(remark="a client runs the tool calls if, and only if, finish_reason is tool_calls")
        else:
            yield intact("finish", trace.field, _FINISH_PATHS[route.target_protocol])
    elif said.finish == told.finish or (said.finish == "incomplete" and told.finish == "length" and route.translates):
        yield intact("finish", trace.field, _FINISH_PATHS[route.target_protocol])
    elif told.finish in _NORMAL:
        due: str | None = said.finish if route.target_protocol == "chat" else "incomplete"
        if route.target_protocol == "responses" and (reason := _INCOMPLETE_REASONS.get(said.finish or "")):
            due = f"incomplete, with incomplete_details.reason {reason}"
        yield trace._replace(remark=f"it should be {due}: the client takes an unfinished answer for a whole one")
    elif told.finish == "incomplete":
        yield trace._replace(severity="warning", remark="its incomplete_details.reason does not say so")
    else:
        yield trace


def finish_spot(call: Call) -> Location:
    answer = call.response
    path = _FINISH_PATHS["chat" if answer.shape == "chat" else "responses"]
    reason = _INCOMPLETE_REASONS.get(answer.finish or "") if answer.shape == "responses" else None
    if answer.wire_finish is None:
        return Location(path)
    return Location(path, f"{answer.wire_finish} ({reason})" if reason else answer.wire_finish)


def _model(route: Route) -> Iterator[Trace]:
    """Giving the client its own alias back is usual. Whether that hides another model shows in the request."""
    said, told = route.source.response.model, route.target.response.model
    if said and told:
        trace = Trace(
            "answer", "model", "changed", Location("model", said), Location("model", told), name="model", public=True
        )
        if said == told:
            yield intact("answer", "model", "model")
        elif same_model(said, told) or told in (route.target.value("model"), route.source.value("model")):
            yield trace._replace(fate="translated")
        else:
            yield trace._replace(severity="note")
