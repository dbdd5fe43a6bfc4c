"""A change, with what it means when a gateway made it."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason, Same
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.findings.message import NOTHING, Message, as_path
from tapdiff.analysis.findings.terms import title_of
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.base import Adapter


class Aspect(Enum):
    """The diff's topics, as the gateway's rules divide them."""

    FIELD = auto()
    MODEL = auto()
    TOOL = auto()
    INPUT = auto()
    HISTORY = auto()  # the link to a stored conversation
    OUTPUT = auto()
    FINISH = auto()
    USAGE = auto()

    @property
    def in_response(self) -> bool:
        return self in (Aspect.OUTPUT, Aspect.FINISH, Aspect.USAGE)


class Treatment(Enum):
    """The columns of the table of fields."""

    KEPT = "Kept"
    TRANSLATED = "Translated"
    CHANGED = "Changed"
    ADDED = "Added"
    DROPPED = "Dropped"
    ECHOED = "Echoed"  # dropped, but repeated in the response as if it had been applied

    @property
    def is_faithful(self) -> bool:
        return self in (Treatment.KEPT, Treatment.TRANSLATED)


_TREATMENTS = {
    ChangeKind.ADDED: Treatment.ADDED,
    ChangeKind.REMOVED: Treatment.DROPPED,
    ChangeKind.CHANGED: Treatment.CHANGED,
}


class Protocols(NamedTuple):
    source: Adapter
    target: Adapter

    @property
    def differ(self) -> bool:
        return self.source is not self.target

    @property
    def target_title(self) -> Message:
        return title_of(self.target)


class Direction(NamedTuple):
    """From the client's request to the upstream's, or from the upstream's response to the client's."""

    source: Call
    target: Call
    protocols: Protocols


class Grade(NamedTuple):
    """How much a change matters."""

    severity: Severity | None = None  # None where no finding is due
    remark: Message = NOTHING  # with a severity, a sentence for the message; without, a few words for the table
    treatment: Treatment | None = None  # where it does not follow from the kind of change
    no_form: bool = False  # the target's protocol cannot express it, though the diff could not know that


TRANSLATED = Grade(treatment=Treatment.TRANSLATED)  # it differs, and means the same


@dataclass(frozen=True, slots=True, eq=False)
class Graded:
    """One entry in the table of fields. With a severity, it is also a finding."""

    aspect: Aspect
    field: str  # its row: a wire path without positions, or a `Message`
    treatment: Treatment
    change: Change | None = None  # None for what arrived with no difference but its path
    severity: Severity | None = None
    remark: Message = NOTHING
    subject: Message = NOTHING  # how a message names it, where the change does not say
    target_protocol: Adapter | None = None

    @property
    def reason(self) -> Reason | Same | None:
        return self.change.reason if self.change else None

    @property
    def locations(self) -> list[Location]:
        return self.change.locations if self.change else []


def graded(
    aspect: Aspect, change: Change, grade: Grade, protocols: Protocols, *, field: str = "", subject: Message = NOTHING
) -> Graded:
    """Return a change with its grade. Its row is named for the first side that has a value, unless `field` is given."""
    located = next((location for location in change.locations if location.value is not None), change.locations[0])
    return Graded(
        aspect,
        field or without_positions((change.source if change.keys and change.source else located).path),
        grade.treatment or _TREATMENTS[change.kind],
        replace(change, reason=Reason.NO_FORM) if grade.no_form else change,
        grade.severity,
        grade.remark,
        subject,
        protocols.target,
    )


def graded_by_name(aspect: Aspect, change: Change, grade: Grade, protocols: Protocols) -> Graded:
    """Return `graded` for what has no path in a body, such as a header. The change's name stands in for one."""
    return graded(aspect, change, grade, protocols, field=change.name, subject=Message("the {}", change.name))


@lru_cache(maxsize=1 << 12)
def arrived(aspect: Aspect, field: str, target: str, *, reshaped: bool = False) -> Graded:
    """Return the entry for something that arrived with its meaning, at the same path or another."""
    treatment = Treatment.KEPT if field == target and not reshaped else Treatment.TRANSLATED
    renamed = field != target and aspect in (Aspect.FIELD, Aspect.FINISH)
    return Graded(aspect, field, treatment, remark=Message("as {}", as_path(target)) if renamed else NOTHING)
