"""Builds and signs Commands, Artifacts and Evidence for one actor, and salts Message texts."""

import mimetypes
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import CanonicalJsonError, JsonObject
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PrivateKey
from missiondeck.crypto.signer import sign_document
from missiondeck.missions.domain.records import AgentRecord, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import ANY_SCHEMA_URI, EvidenceKind
from missiondeck.missions.protocol.documents import EvidenceResult
from missiondeck.missions.protocol.envelopes import validate_command_size
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.text import visible

_SALT_LENGTH = 32
_MAX_METHOD_LENGTH = 4000
# A result of any size must be rejectable in one Command.
_MAX_CITED_ARTIFACTS = 1000


@dataclass(frozen=True)
class DocumentSigner:
    actor: Actor
    key: PrivateKey
    now: Callable[[], str] = timestamps.get_current_timestamp

    def sign_document(self, document: Mapping[str, Any], signed_at: str) -> JsonObject:
        """Return `document` with a signature. `signed_at` must be the document's timestamp."""
        try:
            return sign_document(document, self.key, signed_at)
        except CanonicalJsonError as error:
            raise CommandRejectedError("PROTOCOL_VIOLATION", str(error)) from error

    def sign_command(
        self,
        kind: CommandKind,
        payload: Mapping[str, Any],
        group_id: str | None = None,
        *,
        session_epoch: int | None = None,
        membership_epoch: int | None = None,
        coordinator_epoch: int | None = None,
        expected_revision: int | None = None,
        action_id: str | None = None,
    ) -> JsonObject:
        """Build a signed Command. Keys whose value is None are omitted, also in `payload`."""
        action_id, signed_at = action_id or ids.generate_id("action"), self.now()
        command = {
            "protocolVersion": "0.1",
            "actionId": action_id,
            "actor": {"type": self.actor.type, "id": self.actor.id},
            "kind": kind.value,
            "groupId": group_id,
            "sessionEpoch": session_epoch,
            "membershipEpoch": membership_epoch,
            "coordinatorEpoch": coordinator_epoch,
            "expectedRevision": expected_revision,
            "correlationId": action_id,
            "issuedAt": signed_at,
            "payload": _omit_none_values(payload),
        }
        validate_command_size(command)
        return self.sign_document(_omit_none_values(command), signed_at)

    def sign_artifact(
        self,
        producer: AgentRecord,
        item: WorkItem,
        name: str,
        blob: tuple[str, int],
        *,
        media_type: str | None = None,
        sources: Iterable[str] = (),
    ) -> JsonObject:
        """Build a signed Artifact for `blob`, the hash and size that `put_blob` returned."""
        (content_hash, size), signed_at = blob, self.now()
        artifact = {
            "artifactId": ids.generate_id("artifact"),
            "contentHash": content_hash,
            "uri": f"{ids.PREFIX}blob:{content_hash}",
            "sizeBytes": size,
            "mediaType": media_type or guess_media_type(name),
            "schemaUri": ANY_SCHEMA_URI,
            "producer": {
                "agentId": producer.id,
                "agentCardVersion": producer.card.card_version,
                "capabilities": [
                    capability.to_wire() for capability in item.contract.required_capabilities
                ],
            },
            **_build_origin_fields(item),
            "sourceArtifactHashes": sorted({*item.contract.input_artifacts, *sources}),
            "toolVersions": [],
            "modelVersions": [],
            "classification": "internal",
            "createdAt": signed_at,
        }
        return self.sign_document(artifact, signed_at)

    def sign_evidence(
        self,
        item: WorkItem,
        kind: EvidenceKind | Literal["failure_report"],
        criterion_ids: Iterable[str],
        method: str,
        *,
        result: EvidenceResult = "passed",
        artifact_hashes: Iterable[str] = (),
        self_reported: bool = False,
    ) -> JsonObject:
        signed_at = self.now()
        evidence = {
            "evidenceId": ids.generate_id("evidence"),
            **_build_origin_fields(item),
            "type": kind,
            "subject": {"type": "work_item", "id": item.id},
            "criterionIds": list(dict.fromkeys(criterion_ids)),
            "method": method,
            "result": result,
            "details": {"selfReported": True} if self_reported else None,
            "artifactHashes": sorted(set(artifact_hashes)),
            "generatedBy": self.actor.to_wire(),
            "createdAt": signed_at,
        }
        return self.sign_document(_omit_none_values(evidence), signed_at)

    def sign_failure_report(self, item: WorkItem, reason: str) -> JsonObject:
        """Build the Evidence of a `work.fail`. It cites the rejected result, if there is one."""
        return self.sign_evidence(
            item,
            "failure_report",
            [criterion.criterion_id for criterion in item.contract.acceptance_criteria],
            reason[:_MAX_METHOD_LENGTH],
            result="failed",
            artifact_hashes=[ref.hash for ref in item.artifacts[:_MAX_CITED_ARTIFACTS]],
        )


def hash_salted_text(text: str, salt: str | None = None) -> tuple[str, str]:
    """Return `text` with a salt prefix, as it is stored, and the digest of that.

    The salt prevents a dictionary attack on the digest of redacted text. It is random unless
    `salt` supplies its hex digits.
    """
    salted_text = (salt or os.urandom(_SALT_LENGTH // 2).hex())[:_SALT_LENGTH] + visible(text)
    return salted_text, compute_digest(salted_text.encode())


def verify_salted_text(salted_text: str | None, content_hash: str) -> str | None:
    """Return the text without its salt, or None if it is erased or its digest differs."""
    if salted_text is None or compute_digest(salted_text.encode()) != content_hash:
        return None
    return salted_text[_SALT_LENGTH:]


def guess_media_type(name: str) -> str:
    overrides = {".md": "text/markdown", ".jsonl": "application/jsonl"}
    suffix = os.path.splitext(name)[1].lower()
    return overrides.get(suffix) or mimetypes.types_map.get(suffix, "application/octet-stream")


def _build_origin_fields(item: WorkItem) -> JsonObject:
    return {
        "missionId": ids.get_mission_id(item.id),
        "groupId": item.group_id,
        "workItemId": item.id,
    }


def _omit_none_values(document: Mapping[str, Any]) -> JsonObject:
    return {name: value for name, value in document.items() if value is not None}
