"""The sections of a review's text, for the CLI and the console."""

from collections.abc import Iterator, Mapping

from missiondeck.missions.domain.planned_work import is_finished_integration
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.review.changes.acp_folder import get_folder_check_id, list_reviewed_folders
from missiondeck.review.checks.model import Check
from missiondeck.review.poll import Review
from missiondeck.text import format_count
from missiondeck_console.presentation import mission_labels, review_terms
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_cell,
    make_field,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.mission_labels import format_quote, format_section
from missiondeck_console.presentation.review_commands import build_verify_commands
lazy from missiondeck.bridge.drift import LinkedFolderState

_NEGATIVE_OUTCOMES = {
    "do_not_proceed": ("DO NOT PROCEED", "concluded against proceeding"),
    "defer": ("DEFER", "deferred the decision"),
}


def get_check_status(review: Review, check: Check, waivers: Mapping[str, str]) -> tuple[str, str]:
    """Return the label and the style of the status of `check`."""
    if check.go:
        return "GO", "ok bold"
    if check.id in waivers:
        return "WAIVED", "warn bold"
    if check.id == "state" and review.view.approval_status == "verified":
        return "SIGNED", "ok bold"
    return "NO-GO", "bad bold"


def format_summary(review: Review, comment: str) -> list[Line]:
    """Return every section of `review`, with the owner's unsigned `comment`."""
    record, mission = review.record, review.view.mission
    request = mission.change_request if mission.is_live else None
    budget = mission_labels.format_budget(record.limits, record.used, record.currency)
    folders = list_reviewed_folders(review.change_sources)
    lines = [
        *_format_approval(review),
        *format_section("Your comment", format_quote(comment) if comment else []),
        *format_section("Your change request", format_quote(request.feedback) if request else []),
        *mission_labels.format_objective(record.title, record.objective),
        *format_limitations(review),
        *format_criteria(review),
        *review_terms.format_removed_files(record),
        *(line for folder in folders for line in _format_folder(folder)),
        *_format_children(review),
        *format_section("Budget spent", budget),
        *format_terms(review),
        *format_work(review),
    ]
    return lines[1:]  # Each section starts with a blank line.


def format_check_context(review: Review, check: Check) -> list[Line]:
    """Return the section of the summary that `check` is about, if there is one."""
    if folder := find_checked_folder(review, check):
        return _format_folder(folder)
    match check.base_id:
        case "criteria" | "gates" | "evidence":
            return format_criteria(review)
        case "work" | "origins":
            return format_work(review)
        case "children":
            return _format_children(review)
    return []


def find_checked_folder(review: Review, check: Check) -> LinkedFolderState | None:
    folders = list_reviewed_folders(review.change_sources)
    return next((item for item in folders if get_folder_check_id(item) == check.base_id), None)


def format_outcome_warnings(review: Review) -> Iterator[Line]:
    """Yield a warning for each negative ACP outcome, because such an outcome passes the poll."""
    for folder in list_reviewed_folders(review.change_sources):
        if folder.conclusion and folder.conclusion.outcome in _NEGATIVE_OUTCOMES:
            label, description = _NEGATIVE_OUTCOMES[folder.conclusion.outcome]
            text = f"The agents in {folder.link.path} {description}."
            yield make_line((f"▲ {label}  ", "warn bold"), (text, "warn"), wrap_indent=2)


def format_limitations(review: Review) -> list[Line]:
    lines = [make_line(("? ", "warn"), text, wrap_indent=2) for text in review.limitations]
    return format_section("What cannot be verified here", lines)


def format_criteria(review: Review) -> list[Line]:
    """Return the definition of done, with the Evidence for each criterion."""
    if review.source.workspace is None:
        return _format_unlinked_criteria(review)
    failing_targets = {cause.target for check in review.checks for cause in check.causes}
    lines: list[Line] = []
    for criterion in review.record.criteria:
        all_evidence = review.record.list_evidence(criterion)
        if criterion.criterion_id in failing_targets:
            glyph = ("✗ ", "bad")
        elif all(entry.self_reported for entry in all_evidence if entry.result == "passed"):
            glyph = ("◐ ", "warn")
        else:
            glyph = ("● ", "ok")
        if lines:
            lines.append(BLANK_LINE)
        lines.append(make_line(glyph, (criterion.description, "strong"), wrap_indent=2))
        lines += (mission_labels.format_evidence(evidence, 2) for evidence in all_evidence)
        if not all_evidence:
            lines.append(make_line(("  no Evidence", "bad")))
    return format_section("Definition of done", lines)


