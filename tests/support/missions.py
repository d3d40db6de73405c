"""A real workspace with an adjustable clock, and Agents that send raw Commands to it."""

import os
from io import BytesIO

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from missiondeck.common import timestamps
from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.briefs import MissionBrief, WorkBrief
from missiondeck.missions.domain.approvals import build_final_approval
from missiondeck.missions.domain.records import Membership
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.owner import Owner
from missiondeck.missions.owner_key import get_default_key_file
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.service import registry
from missiondeck.missions.service.signer import DocumentSigner, hash_salted_text
from missiondeck.missions.setup import init_workspace
from missiondeck.missions.workspace import Workspace

PASSPHRASE = "open sesame"


def expect_rejection(code, match=None):
    return pytest.raises(CommandRejectedError, match=match, check=lambda error: error.code == code)


def write_fast_owner_key(path):
    """Write an owner key with one KDF round, so that it unlocks quickly."""
    encryption = PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1).build(PASSPHRASE.encode())
    key = Ed25519PrivateKey.generate()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, encryption))
    return path


class RawAgentClient:
    """An Agent that reads its current epochs from the store, unless a test overrides them."""

    def __init__(self, harness, name, capabilities=()):
        self.harness, self.name, self.id = harness, name, ids.build_agent_id(name)
        self.signer = DocumentSigner(
            Actor(type="agent", id=self.id), PrivateKey(os.urandom(32)), harness.now
        )
        self.agent = registry.register_agent(
            harness.authority, name, self.signer.key.public_key, capabilities=capabilities
        )
        self.log_in()

    def log_in(self):
        self.session_epoch = registry.open_session(self.harness.authority, self.id)

    def build_command(self, kind, target_id, payload=None, **overrides):
        with self.harness.authority.read_state() as state:
            mission = state.get_mission(target_id)
            member = state.get_record(Membership, mission.group_id, self.id)
        is_coordinator = mission.coordinator.agent_id == self.id
        epochs = {
            "session_epoch": self.session_epoch,
            "membership_epoch": member.epoch if member else 1,
            "coordinator_epoch": mission.coordinator.epoch if is_coordinator else None,
        }
        return self.signer.sign_command(kind, payload or {}, mission.group_id, **epochs | overrides)

    def send_command(self, kind, target_id, payload=None, text=None, **overrides):
        return self.harness.authority.execute_command(
            self.build_command(kind, target_id, payload, **overrides), text
        )

    def send_work_command(self, kind, work_id, **payload):
        return self.send_command(kind, work_id, {"workItemId": work_id, **payload})

    def get_lease_fields(self, work_id):
        item = self.harness.get_work_item(work_id)
        lease = item.lease.id if item.lease else "urn:no:lease"
        return {"ownershipEpoch": item.ownership_epoch or 1, "executionLeaseId": lease}

    def send_leased_command(self, kind, work_id, **payload):
        return self.send_work_command(kind, work_id, **self.get_lease_fields(work_id) | payload)

    def plan_work(self, mission_id, name, *, supersedes=None, folder=None, **brief):
        contract = WorkBrief(**{"goal": f"Do {name}"} | brief).build_contract(
            self.harness.get_mission(mission_id)
        )
        work_id = ids.build_work_item_id(mission_id, name)
        self.send_work_command(
            CommandKind.AUTHORIZE_WORK,
            work_id,
            contract=contract,
            supersedes=supersedes,
            folder=folder,
        )
        return work_id

    def offer_work(self, work_id, *workers, **payload):
        candidates = [worker.id for worker in workers]
        self.send_work_command(
            CommandKind.OFFER_WORK, work_id, candidateAgentIds=candidates, **payload
        )

    def start_work(self, work_id, **payload):
        epoch = self.get_lease_fields(work_id)["ownershipEpoch"]
        self.send_work_command(CommandKind.START_WORK, work_id, ownershipEpoch=epoch, **payload)

    def publish_artifact(self, work_id, name, content):
        blob = self.harness.workspace.blobs.put_blob(BytesIO(content))
        artifact = self.signer.sign_artifact(
            self.agent, self.harness.get_work_item(work_id), name, blob
        )
        self.send_leased_command(
            CommandKind.PUBLISH_ARTIFACT, work_id, name=name, artifact=artifact
        )
        return artifact

    def sign_evidence(self, work_id, kind, **options):
        item = self.harness.get_work_item(work_id)
        criteria = [criterion.criterion_id for criterion in item.contract.acceptance_criteria]
        return self.signer.sign_evidence(item, kind, criteria, f"{self.name} checked it", **options)

    def submit_work(self, work_id, files=None, remove=None):
        files = files or {f"{ids.shorten_id(work_id)}.md": f"# Result of {work_id}\n".encode()}
        artifacts = [
            self.publish_artifact(work_id, name, content) for name, content in files.items()
        ]
        self.send_leased_command(
            CommandKind.SUBMIT_WORK,
            work_id,
            artifactIds=[artifact["artifactId"] for artifact in artifacts],
            removedPaths=remove,
            evidence=[self.sign_evidence(work_id, "deterministic_test")],
        )

    def verify_work(self, work_id):
        evidence = [self.sign_evidence(work_id, "reviewer_assessment")]
        self.send_work_command(CommandKind.ACCEPT_RESULT, work_id, evidence=evidence)

    def submit_mission(self, mission_id, **payload):
        self.send_command(CommandKind.SUBMIT_MISSION, mission_id, payload)

    def post_message(self, mission_id, text, **payload):
        (salted_text, content_hash), message_id = hash_salted_text(text), ids.generate_id("message")
        payload |= {"messageId": message_id, "contentHash": content_hash}
        self.send_command(CommandKind.POST_MESSAGE, mission_id, payload, salted_text)
        return message_id

    def create_child(self, work_id, coordinator, *, policy=None, **brief):
        child_id = ids.generate_mission_id(ids.get_mission_id(work_id))
        defaults = {"objective": "A part", "done": ["It is done"], "coordinator": coordinator.name}
        payload = MissionBrief(**defaults | brief).build_payload(child_id)
        payload |= {"parentWorkItemId": work_id, "failurePolicy": policy}
        self.send_command(CommandKind.CREATE_CHILD, work_id, payload)
        return child_id

    def approve_mission(self, mission_id):
        mission, signed_at = self.harness.get_mission(mission_id), self.harness.now()
        hashes = mission.submission.hashes if mission.submission else ["sha256:" + "0" * 64]
        unsigned = build_final_approval(
            mission, self.signer.actor, mission.revision, hashes, signed_at
        )
        self.send_command(
            CommandKind.APPROVE_MISSION,
            mission_id,
            {"approval": self.signer.sign_document(unsigned, signed_at)},
        )


