"""Running the checks in a Mission's terms, with a live log that other processes can read."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from missiondeck.bridge.git.check_report import ExecutedCheck
from missiondeck.bridge.git.packages import record_local_result
from missiondeck.common.settings import load_settings
from missiondeck.git.private import PrivateRepository
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
lazy from missiondeck.sandbox.check_runner import MAX_LOG_BYTES, CheckOptions, run_check

_PROGRESS_TAIL_BYTES = 64 * 1024


@dataclass(frozen=True)
class CheckObserver:
    """Callbacks with which a caller follows or cancels running checks."""

    on_start: Callable[[str], object] = lambda _: None
    on_output: Callable[[bytes], object] = lambda _: None
    is_cancelled: Callable[[], bool] = lambda: False
    # A cache of one Mission's results by tree, for a caller that checks before it submits.
    results_by_tree: dict[str, list[ExecutedCheck]] | None = None


class CheckProgress(NamedTuple):
    command: str
    log_tail: bytes


def run_mission_checks(
    workspace: Workspace,
    private: PrivateRepository,
    mission: Mission,
    commit: str,
    observer: CheckObserver | None = None,
) -> list[ExecutedCheck]:
    """Run each check of `mission` on `commit`, and store its log."""
    observer, results = observer or CheckObserver(), []
    cache = observer.results_by_tree
    if cache and (cached_results := cache.get(private.get_tree(commit))):
        return cached_results
    key_file = workspace.pin and workspace.pin.key_file
    for check in mission.checks:
        observer.on_start(check.command)
        with _open_live_log(workspace, mission.id, check.command) as live_log:

            def write_output(chunk: bytes) -> None:
                if live_log.tell() > MAX_LOG_BYTES:
                    _restart_live_log(live_log, check.command)  # noqa: B023
                live_log.write(chunk)
                observer.on_output(chunk)

            options = CheckOptions(
                subdirectory=workspace.root.relative_to(private.project.location.work_tree),
                timeout_seconds=check.timeout_seconds,
                setup_command=mission.setup,
                hidden_paths=[workspace.store_directory, *filter(None, [key_file])],
                wrapper=load_settings().sandbox_command,
                on_output=write_output,
                is_cancelled=observer.is_cancelled,
            )
            outcome = run_check(private, commit, check.command, options)
        if outcome.exit_code == 0:
            record_local_result("check", outcome.tree, check.command)
        fields = {
            "command": check.command,
            "exitCode": outcome.exit_code,
            "log": workspace.blobs.put_blob(BytesIO(outcome.log))[0],
            "sandbox": outcome.sandbox,
            "durationMilliseconds": round(outcome.duration_seconds * 1000),
        }
        results.append(ExecutedCheck.model_validate(fields))
    if results and cache is not None:
        cache[private.get_tree(commit)] = results
    return results


def read_check_progress(workspace: Workspace, mission_id: str) -> CheckProgress | None:
    """Return the check of `mission_id` that is running on this host, if there is one."""
    for path in _get_log_directory(workspace).glob(f"{ids.get_tag(mission_id)}-*.log"):
        try:
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:  # A log that is not locked belongs to a killed process.
                    command, _, log = file.read().partition(b"\0")
                    return CheckProgress(os.fsdecode(command), log[-_PROGRESS_TAIL_BYTES:])
        except FileNotFoundError:
            continue
    return None


@contextmanager
def _open_live_log(workspace: Workspace, mission_id: str, command: str) -> Iterator[BinaryIO]:
    path = _get_log_directory(workspace) / f"{ids.get_tag(mission_id)}-{os.urandom(4).hex()}.log"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("xb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            _restart_live_log(file, command)
            yield file
        finally:
            path.unlink(missing_ok=True)


def _restart_live_log(file: BinaryIO, command: str) -> None:
    file.seek(0)
    file.truncate()
    file.write(os.fsencode(command) + b"\0")


def _get_log_directory(workspace: Workspace) -> Path:
    return workspace.store_directory / "running-checks"
