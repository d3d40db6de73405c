"""Comparing each linked ACP folder with the snapshot that was pinned from it."""

from pathlib import Path
from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.bridge.pinning import (
    PinnedConclusion,
    compute_file_hashes,
    get_pinned_hashes,
    read_pinned_conclusion,
    require_confined,
)
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, WorkItem
from missiondeck.missions.domain.review_record import list_effective_work
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.storage.project_paths import resolve_project_path
from missiondeck.missions.workspace import Workspace


class LinkedFolderState(NamedTuple):
    work_item: WorkItem
    link: ChangeSourceRef
    # None for a folder on another host, which cannot be read here.
    path: Path | None
    collaboration: Collaboration | None = None
    # Why the folder is unreadable, or how it differs from its pinned snapshot.
    error: str | None = None
    conclusion: PinnedConclusion | None = None

    @property
    def is_pinned(self) -> bool:
        return self.work_item.state in ("submitted", "verified")


def list_folder_states(workspace: Workspace, view: MissionView) -> list[LinkedFolderState]:
    """Return the folders of the effective and unresolved WorkItems, omitting superseded ones."""
    unresolved_work = [item for item in view.work_items if item.state in UNRESOLVED_WORK_STATES]
    superseded_ids = {item.supersedes for item in unresolved_work}
    effective_work = list_effective_work(view.work_items)
    items = [item for item in effective_work if item.id not in superseded_ids] + unresolved_work
    states = (
        read_folder_state(workspace, item, item.change_source)
        for item in items
        if item.change_source
    )
    return [
        state._replace(conclusion=read_pinned_conclusion(workspace, state.work_item))
        for state in states
    ]


def read_folder_state(
    workspace: Workspace, item: WorkItem, link: ChangeSourceRef
) -> LinkedFolderState:
    if not workspace.has_folder(link):
        return LinkedFolderState(item, link, None)
    state = LinkedFolderState(item, link, workspace.root / link.path)
    try:
        folder = read_folder_with_retry(
            resolve_project_path(workspace.root, workspace.root / link.path)
        )
        state = state._replace(collaboration=folder)
        return state._replace(
            error=_find_drift(workspace, item, folder) if state.is_pinned else None
        )
    except MissiondeckError as error:
        return state._replace(error=str(error))


def _list_changed_names(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted({name for name, _ in before.items() ^ after.items()})


def _find_drift(workspace: Workspace, item: WorkItem, folder: Collaboration) -> str | None:
    if not Path(folder.path).is_dir():
        return "the folder no longer exists"
    require_confined(workspace, folder)
    if changed := _list_changed_names(get_pinned_hashes(item), compute_file_hashes(folder)):
        suffix = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
        return f"{', '.join(changed[:3])}{suffix} changed since it was pinned"
    errors = (finding for finding in folder.findings if finding.severity == "error")
    return next((f"{Path(finding.file).name} {finding.message}" for finding in errors), None)
