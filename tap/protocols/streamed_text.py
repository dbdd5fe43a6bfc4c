"""Collects the versions that a stream gives of one text."""

from operator import eq

from tapdiff.tap.model import Channel, StreamedText, TextSource, TextVersion


class TextBuilder:
    def __init__(self, channel: Channel, path: str) -> None:
        self.channel = channel
        self.path = path
        self.deltas: list[str] = []
        self.first_position = 0
        self.prefilled = False
        self._versions: dict[TextSource, tuple[int, str]] = {}

    def add_delta(self, position: int, delta: str) -> None:
        if not self.deltas:
            self.first_position = position
        self.deltas.append(delta)

    def add_version(self, source: TextSource, position: int, text: str) -> None:
        self._versions.setdefault(source, (position, text))

    @property
    def text(self) -> str:
        """The latest version."""
        return next(reversed(self._versions.values()))[1] if self._versions else "".join(self.deltas)

    def build(self) -> StreamedText:
        deltas = list(filter(None, self.deltas))
        joined = "".join(deltas)
        versions = [TextVersion("deltas", self.first_position, joined)] if self.deltas else []
        previous = joined if self.deltas else None
        for source, (position, text) in self._versions.items():
            versions.append(TextVersion(source, position, None if text == previous else text))
            previous = text
        repeats = sum(map(eq, deltas[1:], deltas))
        return StreamedText(
            self.channel,
            self.path,
            tuple(versions),
            deltas=len(deltas),
            repeats=repeats,
            extensions=sum(map(str.startswith, deltas[1:], deltas)) - repeats,
            paired=0 < len(deltas) <= 2 * repeats and deltas[::2] == deltas[1::2],
            resent=len(deltas) > 2 and joined == deltas[-1] * 2,
            prefilled=self.prefilled,
        )
