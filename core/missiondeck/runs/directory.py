"""The files of a workspace's runs. They are in the data directory, which no sandbox exposes."""

import fcntl
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Protocol, Self
lazy import shutil
lazy import tempfile

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import StatFingerprint, read_stat_fingerprint
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.errors import MissiondeckError
from missiondeck.runs.records import ACTIVE_STATES, Run, RunFault

_RECORD_FORMAT = JsonFormat(recovery_hint="Delete it. The run's worktree is not affected.")


class RunNotFoundError(MissiondeckError):
    code = "RUN_NOT_FOUND"


class WorkspaceIdentity(Protocol):
    root: Path
    host_id: str


class RunDirectory:
    def __init__(self, root: Path, host_id: str) -> None:
        self.root = root
        # With no pin, `host_id` comes from a file in the project, and must not select another path.
        name = host_id if host_id.isalnum() else ascii(host_id).encode().hex()[:64]
        self.path = get_data_directory() / "runs" / name
        self.records_path = self.path / "records"
        self.conversations_path = self.path / "conversations"
        self.lock_path = self.path / "supervisor.lock"
        self.socket_path = self.path / "control.sock"
        self.log_path = self.path / "supervisor.log"
        self.temporary_prefix = f"missiondeck-run-{name[:12]}-"
        self._cache: dict[str, tuple[StatFingerprint, Run]] = {}

    @classmethod
    def from_workspace(cls, workspace: WorkspaceIdentity) -> Self:
        return cls(workspace.root, workspace.host_id)

    def create_directories(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.records_path.mkdir(mode=0o700, exist_ok=True)
        self.conversations_path.mkdir(mode=0o700, exist_ok=True)

    def delete_temporary_directories(self) -> None:
        """Delete what a killed supervisor left. The caller must hold the supervisor's lock."""
        for parent in {tempfile.gettempdir(), "/tmp"}:
            for path in Path(parent).glob(f"{self.temporary_prefix}*"):
                shutil.rmtree(path, ignore_errors=True)

    def get_conversation_path(self, run: Run) -> Path:
        return self.conversations_path / run.conversation

    def is_supervisor_running(self) -> bool:
        try:
            with self.lock_path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def read_version(self) -> Hashable:
        """Return a value that changes whenever the result of `list_runs` may have."""
        fingerprint = read_stat_fingerprint(self.records_path)
        return fingerprint and (fingerprint, self.is_supervisor_running())

    def list_runs(self) -> list[Run]:
        """Return every run, oldest first. With no supervisor, an active run is `interrupted`."""
        runs = self.list_stored_runs()
        if not runs or self.is_supervisor_running():
            return runs
        # A supervisor empties its lock file when it exits. A killed one may have left an idle run
        # with work to do.
        lock = read_stat_fingerprint(self.lock_path)
        states = ACTIVE_STATES | {"idle"} if lock and lock.size else ACTIVE_STATES
        # It may have saved a final state since the first read.
        runs = self.list_stored_runs()
        return [_mark_interrupted(run) if run.state in states else run for run in runs]

    def read_supervisor_pid(self) -> int | None:
        text = self.lock_path.read_bytes() if self.is_supervisor_running() else b""
        return int(text) if text.isdigit() else None

    def list_stored_runs(self) -> list[Run]:
        try:
            names = [name for name in os.listdir(self.records_path) if name.endswith(".json")]
        except FileNotFoundError:
            names = []
        self._cache = {name: entry for name in names if (entry := self._read_entry(name))}
        return sorted((run for _, run in self._cache.values()), key=lambda run: run.created_at)

    def get_run(self, prefix: str) -> Run:
        """Return the one run whose id starts with `prefix`."""
        matches = [run for run in self.list_runs() if prefix and run.id.startswith(prefix)]
        if len(matches) != 1:
            raise RunNotFoundError(
                f"{len(matches)} runs have an id that starts with {prefix!r}; expected 1. "
                "See: missiondeck runs list"
            )
        return matches[0]

    def write_run(self, run: Run) -> None:
        """Save `run`. Only the holder of the supervisor's lock may replace an existing record."""
        _RECORD_FORMAT.write(self.records_path / f"{run.id}.json", run.to_document(), mode=0o600)

    def delete_run(self, run: Run) -> None:
        (self.records_path / f"{run.id}.json").unlink(missing_ok=True)

    def _read_entry(self, name: str) -> tuple[StatFingerprint, Run] | None:
        path = self.records_path / name
        if (fingerprint := read_stat_fingerprint(path)) is None:
            return None
        if (entry := self._cache.get(name)) and entry[0] == fingerprint:
            return entry
        try:
            document = _RECORD_FORMAT.read(path)
            return None if document is None else (fingerprint, Run.from_document(document))
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{path} is damaged: {error!r}."
        except MissiondeckError as error:
            cause = str(error)
        modified_at = fingerprint.mtime_ns / 1e9
        run = Run(path.stem, "", name, "solo", "", {}, path.stem, modified_at, modified_at)
        fault = RunFault("damaged", cause, f"Restore or delete {path}.")
        return fingerprint, run._replace(state="failed", fault=fault)


def _mark_interrupted(run: Run) -> Run:
    fault = RunFault(
        "interrupted",
        "The supervisor ended during this run: it was killed, or the machine restarted.",
        f"The work so far is kept. Run: missiondeck runs resume {run.id}",
    )
    return run._replace(
        state="interrupted", fault=fault, pid=None, turn_started_at=None, permission_requests=()
    )
