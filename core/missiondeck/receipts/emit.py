"""Building receipt envelopes that cite their parents by digest."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from secrets import token_hex
from typing import Any

from missiondeck.common.strict_json import JsonParseError, parse_json, parse_json_file
from missiondeck.common.timestamps import format_timestamp
from missiondeck.errors import MissiondeckError
from missiondeck.receipts.envelope import find_envelope_errors
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.lineage import find_first_broken_link
from missiondeck.receipts.records import ENVELOPE_SCHEMA, HASH_PREFIX, STATUS_SCHEMA
from missiondeck.receipts.triage import find_code_error
from missiondeck.text import format_excerpt
lazy from missiondeck.receipts.status.schema import find_status_errors

_ENCODER = json.JSONEncoder(separators=(",", ":"))


class EmitError(MissiondeckError):
    code = "CANNOT_EMIT"


def build_envelope(
    payload: Mapping[str, Any],
    *,
    receipt_id: str,
    producer: str,
    emitted_at: str,
    parents: Sequence[bytes] = (),
    goal_hash: str | None = None,
    triage_code: str | None = None,
) -> bytes:
    """Return an envelope around `payload` as one line of JSON without a terminator.

    The output is deterministic. `parents` are the stored bytes of the receipts to cite, and
    `goal_hash` defaults to the first parent's. Raise `EmitError` if the result would be invalid.
    """
    parent_documents = [_parse_parent(content) for content in parents]
    if goal_hash is None and parent_documents:
        goal_hash = parent_documents[0].get("goal_hash")
    for parent in parent_documents:
        _require_same_goal(parent, goal_hash)
    if not isinstance(payload.get("schema"), str):
        raise EmitError(
            'The payload must name its format in a string, as in {"schema": "acme.report.v1"}; '
            f"its schema is {format_excerpt(repr(payload.get('schema')))}."
        )
    line = encode_envelope(
        payload,
        receipt_id=receipt_id,
        producer=producer,
        emitted_at=emitted_at,
        parent_refs=[
            build_parent_ref(
                parent["receipt_id"], parent["payload_schema"], parent["producer"], content
            )
            for parent, content in zip(parent_documents, parents, strict=True)
        ],
        goal_hash=goal_hash,
        triage_code=triage_code,
    )
    try:
        document, violation = parse_json(line)
    except JsonParseError as error:
        raise EmitError(f"The receipt {error}.") from error
    if message := violation or find_envelope_errors(document):
        raise EmitError(f"The receipt would be invalid: {message}.")
    return line


def encode_envelope(
    payload: Mapping[str, Any],
    *,
    receipt_id: str,
    producer: str,
    emitted_at: str,
    parent_refs: Sequence[Mapping[str, str]],
    goal_hash: str | None,
    triage_code: str | None,
) -> bytes:
    """Like `build_envelope`, for fields that are already valid."""
    envelope = {
        "schema": ENVELOPE_SCHEMA,
        "receipt_id": receipt_id,
        "producer": producer,
        "emitted_at": emitted_at,
        "goal_hash": goal_hash,
        "parent_refs": parent_refs,
        "triage_code": triage_code,
        "payload_schema": payload["schema"],
        "payload": dict(payload),
    }
    present_fields = {key: value for key, value in envelope.items() if value is not None}
    return _ENCODER.encode(present_fields).encode()


def emit(
    index: ReceiptIndex,
    payload: Mapping[str, Any],
    *,
    producer: str,
    parents: Iterable[str] = (),
    receipt_id: str | None = None,
    goal_hash: str | None = None,
    triage_code: str | None = None,
) -> bytes:
    """Build an envelope with the current time that cites the ids `parents` from `index`.

    Raise `EmitError` if the receipt would not be trusted, or if `payload` is an illegal status.
    """
    now = datetime.now(UTC)
    if receipt_id is None:
        receipt_id = f"{producer}-{now:%Y%m%dT%H%M%S}-{token_hex(4)}"
    if existing := index.get_receipt(receipt_id):
        raise EmitError(
            f"{existing.primary_copy.location} already has the id {format_excerpt(receipt_id)}. "
            "Use another id."
        )
    if triage_code and (code_error := find_code_error(triage_code, producer, index.catalog)):
        raise EmitError(f"The receipt would be invalid: {code_error}.")
    if payload.get("schema") == STATUS_SCHEMA:
        _require_legal_status(dict(payload), producer, index)
    return build_envelope(
        payload,
        receipt_id=receipt_id,
        producer=producer,
        emitted_at=format_timestamp(now),
        parents=[_read_trusted_parent(index, parent) for parent in parents],
        goal_hash=goal_hash,
        triage_code=triage_code,
    )


def _require_legal_status(status: dict[str, Any], producer: str, index: ReceiptIndex) -> None:
    # An agent may have to ask before it changes anything, and that question must reach the owner.
    if status.get("state") == "needs_human" and status.get("changed") == []:
        status["changed"] = [""]
    error = find_status_errors(status)
    if not error and status["state"] == "failed":
        error = find_code_error(status["failure"]["triage"]["code"], producer, index.catalog)
    if error:
        raise EmitError(f"The payload is not a legal {STATUS_SCHEMA}: {error}. Correct it.")


def _read_trusted_parent(index: ReceiptIndex, receipt_id: str) -> bytes:
    parent = index.require_receipt(receipt_id)
    if link := find_first_broken_link(index, parent):
        raise EmitError(
            f"The parent {format_excerpt(receipt_id)} is {parent.trust} ({link.reason}). "
            "Repair its chain first."
        )
    return index.read_stored_bytes(parent.primary_copy)


def _parse_parent(content: bytes) -> dict[str, Any]:
    try:
        document, violation = parse_json_file(content)
    except JsonParseError as error:
        raise EmitError(f"A parent {error}.") from error
    if message := violation or find_envelope_errors(document):
        raise EmitError(f"A parent is invalid: {message}.")
    return dict(document)


def _require_same_goal(parent: dict[str, Any], goal_hash: str | None) -> None:
    parent_id, parent_goal_hash = format_excerpt(parent["receipt_id"]), parent.get("goal_hash")
    if parent_goal_hash is None:
        raise EmitError(f"The parent {parent_id} has no goal_hash, so it cannot be cited.")
    if parent_goal_hash != goal_hash:
        raise EmitError(
            f"The parent {parent_id} has goal_hash {parent_goal_hash}, not {goal_hash}. "
            "A chain must have one goal."
        )


def build_parent_ref(
    receipt_id: str, payload_schema: str, producer: str, content: bytes
) -> dict[str, str]:
    """Return the reference that cites the receipt whose stored bytes are `content`."""
    return {
        "receipt_id": receipt_id,
        "expected_schema": payload_schema,
        "expected_producer": producer,
        "digest": HASH_PREFIX + sha256(content).hexdigest(),
    }
