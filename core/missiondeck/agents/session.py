"""One login of one Agent, which signs Commands with only the epochs that it was granted."""

import copy
import math
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self
lazy import logging

from pydantic import ValidationError

from missiondeck.agents.credentials import AgentCredentials
from missiondeck.agents.group_queue import GroupQueue
from missiondeck.agents.refs import format_run_ref, format_work_ref
from missiondeck.agents.work_index import HELD_STATES, WorkIndex
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.actors import require_not_revoked
from missiondeck.missions.domain.records import (
    LIVE_MISSION_STATES,
    AgentRecord,
    Membership,
    Mission,
    WorkItem,
)
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError, StoreError
from missiondeck.missions.presence import PresenceStatus, report_presence
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.service import registry
from missiondeck.missions.service.signer import DocumentSigner
from missiondeck.missions.storage.queries import Note, Queries
from missiondeck.missions.storage.retry import retry_while_unavailable
lazy from missiondeck.missions.protocol.events import WorkStarted, parse_event
lazy from missiondeck.missions.redaction import purge_redacted_text

# The kind and payload of a Command that is not yet signed.
type CommandDraft = tuple[CommandKind, Mapping[str, Any]]

_HEARTBEAT_INTERVAL_SECONDS = 30
# A busy coding agent can work for minutes between calls.
_PRESENCE_TTL_SECONDS: dict[PresenceStatus, int] = {"online": 120, "busy": 900, "offline": 0}


