"""One request to the model, with its retries and the context that the model really saw."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tapdiff.tap.model import Call, Item, Request, Response

type Link = Literal["previous_response_id", "conversation", "replay"]


@dataclass(eq=False, slots=True)
class Turn:
    call: Call  # the last attempt
    final: Call  # where the answer is: `call`, or the poll or resumed stream that finished it
    sent: tuple[Item, ...]  # the request's items, with known item references resolved
    attempts: tuple[Call, ...] = ()  # earlier attempts at the same request, on any protocol
    link: Link | None = None  # how it continues; set even where the earlier turn is not in the capture
    parent: "Turn | None" = None
    children: list["Turn"] = field(default_factory=list)
    depth: int = 0
    extends_parent: bool = False  # its context is just the parent's, the parent's answer and `new_items`
    past_known: bool = True  # False where the server holds context that the capture does not show
    added: tuple[Item, ...] = ()  # put into its stored conversation since the parent
    new_items: tuple[Item, ...] = ()  # of `added` and `sent`, those after the parent's answer, less system messages
    sent_system: tuple[Item, ...] = ()  # the system messages in `sent`
    kept_system: tuple[Item, ...] = ()  # system messages that the server kept from earlier inputs
    kept_digest: int = 0  # of `kept_system`, which can grow with every turn of a chain
    update: Request | None = None  # settings and tools that items of its history put over the request's own

    @property
    def response(self) -> Response:
        return self.final.response

    @property
    def output(self) -> tuple[Item, ...]:
        """The answer's items. Of several choices, the first."""
        return tuple([item for item in self.response.items if not item.choice])

    @property
    def chained(self) -> bool:
        """Whether the server supplies the history."""
        return self.link in ("previous_response_id", "conversation")

    @property
    def succeeded(self) -> bool:
        """Whether an answer came that a later turn can continue from. It may be truncated or still pending."""
        return self.final.answered and self.response.finish not in ("failed", "cancelled")

    @property
    def has_whole_answer(self) -> bool:
        return self.succeeded and self.response.finish not in (None, "pending")

    @property
    def system(self) -> tuple[Item, ...]:
        """The system prompt in effect. A system field lasts one request, but a chain keeps system messages."""
        own = self.sent_system
        if not self.kept_system:
            return own
        lead = 1 if own and own[0].outside_history else 0
        return own[:lead] + self.kept_system + own[lead:]

    def has_system_of(self, other: "Turn") -> bool:
        """Return whether `system` is equal in both, without a look at each message that a long chain has kept."""
        is_built_alike = (self.kept_digest, self.sent_system) == (other.kept_digest, other.sent_system)
        return is_built_alike or self.system == other.system

    def backwards(self) -> Iterator[Item]:
        """Yield its history from the last item to the first. It walks the chain only as far as it is read."""
        yield from _lasting(self.sent)
        yield from self._inherited_backwards()

    def inherited(self) -> list[Item]:
        """Return what the server put before the input, as far as the capture shows. It walks the chain."""
        return list(self._inherited_backwards())[::-1]

    def context(self) -> list[Item]:
        """Return everything that the model saw, in order. It walks the chain."""
        lead = 1 if self.sent and self.sent[0].outside_history else 0
        return [*self.sent[:lead], *self.inherited(), *self.sent[lead:]]

    def _inherited_backwards(self) -> Iterator[Item]:
        turn = self
        while turn.chained:
            yield from reversed(turn.added)
            if turn.parent is None:
                return
            turn = turn.parent
            yield from _lasting((*turn.sent, *turn.output))


def _lasting(items: tuple[Item, ...]) -> list[Item]:
    """Return the items that a chain keeps, the last first."""
    return [item for item in reversed(items) if not item.outside_history]
