"""The human owner's Commands, signed with the unlocked key."""

import copy
import time
from collections.abc import Callable, Collection, Iterable
from typing import Self

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.approvals import build_execution_approval, build_final_approval
from missiondeck.missions.domain.records import Mission, QuestionRecord, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.keys.notices import list_recovery_notices
from missiondeck.missions.owner_key import (
    SigningKeyError,
    WrongPassphraseError,
    require_key_not_in_ssh_agent,
    unlock_key,
)
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.service.signer import DocumentSigner, hash_salted_text
from missiondeck.missions.workspace import Workspace
lazy from missiondeck.missions.git_terms import resolve_git_terms
lazy from missiondeck.missions.redaction import purge_redacted_text
lazy from missiondeck.missions.service.integrity.acknowledgement import acknowledge_faults
lazy from missiondeck.missions.service.integrity.faults import IntegrityFault
lazy from missiondeck.runs.control import wake_supervisor
lazy from missiondeck.runs.directory import RunDirectory

# The owner joins each Group at its creation, and no Command can change that Membership.
_OWNER_MEMBERSHIP_EPOCH = 1


class Owner:
    """A `MissionOwner` on a workspace. It holds the unlocked key, so discard it after signing."""

    def __init__(self, workspace: Workspace, key: PrivateKey) -> None:
        self.workspace = workspace
        self.signer = DocumentSigner(workspace.organization.owner, key, workspace.now)

    @property
    def source(self) -> Workspace:
        return self.workspace

    @property
    def signing_key(self) -> PrivateKey:
        return self.signer.key

    @classmethod
    def unlock(cls, workspace: Workspace, passphrase: str) -> Self:
        """Decrypt the owner's key file, and check it against the pinned public key."""
        key = unlock_pinned_key(workspace, passphrase)
        require_key_not_in_ssh_agent(
            key.public_key, workspace.get_signing_key_file(), "Run: missiondeck key rotate"
        )
        return cls(workspace, key)

    def create_mission(self, brief: MissionBrief, *, follow_up_of: str | None = None) -> str:
        """Create a root Mission and return its id. In a git project its base defaults to HEAD."""
        git_terms = brief.git or resolve_git_terms(self.workspace.worktree_root)
        if brief.checks and git_terms is None:
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"Checks run on a commit, and {self.workspace.root} is not in a git repository. "
                "Run `git init`, or omit the checks.",
            )
        brief = copy.replace(brief, git=git_terms)
        mission_id = ids.generate_mission_id()
        payload = brief.build_payload(mission_id) | {"followUpOfMissionId": follow_up_of}
        kind = CommandKind.CREATE_FOLLOW_UP if follow_up_of else CommandKind.CREATE_MISSION
        self.workspace.authority.execute_command(
            self.signer.sign_command(kind, payload, ids.get_group_id(mission_id))
        )
        if follow_up_of:
            wake_supervisor(RunDirectory.from_workspace(self.workspace), follow_up_of)
        return mission_id

    def sign_approval(
        self,
        mission: Mission,
        revision: int,
        hashes: Iterable[str],
        *,
        comments: str = "",
        conditions: Iterable[str] = (),
    ) -> JsonObject:
        """Approve `revision` and `hashes`, without the poll that `missiondeck.review` runs."""
        signed_at = self.signer.now()
        unsigned = build_final_approval(
            mission,
            self.signer.actor,
            revision,
            hashes,
            signed_at,
            comments=comments,
            conditions=conditions,
        )
        approval = self.signer.sign_document(unsigned, signed_at)
        self.execute_command(CommandKind.APPROVE_MISSION, mission.id, {"approval": approval})
        return approval

    def request_changes(
        self, mission_id: str, revision: int, feedback: str, folder: ChangeSourceRef | None = None
    ) -> None:
        with self.workspace.authority.read_state() as state:
            submission = state.get_mission(mission_id).submission
        payload = {
            "missionRevision": revision,
            "reviewRecordHash": submission and submission.record_hash,
            "feedback": feedback,
            "folder": folder and folder.model_dump(),
        }
        self.execute_command(CommandKind.REQUEST_CHANGES, mission_id, payload)

    def grant_execution(
        self,
        mission: Mission,
        work_item: WorkItem,
        *,
        seconds: int = timestamps.SECONDS_PER_HOUR,
        comments: str = "",
    ) -> JsonObject:
        """Approve execution for `seconds`, bound to the holder and contract in `work_item`."""
        signed_at = self.signer.now()
        expires_at = timestamps.add_seconds(signed_at, seconds)
        unsigned = build_execution_approval(
            mission, work_item, self.signer.actor, signed_at, expires_at, comments
        )
        approval = self.signer.sign_document(unsigned, signed_at)
        self.execute_command(CommandKind.GRANT_EXECUTION, mission.id, {"approval": approval})
        return approval

    def post_message(self, mission_id: str, text: str, work_id: str | None = None) -> str:
        """Post a directive, and return its Message id. A Message grants no authority."""
        (salted_text, content_hash), message_id = _hash_text(text), ids.generate_id("message")
        payload = {"messageId": message_id, "contentHash": content_hash, "workItemId": work_id}
        self.execute_command(CommandKind.POST_MESSAGE, mission_id, payload, salted_text)
        return message_id

    def answer_question(self, question: QuestionRecord, text: str) -> None:
        """Sign `text` as the answer to `question`, and unblock the WorkItem that it is about."""
        salted_text, content_hash = _hash_text(text, "answer")
        payload = {"questionDigest": question.id, "contentHash": content_hash}
        self.execute_command(CommandKind.ANSWER_QUESTION, question.group_id, payload, salted_text)

    def unblock_work(self, item: WorkItem, text: str) -> None:
        """Unblock `item`, unless it has changed, and post `text` on it in the same transaction."""
        salted_text, content_hash = _hash_text(text, "answer")
        message = {"messageId": ids.generate_id("message"), "contentHash": content_hash}
        with self.workspace.authority.begin_batch(item.group_id) as batch:
            for kind, payload, revision in (
                (CommandKind.UNBLOCK_WORK, {}, item.revision),
                (CommandKind.POST_MESSAGE, message, None),
            ):
                command = self.signer.sign_command(
                    kind,
                    payload | {"workItemId": item.id},
                    item.group_id,
                    membership_epoch=_OWNER_MEMBERSHIP_EPOCH,
                    expected_revision=revision,
                )
                batch.execute_command(command, salted_text)
        wake_supervisor(RunDirectory.from_workspace(self.workspace), ids.get_mission_id(item.id))

    def redact_message(self, mission_id: str, message_id: str, reason: str) -> None:
        self.execute_command(
            CommandKind.REDACT_MESSAGE, mission_id, {"messageId": message_id, "reason": reason}
        )
        purge_redacted_text(self.workspace)

    def replace_coordinator(self, mission_id: str, agent_name: str) -> None:
        self.execute_command(
            CommandKind.ASSIGN_COORDINATOR,
            mission_id,
            {"coordinatorId": ids.build_agent_id(agent_name)},
        )

    def end_membership(self, mission_id: str, agent_id: str) -> None:
        """Remove the Agent from the Mission, and reopen the unsubmitted work that it holds."""
        self.execute_command(CommandKind.END_MEMBERSHIP, mission_id, {"agentId": agent_id})

    def cancel_mission(self, mission_id: str, reason: str) -> None:
        self.execute_command(CommandKind.CANCEL_MISSION, mission_id, {"reason": reason})

    def cancel_work_item(self, work_id: str, reason: str) -> None:
        self.execute_command(
            CommandKind.CANCEL_WORK, work_id, {"workItemId": work_id, "reason": reason}
        )

    def acknowledge_faults(self, faults: Collection[IntegrityFault]) -> None:
        """Accept the integrity `faults` that the owner was shown, and repair what is repairable."""
        acknowledge_faults(self.workspace.verifier, faults)

    def execute_command(
        self, kind: CommandKind, mission_id: str, payload: JsonObject, text: str | None = None
    ) -> list[JsonObject]:
        """Sign and execute a Command in the Group of `mission_id`, and return its Events."""
        group_id = ids.get_group_id(mission_id)
        command = self.signer.sign_command(
            kind, payload, group_id, membership_epoch=_OWNER_MEMBERSHIP_EPOCH
        )
        events = self.workspace.authority.execute_command(command, text)
        wake_supervisor(RunDirectory.from_workspace(self.workspace), ids.get_mission_id(mission_id))
        return events


