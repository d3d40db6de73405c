import json

import pytest

from missiondeck.crypto.canonical_json import get_signing_bytes
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.signer import has_valid_signature
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.contract import WorkContract
from missiondeck.missions.protocol.documents import AgentCard, Approval, Artifact, Evidence
from missiondeck.missions.protocol.envelopes import Command, Event
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support.missions import RawAgentClient
from tests.support.programs import require_shared_path
from tests.support.schemas import get_schema_validator

MODELS = {
    "agent-card": AgentCard,
    "approval": Approval,
    "artifact": Artifact,
    "command": Command,
    "event": Event,
    "evidence": Evidence,
    "work-contract": WorkContract,
}
NESTED_SCHEMA_NAMES = {
    "card": "agent-card",
    "approval": "approval",
    "artifact": "artifact",
    "contract": "work-contract",
}


def load_corpus_json(relative_path):
    return json.loads(require_shared_path(f"corpus/missionweave-0.1/{relative_path}").read_bytes())


def is_accepted(model, document):
    try:
        return model.parse_document(document).to_wire() == document
    except CommandRejectedError:
        return False


@pytest.mark.parametrize("name", MODELS)
def test_models_agree_with_the_conformance_vectors(name):
    cases = [
        case
        for case in load_corpus_json("conformance/manifest.json")
        if case["schema"] == f"schemas/{name}.schema.json"
    ]
    verdicts = {
        case["name"]: is_accepted(MODELS[name], load_corpus_json(case["instance"]))
        for case in cases
    }
    assert len(cases) >= 2
    assert verdicts == {case["name"]: case["valid"] for case in cases}


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"work-contract"}))
def test_signed_vectors_verify_until_edited(name):
    document = load_corpus_json(f"cryptography/vectors/signed-documents/valid/{name}.json")
    bindings = load_corpus_json("cryptography/keys/registry-valid.json")["bindings"]
    [key] = [
        binding["publicKey"]
        for binding in bindings
        if binding["keyId"] == document["signature"]["keyId"]
    ]
    expected = require_shared_path(
        f"corpus/missionweave-0.1/cryptography/vectors/canonicalization/{name}.signing.jcs"
    )
    signed, key = MODELS[name].parse_document(document), PublicKey.from_base64url(key)
    assert get_signing_bytes(document) == expected.read_bytes().removesuffix(b"\n")
    assert signed.is_signed_by(key)
    assert not has_valid_signature(document | {"added": 1}, key, signed.signed_at)


def test_emitted_documents_match_the_protocol_schemas(harness):
    root = harness.create_mission(budget={"financialMicrounits": 2_500_000})
    child_coordinator = RawAgentClient(harness, "deputy")
    child = harness.coordinator.create_child(
        harness.coordinator.plan_work(root, "part"), child_coordinator
    )
    harness.create_verified_work(child, lead=child_coordinator)
    child_coordinator.submit_mission(child)
    harness.coordinator.approve_mission(child)
    risky_work_id = harness.create_queued_work(
        root, risk="external", budget={"financialMicrounits": 1_250_000}
    )
    harness.owner.grant_execution(harness.get_mission(root), harness.get_work_item(risky_work_id))
    harness.worker.start_work(risky_work_id)
    harness.worker.send_leased_command(
        CommandKind.RECORD_USAGE, risky_work_id, usageDelta={"financialMicrounits": 10}
    )
    harness.worker.log_in()
    harness.owner.cancel_work_item(risky_work_id, "Not needed")
    harness.owner.post_message(root, "Wrap up")
    harness.coordinator.submit_mission(root)
    harness.approve_mission(root)
    checked_schemas = set()
    for table in ("command", "event"):
        for (body,) in harness.execute_sql(f"SELECT body FROM {table}s"):
            payload = (document := json.loads(body))["payload"]
            documents = [
                (table, document),
                *(("evidence", instance) for instance in payload.get("evidence", [])),
            ]
            for name, instance in documents + [
                (NESTED_SCHEMA_NAMES[key], value)
                for key, value in payload.items()
                if key in NESTED_SCHEMA_NAMES
            ]:
                get_schema_validator(name).validate(instance)
                checked_schemas.add(name)
    assert checked_schemas == set(MODELS)
