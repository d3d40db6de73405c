"""Handlers for executing work under a lease, and for accepting its result."""

from missiondeck.common import timestamps
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.approvals import can_execute, get_execution_approval_expiry
from missiondeck.missions.domain.budget import find_budget_shortfall
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.handlers.organization import revoke_lease
from missiondeck.missions.domain.records import ArtifactRecord, WorkItem
from missiondeck.missions.domain.reducers.work import summarize_evidence
from missiondeck.missions.domain.rework import merge_with_previous_result
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.documents import Evidence


def grant_execution(context: CommandContext, payload: commands.ApprovalPayload) -> None:
    if context.actor.type != "human":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"Only the human owner may approve execution, not {ids.shorten_id(context.actor.id)}.",
        )
    item = context.get_target_work(payload.approval.work_item_id or "")
    if not item.needs_approval:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION", f"{item.name} needs no execution approval."
        )
    if not get_execution_approval_expiry(item, payload.approval.to_wire(), context.keys.owner):
        raise CommandRejectedError(
            "WORK_STALE_OWNERSHIP",
            f"The holder or contract of {item.name} differs from what you signed. Review it again.",
        )
    context.emit_event(events.ExecutionGranted(work_item_id=item.id, approval=payload.approval))


def start_work(context: CommandContext, payload: commands.StartWorkPayload) -> None:
    item = context.require_holder(payload)
    if item.lease and item.lease.expires_at <= context.now:
        revoke_lease(context, item, "Its lease lapsed.")
    item = context.get_target_work(item.id)
    if not item.has_live_holder(context.now):
        raise CommandRejectedError(
            "WORK_LEASE_EXPIRED", f"Your ownership of {item.name} lapsed. Ask for a new offer."
        )
    context.require_dependencies(item)
    if not can_execute(item, context.keys.owner, context.now):
        raise CommandRejectedError(
            "APPROVAL_REQUIRED", f"{item.name} waits for the owner's execution approval."
        )
    # Derived from the Command, so that the handler is deterministic.
    suffix = compute_digest(f"{context.actor.id} {context.command.action_id}".encode())[-24:]
    lease_id = f"{ids.PREFIX}lease:{suffix}"
    _emit_lease(context, events.WorkStarted, item, lease_id, payload.lease_seconds)


def renew_lease(context: CommandContext, payload: commands.RenewLeasePayload) -> None:
    item = context.get_leased_work(payload)
    _emit_lease(
        context, events.LeaseRenewed, item, payload.execution_lease_id, payload.lease_seconds
    )


def record_usage(context: CommandContext, payload: commands.RecordUsagePayload) -> None:
    """Charge the WorkItem and its ancestors. Reject the Command if any budget is exceeded."""
    work_id: str | None = context.get_leased_work(payload).id
    delta = payload.usage_delta
    while work_id:
        mission = context.state.get_mission(work_id)
        item = context.state.get_work_item(mission.group_id, work_id)
        available = mission.ledger.unreserved | item.ledger.remaining
        if shortfall := find_budget_shortfall(delta, available):
            raise CommandRejectedError(
                "BUDGET_EXCEEDED",
                f"{item.name} is over budget: {shortfall}. "
                "Block the work and report what you need.",
            )
        usage = events.UsageRecorded(
            work_item_id=item.id,
            usage_delta=delta,
            cumulative_usage=item.ledger.charge_usage(delta).used,
            remaining_budget={key: amount - delta.get(key, 0) for key, amount in available.items()},
        )
        context.emit_event(usage, mission.group_id)
        work_id = mission.parent_work_id


def record_coordinator_usage(context: CommandContext, payload: commands.UsageDeltaPayload) -> None:
    """Charge a root Mission for its planning and reviews, which belong to no WorkItem."""
    context.require_coordinator()
    mission = context.mission
    if mission.parent_work_id:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"Mission {ids.shorten_id(mission.id)} is a child. Charge one of its WorkItems.",
        )
    if shortfall := find_budget_shortfall(payload.usage_delta, mission.ledger.unreserved):
        raise CommandRejectedError(
            "BUDGET_EXCEEDED", f"The Mission is over budget: {shortfall}. Ask its owner for more."
        )
    context.emit_event(events.CoordinatorUsageRecorded(usage_delta=payload.usage_delta))


def checkpoint_work(context: CommandContext, payload: commands.CheckpointWorkPayload) -> None:
    context.get_leased_work(payload)
    context.emit_event(
        events.WorkCheckpointed(
            work_item_id=payload.work_item_id,
            ownership_epoch=payload.ownership_epoch,
            execution_lease_id=payload.execution_lease_id,
            checkpoint=payload.checkpoint,
            report_hash=payload.report_hash,
        )
    )


def block_work(context: CommandContext, payload: commands.BlockWorkPayload) -> None:
    context.get_leased_work(payload)
    context.emit_event(
        events.WorkBlocked(
            work_item_id=payload.work_item_id,
            ownership_epoch=payload.ownership_epoch,
            execution_lease_id=payload.execution_lease_id,
            reason=payload.reason,
            checkpoint=payload.checkpoint,
            report_hash=payload.report_hash,
        )
    )


