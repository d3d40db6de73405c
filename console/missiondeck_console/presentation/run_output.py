"""Format the transcript of a run, and the patch of its worktree."""

from collections.abc import Iterable, Iterator

from missiondeck.common.source_text import escape_text
from missiondeck.common.transcripts import TranscriptEntry
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    make_heading,
    make_line,
    make_log_lines,
)

# The marker of an entry's first line and of its others, and its style. An agent's text never
# starts in the marker's column, so it cannot imitate another kind of entry.
_ENTRY_FORMATS = {
    "prompt": ("▌ ", "▌ ", "muted"),
    "message": ("  ", "  ", ""),
    "tool": ("▸ ", "  ", "code"),
    "output": ("▏ ", "▏ ", "muted"),
    "plan": ("≡ ", "  ", "muted"),
    "permission": ("? ", "  ", "warn"),
    "notice": ("· ", "  ", "info"),
    "fault": ("✗ ", "  ", "bad"),
}
_MAX_TRANSCRIPT_LINES = 20_000
_MAX_OPEN_LINE_LENGTH = 2000
_MAX_PATCH_LINES = 20_000
_PATCH_STYLES = {"+": "added", "-": "removed"}
_PATCH_FILE_PREFIX = "diff --git "
_REDUNDANT_PATCH_PREFIXES = ("index ", "--- ", "+++ ", "similarity index ")


class TranscriptFormatter:
    """Formats each entry once. `lines` is replaced, so another thread can draw the old one."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._last_kind = ""
        # The last line of a message, which the next chunk continues.
        self._open_text = ""

    def append_entries(self, entries: Iterable[TranscriptEntry]) -> None:
        lines = list(self.lines)
        for _, kind, text in entries:
            if kind == self._last_kind == "message" and self._open_text:
                text = self._open_text + text
                lines.pop()
            elif lines and kind != self._last_kind and {kind, self._last_kind} & {"prompt"}:
                lines.append(BLANK_LINE)
            self._last_kind, self._open_text = kind, ""
            first_marker, marker, style = _ENTRY_FORMATS[kind]
            lines += (
                make_line((marker if index else first_marker, style), line, wrap_indent=2)
                for index, line in enumerate(make_log_lines(text.removesuffix("\n"), style))
            )
            last_line = text.rpartition("\n")[2]
            if kind == "message" and len(make_log_lines(last_line)) == 1:
                self._open_text = last_line[-_MAX_OPEN_LINE_LENGTH:]
        if len(lines) > _MAX_TRANSCRIPT_LINES:
            notice = make_line(("Earlier lines are omitted. See: missiondeck runs logs", "muted"))
            lines = [notice, *lines[-_MAX_TRANSCRIPT_LINES:]]
        self.lines = lines


def format_patch(patch: bytes) -> list[Line]:
    """Return a summary line, then the git patch `patch` with a heading for each file."""
    if not patch:
        return [make_line(("No changes yet.", "muted"))]
    texts = patch.decode(errors="surrogateescape").removesuffix("\n").split("\n")
    lines = list(_iter_patch_lines(texts[:_MAX_PATCH_LINES]))
    if (omitted_count := len(texts) - _MAX_PATCH_LINES) > 0:
        lines.append(make_line((f"{omitted_count:,} more lines; the review shows all.", "warn")))
    file_count = sum(text.startswith(_PATCH_FILE_PREFIX) for text in texts)
    return [make_line((f"{format_count(file_count, 'file')} changed so far", "muted")), *lines]


def _iter_patch_lines(texts: Iterable[str]) -> Iterator[Line]:
    is_in_hunk = False
    for text in texts:
        if text.startswith(_PATCH_FILE_PREFIX):
            is_in_hunk, paths = False, text.removeprefix(_PATCH_FILE_PREFIX)
            path = paths[len(paths) // 2 + 3 :]
            name = path if paths == f"a/{path} b/{path}" else paths
            yield make_heading((escape_text(name), "strong"))
        elif text.startswith("@@"):
            is_in_hunk = True
            yield make_line((escape_text(text), "info"))
        elif is_in_hunk:
            style = _PATCH_STYLES.get(text[:1], "")
            for line in make_log_lines(f"{text[:1]} {text[1:]}", style):
                yield make_line(line, wrap_indent=2, style=style and f"{style}-line")
        elif not text.startswith(_REDUNDANT_PATCH_PREFIXES):
            yield make_line((escape_text(text), "warn"))
