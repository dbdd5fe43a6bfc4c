"""An output format that the gateway emulates: it makes the model call a tool, and gives the arguments as the text."""

from collections.abc import Iterable, Iterator, Sequence

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.diff import Change, ChangeKind, RequestDiff
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.gateway.grading.graded import Aspect, Grade, Graded, Protocols, Treatment, graded
from tapdiff.tap.model import Item, Part, Tool
from tapdiff.tap.protocols import wire


class FormatEmulation:
    """The tool that stands in for a request's output format. `tool` is None for nearly every request."""

    def __init__(self, request: RequestDiff | None = None) -> None:
        self.tool: Tool | None = None
        settings = request.settings.changes if request else ()
        self._format = next((one for one in settings if _is_lost_format(one)), None)
        if request and self._format:
            wanted = _properties(wire.mapping(self._format.locations[0].value).get("schema"))
            added = [row.targets[0] for row in request.tools.rows if not row.sources]
            self.tool = next((tool for tool in added if _properties(parsed(tool.parameters)) == wanted), None)

    def merged(self, entries: Iterable[Graded], protocols: Protocols) -> Iterator[Graded]:
        """Yield a request's entries, with one in place of those for the format, the tool and the tool choice."""
        if not (self.tool and self._format):
            yield from entries
            return
        for entry in entries:
            is_tool = any(location.tool == self.tool for location in entry.locations)
            if not (is_tool or (entry.change and entry.change.name in ("output_format", "tool_choice"))):
                yield entry
        remark = Message(
            "It is emulated with the tool {} ({}), whose arguments become the answer. "
            "The provider does not enforce it as an output format.",
            Name(self.tool.label),
            WirePath(self.tool.path),
        )
        yield graded(Aspect.FIELD, self._format, Grade("warning", remark, Treatment.CHANGED), protocols)

    def as_answer(self, items: Sequence[Item], text: str) -> Sequence[Item]:
        """Return the upstream's items, with a call of the tool as the message that the client got as `text`."""
        name = self.tool and self.tool.name
        return [
            _message(item, text) if name and (item.kind, item.name) == ("tool_call", name) else item for item in items
        ]


def _is_lost_format(change: Change) -> bool:
    return change.name == "output_format" and change.kind is ChangeKind.REMOVED and not change.keys


def _properties(schema: object) -> set[str]:
    return set(wire.mapping(wire.mapping(schema).get("properties")))


def _message(call: Item, text: str) -> Item:
    arguments = call.arguments or ""
    is_respelt = canonical_json(text) == canonical_json(arguments)
    part = Part("text", call.path_of("arguments"), text if is_respelt else arguments)
    return Item("message", call.path, role="assistant", parts=(part,), choice=call.choice)