def publish_artifact(context: CommandContext, payload: commands.PublishArtifactPayload) -> None:
    item, artifact = context.get_leased_work(payload), payload.artifact
    origin = (artifact.mission_id, artifact.group_id, artifact.work_item_id)
    if origin != (context.mission.id, item.group_id, item.id):
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"Artifact {artifact.artifact_id} names {artifact.work_item_id} in Mission "
            f"{artifact.mission_id}; expected {item.id}.",
        )
    if artifact.producer.agent_id != item.holder or not artifact.is_signed_by(context.actor_key):
        raise CommandRejectedError(
            "AUTH_INVALID_SIGNATURE",
            f"Artifact {artifact.artifact_id} must be produced and signed by {item.holder}.",
        )
    if context.state.get_record(ArtifactRecord, item.group_id, artifact.artifact_id):
        raise CommandRejectedError(
            "INVALID_COMMAND", f"Artifact id {artifact.artifact_id} is in use. Use a new one."
        )
    context.expected_blob_sizes[artifact.content_hash] = artifact.size_bytes
    context.emit_event(
        events.ArtifactPublished(
            work_item_id=payload.work_item_id,
            ownership_epoch=payload.ownership_epoch,
            execution_lease_id=payload.execution_lease_id,
            name=payload.name,
            artifact=artifact,
            report_hash=payload.report_hash,
        )
    )


def submit_work(context: CommandContext, payload: commands.SubmitWorkPayload) -> None:
    item = context.get_leased_work(payload)
    artifacts = []
    for artifact_id in payload.artifact_ids:
        record = context.state.get_record(ArtifactRecord, item.group_id, artifact_id)
        origin = record and (record.ref.work_id, record.ownership_epoch)
        if not record or origin != (item.id, item.ownership_epoch):
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"You did not publish {artifact_id} for {item.name}. Publish it first.",
            )
        artifacts.append(record.ref)
    if not (artifacts or payload.removed_paths):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"The result of {item.name} has no artifactIds or removedPaths. Submit a file.",
        )
    result = merge_with_previous_result(context.state, item, artifacts, payload.removed_paths)
    validate_evidence(context, item, payload.evidence, {ref.hash for ref in result.artifacts})
    context.emit_event(
        events.WorkSubmitted(
            work_item_id=payload.work_item_id,
            ownership_epoch=payload.ownership_epoch,
            execution_lease_id=payload.execution_lease_id,
            artifact_ids=payload.artifact_ids,
            evidence=payload.evidence,
            artifacts=result.artifacts,
            removed_artifacts=result.removed_artifacts or None,
            report_hash=payload.report_hash,
        )
    )


def accept_result(context: CommandContext, payload: commands.AcceptResultPayload) -> None:
    context.require_coordinator()
    item = context.get_target_work(payload.work_item_id)
    validate_evidence(context, item, payload.evidence, {ref.hash for ref in item.artifacts})
    summaries = item.evidence + summarize_evidence(payload.evidence, item.holder)
    passed = {
        (criterion_id, summary.type)
        for summary in summaries
        if summary.result == "passed"
        for criterion_id in summary.criterion_ids
    }
    for criterion in item.contract.acceptance_criteria:
        for kind in criterion.evidence_required:
            if (criterion.criterion_id, kind) not in passed:
                raise CommandRejectedError(
                    "WORK_CONTRACT_INCOMPLETE",
                    f"Criterion {criterion.criterion_id} lacks passing {kind} Evidence. "
                    "Add it, or fail the WorkItem and offer it again.",
                )
    context.emit_event(events.ResultAccepted(work_item_id=item.id, evidence=payload.evidence))


def _emit_lease(
    context: CommandContext,
    payload_type: type[events.ExecutionLeasePayload],
    item: WorkItem,
    lease_id: str,
    seconds: int,
) -> None:
    expires_at = timestamps.add_seconds(context.now, seconds)
    lease = payload_type(
        work_item_id=item.id,
        ownership_epoch=item.ownership_epoch,
        execution_lease_id=lease_id,
        execution_lease_expires_at=expires_at,
        ownership_lease_expires_at=max(expires_at, item.ownership_expires_at or expires_at),
    )
    context.emit_event(lease)


def validate_evidence(
    context: CommandContext, item: WorkItem, documents: list[Evidence], hashes: set[str]
) -> None:
    criteria = (*item.contract.acceptance_criteria, *context.mission.criteria)
    criterion_ids = {criterion.criterion_id for criterion in criteria}
    for evidence in documents:
        if (evidence.group_id, evidence.work_item_id) != (item.group_id, item.id):
            raise CommandRejectedError(
                "PROTOCOL_VIOLATION",
                f"Evidence {evidence.evidence_id} names {evidence.work_item_id} in Group "
                f"{evidence.group_id}; expected {item.id}.",
            )
        if unknown_ids := set(evidence.criterion_ids) - criterion_ids:
            raise CommandRejectedError(
                "WORK_CONTRACT_INCOMPLETE",
                f"There is no criterion {min(unknown_ids)}. "
                f"Choose from {', '.join(sorted(criterion_ids))}.",
            )
        if extra_hashes := set(evidence.artifact_hashes) - hashes:
            raise CommandRejectedError(
                "WORK_CONTRACT_INCOMPLETE",
                f"Evidence cites {min(extra_hashes)}. It may cite only the Artifacts submitted.",
            )
        if evidence.generated_by != context.actor or not evidence.is_signed_by(context.actor_key):
            raise CommandRejectedError(
                "AUTH_INVALID_SIGNATURE",
                f"Evidence {evidence.evidence_id} must be signed by its sender, "
                f"{context.actor.id}.",
            )
