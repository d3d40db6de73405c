"""Build the Mission row and the inbox rows of one Mission."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from missiondeck.bridge.drift import list_folder_states
from missiondeck.common import timestamps
from missiondeck.missions.domain.attention import list_attention_items, merge_attention_items
from missiondeck.missions.domain.impact import get_mission_risk, get_mission_urgency
from missiondeck.missions.domain.planned_work import list_planned_work
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.service.integrity.faults import IntegrityFault
from missiondeck.projection.cache.fingerprints import get_modification_time
from missiondeck.projection.rows import Cost, InboxRow, MissionRow, RowLink

# These can recur with the same reason, and an earlier mark must not hide the recurrence.
_RECURRING_KINDS = ("blocked", "execution", "drifted")


class DriftedFolder(NamedTuple):
    """A bridged ACP folder whose files differ from the Artifacts that were pinned from it."""

    path: str
    reason: str
    since: float


def build_mission_row(
    source: MissionSource, view: MissionView, owner_key: str | None
) -> MissionRow:
    mission = view.mission
    links = (mission.change_source, *(item.change_source for item in view.work_items))
    folder_paths = filter(None, (_get_folder_path(source, link) for link in links))
    return MissionRow(
        id=mission.id,
        title=mission.title,
        parent_id=mission.parent_id,
        state=mission.state,
        approval=view.approval_status,
        fingerprint=view.fingerprint,
        revision=mission.revision,
        submitted_revision=mission.submission.revision if mission.submission else None,
        event_count=view.event_count,
        work_items={item.id: item.state for item in list_planned_work(view.work_items)},
        goal_hash=mission.goal_hash,
        folders=tuple(dict.fromkeys(folder_paths)),
        updated_at=timestamps.to_unix_seconds(view.updated_at),
        source=source.name,
        owner_key=owner_key,
        has_unverified_signatures=(
            not source.registry_path
            if source.is_event_file
            else view.approval_status == "unverified"
        ),
        urgency=get_mission_urgency(view.work_items),
        risk=get_mission_risk(view.work_items),
        cost=_get_cost(mission),
    )


def iter_drifted_folders(source: MissionSource, view: MissionView) -> Iterator[DriftedFolder]:
    state = view.mission.state
    if source.workspace is None or state in ("cancelled", "failed"):
        return
    for folder in list_folder_states(source.workspace, view):
        if not (folder.error and folder.is_pinned):
            continue
        paths = folder.collaboration.watched_paths if folder.collaboration else ()
        since = get_modification_time(paths) or timestamps.to_unix_seconds(view.updated_at)
        reason = (
            f"changed after approval: {folder.error}"
            if state == "approved"
            else f"{folder.error}; it must be pinned again (missiondeck sync)"
        )
        yield DriftedFolder(str(folder.path), reason, since)


def iter_inbox_rows(
    source: MissionSource, view: MissionView, drifted_folders: list[DriftedFolder]
) -> Iterator[InboxRow]:
    """Yield the inbox rows of `view`. A row whose subject is a folder replaces the folder's own."""
    mission = view.mission

    def build_row(
        kind: str, subject: str, reason: str, since: float, key_suffix: str | None
    ) -> InboxRow:
        key = ":".join(filter(None, ("mission", mission.id, kind, key_suffix)))
        version = f"{reason} {since if kind in _RECURRING_KINDS else ''}"
        link = RowLink("mission", mission.id)
        return InboxRow(key, kind, mission.title, subject, reason, since, link, version)

    for folder in drifted_folders:
        yield build_row("drifted", folder.path, folder.reason, folder.since, folder.path)
    folder_paths = {
        item.id: _get_folder_path(source, item.change_source) for item in view.work_items
    }
    now = timestamps.get_current_timestamp()
    for item in merge_attention_items(list_attention_items(view, now)):
        if item.kind == "approve" and drifted_folders:
            continue
        folder_path = folder_paths.get(item.work_id or "") if item.kind == "blocked" else None
        since = timestamps.to_unix_seconds(item.since)
        row = build_row(item.kind, folder_path or mission.id, item.reason, since, item.work_id)
        yield row._replace(work_id=item.work_id, brief_reason=item.brief_reason)


def iter_fault_rows(
    source_name: str, faults: Iterable[IntegrityFault], mission_ids: Container[str], since: float
) -> Iterator[InboxRow]:
    """Yield one `tampered` row per root Mission in `faults`, which may not be in `mission_ids`."""
    faults_by_subject = defaultdict(list)
    for fault in faults:
        faults_by_subject[fault.mission_id or source_name].append(fault)
    for subject, (fault, *other_faults) in faults_by_subject.items():
        suffix = f" (and {len(other_faults):,} more)" if other_faults else ""
        reason = f"{fault.cause}{suffix}. {fault.next_step}"
        link = RowLink("mission", subject) if subject in mission_ids else None
        key = f"mission:{subject}:tampered"
        yield InboxRow(key, "tampered", fault.title, subject, reason, since, link, fault.key)


def remove_explained_rows(rows: Sequence[InboxRow]) -> list[InboxRow]:
    """Remove from `rows` each `blocked` row of a WorkItem that has an open question."""
    asking_ids = {row.work_id for row in rows if row.kind == "needs_human" and row.work_id}
    return [row for row in rows if row.kind != "blocked" or row.work_id not in asking_ids]


def _get_cost(mission: Mission) -> Cost | None:
    microunits = mission.ledger.used.get("financialMicrounits", 0)
    token_count = mission.ledger.used.get("modelTokens", 0)
    return (
        Cost(microunits / 1e6, mission.currency, token_count) if microunits or token_count else None
    )


def _get_folder_path(source: MissionSource, link: ChangeSourceRef | None) -> str | None:
    path = source.get_local_folder(link) if link else None
    return str(path) if path else None
