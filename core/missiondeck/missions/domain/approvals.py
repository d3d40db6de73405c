"""Builds Approvals, and verifies stored ones.

Agents can write to the store, so a stored state is never proof of approval. Every reader verifies
the signature again, against a key that is kept outside the store.
"""

from collections.abc import Iterable
from copy import replace
from typing import Literal

from missiondeck.crypto.canonical_json import JsonObject, canonicalize_json
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.missions.protocol.envelopes import Command
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor

ApprovalStatus = Literal["verified", "unverified", "forged"]


ACCEPTANCE_POLICY_VERSION = "1.0.0"
# This prefix and the texts in `_build_execution_conditions` are signed: do not reword them.
_EXPIRY_PREFIX = "expires at "


def build_final_approval(
    mission: Mission,
    approver: Actor,
    revision: int,
    hashes: Iterable[str],
    signed_at: str,
    *,
    comments: str = "",
    conditions: Iterable[str] = (),
) -> JsonObject:
    """Build an unsigned Approval of exactly `revision` and the Artifacts in `hashes`."""
    return _build_common_fields(mission, approver, signed_at, comments) | {
        "approvalId": _build_approval_id(mission, revision),
        "kind": _get_final_kind(mission),
        "missionRevision": revision,
        "artifactHashes": sorted(set(hashes)),
        "conditions": list(conditions),
    }


def build_execution_approval(
    mission: Mission,
    item: WorkItem,
    approver: Actor,
    signed_at: str,
    expires_at: str,
    comments: str = "",
) -> JsonObject:
    """Build an unsigned execution approval for `item`'s current holder and contract."""
    return _build_common_fields(mission, approver, signed_at, comments) | {
        "approvalId": ids.generate_id("approval"),
        "kind": "work_execution",
        "workItemId": item.id,
        "missionRevision": mission.revision,
        "artifactHashes": [],
        "conditions": [*_build_execution_conditions(item), _EXPIRY_PREFIX + expires_at],
    }


def find_approval_mismatch(approval: Approval, mission: Mission) -> CommandRejectedError | None:
    """Return the error to raise if `approval` does not match `mission`'s submission."""
    submission = mission.submission
    if (approval.kind, approval.decision) != (_get_final_kind(mission), "approved"):
        return CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"The Approval is {approval.kind}, {approval.decision}; "
            f"expected {_get_final_kind(mission)}, approved.",
        )
    if (approval.mission_id, approval.group_id) != (mission.id, mission.group_id):
        return CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"The Approval names another Mission, {approval.mission_id}; expected {mission.id}.",
        )
    if (
        submission is None
        or not approval.mission_revision == submission.revision == mission.revision
    ):
        return build_stale_revision_error(approval.mission_revision, mission)
    if error := find_artifact_mismatch(approval.artifact_hashes, submission.hashes):
        return error
    if approval.approval_id != _build_approval_id(mission, submission.revision):
        return CommandRejectedError(
            "REVISION_CONFLICT",
            f"The title or goal of Mission {ids.shorten_id(mission.id)} differs from what was "
            "signed. Review it again.",
        )
    return None


def build_stale_revision_error(revision: int, mission: Mission) -> CommandRejectedError:
    return CommandRejectedError(
        "REVISION_CONFLICT",
        f"You named revision {revision}, but the Mission is at revision {mission.revision}. "
        "Review it again.",
    )


def find_artifact_mismatch(
    actual: Iterable[str], expected: Iterable[str]
) -> CommandRejectedError | None:
    actual, expected = set(actual), set(expected)
    differences = [f"{digest} is missing" for digest in sorted(expected - actual)]
    differences += [f"{digest} was not submitted" for digest in sorted(actual - expected)]
    if not differences:
        return None
    summary = "; ".join(differences[:3]) + (
        f"; and {len(differences) - 3} more" if differences[3:] else ""
    )
    return CommandRejectedError(
        "REVISION_CONFLICT", f"These are not the submitted Artifacts: {summary}. Review it again."
    )


def find_approval_signer(mission: Mission, keyring: Keyring) -> PublicKey | None:
    """Return the key that signed the stored Approval, if that matches `mission` as stored."""
    approval = _parse_approval(mission.approval)
    if approval is None or find_approval_mismatch(approval, mission):
        return None
    return approval.find_signer(keyring)


def is_signed_change_request(mission: Mission, command: JsonObject, keyring: Keyring) -> bool:
    """Return whether the owner signed `command`, and it matches `mission`'s change request."""
    request = mission.change_request
    try:
        parsed = Command.parse_document(command)
    except CommandRejectedError:
        return False
    signed_values = (parsed.payload.get("reviewRecordHash"), parsed.payload.get("feedback"))
    return (
        request is not None
        and (parsed.kind, parsed.group_id) == (CommandKind.REQUEST_CHANGES, mission.group_id)
        and signed_values == (request.submission.record_hash, request.feedback)
        and request.submission.record_hash is not None
        and parsed.find_signer(keyring) is not None
    )


def revert_approved_state(mission: Mission) -> Mission:
    """Return `mission` in the state that it had before its forged Approval."""
    if mission.state != "approved":
        return mission
    return replace(mission, state="awaiting_approval" if mission.submission else "active")


def get_execution_approval_expiry(
    item: WorkItem, document: JsonObject | None, keyring: Keyring
) -> str | None:
    """Return when `document` expires, or None unless the owner signed it for `item` as is."""
    approval = _parse_approval(document)
    if approval is None or approval.work_item_id != item.id or not approval.find_signer(keyring):
        return None
    if (approval.kind, approval.decision) != ("work_execution", "approved"):
        return None
    *conditions, expiry = approval.conditions or [""]
    return (
        expiry.removeprefix(_EXPIRY_PREFIX)
        if conditions == _build_execution_conditions(item)
        else None
    )


def can_execute(item: WorkItem, keyring: Keyring, now: str) -> bool:
    """Return whether `item` needs no execution approval, or has one that is valid at `now`."""
    if not item.needs_approval:
        return True
    return (get_execution_approval_expiry(item, item.execution_approval, keyring) or "") > now


def _parse_approval(document: JsonObject | None) -> Approval | None:
    try:
        return Approval.parse_document(document)
    except CommandRejectedError:
        return None


def _get_final_kind(mission: Mission) -> str:
    return "child_mission" if ids.get_parent_id(mission.id) else "mission_final"


def _build_approval_id(mission: Mission, revision: int) -> str:
    # Signing a digest of the title and goal lets a list show "approved" beside them without
    # opening the review record.
    digest = compute_digest(canonicalize_json([mission.title, mission.goal_hash]))
    hex_digest = digest.removeprefix("sha256:")
    return f"{ids.PREFIX}approval:{ids.get_tag(mission.id)}:{revision}:{hex_digest[:32]}"


def _build_execution_conditions(item: WorkItem) -> list[str]:
    return [
        f"holder {item.holder} at ownership epoch {item.ownership_epoch}",
        f"contract {compute_digest(canonicalize_json(item.contract.to_wire()))}",
    ]


def _build_common_fields(
    mission: Mission, approver: Actor, signed_at: str, comments: str
) -> JsonObject:
    return {
        "decision": "approved",
        "missionId": mission.id,
        "groupId": mission.group_id,
        "acceptancePolicyVersion": ACCEPTANCE_POLICY_VERSION,
        "approver": approver.to_wire(),
        "comments": comments,
        "occurredAt": signed_at,
    }
