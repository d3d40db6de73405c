"""The Group Authority: validates a signed Command, then appends its Events or rejects it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from typing import cast

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import CanonicalJsonError, JsonObject, get_signing_bytes
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.signer import has_valid_signature, sign_document
from missiondeck.missions.domain.actors import VerificationKeys, get_actor_key
from missiondeck.missions.domain.approvals import find_approval_signer, revert_approved_state
from missiondeck.missions.domain.records import Mission, Record
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import (
    CommandRejectedError,
    CommitUnconfirmedError,
    StoreUnavailableError,
)
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.envelopes import (
    MAX_CLOCK_SKEW_SECONDS,
    MAX_COMMAND_BYTES,
    Command,
    find_clock_skew,
    validate_command_size,
)
from missiondeck.missions.protocol.token_filter import reject_embedded_token
from missiondeck.missions.service.admission import AdmissionControl
from missiondeck.missions.service.integrity.faults import IntegrityError
from missiondeck.missions.service.integrity.guard import CommandGuard
from missiondeck.missions.service.integrity.readers import ComparingReader
from missiondeck.missions.service.integrity.verifier import Verifier
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.storage.blobs import find_blob_defect
from missiondeck.missions.storage.interface import Store
from missiondeck.missions.storage.queries import AcceptedCommand, Queries
from missiondeck.missions.storage.retry import retry_while_unavailable
lazy from missiondeck.missions.domain.context import CommandContext
lazy from missiondeck.missions.protocol.events import DomainEvent


class Authority:
    def __init__(
        self,
        store: Store,
        organization: Organization,
        read_owner_keys: Callable[[Queries | None], Keyring],
        verifier: Verifier,
        now: Callable[[], str] = timestamps.get_current_timestamp,
    ) -> None:
        self.store = store
        self.organization = organization
        self._read_owner_keys = read_owner_keys
        self.verifier = verifier
        self.now = now
        self.admission = AdmissionControl()
        self._owner = organization.owner.to_wire()

    @property
    def keys(self) -> VerificationKeys:
        """The keys as of the last transaction."""
        return self.read_keys(None)

    def read_keys(self, queries: Queries | None) -> VerificationKeys:
        """Return the keys as of the transaction `queries`: another process may rotate them."""
        authority_key = self.organization.authority_key.public_key
        return VerificationKeys(self._read_owner_keys(queries), authority_key)

    def execute_command(self, command: JsonObject, text: str | None = None) -> list[JsonObject]:
        """Execute `command` in one durable transaction, and return its Events.

        A repeated Command returns its original Events. `text` is a Message's salted text. While the
        store is offline an Agent's Command is retried; the owner's fails, so it is never delayed.
        """

        def execute_once() -> list[JsonObject]:
            with self.begin_batch(str(command.get("groupId", ids.NO_GROUP))) as batch:
                return batch.execute_command(command, text)

        is_from_owner = command.get("actor") == self._owner
        return execute_once() if is_from_owner else retry_while_unavailable(execute_once)

    @contextmanager
    def begin_batch(self, group_id: str) -> Iterator[CommandBatch]:
        """Open one write transaction, for several Commands, on the Mission tree of `group_id`."""
        root_tag, batch = ids.get_root_tag(group_id) or None, None
        try:
            with self.store.begin_write(root_tag) as queries, ExitStack() as resources:
                guard = CommandGuard(self.verifier, queries, resources)
                yield (batch := CommandBatch(self, queries, guard))
        except CommitUnconfirmedError as commit_error:
            if batch is None or batch.last_action is None:
                raise
            self._confirm_commit(root_tag, batch.last_action, commit_error)
        except CommandRejectedError:
            if batch and batch.last_action is None:  # Only committed Events were verified.
                batch.guard.save_progress()
            raise
        if batch:
            batch.guard.save_progress()

    @contextmanager
    def read_state(self) -> Iterator[DomainState]:
        """Open a read transaction on the state that a handler would see."""
        with self.store.begin_read() as queries:
            yield DomainState(_VerifiedRecordReader(queries, self.read_keys(queries).owner))

    @contextmanager
    def read_verified_state(self, any_id: str) -> Iterator[DomainState]:
        """Like `read_state`, but raise `IntegrityError` on an edit to the tree of `any_id`."""
        with self.verifier.begin_verification(ids.get_root_tag(any_id)) as verification:
            if faults := verification.find_lost_commands() + verification.advance():
                raise IntegrityError(faults[0])
            yield DomainState(ComparingReader(verification.store, verification))

    def _confirm_commit(
        self, root_tag: str | None, action: tuple[str, str], commit_error: CommitUnconfirmedError
    ) -> None:
        """Look up `action` to determine whether a commit whose reply was lost succeeded."""

        def find_command() -> AcceptedCommand | None:
            # The write lock waits for that commit to end.
            with self.store.begin_write(root_tag) as queries:
                return queries.get_command(*action)

        try:
            accepted = retry_while_unavailable(find_command)
        except StoreUnavailableError as error:
            raise commit_error from error
        if not accepted:
            raise StoreUnavailableError(
                "The store went offline, and nothing was changed. Try again."
            ) from commit_error


class CommandBatch:
    def __init__(self, authority: Authority, queries: Queries, guard: CommandGuard) -> None:
        self._authority = authority
        self._records = _VerifiedRecordReader(queries, authority.read_keys(queries).owner)
        self.queries = queries
        self.guard = guard
        # The actor and action id of the last Command that this batch added.
        self.last_action: tuple[str, str] | None = None

    @property
    def state(self) -> DomainState:
        return DomainState(self._records)

    def execute_command(self, document: JsonObject, text: str | None = None) -> list[JsonObject]:
        state, keys = self.state, self._authority.keys
        command, command_hash = self._authenticate(document, state)
        if accepted := self.queries.get_command(command.actor.id, command.action_id):
            return self._get_original_events(accepted, command_hash)
        now = self._authority.now()
        if skew := find_clock_skew(command, now):
            raise CommandRejectedError(
                "AUTH_INVALID_SIGNATURE",
                f"Command issuedAt {command.issued_at} is stale: {skew:.0f} s from the authority's "
                f"clock; the limit is {MAX_CLOCK_SKEW_SECONDS} s. Check your clock.",
            )
        context = self.guard.handle_command(state, command, now, keys)
        self._authority.admission.admit_command(self.queries, context)
        self._apply_blob_operations(context)
        self._apply_text_operations(context, text)
        events = [
            self._sign_event(domain_event, command, command_hash) for domain_event in context.events
        ]
        positions = [
            (domain_event.group_id, domain_event.sequence) for domain_event in context.events
        ]
        rows = list(map(self.queries.append_event, positions, events, strict=True))
        for record in context.state.changed_records:
            self.queries.put_record(record)
        self.queries.insert_command(AcceptedCommand(command_hash, document, positions))
        self.guard.record_command(context, command_hash, rows)
        self.last_action = (command.actor.id, command.action_id)
        return events

    def _authenticate(self, document: JsonObject, state: DomainState) -> tuple[Command, str]:
        validate_command_size(document)
        try:
            content = get_signing_bytes(document)
        except CanonicalJsonError as error:
            raise CommandRejectedError("PROTOCOL_VIOLATION", str(error)) from error
        if document.get("protocolVersion", "0.1") != "0.1":
            raise CommandRejectedError(
                "UNSUPPORTED_VERSION",
                f"protocolVersion {document['protocolVersion']!r:.40} is not supported. Use 0.1.",
            )
        command = Command.parse_document(document)
        actor = command.actor
        expected_ids = {"human": self._authority.organization.owner.id, "service": ids.AUTHORITY_ID}
        key = get_actor_key(state, actor, self._authority.keys)
        if expected_ids.get(actor.type, actor.id) != actor.id or not has_valid_signature(
            document, key, command.issued_at, content
        ):
            raise CommandRejectedError(
                "AUTH_INVALID_SIGNATURE",
                f"The Command is not signed by the key of {ids.shorten_id(actor.id)}.",
            )
        reject_embedded_token(content, f"The {command.kind} Command")
        return command, compute_digest(content)

    def _get_original_events(
        self, accepted: AcceptedCommand, command_hash: str
    ) -> list[JsonObject]:
        if accepted.hash != command_hash:
            raise CommandRejectedError(
                "ACTION_ID_COLLISION",
                f"A different Command has actionId {accepted.command['actionId']}. Use a new one.",
            )
        return [
            event
            for group_id, sequence in accepted.event_positions
            for event in self.queries.list_events(group_id, sequence - 1, 1)
        ]

    def _apply_blob_operations(self, context: CommandContext) -> None:
        blobs = self._authority.store.blobs
        for content_hash, size in context.expected_blob_sizes.items():
            if blobs.get_size(content_hash) != size:
                raise CommandRejectedError(
                    "REVISION_CONFLICT",
                    f"No blob {content_hash} of {size:,} bytes is stored. Store it first.",
                )
        for content_hash in context.blobs_to_verify:
            if defect := find_blob_defect(blobs, content_hash):
                raise CommandRejectedError(
                    "REVISION_CONFLICT", f"Artifact {content_hash} {defect}. Run: missiondeck audit"
                )
        for content in context.blobs_to_store:
            blobs.put_blob(BytesIO(content))

    def _apply_text_operations(self, context: CommandContext, text: str | None) -> None:
        if context.text_hash_to_store:
            content = (text or "").encode(errors="replace")
            if compute_digest(content) != context.text_hash_to_store or self.queries.get_text(
                context.text_hash_to_store
            ):
                raise CommandRejectedError(
                    "PROTOCOL_VIOLATION",
                    f"The text does not match contentHash {context.text_hash_to_store}, "
                    "or that hash is in use. Send the text with a new salt.",
                )
            if len(content) > MAX_COMMAND_BYTES:
                raise CommandRejectedError(
                    "PROTOCOL_VIOLATION",
                    f"The Message has {len(content):,} bytes; the limit is 1 MB. Publish a file.",
                )
            reject_embedded_token(content, "The Message")
            self.queries.put_text(context.text_hash_to_store, content.decode())
        self.queries.delete_texts(context.text_hashes_to_erase)

    def _sign_event(
        self, domain_event: DomainEvent, command: Command, command_hash: str
    ) -> JsonObject:
        event: JsonObject = {
            "protocolVersion": "0.1",
            "eventId": ids.generate_id("event"),
            "kind": domain_event.kind.value,
            "actor": {"type": domain_event.actor.type, "id": domain_event.actor.id},
            "cause": {"type": "command", "id": command.action_id},
            "correlationId": command.correlation_id,
            "occurredAt": domain_event.occurred_at,
            "payload": domain_event.payload.to_wire(),
            "acceptedBy": {"type": "service", "id": ids.AUTHORITY_ID},
            "commandHash": command_hash,
        }
        if domain_event.group_id:
            sequence = domain_event.sequence
            event |= {
                "groupId": domain_event.group_id,
                "sequence": sequence,
                "aggregateRevision": sequence,
            }
        return sign_document(
            event, self._authority.organization.authority_key, domain_event.occurred_at
        )


class _VerifiedRecordReader:
    """Reads records, reverting an approved root Mission that lacks the owner's signature."""

    def __init__(self, queries: Queries, owner_keys: Keyring) -> None:
        self._tables = queries
        self._owner_keys = owner_keys

    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None:
        record = self._tables.get_record(record_type, group_id, record_id)
        return record and self._verify_record(record)

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        return [
            self._verify_record(record)
            for record in self._tables.list_records(record_type, group_id, labels)
        ]

    def get_last_sequence(self, group_id: str) -> int:
        return self._tables.get_last_sequence(group_id)

    def _verify_record[R: Record](self, record: R) -> R:
        if (
            not isinstance(record, Mission)
            or record.state != "approved"
            or ids.get_parent_id(record.id)
        ):
            return record
        if find_approval_signer(record, self._owner_keys):
            return record
        return cast(R, revert_approved_state(record))
