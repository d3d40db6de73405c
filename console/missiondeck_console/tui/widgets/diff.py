"""Renders the diff between two versions of a file."""

from typing import NamedTuple

from missiondeck.common.diffs import DiffLine, diff_contents
from missiondeck_console.presentation.lines import Line, make_heading, make_line

_MAX_LINE_LENGTH = 4000
_GLYPH_AND_STYLE_BY_SIGN = {" ": (" ", ""), "+": ("+", "added"), "-": ("−", "removed")}


class RenderedDiff(NamedTuple):
    lines: list[Line]
    added_count: int = 0
    removed_count: int = 0

    @property
    def summary(self) -> Line:
        return make_line((f"+{self.added_count}", "ok"), " ", (f"−{self.removed_count}", "bad"))


def render_diff(before: bytes, after: bytes) -> RenderedDiff:
    """Render the changes to a file. This is slow for large files: call it in a thread."""
    if before == after:
        return RenderedDiff([make_line(("No change.", "muted"))])
    diff = diff_contents(before, after)
    number_width = len(str(max(len(diff.old_lines), len(diff.new_lines))))
    lines = [make_line((note, "warn")) for note in diff.notes]
    for hunk in diff.iter_hunks():
        lines.append(make_heading((f"line {hunk.new_start}", "muted")))
        for diff_line in hunk.lines:
            lines += _render_diff_line(diff_line, number_width)
    return RenderedDiff(lines, diff.added_count, diff.removed_count)


def _render_diff_line(diff_line: DiffLine, number_width: int) -> list[Line]:
    """Split a very long line, because a pane wraps a whole line to draw any row of it."""
    glyph, style = _GLYPH_AND_STYLE_BY_SIGN[diff_line.sign]
    gutter, text = f"{diff_line.line_number:>{number_width}} {glyph} ", diff_line.text
    return [
        make_line(
            (" " * len(gutter) if start else gutter, "" if style else "muted"),
            text[start : start + _MAX_LINE_LENGTH],
            wrap_indent=len(gutter),
            style=style,
        )
        for start in range(0, max(1, len(text)), _MAX_LINE_LENGTH)
    ]
