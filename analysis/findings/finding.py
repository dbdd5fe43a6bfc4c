"""What a rule reports, and how the reports of one cause become one finding."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum
from typing import Literal

from tapdiff.analysis.findings.difference import Difference, digest
from tapdiff.analysis.findings.formatting import clipped
from tapdiff.analysis.findings.message import NOTHING, Message, declared
from tapdiff.tap.model import Call

type Severity = Literal["error", "warning", "note"]
# "server" is whatever answered: from one side, a gateway looks the same as the provider behind it.
type Party = Literal["app", "server", "gateway", "provider", "model", "network", "recording"]
type Place = Literal["url", "request", "response", "event", "header"]
# In a comparison, whether a fault came with the change, was already there, or went with it.
type Status = Literal["new", "existing", "fixed"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
ABSENT = Message("(absent)")
VALUE_LENGTH = 160  # two lines of a terminal
_ID_LENGTH = 10  # hex digits: short enough to type, and unique among thousands of findings


@dataclass(frozen=True, slots=True)
class Evidence:
    """A location in a request or response, and the value there."""

    call: Call
    place: Place
    path: str = ""  # a JSON path in that body or event, or a header's name
    value: str = ABSENT
    event: int | None = None  # the position in the stream, where `place` is "event"
    is_event: bool = False  # `path` names a whole event that is missing, and not a field of one

    @property
    def shown(self) -> str:
        """The value, cut to the length that a report shows."""
        return clipped(self.value, VALUE_LENGTH)

    @property
    def where(self) -> str:
        if self.place == "event":
            return " ".join(filter(None, ["stream" if self.event is None else f"event {self.event}", self.path]))
        return f"{self.place} {self.path}" if self.path and self.place != "request" else self.path or self.place


@dataclass(frozen=True, slots=True, eq=False)
class Omitted:
    """What is known of the hits that a large run does not keep."""

    hits: int
    calls: "array[int]"  # each `Call.key`
    tests: frozenset[str]
    call_sites: frozenset[str]


@dataclass(frozen=True, slots=True)
class Hit:
    """One occurrence of a fault. A prompt, an answer or a server's sentence belongs in its evidence."""

    message: Message
    evidence: tuple[Evidence, ...]
    cause: str = ""  # hits of one rule with the same cause are one finding, which takes the first one's words
    severity: Severity | None = None  # these three only where they are not the rule's own
    party: Party | None = None
    fix: Message | None = None
    calls: tuple[Call, ...] = ()  # the calls at fault, where that is not just the last evidence's
    size: float = 0  # of a difference in tokens, which a baseline excuses only if its own is as large
    root_cause: bool = True  # False where the rule is one, but this hit is not why the call went wrong
    differences: tuple[Difference, ...] = ()  # in a comparison, all that it is about; see compare/acceptance.py
    accepted: str = ""  # the team's reason, if it has accepted all of them
    omitted: Omitted | None = None  # further hits of its kind, which it stands for

    @property
    def count(self) -> int:
        return 1 + self.omitted.hits if self.omitted else 1

    @property
    def call_keys(self) -> Sequence[int]:
        """The `Call.key` of each call at fault, the omitted ones too."""
        return [*(call.key for call in self.subjects), *(self.omitted.calls if self.omitted else ())]

    @property
    def subjects(self) -> tuple[Call, ...]:
        return self.calls or tuple(evidence.call for evidence in self.evidence[-1:])


class Stage(Enum):
    """The part of a call that a rule is about, in the order in which a fault spreads."""

    TRANSPORT = "transport"  # the connection, and whether the host lets the call in
    ROUTE = "route"  # the URL, and whether the host serves it
    REQUEST = "request"  # whether the server accepts the request
    CONTEXT = "context"  # what the model is given: system prompt, history, attachments and tools
    STREAM = "stream"  # framing and events
    CONTENT = "content"  # the answer
    USAGE = "usage"  # token counts


