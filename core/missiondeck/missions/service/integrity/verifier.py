"""The verifier that `review`, `approve`, `check`, `audit` and the authority share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import logging
lazy from concurrent.futures import Executor

from missiondeck.common.versioned_file import DamagedFileError
from missiondeck.missions.domain.actors import VerificationKeys
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.integrity.checkpoint import (
    CheckpointQueries,
    OwnerCommand,
    OwnerLog,
    get_checkpoint_path,
    get_owner_log_path,
    open_checkpoint,
)
from missiondeck.missions.service.integrity.checks import (
    find_edited_settings,
    find_edited_texts,
    find_lost_commands,
    read_title,
)
from missiondeck.missions.service.integrity.faults import (
    HISTORY_RULES,
    ORGANIZATION_SCOPE,
    IntegrityError,
    IntegrityFault,
)
from missiondeck.missions.service.integrity.rows import (
    iter_record_rows,
    list_record_rows,
    list_tree_scopes,
    read_last_sequences,
)
from missiondeck.missions.service.integrity.scope import VerifiedScope, build_rollback_fault
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.storage.interface import Store
from missiondeck.missions.storage.queries import Queries
lazy from missiondeck.missions.service.integrity.replay import CommandReplay
lazy from missiondeck.missions.service.integrity.signature_queue import SignatureQueue


class Verifier:
    """Verifies the workspace at `root`. Thread-safe.

    Unless `is_pinned`, the keys come from the store, so no result is written to the checkpoint.
    """

    def __init__(
        self,
        root: Path,
        store: Store,
        organization: Organization,
        read_keys: Callable[[Queries], VerificationKeys],
        *,
        is_pinned: bool,
    ) -> None:
        self.store = store
        self.organization = organization
        self.checkpoint = open_checkpoint(get_checkpoint_path(root) if is_pinned else None)
        self.owner_log = OwnerLog(get_owner_log_path(organization.id) if is_pinned else None, root)
        self.read_keys = read_keys

    def close(self) -> None:
        self.checkpoint.close()
        self.owner_log.close()

    def list_database_paths(self) -> list[Path]:
        """Return the files of the checkpoint and the owner log. There are none without a pin."""
        return list(filter(None, (self.checkpoint.path, self.owner_log.path)))

    def list_scopes(self) -> list[str]:
        """Return the Organization's scope, and every tree that exists or was seen here."""
        scopes = {ORGANIZATION_SCOPE} | self.owner_log.list_scopes()
        with self.checkpoint.begin_read() as checkpoint, self.store.begin_read() as store:
            return sorted(scopes | checkpoint.list_scopes() | list_tree_scopes(store))

    def verify_workspace(self) -> list[IntegrityFault]:
        return [fault for scope in self.list_scopes() for fault in self.verify_scope(scope)]

    def verify_mission(self, mission_id: str) -> list[IntegrityFault]:
        """Return the faults that make `mission_id` no-go: its tree's, then the Organization's."""
        organization_faults = self.verify_scope(ORGANIZATION_SCOPE)
        return self.verify_scope(ids.get_root_tag(mission_id)) + organization_faults

    def verify_scope(self, scope: str) -> list[IntegrityFault]:
        """Return the faults of `scope`. Only the Events after the checkpoint are parsed."""
        try:
            with self.begin_verification(scope) as verification:
                return verification.find_faults()
        except StoreUnavailableError:
            raise
        except StoreError as error:  # One undecodable row must not hide the other scopes.
            cause = f"A row cannot be read ({error})"
            return [IntegrityFault("event", _get_root_group_id(scope), None, cause)]

    @contextmanager
    def begin_verification(self, scope: str) -> Iterator[Verification]:
        """Open snapshots of the checkpoint and the store, and save what was verified in them."""
        # The store's snapshot is the last, so that a concurrent commit cannot look like a rollback.
        owner_commands = self.owner_log.list_commands(scope)
        with self.checkpoint.begin_read() as checkpoint:
            checkpoint.read_heads(scope)
            with self.store.begin_read() as store:
                verification = Verification(self, checkpoint, store, scope, owner_commands)
                yield verification
        self.save_progress(verification.list_valid_scopes())

    def save_progress(
        self, scopes: Iterable[VerifiedScope], owner_commands: Iterable[OwnerCommand] = ()
    ) -> None:
        """Record `scopes` and `owner_commands`, which the store has committed. Best effort."""
        scopes = [verified for verified in scopes if verified.heads != verified.base_heads]
        commands = [*owner_commands, *(item for v in scopes for item in v.new_owner_commands)]
        try:
            if commands:
                self.owner_log.add_commands(commands)
            if scopes:
                with self.checkpoint.begin_write() as checkpoint:
                    for verified in scopes:
                        checkpoint.apply_update(verified)
        except DamagedFileError as error:
            logging.getLogger(__name__).info("The checkpoint was not updated: %s", error)


