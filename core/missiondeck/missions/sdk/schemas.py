"""The parts of the SDK's unpublished storage schema that the adapter reads.

Data is validated and then used as it is, so other keys are allowed. The records that `views` builds
validate enumerations and hashes themselves.
"""

from collections.abc import Mapping
from functools import cache

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from missiondeck.common import timestamps
from missiondeck.common.validation import format_validation_error
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.errors import StoreError
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.text import format_excerpt

type _Fields = Mapping[str, CoreSchema]


class MalformedDataError(StoreError):
    """Data is not as the SDK stores it. The message quotes no value: it may be redacted text."""


def _build_object(required: _Fields, optional: _Fields = frozendict()) -> CoreSchema:
    fields = {
        name: core_schema.typed_dict_field(schema, required=name in required)
        for name, schema in {**required, **optional}.items()
    }
    return core_schema.typed_dict_schema(fields, strict=True)


def _build_list(item: CoreSchema) -> CoreSchema:
    return core_schema.list_schema(item, strict=True)


def _build_mapping(value: CoreSchema) -> CoreSchema:
    return core_schema.dict_schema(values_schema=value, strict=True)


def _validate_timestamp(text: str) -> None:
    try:
        timestamps.normalize_timestamp(text)
    except ValueError, OverflowError:
        raise ValueError("should be a timestamp") from None


_nullable = core_schema.nullable_schema

_TEXT = core_schema.str_schema(strict=True)
_NULLABLE_TEXT = _nullable(_TEXT)
_TEXTS = _build_list(_TEXT)
_INTEGER = core_schema.int_schema(strict=True, gt=-(2**63), lt=2**63)
_TIME = core_schema.no_info_after_validator_function(_validate_timestamp, _TEXT)
_ANY_OBJECT = _build_object({})
_BUDGET = _build_mapping(_nullable(_INTEGER))
_PRINCIPAL = _build_object({"type": _TEXT, "id": _TEXT})
_CHECKPOINT = _build_object({"phase": _TEXT})
_EVIDENCE = _build_list(
    _build_object(
        {"kind": _TEXT, "description": _TEXT, "success": core_schema.any_schema()},
        {"artifactHash": _NULLABLE_TEXT},
    )
)

_MISSION = _build_object(
    dict.fromkeys(("id", "groupId", "title", "objective", "coordinatorId", "status"), _TEXT)
    | dict.fromkeys(("createdAt", "deadline", "coordinatorLeaseExpiresAt"), _TIME)
    | dict.fromkeys(("coordinatorEpoch", "revision"), _INTEGER)
    | {"definitionOfDone": _TEXTS, "owner": _PRINCIPAL, "submittedRevision": _nullable(_INTEGER)},
    dict.fromkeys(("parentMissionId", "parentWorkItemId", "failureReason"), _NULLABLE_TEXT)
    | dict.fromkeys(("submittedArtifactHashes", "approvedArtifactHashes", "permissions"), _TEXTS)
    | {"budget": _BUDGET},
)
_CONTRACT = _build_object(
    {"goal": _TEXT, "deliverables": _TEXTS, "acceptanceCriteria": _TEXTS, "deadline": _TIME},
    dict.fromkeys(("allowedResources", "allowedTools"), _TEXTS)
    | dict.fromkeys(("sideEffectRisk", "executionApproval"), _TEXT)
    | {
        "inputs": _build_list(core_schema.any_schema()),
        "budget": _BUDGET,
        "requestedPriority": _INTEGER,
        "retryPolicy": _build_object({}, {"maxAttempts": _INTEGER}),
        "requiredCapabilities": _build_list(
            _build_object({"id": _TEXT, "minimumVersion": core_schema.any_schema()})
        ),
    },
)
_WORK_ITEM = _build_object(
    dict.fromkeys(("id", "groupId", "missionId", "conversationId", "status"), _TEXT)
    | dict.fromkeys(("submissionEvidence", "verificationEvidence"), _EVIDENCE)
    | {"contract": _CONTRACT, "revision": _INTEGER, "updatedAt": _TIME, "artifactIds": _TEXTS},
    dict.fromkeys(("assigneeId", "executionLeaseId", "blocker", "failureReason"), _NULLABLE_TEXT)
    | dict.fromkeys(("childMissionId", "parentWorkItemId"), _NULLABLE_TEXT)
    | dict.fromkeys(
        ("offerExpiresAt", "ownershipLeaseExpiresAt", "executionLeaseExpiresAt"), _nullable(_TIME)
    )
    | dict.fromkeys(("dependencyIds", "offeredAgentIds"), _TEXTS)
    | {"ownershipEpoch": _INTEGER, "checkpoints": _build_list(_CHECKPOINT)},
)
_MEMBERSHIP = _build_object(
    {"principal": _PRINCIPAL, "roles": _TEXTS, "status": _TEXT}
    | dict.fromkeys(("epoch", "visibilityAfterSequence"), _INTEGER)
)
_PROPOSAL = _build_object(
    dict.fromkeys(("id", "groupId", "status"), _TEXT)
    | {"proposedBy": _PRINCIPAL, "contract": _CONTRACT},
    {"dependencyIds": _TEXTS},
)
_ARTIFACT = _build_object(
    dict.fromkeys(("id", "contentHash", "mediaType", "workItemId", "producingAgentId"), _TEXT)
)
_EVENT = _build_object(
    {"groupId": _TEXT, "sequence": _INTEGER, "kind": _TEXT, "actor": _PRINCIPAL}
    | {"occurredAt": _TIME, "payload": _ANY_OBJECT}
)
_MESSAGE = _build_object(
    dict.fromkeys(("id", "groupId", "conversationId", "content"), _TEXT) | {"author": _PRINCIPAL},
    {"mentions": _build_list(_PRINCIPAL)},
)

