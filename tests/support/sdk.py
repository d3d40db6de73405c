"""Deployments of the official SDK: a builder for small ones, and those that the SDK generates."""

import io
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from missiondeck.crypto.keys import PrivateKey
from missiondeck.crypto.signer import sign_document
from missiondeck.missions.owner_key import create_key, get_default_key_file
from missiondeck.missions.storage.blobs import DirectoryBlobStore
from tests.support.programs import require_peer_path, require_shared_path

STATE_TABLE = "missionweaveprotocol_authoritative_state"
CREATE_TABLE = f"CREATE TABLE {STATE_TABLE} (singleton_id INTEGER, revision INTEGER, document TEXT)"
EVENT_TIME, FUTURE_TIME = "2026-03-01T09:00:00Z", "2999-01-01T00:00:00Z"
OWNER, COORDINATOR = {"type": "human", "id": "human:owner"}, {"type": "agent", "id": "agent:lead"}
GATEWAY = {"type": "service", "id": "urn:test:gateway"}
GATEWAY_KEY = PrivateKey(bytes(32))
PASSPHRASE = "correct horse"
# The Mission of the shared corpus that awaits its owner.
AWAITING_MISSION_ID = "mission:authentication"


class DeploymentBuilder:
    """State as the SDK stores it. Each step changes the state and adds the SDK's Event."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.database, self.event_file = (
            self.directory / "sdk.sqlite",
            self.directory / "wire.jsonl",
        )
        self.registry = self.directory / "keys.json"
        self.state = {name: {} for name in ("missions", "workItems", "artifacts", "events")}

    def add_mission(self, name, parent=None):
        fields = {
            "id": name,
            "groupId": f"group:{name}",
            "title": name.title(),
            "objective": "Ship",
        }
        fields |= {"definitionOfDone": ["It works"], "owner": COORDINATOR if parent else OWNER}
        fields |= {
            "coordinatorId": COORDINATOR["id"],
            "coordinatorEpoch": 1,
            "createdAt": EVENT_TIME,
        }
        fields |= {
            "coordinatorLeaseExpiresAt": FUTURE_TIME,
            "deadline": FUTURE_TIME,
            "status": "active",
        }
        fields |= {"revision": 1, "submittedRevision": None, "parentMissionId": parent}
        self.state["missions"][name] = fields
        self.append_event(name, "mission.created", mission=fields)
        return fields

    def add_work_item(self, mission, name, content, status="verified", success=True):
        """Add a finished WorkItem, without Events, and return its one Artifact's hash."""
        content_hash, _ = DirectoryBlobStore(self.directory / "artifacts").put_blob(
            io.BytesIO(content)
        )
        artifact = {"id": f"{name}.txt", "contentHash": content_hash, "mediaType": "text/plain"}
        artifact |= {"workItemId": name, "producingAgentId": "agent:ann"}
        self.state["artifacts"][artifact["id"]] = artifact
        contract = {
            "goal": name,
            "deliverables": [],
            "acceptanceCriteria": [],
            "deadline": FUTURE_TIME,
        }
        item = {"id": name, "missionId": mission, "groupId": f"group:{mission}", "status": status}
        item |= {
            "contract": contract,
            "revision": 1,
            "updatedAt": EVENT_TIME,
            "submissionEvidence": [],
        }
        item |= {"artifactIds": [artifact["id"]], "conversationId": f"about:{name}"}
        item["verificationEvidence"] = [{"kind": "test", "description": "Ran", "success": success}]
        self.state["workItems"][name] = item
        return content_hash

    def submit_mission(self, mission, *hashes):
        fields = self.state["missions"][mission]
        fields |= {"status": "awaiting_approval", "submittedRevision": fields["revision"]}
        fields["submittedArtifactHashes"] = hashes
        self.append_event(
            mission, "mission.submitted_for_approval", missionRevision=1, artifactHashes=hashes
        )

    def approve_mission(self, mission):
        self.state["missions"][mission]["status"] = "approved"
        self.append_event(mission, "mission.approved", approval={"artifactHashes": []})

    def post_message(self, mission, text):
        group = f"group:{mission}"
        message = {
            "id": f"m{len(self.state['events'][group])}",
            "groupId": group,
            "author": COORDINATOR,
        }
        message |= {"conversationId": f"{group}:mission", "content": text}
        self.append_event(mission, "message.posted", message=message)
        return message["id"]

    def amend_message(self, mission, kind, message_id, text=None):
        amendment = {"messageId": message_id, "reason": "oops", "replacementContent": text}
        self.append_event(mission, f"message.{kind}", amendment=amendment)

    def append_event(self, name, kind, /, **payload):
        events = self.state["events"].setdefault(f"group:{name}", [])
        event = {"protocolVersion": "0.1", "groupId": f"group:{name}", "sequence": len(events) + 1}
        event |= {"id": f"event:{name}:{len(events)}", "kind": kind, "actor": COORDINATOR}
        events.append(
            event | {"occurredAt": EVENT_TIME, "payload": json.loads(json.dumps(payload))}
        )

    def write_database(self):
        with closing(sqlite3.connect(self.database)) as connection, connection:
            connection.execute(CREATE_TABLE.replace("TABLE", "TABLE IF NOT EXISTS"))
            (revision,) = connection.execute(f"SELECT max(revision) FROM {STATE_TABLE}").fetchone()
            connection.execute(f"DELETE FROM {STATE_TABLE}")
            row = ((revision or 0) + 1, json.dumps(self.state))
            connection.execute(f"INSERT INTO {STATE_TABLE} VALUES (1, ?, ?)", row)
        return self.database

    def build_wire_lines(self, key=GATEWAY_KEY, accepted_by=GATEWAY):
        events = (dict(event) for group in self.state["events"].values() for event in group)
        envelope = {"cause": {"type": "command", "id": "urn:c"}, "correlationId": "urn:c"}
        envelope |= {"acceptedBy": accepted_by, "aggregateRevision": 1}
        wire = ({"eventId": event.pop("id")} | event | envelope for event in events)
        return [
            json.dumps(sign_document(event, key, EVENT_TIME), ensure_ascii=False) + "\n"
            for event in wire
        ]

    def write_event_file(self, lines=None, *bindings):
        self.event_file.write_text("".join(lines or self.build_wire_lines()))
        registry = {"organizationId": "urn:test:us", "bindings": bindings or [build_key_binding()]}
        self.registry.write_text(json.dumps(registry))
        return self.event_file


