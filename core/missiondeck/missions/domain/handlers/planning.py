"""Handlers for proposing, authorizing and offering work."""

from missiondeck.common import timestamps
from missiondeck.missions.domain.actors import get_active_agent
from missiondeck.missions.domain.budget import (
    find_budget_shortfall,
    find_missing_permission,
    get_contract_limits,
)
from missiondeck.missions.domain.capabilities import (
    format_capability,
    has_capability,
    list_verified_capabilities,
)
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.execution_policy import needs_execution_approval
from missiondeck.missions.domain.handlers.membership import add_role, set_membership
from missiondeck.missions.domain.records import AgentRecord, Mission, Proposal, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.contract import WorkContract
from missiondeck.missions.protocol.schema import Actor


def propose_work(context: CommandContext, payload: commands.ProposeWorkPayload) -> None:
    if context.state.get_record(Proposal, context.group_id, payload.proposal_id):
        raise CommandRejectedError(
            "INVALID_COMMAND", f"Proposal id {payload.proposal_id} is in use. Use a new one."
        )
    context.emit_event(
        events.WorkProposed(
            contract=payload.contract,
            change_source=payload.change_source,
            supersedes=payload.supersedes,
            proposal_id=payload.proposal_id,
        )
    )


def authorize_work(context: CommandContext, payload: commands.AuthorizeWorkPayload) -> None:
    context.require_coordinator()
    mission, state, contract = context.mission, context.state, payload.contract
    ids.validate_name(
        "WorkItem", payload.work_item_id.removeprefix(ids.build_work_item_id(mission.id, ""))
    )
    if state.get_record(WorkItem, mission.group_id, payload.work_item_id):
        name = ids.shorten_id(payload.work_item_id)
        raise CommandRejectedError(
            "INVALID_COMMAND", f"There is already a WorkItem {name}. Choose a new name."
        )
    if payload.proposal_id:
        proposal = state.get_record(Proposal, mission.group_id, payload.proposal_id)
        if proposal and proposal.work_id:
            raise CommandRejectedError(
                "INVALID_STATE_TRANSITION",
                f"There is no open proposal {proposal.id}: "
                f"it became WorkItem {ids.shorten_id(proposal.work_id)}.",
            )
        if proposal is None:
            raise CommandRejectedError(
                "INVALID_COMMAND", f"There is no open proposal {payload.proposal_id}."
            )
    for work_id in filter(None, [*contract.dependency_work_item_ids, payload.supersedes]):
        state.get_work_item(mission.group_id, work_id)
    _validate_contract(mission, contract)
    context.emit_event(
        events.WorkAuthorized(
            work_item_id=payload.work_item_id,
            contract=contract,
            change_source=payload.change_source,
            supersedes=payload.supersedes,
            proposal_id=payload.proposal_id,
            needs_execution_approval=needs_execution_approval(mission, contract),
        )
    )


def add_dependency(context: CommandContext, payload: commands.AddDependencyPayload) -> None:
    context.require_coordinator()
    item = context.get_target_work(payload.work_item_id)
    require_no_child(item)
    dependency_name = ids.shorten_id(payload.dependency_id)
    if payload.dependency_id in item.depends_on:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION", f"{item.name} already depends on {dependency_name}."
        )
    visited, stack = set(), [payload.dependency_id]
    while stack:
        if (work_id := stack.pop()) == item.id:
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"{item.name} would depend on itself through {dependency_name}. Choose another.",
            )
        if work_id not in visited:
            visited.add(work_id)
            stack += context.state.get_work_item(item.group_id, work_id).depends_on
    context.emit_event(
        events.ContractRevised(work_item_id=item.id, dependency_id=payload.dependency_id)
    )


def offer_work(context: CommandContext, payload: commands.OfferWorkPayload) -> None:
    context.require_coordinator()
    item = context.get_target_work(payload.work_item_id)
    require_no_child(item)
    if item.state != "failed" and item.has_live_holder(context.now):
        raise _build_already_owned_error(item)
    if item.failures >= item.contract.retry_policy.max_attempts:
        raise CommandRejectedError(
            "BUDGET_EXCEEDED",
            f"{item.name} has used all {item.contract.retry_policy.max_attempts} of its attempts. "
            "Cancel it and plan a new WorkItem.",
        )
    for agent_id in payload.candidate_agent_ids:
        _require_capabilities(get_active_agent(context.state, agent_id, context.now), item.contract)
        if not context.get_membership(agent_id):
            candidate = Actor(type="agent", id=agent_id)
            set_membership(context, item.group_id, candidate, ["worker"], provisional=True)
    if payload.selection_bases is not None:
        _validate_selection_bases(context, item.contract, payload)
    offered = events.WorkOffered(
        work_item_id=item.id,
        candidate_agent_ids=payload.candidate_agent_ids,
        selection_basis=payload.selection_basis,
        selection_bases=payload.selection_bases,
        offer_expires_at=timestamps.add_seconds(context.now, payload.offer_expires_in_seconds),
        previous_artifacts=list(item.artifacts) if item.evidence else None,
    )
    context.emit_event(offered)


