"""The header and the check rows of a review session."""

from collections.abc import Iterator

from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.review.changes.acp_folder import list_reviewed_folders
from missiondeck.review.checks.model import Cause, Check
from missiondeck.review.session import ReviewSession
from missiondeck.text import format_count, format_excerpt
from missiondeck_console.presentation import mission_labels, review_summary
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    add_fallbacks,
    join_parts,
    make_cell,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.review_files import (
    LineCounts,
    format_file_row,
    format_line_counts,
)

_MAX_DIFFERENCES_SHOWN = 3
_MAX_PREVIEWED_FILES = 50
_MIN_TITLE_WIDTH = 20


def format_header(
    session: ReviewSession, line_counts: LineCounts | None, reload_key: str, width: int
) -> list[Line]:
    """Return the title line for `width` cells, and a line for each warning."""
    review, source = session.review, session.source
    lines = [_format_title_line(session, line_counts, width)]
    if session.is_stale:
        lines += _format_stale(session, reload_key)
    lines += mission_labels.format_approval_status(review.view, is_external=not source.workspace)
    lines += review_summary.format_outcome_warnings(review)
    if session.mission.state == "awaiting_approval" and (reason := source.read_only_reason):
        lines.append(make_line(("read-only  ", "info"), (reason, "muted"), wrap_indent=11))
    return lines


def format_verdict_hint(session: ReviewSession) -> list[Line]:
    """Return a sentence on what prevents signing, if anything does."""
    no_gos = session.unwaived_no_gos
    if session.is_stale or session.mission.state == "approved":
        return []
    if no_gos:
        can_waive = all(check.waivable for check in no_gos)
        hint = "Fix the cause, or waive it." if can_waive else "It cannot be signed like this."
        names = ", ".join(check.name for check in no_gos)
        return [make_line(("NO-GO  ", "bad bold"), f"{names}. ", (hint, "muted"), wrap_indent=7)]
    if not session.is_awaiting_owner:
        owner_name = ids.shorten_id(session.mission.owner.id)
        return [make_line((f"It is for {owner_name} to sign, elsewhere.", "muted"))]
    return []


def render_preview(session: ReviewSession) -> list[Line]:
    """Return the checks and changed files. No-gos are first, because a preview is truncated."""
    checks = sorted(session.checks, key=lambda check: check.go)
    changed_files = [file for file in session.files if file.is_changed_since_request]
    file_rows = [format_file_row(session, file) for file in changed_files[:_MAX_PREVIEWED_FILES]]
    if omitted_count := len(changed_files) - len(file_rows):
        file_rows.append(make_line((f"… and {omitted_count:,} more", "muted")))
    return [
        *review_summary.format_outcome_warnings(session.review),
        BLANK_LINE,
        *(format_check_row(session, check) for check in checks),
        *mission_labels.format_section("Changed since your change request", file_rows),
    ]


def format_check_row(session: ReviewSession, check: Check) -> Line:
    name_width = min(16, max(len(other.name) for other in session.checks))
    label, style = review_summary.get_check_status(session.review, check, session.waivers)
    return make_line(
        make_cell(label, 7, style),
        make_cell(check.name, name_width),
        "  ",
        (check.detail, "muted" if check.go else ""),
        wrap_indent=name_width + 9,
    )


def format_check_details(session: ReviewSession, check: Check) -> list[Line]:
    label, style = review_summary.get_check_status(session.review, check, session.waivers)
    lines = [make_line((f"{label}  ", style), (check.name, "strong"))]
    lines += (
        make_link(format_cause(cause), locate_cause(session, cause)) for cause in check.causes
    )
    if check.go:
        lines.append(make_line(check.detail))
    elif check.id in session.waivers:
        reason = mission_labels.format_quote(session.waivers[check.id])
        lines += mission_labels.format_section("Your waiver", reason, "signed into the Approval")
    elif session.is_awaiting_owner:
        hint = "This cannot be waived."
        if check.waivable:
            hint = "You may waive this. Your reason is signed into the Approval."
        lines += [BLANK_LINE, make_line((hint, "muted"))]
    if list_log_artifacts(session, check):
        lines += [BLANK_LINE, make_line(("Open this check to read its log.", "muted"))]
    lines += (
        make_link(
            make_line(("! ", "warn"), entry.text, wrap_indent=2), locate_cause(session, entry)
        )
        for entry in check.observations
    )
    if check.id == "artifacts":
        lines += [BLANK_LINE, *map(format_artifact_hash, session.review.artifacts)]
    return lines + review_summary.format_check_context(session.review, check)


def list_log_artifacts(session: ReviewSession, check: Check) -> list[ArtifactRef]:
    """Return the logs of the executed `check`, which need not be among the signed Artifacts."""
    known = {artifact.hash: artifact for artifact in session.review.artifacts}
    return [
        known.get(log_hash) or ArtifactRef(hash=log_hash, name=f"{check.name} log", media_type="")
        for log_hash in check.log_hashes
    ]


