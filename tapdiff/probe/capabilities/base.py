"""How a probe is declared, and how it tells what the server lost from what the model failed to use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import LiteralString

from tapdiff.analysis.findings.evidence import of_answer_text, of_setting, of_usage
from tapdiff.analysis.findings.finding import Evidence
from tapdiff.analysis.findings.message import Message
from tapdiff.probe import PROBE_NAMES
from tapdiff.probe.prompts import CodeWord
from tapdiff.probe.request_builders import ChatBuilder, ResponsesBuilder
from tapdiff.probe.session import ProbeResponse, ProbeResult, ProbeSession, inconclusive
from tapdiff.tap.model import Call, Protocol

type ProbeFunction = Callable[[ProbeSession], ProbeResult]

OUT_OF_TOKENS = inconclusive("the answer needs a higher --max-tokens")
_FRAMING_TOKENS = 8  # what a second content part or an empty placeholder may cost


@dataclass(frozen=True, eq=False)
class Capability:
    name: str
    run: ProbeFunction
    subjects: dict[Protocol, Message]  # what is tested, in each protocol's terms. One without it is not probed
    requests: int  # the most that it sends on one protocol
    fix: Message
    needs: tuple["Capability", ...]  # it is skipped unless these work
    optional: bool  # many models lack it, so only Chat can show that Responses should have had it
    covers: tuple[str, ...]  # rules of `check` that see the same fault with less evidence, as RULE or RULE:CAUSE


DECLARED: dict[str, Capability] = {}


def capability(
    subject: LiteralString,
    *,
    chat: LiteralString | None = None,
    responses_only: bool = False,
    requests: int = 1,
    fix: LiteralString,
    needs: tuple[Capability, ...] = (),
    optional: bool = False,
    covers: tuple[str, ...] = (),
) -> Callable[[ProbeFunction], Capability]:
    """Declare a probe, which takes the function's name. `chat` is Chat's term for the subject, where that differs."""
    subjects = {} if responses_only else {ChatBuilder.protocol: Message(chat or subject)}
    subjects[ResponsesBuilder.protocol] = Message(subject)

    def declare(run: ProbeFunction) -> Capability:
        name = run.__name__.replace("_", "-")
        assert name in PROBE_NAMES, f"add {name} to PROBE_NAMES, which gives it its place in the order"
        DECLARED[name] = Capability(name, run, subjects, requests, Message(fix), needs, optional, covers)
        return DECLARED[name]

    return declare


def sent(call: Call, name: str) -> Evidence:
    """Return a setting of the request, by its neutral name."""
    setting = call.request.setting(name) if call.request else None
    assert setting, f"the probe itself sent {name}"
    return of_setting(call, setting)


def input_counts(*responses: ProbeResponse) -> tuple[Evidence, ...]:
    return tuple(of_usage(response.call, "input") for response in responses)


def arrived(session: ProbeSession, response: ProbeResponse, baseline: ProbeResponse, slack: int) -> bool | None:
    """Return whether the input tokens show that what was sent beyond `baseline` reached the model."""
    added, control = response.tokens_beyond(baseline), session.on_chat
    is_never_counted = control is not None and control.works and control.arrived is False
    if added is None or session.briefing_tokens is None or is_never_counted:
        return None
    return abs(added) > slack


def missed(
    session: ProbeSession,
    response: ProbeResponse,
    baseline: ProbeResponse,
    how: LiteralString,
    slack: int = _FRAMING_TOKENS,
) -> ProbeResult:
    """Return the result where the model did not do as asked. `how` is a predicate, such as "called no tool"."""
    reached = arrived(session, response, baseline, slack)
    if reached is False:
        proof = Message(
            "The model " + how + ", and it never saw what was sent: the input was {} tokens with it, and {} without.",
            response.input_tokens,
            baseline.input_tokens,
        )
        evidence = (*input_counts(baseline, response), of_answer_text(response.call))
        return ProbeResult("silently ignored", Message("input tokens did not rise"), proof, evidence, arrived=False)
    if response.hit_limit and not response.text:
        return replace(OUT_OF_TOKENS, arrived=reached)
    return inconclusive(("it reached the model, which " if reached else "the model ") + how, arrived=reached)


def recall(
    session: ProbeSession,
    word: CodeWord,
    ask: Callable[[], ProbeResponse],
    baseline: ProbeResponse | None = None,
    slack: int = _FRAMING_TOKENS,
) -> ProbeResult:
    """Test whether the model gets a code word from where `ask` puts it. It may ask twice."""
    baseline = baseline or session.bare
    first = ask()
    if word.is_in(first.text):
        return ProbeResult("works", arrived=arrived(session, first, baseline, slack))
    if word.is_partly_in(first.text):
        return inconclusive("the model gave half of the code word", arrived=True)
    result = missed(session, first, baseline, "did not give the code word", slack)
    if result.arrived is not None or not (session.works_on_chat and session.repeats_code_word and _is_none(first)):
        return result
    second = ask()
    if word.is_in(second.text):
        return ProbeResult("works")
    if not _is_none(second):
        return result
    proof = Message(
        "The request held a code word. The model repeated it on Chat, but here it twice answered that it had none. "
        "The token counts cannot confirm the loss."
    )
    evidence = (of_answer_text(first.call), of_answer_text(second.call))
    return ProbeResult("silently ignored", Message("works on Chat"), proof, evidence, "warning")


def _is_none(response: ProbeResponse) -> bool:
    return response.text.strip(" \n.*\"'`").upper() == "NONE"
