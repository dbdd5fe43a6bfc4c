"""The report of a finished run: the probes' findings, those of `check`, and the matrix of capability by protocol."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check import evaluate_call
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, Stage, gather
from tapdiff.analysis.findings.formatting import counted, joined, listed
from tapdiff.analysis.findings.message import NOTHING, Message, Name
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.outcomes import url_name
from tapdiff.analysis.findings.result import Cell, Result, Side, Table
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.analysis.metrics.measures import measure
from tapdiff.probe import ROUTES
from tapdiff.probe.capabilities.reporting import usage
from tapdiff.probe.probe_run import ProbeRun
from tapdiff.probe.rules import PROBE_RULES
from tapdiff.probe.session import ProbeResult, ProbeSession, Support, was_still_writing
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import failed
from tapdiff.tap.store.capture import StoredCapture

_ALSO_FROM_WEAK_MODELS = ("tool-call-left-in-text", "control-tokens-in-text")
_CELLS: dict[Support, Cell] = {
    "works": Cell(Message("works"), "good"),
    "rejected": Cell(Message("rejected"), "warning"),
    "silently ignored": Cell(Message("silently ignored"), "bad"),
    "faulty": Cell(Message("faulty"), "bad"),
    "inconclusive": Cell(Message("inconclusive")),
    "skipped": Cell(Message("skipped"), "muted"),
}


def build_report(run: ProbeRun, capture: StoredCapture, base_url: str, options: Options) -> Result:
    traffic = Traffic(capture.calls)
    excused = run.chat.excused | run.responses.excused
    check_hits = list(_check_hits(run, excused))
    route_call = run.routes[run.responses].call
    errors = [rule.name for rule, hit in check_hits if rule.severity_of(hit) == "error" and route_call in hit.subjects]
    covered = {"responses-not-served": f"{errors[0]} names the cause"} if errors else {}
    table = _matrix(run, check_hits)
    return Result(
        "probe",
        (Side("", capture, traffic),),
        options,
        Message(
            "Probed {} at {} with {}.",
            Name(run.responses.model),
            url_name(base_url),
            counted(len(capture.calls), "request"),
        ),
        gather(suppress(PROBE_RULES.evaluate(run), covered=covered) + check_hits),
        measure([[call for call in traffic.billed() if call.answered or call not in excused]], options.prices),
        tables=[table],
        not_checked=list(_not_checked(run, table)),
    )


def _check_hits(run: ProbeRun, excused: set[Call]) -> Iterator[tuple[Rule, Hit]]:
    """Yield what the rules of `check` find, less what the probes provoked or have judged with more evidence."""
    sessions = {call: session for session in run.sessions for call in session.calls if call not in excused}
    if run.has_wrong_base_url:
        for route in run.routes.values():
            if not route.result.works:
                sessions.pop(route.call, None)
    # Failures go last, or the next probe's request would pass for a retry or a fall-back that made up for them.
    traffic = Traffic(sorted(sessions, key=lambda call: (failed(call), call.number)))
    for call in sorted(sessions, key=lambda call: call.number):
        for rule, hit in suppress(evaluate_call(call, traffic), [], covered=_covered(run, sessions[call], call)):
            # The app is the probe itself, which cuts answers off on purpose.
            if not (call.answered and rule.party_of(hit) == "app"):
                yield rule, _regraded(run, call, rule, hit)


def _covered(run: ProbeRun, session: ProbeSession, call: Call) -> dict[str, str]:
    """Return the rules that do not apply to this call, each with the reason.

    A probe covers its rules on its own calls, and on all calls of a protocol where it found a fault.
    """
    covered: dict[str, str] = {}
    for capability in run.capabilities:
        result = session.results.get(capability.name)
        is_own_call = result and call in result.calls and call not in session.results[ROUTES].calls
        if is_own_call or (result and result.support in ("silently ignored", "faulty")):
            covered |= dict.fromkeys(capability.covers, f"the probe {capability.name} tests the same")
    if was_still_writing(call):
        covered["stream-never-finished"] = "the probe's own timeout ended the stream"
    if session.is_served and session.briefing_tokens is None and session.repeats_code_word:
        covered["input-not-counted"] = "the input tokens did not rise for text that the model did read"
    return covered


def _regraded(run: ProbeRun, call: Call, rule: Rule, hit: Hit) -> Hit:
    chat, responses = run.routes[run.chat], run.routes[run.responses]
    severity = rule.severity_of(hit)
    if call is chat.call and chat.result.support == "rejected" and responses.result.works:
        return replace(hit, severity="note")  # some models are offered on Responses alone
    if call in (chat.call, responses.call) and not call.answered and severity == "warning":
        return replace(hit, severity="error")
    if (rule.party_of(hit) == "model" or rule.name in _ALSO_FROM_WEAK_MODELS) and severity != "note":
        return replace(hit, severity="warning" if _passed_on_chat(run, call) else "note")
    return hit


def _passed_on_chat(run: ProbeRun, call: Call) -> bool:
    """Return whether the model did on Chat what this call asked of it on Responses."""
    passed = [name for name, result in run.chat.results.items() if result.works and name != ROUTES]
    return any(call in run.responses.results[name].calls for name in passed)


def _matrix(run: ProbeRun, check_hits: Hits) -> Table:
    broken = {session: _broken_rules(session, check_hits) for session in run.sessions}
    rows = []
    for name in run.responses.results:
        cells, details = dict.fromkeys(run.sessions, Cell(Message("n/a"), "muted")), {}
        for session, result in run.results_of(name).items():
            cells[session] = _cell(result, broken[session][name])
            rules = dict.fromkeys(Name(rule.name) for rule, _ in broken[session][name])
            details[session.title] = joined(", ", [result.detail, *rules])
        rows.append((Cell(Name(name)), *cells.values(), Cell(_why(details), "muted")))
    undeleted = counted(len(run.undeleted), "response")
    note = Message("The server did not delete {} that it may have stored.", undeleted) if run.undeleted else NOTHING
    columns = (Message("capability"), *(session.title for session in run.sessions), Message("why"))
    return Table("capabilities", Message("Capabilities"), columns, rows, note, _in_place_of_matrix(run))


def _broken_rules(session: ProbeSession, check_hits: Hits) -> dict[str, Hits]:
    """Return the errors and warnings on each probe's calls. A rule counts only for the first probe that breaks it."""
    broken: dict[str, Hits] = defaultdict(list)
    placed = set()
    for name, result in session.results.items():
        for rule, hit in check_hits:
            if rule.severity_of(hit) != "note" and rule.name not in placed and set(hit.subjects) & set(result.calls):
                placed.add(rule.name)
                is_about_usage = rule.stage is Stage.USAGE and usage.name in session.results
                broken[usage.name if is_about_usage else name].append((rule, hit))
    return broken


