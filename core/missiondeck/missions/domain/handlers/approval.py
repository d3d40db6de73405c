"""Handlers for submitting a Mission, approving it and requesting changes."""

from copy import replace

from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.approvals import build_stale_revision_error, find_approval_mismatch
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.evidence import list_child_worker_ids
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.review_record import (
    REVIEW_RECORD_NAME,
    ReviewRecord,
    build_review_record,
    rebuild_submitted_record,
)
from missiondeck.missions.domain.rework import list_effective_artifacts, merge_with_previous_result
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.missions.protocol.references import ArtifactRef, EvidenceSummary

# The Approval lists every hash, and must fit in one Command.
MAX_SUBMITTED_ARTIFACTS = 10_000


def submit_mission(context: CommandContext, payload: commands.SubmitMissionPayload) -> None:
    context.require_coordinator()
    mission, items = context.mission, _list_resolved_work(context)
    verified_hashes = {ref.hash for ref in list_effective_artifacts(items)}
    hashes = verified_hashes if payload.artifact_hashes is None else set(payload.artifact_hashes)
    if not hashes:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Nothing is verified yet in Mission {ids.shorten_id(mission.id)}. "
            "Verify a WorkItem first.",
        )
    if len(hashes) > MAX_SUBMITTED_ARTIFACTS:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"The submission has {len(hashes):,} Artifacts; the limit is "
            f"{MAX_SUBMITTED_ARTIFACTS:,}. Bundle some of them.",
        )
    if extra_hashes := hashes - verified_hashes:
        raise CommandRejectedError(
            "REVISION_CONFLICT",
            f"{min(extra_hashes)} is not an Artifact of verified work. Omit it.",
        )
    record = build_review_record(mission, items, hashes).to_bytes()
    context.blobs_to_store.append(record)
    context.blobs_to_verify += sorted(hashes)
    submission = events.MissionSubmitted(
        mission_id=mission.id,
        mission_revision=mission.revision,
        artifact_hashes=sorted({*hashes, compute_digest(record)}),
        review_record_hash=compute_digest(record),
    )
    context.emit_event(submission)
    if mission.parent_work_id:
        child_submitted = events.ChildSubmitted(
            work_item_id=mission.parent_work_id, child_mission_id=mission.id
        )
        context.emit_event(child_submitted, ids.get_group_id(mission.parent_work_id))


def withdraw_submission(context: CommandContext, payload: commands.ReasonPayload) -> None:
    context.require_coordinator()
    context.emit_event(events.SubmissionWithdrawn(reason=payload.reason))


def approve_mission(context: CommandContext, payload: commands.ApprovalPayload) -> None:
    context.require_owner()
    mission, approval = context.mission, payload.approval
    if approval.approver != context.actor or not approval.is_signed_by(context.actor_key):
        raise CommandRejectedError(
            "AUTH_INVALID_SIGNATURE",
            f"Approval {approval.approval_id} is not signed by the owner's key.",
        )
    if error := find_approval_mismatch(approval, mission):
        raise error
    record = rebuild_submitted_record(mission, _list_resolved_work(context))
    if record is None:
        raise CommandRejectedError(
            "REVISION_CONFLICT",
            f"Mission {ids.shorten_id(mission.id)} in the store no longer matches the review "
            "record. Run: missiondeck audit",
        )
    context.blobs_to_verify += approval.artifact_hashes
    context.emit_event(events.MissionApproved(approval=approval))
    if mission.parent_work_id:
        _verify_parent_work(context, mission, mission.parent_work_id, record, approval)


def request_changes(context: CommandContext, payload: commands.RequestChangesPayload) -> None:
    context.require_owner()
    if payload.mission_revision != context.mission.revision:
        raise build_stale_revision_error(payload.mission_revision, context.mission)
    if payload.change_source and not context.mission.change_source:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Mission {ids.shorten_id(context.mission.id)} has no change source, "
            f"so the change request cannot link {payload.change_source.path}.",
        )
    context.emit_event(
        events.ChangesRequested(
            mission_revision=payload.mission_revision,
            feedback=payload.feedback,
            review_record_hash=payload.review_record_hash,
            change_source=payload.change_source,
            action_id=context.command.action_id,
        )
    )


def _list_resolved_work(context: CommandContext) -> list[WorkItem]:
    # A live child keeps its WorkItem blocked, so this covers children too.
    items = context.state.list_records(WorkItem, context.group_id)
    if unresolved := [
        f"{item.name} ({item.state})" for item in items if item.state in UNRESOLVED_WORK_STATES
    ]:
        suffix = f" and {len(unresolved) - 5:,} more" if len(unresolved) > 5 else ""
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Work is unfinished: {', '.join(unresolved[:5])}{suffix}. Finish or cancel it first.",
        )
    return items


def _verify_parent_work(
    context: CommandContext, child: Mission, work_id: str, record: ReviewRecord, approval: Approval
) -> None:
    item = context.state.get_work_item(ids.get_group_id(work_id), work_id)
    content = record.to_bytes()
    record_ref = ArtifactRef(
        hash=compute_digest(content),
        name=REVIEW_RECORD_NAME,
        media_type="application/json",
        size=len(content),
    )
    artifacts = [
        replace(ref, name=f"{item.name}/{ref.name}") for ref in (*record.artifacts, record_ref)
    ]
    child_removals = [
        replace(ref, name=f"{item.name}/{ref.name}") for ref in record.removed_artifacts
    ]
    merged = merge_with_previous_result(context.state, item, artifacts)
    worker_ids = list_child_worker_ids(item, context.state.list_records(WorkItem, child.group_id))
    evidence = EvidenceSummary(
        type="reviewer_assessment",
        criterion_ids=tuple(
            criterion.criterion_id for criterion in item.contract.acceptance_criteria
        ),
        method=f"Approved the child Mission “{child.title}” at revision {child.revision}.",
        result="passed",
        author_id=approval.approver.id,
        artifact_hashes=(record_ref.hash,),
        self_reported=approval.approver.id in worker_ids,
    )
    result = events.ResultAccepted(
        work_item_id=item.id,
        child_mission_id=child.id,
        child_approval_id=approval.approval_id,
        artifacts=merged.artifacts,
        removed_artifacts=[*merged.removed_artifacts, *child_removals] or None,
        child_worker_ids=worker_ids,
        child_evidence=evidence,
    )
    context.emit_event(result, item.group_id)
