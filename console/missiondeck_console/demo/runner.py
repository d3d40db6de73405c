"""Runs the demo: creates the workspace, starts the agents, and performs the owner's scripted steps.

with start_demo(directory, step_seconds=0) as demo:
    demo.run_until(demo.is_idle)
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from missiondeck.acp.create import Plan, create_folder
from missiondeck.acp.turns import read_turn
from missiondeck.agents.credentials import AgentCredentials
from missiondeck.bridge.mission_receipts import MissionReceiptGenerator
from missiondeck.common.app_dirs import HOME_VARIABLE
from missiondeck.errors import MissiondeckError
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.setup import init_workspace
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.connection import SupervisorError
from missiondeck.runs.control import answer_permission, stop_all_runs
from missiondeck.runs.directory import RunDirectory
from missiondeck.supervisor.start import build_run_request, start_run
from missiondeck_console.demo.project import create_repository, write_agent_settings
from missiondeck_console.demo.scenario_schema import CollaborationScript, Scenario, load_scenario

# The delay before each step of an agent while the console is open.
INTERACTIVE_STEP_SECONDS = 0.3

_RUN_TIMEOUT_SECONDS = 120
_SHUTDOWN_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1
_LOG_TAIL_LENGTH = 1000


class DemoRunner:
    def __init__(self, workspace: Workspace, scenario: Scenario) -> None:
        self.workspace, self.scenario, self.root = workspace, scenario, workspace.root
        self.home = self.root / "home"
        self.log_path = self.home / "agents.log"
        self.owner = Owner.unlock(workspace, scenario.passphrase)
        self.runs = RunDirectory.from_workspace(workspace)
        # The ids of the root Missions, by script name.
        self.mission_ids: dict[str, str] = {}
        self._team_process: subprocess.Popen[bytes] | None = None

    def run_until(self, condition: Callable[[], bool], *, grants_requests: bool = True) -> None:
        """Block until `condition` is true. With `grants_requests`, allow what the agents ask."""
        deadline = time.monotonic() + _RUN_TIMEOUT_SECONDS
        while not condition():
            if self._team_process and (exit_code := self._team_process.poll()) is not None:
                raise self._build_run_error(f"The team's process exited with code {exit_code}")
            if fault := next((run.fault for run in self.runs.list_runs() if run.fault), None):
                raise MissiondeckError(f"A coding agent of the demo failed: {fault.cause}")
            if time.monotonic() > deadline:
                raise self._build_run_error(f"The demo timed out after {_RUN_TIMEOUT_SECONDS} s")
            if grants_requests:
                self._grant_requests()
            time.sleep(_POLL_INTERVAL_SECONDS)

    def is_idle(self) -> bool:
        """Return whether all remaining work waits for the owner or for a halted participant."""
        return (
            not any(run.is_active for run in self.runs.list_runs())
            and all(map(self._is_mission_idle, self.mission_ids.values()))
            and all(map(self._is_collaboration_idle, self.scenario.collaborations.values()))
        )

    def has_permission_request(self) -> bool:
        return any(run.permission_requests for run in self.runs.list_runs())

    def list_approved_missions(self) -> list[str]:
        """Return the ids of the root Missions that the owner has approved."""
        return [
            mission_id
            for mission_id in self.workspace.get_mission_versions()
            if ids.get_parent_id(mission_id) is None
            and self.workspace.get_view(mission_id).mission.state == "approved"
        ]

    def populate_workspace(self) -> None:
        """Create the team's Agents, ACP folders and root Missions."""
        scenario = self.scenario
        for name, description in scenario.agents.items():
            AgentCredentials(self.workspace, name).register_agent(description=description)
        for script in scenario.collaborations.values():
            deliverable_type = "adr" if script.adr else None
            plan = Plan(script.objective, script.participants, script.gates, deliverable_type)
            create_folder(self.root / script.path, plan)
        for name, mission_script in scenario.missions.items():
            if not mission_script.is_child:
                self.mission_ids[name] = self.owner.create_mission(mission_script.brief)

    def start_coding_agents(self, step_seconds: float) -> None:
        """Start a run of each script, as `missiondeck run` does. Call it inside `run_team`."""
        write_agent_settings(step_seconds)
        for name, script in self.scenario.runs.items():
            request = build_run_request(self.root, script.objective, done=script.done)
            self.mission_ids[name] = start_run(self.owner, request, identity=name).mission_id

    @contextmanager
    def run_team(self, step_seconds: float) -> Iterator[None]:
        """Run the team's process until the context exits, and then stop the supervisor too."""
        with self.log_path.open("ab") as log_file:
            self._team_process = process = subprocess.Popen(
                # -P keeps the workspace off the import path.
                [sys.executable, "-Pm", f"{__package__}.team_process", str(step_seconds)],
                cwd=self.root,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,  # The terminal's signals must not interrupt a write.
            )
        try:
            yield
        finally:
            try:
                process.communicate(timeout=_SHUTDOWN_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            stop_all_runs(self.runs)

    def _grant_requests(self) -> None:
        for run in self.runs.list_runs():
            for request in run.permission_requests:
                with suppress(SupervisorError):  # The record may still list an answered request.
                    answer_permission(self.runs, request.id, "allow_once")
        for view in map(self.workspace.get_view, self.mission_ids.values()):
            for item in view.work_items:
                if item.id in view.awaiting_execution:
                    self.owner.grant_execution(view.mission, item)

    def _is_mission_idle(self, mission_id: str) -> bool:
        view = self.workspace.get_view(mission_id)
        if view.mission.state != "active":
            return True
        unverified_items = [item for item in view.work_items if item.state != "verified"]
        return bool(unverified_items) and all(
            item.state == "blocked" and not item.child_id for item in unverified_items
        )

    def _is_collaboration_idle(self, script: CollaborationScript) -> bool:
        if halt := script.halt:
            turn = read_turn(self.root / script.path, halt.participant)
            return (turn.step, turn.waiting_for) == (halt.step, (halt.participant,))
        return read_turn(self.root / script.path, script.participants[0]).is_finished

    def _build_run_error(self, cause: str) -> MissiondeckError:
        log_tail = self.log_path.read_text(errors="replace")[-_LOG_TAIL_LENGTH:]
        return MissiondeckError(f"{cause}. The end of {self.log_path}: {log_tail}")


@contextmanager
def start_demo(
    directory: str | Path | None = None, *, step_seconds: float = INTERACTIVE_STEP_SECONDS
) -> Iterator[DemoRunner]:
    """Run the demo in `directory`, with MISSIONDECK_HOME set inside it.

    By default it runs in a temporary directory, which is deleted unless a Mission was approved.
    """
    scenario = load_scenario()
    with ExitStack() as deletion, ExitStack() as stack:
        if directory is None:
            directory = Path(tempfile.mkdtemp(prefix="missiondeck-demo-"), "shop")
            deletion.callback(shutil.rmtree, directory.parent)
        root = _create_empty_directory(Path(directory))
        # The project's check runs `python3`, which may be missing or a shim on the user's PATH.
        python_directory = os.path.dirname(os.path.realpath(sys.executable))
        search_path = os.pathsep.join([python_directory, *os.get_exec_path()])
        variables = {HOME_VARIABLE: str(root / "home"), "PATH": search_path}
        stack.enter_context(_override_environment(variables))
        create_repository(root, scenario)
        workspace = init_workspace(root, scenario.passphrase, owner=scenario.owner, throwaway=True)
        demo = DemoRunner(stack.enter_context(closing(workspace)), scenario)
        stack.callback(lambda: demo.list_approved_missions() and deletion.pop_all())
        demo.populate_workspace()
        with demo.run_team(step_seconds):
            demo.start_coding_agents(step_seconds)
            yield demo
        for mission_id in workspace.get_mission_versions():
            MissionReceiptGenerator(workspace).write_files(mission_id)


def _create_empty_directory(path: Path) -> Path:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise MissiondeckError(f"{path} is not an empty directory. Pass a new or empty one.")
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)
