"""Erasing the copies of redacted text that remain on disk after the commit."""

from missiondeck.errors import convert_to_incomplete
from missiondeck.missions.storage.archive import erase_archived_texts
from missiondeck.missions.storage.store_directory import BACKUPS_DIRECTORY_NAME
from missiondeck.missions.workspace import Workspace


def purge_redacted_text(workspace: Workspace) -> None:
    """Erase deleted texts from the store's files and backups. Raise `IncompleteError` if not."""

    def is_erased(content_hash: str) -> bool:
        with workspace.store.begin_read() as queries:
            return queries.get_text(content_hash) is None

    try:
        for path in (workspace.store_directory / BACKUPS_DIRECTORY_NAME).glob("format-*.zip"):
            summary = "The Message is redacted, but a backup may hold its text"
            with convert_to_incomplete(summary, f"Delete {path}."):
                erase_archived_texts(path, is_erased)
    finally:
        summary = "The Message is redacted, but its text may still be on disk"
        with convert_to_incomplete(summary, "Run: missiondeck check"):
            workspace.store.purge_deleted_text()