def accept_offer(context: CommandContext, payload: commands.AcceptOfferPayload) -> None:
    item = context.state.get_work_item(context.group_id, payload.work_item_id)
    if item.state in ("queued", "active", "blocked", "submitted") and item.holder:
        raise _build_already_owned_error(item)
    item = context.get_target_work(item.id)
    if context.actor.id not in item.candidates:
        raise CommandRejectedError("AUTH_FORBIDDEN", f"{item.name} was not offered to you.")
    if (item.offer_expires_at or "") <= context.now:
        raise CommandRejectedError(
            "WORK_OFFER_EXPIRED",
            f"The offer of {item.name} expired at {item.offer_expires_at}. "
            "Ask the Coordinator to renew it.",
        )
    add_role(context, item.group_id, context.actor, "worker")
    ownership = events.OfferAccepted(
        work_item_id=item.id,
        assignee_id=context.actor.id,
        holder_ids=[*item.holder_ids, context.actor.id],
        agent_card_version=context.state.get_agent(context.actor.id).card.card_version,
        ownership_epoch=item.ownership_epoch + 1,
        ownership_lease_expires_at=timestamps.add_seconds(
            context.now, payload.ownership_lease_seconds
        ),
    )
    context.emit_event(ownership)


def decline_offer(context: CommandContext, payload: commands.DeclineOfferPayload) -> None:
    item = context.get_target_work(payload.work_item_id)
    if context.actor.id not in item.candidates:
        raise CommandRejectedError(
            "AUTH_FORBIDDEN", f"{item.name} is not offered to you, so there is nothing to decline."
        )
    context.emit_event(
        events.OfferDeclined(work_item_id=item.id, reason=payload.reason, detail=payload.detail)
    )


def unblock_work(context: CommandContext, payload: commands.WorkItemPayload) -> None:
    if context.actor.type != "human":
        context.require_coordinator()
    item = context.get_target_work(payload.work_item_id)
    require_no_child(item)
    emit_work_unblocked(context, item)


def emit_work_unblocked(context: CommandContext, item: WorkItem) -> None:
    is_held = item.has_live_holder(context.now)
    context.emit_event(
        events.WorkUnblocked(work_item_id=item.id, state="queued" if is_held else "open")
    )


def require_no_child(item: WorkItem) -> None:
    if item.child_id:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Child Mission {ids.shorten_id(item.child_id)} is executing {item.name}. "
            "Approve or cancel it first.",
        )


def _build_already_owned_error(item: WorkItem) -> CommandRejectedError:
    holder = ids.shorten_id(item.holder or "")
    return CommandRejectedError(
        "WORK_ALREADY_OWNED", f"{holder} holds {item.name}. Choose other work."
    )


def _validate_contract(mission: Mission, contract: WorkContract) -> None:
    if contract.budget.currency not in (None, mission.currency):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"The budget's currency is {contract.budget.currency}; "
            f"use the Mission's, {mission.currency}.",
        )
    if shortfall := find_budget_shortfall(get_contract_limits(contract), mission.ledger.unreserved):
        raise CommandRejectedError(
            "BUDGET_EXCEEDED", f"The contract exceeds the Mission's budget: {shortfall}."
        )
    if permission := find_missing_permission(contract.allowed_resources, mission.permissions):
        raise CommandRejectedError(
            "AUTH_FORBIDDEN", f"The Mission may not {permission}. Ask its owner."
        )
    if timestamps.normalize_timestamp(contract.deadline) > mission.deadline:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"The deadline is {contract.deadline}; it must be {mission.deadline} or earlier.",
        )
    # Evidence is matched by criterion id, so an id must have one description in both.
    descriptions = {criterion.criterion_id: criterion.description for criterion in mission.criteria}
    for criterion in contract.acceptance_criteria:
        if (
            descriptions.setdefault(criterion.criterion_id, criterion.description)
            != criterion.description
        ):
            raise CommandRejectedError(
                "WORK_CONTRACT_INCOMPLETE",
                f"Criterion {criterion.criterion_id} already has a different description. "
                "Use another id.",
            )


def _require_capabilities(agent: AgentRecord, contract: WorkContract) -> None:
    for required in contract.required_capabilities:
        if not has_capability(agent.card.capabilities, required):
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"{ids.shorten_id(agent.id)} lacks {required.id} {required.version}. "
                "Offer the work to another Agent.",
            )


def _validate_selection_bases(
    context: CommandContext, contract: WorkContract, payload: commands.OfferWorkPayload
) -> None:
    """Check the claims that the Agent Cards decide. The estimates are the Coordinator's."""
    bases = payload.selection_bases or {}
    if unmatched_ids := bases.keys() ^ set(payload.candidate_agent_ids):
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"selectionBases and candidateAgentIds differ in {min(unmatched_ids)}. "
            "Give one basis for each candidate.",
        )
    for agent_id, basis in bases.items():
        if basis.required_capabilities != contract.required_capabilities:
            raise CommandRejectedError(
                "PROTOCOL_VIOLATION",
                f"The requiredCapabilities in the basis of {agent_id} differ from the contract's.",
            )
        card = context.state.get_agent(agent_id).card
        verified = list_verified_capabilities(card, context.keys.owner)
        for claimed in basis.verified_matches:
            if not has_capability(verified, claimed):
                raise CommandRejectedError(
                    "AUTH_FORBIDDEN",
                    f"The owner has not vouched for {format_capability(claimed)} of "
                    f"{ids.shorten_id(agent_id)}. Omit it from verifiedMatches.",
                )
