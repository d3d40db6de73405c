"""The in-memory records of receipts. Payloads are not kept; they are read again on demand."""

import os
from dataclasses import dataclass
from hashlib import sha256
from operator import attrgetter
from typing import Literal, NamedTuple

Trust = Literal["trusted", "untrusted", "invalid"]
EdgeStatus = Literal[
    "missing",
    "ambiguous",
    "invalid_parent",
    "schema_mismatch",
    "producer_mismatch",
    "goal_mismatch",
    "digest_mismatch",
    "resolved",
]

TRUST_LEVELS: tuple[Trust, ...] = ("trusted", "untrusted", "invalid")
ENVELOPE_SCHEMA = "pi.receipt_envelope.v1"
STATUS_SCHEMA = "pi.agent_status.v1"
HASH_PREFIX = "sha256:"
DIGEST_SIZE = 32
SUSPECT_REASON = "its bytes differ from the digest that a child cites, so it may have been edited"
OBSERVATION_CAVEAT = "Observations have no envelope, so nothing verifies their verdicts."
FAILING_VERDICTS = ("FAIL", "BLOCKED", "NEEDS_ATTENTION")
EMISSION_ORDER = attrgetter("primary_copy")  # Sort key for receipts, oldest first.

# A receipt's `parent_refs` entry: id, expected schema, expected producer, raw digest.
ParentRefTuple = tuple[str, str, str, bytes | None]


class StatusQuestion(NamedTuple):
    """The request in a `needs_human` status."""

    action: str
    reason: str | None
    status_digest: str  # Of the whole status, regardless of its layout.


class StatusSummary(NamedTuple):
    """The fields of an agent status that the inbox and the findings use."""

    state: str
    summary: str
    triage_code: str | None
    proof_paths: tuple[str, ...]
    error: str | None = None  # How the status violates its schema.
    question: StatusQuestion | None = None
    # The refs in a `needs_*` request. They are not edges, so they do not affect trust.
    parent_refs: tuple[ParentRefTuple, ...] = ()

    @property
    def is_unfinished(self) -> bool:
        """Whether the agent has work left, or waits for a search or another model."""
        return self.state == "continuing" or (
            self.state.startswith("needs_") and self.state != "needs_human"
        )

    @property
    def needs_supervisor(self) -> bool:
        return self.state in ("failed", "needs_human")


class ReceiptCopy(NamedTuple):
    """One stored occurrence of a receipt or bare status. Sorts by time, then by location."""

    emitted_at: float  # Unix seconds, or 0 if the timestamp is missing or invalid.
    source: str
    line: int
    offset: int
    size: int
    digests: bytes  # SHA-256 of the bytes; for a JSONL line, then also with its terminator.
    id: str | None = None
    producer: str = ""
    payload_schema: str = ""
    goal_hash: str | None = None
    parent_refs: tuple[ParentRefTuple, ...] = ()
    triage_code: str | None = None
    status: StatusSummary | None = None
    error: str | None = None  # Why the envelope is malformed.
    failing_verdict: str | None = None  # The payload's `verdict`, if in `FAILING_VERDICTS`.

    @property
    def question_origin(self) -> str | None:
        """The fingerprint of a `needs_human` status. Stored questions have it: do not change it.

        It is independent of the file and the layout, so that moving a receipt does not ask again.
        """
        if not (self.status and self.status.question):
            return None
        fields = [self.id, self.producer, int(self.emitted_at), self.status.question.status_digest]
        return HASH_PREFIX + sha256(ascii(fields).encode()).hexdigest()

    @property
    def location(self) -> str:
        return f"{self.source}:{self.line}"

    @property
    def key(self) -> str:
        """The id, or a unique key derived from the location if the document has no id."""
        return self.id or f"\0{self.location}"

    @property
    def digest(self) -> str:
        return HASH_PREFIX + self.digests[:DIGEST_SIZE].hex()

    @property
    def status_refs(self) -> tuple[ParentRefTuple, ...]:
        return self.status.parent_refs if self.status else ()

    @property
    def triage_codes(self) -> set[str]:
        """The triage codes of the envelope and of a failed status inside it."""
        return {
            code for code in (self.triage_code, self.status and self.status.triage_code) if code
        }


class VerdictObservation(NamedTuple):
    """A document outside any envelope that has a `schema` and a terminal `verdict`."""

    schema: str
    source: str
    line: int
    verdict: str

    @property
    def location(self) -> str:
        return f"{self.source}:{self.line}"

    def to_json(self) -> dict[str, object]:
        return {
            "schema": self.schema,
            "verdict": self.verdict,
            "file": self.source,
            "line": self.line,
        }


class RootCause(NamedTuple):
    """The reason that a receipt and its descendants are not trusted.

    `kind` is `invalid`, `ambiguous`, `cycle` or the status of an edge to the parent `key`. An
    edited generated receipt has the same cause as the edges that the edit breaks.
    """

    kind: str
    key: str


@dataclass(slots=True, eq=False)
class Receipt:
    """All copies of one receipt id, and their trust state. Only `TrustResolver` mutates it."""

    key: str
    primary_copy: ReceiptCopy  # The copy that is displayed and resolved.
    copies: tuple[ReceiptCopy, ...]
    error: str | None = None  # The envelope error or triage code error.
    is_ambiguous: bool = False
    is_edited: bool = False  # A generated receipt whose file differs from the Mission's Events.
    parent_refs: tuple[ParentRefTuple, ...] = ()
    digests: frozenset[bytes] = frozenset()  # Of all copies; empty if there is only one.
    edge_statuses: tuple[EdgeStatus, ...] = ()  # Parallel to `parent_refs`.
    trust: Trust = "untrusted"
    own_causes: tuple[RootCause, ...] = ()  # Causes that are not inherited.
    root_cause: RootCause | None = None  # The first own cause, otherwise the inherited one.
    origin_key: str | None = None  # The receipt that has `root_cause` as an own cause.

    @property
    def id(self) -> str | None:
        return self.primary_copy.id

    @property
    def name(self) -> str:
        return self.primary_copy.id or os.path.basename(self.primary_copy.location)
