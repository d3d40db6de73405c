"""Verifies Events by executing their signed Commands again.

The authority's key is in the store, so its signature on an Event proves little. An Event is valid
only if the handler of a Command that its actor signed emits exactly that Event. This binds every
field, and every value that a handler derives, without a rule for any one kind of Command.
"""

from collections.abc import Collection
from copy import replace
from typing import NamedTuple, cast

from pydantic_core import from_json

from missiondeck.crypto.canonical_json import CanonicalJsonError, JsonObject, get_signing_bytes
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.signer import has_valid_signature
from missiondeck.missions.domain.actors import VerificationKeys, get_actor_keyring
from missiondeck.missions.domain.handlers.dispatch import handle_command
from missiondeck.missions.domain.records import AgentRecord, Record
from missiondeck.missions.domain.reducers.dispatch import replay_event
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError, StoreError, StoreUnavailableError
from missiondeck.missions.protocol import events, ids
from missiondeck.missions.protocol.envelopes import Command, Event, find_clock_skew
from missiondeck.missions.service.integrity.checkpoint import OwnerCommand
from missiondeck.missions.service.integrity.faults import FaultRule, IntegrityError, IntegrityFault
from missiondeck.missions.service.integrity.payloads import is_release_0_1_payload, is_same_payload
from missiondeck.missions.service.integrity.rows import EventRow
from missiondeck.missions.service.integrity.scope import VerifiedScope
from missiondeck.missions.service.integrity.signature_queue import SignatureClaim, SignatureQueue
from missiondeck.missions.service.integrity.snapshots import SNAPSHOT_INTERVAL
from missiondeck.missions.storage.queries import AcceptedCommand, EventPosition, Queries

_MAX_CARD_COMBINATIONS = 1000


class _StoredEvent(NamedTuple):
    row: EventRow
    envelope: Event
    event: events.DomainEvent


