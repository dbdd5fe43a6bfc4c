"""A stream as steps that mean the same on both protocols."""

from itertools import groupby
from typing import NamedTuple

from tapdiff.tap.model import Step, Stream
from tapdiff.tap.protocols.responses.events import EVENTS

_CHANNELS = {
    "text": "text",
    "refusal": "refusal",
    "reasoning": "reasoning",
    "summary": "reasoning",
    "arguments": "arguments",
}
_CHAT = {
    "delta.content": "text",
    "delta.refusal": "refusal",
    "delta.reasoning": "reasoning",
    "delta.reasoning_content": "reasoning",
    "delta.tool_calls": "arguments",
    "delta.function_call": "arguments",
    "finish_reason": "end",
    "error": "error",
}


class NeutralStep(NamedTuple):
    name: str
    events: int
    position: int


def neutral_steps(stream: Stream) -> list[NeutralStep]:
    """Only what both protocols have: runs of deltas by what they carry, an error, and the end."""
    named = [(name, step) for step in stream.steps if (name := _name(step))]
    runs = ((name, [step for _, step in run]) for name, run in groupby(named, key=lambda entry: entry[0]))
    return [NeutralStep(name, sum(step.count for step in steps), steps[0].position) for name, steps in runs]


def outline(steps: list[NeutralStep]) -> str:
    return " > ".join(step.name if step.name in ("end", "error") else f"{step.name} x{step.events}" for step in steps)


def _name(step: Step) -> str | None:
    if (kind := EVENTS.get(step.type)) is None:
        return _CHAT.get(step.type)
    return "end" if kind.role == "end" else _CHANNELS[kind.channel] if kind.role == "delta" and kind.channel else None
