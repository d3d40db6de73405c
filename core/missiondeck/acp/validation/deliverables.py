"""Validation of v2 deliverables: their text, their events and the decisions that cite them."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from missiondeck.acp.constants import (
    DECISIONS_FILE,
    EVENT_LOG_FILE,
    PROTOCOL_FILE,
    format_value,
    make_error_finding,
)
from missiondeck.acp.validation.declaration import DeclaredDeliverable
from missiondeck.acp.validation.events import SUPPORTING_ROLE, AcpEvent
from missiondeck.acp.validation.syntax import (
    INLINE_SPACE,
    SECTION_PATTERN,
    SUBSECTION_PATTERN,
    find_line_numbers,
    split_sections,
)
from missiondeck.common.findings import Finding

STATUS_PATTERN = re.compile(
    rf"\nStatus:{INLINE_SPACE}*+(Draft|In Review|Frozen){INLINE_SPACE}*+(?![^\n])"
)


def get_frozen_refs(events: Iterable[AcpEvent]) -> set[str | None]:
    return {event.doc for event in events if event.name == "deliverable_frozen"}


def check_deliverable_text(
    deliverable: DeclaredDeliverable, text: str, is_frozen: bool
) -> Iterator[Finding]:
    ref = deliverable.ref
    status_match = STATUS_PATTERN.search("\n" + text)
    if status_match is None:
        message = "needs a line `Status: Draft`, `Status: In Review` or `Status: Frozen`"
        yield make_error_finding("deliverable-status", ref, message)
    elif is_frozen and status_match[1] != "Frozen":
        message = f"a frozen deliverable must have `Status: Frozen`, not {status_match[1]}"
        yield make_error_finding(
            "deliverable-status", ref, message, find_line_numbers(STATUS_PATTERN, text)[0]
        )

    sections = split_sections(text)
    bodies = dict(reversed(sections))
    if missing_sections := [name for name in deliverable.sections if name not in bodies]:
        yield make_error_finding(
            "deliverable-section", ref, f"needs the sections: {', '.join(missing_sections)}"
        )
    if not is_frozen:
        return
    if blank_sections := [
        name for name in deliverable.sections if not bodies.get(name, name).strip()
    ]:
        section_index = [name for name, _ in sections].index(blank_sections[0])
        line = find_line_numbers(SECTION_PATTERN, text)[section_index]
        message = f"a frozen deliverable may have no blank section: {', '.join(blank_sections)}"
        yield make_error_finding("deliverable-blank", ref, message, line)


def check_deliverable_events(
    events: Iterable[AcpEvent],
    deliverables: Sequence[DeclaredDeliverable],
    documents: Mapping[str, bytes],
) -> Iterator[Finding]:
    declared_refs = {(deliverable.role, deliverable.ref) for deliverable in deliverables}
    digests: dict[str, str] = {}
    for event in events:
        if event.role is None:
            continue
        if event.doc is None or (event.role, event.doc) not in declared_refs:
            refs = ", ".join(
                deliverable.ref for deliverable in deliverables if deliverable.role == event.role
            )
            message = (
                f"doc {format_value(event.doc)} is not a {event.role} ref "
                f"({refs or 'none declared'})"
            )
            yield make_error_finding("deliverable-event", EVENT_LOG_FILE, message, event.line)
            return
        if event.name == "deliverable_frozen" and event.doc in documents:
            if event.doc not in digests:
                digests[event.doc] = hashlib.sha256(documents[event.doc]).hexdigest()
            if event.sha256 != digests[event.doc]:
                message = (
                    f"the freeze at seq {event.seq} has sha256 {format_value(event.sha256)}, "
                    f"but this file's is {digests[event.doc]}"
                )
                yield make_error_finding("deliverable-hash", event.doc, message)


def check_frozen_flags(
    deliverables: Iterable[DeclaredDeliverable], frozen_refs: set[str | None]
) -> Iterator[Finding]:
    for deliverable in deliverables:
        if deliverable.role == SUPPORTING_ROLE and deliverable.is_marked_frozen != (
            deliverable.ref in frozen_refs
        ):
            message = f"{deliverable.ref} must have `frozen: true` exactly when the log freezes it"
            yield make_error_finding("frozen-mark", PROTOCOL_FILE, message)


def check_decisions(text: str, refs: Sequence[str]) -> Iterator[Finding]:
    line_numbers: list[int] = []
    for decision_number, (title, body) in enumerate(split_sections(text, SUBSECTION_PATTERN), 1):
        if message := _find_decision_error(decision_number, title, body, refs):
            line_numbers = line_numbers or find_line_numbers(SUBSECTION_PATTERN, text)
            yield make_error_finding(
                "decision", DECISIONS_FILE, message, line_numbers[decision_number - 1]
            )


def _find_decision_error(
    decision_number: int, title: str, body: str, refs: Sequence[str]
) -> str | None:
    title_parts = title.split(None, 1)
    if len(title_parts) < 2 or title_parts[0] != f"D{decision_number}.":
        return f"this heading must read `### D{decision_number}. <title>`"
    for label in ("- Decision:", "- Reflected in:"):
        if label not in body:
            return f"D{decision_number} needs a line `{label} …`"
    for ref in refs:
        if ref in body:
            return None
    return f"D{decision_number} must cite a declared deliverable, such as {refs[0]}"
