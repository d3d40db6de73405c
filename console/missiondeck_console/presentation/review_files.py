"""The rows, headers and comments of the files in a review."""

from typing import NamedTuple

from missiondeck.common.source_text import escape_text
from missiondeck.review.comments import CommentPosition
from missiondeck.review.files import ReviewFile, format_file_label
from missiondeck.review.marks import Comment
from missiondeck.review.session import ReviewSession
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    add_fallbacks,
    join_parts,
    make_heading,
    make_line,
)

_STATUS_GLYPHS = {
    "added": ("A", "ok"),
    "modified": ("M", "warn"),
    "deleted": ("D", "bad"),
    "renamed": ("R", "info"),
}
_VIEWED_GLYPHS = {"viewed": ("✓", "ok"), "unconfirmed": ("?", "warn"), "unviewed": ("○", "muted")}
_VIEWED_LABELS = {"viewed": "viewed", "unconfirmed": "unconfirmed mark", "unviewed": ""}
_MAX_QUOTED_LINES = 3


class LineCounts(NamedTuple):
    added: int = 0
    removed: int = 0


def format_line_counts(counts: LineCounts | None) -> Line:
    if counts is None:
        return BLANK_LINE
    added = (f"+{counts.added:,}" if counts.added else "", "ok")
    return join_parts([added, (f"−{counts.removed:,}" if counts.removed else "", "bad")], " ")


def format_file_row(
    session: ReviewSession, file: ReviewFile, counts: LineCounts | None = None, prefix: str = ""
) -> Line:
    """Return the row of `file` without the directory `prefix`. Details yield to a long name."""
    change, state = file.change, session.get_viewed_state(file)
    glyphs = make_line(" " if prefix else "", _format_glyphs(session, file))
    label = format_file_label(change.path.removeprefix(prefix), change.origin)
    style = "muted" if state == "viewed" or file.role in ("record", "log") else ""
    has_comments = session.get_unsent_comments(file) or file.key in session.sent_comments
    comment_glyph = ("✎" if has_comments else "", "accent")
    flag, flag_glyph = (change.flag, "warn"), ("⚑" if change.flag else "", "warn")
    line_counts = format_line_counts(counts)
    details = [
        [comment_glyph, flag, line_counts],
        [comment_glyph, flag_glyph, line_counts],
        [comment_glyph, flag_glyph],
    ]
    rights = [join_parts(parts, " ") for parts in details]
    return add_fallbacks(
        *(make_line(glyphs, (label, style), right=right) for right in rights),
        *(
            make_line(glyphs, (name, style), right=rights[-1])
            for name in abbreviate_path(label)[1:]
        ),
    )


def format_file_header(
    session: ReviewSession,
    file: ReviewFile,
    counts: LineCounts | None,
    suffix: Line,
    *,
    is_pinned: bool = False,
) -> Line:
    """Return the heading above a diff. A long path wraps, or is abbreviated if `is_pinned`."""
    state, glyphs = session.get_viewed_state(file), _format_glyphs(session, file)
    state_label = (_VIEWED_LABELS[state], _VIEWED_GLYPHS[state][1])
    details = join_parts(
        [(file.change.flag, "warn"), state_label, format_line_counts(counts), suffix]
    )
    names = abbreviate_path(file.label) if is_pinned else [file.label]
    headings = [make_heading(make_line(glyphs, (name, "strong")), details) for name in names]
    wrapped = make_line(glyphs, (file.label, "strong"), "  ", details, wrap_indent=4)
    return add_fallbacks(*headings) if is_pinned else add_fallbacks(*headings, wrapped)


def list_file_notes(file: ReviewFile) -> list[str]:
    notes = []
    if file.role == "dropped":
        notes.append("dropped: an earlier submission had this change, and this one does not")
    if old_path := file.change.old_path:
        notes.append(f"renamed from {escape_text(old_path)}")
    return notes


def format_comment(
    comment: Comment, position: CommentPosition, author: tuple[str, str], *, is_sent: bool
) -> list[Line]:
    """Return `comment` under `author`, a text and its style, with the state of its lines."""
    indexes = position.indexes
    subject = "file" if indexes is None else "line"
    if indexes and len(indexes) > 1:
        subject = f"lines {indexes.start + 1}-{indexes.stop}"
    if position.is_changed:
        state = (f"{subject} changed since", "ok")
    elif is_sent:
        state = (f"{subject} not changed", "warn")
    else:
        state = ("" if subject == "line" else subject, "muted")
    bar = ("▌ ", "muted" if is_sent else "accent")
    title = join_parts([author, state])
    is_quoted = position.is_changed or indexes is None
    quote = comment.quote[:_MAX_QUOTED_LINES] if is_quoted else ()
    return [
        make_line(bar, title, wrap_indent=2),
        *(make_line(bar, (f"> {text}", "muted"), wrap_indent=4) for text in quote),
        *(make_line(bar, text, wrap_indent=2) for text in comment.text.split("\n")),
    ]


def abbreviate_path(path: str) -> list[str]:
    """Return `path`, then shorter forms that omit more and more leading directories."""
    parts = path.split("/")
    return [path, *("/".join(["…", *parts[start:]]) for start in range(1, len(parts)))]


def _format_glyphs(session: ReviewSession, file: ReviewFile) -> Line:
    status = _STATUS_GLYPHS[file.change.status]
    if file.role == "dropped":
        return make_line(("! ", "bad"), status, " ")
    if file.role != "change":
        status = ("·", "muted")
    elif file.earlier and file.change.status == "added":
        status = _STATUS_GLYPHS["modified"]
    return make_line(_VIEWED_GLYPHS[session.get_viewed_state(file)], " ", status, " ")
