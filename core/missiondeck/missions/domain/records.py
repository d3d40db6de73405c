"""The records that reducers derive from Events. Their kinds and JSON keys are a released format.

No record has a list that grows with history. Every Message, Artifact and WorkItem is a separate
record, so a Command loads only those that it uses.
"""

from functools import cached_property
from typing import ClassVar, Literal

from pydantic import Field

from missiondeck.common.timestamps import normalize_timestamp
from missiondeck.crypto.canonical_json import JsonObject, canonicalize_json
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.domain.budget import BudgetLedger
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import (
    Criterion,
    FailurePolicy,
    ResourceGrant,
    WorkContract,
)
from missiondeck.missions.protocol.documents import AgentCard
from missiondeck.missions.protocol.references import (
    ArtifactRef,
    ChangeSourceRef,
    EvidenceSummary,
    MembershipState,
    Role,
    StoredModel,
)
from missiondeck.missions.protocol.schema import Actor, Timestamp
from missiondeck.missions.protocol.terms import CheckCommand, GitTerms

MissionState = Literal["active", "awaiting_approval", "approved", "cancelled", "failed"]
WorkState = Literal[
    "open", "offered", "queued", "active", "blocked", "submitted", "verified", "failed", "cancelled"
]
MessageState = Literal["posted", "corrected", "retracted", "redacted"]

LIVE_MISSION_STATES: tuple[MissionState, ...] = ("active", "awaiting_approval")
UNFINISHED_WORK_STATES: tuple[WorkState, ...] = (
    "open",
    "offered",
    "queued",
    "active",
    "blocked",
    "submitted",
)
# A failed WorkItem is finished, but a Mission cannot be submitted until it is redone or cancelled.
UNRESOLVED_WORK_STATES: tuple[WorkState, ...] = (*UNFINISHED_WORK_STATES, "failed")


class Record(StoredModel):
    # The `kind` column in the store. It is a stored format, independent of the class name.
    stored_kind: ClassVar[str]

    id: str
    group_id: str
    # The sequence of the Event that created the record. Records are listed in this order.
    sequence: int

    @property
    def index_label(self) -> str:
        """The secondary key by which a store indexes this record."""
        return ""


class AgentRecord(Record):
    stored_kind = "Agent"

    card: AgentCard
    session_epoch: int = 0

    @cached_property
    def public_key(self) -> PublicKey:
        return PublicKey.from_base64url(self.card.public_keys[0].public_key)


class CoordinatorLease(StoredModel):
    agent_id: str
    epoch: int
    expires_at: Timestamp


class Submission(StoredModel):
    revision: int
    hashes: tuple[str, ...]
    record_hash: str | None
    submitted_at: Timestamp = Field(validation_alias="at", serialization_alias="at")


class ChangeRequest(StoredModel):
    submission: Submission
    feedback: str
    requested_at: Timestamp = Field(validation_alias="at", serialization_alias="at")
    # Identifies the signed Command against which readers verify the other fields.
    action_id: str = ""


class Mission(Record):
    stored_kind = "Mission"

    title: str
    objective: str
    criteria: tuple[Criterion, ...]
    owner: Actor
    coordinator: CoordinatorLease
    deadline: Timestamp
    created_at: Timestamp
    state_changed_at: Timestamp = Field(validation_alias="since", serialization_alias="since")
    state: MissionState = "active"
    revision: int = 1
    ledger: BudgetLedger = BudgetLedger.model_construct()
    currency: str = "USD"
    permissions: tuple[ResourceGrant, ...] = ()
    parent_id: str | None = None
    parent_work_id: str | None = None
    failure_policy: FailurePolicy = "block_parent_work_item"
    # Inherited from the parent WorkItem, so that a child cannot bypass execution approval.
    needs_execution_approval: bool = Field(
        default=False, validation_alias="gated", serialization_alias="gated"
    )
    follow_up_of: str | None = None
    change_source: ChangeSourceRef | None = Field(
        default=None, validation_alias="folder", serialization_alias="folder"
    )
    submission: Submission | None = None
    change_request: ChangeRequest | None = None
    approval: JsonObject | None = None
    end_reason: str | None = None
    writes_need_approval: bool = False
    git: GitTerms | None = None
    checks: tuple[CheckCommand, ...] = ()
    # The shell command that prepares a supervised worktree, and the checkout of each check.
    setup: str | None = None

    @property
    def index_label(self) -> str:
        return self.state

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_MISSION_STATES

    @cached_property
    def goal_hash(self) -> str:
        """The digest of the id, objective and criteria, all of which are immutable."""
        criteria = [criterion.to_wire() for criterion in self.criteria]
        goal = {"missionId": self.id, "objective": self.objective, "definitionOfDone": criteria}
        return compute_digest(canonicalize_json(goal))


class Membership(Record):
    stored_kind = "Member"

    actor: Actor
    roles: tuple[Role, ...]
    state: MembershipState
    epoch: int
    # The member may read the Events that follow this sequence.
    visible_after: int

    @property
    def index_label(self) -> str:
        return self.id


class ExecutionLease(StoredModel):
    id: str
    expires_at: Timestamp


