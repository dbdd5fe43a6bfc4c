"""Aligned columns, written a row at a time. Rich's tables hold every row, and take seconds over a few thousand."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from tapdiff.show.lines import StyledText

_GAP = "  "
_WIDEST_PADDING = 80


@dataclass
class Columns:
    titles: Sequence[str]
    widths: list[int]
    right: Container[int] = ()
    crop: bool = False  # whether a cell that is too wide is cut, or pushes the rest of its row along

    @classmethod
    def around(
        cls, titles: Sequence[str], rows: Sequence[Sequence[StyledText]], right: Container[int] = ()
    ) -> "Columns":
        texts = zip(titles, *([text for text, _ in row] for row in rows), strict=True)
        return cls(titles, [max(map(cell_len, column)) for column in texts], right)

    @property
    def row_width(self) -> int:
        return sum(self.widths) + len(_GAP) * (len(self.widths) - 1)

    def shrink(self, room: int, narrowest: int, whole: Container[str] = ()) -> None:
        """Take from the widest columns of text until a row fits, and cut their cells. Those titled `whole` stay."""
        self.crop = True
        self.widths = [min(width, room) for width in self.widths]
        texts = [index for index, title in enumerate(self.titles) if index not in self.right and title not in whole]
        while texts and self.row_width > room:
            widest = max(texts, key=self.widths.__getitem__)
            if self.widths[widest] <= narrowest:
                break
            self.widths[widest] -= 1

    def head(self) -> Text:
        return self.row([(title, "bold") for title in self.titles])

    def row(self, cells: Sequence[StyledText]) -> Text:
        line = Text()
        for index, ((text, style), width) in enumerate(zip(cells, self.widths, strict=True)):
            spare = (width if self.crop else min(width, _WIDEST_PADDING)) - cell_len(text)
            if index in self.right:
                text = " " * spare + text
            elif spare < 0 and self.crop:
                text = set_cell_size(text, width - 1) + "…"
            else:
                text += " " * spare
            line.append(text + _GAP, style or None)
        line.right_crop(len(line) - len(line.plain.rstrip(" ")))
        return line
