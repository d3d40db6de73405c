"""The `pi.agent_status.v1` schema: an agent's report on its turn. Violations are warnings."""

from typing import Annotated, Literal, NotRequired, Self

from pydantic import BaseModel, Field, StringConstraints, ValidationError, model_validator

from missiondeck.common.validation import format_validation_error
from missiondeck.receipts.envelope import (
    ERROR_TYPE_MESSAGES,
    STRICT_CONFIG,
    NonEmptyString,
    ParentRef,
    Sha256String,
)

AgentState = Literal[
    "done",
    "continuing",
    "failed",
    "needs_human",
    "needs_brave_search",
    "needs_agent",
    "needs_webgpt",
    "needs_roundtable",
    "needs_competition",
]

# State → its required keys. Other states must not set them, except `verified` and `proof`.
_REQUIRED_KEYS: dict[AgentState, tuple[str, ...]] = {
    "done": ("verified", "proof"),
    "continuing": ("not_done",),
    "failed": ("failure",),
    "needs_human": ("needs_human",),
    "needs_brave_search": ("needs_brave_search",),
    "needs_agent": ("needs_agent",),
    "needs_webgpt": ("needs_webgpt",),
    "needs_roundtable": ("needs_roundtable",),
    "needs_competition": ("needs_competition",),
}
_HANDLER_PREFIXES = {"openai": "claude-", "claude": "gpt-"}


class _StatusModel(BaseModel, defer_build=True):
    model_config = STRICT_CONFIG


class StatusParentRef(ParentRef):
    receipt_path: NotRequired[str | None]


def _require_producers(refs: list[StatusParentRef], *producers: str) -> None:
    for producer in producers:
        if all(ref["expected_producer"] != producer for ref in refs):
            raise ValueError(f"parent_refs needs a ref that expects the producer {producer}")


class VerifiedCommand(_StatusModel):
    command: NonEmptyString
    result: NonEmptyString


class RemainingItem(_StatusModel):
    item: NonEmptyString
    next_command: NonEmptyString


class StatusNode(_StatusModel):
    id: NonEmptyString
    status: NonEmptyString
    artifact: str | None = None
    receipt: str | None = None


class BlockedItem(_StatusModel):
    item: NonEmptyString
    reason: NonEmptyString
    next_command: str | None = None


class FailureTriage(_StatusModel):
    code: NonEmptyString
    cause: NonEmptyString
    next_command: str | None = None


class FailureReport(_StatusModel):
    triage: FailureTriage
    escalation_rung: int = Field(default=0, ge=0, le=2)


class HumanRequest(_StatusModel):
    action: NonEmptyString
    reason: NonEmptyString


class SearchRequest(_StatusModel):
    queries: list[str] = Field(min_length=1)


class AgentRequest(_StatusModel):
    project_agent_family: Literal["openai", "claude"]
    handler: NonEmptyString
    question: NonEmptyString
    parent_refs: list[StatusParentRef]

    @model_validator(mode="after")
    def _validate_handler_and_refs(self) -> Self:
        prefix = _HANDLER_PREFIXES[self.project_agent_family]
        if not self.handler.startswith(prefix):
            raise ValueError(f"handler must start with {prefix}")
        _require_producers(self.parent_refs, "brave-search")
        return self


class WebGptRequest(_StatusModel):
    question: NonEmptyString
    parent_refs: list[StatusParentRef]

    @model_validator(mode="after")
    def _validate_parent_refs(self) -> Self:
        _require_producers(self.parent_refs, "brave-search", "ask")
        return self


class RoundtableRequest(_StatusModel):
    immutable_goal: NonEmptyString
    question: NonEmptyString
    handlers: list[str] = Field(min_length=3)


class CompetitionRequest(_StatusModel):
    immutable_goal: NonEmptyString
    task: NonEmptyString
    handlers: list[str] = Field(min_length=2)
    criteria: list[str] = Field(min_length=1)


class AgentStatus(_StatusModel):
    status_schema: Literal["pi.agent_status.v1"] = Field(alias="schema")
    goal: NonEmptyString
    state: AgentState
    changed: list[str] = Field(min_length=1)
    answer: Annotated[str, StringConstraints(min_length=1, max_length=300)] | None = None
    plain_answer: Annotated[str, StringConstraints(min_length=1, max_length=4000)] | None = None
    goal_id: str | None = None
    goal_hash: Sha256String | None = None
    run_dir: NonEmptyString | None = None
    verified: list[VerifiedCommand] = Field(default_factory=list)
    not_done: list[RemainingItem] = Field(default_factory=list)
    proof: list[str] = Field(default_factory=list)
    artifacts: list[str] = Field(default_factory=list)
    receipts: list[str] = Field(default_factory=list)
    missing_artifacts: list[str] = Field(default_factory=list)
    nodes: list[StatusNode] = Field(default_factory=list)
    blocked: list[BlockedItem] = Field(default_factory=list)
    failure: FailureReport | None = None
    needs_human: HumanRequest | None = None
    needs_brave_search: SearchRequest | None = None
    needs_agent: AgentRequest | None = None
    needs_webgpt: WebGptRequest | None = None
    needs_roundtable: RoundtableRequest | None = None
    needs_competition: CompetitionRequest | None = None

    @model_validator(mode="after")
    def _validate_state_keys(self) -> Self:
        for state, keys in _REQUIRED_KEYS.items():
            for key in keys:
                if state == self.state and not getattr(self, key):
                    raise ValueError(f"the state {state} needs a non-empty {key}")
                if state not in (self.state, "done") and getattr(self, key):
                    raise ValueError(f"{key} is allowed only in the state {state}")
        return self


def find_status_errors(document: object) -> str | None:
    """Return a message that lists how `document` violates the schema, or None if it is valid."""
    try:
        AgentStatus.model_validate(document)
    except ValidationError as error:
        return format_validation_error(error, type_messages=ERROR_TYPE_MESSAGES)
    return None
