"""Wire paths, and the patterns of `ignore-fields` that match them."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.diff.change import Change, Topic, path_suffix

_INDEX = re.compile(r"\[\d+\]")


class IgnoredFields:
    """The fields that a team means to differ.

    A pattern covers the field that it names and all that lies under it. `*` matches anything and `?` one character.
    Brackets are literal, as paths hold them.
    """

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        globs = [_unquoted(pattern).replace("[", "[[]") + tail for pattern in patterns for tail in ("", ".*", "[[]*")]
        self._pattern = re.compile("|".join(map(translate, globs))) if globs else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def matches(self, *names: str | None) -> bool:
        """Return whether a field is ignored under any of these names or paths."""
        return self._pattern is not None and any(self._pattern.match(_unquoted(name)) for name in names if name)

    def covers(self, change: Change) -> bool:
        """Return whether a change is in an ignored field."""
        return bool(self) and self.matches(*_names(change))


def _unquoted(path: str) -> str:
    return path.replace('"', "")  # a pattern may give a key with a space either way


def _names(change: Change) -> Iterator[str]:
    """Yield each side's path with and without positions, and the names that hold on any protocol."""
    for location in change.locations:
        yield from (location.path, without_positions(location.path))
        if location.item and location.item.is_instruction:
            yield from ("instructions", "system")
    inside = path_suffix(change.keys)
    if change.topic is Topic.TOOL:
        yield f"tools.{change.name}{inside}"
        for location in change.locations:
            if location.tool and location.tool.namespace:
                yield f"tools.{location.tool.namespace}.{location.tool.label}{inside}"
    elif change.topic is not Topic.ITEM:
        yield change.name + inside
    if (change.topic, change.keys) in ((Topic.TOOL, ("strict",)), (Topic.ITEM, ("name",))) and change.name != "call":
        yield inside[1:]


@capture_cache(maxsize=1 << 14)
def without_positions(path: str) -> str:
    """Return a path such as input[].content[] for input[3].content[0]."""
    return _INDEX.sub("[]", path)


def overlap(one: str, another: str) -> bool:
    """Return whether two paths are the same, or one lies under the other."""
    first, second = (f"{path}.".replace("[", ".[") for path in (one, another))
    return first.startswith(second) or second.startswith(first)
