"""Build the inbox rows for an owner key that was recovered, or whose replacement is incomplete."""

from collections.abc import Iterator

from missiondeck.common import timestamps
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.rows import InboxRow

_TITLES_BY_RULE = {
    "key.recovered": "The owner key was recovered",
    "key.unendorsed": "The store names a new owner key",
    "key.unfinished": "A replaced owner key is still valid",
}


def iter_key_rows(
    workspace: Workspace, owner_key: str | None, detected_at: float
) -> Iterator[InboxRow]:
    """Yield a row per key finding. `detected_at` is the time of a finding that records none."""
    if not (findings := workspace.list_key_findings()):
        return
    history = workspace.read_trust_state().history
    # Most recent first, as the findings are.
    recovery_times = [
        timestamps.to_unix_seconds(retired.retired_at)
        for retired in (history.retired_keys if history else ())
        if retired.reason == "recovery"
    ]
    for finding in findings:
        has_time = finding.rule == "key.recovered" and recovery_times
        yield InboxRow(
            key=f"{finding.rule}:{workspace.name}:{len(recovery_times)}",
            kind="key",
            title=_TITLES_BY_RULE[finding.rule],
            subject=workspace.name,
            reason=finding.message,
            since=recovery_times.pop(0) if has_time else detected_at,
            link=None,
            version=finding.message,
            hide_policy="owner" if owner_key else "anyone",
            owner_key=owner_key,
            project=workspace.name,
        )
