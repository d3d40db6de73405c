"""The SDK's stored state, rebuilt from Events: for Event files and for earlier states.

This follows the SDK's rules, which increment a revision on other Events than missiondeck's do.
"""

from collections.abc import Callable

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES
from missiondeck.missions.domain.transitions import MISSION_STATE_AFTER, WORK_STATE_AFTER
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.sdk.deployment import Deployment, StoredMission
from missiondeck.missions.sdk.schemas import (
    MalformedDataError,
    get_required,
    validate_object,
    validate_payload,
)

_REVISION_INCREMENTING_KINDS = frozenset(
    {
        EventKind.WORK_PROPOSED,
        EventKind.WORK_AUTHORIZED,
        EventKind.CONTRACT_REVISED,
        EventKind.CHILD_CREATED,
        EventKind.RESULT_ACCEPTED,
        EventKind.WORK_FAILED,
        EventKind.WORK_CANCELLED,
        EventKind.CHANGES_REQUESTED,
    }
)
_OWNERSHIP_EXPIRY_KEY = "ownershipLeaseExpiresAt"
_NO_LEASE: JsonObject = {"executionLeaseId": None, "executionLeaseExpiresAt": None}
_NO_OFFER: JsonObject = {"offeredAgentIds": [], "offerExpiresAt": None}


def start_mission(event: JsonObject) -> StoredMission:
    """Return the Mission that its Group's first `event` creates."""
    validate_object("first payload", event["payload"])
    stored_mission = StoredMission(dict(event["payload"]["mission"]), [event])
    _add_role(stored_mission, stored_mission.mission["owner"], "mission_owner")
    _add_role(
        stored_mission,
        _build_agent_principal(stored_mission.mission["coordinatorId"]),
        "coordinator",
    )
    return stored_mission


def apply_sdk_event(
    deployment: Deployment, stored_mission: StoredMission, event: JsonObject
) -> None:
    """Apply the Group's next Event. One that changes no displayed field is only appended."""
    validate_payload(event)
    kind, payload, occurred_at = event["kind"], event["payload"], event["occurredAt"]
    if kind == EventKind.ARTIFACT_PUBLISHED:
        deployment.artifacts[payload["artifact"]["id"]] = payload["artifact"]
    if kind in _WORK_REDUCERS:
        _apply_work_event(stored_mission, kind, payload, occurred_at)
    elif kind in _MISSION_REDUCERS:
        _MISSION_REDUCERS[kind](stored_mission, payload)
    if kind in MISSION_STATE_AFTER:
        stored_mission.mission["status"] = MISSION_STATE_AFTER[kind]
    if kind in (EventKind.MISSION_CANCELLED, EventKind.MISSION_TERMINATED):
        _end_mission(stored_mission, payload["reason"], occurred_at)
    if kind in _REVISION_INCREMENTING_KINDS or (
        kind == EventKind.WORK_BLOCKED and "sourceEventId" in payload
    ):
        stored_mission.mission["revision"] += 1
    stored_mission.events.append(event)


def link_child(parent: StoredMission, child: StoredMission) -> None:
    """Copy the Artifacts and the owner between `parent` and `child`: no Event records them."""
    item = parent.work_items.get(child.mission.get("parentWorkItemId") or "")
    child_mission = child.mission
    if item and item.get("verifiedByChild") == child_mission["id"]:
        published = (
            event["payload"]["artifact"]
            for event in child.filter_events(EventKind.ARTIFACT_PUBLISHED)
        )
        item["artifactIds"] = sorted(
            entry["id"]
            for entry in published
            if entry["contentHash"] in child_mission.get("approvedArtifactHashes", ())
        )
    if child_mission["owner"] != (owner := _build_agent_principal(parent.mission["coordinatorId"])):
        _remove_role(child, child_mission["owner"], "mission_owner")
        _add_role(child, owner, "mission_owner")
        child_mission["owner"] = owner


