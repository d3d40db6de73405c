"""A folder's findings and notices, for command output.

Notices never change an exit code, so unreadable history or settings only print a warning.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.history.notices import find_notices
from missiondeck.acp.history.store import DocumentHistory, DocumentHistoryError
from missiondeck.common.findings import Finding
from missiondeck.common.settings import Settings, load_settings
from missiondeck.errors import MissiondeckError
from missiondeck.text import to_single_line


@contextmanager
def open_updated_history(collaboration: Collaboration) -> Iterator[DocumentHistory | None]:
    """Yield the history with the current versions recorded, or None if it is unavailable."""
    with DocumentHistory() as history:
        try:
            history.record_versions(collaboration)
        except DocumentHistoryError as error:
            _print_warning(error)
            yield None
        else:
            yield history


def collect_findings(
    collaboration: Collaboration, history: DocumentHistory | None, stall_minutes: float | None
) -> list[Finding]:
    stall_seconds = (
        load_settings_or_defaults().stall_seconds if stall_minutes is None else stall_minutes * 60
    )
    return [
        *collaboration.findings,
        *find_notices(collaboration, stall_seconds=stall_seconds, history=history),
    ]


def build_validation_json(
    collaboration: Collaboration, stall_minutes: float | None
) -> dict[str, object]:
    with open_updated_history(collaboration) as history:
        findings = collect_findings(collaboration, history, stall_minutes)
    return {
        "folder": collaboration.path,
        "version": collaboration.version,
        "valid": collaboration.valid,
        "phase": collaboration.phase,
        "proposalOwner": collaboration.owner,
        "waitingFor": collaboration.waiting_for,
        "outcome": collaboration.outcome,
        "previousRound": collaboration.previous_round,
        "awaitsAgents": collaboration.is_awaiting_agents,
        "findings": [finding.to_json() for finding in findings],
    }


def load_settings_or_defaults() -> Settings:
    try:
        return load_settings()
    except MissiondeckError as error:
        _print_warning(error)
        return Settings()


def _print_warning(error: MissiondeckError) -> None:
    print(to_single_line(f"warning: {error}"), file=sys.stderr)
