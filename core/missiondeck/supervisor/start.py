"""From an objective to a signed Mission and its first run."""

import copy
import os
import re
import time
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from missiondeck.agents.credentials import AgentCredentials
from missiondeck.common.filesystem import StrPath
from missiondeck.errors import MissiondeckError, convert_to_incomplete
from missiondeck.git.discovery import find_git_location
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.git_terms import resolve_git_terms
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import commands, ids
from missiondeck.missions.setup import init_workspace
from missiondeck.missions.storage.workspace_directory import find_workspace
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.connection import build_supervisor_environment, send_request
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run
from missiondeck.supervisor.agent_client.confinement import get_agent_sandbox_kind
from missiondeck.supervisor.agent_client.presets import AgentProgram, resolve_program
from missiondeck.supervisor.project_file import load_project_defaults

MAX_WORKER_COUNT = 16

_MAX_CRITERION_LENGTH = 4000
_MAX_NAME_PREFIX_LENGTH = 40


class InvalidRunError(MissiondeckError):
    code = "INVALID_RUN"


class RunRequest(NamedTuple):
    # `start_run` replaces its Coordinator with a new Agent.
    brief: MissionBrief
    program: AgentProgram
    # One for each Worker of a team.
    worker_programs: tuple[AgentProgram, ...]
    allows_all: bool
    sandbox: str

    def list_terms(self) -> list[tuple[str, str]]:
        """Return the label and text of everything that the owner must see before signing."""
        terms = [("agent", self.program.name)]
        if self.worker_programs:
            terms.append(("workers", ", ".join(program.name for program in self.worker_programs)))
        if (git := self.brief.git) and git.base:
            terms.append(("base", f"{git.base[:12]}, without any uncommitted changes"))
        terms += (("check", check.command) for check in self.brief.checks)
        if self.brief.setup:
            terms.append(("set-up", self.brief.setup))
        suffix = ", with every permission request allowed" if self.allows_all else ""
        return [*terms, ("sandbox", self.sandbox + suffix)]


def find_project_root(start: StrPath = ".") -> Path:
    """Return the directory of the workspace around `start`, or else where to create one."""
    directory = Path(start).resolve()
    if (git_location := find_git_location(directory)) is None:
        raise InvalidRunError(
            f"{directory} is not in a git repository. Each agent works in a git worktree, so that "
            "it cannot change your files. Run: git init && git add -A && git commit -m Start"
        )
    location = find_workspace(directory)
    return location.worktree_root if location else git_location.work_tree


def ensure_workspace(root: Path, passphrase: str) -> Workspace:
    """Open the workspace at `root`. Create it, and the owner's key, if they do not exist."""
    return Workspace.find(root) if find_workspace(root) else init_workspace(root, passphrase)


def build_run_request(
    root: Path,
    objective: str,
    *,
    agent: str | None = None,
    agent_command: str | None = None,
    checks: Sequence[str] = (),
    setup: str | None = None,
    worker_count: int = 0,
    worker_programs: Sequence[AgentProgram] = (),
    allows_all: bool = False,
    base: str | None = None,
    budget: Iterable[str] = (),
    permissions: Iterable[str] = (),
    **brief_fields: Any,
) -> RunRequest:
    """Validate the arguments of a run, with the project file's defaults for omitted ones.

    `worker_programs` are assigned to the Workers in turn. An empty `setup` omits the default.
    """
    defaults = load_project_defaults(root)
    program = resolve_program(agent or (None if agent_command else defaults.agent), agent_command)
    worker_count = worker_count or len(worker_programs)
    if not len(worker_programs) <= worker_count <= MAX_WORKER_COUNT:
        raise InvalidRunError(
            f"A team of {worker_count} Workers is out of range. Use at most {MAX_WORKER_COUNT}, "
            f"and at least the {len(worker_programs)} that have an agent named."
        )
    sandbox = get_agent_sandbox_kind()
    if allows_all and sandbox == "unsandboxed":
        raise InvalidRunError(
            "--allow-all needs a sandbox, and bubblewrap cannot run here. Install bubblewrap, set "
            "`sandbox_command` in the settings, or omit --allow-all."
        )
    if not objective.strip():
        raise InvalidRunError(f"The objective {objective!r} is empty. Describe the change to make.")
    fields = brief_fields | {
        "objective": objective,
        "done": brief_fields.get("done") or [objective.strip()[:_MAX_CRITERION_LENGTH]],
        "coordinator": _build_name_prefix(program),
        "checks": list(checks) or defaults.checks,
        "setup": defaults.setup if setup is None else setup,
        "git": resolve_git_terms(root, base),
    }
    brief = MissionBrief.from_options(budget, permissions, **fields)
    # The authority's own limits, so that a long objective fails before anything is created.
    payload = brief.build_payload(ids.generate_mission_id())
    commands.CreateRootPayload.parse_document(
        {key: value for key, value in payload.items() if value is not None}
    )
    workers = tuple(islice(cycle(worker_programs or [program]), worker_count))
    return RunRequest(brief, program, workers, allows_all, sandbox)


def start_run(
    owner: Owner,
    request: RunRequest,
    *,
    identity: str | None = None,
    follow_up_of: str | None = None,
) -> Run:
    """Create the Mission of `request`, and have the supervisor start its first run.

    Each Mission gets new Agents, so that a coding agent can act in no other. `identity` names the
    Coordinator.
    """
    workspace, suffix = owner.workspace, os.urandom(3).hex()
    runs = RunDirectory.from_workspace(workspace)
    runs.create_directories()
    identity = identity or f"{_build_name_prefix(request.program)}-{suffix}"
    if AgentCredentials(workspace, identity).find_agent_record():
        raise InvalidRunError(
            f"The Agent {identity} exists, and a run needs one of its own. Choose another name."
        )
    workers = {
        f"{_build_name_prefix(program)}-{suffix}-{number}": program
        for number, program in enumerate(request.worker_programs, 1)
    }
    for name, program in {identity: request.program, **workers}.items():
        description = f"{program.name}, started by missiondeck run"
        AgentCredentials(workspace, name).register_agent(description=description)
    brief = copy.replace(request.brief, coordinator=identity)
    run_id, now = os.urandom(4).hex(), time.time()
    mission_id = owner.create_mission(brief, follow_up_of=follow_up_of)
    run = Run(
        id=run_id,
        mission_id=mission_id,
        title=brief.build_payload(mission_id)["title"],
        role="coordinator" if workers else "solo",
        identity=identity,
        program=request.program.to_document(),
        conversation=run_id,
        created_at=now,
        state_changed_at=now,
        allows_all=request.allows_all,
        worker_programs={name: program.to_document() for name, program in workers.items()},
        sandbox=request.sandbox,
    )
    summary = f"Mission {ids.get_tag(mission_id)} was created, but its agent has not started"
    with convert_to_incomplete(summary, "See: missiondeck runs list", mission=mission_id):
        runs.write_run(run)
        environment = build_supervisor_environment()
        send_request(runs, {"action": "start", "run": run.id, "environment": environment})
    return run


def _build_name_prefix(program: AgentProgram) -> str:
    """Return the start of a valid Agent name. With no dot, it is never a reserved one."""
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", program.name)[:_MAX_NAME_PREFIX_LENGTH]
    return prefix.strip("-") or "agent"
