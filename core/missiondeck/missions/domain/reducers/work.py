"""Reducers for WorkItems, their Artifacts and their budgets."""

from collections.abc import Iterable
from copy import replace
from typing import Any

from missiondeck.missions.domain.budget import BudgetLedger, get_contract_limits
from missiondeck.missions.domain.records import ArtifactRecord, ExecutionLease, Proposal, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.domain.transitions import WORK_STATE_AFTER
from missiondeck.missions.protocol import events, ids
from missiondeck.missions.protocol.documents import Evidence
from missiondeck.missions.protocol.events import DomainEvent
from missiondeck.missions.protocol.references import ArtifactRef, EvidenceSummary

_CLEAR_OFFER: dict[str, Any] = {"candidates": (), "offer_expires_at": None}
_CLEAR_HOLDER: dict[str, Any] = {
    "holder": None,
    "ownership_expires_at": None,
    "execution_approval": None,
    "artifacts": (),
    "evidence": (),
}


def summarize_evidence(
    documents: Iterable[Evidence], holder_id: str | None
) -> tuple[EvidenceSummary, ...]:
    """Summarize `documents`. The flag is a stored format; `grade_evidence` gives the level."""
    return tuple(
        EvidenceSummary(
            type=evidence.type,
            criterion_ids=tuple(evidence.criterion_ids),
            method=evidence.method,
            result=evidence.result,
            author_id=evidence.generated_by.id,
            artifact_hashes=tuple(evidence.artifact_hashes),
            self_reported=evidence.details.get("selfReported") is True
            or (evidence.generated_by.id == holder_id and not evidence.artifact_hashes),
        )
        for evidence in documents
    )


def update_work_item[Payload: events.WorkEventPayload](
    state: DomainState, event: DomainEvent[Payload], /, **changes: Any
) -> None:
    """Apply `changes` and `event`'s state transition to its WorkItem, as a new revision."""
    item, payload = _get_work_item(state, event), event.payload
    new_state = WORK_STATE_AFTER.get(event.kind)
    if isinstance(payload, events.WorkUnblocked):
        new_state = payload.state
    if new_state:
        transition = {"state": new_state, "state_changed_at": event.occurred_at}
        changes = {"lease": None, "reason": None, **transition, **changes}
    state.put_record(replace(item, revision=item.revision + 1, **changes))
    if new_state in ("verified", "cancelled"):
        mission = state.get_mission(event.group_id)
        ledger = mission.ledger.release_amounts(item.ledger.remaining)
        state.put_record(replace(mission, ledger=ledger))


def apply_work_proposed(state: DomainState, event: DomainEvent[events.WorkProposed]) -> None:
    payload = event.payload
    proposal = Proposal(
        id=payload.proposal_id,
        group_id=event.group_id,
        sequence=event.sequence,
        proposer_id=event.actor.id,
        contract=payload.contract,
        change_source=payload.change_source,
        supersedes=payload.supersedes,
    )
    state.put_record(proposal)


def apply_work_authorized(state: DomainState, event: DomainEvent[events.WorkAuthorized]) -> None:
    payload = event.payload
    item = WorkItem(
        id=payload.work_item_id,
        group_id=event.group_id,
        sequence=event.sequence,
        contract=payload.contract,
        state_changed_at=event.occurred_at,
        depends_on=tuple(payload.contract.dependency_work_item_ids),
        needs_approval=payload.needs_execution_approval,
        change_source=payload.change_source,
        supersedes=payload.supersedes,
        ledger=BudgetLedger(limits=get_contract_limits(payload.contract)),
    )
    state.put_record(item)
    mission = state.get_mission(event.group_id)
    state.put_record(replace(mission, ledger=mission.ledger.reserve_amounts(item.ledger.limits)))
    if payload.proposal_id and (
        proposal := state.get_record(Proposal, event.group_id, payload.proposal_id)
    ):
        state.put_record(replace(proposal, work_id=item.id))


def apply_contract_revised(state: DomainState, event: DomainEvent[events.ContractRevised]) -> None:
    depends_on = (*_get_work_item(state, event).depends_on, event.payload.dependency_id)
    update_work_item(state, event, depends_on=depends_on)


def apply_work_offered(state: DomainState, event: DomainEvent[events.WorkOffered]) -> None:
    update_work_item(
        state,
        event,
        candidates=tuple(event.payload.candidate_agent_ids),
        offer_expires_at=event.payload.offer_expires_at,
        **_get_list_change(event.payload, "previous_artifacts"),
        **_CLEAR_HOLDER,
    )


def apply_offer_accepted(state: DomainState, event: DomainEvent[events.OfferAccepted]) -> None:
    update_work_item(
        state,
        event,
        holder=event.payload.assignee_id,
        ownership_epoch=event.payload.ownership_epoch,
        ownership_expires_at=event.payload.ownership_lease_expires_at,
        **_get_list_change(event.payload, "holder_ids"),
        **_CLEAR_OFFER,
    )


def apply_offer_declined(state: DomainState, event: DomainEvent[events.OfferDeclined]) -> None:
    """Remove the candidate, and add its reason. The last decline reopens the WorkItem."""
    item, payload = _get_work_item(state, event), event.payload
    candidates = tuple(agent_id for agent_id in item.candidates if agent_id != event.actor.id)
    detail = f": {payload.detail}" if payload.detail else ""
    decline = f"{ids.shorten_id(event.actor.id)} declined ({payload.reason}){detail}"
    reason = f"{item.reason}; {decline}" if item.reason else decline
    reopened = {"state": "open", "state_changed_at": event.occurred_at, **_CLEAR_OFFER}
    changes = {"candidates": candidates} if candidates else reopened
    update_work_item(state, event, reason=reason, **changes)