def _hash_text(text: str, subject: str = "Message") -> tuple[str, str]:
    if not text.strip():
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"The {subject} is empty: its text is {text!r}. Enter some text.",
        )
    return hash_salted_text(text)


def unlock_pinned_key(workspace: Workspace, passphrase: str) -> PrivateKey:
    """Decrypt the owner's key file. Raise unless it contains the current pinned key."""
    key_file, state = workspace.get_signing_key_file(), workspace.read_trust_state()
    try:
        key = unlock_key(key_file, passphrase)
    except WrongPassphraseError as error:
        # An owner whose key was replaced by someone else finds out here at the latest.
        raise WrongPassphraseError(
            " ".join([str(error), *list_recovery_notices(state)[:1]])
        ) from error
    if key.public_key != (current := state.keyring.current):
        advice = (
            "It is a retired key. Copy the new key file here, then run: missiondeck join --key FILE"
            if key.public_key in state.keyring
            else "Restore the file."
        )
        raise SigningKeyError(
            f"{key_file} is not the pinned owner key, {current.fingerprint}. {advice}"
        )
    return key


KEY_CACHE_SECONDS = 300

# Agents can send keystrokes to a terminal, so only these may be signed with a cached key.
_CACHEABLE_COMMAND_KINDS = frozenset(
    {
        CommandKind.CREATE_MISSION,
        CommandKind.CREATE_FOLLOW_UP,
        CommandKind.POST_MESSAGE,
        CommandKind.REDACT_MESSAGE,
        CommandKind.ASSIGN_COORDINATOR,
        CommandKind.REQUEST_CHANGES,
    }
)


class OwnerKeyCache:
    """Keeps the last unlocked key for `KEY_CACHE_SECONDS`. Using it does not extend that."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        # The wall clock, because a monotonic clock stops while the system is suspended.
        self._clock = clock
        self._key: PrivateKey | None = None
        self._unlocked_at = 0.0

    def unlock_owner(self, workspace: Workspace, passphrase: str) -> Owner:
        owner = Owner.unlock(workspace, passphrase)
        self._key, self._unlocked_at = owner.signer.key, self._clock()
        return owner

    def get_cached_owner(self, workspace: Workspace, kind: CommandKind) -> Owner | None:
        """Return the owner if a Command of `kind` may be signed now without the passphrase."""
        self.evict_expired_key()
        key, pin = self._key, workspace.pin
        if (
            kind in _CACHEABLE_COMMAND_KINDS
            and key
            and pin
            and key.public_key == workspace.owner_key
        ):
            return Owner(workspace, key)
        return None

    def evict_expired_key(self) -> None:
        """Drop the key if it has expired, or if the clock was set back past the unlock."""
        if not 0 <= self._clock() - self._unlocked_at < KEY_CACHE_SECONDS:
            self._key = None
