"""Run reports: where a run's files were read, and which files changed meanwhile.

A report is a note in the store, named by its hash. The Worker's Command signs that hash, so an
edited, added or deleted note is detected.
"""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import StoredModel
from missiondeck.missions.storage.queries import Note
from missiondeck.missions.workspace import Workspace
from missiondeck.review.project.origins import FileOrigin, OriginKey
from missiondeck.review.project.run_changes import RunChanges


class RunReport(StoredModel):
    """Field names are stored, so a new field needs a default."""

    origins: tuple[FileOrigin, ...] = ()
    # None if the run continues, or has its own worktree.
    run: RunChanges | None = None

    def build_note(self, work_id: str) -> Note:
        text = self.to_stored_json()
        return Note(_get_topic(ids.get_mission_id(work_id)), compute_digest(text.encode()), text)


def read_reports(workspace: Workspace, mission_ids: Iterable[str]) -> dict[str, RunReport]:
    """Return the intact reports of `mission_ids` by hash. Only `report_hashes` vouches for one."""
    with workspace.store.begin_read() as queries:
        notes = [
            note
            for mission_id in mission_ids
            for note in queries.list_notes(_get_topic(mission_id)).items()
        ]
    reports = {}
    for report_hash, text in notes:
        if isinstance(text, str) and compute_digest(text.encode()) == report_hash:
            with suppress(ValidationError):  # The review then lists it as lost.
                reports[report_hash] = RunReport.model_validate_json(text)
    return reports


def index_origins(reports: Iterable[RunReport]) -> dict[OriginKey, FileOrigin]:
    """Return the latest origin of each file in `reports`."""
    origins = (origin for report in reports for origin in report.origins)
    return {origin.key: origin for origin in sorted(origins, key=lambda origin: origin.read_at)}


def list_run_changes(reports: Iterable[RunReport]) -> list[RunChanges]:
    """Return the finished runs of `reports`, oldest first."""
    runs = (report.run for report in reports if report.run)
    return sorted(runs, key=lambda run: (run.started_at, run.work_id))


def _get_topic(mission_id: str) -> str:
    return f"run-reports {mission_id}"
