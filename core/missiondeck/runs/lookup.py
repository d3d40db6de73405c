"""Resolving the references that people type to runs and permission requests."""

from missiondeck.runs.directory import RunDirectory, RunNotFoundError
from missiondeck.runs.records import PendingPermission, Run


def resolve_run(runs: RunDirectory, ref: str) -> Run:
    """Return the run whose id starts with `ref`, or else the leading run of the Mission `ref`."""
    all_runs = runs.list_runs()
    leads = [run for run in all_runs if run.role != "worker" and _is_mission_ref(ref, run)]
    if len(leads) == 1 and not any(run.id.startswith(ref) for run in all_runs):
        return leads[0]
    return runs.get_run(ref)


def find_permission_request(runs: RunDirectory, ref: str) -> tuple[Run, PendingPermission]:
    """Return the one pending request whose id, run id or Mission id starts with `ref`."""
    matches = [
        (run, request)
        for run in runs.list_runs()
        for request in run.permission_requests
        if ref
        and (request.id.startswith(ref) or run.id.startswith(ref) or _is_mission_ref(ref, run))
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed_ids = ", ".join(request.id[:12] for _, request in matches)
        raise RunNotFoundError(f"{ref!r} matches the requests {listed_ids}. Pass one of those ids.")
    raise RunNotFoundError(
        f"No pending permission request matches {ref!r}: it may be already answered, or its turn "
        "may have ended. See: missiondeck runs list"
    )


def _is_mission_ref(ref: str, run: Run) -> bool:
    tag = run.mission_id.rpartition(":")[2]
    return bool(ref) and (ref == run.mission_id or tag.startswith(ref))