class WorkspaceFixture:
    """A workspace with its owner, a Coordinator `lead` and a Worker `dev`."""

    def __init__(self, root, **options):
        if "key_file" not in options and not get_default_key_file().exists():
            write_fast_owner_key(get_default_key_file())
        init_workspace(root, PASSPHRASE, owner="ada", **options).close()
        self.clock_offset_seconds = 0
        self.root = root
        self.workspace = Workspace(root, self.now)
        self.authority = self.workspace.authority
        self.owner = Owner.unlock(self.workspace, PASSPHRASE)
        self.coordinator, self.worker = RawAgentClient(self, "lead"), RawAgentClient(self, "dev")

    def now(self):
        return timestamps.add_seconds(timestamps.get_current_timestamp(), self.clock_offset_seconds)

    def create_mission(self, **brief):
        defaults = {"objective": "Ship exports", "done": ["Exports work"], "coordinator": "lead"}
        return self.owner.create_mission(MissionBrief(**defaults | brief))

    def get_mission(self, any_id):
        with self.authority.read_state() as state:
            return state.get_mission(any_id)

    def get_work_item(self, work_id):
        with self.authority.read_state() as state:
            return state.get_work_item(ids.get_group_id(work_id), work_id)

    def create_queued_work(self, mission_id, name="build", lead=None, **brief):
        lead = lead or self.coordinator
        work_id = lead.plan_work(mission_id, name, **brief)
        lead.offer_work(work_id, self.worker)
        self.worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
        return work_id

    def create_active_work(self, mission_id, name="build", lead=None, **brief):
        work_id = self.create_queued_work(mission_id, name, lead, **brief)
        self.worker.start_work(work_id)
        return work_id

    def create_verified_work(
        self, mission_id, name="build", lead=None, files=None, remove=None, **brief
    ):
        work_id = self.create_active_work(mission_id, name, lead, **{"covers": ["done-1"]} | brief)
        self.worker.submit_work(work_id, files, remove)
        (lead or self.coordinator).verify_work(work_id)
        return work_id

    def create_submitted_mission(self, files=None, **brief):
        mission_id = self.create_mission(**brief)
        self.create_verified_work(mission_id, files=files)
        self.coordinator.submit_mission(mission_id)
        return mission_id

    def approve_mission(self, mission_id):
        mission = self.get_mission(mission_id)
        return self.owner.sign_approval(mission, mission.revision, mission.submission.hashes)

    def execute_sql(self, sql, *values):
        """Run `sql` on the store directly, bypassing the authority."""
        with self.workspace.store.begin_write(None) as queries:
            return queries.execute_sql(sql, values)

    def overwrite_blob(self, content_hash, content):
        """Replace an Artifact's stored bytes, or with None delete them."""
        if self.workspace.store_url:
            self.execute_sql("DELETE FROM chunks WHERE hash = ?", content_hash)
            if content:
                self.execute_sql("INSERT INTO chunks VALUES (?, 0, ?)", content_hash, content)
        else:
            path = self.workspace.blobs.path(content_hash)
            path.unlink()
            if content:
                path.write_bytes(content)

    def overwrite_record(self, record):
        with self.workspace.store.begin_write(None) as queries:
            queries.put_record(record)