def _format_unlinked_criteria(review: Review) -> list[Line]:
    """An SDK deployment's Evidence names no criterion, so it is listed by WorkItem."""
    criterion_lines = [
        make_line(("○ ", "muted"), criterion.description, wrap_indent=2)
        for criterion in review.record.criteria
    ]
    evidence_lines = []
    for item in review.record.work:
        if item.evidence:
            evidence_lines.append(make_line((ids.shorten_id(item.id), "strong")))
            evidence_lines += (mission_labels.format_evidence(entry, 2) for entry in item.evidence)
    return [
        *format_section("Definition of done", criterion_lines),
        *format_section("Evidence", evidence_lines),
    ]


def _format_approval(review: Review) -> list[Line]:
    if review.view.mission.state != "approved" or review.view.approval_status != "verified":
        return []
    approval = Approval.parse_document(review.view.mission.approval)
    scope = f"revision {approval.mission_revision}, {format_count(len(review.hashes), 'Artifact')}"
    lines = [make_field("signed", scope, (" · ", "muted"), ("verified with the pinned key", "ok"))]
    lines += (make_field("condition", (condition, "warn")) for condition in approval.conditions)
    if approval.comments:
        lines.append(make_field("comment", approval.comments))
    for index, command in enumerate(build_verify_commands(review)):
        line = make_field("" if index else "to verify", ("$ ", "muted"), (command, "code"))
        lines.append(line._replace(wrap_indent=line.wrap_indent + 2))
    return format_section("Approval", lines, mission_labels.format_local_time(approval.occurred_at))


def _format_folder(folder: LinkedFolderState) -> list[Line]:
    location = Location("folder", str(folder.path)) if folder.path else None
    name = (folder.link.path, "link" if location else "")
    lines = [make_field("folder", make_link(name, location))]
    if folder.path is None or folder.error:
        reason = folder.error or "is in another checkout; read its pinned files instead"
        lines.append(make_field("", (reason, "warn")))
    outcome, questions = folder.conclusion or (None, ())
    style = "warn bold" if outcome in _NEGATIVE_OUTCOMES else "ok"
    lines.append(make_field("outcome", (f"[{outcome}]", style) if outcome else "none yet"))
    lines += (make_field("deferred", question) for question in questions)
    return format_section("Collaboration", lines, f"{len(questions)} deferred" if questions else "")


def _format_children(review: Review) -> list[Line]:
    lines = []
    for child in review.children:
        title = make_link((child.mission.title, "link"), Location("review", child.mission.id))
        owner = (f" · {ids.shorten_id(child.mission.owner.id)}", "muted")
        state = make_line(mission_labels.format_mission_state(child), owner)
        lines.append(make_line(title, right=state))
    return format_section("Children", lines)


def format_terms(review: Review) -> list[Line]:
    return format_section("Terms", list(review_terms.format_mission_terms(review.record)))


def format_work(review: Review) -> list[Line]:
    lines = []
    for item in review.record.work:
        if is_finished_integration(item.holder, item.state):
            continue
        if item.is_superseded:
            glyph, style, state = "–", "muted", "superseded"
        else:
            glyph, style = mission_labels.WORK_STATE_GLYPHS[item.state]
            state = "" if item.state == "verified" else item.state
        location = Location("mission", review.view.mission.id, item.id)
        name = make_link(make_cell(ids.shorten_id(item.id), 14), location)
        holder = (ids.shorten_id(item.holder or ""), "muted")
        details = join_parts([(state, style), (item.reason or "", "muted"), item.goal, holder])
        lines.append(make_line((f"{glyph} ", style), name, " ", details, wrap_indent=17))
        lines += review_terms.format_work_terms(item, review.record)
    return format_section("Work", lines)
