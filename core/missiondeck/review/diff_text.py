"""The files of a review as the text of a unified diff, whole or in pages."""

import json
from collections.abc import Iterable, Iterator

from missiondeck.common.source_text import escape_text
from missiondeck.errors import MissiondeckError
from missiondeck.review.changes.file_diff import diff_versions, get_fold_reason
from missiondeck.review.files import ReviewFile

# The length of a page as a JSON string. MCP clients truncate a result at 30,000 characters.
MAX_PAGE_LENGTH = 26_000

_MAX_PIECE_LENGTH = 2000  # JSON encodes one character in at most 12.
_LINE_PREFIX_LENGTH = 2  # The text output of `agent` indents each line.
_CONTINUATION_PREFIX = "\\ continued: "


def format_file_diffs(
    files: Iterable[ReviewFile], *, is_incremental: bool = False, should_fold: bool = False
) -> Iterator[str]:
    """Yield the diff of `files` against their base, or with `is_incremental` against `rejected`.

    A source without version control has no base, so its files are always compared incrementally.
    """
    for file in files:
        if file.role in ("record", "log"):
            continue
        change = file.change
        old, new, comparison = change.old, change.new, ""
        has_base = any(version and version.mode for version in (old, new))
        if file.role == "dropped":
            if has_base and not is_incremental:
                continue
            comparison = ", dropped from the submission"
        elif file.rejected and (is_incremental or not has_base):
            if not file.is_changed_since_request:
                yield f"diff {file.label} (same as in the earlier submission)"
                continue
            if file.earlier:
                old, comparison = file.earlier.version, f" {file.earlier.label}"
        status = "modified" if old and new and change.status != "renamed" else change.status
        yield f"diff {file.label} ({status}{comparison}{f', {change.flag}' if change.flag else ''})"
        yield f"--- a/{escape_text(change.old_path or change.path)}" if old else "--- /dev/null"
        yield f"+++ b/{escape_text(change.path)}" if new else "+++ /dev/null"
        if should_fold and (reason := get_fold_reason(change)):
            yield f"\\ folded: {reason}. Request its path to see it."
            continue
        try:
            yield from diff_versions(old, new).format_unified()
        except MissiondeckError as error:
            yield f"\\ {escape_text(str(error))}"


def split_into_pages(lines: Iterable[str]) -> list[str]:
    """Join `lines` into at least one page. A later page first names the file that it continues."""
    pages: list[list[str]] = [[]]
    page_length, file_header = 0, ""
    for line in lines:
        file_header = line[:200] if line.startswith("diff ") else file_header
        for start in range(0, len(line), _MAX_PIECE_LENGTH):
            prefix = _CONTINUATION_PREFIX if start else ""
            piece = prefix + line[start : start + _MAX_PIECE_LENGTH]
            piece_length = len(json.dumps(piece)) + _LINE_PREFIX_LENGTH
            if page_length + piece_length > MAX_PAGE_LENGTH:
                is_header = piece.startswith("diff ")
                pages.append([] if is_header else [f"\\ continuing {file_header}"])
                page_length = len(json.dumps(pages[-1]))
            pages[-1].append(piece)
            page_length += piece_length
    return ["\n".join(page) for page in pages]