_SCHEMAS = {
    "state": _build_object(
        dict.fromkeys(("missions", "events"), _ANY_OBJECT),
        dict.fromkeys(("workItems", "memberships", "workProposals", "artifacts"), _ANY_OBJECT),
    ),
    "Artifact": _ARTIFACT,
    # Of a Group's first Event, whose kind depends on how the Mission was created.
    "first payload": _build_object({"mission": _MISSION}),
    "Mission": _build_object(
        {
            "mission": _MISSION,
            "events": _build_list(_EVENT),
            "workItems": _build_mapping(_WORK_ITEM),
            "memberships": _build_list(_MEMBERSHIP),
            "workProposals": _build_mapping(_PROPOSAL),
        }
    ),
}


def _build_work_payload(
    required: _Fields = frozendict(), optional: _Fields = frozendict()
) -> CoreSchema:
    """An Event that a child Mission causes may have `parentWorkItemId` for `workItemId`."""
    common = dict.fromkeys(("workItemId", "parentWorkItemId", "status"), _NULLABLE_TEXT)
    return _build_object(
        required, {**common, "ownershipLeaseExpiresAt": _nullable(_TIME), **optional}
    )


def _build_amendment_payload(**fields: CoreSchema) -> CoreSchema:
    amendment = _build_object({"messageId": _TEXT, "reason": _NULLABLE_TEXT, **fields})
    return _build_object({"amendment": amendment})


