"""The scenarios: random Commands, or many Messages."""

from contextlib import suppress

from driver import (
    COORDINATORS,
    CORE_PREFIX,
    DEADLINE,
    OWNER,
    POLICIES,
    SECONDS_PER_YEAR,
    SYSTEM,
    WORKERS,
    CoreDriver,
)
from missionweaveprotocol import models as sdk
from missionweaveprotocol.core import MissionWeaveProtocolError


class ScenarioDriver(CoreDriver):
    def list_work_actions(self, mission, item):
        """Return weighted Commands that may be valid now. The SDK decides which are."""
        coordinator = mission.coordinator_id
        holder = item.assignee_id or "nobody"
        choose = self.random.choice
        epoch = {"ownershipEpoch": item.ownership_epoch or 1}
        lease_fields = epoch | {"executionLeaseId": item.execution_lease_id}
        checkpoint = {
            "checkpoint": {"phase": self.generate_id("phase"), "createdAt": self.now.isoformat()}
        }
        evidence = [{"kind": "test", "description": "It ran"}]
        other = choose(list(self.state.work_items))

        def build_action(weight, actor, kind, **extra_fields):
            return weight, lambda: self.send_command(
                actor, kind, mission, workItemId=item.id, **extra_fields
            )

        def create_child():
            fields = {"parentWorkItemId": item.id, "failurePolicy": choose(POLICIES)}
            return self.create_mission("mission.create_child", mission, tokens // 10, **fields)

        tokens = item.contract.budget.model_tokens
        offer = build_action(
            10, coordinator, "work.offer", candidateAgentIds=[choose(WORKERS)], selectionBasis={}
        )
        by_status = {
            "open": [
                offer,
                (1.5, create_child),
                build_action(
                    2, coordinator, f"{CORE_PREFIX}work_dependency_add", dependencyId=other
                ),
            ],
            "offered": [
                offer,
                build_action(30, choose(item.offered_agent_ids or [""]), "work.accept_offer"),
            ],
            "queued": [
                build_action(10, holder, "work.start", **epoch),
                build_action(
                    5,
                    OWNER,
                    "approval.grant_execution",
                    **epoch,
                    approvalId=self.generate_id("leave"),
                    operations=["run"],
                ),
                (0.3, create_child),
                (1, offer[1]),
            ],
            "active": [
                (8, lambda: self.publish_artifact(mission, item, **lease_fields)),
                build_action(
                    8,
                    holder,
                    "work.submit",
                    **lease_fields,
                    artifactIds=list(item.artifact_ids),
                    evidence=evidence,
                ),
                build_action(2, holder, "work.checkpoint", **lease_fields, **checkpoint),
                build_action(2, holder, "work.block", **lease_fields, **checkpoint, reason="stuck"),
                build_action(
                    2,
                    holder,
                    f"{CORE_PREFIX}work_execution_lease_renew",
                    **lease_fields,
                    leaseSeconds=600,
                ),
                build_action(
                    4,
                    holder,
                    f"{CORE_PREFIX}resource_usage_record",
                    **lease_fields,
                    usageDelta={"modelTokens": 3},
                ),
                (
                    1,
                    lambda: self.send_command(
                        SYSTEM, sdk.CommandKind.OPEN_AGENT_SESSION, agentId=holder
                    ),
                ),
                (1, offer[1]),
            ],
            "blocked": [build_action(5, coordinator, "work.unblock")],
            "submitted": [build_action(10, coordinator, "work.accept_result", evidence=evidence)],
            "failed": [offer],
        }
        endings = [
            build_action(0.2, coordinator, kind, reason="no good")
            for kind in ("work.fail", "work.cancel")
        ]
        return by_status.get(item.status, []) + endings

    def list_mission_actions(self, mission, work):
        coordinator, choose = mission.coordinator_id, self.random.choice
        contract = {"goal": "A part", "deliverables": ["a file"], "acceptanceCriteria": ["Good"]}
        contract |= {
            "deadline": DEADLINE,
            "budget": {"modelTokens": mission.budget.model_tokens // 9},
        }
        contract["executionApproval"] = choose(["not_required"] * 4 + ["human_required"])
        hashes = [
            entry.content_hash
            for entry in self.state.artifacts.values()
            if entry.mission_id == mission.id
        ]
        message_ids = [
            entry.id for entry in self.state.messages.values() if entry.group_id == mission.group_id
        ]
        amend = {
            "amendmentId": self.generate_id("amend"),
            "messageId": choose(message_ids or ["-"]),
            "reason": "oops",
        }
        signed = {"missionRevision": mission.submitted_revision or 1}
        approval = {"approvalId": self.generate_id("approval"), "acceptancePolicyVersion": "1"}

        def build_action(weight, actor, kind, **payload):
            return weight, lambda: self.send_command(actor, kind, mission, **payload)

        if mission.status == "awaiting_approval":
            hashes = list(mission.submitted_artifact_hashes)
            return [
                build_action(
                    2, mission.owner, "mission.approve", **signed, **approval, artifactHashes=hashes
                ),
                build_action(
                    1, mission.owner, "mission.request_changes", **signed, feedback="Again"
                ),
            ]
        return [
            build_action(
                6 / (1 + len(work)) ** 4,
                coordinator,
                "work.authorize",
                workItemId=self.generate_id("work"),
                contract=contract,
            ),
            build_action(
                0.3,
                choose(WORKERS),
                "work.propose",
                proposalId=self.generate_id("idea"),
                contract=contract,
            ),
            build_action(4, coordinator, "mission.submit_for_approval", artifactHashes=hashes),
            build_action(
                0.2,
                mission.owner,
                "mission.assign_coordinator",
                coordinatorId=choose(COORDINATORS),
                leaseSeconds=SECONDS_PER_YEAR,
            ),
            build_action(
                0.2, coordinator, "mission.renew_coordinator", leaseSeconds=SECONDS_PER_YEAR
            ),
            build_action(
                0.05,
                coordinator,
                "membership.end",
                principal={"type": "agent", "id": choose(WORKERS)},
            ),
            build_action(0.08, mission.owner, "mission.cancel", reason="Not needed"),
            build_action(0.1, coordinator, "mission.terminate", reason="Cannot be done"),
            (1, lambda: self.post_message(mission, self.generate_id("text") + ".")),
            build_action(
                0.5,
                coordinator,
                "message.correct",
                **amend,
                replacementContent=self.generate_id("text") + ".",
            ),
            build_action(0.2, coordinator, "message.retract", **amend),
            build_action(0.5, coordinator, "message.redact", **amend),
        ]

    async def run_random_commands(self, steps):
        for _ in range(steps):
            missions = list(self.state.missions.values())
            live = [entry for entry in missions if entry.status in ("active", "awaiting_approval")]
            approved_ids = [
                entry.id
                for entry in missions
                if entry.status == "approved" and entry.owner == OWNER
            ]
            if len(live) < 2 and approved_ids:
                await self.create_mission(
                    "mission.create_follow_up", followUpOfMissionId=approved_ids[-1]
                )
            elif len(live) < 2:
                await self.create_mission()
            else:
                await self.run_random_action(self.random.choice(live))

    async def run_random_action(self, mission):
        work = [entry for entry in self.state.work_items.values() if entry.mission_id == mission.id]
        actions = self.list_mission_actions(mission, work)
        actions += [action for item in work for action in self.list_work_actions(mission, item)]
        weights, callbacks = zip(*actions, strict=True)
        with suppress(MissionWeaveProtocolError, ValueError):
            await self.random.choices(callbacks, weights)[0]()

    async def post_messages(self, events):
        mission = await self.create_mission()
        while self.state.group_sequences[mission.group_id] < events:
            await self.post_message(mission, f"{self.random.getrandbits(400):x}")
