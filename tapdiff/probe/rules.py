"""The rules that turn the probes' results into findings."""

from collections.abc import Iterator
from typing import LiteralString

from tapdiff.analysis.findings.evidence import at_url
from tapdiff.analysis.findings.finding import SEVERITIES, Hit, Severity
from tapdiff.analysis.findings.formatting import listed, sentences
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.outcomes import url_name
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.probe.capabilities.base import Capability
from tapdiff.probe.probe_run import ProbeRun
from tapdiff.probe.session import ProbeSession, Support
from tapdiff.tap.protocols.routes import address

PROBE_RULES = RuleSet[[ProbeRun]]()


@PROBE_RULES.rule("error", "app", title="The base URL is wrong", fix="Use the base URL that was found.")
def wrong_base_url(run: ProbeRun) -> Iterator[Hit]:
    """The API is not at the base URL that was given, but at another path on the same host.

    After a 404, a redirect or a web page, `probe` tries to correct the usual mistakes: a missing or doubled `/v1`, an
    endpoint left at the end of the URL, and Azure's paths.
    """
    if not run.has_wrong_base_url:
        return
    moved = {session: route for session, route in run.routes.items() if route.better_call}
    route = moved.get(run.responses) or moved[run.chat]
    other = route.better_call
    assert other
    origin, _, query = address(other.url)
    url = Message("{}?{}" if query else "{}", url_name(f"{origin}{route.better_path}"), query)
    served = listed(session.title for session, each in moved.items() if each.better_path == route.better_path)
    found = "works for {}." if other.answered else "has a route for {}, which answered {}."
    yield Hit(
        Message("This base URL is wrong. {} " + found, url, served, other.status),
        (at_url(route.call), at_url(other)),
        fix=Message("Use {} as the base URL, and run probe again.", url),
        calls=tuple(each.call for each in run.routes.values() if not each.result.works),
    )


@PROBE_RULES.rule(
    "error",
    "server",
    title="The server does not serve Responses",
    fix="Turn on the server's Responses route, or keep this endpoint on Chat.",
)
def responses_not_served(run: ProbeRun) -> Iterator[Hit]:
    """The simplest Responses request gets no usable answer.

    If the same request works as a stream, the other probes use streams. Otherwise they are skipped.

    Where a rule of `check` can name the cause, such as a missing route or an unknown model, it is reported instead.
    """
    route = run.routes[run.responses]
    if not route.result.works and not run.has_wrong_base_url:
        chat = "works" if run.routes[run.chat].result.works else "fails too"
        message = Message("A plain Responses request does not work here, and Chat " + chat + ".")
        yield Hit(sentences(message, route.result.proof), route.result.evidence or (at_url(route.call),))


@PROBE_RULES.rule(
    "error",
    "server",
    title="The server rejects a feature",
    fix="Send the calls that need this feature to a protocol or a server that supports it.",
)
def capability_rejected(run: ProbeRun) -> Iterator[Hit]:
    """The server refuses a valid request, although it answers a plain one.

    On Responses this is an error. For features that many models lack, such as tools or images, it is an error only if
    Chat accepts the same request, and a note if Chat refuses it too. A refusal on Chat alone is a note.
    """
    return _hits(run, "rejected", "rejects")


@PROBE_RULES.rule(
    "error",
    "server",
    title="The server silently ignores a feature",
    fix="Have the server honour this part of a request, or refuse it.",
)
def capability_ignored(run: ProbeRun) -> Iterator[Hit]:
    """The server answers 200, but part of the request had no effect.

    A wrong answer alone is no proof, because the model may just be weak. It is reported if the input tokens show that
    the model never saw what was sent, or if no model could give that answer if the field had been applied. It is only a
    warning if the sole evidence is that the same request works on Chat, or if both protocols lose the same tools or
    attachment.
    """
    return _hits(run, "silently ignored", "silently ignores")


@PROBE_RULES.rule(
    "error",
    "server",
    title="The server mishandles a feature",
    fix="Have the server return the correct status, finish reason and token counts.",
)
def capability_faulty(run: ProbeRun) -> Iterator[Hit]:
    """The server fails on a request, or reports its result wrongly.

    Examples are a valid request that gets a 500, a truncated answer that is reported as complete, token counts that do
    not grow with the input, and a bad value that is refused with status 200 or 500.
    """
    return _hits(run, "faulty", "mishandles")


def _hits(run: ProbeRun, support: Support, verb: LiteralString) -> Iterator[Hit]:
    """Yield one hit for each capability. Where both protocols fail it, the hit describes the worse, or Responses."""
    for capability in run.capabilities:
        results = run.results_of(capability.name)
        failing = [session for session, result in results.items() if result.support == support]
        if not failing:
            continue
        severities = {session: _severity(run, capability, session) for session in reversed(failing)}
        worst = min(severities, key=lambda session: SEVERITIES.index(severities[session]))
        elsewhere = [
            Message("So does {}." if other in failing else "It works on {}.", other.title)
            for other, result in results.items()
            if other is not worst and result.support in (support, "works")
        ]
        summary = Message("{} " + verb + " {}.", worst.title, capability.subjects[worst.builder.protocol])
        yield Hit(
            sentences(summary, *elsewhere, results[worst].proof),
            results[worst].evidence,
            cause=capability.name,
            severity=severities[worst],
            fix=capability.fix,
            calls=tuple(results[session].evidence[-1].call for session in failing),
        )


def _severity(run: ProbeRun, capability: Capability, session: ProbeSession) -> Severity:
    results = run.results_of(capability.name)
    result = results.pop(session)
    other = next(iter(results.values()), None)
    is_rejected = result.support == "rejected"
    if result.severity:
        return result.severity
    if is_rejected and session is run.chat:
        return "note"
    if not capability.optional:
        return "error"
    if other is None or other.support == result.support:
        return "note" if other and is_rejected else "warning"
    return "warning" if is_rejected and not (other.works or other.arrived) else "error"
