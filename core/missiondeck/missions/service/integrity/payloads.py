"""Compares a stored Event payload with the one that its handler emits today."""

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol import events

_KEYS_ADDED_AFTER_RELEASE_0_1 = frozenset(
    {"holderIds", "previousArtifacts", "childWorkerIds", "removedArtifacts"}
    | {"cumulativeUsage", "remainingBudget"}
)


def is_same_payload(expected: events.EventPayload, stored: events.EventPayload) -> bool:
    if isinstance(expected, events.MissionSubmitted):
        return _omit_review_record(expected.to_wire()) == _omit_review_record(stored.to_wire())
    return expected.to_wire() == stored.to_wire()


def is_release_0_1_payload(expected: events.EventPayload, stored: events.EventPayload) -> bool:
    """Return whether release 0.1, which carried no files over, emitted `stored` for `expected`."""
    fields = expected.to_wire()
    for key in _KEYS_ADDED_AFTER_RELEASE_0_1:
        fields.pop(key, None)
    match expected, stored:
        case events.WorkSubmitted(artifact_ids=artifact_ids), _:
            del fields["artifacts"][len(artifact_ids) :]
        case (
            events.ResultAccepted(artifacts=[*artifacts], child_evidence=evidence),
            events.ResultAccepted(child_evidence=stored_evidence),
        ) if evidence and stored_evidence:
            # The child's own files end with its review record, which its Evidence cites.
            record_index = [ref.hash for ref in artifacts].index(evidence.artifact_hashes[0])
            del fields["artifacts"][record_index + 1 :]
            # That release had another rule for the flag. The level is derived when it is shown.
            fields["childEvidence"]["self_reported"] = stored_evidence.self_reported
    return fields == stored.to_wire()


def _omit_review_record(submission: JsonObject) -> JsonObject:
    """Omit the record, whose format varies by release. The poll and the Approval check it."""
    hashes = set(submission["artifactHashes"]) ^ {submission["reviewRecordHash"]}
    return submission | {"artifactHashes": hashes, "reviewRecordHash": None}