def format_cause(cause: Cause) -> Line:
    return make_line(("✗ ", "bad"), cause.text, wrap_indent=2)


def format_artifact_hash(artifact: ArtifactRef) -> Line:
    short_hash = artifact.hash.removeprefix("sha256:")[:12]
    return make_line((short_hash, "code"), "  ", artifact.name, wrap_indent=14)


def locate_cause(session: ReviewSession, cause: Cause) -> Location | None:
    """Return the view that shows `cause`, or None if it is in the review or on another host."""
    if cause.kind == "work":
        return Location("mission", session.mission.id, cause.target)
    folders = list_reviewed_folders(session.review.change_sources)
    is_local = any(str(folder.path) == cause.target for folder in folders)
    if cause.kind in ("mission", "receipt") or (cause.kind == "folder" and is_local):
        return Location(cause.kind, cause.target)
    return None


def locate_check_subject(session: ReviewSession, check: Check) -> Location | None:
    """Return the view that shows the data that `check` inspected, if there is one."""
    if folder := review_summary.find_checked_folder(session.review, check):
        return Location("folder", str(folder.path)) if folder.path else None
    if check.name == "receipts":
        return Location("receipts", session.mission.goal_hash)
    if check.name in ("state", "work", "children", "deadline"):
        return Location("mission", session.mission.id)
    return None


def _format_title_line(session: ReviewSession, line_counts: LineCounts | None, width: int) -> Line:
    """Shorten the verdict, then the size, until a part of the title fits in `width`."""
    title, revision = session.review.record.title, (f"rev {session.review.revision}", "muted")
    file_count = format_count(sum(file.role == "change" for file in session.files), "file")
    target = make_line((session.target, "code"), (" ← ", "muted")) if session.target else ""
    counts = format_line_counts(line_counts)
    size = join_parts([make_line(target, file_count), counts], " ")
    verdicts = _format_verdicts(session)
    variants = [*((size, verdict) for verdict in verdicts), (counts, verdicts[-1])]
    title_width = make_line(title).width
    for details, verdict in variants:
        details = join_parts([revision, details], "  ")
        free_width = width - details.width - verdict.width - 4
        if free_width >= min(title_width, _MIN_TITLE_WIDTH):
            break
    cell = make_cell(title, max(1, min(title_width, free_width)), "strong")
    line = make_line(cell, "  ", details, right=verdict)
    return add_fallbacks(line, make_line(revision, "  ", verdict))


def _format_verdicts(session: ReviewSession) -> tuple[Line, ...]:
    """Return the verdict in full, then ever shorter forms."""
    no_gos, waiver_count = session.unwaived_no_gos, len(session.waivers)
    names = format_excerpt(", ".join(check.name for check in no_gos), 30)
    if session.is_stale:
        return (make_line(("out of date", "bad")),) * 2
    if session.mission.state == "approved":
        state = make_line(mission_labels.format_mission_state(session.review.view))
        if not no_gos:
            return state, state
        warning = make_line(("! No-go since approval", "warn"))
        return make_line(warning, (f": {names}", "warn")), warning
    if no_gos:
        short, suffixes = make_line(("✗ NO-GO", "bad bold")), [f"  {names}"]
        if len(no_gos) == 1 and no_gos[0].log_hashes:
            suffixes.insert(0, f" · {format_excerpt(no_gos[0].detail, 60)}")
    elif waiver_count:
        waivers = f" with {format_count(waiver_count, 'waiver')}"
        short, suffixes = make_line(("✓ GO", "warn bold"), waivers), []
    else:
        short, suffixes = make_line(("✓ GO", "ok bold")), _list_go_suffixes(session)
    self_reported_count = session.review.record.count_self_reported_criteria()
    evidence = (f"{self_reported_count} self-reported" if self_reported_count else "", "warn")
    return tuple(join_parts([make_line(short, suffix), evidence]) for suffix in (*suffixes, ""))


def _list_go_suffixes(session: ReviewSession) -> list[str]:
    """Return what a GO rests on, longest first. For a commit, that is the executed checks."""
    commands = [check.command for check in session.review.record.checks]
    if not commands:
        return [" · no check was run" if session.review.manifest else " on every check"]
    return [f" · {', '.join(commands)} passed", f" · {format_count(len(commands), 'check')} passed"]


def _format_stale(session: ReviewSession, reload_key: str) -> Iterator[Line]:
    differences = [text[:120] for text in session.differences[:_MAX_DIFFERENCES_SHOWN]]
    if omitted_count := len(session.differences) - len(differences):
        differences.append(f"and {omitted_count} more")
    yield make_line(
        ("■ SIGNING STOPPED  ", "bad bold"),
        "This review is out of date.",
        right=make_line((reload_key, "key"), " reloads"),
        style="removed",
    )
    yield make_line("  ", "; ".join(differences), wrap_indent=2, style="removed")
