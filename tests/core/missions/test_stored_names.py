"""Stored kinds and JSON keys are a released format: a renamed field keeps its key by alias."""

from typing import get_args

from pydantic import BaseModel

from missiondeck.missions.domain.records import RECORD_TYPES

ACTOR = "type id"
ARTIFACT_REF = "hash name media_type size work_id producer"
CHANGE_SOURCE = "path host"
LEDGER = "limits used reserved"
RECORD = "id group_id sequence"
SUBMISSION = "revision hashes record_hash at"
EXPECTED_KEYS = {
    "Agent": f"{RECORD} card session_epoch",
    "Mission": f"{RECORD} title objective criteria owner coordinator deadline created_at since "
    "state revision ledger currency permissions parent_id parent_work_id failure_policy gated "
    "follow_up_of folder submission change_request approval end_reason writes_need_approval git "
    "checks setup",
    "Mission.git": "base target branch",
    "Mission.checks": "command timeoutSeconds",
    "Mission.owner": ACTOR,
    "Mission.coordinator": "agent_id epoch expires_at",
    "Mission.ledger": LEDGER,
    "Mission.folder": CHANGE_SOURCE,
    "Mission.submission": SUBMISSION,
    "Mission.change_request": "submission feedback at action_id",
    "Mission.change_request.submission": SUBMISSION,
    "Member": f"{RECORD} actor roles state epoch visible_after",
    "Member.actor": ACTOR,
    "WorkItem": f"{RECORD} contract since state revision depends_on needs_approval folder "
    "supersedes ledger candidates offer_expires_at holder ownership_epoch ownership_expires_at "
    "lease failures checkpoint reason child_id execution_approval artifacts evidence holder_ids "
    "child_worker_ids previous_artifacts removed_artifacts report_hashes extended_deadline",
    "WorkItem.removed_artifacts": ARTIFACT_REF,
    "WorkItem.folder": CHANGE_SOURCE,
    "WorkItem.ledger": LEDGER,
    "WorkItem.lease": "id expires_at",
    "WorkItem.artifacts": ARTIFACT_REF,
    "WorkItem.evidence": "type criterion_ids method result by artifact_hashes self_reported",
    "Proposal": f"{RECORD} by contract folder supersedes work_id",
    "Proposal.folder": CHANGE_SOURCE,
    "Published": f"{RECORD} ref ownership_epoch",
    "Published.ref": ARTIFACT_REF,
    "Message": f"{RECORD} conversation_id author at versions mentions state reason",
    "Message.author": ACTOR,
    "Archive": f"{RECORD} last_sequence title revision goal_hash ended_at change_sources "
    "question_origins",
    "Archive.change_sources": CHANGE_SOURCE,
    "Question": f"{RECORD} asker content_hash origin receipt_id message_id work_id asked_at "
    "answer_hash redacted_by erased_hashes",
}
# The protocol's schemas fix the keys of these documents, and test_conformance.py checks them.
PROTOCOL_DOCUMENT_KEYS = {"card", "contract", "criteria", "permissions"}


def collect_stored_keys(path, model):
    fields = {
        field.serialization_alias or name: field for name, field in model.model_fields.items()
    }
    yield path, " ".join(fields)
    for key, field in fields.items():
        assert field.validation_alias in (None, key)
        for annotation in (field.annotation, *get_args(field.annotation)):
            is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
            if is_model and key not in PROTOCOL_DOCUMENT_KEYS:
                yield from collect_stored_keys(f"{path}.{key}", annotation)


def test_record_kinds_and_keys_match_the_released_format():
    actual_keys = {
        path: keys
        for record_type in RECORD_TYPES
        for path, keys in collect_stored_keys(record_type.stored_kind, record_type)
    }
    assert actual_keys == EXPECTED_KEYS
