"""Notices: conditions that violate no rule but need attention. They never set an exit code."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import (
    DECISIONS_FILE,
    EVENT_LOG_FILE,
    PROPOSAL_FILE,
    READINESS_FILE,
    REVIEW_FILE,
)
from missiondeck.acp.history.activity import read_last_edit_time
from missiondeck.acp.history.observations import CLOCK_TOLERANCE_SECONDS, stat_document
from missiondeck.acp.history.store import DocumentHistory
from missiondeck.acp.history.versions import DocumentVersions
from missiondeck.acp.validation.deliverables import STATUS_PATTERN
from missiondeck.acp.validation.events import AcpEvent
from missiondeck.acp.validation.reviews import REVIEW_SECTIONS, parse_reviews
from missiondeck.common.findings import Finding
from missiondeck.text import format_duration

_MAX_REVIEW_ROUNDS = 20
_ACCEPTANCE_RESET_EVENTS = ("question_classified", "decision_proposed")


def find_notices(
    collaboration: Collaboration,
    *,
    stall_seconds: float,
    history: DocumentHistory | None = None,
    now: datetime | None = None,
) -> list[Finding]:
    """Return all notices. A wait longer than `stall_seconds` at `now` counts as stalled."""
    return [
        *find_stall_notices(collaboration, stall_seconds, now),
        *find_document_notices(collaboration, history),
        *_find_unchecked_rounds(collaboration),
    ]


def find_stall_notices(
    collaboration: Collaboration, stall_seconds: float, now: datetime | None = None
) -> list[Finding]:
    """Return a notice if the folder has had no event or edit for `stall_seconds` at `now`."""
    waiting_since = collaboration.waiting_since
    if waiting_since is None or not collaboration.waiting_for or collaboration.log_error:
        return []
    now = now or datetime.now(UTC)
    wait_seconds = (now - waiting_since).total_seconds()
    if (
        wait_seconds <= stall_seconds
        or now.timestamp() - read_last_edit_time(collaboration) <= stall_seconds
    ):
        return []
    awaited_names = ", ".join(collaboration.waiting_for)
    message = (
        f"waiting for {awaited_names} for {format_duration(wait_seconds)}; "
        "check that they are still running"
    )
    return [
        _make_notice(
            collaboration, "stalled", EVENT_LOG_FILE, message, collaboration.events[-1].line
        )
    ]


def find_document_notices(
    collaboration: Collaboration, history: DocumentHistory | None = None
) -> list[Finding]:
    """Return the notices that depend only on the folder and `history`, not on the current time."""
    if collaboration.log_error or "proposal_submitted" not in collaboration.state.logged_events:
        return []
    versions = DocumentVersions(collaboration, history)
    return [
        *_find_edits_during_review(collaboration, versions),
        *_find_changes_after_acceptance(collaboration, versions),
        *_find_incomplete_reviews(collaboration),
    ]


def _find_edits_during_review(
    collaboration: Collaboration, versions: DocumentVersions
) -> Iterator[Finding]:
    for start_event, end_event in _list_review_rounds(collaboration)[-_MAX_REVIEW_ROUNDS:]:
        for name in (PROPOSAL_FILE, DECISIONS_FILE, READINESS_FILE):
            if _has_edit_between(collaboration, versions, name, start_event, end_event):
                message = (
                    f"was edited during the review that seq {start_event.seq} opened; "
                    "the reviewers may have read different texts"
                )
                yield _make_notice(collaboration, "edited-in-review", name, message)


def _find_unchecked_rounds(collaboration: Collaboration) -> Iterator[Finding]:
    if (round_count := len(_list_review_rounds(collaboration))) > _MAX_REVIEW_ROUNDS:
        message = (
            f"only the last {_MAX_REVIEW_ROUNDS} of {round_count:,} review rounds "
            "were checked for edits during the review"
        )
        yield _make_notice(collaboration, "rounds-unchecked", PROPOSAL_FILE, message)


def _has_edit_between(
    collaboration: Collaboration,
    versions: DocumentVersions,
    name: str,
    start_event: AcpEvent,
    end_event: AcpEvent | None,
) -> bool:
    if versions.recorded_observations:
        end_seq = end_event.seq if end_event else math.inf
        digests = {
            observation.digest
            for observation in versions.observations_by_name[name]
            if observation.has_overlap(start_event.seq, end_seq)
        }
        if len(digests) > 1:
            return True
    return _has_mtime_between(collaboration, name, start_event, end_event) and not any(
        observation.first_seq <= start_event.seq <= observation.last_seq
        for observation in versions.observations_by_name[name]
    )


def _list_review_rounds(collaboration: Collaboration) -> list[tuple[AcpEvent, AcpEvent | None]]:
    """Return the submission event and last event of each review round; None while it is open."""
    rounds: list[tuple[AcpEvent, AcpEvent | None]] = []
    for event in collaboration.events:
        if event.name == "proposal_submitted":
            rounds.append((event, event))
        elif event.name == "review_submitted":
            rounds[-1] = (rounds[-1][0], event)
    if collaboration.phase == "reviewing":
        rounds[-1] = (rounds[-1][0], None)
    return rounds


def _find_changes_after_acceptance(
    collaboration: Collaboration, versions: DocumentVersions
) -> Iterator[Finding]:
    acceptance: AcpEvent | None = None
    revised_refs: set[str | None] = set()
    for event in collaboration.events:
        if event.name in _ACCEPTANCE_RESET_EVENTS:
            acceptance, revised_refs = None, set()
        elif event.name == "decision_accepted":
            acceptance = acceptance or event
        elif acceptance and event.name == "deliverable_revised":
            revised_refs.add(event.doc)
    if acceptance is None:
        return
    for deliverable in collaboration.deliverables:
        if deliverable.ref in revised_refs or _has_changed_since(
            collaboration, versions, deliverable.ref, acceptance
        ):
            message = (
                f"changed after {acceptance.sender} accepted it at seq {acceptance.seq}; "
                "read the change before you rely on that acceptance"
            )
            yield _make_notice(collaboration, "changed-after-acceptance", deliverable.ref, message)


def _has_changed_since(
    collaboration: Collaboration, versions: DocumentVersions, ref: str, acceptance: AcpEvent
) -> bool:
    """Return whether deliverable `ref` changed after `acceptance`.

    The status line is ignored, because a freeze must change it.
    """
    if ref not in collaboration.documents:
        return False
    current_text = "\n" + collaboration.get_text(ref)
    accepted_version = (
        versions.find_observed_version(ref, acceptance.seq)
        if versions.recorded_observations
        else None
    )
    if accepted_version and STATUS_PATTERN.sub(
        "", "\n" + accepted_version.text, 1
    ) != STATUS_PATTERN.sub("", current_text, 1):
        return True
    status = STATUS_PATTERN.search(current_text)
    if (status and status[1] == "Frozen") or not _has_mtime_between(
        collaboration, ref, acceptance, None
    ):
        return False
    return not any(
        observation.first_seq <= acceptance.seq <= observation.last_seq
        for observation in versions.observations_by_name[ref]
    )


def _has_mtime_between(
    collaboration: Collaboration, name: str, start_event: AcpEvent, end_event: AcpEvent | None
) -> bool:
    """Return whether the mtime of document `name` is between `start_event` and `end_event`.

    This is the fallback for a folder without recorded history.
    """
    log_stat, last_event = stat_document(collaboration, EVENT_LOG_FILE), collaboration.events[-1]
    # A copy or checkout resets every mtime, which shows as a log mtime unlike its last event's.
    if not log_stat or abs(log_stat.st_mtime - last_event.at.timestamp()) > CLOCK_TOLERANCE_SECONDS:
        return False
    if (file_stat := stat_document(collaboration, name)) is None:
        return False
    start_time = (
        log_stat.st_mtime
        if start_event is last_event
        else start_event.at.timestamp() + CLOCK_TOLERANCE_SECONDS
    )
    return start_time < file_stat.st_mtime < (end_event.at.timestamp() if end_event else math.inf)


def _find_incomplete_reviews(collaboration: Collaboration) -> Iterator[Finding]:
    for review in parse_reviews(collaboration.get_text(REVIEW_FILE)).values():
        sections = review.sections
        section_texts = [sections.get(name, "") for name in REVIEW_SECTIONS[1:]]
        if not any(map(str.isalnum, "".join(section_texts) if sections else review.text)):
            problem = "has no content"
        elif missing_sections := [name for name in REVIEW_SECTIONS if name not in sections]:
            problem = f"lacks the sections: {', '.join(missing_sections)}"
        else:
            continue
        message = f"the review at seq {review.seq} {problem}; ask its author to complete it"
        yield _make_notice(collaboration, "thin-review", REVIEW_FILE, message, review.line)


def _make_notice(
    collaboration: Collaboration, rule: str, name: str, message: str, line: int | None = None
) -> Finding:
    return Finding(f"acp.{rule}", "notice", collaboration.get_declared_paths()[name], line, message)
