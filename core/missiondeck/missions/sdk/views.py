"""Translation of the SDK's stored objects to missiondeck's records.

They do not match the wire schemas (an id is any text, and a contract has other fields), so the
wire models are built here without validation, and only from text and numbers.
"""

import copy
from collections import Counter

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.budget import BudgetLedger, build_wire_budget
from missiondeck.missions.domain.records import (
    ChangeRequest,
    CoordinatorLease,
    ExecutionLease,
    Membership,
    Mission,
    Proposal,
    Submission,
    WorkItem,
)
from missiondeck.missions.domain.transitions import MISSION_STATE_AFTER
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol.contract import (
    Budget,
    Criterion,
    RequiredDeliverable,
    ResourceGrant,
    RetryPolicy,
    WorkContract,
)
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.protocol.references import ArtifactRef, EvidenceSummary
from missiondeck.missions.protocol.schema import CapabilityRef
from missiondeck.missions.sdk.deployment import Deployment, StoredMission
from missiondeck.missions.sdk.events import parse_principal
from missiondeck.missions.sdk.schemas import get_required, validate_object

# The SDK counts money without naming a currency.
_CURRENCY = "units"
_URGENCY_THRESHOLDS = ((90, "critical"), (70, "high"), (30, "normal"), (0, "routine"))


def build_view(deployment: Deployment, stored_mission: StoredMission, now: str) -> MissionView:
    stored_mission.filter_events(EventKind.USAGE_RECORDED)  # `deployment.usage` skips invalid ones.
    mission = _build_mission(deployment, stored_mission)
    work_items = _build_work_items(deployment, stored_mission)
    granted = {
        (grant["workItemId"], grant["ownershipEpoch"])
        for event in stored_mission.filter_events(EventKind.EXECUTION_GRANTED)
        if timestamps.normalize_timestamp((grant := event["payload"]["approval"])["expiresAt"])
        > now
    }
    return MissionView(
        mission=mission,
        work_items=work_items,
        members=tuple(
            _build_membership(entry, mission.group_id) for entry in stored_mission.members.values()
        ),
        proposals=tuple(
            _build_proposal(entry)
            for entry in stored_mission.proposals.values()
            if entry["status"] == "open"
        ),
        event_count=len(stored_mission.events),
        updated_at=_get_event_time(stored_mission.events[-1])
        if stored_mission.events
        else mission.state_changed_at,
        # The SDK stores no human's key, so there is nothing to check an Approval against.
        approval_status="unverified" if mission.state == "approved" else None,
        awaiting_execution=frozenset(
            item.id
            for item in work_items
            if item.state == "queued"
            and item.needs_approval
            and (item.id, item.ownership_epoch) not in granted
        ),
    )


def _build_mission(deployment: Deployment, stored_mission: StoredMission) -> Mission:
    fields = stored_mission.mission
    transitions = stored_mission.filter_events(*MISSION_STATE_AFTER)
    created_at = timestamps.normalize_timestamp(fields["createdAt"])
    state_changed_at = _get_event_time(transitions[-1]) if transitions else created_at
    submission, change_request, approval = _find_latest_decisions(transitions)
    if fields["submittedRevision"] is None:
        submission = None
    else:
        # The SDK checks an Approval against the stored fields, not against the Events.
        submission = Submission(
            revision=fields["submittedRevision"],
            hashes=get_required(fields, "submittedArtifactHashes", "the key"),
            record_hash=None,
            submitted_at=submission.submitted_at if submission else state_changed_at,
        )
    return Mission(
        id=fields["id"],
        group_id=fields["groupId"],
        sequence=1,
        title=fields["title"],
        objective=fields["objective"],
        criteria=tuple(_build_criteria(fields["definitionOfDone"])),
        owner=parse_principal(fields["owner"]),
        coordinator=CoordinatorLease(
            agent_id=fields["coordinatorId"],
            epoch=fields["coordinatorEpoch"],
            expires_at=timestamps.normalize_timestamp(fields["coordinatorLeaseExpiresAt"]),
        ),
        deadline=timestamps.normalize_timestamp(fields["deadline"]),
        created_at=created_at,
        state_changed_at=state_changed_at,
        state=fields["status"],
        revision=fields["revision"],
        ledger=_build_ledger(fields, deployment.usage.get((fields["id"], None))),
        currency=_CURRENCY,
        permissions=tuple(_build_grants(fields, "permissions")),
        parent_id=fields.get("parentMissionId"),
        parent_work_id=fields.get("parentWorkItemId"),
        failure_policy=fields.get("childFailurePolicy", "block_parent_work_item"),
        follow_up_of=fields.get("followUpOfMissionId"),
        submission=submission,
        change_request=change_request,
        approval=approval,
        end_reason=fields.get("failureReason"),
    )


