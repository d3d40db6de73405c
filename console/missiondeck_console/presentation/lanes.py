"""Lane layout of a graph, like `git log --graph`: one node per row, parents above children."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

# Each lane holds the children of one node that are not drawn yet. An empty lane is free.
type _Lanes = list[set[str]]


class LaneRow(NamedTuple):
    """The lanes `left` and `right` of the node's glyph, and those that enter from `above`."""

    key: str
    left: str
    right: str
    above: str


def compute_lane_layout(
    order: Sequence[str], parents: Mapping[str, Sequence[str]]
) -> Iterator[LaneRow]:
    """Yield a row for each key in `order`. An edge to a parent later in `order` is not drawn."""
    lanes: _Lanes = []
    blocked_column = None
    for row_index, key in enumerate(order):
        above = "".join("│ " if lane else "  " for lane in lanes)
        joining_columns = [column for column, lane in enumerate(lanes) if key in lane]
        for column in joining_columns:
            lanes[column].remove(key)
        column = _allocate_column(lanes, joining_columns, blocked_column)
        cells = _render_cells(lanes, joining_columns, column)
        yield LaneRow(key, cells[: 2 * column], cells[2 * column + 1 :], above)
        lanes[column] = {child for child in order[row_index + 1 :] if key in parents[child]}
        blocked_column = None if lanes[column] else column


def _allocate_column(lanes: _Lanes, joining_columns: list[int], blocked_column: int | None) -> int:
    """Return the column for a node: a lane that ends at it, a free lane or a new lane.

    `blocked_column` is that of a leaf in the previous row, which would look like a parent.
    """
    free_columns = [
        column for column, lane in enumerate(lanes) if not lane and column != blocked_column
    ]
    if candidates := [column for column in joining_columns if not lanes[column]] or free_columns:
        return candidates[0]
    lanes.append(set())
    return len(lanes) - 1


def _render_cells(lanes: _Lanes, joining_columns: list[int], node_column: int) -> str:
    first, last = min([node_column, *joining_columns]), max([node_column, *joining_columns])
    cells = []
    for column, lane in enumerate(lanes):
        if column not in joining_columns:
            glyph = "│" if lane else "─" if first < column < last else " "
        else:
            glyphs = "├┤┼" if lane else "╰╯┴"
            glyph = glyphs[0 if column == first else 1 if column == last else 2]
        cells.append(glyph + ("─" if first <= column < last else " "))
    return "".join(cells).rstrip().ljust(2 * node_column + 1)
