"""Short descriptions of Missions and WorkItems, and their expansion to the protocol's payloads."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    field_validator,
)

from missiondeck.common import timestamps
from missiondeck.common.filesystem import StrPath
from missiondeck.common.toml_file import load_toml
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.amounts import find_duration_seconds, normalize_budget
from missiondeck.missions.domain.budget import build_wire_budget
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import (
    ANY_SCHEMA_URI,
    GENERAL_CAPABILITY,
    NO_BUDGET_EXTENSION,
    BudgetDimension,
    EvidenceKind,
    Risk,
    Urgency,
    parse_capability_ref,
)
from missiondeck.missions.protocol.schema import NonNegativeInt, format_schema_error
from missiondeck.missions.protocol.terms import (
    DEFAULT_CHECK_TIMEOUT_SECONDS,
    CheckTimeoutSeconds,
    CommandLine,
    GitTerms,
)

_NonEmptyText = Annotated[str, Field(min_length=1)]
_MAX_TITLE_LENGTH = 200
_NUMBER_PATTERN = r"[+-]?[\d.]+(?:[eE][+-]?\d+)?"
_NO_BUDGET_FIELDS: JsonObject = {
    "budget": {"externalSideEffectLimit": 2**53 - 1},
    "extensions": {NO_BUDGET_EXTENSION: {"version": "1.0.0", "critical": False, "data": True}},
}


def _normalize_deadline(deadline: object) -> object:
    # pydantic reads a number, also in a string, as Unix time: 20300131 would be in 1970.
    if isinstance(deadline, int | float) or (
        isinstance(deadline, str) and re.fullmatch(_NUMBER_PATTERN, deadline.strip())
    ):
        raise ValueError(
            f"{deadline} is a number; expected a duration such as 2h, or a date and time with its "
            "zone, such as 2030-01-31T17:00:00Z"
        )
    if isinstance(deadline, str) and (seconds := find_duration_seconds(deadline)):
        return datetime.now(UTC) + timedelta(seconds=seconds)
    return deadline


# The validators are part of the types, because the operations' argument models copy only those.
_Deadline = Annotated[
    AwareDatetime, BeforeValidator(_normalize_deadline), WithJsonSchema({"type": "string"})
]
_Budget = Annotated[dict[BudgetDimension, NonNegativeInt], BeforeValidator(normalize_budget)]


class _BaseBrief(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, defer_build=True)

    deadline: _Deadline | None = Field(
        default=None, description="From now, as 2h; or with its zone: 2030-01-31T17:00:00Z"
    )
    budget: _Budget = Field(
        default={}, description="Limits, as numbers or as $5, 500k, 2h. Leave out what needs none."
    )
    permissions: dict[str, list[str]] = Field(
        default={}, description='Resource URI to operations: {"db:orders": ["read"]}'
    )

    @field_validator("deadline")
    @classmethod
    def _convert_deadline_to_utc(cls, deadline: datetime | None) -> datetime | None:
        try:
            return deadline and deadline.astimezone(UTC)
        except OverflowError as error:
            raise ValueError(f"{deadline} is out of range in UTC") from error

    @classmethod
    def parse_fields(cls, fields: Mapping[str, object], source: str | None = None) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            prefix = f"{source}: " if source else ""
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED", f"{prefix}{format_schema_error(error)}."
            ) from error

    def _build_grants(self) -> list[JsonObject]:
        return [
            {"resource": key, "operations": operations}
            for key, operations in self.permissions.items()
        ]


class ChildMissionBrief(_BaseBrief):
    """The objective, criteria, Coordinator and limits of a new Mission."""

    objective: _NonEmptyText
    done: list[_NonEmptyText] = Field(
        min_length=1, description="The definition of done, a line each."
    )
    coordinator: _NonEmptyText = Field(description="The name of a registered Agent.")
    title: str = ""

    @classmethod
    def from_toml(cls, path: StrPath) -> Self:
        return cls.parse_fields(load_toml(path), str(path))

    @classmethod
    def from_options(
        cls, budget: Iterable[str], permissions: Iterable[str], **fields: object
    ) -> Self:
        """Parse options such as `$5` and `db:orders=read,write`. Skip blank ones."""
        grants: dict[str, list[str]] = {}
        for resource, operations in map(_parse_assignment, permissions):
            grants.setdefault(resource, []).extend(operations.split(","))
        non_blank_fields = {name: value for name, value in fields.items() if value}
        return cls.parse_fields(non_blank_fields | {"budget": list(budget), "permissions": grants})

    def build_payload(
        self, mission_id: str, evidence_kind: EvidenceKind = "reviewer_assessment"
    ) -> JsonObject:
        return {
            "missionId": mission_id,
            "title": (self.title or self.objective.splitlines()[0])[:_MAX_TITLE_LENGTH],
            "objective": self.objective,
            "definitionOfDone": _build_criteria("done", self.done, evidence_kind),
            "coordinatorId": ids.build_agent_id(self.coordinator),
            "deadline": self.deadline and timestamps.format_timestamp(self.deadline),
            "budget": self.budget,
            "permissions": self._build_grants(),
        }


class CheckBrief(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    command: CommandLine
    timeout_seconds: CheckTimeoutSeconds = DEFAULT_CHECK_TIMEOUT_SECONDS


def expand_command_lines(checks: object) -> object:
    """Replace each string in the unvalidated list `checks` with the fields of a `CheckBrief`."""
    if not isinstance(checks, list | tuple):
        return checks
    return [{"command": check} if isinstance(check, str) else check for check in checks]


class MissionBrief(ChildMissionBrief):
    """Adds the terms that only the owner sets, and that every child Mission inherits."""

    write_approval: Literal["required", "not_required"] = "required"
    git: GitTerms | None = None
    checks: list[CheckBrief] = []
    setup: CommandLine | None = None

    @field_validator("checks", mode="before")
    @classmethod
    def _expand_command_lines(cls, checks: object) -> object:
        return expand_command_lines(checks)

    def build_payload(
        self, mission_id: str, evidence_kind: EvidenceKind = "reviewer_assessment"
    ) -> JsonObject:
        payload = super().build_payload(mission_id, evidence_kind)
        if ids.get_parent_id(mission_id) is None:
            checks = [
                {"command": check.command, "timeoutSeconds": check.timeout_seconds}
                for check in self.checks
            ]
            return payload | {
                "writesNeedApproval": self.write_approval == "required" or None,
                "git": self.git.to_wire() if self.git else None,
                "checks": checks or None,
                "setup": self.setup,
            }
        if root_fields := self.model_fields_set - ChildMissionBrief.model_fields.keys():
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"A child Mission inherits `{min(root_fields)}` from its parent. Omit it.",
            )
        return payload


# No docstring: pydantic would copy it into the MCP tool schema.
class WorkBrief(_BaseBrief):
    goal: _NonEmptyText = Field(description="What the Worker is to achieve.")
    covers: list[str] = Field(
        default=[], description="Ids of the Mission's criteria that this meets."
    )
    checks: list[_NonEmptyText] = Field(
        default=[], description="Further acceptance criteria, a line each."
    )
    depends_on: list[str] = Field(
        default=[], description="Names of WorkItems to be verified first."
    )
    capabilities: list[str] = Field(default=[], description="Each `id` or `id@version`.")
    inputs: list[str] = Field(
        default=[], description="Hashes of Artifacts that the work starts from."
    )
    risk: Risk = Field(
        default="none", description="From `external` up, the owner must approve execution."
    )
    urgency: Urgency = "normal"
    max_attempts: int = 3

    def build_contract(
        self, mission: Mission, evidence_kind: EvidenceKind = "reviewer_assessment"
    ) -> JsonObject:
        mission_criteria = {
            criterion.criterion_id: criterion.to_wire() for criterion in mission.criteria
        }
        if unknown_ids := set(self.covers) - set(mission_criteria):
            raise CommandRejectedError(
                "WORK_CONTRACT_INCOMPLETE",
                f"The Mission has no criterion {min(unknown_ids)}. "
                f"It has {', '.join(mission_criteria)}.",
            )
        summary = self.goal[:4000]
        checks = self.checks if self.checks or self.covers else [summary]
        is_low_risk = self.risk in ("none", "reversible")
        if self.budget or is_low_risk:
            limits = self.budget or {"externalActions": 0}
            budget_fields = {"budget": build_wire_budget(limits, mission.currency)}
        else:
            budget_fields = _NO_BUDGET_FIELDS
        deliverable = {"description": summary, "mediaType": "application/octet-stream"}
        return {
            "contractVersion": 1,
            "goal": self.goal,
            "requiredDeliverables": [
                {"deliverableId": "result", "schema": ANY_SCHEMA_URI} | deliverable
            ],
            "acceptanceCriteria": [
                *map(mission_criteria.get, self.covers),
                *_build_criteria("check", checks, evidence_kind),
            ],
            "inputArtifacts": self.inputs,
            "dependencyWorkItemIds": [
                ids.build_work_item_id(mission.id, ids.shorten_id(name)) for name in self.depends_on
            ],
            "allowedResources": self._build_grants(),
            "requiredCapabilities": [
                *map(parse_capability_ref, self.capabilities or [GENERAL_CAPABILITY])
            ],
            "deadline": timestamps.format_timestamp(self.deadline)
            if self.deadline
            else mission.deadline,
            "requestedUrgency": self.urgency,
            "businessImpact": mission.title,
            "retryPolicy": {
                "maxAttempts": self.max_attempts,
                "backoff": "none",
                "maxDelay": "PT0S",
                "retryableFailures": [],
            },
            **budget_fields,
            "sideEffectRisk": self.risk,
            "executionApproval": "not_required" if is_low_risk else "human_required",
        }


def _parse_assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not (name and value):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED", f"{text} is not of the form NAME=VALUE."
        )
    return name, value


def _build_criteria(
    prefix: str, lines: Iterable[str], evidence_kind: EvidenceKind
) -> list[JsonObject]:
    return [
        {
            "criterionId": f"{prefix}-{number}",
            "description": line,
            "evidenceRequired": [evidence_kind],
        }
        for number, line in enumerate(lines, 1)
    ]