class AgentSession:
    """Thread-safe."""

    def __init__(self, credentials: AgentCredentials, epoch: int) -> None:
        self.credentials = credentials
        self.epoch = epoch
        self.workspace = credentials.workspace
        self.agent_id = credentials.agent_id
        actor = Actor(type="agent", id=self.agent_id)
        self.signer = DocumentSigner(actor, credentials.load_key(), self.workspace.now)
        self.lock = threading.RLock()
        self._queues: dict[str, GroupQueue] = {}
        self._saved_queues: dict[str, GroupQueue] = {}
        self._work_indexes: dict[str, WorkIndex] = {}
        self._last_heartbeat_time = -math.inf
        # The numbers of active and queued WorkItems in the last Presence report.
        self._reported_load = (0, 0)

    @classmethod
    def open(cls, credentials: AgentCredentials) -> Self:
        """Log in, which ends the Agent's previous session and requeues its active work."""
        credentials.load_key()  # Without the key, the previous session must stay valid.
        credentials.delete_queues()  # They can reflect Events that a backup restore removed.
        epoch = registry.open_session(credentials.workspace.authority, credentials.agent_id)
        session = cls(credentials, epoch)
        with session.lock, session.workspace.store.begin_read() as queries:
            for mission, _ in session.list_memberships(queries):
                session.update_queue(queries, mission.group_id)
        session.send_heartbeat()
        return session

    @classmethod
    def open_persistent(cls, credentials: AgentCredentials) -> Self:
        """Log in and save the session, so that later processes can `resume` it."""
        session = cls.open(credentials)
        session.save_queues()
        credentials.write_session_epoch(session.epoch)
        return session

    @classmethod
    def resume(cls, credentials: AgentCredentials, expected_epoch: int | None = None) -> Self:
        """Resume the persistent session. Log in only if the Agent has never had a session."""
        credentials.load_key()  # A missing key is the most specific error.
        with credentials.acquire_lock():
            epoch = credentials.read_session_epoch()
            if epoch is None:
                agent = credentials.find_agent_record()
                if agent:
                    require_not_revoked(agent)
                if agent and agent.session_epoch in (0, *credentials.read_pending_epochs()):
                    # If this process is killed once the login is stored, the next one repeats it.
                    credentials.write_pending_epochs([agent.session_epoch, agent.session_epoch + 1])
                    return cls.open_persistent(credentials)
                raise CommandRejectedError(
                    "AUTH_REQUIRED",
                    f"Agent {credentials.name} has a session in another process, which a new login "
                    f"would end. To replace it, run: missiondeck agent login {credentials.name}",
                )
        if expected_epoch is not None and expected_epoch != epoch:
            raise _build_stale_session_error(credentials.name, expected_epoch)
        return cls(credentials, epoch)

    def require_current_epoch(self, queries: Queries) -> AgentRecord:
        """Return the Agent's record. Raise AUTH_STALE_SESSION if a newer session exists."""
        agent = queries.get_record(AgentRecord, ids.NO_GROUP, self.agent_id)
        if agent:
            require_not_revoked(agent)
        if agent is None or agent.session_epoch != self.epoch:
            raise _build_stale_session_error(self.credentials.name, self.epoch)
        return agent

    def list_memberships(self, queries: Queries) -> list[tuple[Mission, Membership]]:
        """Return each live Mission in which the Agent is a member, with its Membership."""
        memberships = {
            membership.group_id: membership
            for membership in queries.list_records(Membership, None, [self.agent_id])
            if membership.state != "ended"
        }
        return [
            (mission, memberships[mission.group_id])
            for mission in queries.list_records(Mission, None, LIVE_MISSION_STATES)
            if mission.group_id in memberships
        ]

    def get_queue(self, group_id: str) -> GroupQueue:
        """Return the queue for `group_id` without reading new Events."""
        with self.lock:
            if group_id not in self._queues:
                self._queues[group_id] = self._load_queue(group_id)
                self._saved_queues[group_id] = copy.deepcopy(self._queues[group_id])
            return self._queues[group_id]

    def update_queue(self, queries: Queries, group_id: str) -> GroupQueue:
        """Apply the new Events of `group_id` to its queue, and return the queue.

        This delivers new epochs. Sending a Command does not call it, so that a Command based on
        outdated knowledge carries an outdated epoch and is rejected.
        """
        with self.lock:
            if self.get_queue(group_id).last_sequence > queries.get_last_sequence(group_id):
                self._queues[group_id] = GroupQueue(self.agent_id)  # A backup was restored.
            self._queues[group_id].apply_new_events(queries, group_id)
            return self._queues[group_id]

    def update_work_index(self, queries: Queries, group_id: str) -> WorkIndex:
        """Return the index of `group_id` as of `queries`. Hold `lock` from before both."""
        index = self._work_indexes.setdefault(group_id, WorkIndex(group_id, self.agent_id))
        index.apply_new_events(queries)
        return index

    def save_queues(self) -> None:
        """Write the changed queues to disk, for the next process of a persistent session."""
        with self.lock:
            for group_id, queue in self._queues.items():
                if queue != self._saved_queues[group_id]:
                    try:
                        self.credentials.write_queue(group_id, queue.to_json())
                    except (MissiondeckError, OSError) as error:  # The Events can rebuild it.
                        logging.getLogger(__name__).info("Queue %s not saved: %s", group_id, error)
                        continue
                    self._saved_queues[group_id] = copy.deepcopy(queue)

    def get_ownership_epoch(self, work_id: str) -> int:
        group_id = ids.get_group_id(work_id)
        if work_id not in self.get_queue(group_id).ownership_epochs:
            self._fetch_initial_epochs(group_id)
        if epoch := self.get_queue(group_id).ownership_epochs.get(work_id):
            return epoch
        raise CommandRejectedError(
            "WORK_STALE_OWNERSHIP",
            f"Agent {self.credentials.name} does not hold {format_work_ref(work_id)}. "
            "Call `accept` on an offer of it first.",
        )

    def read_run_ref(self, work_id: str) -> str:
        """Return the reference of the latest run of `work_id`, which the Agent has started."""
        with self.lock, self.workspace.store.begin_read() as queries:
            queue = self.update_queue(queries, ids.get_group_id(work_id))
            return format_run_ref(work_id, queue.run_sequences[work_id])

    def get_lease_fields(self, work_id: str, start_sequence: int) -> JsonObject:
        """Return the Command fields that identify the run that Event `start_sequence` started."""
        with self.workspace.store.begin_read() as queries:
            documents = queries.list_events(ids.get_group_id(work_id), start_sequence - 1, 1)
        for event in map(parse_event, documents):
            payload = event.payload
            if (
                isinstance(payload, WorkStarted)
                and payload.work_item_id == work_id
                and event.actor.id == self.agent_id
            ):
                return {
                    "workItemId": work_id,
                    "ownershipEpoch": payload.ownership_epoch,
                    "executionLeaseId": payload.execution_lease_id,
                }
        raise CommandRejectedError(
            "WORK_STALE_OWNERSHIP",
            f"{format_run_ref(work_id, start_sequence)} is not a run of Agent "
            f"{self.credentials.name}. Pass the `run` that `start` returned.",
        )

    def send_commands(
        self,
        target_id: str,
        *drafts: CommandDraft,
        as_coordinator: bool = False,
        text: str | None = None,
        notes: Sequence[Note] = (),
    ) -> list[JsonObject]:
        """Execute `drafts` in one transaction in the Group of `target_id`; return their Events.

        `text` is the salted text of a Message, which is stored separately from its Command.
        `notes` are stored in the same transaction.
        """
        group_id = ids.get_group_id(target_id)
        try:
            events = self._sign_and_execute(group_id, drafts, as_coordinator, text, notes)
        except CommandRejectedError as error:
            if error.code != "AUTH_STALE_COORDINATOR":
                raise
            # Renewal succeeds if the lease only expired, and fails again if it was reassigned.
            renewal: CommandDraft = (CommandKind.RENEW_COORDINATOR, {})
            events = self._sign_and_execute(
                group_id, [renewal, *drafts], as_coordinator, text, notes
            )
        self.send_heartbeat()
        return events

    def send_heartbeat(self, *, check_load: bool = False, is_closing: bool = False) -> None:
        """Report Presence if a heartbeat is due or, with `check_load`, if the load has changed."""
        elapsed_seconds = time.monotonic() - self._last_heartbeat_time
        is_due = is_closing or elapsed_seconds >= _HEARTBEAT_INTERVAL_SECONDS
        if is_due or check_load:
            try:
                self._report_presence(is_due, is_closing)
            except StoreError as error:  # It must not fail the Command that it follows.
                logging.getLogger(__name__).info("No heartbeat for %s: %s", self.agent_id, error)

    def _report_presence(self, is_due: bool, is_closing: bool) -> None:
        held_states = []
        with self.lock, self.workspace.store.begin_read() as queries:
            agent = DomainState(queries).get_agent(self.agent_id)
            for group_id in queries.list_record_groups(WorkItem, HELD_STATES):
                held_states += self.update_work_index(queries, group_id).list_held_states(queries)
        active_count, queued_count = load = held_states.count("active"), held_states.count("queued")
        if is_due or load != self._reported_load:
            self._last_heartbeat_time, self._reported_load = time.monotonic(), load
            status: PresenceStatus = (
                "offline" if is_closing else "busy" if active_count else "online"
            )
            report_presence(
                self.workspace,
                agent,
                self.epoch,
                status,
                active_count,
                queued_count,
                ttl_seconds=_PRESENCE_TTL_SECONDS[status],
            )

    def _load_queue(self, group_id: str) -> GroupQueue:
        try:
            # A file of release 0.1 lacks the Scheduler's fields.
            if (fields := self.credentials.read_queue(group_id)) and "due_times" in fields:
                return GroupQueue.from_json(fields)
        except (MissiondeckError, ValidationError) as error:
            # The file is a cache: the Group's Events produce the same queue.
            logging.getLogger(__name__).info("Rebuilding the queue of %s: %s", group_id, error)
        return GroupQueue(self.agent_id)

    def _sign_and_execute(
        self,
        group_id: str,
        drafts: Sequence[CommandDraft],
        as_coordinator: bool,
        text: str | None,
        notes: Sequence[Note],
    ) -> list[JsonObject]:
        with self.lock:
            epochs = self._get_fencing_epochs(group_id, as_coordinator)
            # Signed once, so that a retry repeats the action ids and is idempotent.
            commands = [self.signer.sign_command(*draft, group_id, **epochs) for draft in drafts]
            events = retry_while_unavailable(
                lambda: self._execute_batch(group_id, commands, text, notes)
            )
            for event in events:
                self.get_queue(event["groupId"]).apply_command_event(event)
        if any(kind == CommandKind.REDACT_MESSAGE for kind, _ in drafts):
            purge_redacted_text(self.workspace)
        return events

    def _execute_batch(
        self, group_id: str, commands: list[JsonObject], text: str | None, notes: Sequence[Note]
    ) -> list[JsonObject]:
        with self.workspace.authority.begin_batch(group_id) as batch:
            for note in notes:
                batch.queries.put_note(*note)
            return [event for command in commands for event in batch.execute_command(command, text)]

    def _get_fencing_epochs(self, group_id: str, as_coordinator: bool) -> dict[str, Any]:
        queue = self.get_queue(group_id)
        if not queue.membership_epoch or (as_coordinator and not queue.coordinator_epoch):
            queue = self._fetch_initial_epochs(group_id)
        if as_coordinator and not queue.coordinator_epoch:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"Agent {self.credentials.name} is not the Coordinator of Mission "
                f"{ids.get_tag(group_id)}. Ask the Coordinator to run this operation.",
            )
        return {
            "session_epoch": self.epoch,
            "membership_epoch": queue.membership_epoch,
            "coordinator_epoch": queue.coordinator_epoch if as_coordinator else None,
        }

    def _fetch_initial_epochs(self, group_id: str) -> GroupQueue:
        """Update a queue that lacks a required epoch. There is then no older epoch to fence."""
        with self.workspace.store.begin_read() as queries:
            queue = self.update_queue(queries, group_id)
        if not queue.last_sequence:
            raise CommandRejectedError(
                "GROUP_NOT_FOUND",
                f"Mission {ids.get_tag(group_id)} does not exist. Call `missions` to list yours.",
            )
        if not queue.membership_epoch:
            raise build_non_member_error(self.credentials.name, group_id)
        return queue


def build_non_member_error(agent_name: str, target_id: str) -> CommandRejectedError:
    return CommandRejectedError(
        "MEMBERSHIP_REQUIRED",
        f"Agent {agent_name} is not a member of Mission {ids.get_tag(target_id)}. "
        "Ask its Coordinator to call `add_member`.",
    )


def _build_stale_session_error(agent_name: str, epoch: int) -> CommandRejectedError:
    return CommandRejectedError(
        "AUTH_STALE_SESSION",
        f"Session {epoch} is not the current session of Agent {agent_name}: a newer login has "
        "replaced it. Stop, or log in again.",
    )
