"""Renders parts of a collaboration's state as styled lines."""

import os
from collections.abc import Iterator, Sequence

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.validation.events import AcpEvent
from missiondeck.acp.validation.readiness import ReadinessChecklist
from missiondeck.acp.validation.state_machine import PHASES, CollaborationState
from missiondeck.common.findings import Finding
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    add_fallbacks,
    format_finding,
    join_parts,
    make_age,
    make_cell,
    make_field,
    make_heading,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location

OUTCOME_STYLES = {"proceed": "ok bold", "do_not_proceed": "bad bold", "defer": "warn bold"}

_MAX_SUMMARY_LENGTH = 400
_STATUS_LABELS = {
    "blocking": ("blocking", "bad"),
    "unresolved": ("unresolved", "warn"),
    "deferred_nonblocking": ("deferred", "info"),
    "resolved": ("resolved", "ok"),
}


def render_phase_progress(phase: str | None, progress_phase: str | None) -> Line:
    """Render the sequence of phases. `progress_phase` is the last phase before any `blocked`."""
    phase_index = PHASES.index(progress_phase) if progress_phase in PHASES else -1
    current_label = (f"[{progress_phase}]", "ok bold" if phase == "completed" else "accent bold")
    if phase == "blocked":
        current_label = (f"{progress_phase} ✗ [blocked]", "bad bold")
    pending_labels = [(name, "muted") for name in PHASES[phase_index + 1 :] if phase != "blocked"]

    def render_variant(
        completed_format: str, separator: str, named_pending_count: int = len(PHASES)
    ) -> Line:
        completed_labels = [
            (completed_format.format(name), "ok") for name in PHASES[: max(0, phase_index)]
        ]
        remaining_labels = [
            *pending_labels[:named_pending_count],
            *(("○", "muted") for _ in pending_labels[named_pending_count:]),
        ]
        return join_parts(
            [*completed_labels, *([current_label] if phase_index >= 0 else []), *remaining_labels],
            (separator, "rule"),
        )

    return add_fallbacks(
        render_variant("{} ✓", " ─ "),
        render_variant("{} ✓", "  "),
        render_variant("{}✓", " "),
        render_variant("✓", " ─ "),
        render_variant("✓", " ─ ", named_pending_count=1),
    )


def render_wait_status(
    folder: Collaboration, state: CollaborationState, is_live: bool = True
) -> Line:
    age = (
        make_age(state.waiting_since.timestamp()) if is_live and state.waiting_since else BLANK_LINE
    )
    if state.waiting_for:
        names = (", ".join(state.waiting_for), "strong")
        return join_parts([make_line(("waiting for ", "muted"), names), age])
    if state.phase == "completed" and folder.outcome:
        outcome = (f"[{folder.outcome}]", OUTCOME_STYLES.get(folder.outcome, "strong"))
        return join_parts([make_line(("outcome ", "muted"), outcome), age])
    if state.phase == "blocked":
        return join_parts([("only a new round can follow", "warn"), age])
    return make_line(("no outcome" if state.phase else "no event can be read", "bad"))


def render_event(event: AcpEvent) -> Line:
    summary = (f"  {event.summary[:_MAX_SUMMARY_LENGTH]}", "muted")
    name = (event.name, get_event_style(event))
    return make_line(
        (f"{event.seq:>2} ", "muted"), name, " ", (event.sender, "accent"), summary, wrap_indent=3
    )


def get_event_style(event: AcpEvent) -> str:
    return {"blocked": "bad bold", "completed": "ok bold"}.get(event.name, "")


def format_event_time(event: AcpEvent, time_format: str = "%d %b %H:%M:%S") -> str:
    try:
        return event.at.astimezone().strftime(time_format)
    except ValueError, OverflowError:  # Conversion can overflow in the years 1 and 9999.
        return event.at.strftime(time_format)


def render_readiness_counts(readiness: ReadinessChecklist) -> Line:
    items = readiness.group_by_status()
    return join_parts(
        (f"{label} {len(items[name])}", style)
        for name, (label, style) in _STATUS_LABELS.items()
        if items[name]
    )


def render_readiness(readiness: ReadinessChecklist) -> Iterator[Line]:
    items = readiness.group_by_status()
    if readiness.items:
        yield from (BLANK_LINE, make_heading("Readiness"))
    for name, (label, style) in _STATUS_LABELS.items():
        for item in items[name]:
            yield make_line(make_cell(label, 12, style), item.text, wrap_indent=12)


def render_gates(folder: Collaboration, readiness: ReadinessChecklist) -> Iterator[Line]:
    checked_flags = [gate.text in readiness.checked_labels for gate in folder.gates]
    if checked_flags:
        yield from (
            BLANK_LINE,
            make_heading(
                "Gates", f"{sum(checked_flags)} of {len(checked_flags)} checked by agents"
            ),
        )
    for gate, is_checked in zip(folder.gates, checked_flags, strict=True):
        yield make_line(("✓ ", "ok") if is_checked else ("○ ", "muted"), gate.text, wrap_indent=2)


def render_findings(folder: Collaboration, findings: Sequence[Finding]) -> Iterator[Line]:
    if findings:
        yield from (BLANK_LINE, make_heading("Findings", str(len(findings))))
    for finding in findings:
        location = Location("folder", folder.path, finding.file, finding.line)
        yield make_link(render_finding(folder, finding), location)


def render_finding(folder: Collaboration, finding: Finding) -> Line:
    return format_finding(finding._replace(file=os.path.relpath(finding.file, folder.path)))


def render_metadata(folder: Collaboration) -> Iterator[Line]:
    yield from (BLANK_LINE, make_heading("About", f"ACP v{folder.version}"))
    names = (f"{name} (owner)" if name == folder.owner else name for name in folder.participants)
    yield make_field("agents", ", ".join(names))
    for item in folder.deliverables:
        name = make_link((item.ref, "code"), Location("folder", folder.path, item.ref))
        yield make_field(item.role, join_parts([name, (item.type or "", "muted")]))


def render_awaiting_agents_notice(folder: Collaboration) -> Iterator[Line]:
    if folder.is_awaiting_agents:
        instruction = " Copy a prompt for each participant, and give it to that agent."
        yield from (BLANK_LINE, make_line(("No agent has joined.", "warn bold"), instruction))
