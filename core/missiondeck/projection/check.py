"""Validate everything under a set of paths, without the cache."""

import os
from collections.abc import Iterable, Iterator, Set
from contextlib import closing, contextmanager
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.acp.history.notices import find_notices
from missiondeck.acp.history.store import DocumentHistory, DocumentHistoryError
from missiondeck.common.discovery import discover_files
from missiondeck.common.filesystem import StrPath
from missiondeck.common.findings import Finding
from missiondeck.common.settings import Settings
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.projection.cache.entries import MissionSummary
from missiondeck.projection.indexers.missions import MissionIndexer
from missiondeck.projection.indexers.receipts import get_proof_root
from missiondeck.projection.scope import Scope
from missiondeck.receipts.index import ReceiptIndex
lazy from missiondeck.common.process_pool import create_process_pool
lazy from missiondeck.missions.public_keys import read_keyring
lazy from missiondeck.projection.indexers.source_reader import OMITTED_FINDINGS
lazy from missiondeck.projection.source_check import iter_source_findings

_MIN_FOLDERS_PER_PROCESS = 200
_FOLDERS_PER_BATCH = 50
_ERROR_ROW_KINDS = ("tampered", "forged", "drifted", "offline")


class ValidationReport(NamedTuple):
    findings: list[Finding]
    mission_count: int
    folder_count: int
    receipt_count: int


def check_paths(
    paths: Iterable[StrPath],
    options: SourceOptions | None = None,
    settings: Settings | None = None,
    *,
    owner_key_files: Iterable[StrPath] = (),
) -> ValidationReport:
    """Validate the ACP folders, receipts and Missions under `paths`.

    If `owner_key_files` names any public key files, Approvals are verified against their keys.
    This may fork worker processes, so do not call it from a multithreaded process.
    """
    scope = Scope.from_paths(paths, options)._replace(
        owner_key_files=tuple(owner_key_files), includes_archives=True
    )
    if scope.owner_key_files:
        read_keyring(scope.owner_key_files)  # Reject a bad file even if no workspace needs it.
    discovered = discover_files(scope.roots)
    findings = [
        Finding(
            "project.unreadable", "error", directory.path, None, f"{directory.error}; allow access"
        )
        for directory in discovered.unreadable_directories
    ]
    stall_seconds = (settings or Settings()).stall_seconds
    with _start_folder_validation(discovered.acp_folders, stall_seconds) as batch_findings:
        index = ReceiptIndex(root=get_proof_root(scope.roots))
        index.update(discovered.receipt_files)
        missions, mission_findings = read_missions(scope, index, discovered.workspace_candidates)
        findings += dict.fromkeys(chain.from_iterable(batch_findings))
    findings += [*index.list_findings(), *mission_findings]
    return ValidationReport(findings, len(missions.rows), len(discovered.acp_folders), len(index))


def read_missions(
    scope: Scope, index: ReceiptIndex, workspace_candidates: Set[str] = frozenset()
) -> tuple[MissionSummary, list[Finding]]:
    """Read the Missions in `scope` once, and add their generated receipts to `index`."""
    with closing(MissionIndexer(scope, MissionSummary())) as indexer:
        indexer.refresh_sources()
        indexer.set_workspace_candidates(workspace_candidates)
        for name, jsonl in (indexer.collect_results() or {}).items():
            index.set_jsonl_source(name, jsonl)
        source_findings = [
            finding
            for reader in indexer.readers.values()
            if reader.source
            for finding in iter_source_findings(reader.source, reader.views)
        ]
        summary = indexer.summary
        return summary, [*source_findings, *_iter_mission_findings(summary, source_findings)]


def _iter_mission_findings(summary: MissionSummary, reported: list[Finding]) -> Iterator[Finding]:
    reported_problems = {(finding.location, finding.message) for finding in reported}
    for problem in summary.problems:
        if problem not in reported_problems and not problem.message.endswith(OMITTED_FINDINGS):
            yield Finding("mission.unreadable", "error", problem.subject, None, problem.message)
    for row in summary.inbox_rows:
        if row.kind in _ERROR_ROW_KINDS:
            message = f"{row.title}: {row.reason}"
            yield Finding(f"mission.{row.kind}", "error", row.subject, None, message)


@contextmanager
def _start_folder_validation(
    paths: list[str], stall_seconds: float
) -> Iterator[Iterable[list[Finding]]]:
    """Yield the findings of each batch of `paths`, computed in parallel if there are many."""
    worker_count = min(os.cpu_count() or 1, len(paths) // _MIN_FOLDERS_PER_PROCESS)
    validate_batch = partial(_validate_folders, stall_seconds=stall_seconds)
    batches = batched(paths, _FOLDERS_PER_BATCH, strict=False)
    if worker_count < 2:
        yield map(validate_batch, batches)
    else:
        with create_process_pool(worker_count) as pool:
            yield pool.map(validate_batch, batches)


def _validate_folders(paths: Iterable[str], stall_seconds: float) -> list[Finding]:
    findings: list[Finding] = []
    with DocumentHistory() as history:
        for collaboration in map(read_folder_with_retry, paths):
            findings += collaboration.findings
            try:
                findings += find_notices(
                    collaboration, stall_seconds=stall_seconds, history=history
                )
            except DocumentHistoryError as error:
                message = str(error).removeprefix(str(history.path)).lstrip(": ")
                findings.append(Finding("acp.history", "notice", str(history.path), None, message))
                findings += find_notices(collaboration, stall_seconds=stall_seconds)
    return findings