@dataclass(frozen=True)
class Rule:
    """A kind of fault. suppression.py says what `root_cause`, `symptom_of` and `explains` do."""

    name: str
    severity: Severity
    party: Party
    _: KW_ONLY
    explanation: str  # its first paragraph is the summary
    title: str  # what happened, in a few plain words
    fix: str
    fixes: Mapping[str, str] = field(default_factory=dict, compare=False)  # in place of `fix`, by protocol
    module: str = ""  # that declares it; set by the rule set
    family: str = ""  # its heading in the documentation; by default, the name of that module
    stage: Stage | None = None  # None for a rule about a whole capture or run
    protocols: tuple[str, ...] = ()  # empty for all
    root_cause: bool = False  # a hit means that the call went wrong at this stage
    symptom_of: tuple[Stage, ...] = ()  # a root cause at one of these stages would produce this fault too
    explains: tuple[str | Stage, ...] = ()  # single rules, or whole stages, whose hits only follow from this one

    def applies_to(self, protocol: str | None) -> bool:
        return not self.protocols or protocol in self.protocols

    def severity_of(self, hit: Hit) -> Severity:
        return hit.severity or self.severity

    def party_of(self, hit: Hit) -> Party:
        return hit.party or self.party

    @property
    def hint(self) -> Message:
        return declared(self.fix)

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n\n")[0].replace("\n", " ")


type Hits = list[tuple[Rule, Hit]]


def rank(rule: Rule, hit: Hit) -> int:
    """Return 0 for an error, 1 for a warning and 2 for a note."""
    return SEVERITIES.index(rule.severity_of(hit))


@dataclass(eq=False)
class Finding:
    rule: str
    severity: Severity
    party: Party
    message: Message
    hint: Message
    cause: str
    hits: list[Hit]
    status: Status | None = None
    ignored_by: Message = NOTHING  # what hides it other than its rule's name, such as "ignore-fields covers seed"
    title: str = ""  # the rule's
    id: str = ""  # the same for the same difference or fault in any run
    accepted: str = ""  # the team's reason, if it has accepted this difference
    is_acceptable: bool = False  # `tapdiff accept` takes it

    @property
    def calls(self) -> list[Call]:
        """In a large run, only the first. `Result.calls_of` names them all."""
        return list(dict.fromkeys(call for hit in self.hits for call in hit.subjects))

    @property
    def call_keys(self) -> list[int]:
        return sorted({key for hit in self.hits for key in hit.call_keys})

    @property
    def call_count(self) -> int:
        return len(self.call_keys if self._omitted else self.calls)

    @property
    def hit_count(self) -> int:
        return sum(hit.count for hit in self.hits)

    @property
    def _omitted(self) -> list[Omitted]:
        return [hit.omitted for hit in self.hits if hit.omitted]

    @property
    def tests(self) -> list[str]:
        return sorted({call.test for call in self.calls if call.test}.union(*(one.tests for one in self._omitted)))

    @property
    def call_sites(self) -> list[str]:
        kept = {call.call_site for call in self.calls if call.call_site}
        return sorted(kept.union(*(one.call_sites for one in self._omitted)))

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        """That of the first hit, which the message describes."""
        return self.hits[0].evidence

    @property
    def differences(self) -> list[Difference]:
        """Each distinct one, as the first call that has it shows it."""
        distinct: dict[tuple[str, tuple[str, ...]], Difference] = {}
        for hit in self.hits:
            for difference in hit.differences:
                distinct.setdefault((difference.field, difference.diff), difference)
        return list(distinct.values())

    def at_least(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)


def finding_id(rule: str, *identity: object) -> str:
    return digest(rule, *identity)[:_ID_LENGTH]


def gather(hits: Iterable[tuple[Rule, Hit]]) -> list[Finding]:
    """Return one finding for each rule, cause and severity."""
    findings: dict[tuple[str, str, Severity], Finding] = {}
    for rule, hit in hits:
        severity = rule.severity_of(hit)
        key = (rule.name, hit.cause, severity)
        if key not in findings:
            party, fix = rule.party_of(hit), hit.fix or rule.hint
            findings[key] = Finding(
                rule.name, severity, party, hit.message, fix, hit.cause, [], title=rule.title, id=finding_id(*key)
            )
        findings[key].hits.append(hit)
    return list(findings.values())


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    statuses = {None: 0, "new": 0, "existing": 1, "fixed": 2}
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), statuses[f.status], -f.hit_count, f.rule))


def as_ignored(hits: Iterable[tuple[Rule, Hit]], ignored_by: Message) -> list[Finding]:
    return [replace(finding, ignored_by=ignored_by) for finding in gather(hits)]
