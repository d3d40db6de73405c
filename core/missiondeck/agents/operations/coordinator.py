"""The `coordinate` tool."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import MissionRef, Reason, WorkRef
from missiondeck.agents.results import CommandResult
from missiondeck.agents.session import CommandDraft
from missiondeck.bridge.system_agents import SYSTEM_WORKER_ID
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import Mission, Proposal, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import WorkContract
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import MediumText
from missiondeck.missions.service.selection import build_offer_payload
lazy from missiondeck.acp.constants import PROTOCOL_FILE
lazy from missiondeck.agents.submission import submit_commit
lazy from missiondeck.bridge.follow import prepare_folder_delegation
lazy from missiondeck.bridge.git.check_report import read_log_tail

WorkName = Annotated[str, Field(description="A one-word name for the WorkItem, such as add-flag.")]
AgentName = Annotated[str, Field(description="The name of a registered Agent.")]
CandidateNames = Annotated[
    Sequence[str], Field(description="Names of the Agents to offer it to. May include your own.")
]


@dataclass(frozen=True)
class CheckResult:
    command: str
    passed: bool
    # The end of a failed check's output.
    log: str | None


@dataclass(frozen=True)
class SubmissionResult(CommandResult):
    checks: list[CheckResult] | None


class CoordinatorOperations(AgentContext):
    """Coordinate a Mission: plan and offer work, verify the results, then submit the Mission.

    Only the human owner can approve a root Mission or the execution of risky work.
    """

    @expose_operation("plan")
    @run_in_thread
    def plan(
        self,
        mission: MissionRef,
        name: WorkName,
        brief: WorkBrief,
        *,
        to: CandidateNames = (),
        folder: Annotated[
            str | None, Field(description="An ACP folder that produces the result. Excludes `to`.")
        ] = None,
        supersedes: Annotated[
            str | None, Field(description="The name of a verified WorkItem that this replaces.")
        ] = None,
    ) -> CommandResult:
        """Create a WorkItem, and offer it if `to` or `folder` is given."""
        mission_record = self._get_mission(refs.parse_mission_ref(mission))
        payload: JsonObject = {}
        if supersedes:
            superseded = self._get_work_item(refs.parse_sibling_ref(mission_record.id, supersedes))
            payload["supersedes"] = superseded.id
            brief = _inherit_criteria(brief, superseded, mission_record)
        if folder and to:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"`folder` and `to` are mutually exclusive. Omit `to` to delegate to {folder}.",
            )
        if folder:
            path = self._resolve_path(folder)
            if not (path / PROTOCOL_FILE).is_file():
                raise CommandRejectedError(
                    "INVALID_COMMAND",
                    f"{folder} is not an ACP folder: it has no {PROTOCOL_FILE}. "
                    "Create it with `acp_init`.",
                )
            payload["folder"] = prepare_folder_delegation(self.workspace, path)
            to = [SYSTEM_WORKER_ID]
        payload["contract"] = refs.build_work_contract(brief, mission_record)
        return self._authorize_work(mission_record.id, name, payload, to)

    @expose_operation("authorize")
    @run_in_thread
    def authorize(
        self,
        mission: MissionRef,
        proposal: Annotated[str, Field(description="The `proposal` field of a need.")],
        name: WorkName,
        *,
        to: CandidateNames = (),
    ) -> CommandResult:
        """Create a WorkItem from a member's proposal, without changes."""
        mission_id = refs.parse_mission_ref(mission)
        group_id = self._get_mission(mission_id).group_id
        with self.workspace.authority.read_state() as state:
            record = state.get_record(Proposal, group_id, refs.parse_proposal_ref(proposal))
        if record is None:
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"Mission {mission} has no proposal {proposal}. Call `show` to list its proposals.",
            )
        payload = {
            "proposalId": record.id,
            "contract": record.contract.to_wire(),
            "supersedes": record.supersedes,
            "folder": record.change_source and record.change_source.model_dump(),
        }
        candidates = [SYSTEM_WORKER_ID] if record.change_source else to
        return self._authorize_work(mission_id, name, payload, candidates)

    @expose_operation("offer")
    @run_in_thread
    def offer(self, work: WorkRef, *, to: CandidateNames = ()) -> CommandResult:
        """Offer open, failed or abandoned work. The first Agent to accept becomes its holder."""
        item = self._get_work_item(refs.parse_work_ref(work))
        if item.change_source and not to:
            to = [SYSTEM_WORKER_ID]
        if not to:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"`to` is empty. Name at least one Agent to offer {work} to; `agents` lists them.",
            )
        draft = self._build_offer(item.id, item.contract, to)
        return self._send_commands(item.id, draft, as_coordinator=True)

    @expose_operation("depend")
    @run_in_thread
    def depend(
        self,
        work: WorkRef,
        on: Annotated[str, Field(description="The name of the WorkItem that it depends on.")],
    ) -> CommandResult:
        """Add a dependency to a WorkItem that no Agent has accepted yet."""
        dependency_id = refs.parse_sibling_ref(refs.parse_work_ref(work), on)
        return self._send_work_command(CommandKind.ADD_DEPENDENCY, work, dependencyId=dependency_id)

    @expose_operation("verify")
    @run_in_thread
    def verify(
        self,
        work: WorkRef,
        *,
        evidence: Annotated[
            MediumText, Field(description="How you checked the result, and what you found.")
        ],
    ) -> CommandResult:
        """Accept a submitted result as meeting all its criteria. This cannot be undone."""
        item = self._get_work_item(refs.parse_work_ref(work))
        assessment = self.session.signer.sign_evidence(
            item,
            "reviewer_assessment",
            [criterion.criterion_id for criterion in item.contract.acceptance_criteria],
            evidence,
            artifact_hashes=[ref.hash for ref in item.artifacts],
            self_reported=item.holder == self.session.agent_id,
        )
        return self._send_work_command(CommandKind.ACCEPT_RESULT, work, evidence=[assessment])

    @expose_operation("reject")
    @run_in_thread
    def reject(self, work: WorkRef, *, reason: Reason) -> CommandResult:
        """Mark unfinished work or an inadequate result as failed. You can `offer` it again."""
        item = self._get_work_item(refs.parse_work_ref(work))
        report = self.session.signer.sign_failure_report(item, reason)
        return self._send_work_command(
            CommandKind.FAIL_WORK, work, reason=reason, evidence=[report]
        )

    @expose_operation("unblock")
    @run_in_thread
    def unblock(self, work: WorkRef) -> CommandResult:
        """Return a blocked WorkItem to its holder's queue."""
        return self._send_work_command(CommandKind.UNBLOCK_WORK, work)

    @expose_operation("cancel_work")
    @run_in_thread
    def cancel_work(self, work: WorkRef, *, reason: Reason) -> CommandResult:
        """Cancel a WorkItem, and its child Mission if it has one."""
        work_id = refs.parse_work_ref(work)
        payload = {"workItemId": work_id, "reason": reason}
        return self._send_privileged_command(work_id, (CommandKind.CANCEL_WORK, payload))

    @expose_operation("add_member")
    @run_in_thread
    def add_member(
        self,
        mission: MissionRef,
        agent: AgentName,
        *,
        roles: Annotated[
            Sequence[Literal["worker", "reviewer", "observer"]],
            Field(description="The member's roles."),
        ] = ("worker",),
        visible_after: Annotated[
            int | None,
            Field(
                description="The member can read Events after this sequence number; 0 for all. "
                "Default: new Events only."
            ),
        ] = None,
    ) -> CommandResult:
        """Add an Agent to the Group, or change its roles. `offer` adds its candidates itself."""
        payload = {
            "agentId": ids.build_agent_id(agent),
            "roles": list(roles),
            "visibilityAfterSequence": visible_after,
        }
        mission_id = refs.parse_mission_ref(mission)
        return self._send_privileged_command(mission_id, (CommandKind.CHANGE_MEMBERSHIP, payload))

    @expose_operation("remove_member")
    @run_in_thread
    def remove_member(self, mission: MissionRef, agent: AgentName) -> CommandResult:
        """End an Agent's Membership. The WorkItems that it held become open."""
        draft = (CommandKind.END_MEMBERSHIP, {"agentId": ids.build_agent_id(agent)})
        return self._send_privileged_command(refs.parse_mission_ref(mission), draft)

    @expose_operation("submit_mission")
    @run_in_thread
    def submit_mission(self, mission: MissionRef) -> SubmissionResult:
        """Submit all verified work to the owner. In git, it is merged and its checks are run."""
        record = self._get_mission(refs.parse_mission_ref(mission))
        checks: list[CheckResult] = []
        if record.git:
            events, executed_checks = submit_commit(self.session, record.id)
            checks += (
                CheckResult(
                    check.command,
                    check.has_passed,
                    None if check.has_passed else read_log_tail(self.workspace.blobs, check),
                )
                for check in executed_checks
            )
        else:
            draft: CommandDraft = (CommandKind.SUBMIT_MISSION, {})
            events = self.session.send_commands(record.id, draft, as_coordinator=True)
        self._write_mission_receipts(record.id)
        return SubmissionResult.from_events(record.id, events, checks=checks or None)

    @expose_operation("withdraw")
    @run_in_thread
    def withdraw(self, mission: MissionRef, *, reason: Reason) -> CommandResult:
        """Withdraw a submission that the owner has not answered yet."""
        draft = (CommandKind.WITHDRAW_SUBMISSION, {"reason": reason})
        return self._send_commands(refs.parse_mission_ref(mission), draft, as_coordinator=True)

    @expose_operation("terminate")
    @run_in_thread
    def terminate(self, mission: MissionRef, *, reason: Reason) -> CommandResult:
        """End the Mission as failed. This cannot be undone."""
        draft = (CommandKind.TERMINATE_MISSION, {"reason": reason})
        mission_id = refs.parse_mission_ref(mission)
        result = self._send_commands(mission_id, draft, as_coordinator=True)
        self._write_mission_receipts(mission_id)
        return result

    def _authorize_work(
        self, mission_id: str, name: str, payload: JsonObject, candidates: Sequence[str]
    ) -> CommandResult:
        """Create the WorkItem `name` and offer it to any `candidates`, in one transaction."""
        ids.validate_name("WorkItem", name)
        work_id = ids.build_work_item_id(mission_id, name)
        drafts: list[CommandDraft] = [
            (CommandKind.AUTHORIZE_WORK, payload | {"workItemId": work_id})
        ]
        if candidates:
            contract = WorkContract.parse_document(payload["contract"])
            drafts.append(self._build_offer(work_id, contract, candidates))
        return self._send_commands(work_id, *drafts, as_coordinator=True)

    def _build_offer(
        self, work_id: str, contract: WorkContract, candidates: Sequence[str]
    ) -> CommandDraft:
        """Return a Command that offers `work_id` to `candidates`, which are Agent names or ids."""
        agent_ids = [ids.build_agent_id(ids.shorten_id(candidate)) for candidate in candidates]
        with self.workspace.store.begin_read() as queries:
            payload = build_offer_payload(
                self.workspace.authority, queries, work_id, contract, agent_ids
            )
        return CommandKind.OFFER_WORK, payload

    def _send_work_command(
        self, kind: CommandKind, work_ref: str, **payload: object
    ) -> CommandResult:
        work_id = refs.parse_work_ref(work_ref)
        draft = (kind, {"workItemId": work_id, **payload})
        return self._send_commands(work_id, draft, as_coordinator=True)


def _inherit_criteria(brief: WorkBrief, superseded: WorkItem, mission: Mission) -> WorkBrief:
    """Add the Mission criteria of `superseded` to `brief`, since its Evidence no longer counts."""
    inherited_ids = [
        criterion.criterion_id
        for criterion in superseded.contract.acceptance_criteria
        if criterion in mission.criteria
    ]
    return copy.replace(brief, covers=list(dict.fromkeys([*brief.covers, *inherited_ids])))
