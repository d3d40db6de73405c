"""The context of one Command: its authorization checks and the Events emitted so far."""

from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.domain.actors import VerificationKeys, get_actor_key
from missiondeck.missions.domain.records import Membership, Mission, WorkItem
from missiondeck.missions.domain.reducers.dispatch import apply_event
from missiondeck.missions.domain.state import DomainState, RecordReader
from missiondeck.missions.domain.transitions import WORK_CHANGING_EVENTS, require_work_state
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.commands import HolderPayload, LeaseHolderPayload
from missiondeck.missions.protocol.envelopes import Command
from missiondeck.missions.protocol.events import DomainEvent, EventPayload, SubmissionWithdrawn


class CommandContext:
    """Applies each Event to its own `state` when it is emitted, so later checks see the change.

    Handlers do no I/O. They record blob and text operations here for the authority to perform.
    """

    def __init__(
        self, records: RecordReader, command: Command, now: str, keys: VerificationKeys
    ) -> None:
        self.state = DomainState(records)
        self.command = command
        self.actor = command.actor
        self.group_id = command.group_id or ids.NO_GROUP
        self.now = now
        self.keys = keys
        self.events: list[DomainEvent] = []
        self.blobs_to_store: list[bytes] = []
        self.expected_blob_sizes: dict[str, int] = {}
        self.blobs_to_verify: list[str] = []
        self.text_hash_to_store: str | None = None
        self.text_hashes_to_erase: tuple[str, ...] = ()

    @property
    def mission(self) -> Mission:
        return self.state.get_mission(self.group_id)

    @property
    def actor_key(self) -> PublicKey:
        return get_actor_key(self.state, self.actor, self.keys)

    def emit_event(self, payload: EventPayload, group_id: str | None = None) -> None:
        """Append an Event to `group_id`, by default the Command's Group, and apply it."""
        group_id = self.group_id if group_id is None else group_id
        if (
            payload.kind in WORK_CHANGING_EVENTS
            and self.state.get_mission(group_id).state == "awaiting_approval"
        ):
            withdrawal = SubmissionWithdrawn(reason=f"The work changed: {payload.kind}.")
            self.emit_event(withdrawal, group_id)
        sequence = self.state.get_last_sequence(group_id) + 1
        event = DomainEvent(group_id, sequence, self.actor, self.now, payload)
        apply_event(self.state, event)
        self.events.append(event)

    def get_membership(self, actor_id: str, group_id: str | None = None) -> Membership | None:
        """Return the Membership of `actor_id`, or None if there is none or it has ended."""
        member = self.state.get_record(Membership, group_id or self.group_id, actor_id)
        return member if member and member.state != "ended" else None

    @property
    def is_supervisor(self) -> bool:
        """Whether the sender owns this Mission or the root Mission of its tree."""
        return self.actor.type == "human" or self.actor == self.mission.owner

    def require_supervisor(self) -> None:
        if not self.is_supervisor:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"Only the Mission's owner may send {self.command.kind}, "
                f"not {ids.shorten_id(self.actor.id)}.",
            )

    def require_owner(self) -> None:
        # The id decides what is a root, because a stored `owner` could have been edited.
        is_root = ids.get_parent_id(self.mission.id) is None
        if self.actor != self.mission.owner or is_root != (self.actor.type == "human"):
            owner = "its human owner" if is_root else "its parent's Coordinator"
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"{self.command.kind} on this Mission is allowed only for {owner}, "
                f"not {ids.shorten_id(self.actor.id)}.",
            )

    def require_coordinator(self, *, allow_expired: bool = False) -> None:
        coordinator, epoch = self.mission.coordinator, self.command.coordinator_epoch
        if epoch is None:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"Only the Coordinator, {ids.shorten_id(coordinator.agent_id)}, "
                f"may send {self.command.kind}.",
            )
        if (self.actor.id, epoch) != (coordinator.agent_id, coordinator.epoch):
            raise CommandRejectedError(
                "AUTH_STALE_COORDINATOR",
                f"{ids.shorten_id(coordinator.agent_id)} coordinates at epoch {coordinator.epoch}, "
                f"and you sent epoch {epoch}. Stop coordinating this Mission.",
            )
        if coordinator.expires_at <= self.now and not allow_expired:
            raise CommandRejectedError(
                "AUTH_STALE_COORDINATOR",
                f"Your Coordinator lease lapsed at {coordinator.expires_at}. Renew it.",
            )

    def require_coordinator_or_supervisor(self) -> None:
        if not self.is_supervisor:
            self.require_coordinator()

    def get_target_work(self, work_id: str) -> WorkItem:
        """Return WorkItem `work_id`. Raise unless its state and revision allow the Command."""
        item = self.state.get_work_item(self.group_id, work_id)
        self.require_revision(item.revision, f"WorkItem {item.name}")
        require_work_state(self.command.kind, item)
        return item

    def require_revision(self, actual: int, subject: str) -> None:
        expected = self.command.expected_revision
        if expected not in (None, actual):
            raise CommandRejectedError(
                "REVISION_CONFLICT",
                f"{subject} is at revision {actual}, not {expected}. Read it again.",
            )

    def require_holder(self, claim: HolderPayload) -> WorkItem:
        item = self.state.get_work_item(self.group_id, claim.work_item_id)
        if (self.actor.id, claim.ownership_epoch) != (item.holder, item.ownership_epoch):
            raise CommandRejectedError(
                "WORK_STALE_OWNERSHIP",
                f"You do not hold {item.name} at ownership epoch {claim.ownership_epoch}. "
                "Stop work on it.",
            )
        return item

    def get_leased_work(self, claim: LeaseHolderPayload) -> WorkItem:
        """Return the WorkItem of `claim`. Raise unless the sender has its unexpired lease."""
        item = self.require_holder(claim)
        lease = item.lease
        is_current = lease and lease.id == claim.execution_lease_id and lease.expires_at > self.now
        if item.state in ("queued", "active") and not is_current:
            raise CommandRejectedError(
                "WORK_LEASE_EXPIRED",
                f"That run of {item.name} is over: lease {claim.execution_lease_id} has ended. "
                "Call `start`, and resend this with the new lease.",
            )
        return self.get_target_work(item.id)

    def require_dependencies(self, item: WorkItem) -> None:
        require_verified_dependencies(self.state, item)


def require_verified_dependencies(state: DomainState, item: WorkItem) -> None:
    dependencies = (state.get_work_item(item.group_id, work_id) for work_id in item.depends_on)
    if unverified_names := [other.name for other in dependencies if other.state != "verified"]:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"{item.name} waits for {', '.join(unverified_names)} to be verified.",
        )