_REASON = {"reason": _TEXT}
_LEASE_PAYLOAD = _build_work_payload(
    {"executionLeaseExpiresAt": _TIME, "executionLease": _build_object({"leaseId": _TEXT})}
)
_COORDINATOR_PAYLOAD = _build_object(
    {"leaseExpiresAt": _TIME},
    {"coordinatorId": _TEXT, "previousCoordinatorId": _TEXT, "coordinatorEpoch": _INTEGER},
)
_PAYLOAD_SCHEMAS: dict[str, CoreSchema] = {
    EventKind.COORDINATOR_ASSIGNED: _COORDINATOR_PAYLOAD,
    EventKind.COORDINATOR_RENEWED: _COORDINATOR_PAYLOAD,
    EventKind.MISSION_SUBMITTED: _build_object(
        {"missionRevision": _INTEGER, "artifactHashes": _TEXTS}
    ),
    EventKind.CHANGES_REQUESTED: _build_object({"feedback": _TEXT}),
    EventKind.MISSION_APPROVED: _build_object(
        {"approval": _build_object({"artifactHashes": _TEXTS}, {"comments": _NULLABLE_TEXT})}
    ),
    EventKind.MISSION_CANCELLED: _build_object(_REASON),
    EventKind.MISSION_TERMINATED: _build_object(_REASON),
    EventKind.MEMBERSHIP_CHANGED: _build_object({"membership": _MEMBERSHIP}),
    EventKind.MEMBERSHIP_ENDED: _build_object({"principal": _PRINCIPAL}),
    EventKind.MESSAGE_POSTED: _build_object({"message": _MESSAGE}),
    EventKind.MESSAGE_CORRECTED: _build_amendment_payload(replacementContent=_TEXT),
    EventKind.MESSAGE_RETRACTED: _build_amendment_payload(),
    EventKind.MESSAGE_REDACTED: _build_amendment_payload(),
    EventKind.WORK_PROPOSED: _build_object({"proposal": _PROPOSAL}),
    EventKind.WORK_AUTHORIZED: _build_object(
        {"workItem": _WORK_ITEM}, {"proposalId": _NULLABLE_TEXT}
    ),
    EventKind.EXECUTION_GRANTED: _build_object(
        {
            "approval": _build_object(
                {"workItemId": _TEXT, "ownershipEpoch": _INTEGER, "expiresAt": _TIME}
            )
        }
    ),
    EventKind.USAGE_RECORDED: _build_object(
        {"workItemId": _NULLABLE_TEXT, "usageDelta": _build_mapping(_INTEGER)}
    ),
    EventKind.CONTRACT_REVISED: _build_work_payload({"dependencyId": _TEXT}),
    EventKind.WORK_OFFERED: _build_work_payload(
        {"candidateAgentIds": _TEXTS, "offerExpiresAt": _nullable(_TIME)}
    ),
    EventKind.OFFER_ACCEPTED: _build_work_payload(
        {"assigneeId": _TEXT}, {"ownershipEpoch": _INTEGER}
    ),
    EventKind.WORK_STARTED: _LEASE_PAYLOAD,
    EventKind.LEASE_RENEWED: _LEASE_PAYLOAD,
    EventKind.LEASE_REVOKED: _build_work_payload(),
    EventKind.WORK_CHECKPOINTED: _build_work_payload({"checkpoint": _CHECKPOINT}),
    EventKind.WORK_BLOCKED: _build_work_payload(_REASON),
    EventKind.WORK_UNBLOCKED: _build_work_payload(),
    EventKind.ARTIFACT_PUBLISHED: _build_work_payload({"artifact": _ARTIFACT}),
    EventKind.WORK_SUBMITTED: _build_work_payload({"artifactIds": _TEXTS, "evidence": _EVIDENCE}),
    EventKind.RESULT_ACCEPTED: _build_work_payload(
        {"workItemId": _TEXT},
        {"evidence": _EVIDENCE, "childMissionId": _TEXT, "childApprovalId": _TEXT},
    ),
    EventKind.WORK_FAILED: _build_work_payload({"workItemId": _TEXT} | _REASON),
    EventKind.WORK_CANCELLED: _build_work_payload(_REASON),
    EventKind.CHILD_CREATED: _build_work_payload(
        {"parentWorkItemId": _TEXT, "childMissionId": _TEXT}
    ),
}


def validate_object(schema_name: str, value: object) -> None:
    """Raise `MalformedDataError` unless `value` matches the schema or Event kind `schema_name`."""
    try:
        _get_validator(schema_name).validate_python(value)
    except ValidationError as error:
        raise MalformedDataError(format_validation_error(error)) from None


def validate_payload(event: JsonObject) -> None:
    """Validate the payload of `event`, whose envelope is valid, if the adapter reads that kind."""
    if event["kind"] in _PAYLOAD_SCHEMAS:
        validate_object(event["kind"], event["payload"])


def get_required[V](values: Mapping[str, V], key: str | None, description: str) -> V:
    """Return `values[key]`, where only other data determines whether `key` has to be present."""
    if key is None or (value := values.get(key)) is None:
        raise MalformedDataError(f"{description} {format_excerpt(str(key))} is missing")
    return value


@cache
def _get_validator(schema_name: str) -> SchemaValidator:
    return SchemaValidator((_SCHEMAS | _PAYLOAD_SCHEMAS)[schema_name])
