"""Receipt builders that do not use `emit`, so that tests of it have an independent reference."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

from missiondeck.receipts.index import ReceiptIndex


def compute_digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


GOAL_HASH = compute_digest(b"ship the exports")
OTHER_GOAL_HASH = compute_digest(b"another goal")
PAYLOAD_SCHEMA = "acme.step.v1"
STATUS_SCHEMA = "pi.agent_status.v1"


def build_receipt(
    receipt_id, *parents, payload=None, goal=GOAL_HASH, producer="builder", **extra_fields
):
    """Build an envelope. Each parent is an envelope (cited by digest), an id or a complete ref."""
    payload = payload or {"schema": PAYLOAD_SCHEMA, "note": f"step {receipt_id}"}
    return {
        "schema": "pi.receipt_envelope.v1",
        "receipt_id": receipt_id,
        "producer": producer,
        "emitted_at": "2026-09-07T10:00:00Z",
        "goal_hash": goal,
        "parent_refs": [
            parent if "expected_schema" in parent else build_parent_ref(parent)
            for parent in parents
        ],
        "payload_schema": payload["schema"],
        "payload": payload,
        **extra_fields,
    }


def build_parent_ref(parent, **changes):
    if isinstance(parent, str):
        fields = {
            "receipt_id": parent,
            "expected_schema": PAYLOAD_SCHEMA,
            "expected_producer": "builder",
        }
    else:
        fields = {
            "receipt_id": parent["receipt_id"],
            "expected_schema": parent["payload_schema"],
            "expected_producer": parent["producer"],
            "digest": compute_digest(encode_json(parent)),
        }
    return fields | changes


def build_chain(length, prefix="r", **fields):
    """Build `length` receipts r0, r1, …, one second apart, each citing the previous by digest."""
    chain = []
    for index in range(length):
        emitted_at = (datetime(2026, 9, 7, 10, tzinfo=UTC) + timedelta(seconds=index)).isoformat()
        chain.append(
            build_receipt(f"{prefix}{index}", *chain[-1:], **{"emitted_at": emitted_at} | fields)
        )
    return chain


def build_status(state, **extra_fields):
    """Build an agent status. It is valid for the states `done`, `failed` and `needs_human`."""
    state_fields = {
        "done": {
            "verified": [{"command": "pytest", "result": "12 passed"}],
            "proof": ["CI is green"],
        },
        "failed": {
            "failure": {"triage": {"code": "build_unclassified_0123abcd", "cause": "disk is full"}}
        },
        "needs_human": {"needs_human": {"action": "Renew the token", "reason": "It has expired"}},
    }
    common_fields = {
        "schema": STATUS_SCHEMA,
        "goal": "Ship exports",
        "state": state,
        "changed": ["export.py"],
    }
    return common_fields | state_fields.get(state, {}) | extra_fields


def encode_json(document):
    return json.dumps(document).encode()


def encode_jsonl(documents):
    return b"".join(encode_json(document) + b"\n" for document in documents)


def write_receipts(path, *documents):
    """Write one document to a `.json` path, or one line per document to a `.jsonl` path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        encode_jsonl(documents) if path.suffix == ".jsonl" else encode_json(*documents)
    )
    return path


def build_index(*documents):
    index = ReceiptIndex()
    index.set_jsonl_source("log", encode_jsonl(documents))
    return index
