"""Handlers for cancellation and failure, and their propagation through a Mission tree."""

from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.evidence import list_child_worker_ids
from missiondeck.missions.domain.handlers.execution import validate_evidence
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids


def cancel_mission(context: CommandContext, payload: commands.ReasonPayload) -> None:
    context.require_supervisor()
    mission = context.mission
    _end_mission(context, mission, events.MissionCancelled, payload.reason)
    if item := _release_parent_work(context, mission, f"was cancelled: {payload.reason}"):
        context.emit_event(events.WorkUnblocked(work_item_id=item.id, state="open"), item.group_id)


def terminate_mission(context: CommandContext, payload: commands.ReasonPayload) -> None:
    context.require_coordinator()
    _fail_mission(context, context.mission, payload.reason)


def cancel_work(context: CommandContext, payload: commands.EndWorkPayload) -> None:
    context.require_coordinator_or_supervisor()
    if context.mission.change_source and context.is_supervisor:
        # The built-in Coordinator plans no other work, so the Mission would stall.
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"{ids.shorten_id(payload.work_item_id)} is the only work of this adopted Mission. "
            "Cancel the Mission instead.",
        )
    _end_work(
        context, context.get_target_work(payload.work_item_id), events.WorkCancelled, payload.reason
    )


def fail_work(context: CommandContext, payload: commands.FailWorkPayload) -> None:
    claim = {
        key: value
        for key, value in payload.to_wire().items()
        if key not in ("reason", "evidence", "reportHash")
    }
    if payload.ownership_epoch or payload.execution_lease_id:
        item = context.get_leased_work(commands.LeaseHolderPayload.parse_document(claim))
    elif context.command.coordinator_epoch:
        context.require_coordinator()
        item = context.get_target_work(payload.work_item_id)
    else:
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            "Only the Coordinator or the active holder may fail "
            f"{ids.shorten_id(payload.work_item_id)}.",
        )
    evidence = payload.evidence or []
    validate_evidence(context, item, evidence, {ref.hash for ref in item.artifacts})
    if passed_ids := [entry.evidence_id for entry in evidence if entry.result == "passed"]:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"Evidence {passed_ids[0]} has the result passed; a failure needs failed or "
            "inconclusive.",
        )
    _cancel_child(context, item, payload.reason)
    context.emit_event(
        events.WorkFailed(
            work_item_id=item.id,
            reason=payload.reason,
            evidence=payload.evidence,
            report_hash=payload.report_hash,
        )
    )


def _fail_mission(context: CommandContext, mission: Mission, reason: str) -> None:
    _end_mission(context, mission, events.MissionTerminated, reason)
    item = _release_parent_work(context, mission, f"failed: {reason}")
    if item and mission.failure_policy == "fail_parent_work_item":
        _end_work(context, item, events.WorkFailed, item.reason or reason)
    elif item and mission.failure_policy == "fail_parent_mission":
        _fail_mission(context, context.state.get_mission(item.id), item.reason or reason)


def _end_mission(
    context: CommandContext,
    mission: Mission,
    payload_type: type[events.MissionEndPayload],
    reason: str,
) -> None:
    work_payload_type = (
        events.WorkFailed if payload_type is events.MissionTerminated else events.WorkCancelled
    )
    for item in context.state.list_records(WorkItem, mission.group_id, UNFINISHED_WORK_STATES):
        _end_work(context, item, work_payload_type, f"The Mission ended: {reason}")
    context.emit_event(payload_type(mission_id=mission.id, reason=reason), mission.group_id)


def _end_work(
    context: CommandContext,
    item: WorkItem,
    payload_type: type[events.WorkFailed | events.WorkCancelled],
    reason: str,
) -> None:
    _cancel_child(context, item, reason)
    context.emit_event(payload_type(work_item_id=item.id, reason=reason), item.group_id)


def _cancel_child(context: CommandContext, item: WorkItem, reason: str) -> None:
    if item.child_id:
        child = context.state.get_mission(item.child_id)
        _end_mission(context, child, events.MissionCancelled, reason)
        _release_parent_work(context, child, "was cancelled with its WorkItem")


def _release_parent_work(context: CommandContext, child: Mission, outcome: str) -> WorkItem | None:
    """Record in the parent that `child` ended unapproved. Return the WorkItem it blocked."""
    if child.parent_work_id is None:
        return None
    group_id = ids.get_group_id(child.parent_work_id)
    item = context.state.get_work_item(group_id, child.parent_work_id)
    child_items = context.state.list_records(WorkItem, child.group_id)
    ended = events.ChildEnded(
        work_item_id=child.parent_work_id,
        child_mission_id=child.id,
        reason=f"Child Mission {ids.shorten_id(child.id)} {outcome}",
        child_worker_ids=list_child_worker_ids(item, child_items) or None,
    )
    context.emit_event(ended, group_id)
    return context.state.get_work_item(group_id, child.parent_work_id)