def _cell(result: ProbeResult, broken: Hits) -> Cell:
    errors = [hit for rule, hit in broken if rule.severity_of(hit) == "error"]
    if result.support in ("works", "inconclusive") and any(call.answered for hit in errors for call in hit.subjects):
        return replace(_CELLS["faulty"], calls=result.calls)
    if result.works and broken:
        return Cell(Message("works, with a warning"), "warning", result.calls)
    return replace(_CELLS[result.support], calls=result.calls)


def _why(details: dict[Message, Message]) -> Message:
    if len(distinct := set(details.values())) == 1:
        return distinct.pop()
    return joined(". ", (Message("{}: {}", title, detail) for title, detail in details.items() if detail))


def _in_place_of_matrix(run: ProbeRun) -> Message:
    """Return one line for a matrix in which every probe was skipped."""
    if any(session.is_served for session in run.sessions):
        return NOTHING
    failures = [Message("{}: {}", session.title, session.results[ROUTES].detail) for session in run.sessions]
    return Message("skipped, as neither route works ({}).", joined(", ", failures))


def _not_checked(run: ProbeRun, table: Table) -> Iterator[Message]:
    """Yield the probes that proved nothing about Responses."""
    if not run.responses.is_served:
        yield Message("Any feature of Responses, because its route does not work.")
        return
    if run.responses.always_streams:
        yield Message("On Responses, calls without a stream: they fail, so every probe used a stream.")
    for support in ("inconclusive", "skipped"):
        why = "an earlier step did not work." if support == "skipped" else "the result was inconclusive."
        if names := [name.text for name, _, responses, _ in table.rows if responses.text == support]:
            yield Message("On Responses, {}: " + why, listed(names, most=len(names)))
