"""Converts lines to rows of terminal cells, either truncated to one row or wrapped."""

import re
from collections.abc import Iterable
from functools import cache

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from missiondeck_console.presentation.lines import Line, Span
from missiondeck_console.tui.theme import Theme

_MIN_WRAP_WIDTH = 4


class Painter:
    """Paints on one widget's background.

    `overlay` names styles that override all others in the row, such as `cursor`.
    """

    def __init__(self, theme: Theme, background: Style) -> None:
        self._theme = theme
        self._base_style = background + theme.get_style("text")
        self._style_cache: dict[str, Style] = {}

    def paint_literal(self, text: str, style_names: str = "") -> Strip:
        """Paint glyphs or padding. `text` is not sanitized, so external text must use a `Line`."""
        return Strip([Segment(text, self._get_style(style_names))])

    def fit_line(self, line: Line, width: int, overlay: str = "") -> Strip:
        """Paint `line` as one row of exactly `width` cells."""
        line = line.select_variant(width)
        left = self._paint_spans(line.spans, line.style, overlay)
        right = self._paint_right_spans(line, width, overlay)
        return self._join_row(line, left, right, width, overlay)

    def wrap_line(self, line: Line, width: int, overlay: str = "") -> list[Strip]:
        """Paint `line` as one or more rows of exactly `width` cells."""
        line = line.select_variant(width)
        left = self._paint_spans(line.spans, line.style, overlay)
        right = self._paint_right_spans(line, width, overlay)
        left_width = width - right.cell_length
        if left.cell_length <= left_width or left_width < _MIN_WRAP_WIDTH or line.fill != " ":
            return [self._join_row(line, left, right, width, overlay)]
        indent_width = min(line.wrap_indent, left_width // 2)
        break_columns = _find_break_columns(left.text, left_width, indent_width)
        first_row, *other_rows = left.divide([*break_columns, left.cell_length])
        indent = self.paint_literal(" " * indent_width, f"{line.style} {overlay}")
        return [self._join_row(line, first_row.crop(0, left_width), right, width, overlay)] + [
            self._join_row(line, (indent + row).crop(0, left_width), Strip([]), width, overlay)
            for row in other_rows
        ]

    def _paint_right_spans(self, line: Line, width: int, overlay: str) -> Strip:
        spans = (Span(" ", ""), *line.right) if line.right else ()
        return self._paint_spans(spans, line.style, overlay).crop(0, width * 2 // 3)

    def _join_row(self, line: Line, left: Strip, right: Strip, width: int, overlay: str) -> Strip:
        left_width = width - right.cell_length
        if left.cell_length > left_width > 0:
            ellipsis = self.paint_literal("…", f"{line.style} muted {overlay}")
            left = left.crop(0, left_width - 1) + ellipsis
        fill_style = f"{line.style} {overlay}" if line.fill == " " else f"rule {overlay}"
        gap = self.paint_literal(line.fill * (left_width - left.cell_length), fill_style)
        return Strip.join([left.crop(0, max(0, left_width)), gap, right])

    def _paint_spans(self, spans: Iterable[Span], row_style: str, overlay: str) -> Strip:
        return Strip(
            [
                Segment(span.display_text, self._get_style(f"{row_style} {span.style} {overlay}"))
                for span in spans
            ]
        )

    def _get_style(self, style_names: str) -> Style:
        if style_names not in self._style_cache:
            self._style_cache[style_names] = self._base_style + self._theme.get_style(style_names)
        return self._style_cache[style_names]


@cache
def _get_word_pattern() -> re.Pattern[str]:
    # Chinese and Japanese text can break between any characters, except before a closing mark.
    cjk_ranges = "\u3000-\u30ff\u4e00-\u9fff"
    return re.compile(f"[{cjk_ranges}][、。」）ー]? *|[^ {cjk_ranges}]+ *| +")


def _find_break_columns(text: str, width: int, indent_width: int) -> list[int]:
    """Return the columns of `text` at which a new row starts."""
    break_columns: list[int] = []
    column, row_end = 0, width
    for word in _get_word_pattern().findall(text):
        fits_in_row = cell_len(word.rstrip(" ")) <= width - indent_width
        for chunk in [word] if fits_in_row else chop_cells(word, 2):
            if chunk.strip(" ") and column + cell_len(chunk.rstrip(" ")) > row_end:
                break_columns.append(column)
                row_end = column + width - indent_width
            column += cell_len(chunk)
    return break_columns
