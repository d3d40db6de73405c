"""The owner's two decisions on a review: approve, or request changes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
lazy import logging

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError, convert_to_incomplete
from missiondeck.missions.domain.approvals import build_stale_revision_error, find_artifact_mismatch
from missiondeck.missions.domain.transitions import require_mission_state
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.interfaces import MissionOwner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.review.changes.registry import discover_change_sources
from missiondeck.review.checks.model import Check
from missiondeck.review.poll import Review, review
from missiondeck.review.scope import load_review_scope
lazy from missiondeck.acp.preconditions import require_utf8
lazy from missiondeck.bridge.approval_copies import get_approval_path, restore_approval_copies
lazy from missiondeck.bridge.git.tags import restore_tag, sign_tag
lazy from missiondeck.bridge.mission_receipts import try_write_receipt_files
lazy from missiondeck.missions.workspace import Workspace

_MAX_CONDITION_LENGTH = 2000
_MAX_REASON_LENGTH = 1000


def approve(
    owner: MissionOwner,
    mission_id: str,
    revision: int,
    hashes: Iterable[str],
    waivers: Mapping[str, str] | None = None,
    comments: str = "",
) -> JsonObject:
    """Sign `revision` and `hashes` if a new poll allows it, and return the Approval.

    `hashes` may also be the review's `digest` alone. `waivers` maps the id of each no-go to the
    reason for waiving it. If a commit was submitted, its tag is signed too.
    """
    current, hashes = review(owner.source, mission_id), list(hashes)
    if hashes == [current.digest]:
        hashes = sorted(current.hashes)
    conditions = validate_approval_request(current, revision, hashes, waivers or {})
    approval = owner.sign_approval(
        current.view.mission, revision, hashes, comments=comments, conditions=conditions
    )
    if workspace := owner.source.workspace:
        _write_approval_files(workspace, mission_id)
        if manifest := current.manifest:
            short_id = ids.shorten_id(mission_id)
            with convert_to_incomplete(
                f"Mission {short_id} is approved, but its tag is not written",
                f"Fix the cause, then run: missiondeck tag {short_id}",
                mission=mission_id,
            ):
                sign_tag(workspace, owner.signing_key, mission_id, manifest, approval)
                restore_tag(workspace, mission_id)
    return approval


def request_changes(
    owner: MissionOwner, mission_id: str, revision: int, message: str
) -> Path | None:
    """Reopen the Mission with `message`. Return the path of an adopted folder's new round."""
    if not message.strip():
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"The change request's message is empty ({message!r}). Describe what must change.",
        )
    require_utf8(message)
    change_sources = discover_change_sources(load_review_scope(owner.source, mission_id))
    handler = next(source for source in change_sources if source.can_request_changes())
    return handler.request_changes(owner, revision, message)


def validate_approval_request(
    current: Review, revision: int, hashes: Iterable[str], waivers: Mapping[str, str]
) -> list[str]:
    """Return `waivers` as Approval conditions.

    Raise `CommandRejectedError` unless `revision` and `hashes` match `current`, and `waivers`
    covers exactly its no-gos.
    """
    mission = current.view.mission
    if revision != current.revision:
        raise build_stale_revision_error(revision, mission)
    require_mission_state(CommandKind.APPROVE_MISSION, mission)
    if mismatch := find_artifact_mismatch(hashes, current.hashes):
        raise mismatch
    no_gos = {check.id: check for check in current.checks if not check.go}
    for check in no_gos.values():
        _require_waiver(check, waivers)
    for check_id, reason in waivers.items():
        if check_id not in no_gos:
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"The waiver names '{check_id}', which is not a current no-go. Review again.",
            )
        if len(reason) > _MAX_REASON_LENGTH:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"The reason for waiving {check_id} has {len(reason)} characters; "
                f"the limit is {_MAX_REASON_LENGTH}. Shorten it.",
            )
    return [_format_condition(check, waivers[check.id]) for check in no_gos.values()]


def get_signed_waivers(current: Review) -> dict[str, str]:
    """Map the id of each current no-go that a verified Approval waived to the signed reason."""
    if current.view.approval_status != "verified":
        return {}
    conditions = Approval.parse_document(current.view.mission.approval).conditions
    waivers = {}
    for check in current.checks:
        prefix, suffix = _get_condition_affixes(check)
        for condition in conditions:
            if check.waivable and condition.startswith(prefix):
                waivers[check.id] = condition.removeprefix(prefix).removesuffix(suffix)
    return waivers


def _require_waiver(no_go: Check, waivers: Mapping[str, str]) -> None:
    summary = f"No-go on {no_go.name}: {no_go.detail}."
    if not no_go.waivable:
        recovery = f", run `{no_go.recovery_command}`," if no_go.recovery_command else ""
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"{summary} This cannot be waived. Fix the cause{recovery} and review again.",
        )
    if not waivers.get(no_go.id, "").strip():
        raise CommandRejectedError(
            "APPROVAL_REQUIRED",
            f"{summary} Fix the cause, or sign a waiver: --waive {no_go.id}=REASON",
        )


def _format_condition(check: Check, reason: str) -> str:
    prefix, suffix = _get_condition_affixes(check)
    return f"{prefix}{reason.strip()}{suffix}"[:_MAX_CONDITION_LENGTH]


def _get_condition_affixes(check: Check) -> tuple[str, str]:
    """Return the text before and after a waiver's reason. It is signed, so it must not change."""
    return f"waived {check.id}: ", f" ({check.detail})"


def _write_approval_files(workspace: Workspace, mission_id: str) -> None:
    try_write_receipt_files(workspace, mission_id)
    try:
        restore_approval_copies(workspace, mission_id, overwrite=True)
    except (MissiondeckError, OSError) as error:
        # The Approval is already committed to the store; these files are only copies.
        path = get_approval_path(workspace, mission_id)
        logging.getLogger(__name__).info("Cannot write %s: %s", path, error)