class WorkItem(Record):
    stored_kind = "WorkItem"

    contract: WorkContract
    state_changed_at: Timestamp = Field(validation_alias="since", serialization_alias="since")
    state: WorkState = "open"
    revision: int = 1
    depends_on: tuple[str, ...] = ()
    needs_approval: bool = False
    change_source: ChangeSourceRef | None = Field(
        default=None, validation_alias="folder", serialization_alias="folder"
    )
    supersedes: str | None = None
    ledger: BudgetLedger = BudgetLedger.model_construct()
    candidates: tuple[str, ...] = ()
    offer_expires_at: Timestamp | None = None
    holder: str | None = None
    ownership_epoch: int = 0
    ownership_expires_at: Timestamp | None = None
    lease: ExecutionLease | None = None
    failures: int = 0
    checkpoint: str | None = None
    reason: str | None = None
    child_id: str | None = None
    execution_approval: JsonObject | None = None
    artifacts: tuple[ArtifactRef, ...] = ()
    evidence: tuple[EvidenceSummary, ...] = ()
    # The holder at each ownership epoch. The Events of release 0.1 did not record them.
    holder_ids: tuple[str, ...] = ()
    # The Agents that worked in any child Mission of this WorkItem that has ended.
    child_worker_ids: tuple[str, ...] = ()
    # The last rejected result, from which the next attempt carries files over.
    previous_artifacts: tuple[ArtifactRef, ...] | None = None
    removed_artifacts: tuple[ArtifactRef, ...] = ()
    # The run reports of all attempts. A review accepts only these, and requires each.
    report_hashes: tuple[str, ...] = ()
    # The owner's extension, which replaces the contract's deadline.
    extended_deadline: Timestamp | None = None

    @property
    def index_label(self) -> str:
        return self.state

    @property
    def name(self) -> str:
        return ids.shorten_id(self.id)

    @property
    def deadline(self) -> str:
        return self.extended_deadline or normalize_timestamp(self.contract.deadline)

    def has_live_holder(self, now: str) -> bool:
        expires_at = self.lease.expires_at if self.lease else self.ownership_expires_at
        return self.holder is not None and expires_at is not None and expires_at > now


class Proposal(Record):
    stored_kind = "Proposal"

    proposer_id: str = Field(validation_alias="by", serialization_alias="by")
    contract: WorkContract
    change_source: ChangeSourceRef | None = Field(
        default=None, validation_alias="folder", serialization_alias="folder"
    )
    supersedes: str | None = None
    work_id: str | None = None

    @property
    def index_label(self) -> str:
        return "taken" if self.work_id else "open"


class ArtifactRecord(Record):
    stored_kind = "Published"

    ref: ArtifactRef
    ownership_epoch: int


class Message(Record):
    """Authorizes nothing. The text is stored separately, so that a redaction can erase it."""

    stored_kind = "Message"

    conversation_id: str
    author: Actor
    posted_at: Timestamp = Field(validation_alias="at", serialization_alias="at")
    # The digest of each version of the text; the last is current.
    versions: tuple[str, ...] = Field(min_length=1)
    mentions: tuple[str, ...] = ()
    state: MessageState = "posted"
    reason: str | None = None

    @property
    def index_label(self) -> str:
        return self.conversation_id


class QuestionRecord(Record):
    """A question to the human owner. Its `id` is the digest that the answer signs.

    The texts are stored separately, so that a redaction can erase them.
    """

    stored_kind = "Question"

    # An Agent's name, or the producer of a receipt. Empty for a status without an envelope.
    asker: str
    content_hash: str
    # The fingerprint of the agent status, or the id of the Command or Message, that raised it.
    origin: str
    receipt_id: str | None = None
    # The Message that mentions the owner. The question shares its text.
    message_id: str | None = None
    # The WorkItem that the answer unblocks.
    work_id: str | None = None
    asked_at: Timestamp
    answer_hash: str | None = None
    redacted_by: str | None = None
    erased_hashes: tuple[str, ...] = ()

    @property
    def index_label(self) -> str:
        return "open" if self.is_open else "answered"

    @property
    def is_open(self) -> bool:
        return self.answer_hash is None

    @property
    def is_from_ask(self) -> bool:
        """Whether an Agent asked it explicitly, rather than by a mention or a receipt."""
        return self.origin.startswith(ids.PREFIX) and self.message_id is None

    @property
    def stored_hashes(self) -> tuple[str, ...]:
        """The hashes of the texts that have not been erased."""
        hashes = filter(None, (self.content_hash, self.answer_hash))
        return tuple(key for key in hashes if key not in self.erased_hashes)

    @property
    def short_id(self) -> str:
        return shorten_question_id(self.id)


def shorten_question_id(digest: str) -> str:
    return digest.partition(":")[2][:8]


class GroupArchive(Record):
    """All that a scan needs of an archived Mission. Its `id` is the Mission's."""

    stored_kind = "Archive"

    # The Event that archived the Group. A later one, such as a redaction, ends the archival.
    last_sequence: int
    title: str
    revision: int
    goal_hash: str
    ended_at: Timestamp
    change_sources: tuple[ChangeSourceRef, ...] = ()
    question_origins: tuple[str, ...] = ()


RECORD_TYPES: tuple[type[Record], ...] = (
    GroupArchive,
    AgentRecord,
    Mission,
    Membership,
    WorkItem,
    Proposal,
    ArtifactRecord,
    Message,
    QuestionRecord,
)
