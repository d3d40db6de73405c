"""The models of the TOML files in `scenario/`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from missiondeck.common.toml_file import load_toml
from missiondeck.missions.briefs import MissionBrief, WorkBrief
from missiondeck.missions.protocol.contract import BudgetAmounts

_SCENARIO_DIRECTORY = Path(__file__).with_name("scenario")


class _ScenarioModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TextEdit(_ScenarioModel):
    file: str
    old: str
    new: str


class ReceiptScript(_ScenarioModel):
    id: str
    payload: dict[str, Any]
    # Receipt ids to cite in addition to the WorkItem's dispatch receipt.
    parents: list[str] = []


class WorkScript(_ScenarioModel):
    """A WorkItem, executed by a Worker (`to`), an ACP `folder` or a `child` Mission."""

    brief: WorkBrief
    to: list[str] = []
    folder: str | None = None
    child: str | None = None
    # If set, the Worker blocks on its first run, until the owner posts a directive.
    block_reason: str | None = None
    # File contents by path.
    files: dict[str, str] = {}
    usage: BudgetAmounts = {}
    receipt: ReceiptScript | None = None
    # An edit to an earlier receipt, which breaks its chain.
    tampering: TextEdit | None = None
    message: str | None = None
    worker_evidence: str = ""
    reviewer_evidence: str = ""


class ReworkScript(_ScenarioModel):
    """The response to every change request: a WorkItem that supersedes `work_name`."""

    work_name: str
    goal: str
    edits: list[TextEdit] = []
    notes_file: str
    # Appended to `notes_file`, with `{feedback}` substituted.
    note: str


class MissionScript(_ScenarioModel):
    brief: MissionBrief
    is_child: bool = False
    plan_message: str
    submit_message: str
    work_items: dict[str, WorkScript]
    rework: ReworkScript


class HaltScript(_ScenarioModel):
    """`participant` stops responding at `step`."""

    participant: str
    step: str


class CollaborationScript(_ScenarioModel):
    path: str
    objective: str
    participants: list[str]
    gates: list[str]
    # The delay before each step, as a multiple of the demo's `step_seconds`.
    delay_steps: float = 1
    halt: HaltScript | None = None
    adr: str | None = None
    proposal: str
    reviews: dict[str, str] = {}
    revision: str = ""
    decisions: str = ""
    questions: str = ""
    conclusion: str = ""
    # Event summaries by STEP or STEP-PARTICIPANT. They override `Scenario.summaries`.
    summaries: dict[str, str] = {}


class RunScript(_ScenarioModel):
    """The fields that start a run. `coding_agent` reads the others."""

    model_config = ConfigDict(extra="ignore")

    objective: str
    done: list[str]


class Scenario(_ScenarioModel):
    owner: str
    passphrase: str
    # Descriptions by Agent name.
    agents: dict[str, str]
    # The contents of the first commit, by path.
    files: dict[str, str]
    replies: dict[str, str]
    summaries: dict[str, str]
    runs: dict[str, RunScript]
    missions: dict[str, MissionScript]
    collaborations: dict[str, CollaborationScript]


def load_scenario() -> Scenario:
    scripts_by_section = {
        section: {
            path.stem: load_toml(path)
            for path in sorted((_SCENARIO_DIRECTORY / section).glob("*.toml"))
        }
        for section in ("runs", "missions", "collaborations")
    }
    project = load_toml(_SCENARIO_DIRECTORY / "project.toml")
    return Scenario.model_validate(project | scripts_by_section)
