"""Sends Commands to the SDK's Core, as an owner and four Agents."""

import copy
import hashlib
import random
from datetime import UTC, datetime, timedelta
from itertools import count

from missionweaveprotocol import models as sdk
from missionweaveprotocol.core import Core, MissionWeaveProtocolError
from missionweaveprotocol.crypto import generate_keypair, sign_canonical
from missionweaveprotocol.store import AuthoritativeState, membership_key

OWNER, SYSTEM = sdk.Principal.human("human:owner"), sdk.Principal.system()
COORDINATORS, WORKERS = ["agent:lead-one", "agent:lead-two"], ["agent:ann", "agent:bob"]
CORE_PREFIX = "ext.missionweaveprotocol.core."
DEADLINE, SECONDS_PER_YEAR = "2999-01-01T00:00:00Z", 31_536_000
POLICIES = list(sdk.ChildFailurePolicy)


class MemoryStore:
    """An in-memory store that copies only the tables that a rejected Command may modify."""

    def __init__(self):
        self.state = AuthoritativeState()

    async def transact(self, operation):
        tables = ("missions", "work_items", "memberships", "work_proposals")
        before = {name: copy.deepcopy(getattr(self.state, name)) for name in tables}
        try:
            return operation(self.state)
        except MissionWeaveProtocolError:
            self.state = self.state.model_copy(update=before)
            raise

    async def inspect(self, operation):
        return operation(self.state)


class CoreDriver:
    def __init__(self, directory, seed):
        self.directory, self.random, self.numbers = directory, random.Random(seed), count(1)
        self.now = datetime.now(UTC)
        self.store = MemoryStore()
        self.core = Core(self.store, clock=lambda: self.now)
        self.private_key, self.public_key = generate_keypair()

    @property
    def state(self):
        return self.store.state

    def generate_id(self, kind):
        """Return a new id. Some are not URIs, which the SDK stores and its gateway replaces."""
        return f"{kind}{self.random.choice(':' * 20 + ' ')}{next(self.numbers)}"

    async def send_command(self, actor, kind, mission=None, **payload):
        actor = sdk.Principal.agent(actor) if isinstance(actor, str) else actor
        group_id = mission.group_id if mission else payload.get("groupId")
        member = self.state.memberships.get(membership_key(group_id, actor.type.value, actor.id))
        is_coordinator = mission and mission.coordinator_id == actor.id
        self.now += timedelta(seconds=1)
        command = sdk.Command(
            action_id=self.generate_id("action"),
            kind=kind,
            actor=actor,
            group_id=group_id,
            session_epoch=self.state.sessions.get(actor.id),
            membership_epoch=member and member.epoch,
            coordinator_epoch=mission.coordinator_epoch if is_coordinator else None,
            issued_at=self.now,
            payload=payload,
            signature="unchecked",
        )
        await self.core.perform(command)

    async def register_agents(self):
        for agent in COORDINATORS + WORKERS:
            card = {"agentId": agent, "version": 1, "displayName": agent, "owner": "us"}
            card |= {"publicKey": self.public_key, "capabilities": [], "signature": "unchecked"}
            card["issuedAt"] = self.now.isoformat()
            await self.send_command(SYSTEM, sdk.CommandKind.REGISTER_AGENT_CARD, card=card)
            await self.send_command(SYSTEM, sdk.CommandKind.OPEN_AGENT_SESSION, agentId=agent)

    async def create_mission(
        self, kind="mission.create", parent=None, tokens=10**6, **extra_fields
    ):
        mission_id, coordinator = self.generate_id("mission"), self.random.choice(COORDINATORS)
        await self.send_command(
            parent.coordinator_id if parent else OWNER,
            kind,
            parent,
            missionId=mission_id,
            groupId=self.generate_id("group"),
            coordinatorId=coordinator,
            title=f"Título [/b] {mission_id}",
            objective="Get it done",
            definitionOfDone=["It works"],
            deadline=DEADLINE,
            budget={"modelTokens": tokens},
            coordinatorLeaseSeconds=SECONDS_PER_YEAR,
            **extra_fields,
        )
        mission = self.state.missions[mission_id]
        for worker in WORKERS:
            principal = {"type": "agent", "id": worker}
            roles, provisional = ["worker", "work_delegate"], self.random.random() < 0.3
            await self.send_command(
                coordinator,
                "membership.change",
                mission,
                principal=principal,
                roles=roles,
                provisional=provisional,
            )
        return mission

    async def post_message(self, mission, text):
        conversation = f"{mission.group_id}:mission"
        fields = {
            "messageId": self.generate_id("message"),
            "conversationId": conversation,
            "content": text,
        }
        await self.send_command(mission.coordinator_id, "message.post", mission, **fields)

    async def publish_artifact(self, mission, item, **lease_fields):
        content = self.generate_id("content").encode()
        digest = hashlib.sha256(content).hexdigest()
        path = self.directory / "artifacts" / digest[:2] / digest[2:]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        artifact = sdk.Artifact(
            id=self.generate_id("artifact"),
            content_hash=f"sha256:{digest}",
            media_type="text/plain",
            producing_agent_id=item.assignee_id,
            agent_card_version=1,
            mission_id=mission.id,
            group_id=mission.group_id,
            work_item_id=item.id,
            created_at=self.now,
            data_classification="internal",
            signature="pending",
        )
        artifact.signature = sign_canonical(artifact.signing_payload(), self.private_key)
        document = artifact.model_dump(mode="json", by_alias=True)
        await self.send_command(
            item.assignee_id, "artifact.publish", mission, artifact=document, **lease_fields
        )
