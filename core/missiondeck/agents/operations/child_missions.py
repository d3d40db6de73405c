"""The `child` tool. The Coordinator of the parent Mission owns a child Mission."""

from copy import replace
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import MissionRef, Reason, WorkRef
from missiondeck.agents.results import CommandResult
from missiondeck.agents.views import ArtifactInfo, CriterionInfo
from missiondeck.missions.briefs import ChildMissionBrief
from missiondeck.missions.domain.approvals import build_final_approval
from missiondeck.missions.domain.records import Mission, Submission
from missiondeck.missions.domain.review_record import parse_review_record
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import FailurePolicy
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.storage.blobs import read_verified_blob

Revision = Annotated[int, Field(description="The `revision` that `review_child` returned.")]


@dataclass(frozen=True)
class CreateChildResult(CommandResult):
    child: str


@dataclass(frozen=True)
class ReviewChildResult:
    mission: str
    revision: int
    objective: str
    criteria: list[CriterionInfo]
    artifacts: list[ArtifactInfo]


class ChildMissionOperations(AgentContext):
    """Delegate a WorkItem that you coordinate to a child Mission, and review its submission."""

    @expose_operation("create_child")
    @run_in_thread
    def create_child(
        self,
        work: WorkRef,
        brief: ChildMissionBrief,
        *,
        on_failure: Annotated[
            FailurePolicy, Field(description="The effect on the parent if the child fails.")
        ] = "block_parent_work_item",
    ) -> CreateChildResult:
        """Create a child Mission that executes a WorkItem, within its budget and permissions."""
        work_id = refs.parse_work_ref(work)
        child_id = ids.generate_mission_id(ids.get_mission_id(work_id))
        parent_fields = {"parentWorkItemId": work_id, "failurePolicy": on_failure}
        draft = (CommandKind.CREATE_CHILD, brief.build_payload(child_id) | parent_fields)
        events = self.session.send_commands(work_id, draft, as_coordinator=True)
        return CreateChildResult.from_events(work_id, events, child=ids.get_tag(child_id))

    @expose_operation("review_child")
    @run_in_thread
    def review_child(self, mission: MissionRef) -> ReviewChildResult:
        """Get a child's submission: its revision, the Evidence for each criterion, its files."""
        child, _ = self._get_readable_mission(self._get_child_mission(mission).id)
        blobs, record_hash = self.workspace.blobs, _require_submission(child).record_hash
        record = parse_review_record(read_verified_blob(blobs, record_hash or ""))
        record = replace(record, workers=self.workspace.get_view(child.id).workers)
        return ReviewChildResult(
            mission=ids.get_tag(child.id),
            revision=record.revision,
            objective=record.objective,
            criteria=[
                CriterionInfo.from_criterion(criterion, record.list_evidence(criterion))
                for criterion in record.criteria
            ],
            artifacts=[ArtifactInfo.from_ref(ref, blobs) for ref in record.artifacts],
        )

    @expose_operation("approve_child")
    @run_in_thread
    def approve_child(
        self,
        mission: MissionRef,
        *,
        revision: Revision,
        comments: Annotated[str, Field(description="Comments to sign with the Approval.")] = "",
    ) -> CommandResult:
        """Approve a child's submission. This verifies the corresponding WorkItem in the parent."""
        child, signer = self._get_child_mission(mission), self.session.signer
        hashes, signed_at = _require_submission(child).hashes, signer.now()
        approval = build_final_approval(
            child, signer.actor, revision, hashes, signed_at, comments=comments
        )
        payload = {"approval": signer.sign_document(approval, signed_at)}
        result = self._send_commands(child.id, (CommandKind.APPROVE_MISSION, payload))
        self._write_mission_receipts(child.id)
        return result

    @expose_operation("request_changes")
    @run_in_thread
    def request_changes(
        self,
        mission: MissionRef,
        *,
        revision: Revision,
        feedback: Annotated[str, Field(description="What must change.")],
    ) -> CommandResult:
        """Return a child's submission to its Coordinator for changes."""
        draft = (CommandKind.REQUEST_CHANGES, {"missionRevision": revision, "feedback": feedback})
        return self._send_commands(self._get_child_mission(mission).id, draft)

    @expose_operation("replace_coordinator")
    @run_in_thread
    def replace_coordinator(
        self,
        mission: MissionRef,
        *,
        coordinator: Annotated[str, Field(description="The name of a registered Agent.")],
    ) -> CommandResult:
        """Assign a different Coordinator to a child Mission."""
        draft = (CommandKind.ASSIGN_COORDINATOR, {"coordinatorId": ids.build_agent_id(coordinator)})
        return self._send_commands(self._get_child_mission(mission).id, draft)

    @expose_operation("cancel_child")
    @run_in_thread
    def cancel_child(self, mission: MissionRef, *, reason: Reason) -> CommandResult:
        """Cancel a child Mission. The corresponding WorkItem becomes open again."""
        child = self._get_child_mission(mission)
        result = self._send_commands(child.id, (CommandKind.CANCEL_MISSION, {"reason": reason}))
        self._write_mission_receipts(child.id)
        return result

    def _get_child_mission(self, mission_ref: str) -> Mission:
        mission_id = refs.parse_mission_ref(mission_ref)
        if ids.get_parent_id(mission_id) is None:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"{mission_ref} is a root Mission, so only its human owner may do this. "
                "Wait for the owner, or pass the id of a child Mission.",
            )
        return self._get_mission(mission_id)


def _require_submission(child: Mission) -> Submission:
    if child.submission is None:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Child Mission {ids.get_tag(child.id)} is {child.state} and has no submission. "
            "Wait for a need of kind `child`.",
        )
    return child.submission
