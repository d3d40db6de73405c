"""Parsing and validation of review.md."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from missiondeck.acp.constants import REVIEW_FILE, make_error_finding
from missiondeck.acp.validation.events import AcpEvent
from missiondeck.acp.validation.syntax import SECTION_PATTERN, find_line_numbers, split_sections
from missiondeck.common.findings import Finding

REVIEW_SECTIONS = ("Context", "Position", "Concerns", "Required Changes", "Questions")
V2_PHRASES = ("Reviewed primary deliverable:", "Review Scope:", "Primary deliverable completeness")

_SEPARATOR_PATTERN = re.compile(r"\s-\s")
_MAX_SEQ_DIGITS = 100
_SECTIONS_BY_LABEL = {name.lower(): name for name in (*REVIEW_SECTIONS, "Review Scope")}


class ReviewEntry(NamedTuple):
    seq: int
    line: int
    text: str

    @property
    def sections(self) -> dict[str, str]:
        """The text of each section. A label can be plain (`Position:`), bold or a subheading."""
        lines_by_section: dict[str, list[str]] = {}
        lines: list[str] = []
        for line in self.text.split("\n"):
            label, _, inline_text = line.partition(":")
            if name := _SECTIONS_BY_LABEL.get(label.strip("#*_ \t").lower()):
                lines = lines_by_section.setdefault(name, [])
                line = inline_text.lstrip("*_").strip()
            lines.append(line)
        return {name: "\n".join(lines).strip() for name, lines in lines_by_section.items()}


def parse_reviews(text: str) -> dict[int, ReviewEntry]:
    """Return the reviews in `text`, by the seq in their headings."""
    reviews = {}
    for line, (title, body) in zip(
        find_line_numbers(SECTION_PATTERN, text), split_sections(text), strict=True
    ):
        if heading := _parse_heading(title):
            reviews[heading[0]] = ReviewEntry(heading[0], line, body.strip())
    return reviews


def check_reviews(
    text: str, events: Sequence[AcpEvent], primary_ref: str | None
) -> Iterator[Finding]:
    unmatched_senders = {
        event.seq: event.sender for event in events if event.name == "review_submitted"
    }
    if unmatched_senders and primary_ref is not None:
        for phrase in (primary_ref, *V2_PHRASES):
            if phrase not in text:
                yield make_error_finding("review-scope", REVIEW_FILE, f"must contain `{phrase}`")

    line_numbers: list[int] = []
    for index, title in enumerate(SECTION_PATTERN.findall("\n" + text)):
        if not (heading := _parse_heading(title)):
            continue
        seq, heading_prefix = heading
        sender = unmatched_senders.pop(seq, None)
        if sender is None:
            rule = "review-unlogged"
            message = f"seq {seq} has no unmatched review_submitted event"
        elif not _has_author(heading_prefix, sender):
            rule, message = "review-author", f"this heading must name {sender}, who sent seq {seq}"
        else:
            continue
        line_numbers = line_numbers or find_line_numbers(SECTION_PATTERN, text)
        yield make_error_finding(rule, REVIEW_FILE, message, line_numbers[index])
    for seq, sender in unmatched_senders.items():
        yield make_error_finding(
            "review-missing", REVIEW_FILE, f"needs a heading `## <time> - {sender} - seq {seq}`"
        )


def _parse_heading(title: str) -> tuple[int, str] | None:
    """Return the seq in `title` and the `<text> - <participant>` before it, or None."""
    match title.strip().rsplit(None, 3):
        case [heading_prefix, "-", "seq", digits] if (
            digits.isdecimal() and _SEPARATOR_PATTERN.search(heading_prefix)
        ):
            return int(digits) if len(digits) <= _MAX_SEQ_DIGITS else 0, heading_prefix
    return None


def _has_author(heading_prefix: str, sender: str) -> bool:
    # Match from the right, because both the free text and a participant id can contain dashes.
    leading_text = heading_prefix.removesuffix(sender)
    return leading_text[-1:].isspace() and leading_text.rsplit(None, 1)[1:] == ["-"]