class CommandReplay:
    """Advances `verified` over the Events in `store`. `organization` supplies the Agent Cards.

    With `signature_queue`, the signatures of the authority and the Agents are verified there.
    """

    def __init__(
        self,
        store: Queries,
        keys: VerificationKeys,
        verified: VerifiedScope,
        organization: VerifiedScope,
        owner_commands: Collection[OwnerCommand],
        signature_queue: SignatureQueue | None = None,
    ) -> None:
        self._signature_queue = signature_queue
        self._store = store
        self._keys = keys
        self._verified = verified
        self._organization = organization
        self._owner_commands = {command.hash: command for command in owner_commands}

    def replay_tree(self, last_sequences: dict[str, int]) -> None:
        """Verify each Group up to `last_sequences`. Raise `IntegrityError` at the first fault."""
        # A long replay leaves one snapshot near its end, where stepping back starts.
        snapshot_sequences = {
            group_id: last_sequence - SNAPSHOT_INTERVAL
            for group_id, last_sequence in last_sequences.items()
            if last_sequence - self._verified.get_head(group_id).sequence > 2 * SNAPSHOT_INTERVAL
        }
        while pending := [
            group_id
            for group_id, last_sequence in last_sequences.items()
            if self._verified.get_head(group_id).sequence < last_sequence
        ]:
            previous_heads = dict(self._verified.heads)
            for group_id in pending:
                last_sequence = last_sequences[group_id]
                while (sequence := self._verified.get_head(group_id).sequence) < last_sequence:
                    if sequence >= snapshot_sequences.get(group_id, last_sequence):
                        del snapshot_sequences[group_id]
                        self._verified.take_snapshot(group_id)
                    if not self._replay_next_command(group_id):
                        break
            if self._verified.heads == previous_heads:
                position = (pending[0], self._verified.get_head(pending[0]).sequence + 1)
                raise _build_error("command", position, "depends on Events that are missing")

    def replay_organization(self, last_sequence: int) -> list[IntegrityFault]:
        """Verify the Organization's Events, and return the faults.

        Every Mission needs the Agent Cards, so the replay continues after an invalid Event.
        """
        faults, verified, group_id = [], self._verified, ids.NO_GROUP
        while (sequence := verified.get_head(group_id).sequence) < last_sequence:
            try:
                if not self._replay_next_command(group_id):
                    raise _build_error("command", (group_id, sequence + 1), "is out of order")
            except IntegrityError as error:
                faults.append(error.fault)
                self._skip_invalid_event(sequence + 1)
        return faults

    def _skip_invalid_event(self, sequence: int) -> None:
        """Apply the Organization's next row without verifying it, if it parses."""
        verified, group_id = self._verified, ids.NO_GROUP
        [row] = self._store.list_event_rows(group_id, sequence - 1, 1)
        if not isinstance(row[0], int):
            raise _build_error("sequence", (group_id, sequence), "has a non-integer sequence")
        try:
            [document] = self._store.list_events(group_id, sequence - 1, 1)
            if (event := events.parse_event(document, row[0])).group_id == group_id:
                self._apply_event(event._replace(sequence=row[0]))
        except StoreUnavailableError:
            raise
        except StoreError:
            pass  # The caller has reported it.
        verified.heads[group_id] = verified.get_head(group_id).append_rows([row])

    def _replay_next_command(self, group_id: str) -> bool:
        """Verify the Command of the Group's next Event. Return False if it must wait its turn."""
        verified = self._verified
        position = (group_id, verified.get_head(group_id).sequence + 1)
        first = self._read_event(position)
        accepted = self._read_command(first.envelope, position)
        positions = [key for key in accepted.event_positions if self._is_in_scope(key[0])]
        if position not in positions:
            raise _build_error("command", position, "is not listed by its Command")
        # A Command that spans Groups runs after the earlier Events of each.
        first_sequences = dict(reversed(positions))
        if any(verified.get_head(key).sequence + 1 < n for key, n in first_sequences.items()):
            return False
        stored = [first if key == position else self._read_event(key) for key in positions]
        self._verify_command(accepted.command, stored, position)
        for row, _, event in stored:
            self._apply_event(event)
            verified.heads[event.group_id] = verified.get_head(event.group_id).append_rows([row])
        return True

    def _read_event(self, position: EventPosition) -> _StoredEvent:
        group_id, sequence = position
        rows = self._store.list_event_rows(group_id, sequence - 1, 1) if sequence < 2**53 else []
        if not rows or rows[0][0] != sequence:
            raise _build_error("sequence", position, "has been removed")
        try:
            document = from_json(rows[0][2])
            envelope = Event.parse_document(document)
            event = events.parse_event(document, sequence)
        except (ValueError, TypeError, CommandRejectedError, StoreError) as error:
            raise _build_error("event", position, "is damaged") from error
        if (event.group_id, event.sequence, event.kind) != (*position, rows[0][1]):
            raise _build_error("sequence", position, "was moved from another position")
        if self._signature_queue:
            claim = SignatureClaim(document, self._keys.authority, envelope.occurred_at)
            self._signature_queue.add_claim(claim)
        elif not has_valid_signature(document, self._keys.authority, envelope.occurred_at):
            raise _build_error("signature", position, "was edited: its signature does not match")
        return _StoredEvent(rows[0], envelope, event)

    def _read_command(self, envelope: Event, position: EventPosition) -> AcceptedCommand:
        try:
            accepted = self._store.get_command(envelope.actor.id, envelope.cause.id)
        except StoreUnavailableError:
            raise
        except StoreError as error:
            raise _build_error("command", position, "has a damaged Command") from error
        if accepted is None:
            raise _build_error("command", position, "has no stored Command")
        return accepted

    def _verify_command(
        self, document: JsonObject, stored: list[_StoredEvent], position: EventPosition
    ) -> None:
        try:
            command = Command.parse_document(document)
            queued_hash = self._queue_signature(document, command, stored[0].envelope)
            signing_bytes = b"" if queued_hash else get_signing_bytes(document)
        except (CommandRejectedError, CanonicalJsonError) as error:
            raise _build_error("command", position, "has a damaged Command") from error
        command_hash = queued_hash or compute_digest(signing_bytes)
        keys = self._keys
        reader = _ReplayReader(self._store, self._verified, self._organization, command)
        errors: list[IntegrityError] = []
        for _ in range(_MAX_CARD_COMBINATIONS):
            try:
                if not queued_hash:
                    keys = self._authenticate(reader, document, command, signing_bytes, position)
                _require_caused_by(command, command_hash, stored, position)
                self._compare_events(reader, command, keys, stored, position)
            except IntegrityError as error:
                errors.append(error)
                if reader.select_older_cards():
                    continue
                break
            if command.actor.type == "human":
                self._record_owner_command(command, command_hash, stored[0].event)
            return
        raise errors[0]

    def _queue_signature(self, document: JsonObject, command: Command, event: Event) -> str | None:
        """Queue the signature of an Agent that has had only one key. Return the claimed hash."""
        if not (self._signature_queue and command.actor.type == "agent" and event.command_hash):
            return None
        versions = self._organization.list_agent_versions(command.actor.id)
        try:
            [key] = {agent.public_key for agent in versions}
        except ValueError:  # The Agent has no key or several, or one is malformed.
            return None
        claim = SignatureClaim(document, key, command.issued_at, event.command_hash)
        self._signature_queue.add_claim(claim)
        return event.command_hash

    def _authenticate(
        self,
        reader: _ReplayReader,
        document: JsonObject,
        command: Command,
        signing_bytes: bytes,
        position: EventPosition,
    ) -> VerificationKeys:
        """Verify the Command's signature. Return the keys as they were when it was signed."""
        try:
            keyring = get_actor_keyring(DomainState(reader), command.actor, self._keys)
            signer = keyring.find_signer(document, command.issued_at, signing_bytes)
        except CommandRejectedError, ValueError:  # The Agent is unknown, or its key is malformed.
            signer = None
        if signer is None:
            name = (
                "the owner" if command.actor.type == "human" else ids.shorten_id(command.actor.id)
            )
            reason = f"is from a {command.kind} that {name} did not sign"
            raise _build_error("signature", position, reason)
        if command.actor.type != "human":
            return self._keys
        entries = sorted(self._keys.owner.entries, key=lambda entry: entry.key != signer)
        return self._keys._replace(owner=Keyring(tuple(entries)))

    def _compare_events(
        self,
        reader: _ReplayReader,
        command: Command,
        keys: VerificationKeys,
        stored: list[_StoredEvent],
        position: EventPosition,
    ) -> None:
        try:
            context = handle_command(reader, command, stored[0].event.occurred_at, keys)
        except CommandRejectedError as error:
            reason = f"is from a {command.kind} that the rules reject ({error.code})"
            raise _build_error("event", position, reason) from error
        expected = [event for event in context.events if self._is_in_scope(event.group_id)]
        if len(expected) != len(stored) or not all(
            _is_same_event(context.state, event, other.event)
            for event, other in zip(expected, stored, strict=True)
        ):
            raise _build_error("event", position, f"is not the result of its {command.kind}")

    def _record_owner_command(
        self, command: Command, command_hash: str, event: events.DomainEvent
    ) -> None:
        position = (event.group_id, event.sequence)
        entry = OwnerCommand(
            self._verified.scope, command_hash, *position, command.kind, command.issued_at
        )
        if command_hash not in self._owner_commands:
            self._owner_commands[command_hash] = entry
            self._verified.new_owner_commands.append(entry)
        elif self._owner_commands[command_hash] != entry:
            raise _build_error("command", position, f"reuses the owner's {command.kind}")

    def _apply_event(self, event: events.DomainEvent) -> None:
        verified = self._verified
        replay_event(verified.state, event)
        match event.payload:
            case events.AgentRegistered(card=card):
                verified.new_agent_versions.append(verified.state.get_agent(card.agent_id))
            case events.ArtifactPublished(artifact=artifact):
                verified.blob_hashes.add(artifact.content_hash)
            case events.SnapshotCreated(content_hash=content_hash):
                verified.blob_hashes.add(content_hash)
            case events.MissionSubmitted(artifact_hashes=artifact_hashes):
                verified.blob_hashes.update(artifact_hashes)

    def _is_in_scope(self, group_id: str) -> bool:
        return ids.get_root_tag(group_id) == self._verified.scope


