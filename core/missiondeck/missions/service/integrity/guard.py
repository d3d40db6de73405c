"""Keeps the authority from acting on edited state, and checkpoints what it commits."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
lazy import logging

from missiondeck.common.versioned_file import DamagedFileError
from missiondeck.missions.domain.actors import VerificationKeys
from missiondeck.missions.domain.state import RecordReader
from missiondeck.missions.errors import StoreError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.envelopes import Command
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.integrity.checkpoint import CheckpointQueries, OwnerCommand
from missiondeck.missions.service.integrity.faults import (
    ORGANIZATION_SCOPE,
    IntegrityError,
)
from missiondeck.missions.service.integrity.readers import ComparingReader, VerifiedReader
from missiondeck.missions.service.integrity.rows import EventRow
from missiondeck.missions.service.integrity.verifier import Verification, Verifier
from missiondeck.missions.storage.queries import Queries
lazy from missiondeck.missions.domain.context import CommandContext
lazy from missiondeck.missions.domain.handlers.dispatch import handle_command

# The owner can always stop a Mission, and erase a leaked secret from it.
_UNCONDITIONAL_OWNER_COMMANDS = frozenset({CommandKind.CANCEL_MISSION, CommandKind.REDACT_MESSAGE})


class CommandGuard:
    """Guards one write transaction. Its cost does not grow with the history of a Mission.

    It verifies the Events since the checkpoint and the records that a handler reads.
    """

    def __init__(self, verifier: Verifier, store: Queries, resources: ExitStack) -> None:
        self._verifier = verifier
        self._store = store
        self._resources = resources
        self._verifications: dict[str, Verification] = {}
        self._owner_commands: list[OwnerCommand] = []
        # The verification that the last handler ran on, or None if it ran on unverified records.
        self._current: Verification | None = None
        self._has_organization_events = False

    @cached_property
    def _checkpoint(self) -> CheckpointQueries:
        return self._resources.enter_context(self._verifier.checkpoint.begin_read())

    def handle_command(
        self, records: RecordReader, command: Command, now: str, keys: VerificationKeys
    ) -> CommandContext:
        """Run the handler of `command`. Raise `IntegrityError` if its input fails verification."""
        self._current = None
        scope = ids.get_root_tag(command.group_id or ids.NO_GROUP)
        if not scope:  # This reads every tree, and one edited tree must not block it.
            return handle_command(records, command, now, keys)
        is_unconditional = (
            command.actor.type == "human" and command.kind in _UNCONDITIONAL_OWNER_COMMANDS
        )
        try:
            self._current = self._verify_tree(scope, command)
        except IntegrityError:
            if is_unconditional:
                return handle_command(records, command, now, keys)
            raise
        reader_type = VerifiedReader if is_unconditional else ComparingReader
        return handle_command(reader_type(records, self._current), command, now, keys)

    def record_command(
        self, context: CommandContext, command_hash: str, rows: Iterable[EventRow]
    ) -> None:
        """Note that the last handler's Events were appended as `rows`."""
        command = context.command
        self._has_organization_events |= command.group_id is None
        if command.actor.type == "human":
            first_events = {ids.get_root_tag(e.group_id): e for e in reversed(context.events)}
            self._owner_commands += (
                OwnerCommand(
                    scope,
                    command_hash,
                    event.group_id,
                    event.sequence,
                    command.kind,
                    command.issued_at,
                )
                for scope, event in first_events.items()
            )
        if self._current:
            verified = self._current.verified
            for event, row in zip(context.events, rows, strict=True):
                verified.heads[event.group_id] = verified.get_head(event.group_id).append_rows(
                    [row]
                )
            for record in context.state.changed_records:
                verified.state.put_record(record)

    def save_progress(self) -> None:
        """Update the checkpoint. Call it only if the store has committed every recorded Command."""
        scopes = (
            verified
            for verification in self._verifications.values()
            for verified in verification.list_valid_scopes()
        )
        self._verifier.save_progress(scopes, self._owner_commands)
        if self._has_organization_events:
            try:
                with self._verifier.begin_verification(ORGANIZATION_SCOPE) as verification:
                    verification.advance()
            except (StoreError, DamagedFileError) as error:  # The Command has succeeded.
                logging.getLogger(__name__).info("The checkpoint was not updated: %s", error)

    def _verify_tree(self, scope: str, command: Command) -> Verification:
        verification = self._verifications.get(scope) or Verification(
            self._verifier, self._checkpoint, self._store, scope
        )
        self._verifications[scope] = verification
        faults = verification.advance()
        # The checkpoint covers these, except after a move or a Command on unverified records.
        if command.kind == CommandKind.START_WORK or command.actor.type == "human":
            faults = verification.find_lost_commands() + faults
        if faults:
            del self._verifications[scope]
            raise IntegrityError(faults[0])
        return verification