def _apply_work_event(
    stored_mission: StoredMission, kind: str, payload: JsonObject, occurred_at: str
) -> None:
    subject = payload["artifact"] if kind == EventKind.ARTIFACT_PUBLISHED else payload
    work_id = subject.get("workItemId") or subject.get("parentWorkItemId")
    item = get_required(stored_mission.work_items, work_id, "WorkItem")
    status = WORK_STATE_AFTER.get(kind) or payload.get("status")
    from_child = "sourceEventId" in payload and kind != EventKind.RESULT_ACCEPTED
    if from_child or status in ("open", "offered", "cancelled") or kind == EventKind.CHILD_CREATED:
        _revoke_ownership(item)
    if status:
        item |= _NO_LEASE | {"status": status}
    item |= _WORK_REDUCERS[kind](item, payload) | {
        "revision": item["revision"] + 1,
        "updatedAt": occurred_at,
    }
    if kind == EventKind.OFFER_ACCEPTED:
        member = stored_mission.members.get(
            _get_member_key(_build_agent_principal(payload["assigneeId"]))
        )
        if member and member["status"] != "active":
            member |= {"status": "active", "epoch": member["epoch"] + 1}


def _revoke_ownership(item: JsonObject) -> None:
    if item.get("assigneeId") is not None:
        item["ownershipEpoch"] = item.get("ownershipEpoch", 0) + 1
    item |= _NO_LEASE | _NO_OFFER | {"assigneeId": None, _OWNERSHIP_EXPIRY_KEY: None}


def _end_mission(stored_mission: StoredMission, reason: str, occurred_at: str) -> None:
    stored_mission.mission["failureReason"] = reason
    for item in stored_mission.work_items.values():
        if item["status"] in UNFINISHED_WORK_STATES:
            _revoke_ownership(item)
            item |= {"status": stored_mission.mission["status"], "failureReason": reason}
            item |= {"revision": item["revision"] + 1, "updatedAt": occurred_at}


def _select_keys(payload: JsonObject, *names: str) -> JsonObject:
    return {name: payload[name] for name in names if name in payload}


def _build_lease_fields(item: JsonObject, payload: JsonObject) -> JsonObject:
    expires_at = payload["executionLeaseExpiresAt"]
    return {
        "executionLeaseId": payload["executionLease"]["leaseId"],
        "executionLeaseExpiresAt": expires_at,
        _OWNERSHIP_EXPIRY_KEY: max(
            expires_at,
            item.get(_OWNERSHIP_EXPIRY_KEY) or expires_at,
            key=timestamps.normalize_timestamp,
        ),
    }


def _build_verification_fields(_: JsonObject, payload: JsonObject) -> JsonObject:
    if "childMissionId" not in payload:
        return {
            "verificationEvidence": get_required(payload, "evidence", "the key"),
            _OWNERSHIP_EXPIRY_KEY: None,
        }
    child, approval = payload["childMissionId"], get_required(payload, "childApprovalId", "the key")
    evidence = {
        "kind": "child_mission_approval",
        "description": f"Child Mission {child} approved as {approval}",
        "success": True,
    }
    return {"verificationEvidence": [evidence], "blocker": None, "verifiedByChild": child}


_WORK_REDUCERS: dict[str, Callable[[JsonObject, JsonObject], JsonObject]] = {
    EventKind.CONTRACT_REVISED: lambda item, payload: {
        "dependencyIds": sorted([*item.get("dependencyIds", ()), payload["dependencyId"]])
    },
    EventKind.WORK_OFFERED: lambda _, payload: {
        "offeredAgentIds": payload["candidateAgentIds"],
        "offerExpiresAt": payload["offerExpiresAt"],
        "failureReason": None,
    },
    EventKind.OFFER_ACCEPTED: lambda _, payload: (
        _NO_OFFER | _select_keys(payload, "assigneeId", "ownershipEpoch", _OWNERSHIP_EXPIRY_KEY)
    ),
    EventKind.WORK_STARTED: _build_lease_fields,
    EventKind.LEASE_RENEWED: lambda item, payload: _build_lease_fields(
        item | {_OWNERSHIP_EXPIRY_KEY: None}, payload
    ),
    EventKind.LEASE_REVOKED: lambda *_: {},
    EventKind.WORK_CHECKPOINTED: lambda item, payload: (
        _select_keys(payload, _OWNERSHIP_EXPIRY_KEY)
        | {"checkpoints": [*item.get("checkpoints", ()), payload["checkpoint"]]}
    ),
    EventKind.WORK_BLOCKED: lambda _, payload: (
        _select_keys(payload, _OWNERSHIP_EXPIRY_KEY) | {"blocker": payload["reason"]}
    ),
    EventKind.WORK_UNBLOCKED: lambda *_: {"blocker": None},
    EventKind.ARTIFACT_PUBLISHED: lambda item, payload: {
        "artifactIds": sorted([*item["artifactIds"], payload["artifact"]["id"]])
    },
    EventKind.WORK_SUBMITTED: lambda _, payload: {
        "artifactIds": payload["artifactIds"],
        "submissionEvidence": payload["evidence"],
    },
    EventKind.RESULT_ACCEPTED: _build_verification_fields,
    EventKind.WORK_FAILED: lambda _, payload: {
        "failureReason": payload["reason"],
        _OWNERSHIP_EXPIRY_KEY: None,
    },
    EventKind.WORK_CANCELLED: lambda _, payload: {"failureReason": payload["reason"]},
    EventKind.CHILD_CREATED: lambda _, child: {
        "childMissionId": child["childMissionId"],
        "blocker": f"awaiting child Mission {child['childMissionId']}",
    },
}


