"""The handler that archives a Mission tree. Scans then skip it, so only the owner may do this."""

from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids


def archive_groups(context: CommandContext, payload: commands.ArchiveGroupPayload) -> None:
    require_archivable(context.state, context.group_id)
    context.require_owner()
    for snapshot in payload.snapshots:
        group_id = snapshot.group_id
        if ids.get_root_tag(group_id) != ids.get_tag(context.group_id):
            raise CommandRejectedError(
                "PROTOCOL_VIOLATION",
                f"Snapshot {snapshot.snapshot_id} is of {group_id}; expected {context.group_id} "
                "or a descendant.",
            )
        last_sequence = context.state.get_last_sequence(group_id)
        if snapshot.through_sequence != last_sequence:
            raise CommandRejectedError(
                "REVISION_CONFLICT",
                f"The snapshot of {group_id} ends at Event {snapshot.through_sequence}, and the "
                f"Group at Event {last_sequence}. Archive it again.",
            )
        context.expected_blob_sizes[snapshot.content_hash] = snapshot.size_bytes
        created = events.SnapshotCreated(
            snapshot_id=snapshot.snapshot_id,
            through_sequence=snapshot.through_sequence,
            state_hash=snapshot.state_hash,
            content_hash=snapshot.content_hash,
        )
        context.emit_event(created, group_id)
        archived = events.GroupArchived(snapshot_id=snapshot.snapshot_id, archived_at=context.now)
        context.emit_event(archived, group_id)


def require_archivable(state: DomainState, any_id: str) -> None:
    mission, name = state.get_mission(any_id), ids.get_tag(any_id)
    if ids.get_parent_id(mission.id):
        problem = f"is a child. Archive its root, {ids.get_root_tag(mission.id)}"
    elif mission.is_live:
        problem = f"is {mission.state}. Approve or cancel it first"
    else:
        return
    raise CommandRejectedError("INVALID_STATE_TRANSITION", f"Mission {name} {problem}.")
