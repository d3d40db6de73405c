"""Capability tokens: short-lived permission for one run of one WorkItem to use named resources.

Tokens are not stored. Verification reads the current state, so a new session, a new holder, the end
of the run or an exhausted budget revokes a token immediately.
"""

import json
from collections.abc import Sequence
from copy import replace
from typing import Literal

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.crypto.keys import decode_base64url, encode_base64url
from missiondeck.crypto.signer import sign_document
from missiondeck.missions.domain.actors import get_active_agent
from missiondeck.missions.domain.approvals import can_execute, get_execution_approval_expiry
from missiondeck.missions.domain.budget import find_missing_permission
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import BudgetAmounts, ResourceGrant
from missiondeck.missions.protocol.schema import (
    Id,
    NonNullWireModel,
    PositiveInt,
    SignedDocument,
    Timestamp,
)
from missiondeck.missions.protocol.token_filter import TOKEN_PREFIX
from missiondeck.missions.service.authority import Authority

MAX_TOKEN_LIFETIME_SECONDS = 900


class TokenBearer(NonNullWireModel):
    """The fencing tokens that identify one run."""

    agent_id: Id
    session_epoch: PositiveInt
    work_item_id: Id
    ownership_epoch: PositiveInt
    execution_lease_id: Id


class CapabilityToken(SignedDocument):
    format: Literal["missiondeck.capability_token.v1"]
    bearer: TokenBearer
    grants: list[ResourceGrant]
    budget: BudgetAmounts
    issued_at: Timestamp
    expires_at: Timestamp

    @property
    def signed_at(self) -> str:
        return self.issued_at

    @property
    def encoded(self) -> str:
        return TOKEN_PREFIX + encode_base64url(canonicalize_json(self.to_wire()))


def issue_token(
    authority: Authority,
    bearer: TokenBearer,
    resource: str,
    operations: Sequence[str],
    seconds: int,
) -> CapabilityToken:
    """Issue a token that expires no later than the Execution Lease and execution approval."""
    requested = ResourceGrant.parse_document({"resource": resource, "operations": list(operations)})
    if not 0 < seconds <= MAX_TOKEN_LIFETIME_SECONDS:
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"A token lasts from 1 to {MAX_TOKEN_LIFETIME_SECONDS} seconds, not {seconds}.",
        )
    now = authority.now()
    with authority.read_verified_state(bearer.work_item_id) as state:
        item, budget = _validate_run(authority, state, bearer, now)
    # The request inherits the contract's constraints, because a grant may only add to them.
    allowed = item.contract.allowed_resources
    candidates = (replace(requested, constraints=grant.constraints) for grant in allowed)
    grant = next(
        (grant for grant in candidates if not find_missing_permission([grant], allowed)), None
    )
    if grant is None:
        missing = find_missing_permission([requested], allowed)
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"The contract of {item.name} does not allow {missing}. "
            "Block the work and report what you need.",
        )
    expiry_times = (
        timestamps.add_seconds(now, seconds),
        item.lease.expires_at if item.lease else None,
        get_execution_approval_expiry(item, item.execution_approval, authority.keys.owner),
    )
    token = {
        "format": "missiondeck.capability_token.v1",
        "bearer": bearer.to_wire(),
        "grants": [grant.to_wire()],
        "budget": budget,
        "issuedAt": now,
        "expiresAt": min(filter(None, expiry_times)),
    }
    return CapabilityToken.parse_document(
        sign_document(token, authority.organization.authority_key, now)
    )


def verify_token(authority: Authority, text: str, resource: str, operation: str) -> CapabilityToken:
    """Return the token encoded in `text`. Raise unless it allows `operation` on `resource`."""
    token, now = _parse_token(text.strip()), authority.now()
    if token is None or not token.is_signed_by(authority.keys.authority):
        raise CommandRejectedError(
            "AUTH_INVALID_SIGNATURE", "This Organization did not issue that token."
        )
    if token.expires_at <= now:
        raise CommandRejectedError(
            "WORK_LEASE_EXPIRED", f"The token expired at {token.expires_at}. Request a new one."
        )
    if not any(
        grant.resource == resource and operation in grant.operations for grant in token.grants
    ):
        raise CommandRejectedError(
            "AUTH_FORBIDDEN", f"The token does not allow {operation} on {resource}."
        )
    with authority.read_verified_state(token.bearer.work_item_id) as state:
        _validate_run(authority, state, token.bearer, now)
    return token


def _validate_run(
    authority: Authority, state: DomainState, bearer: TokenBearer, now: str
) -> tuple[WorkItem, BudgetAmounts]:
    """Return the WorkItem and its available budget. Raise unless `bearer`'s run is current."""
    if get_active_agent(state, bearer.agent_id, now).session_epoch != bearer.session_epoch:
        raise CommandRejectedError(
            "AUTH_STALE_SESSION",
            f"A newer session has replaced the token's, epoch {bearer.session_epoch}. Stop.",
        )
    item = state.get_work_item(ids.get_group_id(bearer.work_item_id), bearer.work_item_id)
    if (item.holder, item.ownership_epoch) != (bearer.agent_id, bearer.ownership_epoch):
        raise CommandRejectedError(
            "WORK_STALE_OWNERSHIP",
            f"{item.name} is no longer held at ownership epoch {bearer.ownership_epoch}. "
            "Stop work on it.",
        )
    lease = item.lease
    if not lease or lease.id != bearer.execution_lease_id or lease.expires_at <= now:
        raise CommandRejectedError(
            "WORK_LEASE_EXPIRED", f"That run of {item.name} is over. Start it again."
        )
    if not can_execute(item, authority.keys.owner, now):
        raise CommandRejectedError(
            "APPROVAL_REQUIRED", f"{item.name} waits for the owner's execution approval."
        )
    ledger = state.get_mission(item.id).ledger
    if exhausted := item.ledger.exhausted_dimensions or ledger.exhausted_dimensions:
        raise CommandRejectedError(
            "BUDGET_EXCEEDED", f"{item.name} has no {exhausted[0]} left. Block the work."
        )
    return item, ledger.unreserved | item.ledger.remaining


def _parse_token(text: str) -> CapabilityToken | None:
    try:
        return CapabilityToken.parse_document(
            json.loads(decode_base64url(text.removeprefix(TOKEN_PREFIX)))
        )
    except ValueError, RecursionError, CommandRejectedError:
        return None
