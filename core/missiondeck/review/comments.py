"""Comments on files and lines: their text in a change request, and their position afterwards.

A sent comment is parsed back from the signed change request. It therefore needs no other storage,
cannot be forged, and appears on every machine that reviews the next round.
"""

import re
from collections.abc import Iterable, Sequence
from copy import replace
from typing import NamedTuple

from missiondeck.common.diffs import diff_contents
from missiondeck.common.source_text import decode_content, split_lines
from missiondeck.errors import MissiondeckError
from missiondeck.review.changes.model import FileVersion
from missiondeck.review.files import FileKey, ReviewFile, format_file_label, read_earlier_version
from missiondeck.review.marks import Comment, escape_surrogates
from missiondeck.review.poll import Review
from missiondeck.text import format_count, format_excerpt, visible

_MAX_QUOTED_LINES = 20
_MAX_QUOTED_LENGTH = 300
_LINES_PATTERN = r"(\d{1,9})(?:-(\d{1,9}))?"
_HEADER_PATTERN = rf"(?::{_LINES_PATTERN}( \(removed\))?)?: (.*)"


class InvalidCommentError(MissiondeckError):
    code = "SCHEMA_VALIDATION_FAILED"


class CommentPosition(NamedTuple):
    # The indexes of the comment's lines in the current version. None for the whole file.
    indexes: range | None
    # Whether the lines, or else the file, changed after the comment was written.
    is_changed: bool


def create_comment(
    file: ReviewFile,
    text: str,
    version: FileVersion | None = None,
    indexes: range | None = None,
    lines: Sequence[str] | None = None,
) -> Comment:
    """Return a comment on the lines at `indexes` of `version`, or else on the whole `file`.

    Pass the `lines` of `version` if they are already read.
    """
    change = file.change
    version = version or change.new
    comment = Comment(
        path=escape_surrogates(change.path),
        origin=change.origin,
        hash=version.hash if version else "",
        text=escape_surrogates(text.strip()),
    )
    if indexes is None or version is None:
        return comment
    lines = lines or _read_lines(version)
    if not 0 <= indexes.start < indexes.stop <= len(lines):
        raise InvalidCommentError(
            f"{file.label} has {format_count(len(lines), 'line')} of text, so a comment cannot "
            f"cover lines {indexes.start + 1}-{indexes.stop}. See: missiondeck review --diff"
        )
    quote = [_format_quoted_line(lines[index]) for index in indexes[:_MAX_QUOTED_LINES]]
    if omitted_count := len(indexes) - len(quote):
        quote.append(f"… and {format_count(omitted_count, 'more line')}")
    return replace(
        comment,
        first_line=indexes.start + 1,
        last_line=indexes.stop,
        is_removed=version != change.new,
        quote=tuple(quote),
    )


def parse_comment_argument(argument: str, files: Sequence[ReviewFile]) -> Comment:
    """Parse `PATH:LINE=TEXT`, `PATH:FIRST-LAST=TEXT` or `PATH=TEXT`. PATH may have `:` or `=`."""
    matches = [
        (file, match)
        for file in files
        for name in {file.change.path, file.label}
        if argument.startswith(name)
        and (match := re.fullmatch(rf"(?s)(?::{_LINES_PATTERN})?=(.*\S.*)", argument[len(name) :]))
    ]
    if not matches:
        raise InvalidCommentError(
            f"The comment '{format_excerpt(argument)}' is not PATH:LINE=TEXT with the path of a "
            "reviewed file and some text. See the paths: missiondeck review --diff"
        )
    if len(matches) > 1:
        labels = ", ".join(f"'{file.label}'" for file, _ in matches)
        raise InvalidCommentError(
            f"The comment '{format_excerpt(argument)}' matches several files. Use one of {labels}."
        )
    file, match = matches[0]
    first, last, text = match.groups()
    indexes = range(int(first) - 1, int(last or first)) if first else None
    return create_comment(file, text, file.change.new or file.change.old, indexes)


def format_location(comment: Comment) -> str:
    location = format_file_label(comment.path, comment.origin)
    if comment.first_line:
        location += f":{comment.first_line}"
    if comment.last_line > comment.first_line:
        location += f"-{comment.last_line}"
    return location + (" (removed)" if comment.is_removed else "")


