"""One-line summaries of Events, for logs and search."""

from functools import cache
from string import Formatter
from typing import Any

from missiondeck.common.timestamps import NEVER
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import EventKind
lazy from missiondeck.missions.protocol.events import PAYLOAD_TYPES

# A placeholder is a field of the kind's payload model.
_TEMPLATES: dict[str, str] = {
    EventKind.MISSION_CREATED: "created the Mission",
    EventKind.FOLLOW_UP_CREATED: "created the Mission, following {follow_up_of_mission_id}",
    EventKind.CHILD_CREATED: "delegated {work_item_id} to child Mission {child_mission_id}",
    EventKind.CHILD_SUBMITTED: "submitted child Mission {child_mission_id}",
    EventKind.CHILD_ENDED: "{reason}",
    EventKind.OWNER_CHANGED: "transferred the Mission to {owner}",
    EventKind.COORDINATOR_ASSIGNED: "appointed {coordinator_id} Coordinator",
    EventKind.COORDINATOR_RENEWED: "renewed the Coordinator lease",
    EventKind.MISSION_SUBMITTED: "submitted revision {mission_revision} for approval",
    EventKind.SUBMISSION_WITHDRAWN: "withdrew the submission. {reason}",
    EventKind.MISSION_APPROVED: "approved the Mission",
    EventKind.CHANGES_REQUESTED: "requested changes: {feedback}",
    EventKind.MISSION_CANCELLED: "cancelled the Mission: {reason}",
    EventKind.MISSION_TERMINATED: "ended the Mission as failed: {reason}",
    EventKind.SNAPSHOT_CREATED: "took a snapshot through Event {through_sequence}",
    EventKind.GROUP_ARCHIVED: "archived the Group",
    EventKind.MEMBERSHIP_CHANGED: "made {member} {roles}",
    EventKind.MEMBERSHIP_ENDED: "ended the Membership of {member}",
    EventKind.MESSAGE_POSTED: "posted a Message",
    EventKind.MESSAGE_CORRECTED: "corrected a Message: {reason}",
    EventKind.MESSAGE_RETRACTED: "retracted a Message: {reason}",
    EventKind.MESSAGE_REDACTED: "redacted a Message: {reason}",
    EventKind.QUESTION_RAISED: "raised a question to the owner",
    EventKind.QUESTION_ANSWERED: "answered a question",
    EventKind.QUESTION_REDACTED: "redacted a question: {reason}",
    EventKind.WORK_PROPOSED: "proposed work: {contract}",
    EventKind.WORK_AUTHORIZED: "planned {work_item_id}: {contract}",
    EventKind.CONTRACT_REVISED: "made {work_item_id} depend on {dependency_id}",
    EventKind.WORK_OFFERED: "offered {work_item_id} to {candidate_agent_ids}",
    EventKind.OFFER_ACCEPTED: "accepted {work_item_id}",
    EventKind.OFFER_DECLINED: "declined {work_item_id}: {reason}",
    EventKind.EXECUTION_GRANTED: "approved the execution of {work_item_id}",
    EventKind.WORK_STARTED: "started {work_item_id}",
    EventKind.LEASE_RENEWED: "renewed the lease on {work_item_id}",
    EventKind.LEASE_REVOKED: "requeued {work_item_id}. {reason}",
    EventKind.COORDINATOR_USAGE_RECORDED: "charged {usage_delta} to the Mission",
    EventKind.USAGE_RECORDED: "charged {usage_delta} to {work_item_id}",
    EventKind.WORK_CHECKPOINTED: "paused {work_item_id}: {checkpoint}",
    EventKind.WORK_BLOCKED: "blocked {work_item_id}: {reason}",
    EventKind.WORK_UNBLOCKED: "unblocked {work_item_id}",
    EventKind.ARTIFACT_PUBLISHED: "published {name}",
    EventKind.WORK_SUBMITTED: "submitted {work_item_id}",
    EventKind.RESULT_ACCEPTED: "verified {work_item_id}",
    EventKind.WORK_FAILED: "failed {work_item_id}: {reason}",
    EventKind.WORK_CANCELLED: "cancelled {work_item_id}: {reason}",
    # Only other deployments emit these. They have no model, so a placeholder is a wire key.
    "membership.delegation.granted": "delegated the planning of some work",
    "policy.cooperation_override.granted": "granted an exception to a cooperation limit",
}


def format_event_summary(event: JsonObject) -> str:
    """Describe what the actor of `event` did, or return its kind if that is not possible.

    Only the template's fields are read, so an SDK deployment's payloads need not match the models.
    """
    kind, payload = str(event.get("kind")), event.get("payload")
    if kind in (EventKind.MISSION_EXTENDED, EventKind.WORK_EXTENDED) and isinstance(payload, dict):
        return _format_extension(payload)
    if kind not in _TEMPLATES or not isinstance(payload, dict):
        return kind
    wire_keys = _get_wire_keys(kind)
    if not all(key in payload for key in wire_keys.values()):
        return kind
    values = {field: _format_value(payload[key]) for field, key in wire_keys.items()}
    return _TEMPLATES[kind].format_map(values)


def _format_extension(payload: JsonObject) -> str:
    subject = _format_value(payload.get("workItemId", "the Mission"))
    limits = []
    if deadline := payload.get("deadline"):
        limits.append("no deadline" if deadline == NEVER else str(deadline))
    if isinstance(budget := payload.get("budget"), dict):
        limits += (
            f"${amount / 1e6:,.2f}" if unit == "financialMicrounits" else f"{amount:,} {unit}"
            for unit, amount in budget.items()
            if isinstance(amount, int)
        )
    return f"extended {subject} to {', '.join(limits)}"


@cache
def _get_wire_keys(kind: str) -> dict[str, str]:
    """Map each placeholder in the template of `kind` to its key in the payload."""
    fields = [field for _, field, _, _ in Formatter().parse(_TEMPLATES[kind]) if field]
    if kind not in PAYLOAD_TYPES:
        return {field: field for field in fields}
    model_fields = PAYLOAD_TYPES[kind].model_fields
    return {field: model_fields[field].serialization_alias or field for field in fields}


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if isinstance(value, dict):
        label = value.get("goal") or value.get("id")
        return _format_value(label or [f"{amount} {unit}" for unit, amount in value.items()])
    return ids.shorten_id(str(value))
