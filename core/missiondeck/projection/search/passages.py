"""The search sources of a project, and the passages of its ACP folders and receipts."""

import logging
from collections.abc import Callable, Iterator
from functools import cache, partial

from missiondeck.acp.constants import EVENT_LOG_FILE, PROTOCOL_FILE
from missiondeck.errors import MissiondeckError
from missiondeck.projection.indexers.project import ProjectIndexer
from missiondeck.projection.rows import RowLink, SearchHit
from missiondeck.projection.search.index import SearchSource
lazy from missiondeck.acp.folder import read_folder
lazy from missiondeck.projection.indexers.scan_cache import ScanCache
lazy from missiondeck.projection.search.mission_passages import build_mission_sources
lazy from missiondeck.receipts.index import ReceiptIndex

logger = logging.getLogger(__name__)

_MAX_TITLE_LENGTH = 200


def collect_search_sources(
    indexer: ProjectIndexer, scan_cache: ScanCache | None
) -> dict[str, SearchSource]:
    """Return everything that `indexer` or `scan_cache` has scanned, by a stable key."""
    receipts, scan = indexer.receipts, scan_cache.reused_scan if scan_cache else None

    @cache
    def load_index() -> ReceiptIndex:
        if scan:
            indexer.scan_all()
        indexer.load_receipt_index()
        return receipts.index

    sources: dict[str, SearchSource] = {}
    if scan and scan_cache:
        digests = {**receipts.source_digests, **scan.generated_receipt_digests}
        for row in scan.missions:
            sources |= build_mission_sources(scan_cache.open_workspace(row.source), row)
    else:
        index = load_index()
        digests = {
            name: digest
            for name, digest in receipts.source_digests.items()
            # A file that has yet to be read must not be indexed as empty.
            if not receipts.has_unread_sources or index.list_source_copies(name)
        }
        for reader in indexer.missions.readers.values():
            if (mission_source := reader.source) and (state := reader.state):
                for row in state.summary.rows:
                    sources |= build_mission_sources(mission_source, row)
    for name, digest in digests.items():
        sources[name] = SearchSource(digest, partial(_iter_receipt_passages, load_index, name))
    for path, entry in indexer.folders.entries.items():
        sources[path] = SearchSource(entry.digest, partial(_iter_folder_passages, path))
    return sources


def _iter_folder_passages(path: str) -> Iterator[SearchHit]:
    collaboration = read_folder(path)
    title, link = collaboration.objective[:_MAX_TITLE_LENGTH], RowLink("folder", path)
    gates = (gate.text for gate in collaboration.gates)
    description = "\n".join((collaboration.objective, *collaboration.participants, *gates))
    yield SearchHit("folder", title, description, link)
    for event in collaboration.events:
        text = f"{event.sender} {event.name}: {event.summary}"
        yield SearchHit("event", title, text, link, position=event.seq)
    for name in collaboration.documents:
        if name not in (EVENT_LOG_FILE, PROTOCOL_FILE):
            text = collaboration.get_text(name)
            yield SearchHit("document", title, text, link, collaboration.paths[name])


def _iter_receipt_passages(
    load_index: Callable[[], ReceiptIndex], source_name: str
) -> Iterator[SearchHit]:
    index = load_index()
    for receipt_copy in index.list_source_copies(source_name):
        try:
            document = index.read_document(receipt_copy)
        except MissiondeckError as error:
            # It is unparseable, or its file has changed and will be indexed again.
            logger.debug("Not indexing %s: %s", receipt_copy.location, error)
            continue
        title = (receipt_copy.id or receipt_copy.location)[:_MAX_TITLE_LENGTH]
        text = "\n".join(_iter_string_values(document))
        yield SearchHit("receipt", title, text, RowLink("receipt", receipt_copy.key))


def _iter_string_values(document: object) -> Iterator[str]:
    """Yield the string values of a JSON `document`. Keys are omitted: all receipts share them."""
    queue = [document]
    for value in queue:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            queue += value.values()
        elif isinstance(value, list):
            queue += value
