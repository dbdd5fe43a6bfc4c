"""How a probe is declared."""

from collections.abc import Callable
from dataclasses import dataclass

from tapdiff.probe.session import Session
from tapdiff.probe.verdict import Verdict
from tapdiff.tap.model import Protocol

type Trial = Callable[[Session], Verdict]


@dataclass(frozen=True, eq=False)
class Capability:
    name: str
    run: Trial
    subjects: dict[Protocol, str]  # what is on trial, in each protocol's words. A protocol without one is not probed
    requests: int  # the most that it sends on one protocol
    fix: str
    needs: tuple["Capability", ...]  # skipped unless these work
    optional: bool  # many models lack it, so only Chat can show that Responses should have had it
    covers: tuple[str, ...]  # rules of `check` that see the same fault with less to go on, as RULE or RULE:CAUSE


def capability(
    *,
    responses: str,
    chat: str | None = None,
    requests: int = 1,
    fix: str,
    needs: tuple[Capability, ...] = (),
    optional: bool = False,
    covers: tuple[str, ...] = (),
) -> Callable[[Trial], Capability]:
    """The function gives the probe its name."""
    subjects: dict[Protocol, str] = {"chat": chat, "responses": responses} if chat else {"responses": responses}
    return lambda run: Capability(run.__name__.replace("_", "-"), run, subjects, requests, fix, needs, optional, covers)