def _find_latest_decisions(
    transitions: list[JsonObject],
) -> tuple[Submission | None, ChangeRequest | None, JsonObject | None]:
    """Return the latest submission, request for changes and Approval."""
    submission = request = approval = None
    for event in transitions:
        payload, occurred_at = event["payload"], _get_event_time(event)
        if event["kind"] == EventKind.MISSION_SUBMITTED:
            revision, hashes = payload["missionRevision"], payload["artifactHashes"]
            submission = Submission(
                revision=revision, hashes=hashes, record_hash=None, submitted_at=occurred_at
            )
        elif event["kind"] == EventKind.CHANGES_REQUESTED and submission:
            request = ChangeRequest(
                submission=submission, feedback=payload["feedback"], requested_at=occurred_at
            )
        elif event["kind"] == EventKind.MISSION_APPROVED:
            comments = payload["approval"].get("comments") or ""
            approval = payload["approval"] | {"occurredAt": occurred_at, "comments": comments}
    return submission, request, approval


def _build_work_items(
    deployment: Deployment, stored_mission: StoredMission
) -> tuple[WorkItem, ...]:
    authorized_sequences = {
        event["payload"]["workItem"]["id"]: event["sequence"]
        for event in stored_mission.filter_events(EventKind.WORK_AUTHORIZED)
    }
    verifiers = {
        event["payload"]["workItemId"]: event["actor"]["id"]
        for event in stored_mission.filter_events(EventKind.RESULT_ACCEPTED)
    }
    failures = Counter(
        event["payload"]["workItemId"]
        for event in stored_mission.filter_events(EventKind.WORK_FAILED)
    )
    items = (
        copy.replace(
            _build_work_item(deployment, item, verifiers.get(key) or ""),
            sequence=int(authorized_sequences.get(key, 0)),
            failures=failures[key],
        )
        for key, item in stored_mission.work_items.items()
    )
    return tuple(sorted(items, key=lambda item: item.sequence))


def _build_work_item(deployment: Deployment, item: JsonObject, verifier: str) -> WorkItem:
    contract, holder = item["contract"], item.get("assigneeId")
    lease_id, checkpoints = item.get("executionLeaseId"), item.get("checkpoints")
    reason = item.get("blocker" if item["status"] == "blocked" else "failureReason")
    child_id = item.get("childMissionId")
    child = deployment.missions.get(child_id or "")
    if child and child.mission.get("status") in ("failed", "cancelled"):
        # The child has ended without a result, so the WorkItem needs attention again.
        if item["status"] == "blocked" and child.mission["status"] == "cancelled":
            reason = f"child Mission {child_id} was cancelled"
        child_id = None
    return WorkItem(
        id=item["id"],
        group_id=item["groupId"],
        sequence=0,
        contract=_build_contract(item),
        state_changed_at=timestamps.normalize_timestamp(item["updatedAt"]),
        state=item["status"],
        revision=item["revision"],
        depends_on=item.get("dependencyIds", ()),
        needs_approval=contract.get("executionApproval", "not_required") != "not_required",
        ledger=_build_ledger(contract, deployment.usage.get((item["missionId"], item["id"]))),
        candidates=item.get("offeredAgentIds", ()),
        offer_expires_at=_normalize_optional_time(item.get("offerExpiresAt")),
        holder=holder,
        ownership_epoch=item.get("ownershipEpoch", 0),
        ownership_expires_at=_normalize_optional_time(item.get("ownershipLeaseExpiresAt")),
        lease=None
        if lease_id is None
        else ExecutionLease(
            id=lease_id,
            expires_at=timestamps.normalize_timestamp(
                get_required(item, "executionLeaseExpiresAt", "the key")
            ),
        ),
        checkpoint=checkpoints[-1]["phase"] if checkpoints else None,
        reason=reason,
        child_id=child_id,
        artifacts=tuple(
            _build_artifact(get_required(deployment.artifacts, key, "Artifact"))
            for key in item["artifactIds"]
        ),
        evidence=(
            *(
                _build_evidence(entry, holder or "", is_holder=True)
                for entry in item["submissionEvidence"]
            ),
            *(
                _build_evidence(entry, verifier, is_holder=False)
                for entry in item["verificationEvidence"]
            ),
        ),
    )


