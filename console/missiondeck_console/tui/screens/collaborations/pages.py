"""The pages of the detail view: the overview of a step, and the diff of a document."""

from collections.abc import Iterator, Sequence

from missiondeck.acp.constants import EVENT_LOG_FILE
from missiondeck.acp.timeline import TimelineStep
from missiondeck.common.findings import Finding
from missiondeck.text import format_duration
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_cell,
    make_field,
    make_heading,
    make_line,
    make_link,
    make_paragraph,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.screens.collaborations import formatting
from missiondeck_console.tui.screens.collaborations.loader import LoadedFolder
from missiondeck_console.tui.widgets.diff import render_diff

_MAX_THREAD_ANCESTORS = 3
_MAX_QUOTED_LINE_LENGTH = 2000


def render_current_overview(loaded_folder: LoadedFolder, findings: Sequence[Finding]) -> list[Line]:
    """Render the current state of the folder, with its findings first."""
    folder, event_count = loaded_folder.folder, len(loaded_folder.timeline)
    lines = [
        *formatting.render_awaiting_agents_notice(folder),
        *formatting.render_findings(folder, findings),
    ]
    if (invalid_line := loaded_folder.timeline.invalid_line) is not None:
        lines += (BLANK_LINE, make_heading("The log stops at this line", EVENT_LOG_FILE))
        lines.append(make_line((invalid_line[:_MAX_QUOTED_LINE_LENGTH], "bad")))
    elif event_count:
        lines += _render_step(loaded_folder, loaded_folder.timeline.step(event_count))
    lines += formatting.render_readiness(folder.readiness)
    lines += formatting.render_gates(folder, folder.readiness)
    return [*lines, *formatting.render_metadata(folder)][1:]


def render_past_overview(loaded_folder: LoadedFolder, seq: int) -> list[Line]:
    lines = list(_render_step(loaded_folder, loaded_folder.timeline.step(seq)))
    if readiness := loaded_folder.versions.find_readiness(seq):
        lines += formatting.render_readiness(readiness)
        lines += formatting.render_gates(loaded_folder.folder, readiness)
    else:
        lines += (
            BLANK_LINE,
            make_heading("Readiness"),
            make_line(("Not known for this step.", "muted")),
        )
    return lines[1:]


def render_unknown_version(name: str, seq: int) -> list[Line]:
    explanation = (
        "ACP keeps only the current text, and this version is not in the history or in git."
    )
    return [
        make_line((f"No version of {name} from seq {seq:,} is known.", "warn")),
        make_line((explanation, "muted")),
    ]


def render_version_diff(
    loaded_folder: LoadedFolder, name: str, seq: int, is_live: bool
) -> list[Line]:
    """Render the diff of document `name` from `seq - 1` to `seq`, or to its current content."""
    if seq <= 1:
        return [make_line(("There is no step before the first.", "muted"))]
    before = loaded_folder.versions.find_version(name, seq - 1)
    after = loaded_folder.versions.find_version(name, seq)
    content = (
        loaded_folder.folder.documents.get(name) if is_live else after.content if after else None
    )
    if before is None or content is None:
        return render_unknown_version(name, seq if content is None else seq - 1)
    diff = render_diff(before.content, content)
    range_label = f"From seq {seq - 1:,} to {'now' if is_live else f'seq {seq:,}'}  "
    return [make_line((range_label, "muted"), diff.summary), *diff.lines]


def _render_step(loaded_folder: LoadedFolder, step: TimelineStep) -> Iterator[Line]:
    event = step.event
    title = make_line((event.name, "heading"), (" from ", "muted"), (event.sender, "accent"))
    yield from (
        BLANK_LINE,
        make_heading(title, formatting.format_event_time(event)),
        *make_paragraph(event.summary),
        BLANK_LINE,
    )
    yield make_field("next", step.next_action)
    if step.response_seconds is not None:
        yield make_field("response", format_duration(step.response_seconds))
    if totals := [
        f"{name} {format_duration(seconds)}"
        for name, seconds in step.total_response_seconds.items()
        if seconds
    ]:
        yield make_field("total", join_parts(totals))
    if event.sha256:
        yield make_field("sha256", (event.sha256, "code"))
    for name in loaded_folder.versions.document_names if event.seq > 1 else ():
        before, after = (
            loaded_folder.versions.find_version(name, seq) for seq in (event.seq - 1, event.seq)
        )
        if before and after and before.content != after.content:
            diff_summary = render_diff(before.content, after.content).summary
            yield make_field("changed", (name, "code"), "  ", diff_summary)
    if step.review:
        yield from (BLANK_LINE, make_heading("Review", "from the current review.md"))
        for label, text in (step.review.sections or {"": step.review.text}).items():
            yield from (make_line((label, "info bold")), *make_paragraph(text, indent=2))
    thread = [*step.thread[-_MAX_THREAD_ANCESTORS:], event, *step.replies]
    if thread[1:]:
        omissions = [f"continues before seq {thread[0].seq:,}"] if thread[0].reply_to else []
        if step.omitted_reply_count:
            omissions.append(f"{step.omitted_reply_count:,} more replies")
        yield from (BLANK_LINE, make_heading("Thread", " · ".join(omissions)))
        for thread_event in thread:
            marker = make_cell(
                "●" if thread_event is event else "↳" if thread_event.seq > event.seq else "│",
                2,
                "muted",
            )
            location = Location("folder", loaded_folder.folder.path, None, thread_event.seq)
            yield make_link(
                make_line(marker, formatting.render_event(thread_event), wrap_indent=5), location
            )
