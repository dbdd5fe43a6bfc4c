"""What a team can set. The fields are the keys of tapdiff.toml, and docs/configuration.md describes them."""

import re
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

type Share = Annotated[float, Meta(ge=0, le=1)]
type Amount = Annotated[float, Meta(ge=0)]

ACCEPTED_FILE = "tapdiff-accepted.toml"
_ALL_BUT_A_TWENTIETH = 0.95  # leaves room for the few calls that are open when a service stops


class _Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class Price(_Section, frozen=True, kw_only=True):
    """US dollars for a million tokens."""

    input: Amount
    output: Amount
    cached: Amount | None = None


class Thresholds(_Section, frozen=True, kw_only=True):
    """A rise is a share of the value before: 0.2 is 20%. A limit that is set gives an error when it is passed."""

    min_judged: Share = _ALL_BUT_A_TWENTIETH
    min_paired: Share = _ALL_BUT_A_TWENTIETH
    input_tokens: Amount | None = None
    output_tokens: Amount | None = None
    cost: Amount | None = None
    latency: Amount | None = None
    first_token: Amount | None = None


class AcceptedEntry(_Section, frozen=True, kw_only=True):
    """An entry of tapdiff-accepted.toml: one `Difference`, under one rule."""

    rule: str
    field: str
    diff: tuple[str, ...]
    follows: tuple[str, ...] = ()
    question: str = ""
    reason: Annotated[str, Meta(pattern=r"\S")]
    line: int = 0  # where it begins; set when the file is read

    @property
    def as_written(self) -> Self:
        return replace(self, line=0)


class Options(_Section, frozen=True, kw_only=True):
    fail_on: Literal["error", "warning", "note", "never"] = "error"
    ignore: tuple[str, ...] = ()
    ignore_fields: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()
    pair_by: str | None = None
    details: bool = False
    thresholds: Thresholds = Thresholds()
    prices: dict[str, Price] = {}
    accepted: tuple[AcceptedEntry, ...] = ()  # from a file of its own
    judge: tuple[str, ...] = ()  # a command with its arguments; never from a file, which must not run programs

    def __post_init__(self) -> None:
        for pattern in self.volatile:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"the volatile pattern {pattern!r} is not a regular expression: {error}") from None
        for number, pattern in enumerate(self.redact, 1):
            try:
                re.compile(pattern)
            except re.error as error:  # the pattern may be the secret itself, so it is not shown
                raise ValueError(f"redact pattern {number} is not a regular expression: {error}") from None
