"""Validation of conclusion.md, which applies after the `completed` event."""

import re
from collections.abc import Iterator

from missiondeck.acp.constants import CONCLUSION_FILE, make_error_finding
from missiondeck.acp.validation.syntax import (
    INLINE_SPACE,
    SECTION_PATTERN,
    find_line_numbers,
    get_line_number,
)
from missiondeck.common.findings import Finding

_LEADING_SECTIONS = ("Decision Outcome", "Rationale")
_TRAILING_SECTIONS = (
    "Assumptions",
    "Deferred Follow-ups",
    "Implementation Blockers",
    "Next Action",
)
CONCLUSION_SECTIONS = {
    1: (*_LEADING_SECTIONS, "Accepted Decisions", "Implementation Approach", *_TRAILING_SECTIONS),
    2: (
        *_LEADING_SECTIONS,
        "Deliverable Receipt",
        "Accepted Decisions Summary",
        "Readiness Result",
        *_TRAILING_SECTIONS,
    ),
}

_OUTCOME_PATTERN = re.compile(
    rf"\n{INLINE_SPACE}*+-{INLINE_SPACE}*+\[(proceed|do_not_proceed|defer|blocked)\](?!\S)"
)
_PLACEHOLDER_PATTERN = re.compile(r"\b(?:TBD|TODO|unresolved|待定)\b", re.IGNORECASE)


def parse_outcome(text: str) -> str | None:
    """Return the outcome in `text`, or None unless it states exactly one."""
    outcomes: list[str] = _OUTCOME_PATTERN.findall("\n" + text)
    return outcomes[0] if len(outcomes) == 1 else None


def check_conclusion(text: str, version: int, primary_ref: str | None) -> Iterator[Finding]:
    titles = set(map(str.strip, SECTION_PATTERN.findall("\n" + text)))
    if missing_sections := [name for name in CONCLUSION_SECTIONS[version] if name not in titles]:
        yield make_error_finding(
            "conclusion-section",
            CONCLUSION_FILE,
            f"needs the sections: {', '.join(missing_sections)}",
        )
    if parse_outcome(text) in (None, "blocked"):
        message = "needs exactly one outcome: `- [proceed]`, `- [do_not_proceed]` or `- [defer]`"
        line = max(find_line_numbers(_OUTCOME_PATTERN, text), default=None)
        yield make_error_finding("conclusion-outcome", CONCLUSION_FILE, message, line)
    if placeholder := _find_placeholder(text):
        message = f"the word {placeholder[0]!r} counts as a placeholder; reword it"
        line = get_line_number(text, placeholder.start())
        yield make_error_finding("conclusion-placeholder", CONCLUSION_FILE, message, line)
    if primary_ref is not None and primary_ref not in text:
        yield make_error_finding(
            "conclusion-ref", CONCLUSION_FILE, f"must name the primary deliverable {primary_ref}"
        )


def _find_placeholder(text: str) -> re.Match[str] | None:
    # Substring prefilter: without it, this regex is the slowest step of reading a folder.
    folded_text = text.casefold()
    if (
        "tbd" in folded_text
        or "todo" in folded_text
        or "unresolved" in folded_text
        or "待定" in folded_text
    ):
        return _PLACEHOLDER_PATTERN.search(text)
    return None
