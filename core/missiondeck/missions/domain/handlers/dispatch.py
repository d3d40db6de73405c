"""Validates a Command's payload and fencing tokens, and calls its handler."""

from collections.abc import Callable
from typing import Any

from missiondeck.missions.domain.actors import VerificationKeys, get_active_agent
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.handlers import (
    approval,
    archival,
    creation,
    execution,
    extension,
    membership,
    messages,
    organization,
    planning,
    questions,
    termination,
)
from missiondeck.missions.domain.records import Membership
from missiondeck.missions.domain.state import RecordReader
from missiondeck.missions.domain.transitions import require_mission_state
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, ids
from missiondeck.missions.protocol.envelopes import (
    ORGANIZATION_COMMANDS,
    ROOT_CREATION_COMMANDS,
    Command,
)
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import NonNullWireModel

_COMMANDS_WITHOUT_MEMBERSHIP = ORGANIZATION_COMMANDS | ROOT_CREATION_COMMANDS
_HANDLERS: dict[str, tuple[type[NonNullWireModel], Callable[[CommandContext, Any], None]]] = {
    CommandKind.REGISTER_AGENT: (commands.RegisterAgentPayload, organization.register_agent),
    CommandKind.OPEN_SESSION: (commands.OpenSessionPayload, organization.open_session),
    CommandKind.CREATE_MISSION: (commands.CreateRootPayload, creation.create_mission),
    CommandKind.CREATE_FOLLOW_UP: (commands.CreateFollowUpPayload, creation.create_follow_up),
    CommandKind.CREATE_CHILD: (commands.CreateChildPayload, creation.create_child),
    CommandKind.ASSIGN_COORDINATOR: (
        commands.AssignCoordinatorPayload,
        creation.assign_coordinator,
    ),
    CommandKind.RENEW_COORDINATOR: (commands.RenewCoordinatorPayload, creation.renew_coordinator),
    CommandKind.SUBMIT_MISSION: (commands.SubmitMissionPayload, approval.submit_mission),
    CommandKind.WITHDRAW_SUBMISSION: (commands.ReasonPayload, approval.withdraw_submission),
    CommandKind.APPROVE_MISSION: (commands.ApprovalPayload, approval.approve_mission),
    CommandKind.REQUEST_CHANGES: (commands.RequestChangesPayload, approval.request_changes),
    CommandKind.CANCEL_MISSION: (commands.ReasonPayload, termination.cancel_mission),
    CommandKind.TERMINATE_MISSION: (commands.ReasonPayload, termination.terminate_mission),
    CommandKind.EXTEND_LIMITS: (commands.ExtendLimitsPayload, extension.extend_limits),
    CommandKind.ARCHIVE_GROUP: (commands.ArchiveGroupPayload, archival.archive_groups),
    CommandKind.CHANGE_MEMBERSHIP: (commands.ChangeMembershipPayload, membership.change_membership),
    CommandKind.END_MEMBERSHIP: (commands.EndMembershipPayload, membership.end_membership),
    CommandKind.POST_MESSAGE: (commands.PostMessagePayload, messages.post_message),
    CommandKind.CORRECT_MESSAGE: (commands.CorrectMessagePayload, messages.correct_message),
    CommandKind.RETRACT_MESSAGE: (commands.AmendMessagePayload, messages.retract_message),
    CommandKind.REDACT_MESSAGE: (commands.AmendMessagePayload, messages.redact_message),
    CommandKind.ASK_QUESTION: (commands.AskQuestionPayload, questions.ask_question),
    CommandKind.RECORD_QUESTION: (commands.RecordQuestionPayload, questions.record_question),
    CommandKind.ANSWER_QUESTION: (commands.AnswerQuestionPayload, questions.answer_question),
    CommandKind.PROPOSE_WORK: (commands.ProposeWorkPayload, planning.propose_work),
    CommandKind.AUTHORIZE_WORK: (commands.AuthorizeWorkPayload, planning.authorize_work),
    CommandKind.ADD_DEPENDENCY: (commands.AddDependencyPayload, planning.add_dependency),
    CommandKind.OFFER_WORK: (commands.OfferWorkPayload, planning.offer_work),
    CommandKind.ACCEPT_OFFER: (commands.AcceptOfferPayload, planning.accept_offer),
    CommandKind.DECLINE_OFFER: (commands.DeclineOfferPayload, planning.decline_offer),
    CommandKind.UNBLOCK_WORK: (commands.WorkItemPayload, planning.unblock_work),
    CommandKind.GRANT_EXECUTION: (commands.ApprovalPayload, execution.grant_execution),
    CommandKind.START_WORK: (commands.StartWorkPayload, execution.start_work),
    CommandKind.RENEW_LEASE: (commands.RenewLeasePayload, execution.renew_lease),
    CommandKind.RECORD_COORDINATOR_USAGE: (
        commands.UsageDeltaPayload,
        execution.record_coordinator_usage,
    ),
    CommandKind.RECORD_USAGE: (commands.RecordUsagePayload, execution.record_usage),
    CommandKind.CHECKPOINT_WORK: (commands.CheckpointWorkPayload, execution.checkpoint_work),
    CommandKind.BLOCK_WORK: (commands.BlockWorkPayload, execution.block_work),
    CommandKind.PUBLISH_ARTIFACT: (commands.PublishArtifactPayload, execution.publish_artifact),
    CommandKind.SUBMIT_WORK: (commands.SubmitWorkPayload, execution.submit_work),
    CommandKind.ACCEPT_RESULT: (commands.AcceptResultPayload, execution.accept_result),
    CommandKind.FAIL_WORK: (commands.FailWorkPayload, termination.fail_work),
    CommandKind.CANCEL_WORK: (commands.EndWorkPayload, termination.cancel_work),
}


