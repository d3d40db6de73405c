"""Parsing and validation of readiness.md: classified items and checkboxes."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from unicodedata import normalize

from missiondeck.acp.constants import READINESS_FILE, format_value, make_error_finding
from missiondeck.acp.validation.syntax import INLINE_SPACE, find_line_matches
from missiondeck.common.findings import Finding

ITEM_STATUSES = ("resolved", "deferred_nonblocking", "blocking", "unresolved")
READY_LABEL = "Ready to implement"
CHECKED_BOX_PATTERN = re.compile(rf"\n{INLINE_SPACE}*+-{INLINE_SPACE}*+\[[xX]\](.*)")

# Markdown editors put a backslash before brackets and underscores.
_STATUS_ALTERNATIVES = "|".join(ITEM_STATUSES).replace("_", r"\\?_")
# The text is a lookahead because it may be on the next line, which can itself be an item.
_ITEM_PATTERN = re.compile(
    rf"\n{INLINE_SPACE}*+(?:[-*+•]|\d++[.)]){INLINE_SPACE}*+"
    rf"(?:\\?\[[ xX]\\?\]{INLINE_SPACE}*+)?"
    rf"(?:\*\*)?\\?\[((?ai:{_STATUS_ALTERNATIVES}))\\?\](?=\s*+(.*))"
)


class ReadinessItem(NamedTuple):
    status: str
    """One of `ITEM_STATUSES`."""
    text: str
    line: int

    @property
    def is_missing_reason(self) -> bool:
        return self.status == "deferred_nonblocking" and "reason:" not in self.text.lower()

    @property
    def open_reason(self) -> str | None:
        """The reason that the item is open, or None if it is closed."""
        if self.status in ("blocking", "unresolved"):
            return f"is {self.status}; resolve it, or defer it with a reason"
        if "TBD" in self.text:
            return "still contains TBD; resolve it"
        return "is deferred without a reason; add `Reason: …`" if self.is_missing_reason else None

    def to_json(self) -> dict[str, object]:
        return {"status": self.status, "text": self.text, "line": self.line}


class CompletionGate(NamedTuple):
    text: str
    source: str
    """`objective` or `generated`."""
    is_checked: bool


class ReadinessChecklist(NamedTuple):
    items: tuple[ReadinessItem, ...] = ()
    checked_labels: frozenset[str] = frozenset()

    @property
    def is_ready(self) -> bool:
        """Whether the `Ready to implement` checkbox is checked."""
        return READY_LABEL in self.checked_labels or any(
            label.startswith(READY_LABEL) for label in self.checked_labels
        )

    def group_by_status(self) -> dict[str, list[ReadinessItem]]:
        return {
            name: [item for item in self.items if item.status == name] for name in ITEM_STATUSES
        }


def parse_readiness(text: str) -> ReadinessChecklist:
    items = [
        ReadinessItem(match[1].lower().replace("\\", ""), match[2].strip(), line)
        for line, match in find_line_matches(_ITEM_PATTERN, text)
    ]
    return ReadinessChecklist(
        tuple(items), frozenset(map(str.strip, CHECKED_BOX_PATTERN.findall("\n" + text)))
    )


def check_readiness_items(
    readiness: ReadinessChecklist, logged_events: frozenset[str]
) -> Iterator[Finding]:
    has_acceptance = "decision_accepted" in logged_events
    for item in readiness.items:
        if item.open_reason and (has_acceptance or item.is_missing_reason):
            finding = make_error_finding(
                "open-item",
                READINESS_FILE,
                f"{format_value(item.text)} {item.open_reason}",
                item.line,
            )
            if has_acceptance:
                yield finding
            else:
                yield finding._replace(rule="acp.deferred-reason", severity="warning")


def check_required_checkboxes(
    readiness: ReadinessChecklist,
    gates: Iterable[CompletionGate],
    logged_events: frozenset[str],
    version: int,
) -> Iterator[Finding]:
    if "readiness_passed" not in logged_events:
        return
    if not readiness.is_ready:
        yield make_error_finding(
            "not-ready", READINESS_FILE, f"needs the checked item `- [x] {READY_LABEL}`"
        )
    if version == 2 or "completed" in logged_events:
        unchecked_gates = [gate.text for gate in gates if not gate.is_checked]
        normalized_labels = (
            {normalize("NFKC", label) for label in readiness.checked_labels}
            if unchecked_gates
            else ()
        )
        for text in unchecked_gates:
            message = f"needs the checked item `- [x] {text}`"
            if normalize("NFKC", text) in normalized_labels:
                message += "; an existing item differs only in its Unicode normal form or spaces"
            yield make_error_finding("gate-unticked", READINESS_FILE, message)