def apply_execution_granted(
    state: DomainState, event: DomainEvent[events.ExecutionGranted]
) -> None:
    update_work_item(state, event, execution_approval=event.payload.approval.to_wire())


def apply_execution_lease(
    state: DomainState, event: DomainEvent[events.ExecutionLeasePayload]
) -> None:
    payload = event.payload
    lease = ExecutionLease(
        id=payload.execution_lease_id, expires_at=payload.execution_lease_expires_at
    )
    update_work_item(
        state, event, lease=lease, ownership_expires_at=payload.ownership_lease_expires_at
    )


def apply_usage_recorded(state: DomainState, event: DomainEvent[events.UsageRecorded]) -> None:
    usage = event.payload.usage_delta
    item, mission = _get_work_item(state, event), state.get_mission(event.group_id)
    reserved_usage = {key: amount for key, amount in usage.items() if key in item.ledger.limits}
    mission_ledger = mission.ledger.charge_usage(usage).release_amounts(reserved_usage)
    state.put_record(replace(item, ledger=item.ledger.charge_usage(usage)))
    state.put_record(replace(mission, ledger=mission_ledger))


def apply_coordinator_usage_recorded(
    state: DomainState, event: DomainEvent[events.CoordinatorUsageRecorded]
) -> None:
    mission = state.get_mission(event.group_id)
    state.put_record(
        replace(mission, ledger=mission.ledger.charge_usage(event.payload.usage_delta))
    )


def apply_work_checkpointed(
    state: DomainState, event: DomainEvent[events.WorkCheckpointed]
) -> None:
    _add_report_hash(state, event)
    update_work_item(state, event, checkpoint=event.payload.checkpoint)


def apply_work_blocked(state: DomainState, event: DomainEvent[events.WorkBlocked]) -> None:
    _add_report_hash(state, event)
    checkpoint = event.payload.checkpoint or _get_work_item(state, event).checkpoint
    update_work_item(state, event, checkpoint=checkpoint, reason=event.payload.reason)


def apply_work_unblocked(state: DomainState, event: DomainEvent[events.WorkUnblocked]) -> None:
    changes = _CLEAR_OFFER | _CLEAR_HOLDER if event.payload.state == "open" else {}
    update_work_item(state, event, **changes)


def apply_artifact_published(
    state: DomainState, event: DomainEvent[events.ArtifactPublished]
) -> None:
    _add_report_hash(state, event)
    artifact = event.payload.artifact
    ref = ArtifactRef(
        hash=artifact.content_hash,
        name=event.payload.name,
        media_type=artifact.media_type,
        size=artifact.size_bytes,
        work_id=artifact.work_item_id,
        producer=artifact.producer.agent_id,
    )
    record = ArtifactRecord(
        id=artifact.artifact_id,
        group_id=event.group_id,
        sequence=event.sequence,
        ref=ref,
        ownership_epoch=event.payload.ownership_epoch,
    )
    state.put_record(record)


def apply_work_submitted(state: DomainState, event: DomainEvent[events.WorkSubmitted]) -> None:
    _add_report_hash(state, event)
    evidence = summarize_evidence(event.payload.evidence, _get_work_item(state, event).holder)
    update_work_item(
        state,
        event,
        artifacts=tuple(event.payload.artifacts),
        removed_artifacts=tuple(event.payload.removed_artifacts or ()),
        evidence=evidence,
    )


def apply_result_accepted(state: DomainState, event: DomainEvent[events.ResultAccepted]) -> None:
    item, payload = _get_work_item(state, event), event.payload
    if payload.artifacts and payload.child_evidence:
        update_work_item(
            state,
            event,
            artifacts=tuple(payload.artifacts),
            removed_artifacts=tuple(payload.removed_artifacts or ()),
            evidence=(payload.child_evidence,),
            **_get_list_change(payload, "child_worker_ids"),
        )
    else:
        new_evidence = summarize_evidence(payload.evidence or (), item.holder)
        update_work_item(state, event, evidence=item.evidence + new_evidence)


def apply_work_failed(state: DomainState, event: DomainEvent[events.WorkFailed]) -> None:
    _add_report_hash(state, event)
    failures = _get_work_item(state, event).failures + 1
    update_work_item(state, event, reason=event.payload.reason, failures=failures, **_CLEAR_OFFER)


def apply_work_cancelled(state: DomainState, event: DomainEvent[events.WorkCancelled]) -> None:
    update_work_item(state, event, reason=event.payload.reason, **_CLEAR_OFFER)


def apply_child_created(state: DomainState, event: DomainEvent[events.ChildCreated]) -> None:
    child_id = event.payload.child_mission_id
    update_work_item(state, event, child_id=child_id, **_CLEAR_OFFER, **_CLEAR_HOLDER)


def apply_child_ended(state: DomainState, event: DomainEvent[events.ChildEnded]) -> None:
    workers = _get_list_change(event.payload, "child_worker_ids")
    update_work_item(state, event, child_id=None, reason=event.payload.reason, **workers)


def _add_report_hash[Payload: events.ReportingEventPayload](
    state: DomainState, event: DomainEvent[Payload]
) -> None:
    if report_hash := event.payload.report_hash:
        item = _get_work_item(state, event)
        state.put_record(replace(item, report_hashes=(*item.report_hashes, report_hash)))


def _get_list_change(payload: events.EventPayload, field: str) -> dict[str, Any]:
    """Return the record change for the list `field`, or no change if `payload` lacks it."""
    values = getattr(payload, field)
    return {} if values is None else {field: tuple(values)}


def _get_work_item[Payload: events.WorkEventPayload](
    state: DomainState, event: DomainEvent[Payload]
) -> WorkItem:
    return state.get_work_item(event.group_id, event.payload.work_item_id)
