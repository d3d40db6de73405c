"""The inbox rows of supervised runs. Each links its run, and has its Mission's id as subject."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.rows import InboxRow, RowLink
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run
from missiondeck.runs.watcher import RunWatcher
from missiondeck.text import format_count, format_excerpt

_PROGRESS_TEXTS = {
    "queued": "is queued",
    "starting": "is starting",
    "checking": "waits for the checks",
}
_MAX_REQUEST_LENGTH = 200


class RunRowReader:
    """Rows omit the current tool call and the usage, so that streaming causes no snapshots."""

    def __init__(self, workspace: Workspace) -> None:
        self._watcher = RunWatcher(RunDirectory.from_workspace(workspace))
        self._runs: list[Run] = []
        self._rows: list[InboxRow] = []
        self.has_active_run = False

    def poll_for_change(self) -> bool:
        """Read the runs, and return whether their rows have changed."""
        if (runs := self._watcher.poll_runs()) is self._runs:
            return False
        previous_rows, self._rows, self._runs = self._rows, list(_iter_rows(runs)), runs
        self.has_active_run = any(run.is_active for run in runs)
        return self._rows != previous_rows

    def add_run_rows(
        self, rows: Sequence[InboxRow], views: Mapping[str, MissionView]
    ) -> list[InboxRow]:
        """Return `rows` and the runs' rows, with one row for each cause."""
        self.poll_for_change()
        reported_ids = {row.mission_id for row in rows}
        exhausted_ids = {row.mission_id for row in rows if row.kind == "budget"}
        run_rows = []
        for row in self._rows:
            view = views.get(row.subject)
            if row.section == "needs_you":
                is_listed = view is None or view.mission.is_live
                is_listed &= not (row.key.endswith(":budget") and row.subject in exhausted_ids)
            else:
                is_listed = bool(view and view.mission.state == "active")
                is_listed &= row.subject not in reported_ids or row.kind == "stopped"
            if is_listed:
                run_rows.append(row)
        # The supervisor renews no lease of a run that is not working.
        halted_ids = {row.subject for row in run_rows if row.kind in ("fault", "stopped")}
        rows = [row for row in rows if row.kind != "lapsed" or row.mission_id not in halted_ids]
        return [*rows, *run_rows]


def _iter_rows(runs: Iterable[Run]) -> Iterator[InboxRow]:
    teams: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        teams[run.mission_id].append(run)
    for team in teams.values():
        attention_rows = [row for run in team for row in _iter_attention_rows(run)]
        yield from attention_rows or _iter_progress_rows(team)


def _iter_attention_rows(run: Run) -> Iterator[InboxRow]:
    for request in run.permission_requests:
        subject = request.detail if request.kind == "execute" else request.title
        reason = f"{run.agent} asks: {format_excerpt(subject, _MAX_REQUEST_LENGTH)}"
        yield _build_row(run, "permission", request.id, reason, request.requested_at)
    if fault := run.fault:
        reason = f"{fault.cause} {fault.next_step}"
        yield _build_row(run, "fault", f"{run.id}:{fault.kind}", reason, run.state_changed_at)


def _iter_progress_rows(team: Sequence[Run]) -> Iterator[InboxRow]:
    """Yield at most one row for the runs of one Mission."""
    active_runs = [run for run in team if run.is_active]
    if len(active_runs) > 1:
        run, kind = team[0], "running"
        reason = f"{format_count(len(active_runs), 'agent')} are working"
    elif active_runs:
        run, kind = active_runs[0], "running"
        reason = f"{run.agent} {_PROGRESS_TEXTS.get(run.state, 'is working')}"
    elif stopped_runs := [run for run in team if run.state == "stopped"]:
        run, kind = stopped_runs[0], "stopped"
        reason = f"you stopped {run.agent}; its work is kept"
    else:
        return
    since = run.state_changed_at if kind == "stopped" else team[0].created_at
    yield _build_row(run, kind, "", reason, since)._replace(section="running", work_id=None)


def _build_row(run: Run, kind: str, suffix: str, reason: str, since: float) -> InboxRow:
    return InboxRow(
        f"mission:{run.mission_id}:{kind}:{suffix}",
        kind,
        run.title,
        run.mission_id,
        reason,
        since,
        RowLink("run", run.id),
        str(since),
        work_id=run.work_id,
    )
