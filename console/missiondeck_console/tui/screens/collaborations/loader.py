"""Loads a folder with its timeline and document versions. Runs outside the event loop."""

from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.acp.history.notices import find_document_notices, find_stall_notices
from missiondeck.acp.history.store import DocumentHistory, DocumentHistoryError
from missiondeck.acp.history.versions import DocumentVersions
from missiondeck.acp.timeline import Timeline
from missiondeck.common.findings import Finding
from missiondeck.projection.rows import FolderRow


class LoadedFolder(NamedTuple):
    row: FolderRow | None
    """The snapshot row at load time; None if the folder is not watched."""
    folder: Collaboration
    timeline: Timeline
    versions: DocumentVersions
    stable_findings: list[Finding]
    """The findings, without time-dependent notices and transient mid-write errors."""

    def collect_findings(self, stall_seconds: float) -> list[Finding]:
        return [*self.stable_findings, *find_stall_notices(self.folder, stall_seconds)]

    def find_document_name(self, file: str) -> str | None:
        """Return the name of the readable document whose path or name is `file`, or None."""
        document_paths = [*self.folder.get_declared_paths().items(), *self.folder.paths.items()]
        name = next((name for name, path in document_paths if path == file), file)
        return name if name in self.folder.documents else None


def load_folder(path: str, row: FolderRow | None, history: DocumentHistory) -> LoadedFolder:
    folder = read_folder_with_retry(path)
    findings = list(folder.findings)
    if row and folder.is_possibly_mid_write:
        # Show only the errors that the projection has confirmed after its debounce delay.
        findings = [
            finding
            for finding in findings
            if finding.severity != "error" or finding.rule in row.error_rules
        ]
    try:
        versions = DocumentVersions(folder, history)
        notices = find_document_notices(folder, history)
    except DocumentHistoryError as error:
        history_notice = Finding("acp.history", "notice", str(history.path), None, str(error))
        versions = DocumentVersions(folder)
        notices = [*find_document_notices(folder), history_notice]
    return LoadedFolder(row, folder, Timeline(folder), versions, findings + notices)