def _build_agent_principal(agent_id: str) -> JsonObject:
    return {"type": "agent", "id": agent_id}


def _get_member_key(principal: JsonObject) -> tuple[str, str]:
    return principal["type"], principal["id"]


def _add_role(stored_mission: StoredMission, principal: JsonObject, role: str) -> None:
    existing = stored_mission.members.get(_get_member_key(principal), {"roles": [], "epoch": 0})
    stored_mission.members[_get_member_key(principal)] = {
        "principal": principal,
        "roles": sorted({*existing["roles"], role}),
        "status": "active",
        "epoch": existing["epoch"] + 1,
        "visibilityAfterSequence": 0,
    }


def _remove_role(
    stored_mission: StoredMission, principal: JsonObject, role: str | None = None
) -> None:
    """Remove `role`. The Membership ends if no role remains, or if `role` is None."""
    if (member := stored_mission.members.get(_get_member_key(principal))) is None:
        raise MalformedDataError(f"the principal that loses {role or 'all roles'} is not a member")
    roles = [entry for entry in member["roles"] if role not in (entry, None)]
    member |= {"epoch": member["epoch"] + 1} | ({"roles": roles} if roles else {"status": "ended"})


def _apply_coordinator_lease(stored_mission: StoredMission, payload: JsonObject) -> None:
    if "coordinatorId" in payload:
        _remove_role(
            stored_mission,
            _build_agent_principal(get_required(payload, "previousCoordinatorId", "the key")),
            "coordinator",
        )
        _add_role(stored_mission, _build_agent_principal(payload["coordinatorId"]), "coordinator")
    stored_mission.mission |= _select_keys(payload, "coordinatorId", "coordinatorEpoch")
    stored_mission.mission["coordinatorLeaseExpiresAt"] = payload["leaseExpiresAt"]


def _add_work_item(stored_mission: StoredMission, payload: JsonObject) -> None:
    stored_mission.work_items[payload["workItem"]["id"]] = dict(payload["workItem"])
    stored_mission.proposals.pop(payload.get("proposalId") or "", None)


_MISSION_REDUCERS: dict[str, Callable[[StoredMission, JsonObject], None]] = {
    EventKind.COORDINATOR_ASSIGNED: _apply_coordinator_lease,
    EventKind.COORDINATOR_RENEWED: _apply_coordinator_lease,
    EventKind.MISSION_SUBMITTED: lambda stored_mission, payload: stored_mission.mission.update(
        submittedRevision=payload["missionRevision"],
        submittedArtifactHashes=payload["artifactHashes"],
    ),
    EventKind.CHANGES_REQUESTED: lambda stored_mission, _: stored_mission.mission.update(
        submittedRevision=None, submittedArtifactHashes=[]
    ),
    EventKind.MISSION_APPROVED: lambda stored_mission, payload: stored_mission.mission.update(
        approvedArtifactHashes=payload["approval"]["artifactHashes"]
    ),
    EventKind.MEMBERSHIP_CHANGED: lambda stored_mission, payload: stored_mission.members.update(
        {_get_member_key(payload["membership"]["principal"]): dict(payload["membership"])}
    ),
    EventKind.MEMBERSHIP_ENDED: lambda stored_mission, payload: _remove_role(
        stored_mission, payload["principal"]
    ),
    EventKind.WORK_PROPOSED: lambda stored_mission, payload: stored_mission.proposals.update(
        {payload["proposal"]["id"]: payload["proposal"]}
    ),
    EventKind.WORK_AUTHORIZED: _add_work_item,
}
