"""The rules that turn the probes' verdicts into findings."""

from collections.abc import Iterator

from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.probe.capability import Capability
from tapdiff.probe.probe_run import ProbeRun
from tapdiff.probe.verdict import State, Verdict
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.protocols.fieldmap import TITLES
from tapdiff.tap.protocols.routes import address

PROBE_RULES = RuleSet[[ProbeRun]]()


@PROBE_RULES.rule("error", "app", fix="Use the base URL that was found.")
def wrong_base_url(probe_run: ProbeRun) -> Iterator[Hit]:
    """The API is not at the base URL that was given, but at another on the same origin.

    After a 404, a redirect or a web page, `probe` undoes the usual mistakes: a missing or doubled `/v1`, an endpoint
    left on the end, and Azure's paths.
    """
    if not probe_run.has_wrong_base_url:
        return
    lost = {protocol: route for protocol, route in probe_run.routes.items() if route.better_call}
    route = lost.get("responses") or lost["chat"]
    other = route.better_call
    assert other
    origin, _, query = address(other.url)
    url = f"{origin}{route.better_path}{'?' if query else ''}{query}"
    served = listed(TITLES[protocol] for protocol in lost if lost[protocol].better_path == route.better_path)
    found = f"works for {served}" if other.answered else f"has a route for {served}, which answered {other.status}"
    yield Hit(
        f"This base URL is wrong. {url} {found}.",
        (_url_and_status(route.call), _url_and_status(other)),
        fix=f"Use {url} as the base URL, and probe that.",
        calls=tuple(each.call for each in probe_run.routes.values() if each.verdict.state != "works"),
    )


@PROBE_RULES.rule("error", "server", fix="Turn on the server's Responses route, or keep this endpoint on Chat.")
def responses_not_served(probe_run: ProbeRun) -> Iterator[Hit]:
    """The plainest Responses request gets no usable answer, so nothing more can be tried.

    Where a rule of `check` can name the cause, such as a missing route or an unknown model, it is reported instead.
    """
    route = probe_run.routes["responses"]
    if route.verdict.state != "works" and not probe_run.has_wrong_base_url:
        chat = "works" if probe_run.routes["chat"].verdict.state == "works" else "fails too"
        message = f"A plain Responses request does not work here, and Chat {chat}. {route.verdict.proof}"
        yield Hit(message.strip(), route.verdict.evidence or (_url_and_status(route.call),))


@PROBE_RULES.rule("error", "server", fix="Keep the calls that need this on a protocol or a server that has it.")
def capability_rejected(probe_run: ProbeRun) -> Iterator[Hit]:
    """The server refuses a valid request, although it answers a plain one.

    This is an error on Responses. For what many models lack, such as tools or images, it is an error only if Chat
    takes the same request, and a note if Chat refuses it too. A refusal on Chat alone is a note.
    """
    return _hits(probe_run, "rejected", "rejects")


@PROBE_RULES.rule("error", "server", fix="Have the server honour this part of a request, or refuse it.")
def capability_ignored(probe_run: ProbeRun) -> Iterator[Hit]:
    """The server answers 200, but part of the request had no effect.

    A wrong answer alone never counts, as the model may just be weak. The input tokens must show that the model never
    saw what was sent, or the answer must be one that no model could give if the field had been honoured. It is only a
    warning where Chat is the sole control, or where both protocols lose tools or an attachment alike.
    """
    return _hits(probe_run, "silently ignored", "silently ignores")


@PROBE_RULES.rule("error", "server", fix="Have the server report what really happened.")
def capability_faulty(probe_run: ProbeRun) -> Iterator[Hit]:
    """The server acts on a request, but reports the result wrongly.

    Examples are an answer that was cut off and is called complete, token counts that do not follow the input, and a
    bad value that is refused with a 200 or a 500.
    """
    return _hits(probe_run, "faulty", "mishandles")


def _hits(probe_run: ProbeRun, state: State, verb: str) -> Iterator[Hit]:
    """One for each capability, even where both protocols fail it. It speaks of the worse, or of Responses."""
    for capability in probe_run.capabilities:
        outcomes = probe_run.outcomes[capability.name]
        verdicts = {protocol: outcome.verdict for protocol, outcome in reversed(outcomes.items())}
        graded = {p: _severity(capability, p, verdicts) for p, verdict in verdicts.items() if verdict.state == state}
        if not graded:
            continue
        protocol = min(graded, key=lambda each: SEVERITIES.index(graded[each]))
        beside = "".join(
            f" So does {TITLES[other]}." if other in graded else f" It works on {TITLES[other]}."
            for other, verdict in verdicts.items()
            if other != protocol and verdict.state in (state, "works")
        )
        yield Hit(
            f"{TITLES[protocol]} {verb} {capability.subjects[protocol]}.{beside} {verdicts[protocol].proof}",
            verdicts[protocol].evidence,
            cause=capability.name,
            severity=graded[protocol],
            fix=capability.fix,
            calls=tuple(verdicts[each].evidence[-1].call for each in reversed(graded)),
        )


def _severity(capability: Capability, protocol: Protocol, verdicts: dict[Protocol, Verdict]) -> Severity:
    verdict = verdicts[protocol]
    other = next((each for name, each in verdicts.items() if name != protocol), None)
    if verdict.severity:
        return verdict.severity
    if verdict.state == "rejected" and protocol == "chat":
        return "note"
    if not capability.optional:
        return "error"
    if other is None or other.state == verdict.state:
        return "note" if other and verdict.state == "rejected" else "warning"
    taken_by_chat = other.state == "works" or other.arrived
    return "warning" if verdict.state == "rejected" and not taken_by_chat else "error"


def _url_and_status(call: Call) -> Evidence:
    return Evidence(call, "url", "", f"{call.url} ({call.status or call.ending})", public=True)