def format_feedback(message: str, comments: Iterable[Comment]) -> str:
    """Return the text of a change request: `message`, then each comment with its quoted lines."""
    paragraphs = [message] if message.strip() else []
    for comment in sorted(comments, key=lambda item: (item.path, item.origin, item.first_line)):
        text = comment.text.replace("\n", "\n  ")
        quote = (f"> {line}" for line in comment.quote)
        paragraphs.append("\n".join([f"{format_location(comment)}: {text}", *quote]))
    return "\n\n".join(paragraphs)


def parse_feedback(feedback: str, files: Iterable[ReviewFile]) -> dict[FileKey, list[Comment]]:
    """Return the comments of `format_feedback` that concern the rejected versions of `files`."""
    paragraphs = feedback.split("\n\n")
    comments: dict[FileKey, list[Comment]] = {}
    for file in files:
        if (rejected := file.rejected) is None:
            continue
        label = format_file_label(escape_surrogates(rejected.path), rejected.origin)
        for paragraph in paragraphs:
            if not paragraph.startswith(label):
                continue
            header, *body = paragraph[len(label) :].split("\n")
            if not (match := re.fullmatch(_HEADER_PATTERN, header)):
                continue
            first, last, is_removed, text = match.groups()
            version = rejected.old if is_removed else rejected.new
            text_lines = [line.removeprefix("  ") for line in body if not line.startswith(">")]
            comment = Comment(
                path=escape_surrogates(file.change.path),
                origin=file.change.origin,
                hash=version.hash if version else "",
                text="\n".join([text, *text_lines]),
                first_line=int(first or 0),
                last_line=int(last or first or 0),
                is_removed=bool(is_removed),
                quote=tuple(line[2:] for line in body if line.startswith(">")),
            )
            comments.setdefault(file.key, []).append(comment)
    return comments


def group_comments(
    comments: Iterable[Comment], files: Iterable[ReviewFile]
) -> dict[FileKey, list[Comment]]:
    """Assign each of `comments` to one file of its path: by origin, else by content, else any."""
    files_by_path: dict[str, list[ReviewFile]] = {}
    for file in files:
        files_by_path.setdefault(escape_surrogates(file.change.path), []).append(file)
    grouped: dict[FileKey, list[Comment]] = {}
    for comment in comments:
        if candidates := files_by_path.get(comment.path):
            ranks = [
                (
                    file.change.origin == comment.origin,
                    file.change.new is not None and file.change.new.hash == comment.hash,
                )
                for file in candidates
            ]
            grouped.setdefault(candidates[ranks.index(max(ranks))].key, []).append(comment)
    return grouped


def locate_comment(
    review: Review, file: ReviewFile, comment: Comment, *, is_sent: bool
) -> CommentPosition:
    """Follow the lines of `comment` to the current version of `file`. This reads and diffs."""
    current, rejected = file.change.new, file.rejected
    indexes = range(comment.first_line - 1, comment.last_line)
    if not comment.is_removed and comment.hash == (current.hash if current else ""):
        return CommentPosition(indexes if comment.first_line else None, False)
    if comment.is_removed:
        is_file_changed = is_sent and file.is_changed_since_request
    else:
        is_file_changed = bool(comment.hash)
    if not (comment.first_line and comment.hash and current):
        return CommentPosition(None, is_file_changed)
    try:
        content = _read_commented_version(review, file, comment.hash)
        if comment.is_removed and is_sent and rejected and rejected.new:
            # What matters is whether the lines that replaced the removed ones have changed.
            diff = diff_contents(content, content := rejected.new.read_content())
            first_lines = diff.old_lines[indexes.start : indexes.start + 1]
            if tuple(map(_format_quoted_line, first_lines)) != comment.quote[:1]:
                return CommentPosition(None, is_file_changed)  # They are not lines of the base.
            indexes, _ = diff.map_range(indexes.start, indexes.stop)
        diff = diff_contents(content, current.read_content())
    except MissiondeckError:
        return CommentPosition(None, is_file_changed)
    indexes, is_changed = diff.map_range(indexes.start, indexes.stop)
    return CommentPosition(indexes, is_changed and is_file_changed)


def _read_commented_version(review: Review, file: ReviewFile, content_hash: str) -> bytes:
    for change in filter(None, (file.change, file.rejected)):
        for version in (change.old, change.new):
            if version and version.hash == content_hash:
                return version.read_content()
    return read_earlier_version(review, file.change.path, content_hash)


def _read_lines(version: FileVersion) -> list[str]:
    decoded = decode_content(version.read_content())
    return split_lines(decoded.text) if decoded else []


def _format_quoted_line(line: str) -> str:
    text = line.removesuffix("\n").removesuffix("\r")
    return visible(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "…")