def build_key_binding(key=GATEWAY_KEY, principal=GATEWAY, **changes):
    fields = {
        "keyId": key.public_key.key_id,
        "principal": principal,
        "publicKey": key.public_key.base64url,
    }
    validity = {"validFrom": "2026-01-01T00:00:00Z", "validityHistory": []}
    return fields | validity | {"algorithm": "Ed25519"} | changes


def load_state_into_postgres(postgres, document):
    """Create the SDK's table with the state `document`, accessible to every role."""
    quoted = document.replace("'", "''")
    postgres.execute_sql(
        f"DROP TABLE IF EXISTS {STATE_TABLE}; "
        f"{CREATE_TABLE.replace('INTEGER', 'INTEGER PRIMARY KEY', 1)}; "
        f"INSERT INTO {STATE_TABLE} VALUES (1, 1, '{quoted}'); GRANT ALL ON {STATE_TABLE} TO PUBLIC"
    )


def run_sdk_scenario(scenario, directory, seed, size):
    """Run `sdk_peer`, and return its report. Skip the test if the SDK is not installed."""
    script = Path(__file__).with_name("sdk_peer")
    command = [
        require_peer_path("MISSIONWEAVE_SDK_PYTHON"),
        script,
        scenario,
        directory,
        seed,
        size,
    ]
    subprocess.run(list(map(str, command)), check=True)
    return json.loads((directory / "report.json").read_text())


def copy_sdk_corpus(directory):
    corpus_copy = shutil.copytree(
        require_shared_path("corpus/missionweave-sdk"),
        directory / "corpus",
        copy_function=shutil.copyfile,
    )
    corpus_copy.chmod(0o755)
    return corpus_copy


def create_owner_key():
    return create_key(get_default_key_file(), PASSPHRASE)