class _ReplayReader:
    """The `RecordReader` on which one stored Command is executed again.

    A tree's Events have no order relative to the Organization's. Its Commands therefore see the
    session that they name, and may have seen any version of an Agent Card.
    """

    def __init__(
        self, store: Queries, verified: VerifiedScope, organization: VerifiedScope, command: Command
    ) -> None:
        self._store = store
        self._verified = verified
        self._organization = organization
        self._command = command
        # For each Agent that was read, the index of the selected version. 0 is the newest.
        self._version_indexes: dict[str, int] = {}

    def select_older_cards(self) -> bool:
        """Select the next combination of Agent Cards. Return False if all have been tried."""
        while self._version_indexes:
            agent_id, index = self._version_indexes.popitem()
            if index + 1 < len(self._organization.list_agent_versions(agent_id)):
                self._version_indexes[agent_id] = index + 1
                return True
        return False

    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None:
        if ids.get_root_tag(group_id) == self._verified.scope:
            return self._verified.state.get_record(record_type, group_id, record_id)
        if record_type is AgentRecord:
            return cast("R | None", self._get_agent(record_id))
        try:
            # Only the owner's signed follow-up names another tree, which is verified separately.
            return self._store.get_record(record_type, group_id, record_id)
        except StoreUnavailableError:
            raise
        except StoreError:
            return None

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        records = self._verified.state.list_records(record_type, group_id, labels)
        scope = self._verified.scope
        return [record for record in records if ids.get_root_tag(record.group_id) == scope]

    def get_last_sequence(self, group_id: str) -> int:
        return self._verified.get_head(group_id).sequence

    def _get_agent(self, agent_id: str) -> AgentRecord | None:
        if not (versions := self._organization.list_agent_versions(agent_id)):
            return None
        agent = versions[self._version_indexes.setdefault(agent_id, 0)]
        return replace(agent, session_epoch=self._command.session_epoch or 0)


def _require_caused_by(
    command: Command, command_hash: str, stored: list[_StoredEvent], position: EventPosition
) -> None:
    if find_clock_skew(command, stored[0].event.occurred_at) or any(
        (envelope.command_hash, envelope.cause.id) != (command_hash, command.action_id)
        for _, envelope, _ in stored
    ):
        raise _build_error("command", position, f"is not from its {command.kind} Command")


def _is_same_event(
    state: DomainState, expected: events.DomainEvent, stored: events.DomainEvent
) -> bool:
    # The first four fields are the Group, sequence, actor and time.
    if (*expected[:4], expected.kind) != (*stored[:4], stored.kind):
        return False
    if is_same_payload(expected.payload, stored.payload):
        return True
    # Release 0.1 did not have this term, so it emitted no Event of a Mission that does.
    is_newer = not stored.group_id or state.get_mission(stored.group_id).writes_need_approval
    return not is_newer and is_release_0_1_payload(expected.payload, stored.payload)


def _build_error(rule: FaultRule, position: EventPosition, predicate: str) -> IntegrityError:
    return IntegrityError(IntegrityFault(rule, *position, f"Event {position[1]} {predicate}"))
