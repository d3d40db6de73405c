"""Build a `merge` row for each approved commit that is not on its target branch."""

import logging
from collections.abc import Sequence
from typing import Any

from missiondeck.common import app_dirs, timestamps
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.errors import MissiondeckError
from missiondeck.git.refs import read_ref_fingerprint
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.errors import StoreUnavailableError
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.rows import InboxRow, RowLink
lazy from missiondeck.bridge.git.follow import is_merged
lazy from missiondeck.bridge.git.integration import find_integration
lazy from missiondeck.bridge.git.packages import find_manifest_artifact
lazy from missiondeck.bridge.git.tags import get_tag_name

logger = logging.getLogger(__name__)

_FORMAT = JsonFormat("Delete it.")
# The entry of a Mission that has landed, or that has no commit. It is not examined again.
_SETTLED = "settled"


class LandingTracker:
    """Starts git for a Mission only until it lands, and only after its target branch has moved."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._path = app_dirs.get_cache_directory() / "landings" / f"{workspace.host_id}.json"
        # By Mission id: `_SETTLED`, or the fingerprint of the branch that lacked the change.
        self._entries: dict[str, Any] | None = None

    def list_merge_rows(self, views: Sequence[MissionView]) -> list[InboxRow]:
        approved_views = [
            view
            for view in views
            if view.approval_status == "verified"
            and view.mission.git
            and not view.mission.parent_id
        ]
        if not approved_views:
            return []
        if self._entries is None:
            self._entries = self._load_entries()
        entries, rows = dict(self._entries), []
        for view in approved_views:
            mission = view.mission
            if entries.get(mission.id) == _SETTLED or not (
                target := mission.git and mission.git.target
            ):
                continue
            if (
                fingerprint := read_ref_fingerprint(self._workspace.root, f"refs/heads/{target}")
            ) is None:
                break
            reason = f"approved, not on {target} yet"
            try:
                if entries.get(mission.id) != str(fingerprint):
                    entries[mission.id] = str(fingerprint) if self._is_pending(view) else _SETTLED
            except StoreUnavailableError:
                raise
            except (MissiondeckError, OSError) as error:
                reason = f"approved, but it cannot be compared with {target}: {error}"
            if entries.get(mission.id) != _SETTLED and not _is_reworked(mission.id, views):
                since = timestamps.to_unix_seconds(mission.state_changed_at)
                key, link = f"mission:{mission.id}:merge", RowLink("mission", mission.id)
                rows.append(InboxRow(key, "merge", mission.title, mission.id, reason, since, link))
        if entries != self._entries:
            self._entries = entries
            self._save_entries(entries)
        return rows

    def _is_pending(self, view: MissionView) -> bool:
        item = find_integration(view.work_items)
        has_commit = find_manifest_artifact(item.artifacts if item else ()) is not None
        return has_commit and not is_merged(self._workspace, view.mission)

    def _load_entries(self) -> dict[str, Any]:
        try:
            return _FORMAT.read(self._path) or {}
        except MissiondeckError as error:
            logger.info("Rebuilding %s: %s", self._path, error)
            return {}

    def _save_entries(self, entries: dict[str, Any]) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _FORMAT.write(self._path, entries, mode=0o600)
        except OSError as error:  # The next process starts git again.
            logger.info("Cannot write %s: %s", self._path, error)


def _is_reworked(mission_id: str, views: Sequence[MissionView]) -> bool:
    """Return whether a follow-up redoes the change. A rework's objective names the tag."""
    return any(
        view.mission.follow_up_of == mission_id
        and view.mission.state not in ("cancelled", "failed")
        and get_tag_name(mission_id) in view.mission.objective
        for view in views
    )