class Verification:
    """The verification of `scope` in one transaction of the store.

    Without `checkpoint`, every Event is replayed. Without `owner_commands`, they are read on use.
    """

    def __init__(
        self,
        verifier: Verifier,
        checkpoint: CheckpointQueries | None,
        store: Queries,
        scope: str,
        owner_commands: list[OwnerCommand] | None = None,
    ) -> None:
        self.store = store
        self.organization = VerifiedScope(ORGANIZATION_SCOPE, checkpoint)
        self.verified = VerifiedScope(scope, checkpoint) if scope else self.organization
        self._verifier = verifier
        self._checkpoint = checkpoint
        self._owner_commands = owner_commands
        self._invalid_scopes: set[str] = set()
        self._signature_queue: SignatureQueue | None = None

    def list_valid_scopes(self) -> list[VerifiedScope]:
        """Return the scopes whose progress may be saved."""
        scopes = {verified.scope: verified for verified in (self.organization, self.verified)}
        return [verified for key, verified in scopes.items() if key not in self._invalid_scopes]

    def restart(self) -> Verification:
        """Return a verification of the same snapshot that ignores the checkpoint."""
        scope = self.verified.scope
        return Verification(self._verifier, None, self.store, scope, self._owner_commands)

    def advance(self) -> list[IntegrityFault]:
        """Verify the new Events of the Organization and the tree. Return the faults in them."""
        faults = self._advance_scope(self.organization)
        return self._advance_scope(self.verified) + faults if self.verified.scope else faults

    def find_lost_commands(self) -> list[IntegrityFault]:
        faults = find_lost_commands(self.store, self._list_owner_commands(self.verified.scope))
        return self._apply_acknowledgements(faults)

    def find_faults(self, *, check_all_texts: bool = False) -> list[IntegrityFault]:
        """Run every check on this scope. By default, only the owner's texts are read."""
        scope = self.verified.scope
        faults = self._run_checks(check_all_texts)
        if not faults or not scope:
            return self._apply_acknowledgements(faults)
        title = read_title(_get_root_group_id(scope), self.verified.state, self.store)
        return self._apply_acknowledgements(fault._replace(title=title) for fault in faults)

    def find_all_faults(
        self, blob_hashes: set[str], executor: Executor | None = None
    ) -> list[IntegrityFault]:
        """Verify from the first Event, and compare with the checkpoint. Extend `blob_hashes`.

        `executor` verifies the signatures of a tree in parallel with its replay.
        """
        replay = self.restart()
        if self.verified.scope:  # The Organization is audited once, as its own scope.
            self._advance_scope(self.organization)
            replay.organization = self.organization
            replay._signature_queue = SignatureQueue(executor) if executor else None
        faults = replay.find_faults(check_all_texts=True)
        if replay._signature_queue and not replay._signature_queue.confirm_claims():
            return self.find_all_faults(blob_hashes)  # A serial replay locates the fault.
        blob_hashes |= replay.verified.blob_hashes
        if not self.verified.base_heads:
            self.verified = replay.verified  # It becomes the first checkpoint.
            self._invalid_scopes |= replay._invalid_scopes
            return faults
        return list({fault.key: fault for fault in faults + self.find_faults()}.values())

    def _run_checks(self, check_all_texts: bool) -> list[IntegrityFault]:
        verified, store, scope = self.verified, self.store, self.verified.scope
        if scope and not read_last_sequences(store, scope) and not list_record_rows(store, scope):
            is_known = verified.heads or self._list_owner_commands(scope)
            cause = f"Mission {scope} was deleted from the store"
            fault = IntegrityFault("deleted", _get_root_group_id(scope), None, cause)
            return [fault] if is_known else []
        faults = self.find_lost_commands()
        if history_faults := verified.find_rewritten_groups(store):
            self._invalid_scopes.add(scope)
        else:
            history_faults = [fault for fault in self.advance() if fault.scope == scope]
        if history_faults:
            return faults + history_faults
        faults += verified.find_edited_records(store)
        if scope:
            rows = iter_record_rows(store, scope)
            faults += find_edited_texts(store, verified.state, rows, is_complete=check_all_texts)
        else:
            keys = self._verifier.read_keys(store)
            faults += find_edited_settings(self._verifier.organization, keys, verified.state)
        return faults

    def _advance_scope(self, verified: VerifiedScope) -> list[IntegrityFault]:
        try:
            faults = self._replay_new_events(verified)
        except IntegrityError as error:
            faults = [error.fault]
        if faults := self._apply_acknowledgements(faults):
            self._invalid_scopes.add(verified.scope)
        return faults

    def _replay_new_events(self, verified: VerifiedScope) -> list[IntegrityFault]:
        last_sequences = {}
        for group_id, last_sequence in read_last_sequences(self.store, verified.scope).items():
            if not isinstance(last_sequence, int):
                return [IntegrityFault("sequence", group_id, None, "A sequence is not an integer")]
            last_sequences[group_id] = last_sequence
        for group_id, head in verified.heads.items():
            if last_sequences.get(group_id, 0) < head.sequence:
                return [build_rollback_fault(group_id)]
        if all(verified.get_head(key).sequence >= last for key, last in last_sequences.items()):
            return []
        owner_commands = [*self._list_owner_commands(verified.scope), *verified.new_owner_commands]
        replay = CommandReplay(
            self.store,
            self._verifier.read_keys(self.store),
            verified,
            self.organization,
            owner_commands,
            self._signature_queue if verified.scope else None,
        )
        if not verified.scope:
            return replay.replay_organization(last_sequences[ids.NO_GROUP])
        replay.replay_tree(last_sequences)
        return []

    def _list_owner_commands(self, scope: str) -> list[OwnerCommand]:
        if scope == self.verified.scope and self._owner_commands is not None:
            return self._owner_commands
        return self._verifier.owner_log.list_commands(scope)

    def _apply_acknowledgements(self, faults: Iterable[IntegrityFault]) -> list[IntegrityFault]:
        """Drop the acknowledged `faults`, but only mark those in the history of a tree."""
        if not (faults := list(faults)):
            return []
        keys = self._verifier.owner_log.list_acknowledged_keys()
        return [
            fault._replace(is_acknowledged=fault.key in keys)
            for fault in faults
            if fault.key not in keys or (fault.scope and fault.rule in HISTORY_RULES)
        ]


def _get_root_group_id(scope: str) -> str:
    return f"{ids.PREFIX}group:{scope}" if scope else ids.NO_GROUP