def handle_command(
    records: RecordReader, command: Command, now: str, keys: VerificationKeys
) -> CommandContext:
    """Handle the authenticated `command`, and return the context that holds its Events."""
    if command.kind not in _HANDLERS:
        raise CommandRejectedError(
            "INVALID_COMMAND", f"This authority does not implement {command.kind}."
        )
    extensions = command.extensions or {}
    if critical_ids := [key for key, entry in extensions.items() if entry.critical]:
        raise CommandRejectedError(
            "UNKNOWN_CRITICAL_EXTENSION",
            f"The critical extension {critical_ids[0]} is not supported. Remove it.",
        )
    payload_type, handler = _HANDLERS[command.kind]
    payload = payload_type.parse_document(command.payload)
    context = CommandContext(records, command, now, keys)
    if command.kind not in _COMMANDS_WITHOUT_MEMBERSHIP:
        _validate_sender(context)
        if "workItemId" not in command.payload and "parentWorkItemId" not in command.payload:
            context.require_revision(context.mission.revision, "The Mission")
        require_mission_state(command.kind, context.mission)
    handler(context, payload)
    return context


def _validate_sender(context: CommandContext) -> None:
    """Validate the sender's session epoch, then its Membership."""
    command, mission = context.command, context.mission
    if command.group_id != mission.group_id:
        raise CommandRejectedError("GROUP_NOT_FOUND", f"There is no Group {command.group_id}.")
    if command.kind == CommandKind.RECORD_QUESTION:
        return  # Its handler accepts only the authority, which has no Membership.
    if command.actor.type == "agent":
        agent = get_active_agent(context.state, command.actor.id, context.now)
        if command.session_epoch != agent.session_epoch:
            raise CommandRejectedError(
                "AUTH_STALE_SESSION",
                f"A newer session of {ids.shorten_id(agent.id)} (epoch {agent.session_epoch}) has "
                f"replaced epoch {command.session_epoch}. Stop, or log in.",
            )
    member = context.state.get_record(Membership, mission.group_id, command.actor.id)
    # A replaced Coordinator also lost its Membership, but this error is more specific.
    if command.coordinator_epoch not in (None, mission.coordinator.epoch):
        context.require_coordinator()
    if member is None or member.actor != command.actor:
        raise CommandRejectedError(
            "MEMBERSHIP_REQUIRED",
            f"You are not a member of Group {ids.shorten_id(mission.group_id)}. "
            "Ask its Coordinator.",
        )
    if member.state == "ended" or command.membership_epoch != member.epoch:
        raise CommandRejectedError(
            "MEMBERSHIP_STALE",
            f"Your Membership {'ended' if member.state == 'ended' else 'changed'} at epoch "
            f"{member.epoch}; you sent {command.membership_epoch}. Read your new Events first.",
        )
    if member.roles == ("observer",) and member.actor.type == "agent":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"An observer cannot send {command.kind}. Ask the Coordinator for a role.",
        )