def _build_artifact(artifact: JsonObject) -> ArtifactRef:
    validate_object("Artifact", artifact)
    return ArtifactRef(
        hash=artifact["contentHash"],
        name=artifact["id"],
        media_type=artifact["mediaType"],
        work_id=artifact["workItemId"],
        producer=artifact["producingAgentId"],
    )


def _build_evidence(evidence: JsonObject, author_id: str, *, is_holder: bool) -> EvidenceSummary:
    artifact_hash = evidence.get("artifactHash")
    return EvidenceSummary(
        type=evidence["kind"],
        criterion_ids=(),
        method=evidence["description"],
        result="passed" if evidence["success"] is True else "failed",
        author_id=author_id,
        artifact_hashes=(artifact_hash,) if artifact_hash else (),
        self_reported=is_holder and not artifact_hash,
    )


def _build_contract(item: JsonObject) -> WorkContract:
    fields = item["contract"]
    priority = fields.get("requestedPriority", 50)
    return WorkContract.model_construct(
        contract_version=1,
        goal=str(fields["goal"]),
        required_deliverables=[
            RequiredDeliverable.model_construct(
                deliverable_id=str(number), description=str(text), media_type="", schema_uri=""
            )
            for number, text in enumerate(fields["deliverables"], 1)
        ],
        acceptance_criteria=_build_criteria(fields["acceptanceCriteria"]),
        input_artifacts=list(map(str, fields.get("inputs", ()))),
        dependency_work_item_ids=list(map(str, item.get("dependencyIds", ()))),
        allowed_resources=_build_grants(fields, "allowedResources")
        + _build_grants(fields, "allowedTools"),
        required_capabilities=[
            CapabilityRef.model_construct(id=str(entry["id"]), version=str(entry["minimumVersion"]))
            for entry in fields.get("requiredCapabilities", ())
        ],
        deadline=timestamps.normalize_timestamp(fields["deadline"]),
        requested_urgency=next(
            (name for threshold, name in _URGENCY_THRESHOLDS if priority >= threshold), "normal"
        ),
        business_impact="",
        retry_policy=RetryPolicy.model_construct(
            max_attempts=int(fields.get("retryPolicy", {}).get("maxAttempts", 1)),
            backoff="none",
            max_delay="PT0S",
            retryable_failures=[],
        ),
        budget=Budget.model_construct(
            **build_wire_budget(_build_ledger(fields, None).limits, _CURRENCY)
        ),
        side_effect_risk=fields.get("sideEffectRisk", "none"),
        execution_approval=fields.get("executionApproval", "not_required"),
    )


def _build_criteria(texts: list[str]) -> list[Criterion]:
    return [
        Criterion.model_construct(
            criterion_id=f"c{number}", description=str(text), evidence_required=[]
        )
        for number, text in enumerate(texts, 1)
    ]


def _build_grants(fields: JsonObject, name: str) -> list[ResourceGrant]:
    names = fields.get(name, ())
    return [
        ResourceGrant.model_construct(resource=str(entry), operations=["use"]) for entry in names
    ]


def _build_ledger(fields: JsonObject, used: Counter[str] | None) -> BudgetLedger:
    limits = {name: limit for name, limit in fields.get("budget", {}).items() if limit is not None}
    return BudgetLedger.model_validate({"limits": limits, "used": used or {}})


def _build_membership(member: JsonObject, group_id: str) -> Membership:
    principal = parse_principal(member["principal"])
    membership = Membership(
        id=principal.id,
        group_id=group_id,
        sequence=0,
        actor=principal,
        roles=(),
        state=member["status"],
        epoch=member["epoch"],
        visible_after=member["visibilityAfterSequence"],
    )
    # Bypasses validation, because the SDK has a role that missiondeck never grants.
    return membership.model_copy(update={"roles": tuple(map(str, member["roles"]))})


def _build_proposal(proposal: JsonObject) -> Proposal:
    return Proposal(
        id=proposal["id"],
        group_id=proposal["groupId"],
        sequence=0,
        proposer_id=proposal["proposedBy"]["id"],
        contract=_build_contract(proposal),
    )


def _get_event_time(event: JsonObject) -> str:
    return timestamps.normalize_timestamp(event["occurredAt"])


def _normalize_optional_time(text: str | None) -> str | None:
    return text and timestamps.normalize_timestamp(text)
