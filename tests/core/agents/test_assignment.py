"""Selection bases, vouching, declines, failure Evidence and Context Packages."""

import json

from missiondeck.crypto.signer import has_valid_signature
from missiondeck.missions.attestation import attest_capabilities
from missiondeck.missions.audit import audit
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.capabilities import list_verified_capabilities
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import AgentCard
from missiondeck.missions.protocol.kinds import CommandKind, EventKind
from tests.support.agents import expand_mission_id, list_need_kinds, list_needs
from tests.support.missions import expect_rejection
from tests.support.schemas import get_schema_validator

PYTHON = {"id": "code.python", "version": "1.0.0"}
BUILDER_ID = ids.build_agent_id("builder")


def read_last_payload(team, kind):
    mission_id = expand_mission_id(team.mission)
    return team.harness.workspace.list_events(mission_id, kinds=[kind])[-1]["payload"]


async def read_offer_basis(team, name):
    await team.offer_work(name, capabilities=["code.python"], budget="$2")
    return read_last_payload(team, EventKind.WORK_OFFERED)["selectionBases"][BUILDER_ID]


async def test_capability_is_verified_only_while_the_owner_vouches(team):
    credentials, owner = team.worker.session.credentials, team.harness.owner
    credentials.register_agent(["code.python"])
    basis = await read_offer_basis(team, "declared")
    assert (basis["requiredCapabilities"], basis["verifiedMatches"]) == ([PYTHON], [])
    assert basis["policyRulesApplied"] == ["self-declared-capabilities"]
    assert attest_capabilities(owner, "builder", ["code.python"]) == ["code.python@1.0.0"]
    credentials.register_agent(["code.python", "code.rust"])
    basis = await read_offer_basis(team, "vouched")
    assert (basis["verifiedMatches"], basis["expectedCost"]) == ([PYTHON], 2)
    [info] = [agent for agent in (await team.worker.agents()).agents if agent.name == "builder"]
    assert info.verified_capabilities == ["missiondeck.general@1.0.0", "code.python@1.0.0"]
    credentials.register_agent(["code.python@2.0.0"])
    assert (await read_offer_basis(team, "upgraded"))["verifiedMatches"] == []
    attest_capabilities(owner, "builder", ["code.python"])
    assert attest_capabilities(owner, "builder", ["code.python"], is_withdrawal=True) == []
    assert (await read_offer_basis(team, "withdrawn"))["verifiedMatches"] == []
    with expect_rejection("INVALID_COMMAND", "does not declare code.go"):
        attest_capabilities(owner, "builder", ["code.go"])
    assert audit(team.harness.workspace) == []


async def test_attestation_cannot_be_copied_or_claimed(team):
    harness = team.harness
    team.coordinator.session.credentials.register_agent(["code.python"])
    card = team.worker.session.credentials.register_agent(["code.python"]).card
    attest_capabilities(harness.owner, "planner", ["code.python"])
    vouched = team.coordinator.session.credentials.find_agent_record().card.to_wire()
    copied = AgentCard.parse_document(card.to_wire() | {"extensions": vouched["extensions"]})
    verified = list_verified_capabilities(copied, harness.workspace.owner_keys)
    assert [capability.id for capability in verified] == ["missiondeck.general"]
    basis = await read_offer_basis(team, "build") | {"verifiedMatches": [PYTHON]}
    offer = read_last_payload(team, EventKind.WORK_OFFERED)
    payload = {key: offer[key] for key in ("workItemId", "candidateAgentIds")}
    draft = CommandKind.OFFER_WORK, payload | {"selectionBases": {BUILDER_ID: basis}}
    with expect_rejection("AUTH_FORBIDDEN", "has not vouched for code.python"):
        team.coordinator.session.send_commands(offer["workItemId"], draft, as_coordinator=True)


async def test_basis_cites_earlier_work_and_the_next_free_slot(team):
    team.worker.session.credentials.register_agent(max_concurrency=1)
    verified_work = await team.complete_work("first")
    started = await team.start_work("second")
    await team.offer_work("third")
    basis = read_last_payload(team, EventKind.WORK_OFFERED)["selectionBases"][BUILDER_ID]
    assert basis["reliabilityEvidence"] == [team.get_work_item(verified_work).id]
    assert basis["availabilityEstimate"] == started.lease_expires_at


async def test_last_decline_returns_the_work_to_the_coordinator(team):
    other = await team.login("other")
    brief = WorkBrief(goal="Build")
    work = (await team.coordinator.plan(team.mission, "build", brief, to=["builder", "other"])).work
    await team.worker.decline(work, reason="capacity", detail="Busy today")
    assert await list_needs(team.worker) == await list_needs(team.coordinator) == []
    for call in (team.worker.accept(work), team.worker.decline(work, reason="budget")):
        with expect_rejection("AUTH_FORBIDDEN"):
            await call
    await other.decline(work, reason="capability")
    [need] = await list_needs(team.coordinator)
    assert need.kind == "assign"
    assert (
        need.text == "Build\nbuilder declined (capacity): Busy today; other declined (capability)"
    )
    await team.coordinator.offer(work, to=["builder"])
    assert await list_need_kinds(team.worker) == ["offer"]
    assert audit(team.harness.workspace) == []


async def test_failure_and_rejection_carry_signed_evidence(team):
    await team.worker.fail((await team.start_work("failed")).run, reason="No network")
    [report] = read_last_payload(team, EventKind.WORK_FAILED)["evidence"]
    assert (report["type"], report["result"]) == ("failure_report", "failed")
    assert (report["method"], report["generatedBy"]["id"]) == ("No network", BUILDER_ID)
    work = (await team.submit_result((await team.start_work("rejected")).run)).work
    await team.coordinator.reject(work, reason="x" * 5000)
    [report] = read_last_payload(team, EventKind.WORK_FAILED)["evidence"]
    assert report["artifactHashes"] == [ref.hash for ref in team.get_work_item(work).artifacts]
    assert audit(team.harness.workspace) == []
    get_schema_validator("evidence").validate(report)


async def test_replacement_coordinator_gets_a_signed_context_package(team):
    harness, mission_id = team.harness, expand_mission_id(team.mission)
    work = await team.complete_work("done")
    await team.worker.block((await team.start_work("stuck")).run, reason="No schema")
    message_id = harness.owner.post_message(mission_id, "Use the v2 tables")
    deputy = await team.login("deputy")
    harness.owner.replace_coordinator(mission_id, "deputy")
    assert "context" in await list_need_kinds(deputy)
    package = (await deputy.context(team.mission)).package
    assert "context" not in await list_need_kinds(deputy)
    assert package["decisions"][0]["description"] == "The owner wrote: Use the v2 tables"
    assert package["unresolvedQuestions"] == ["stuck is blocked: No schema"]
    assert package["artifactHashes"] == [ref.hash for ref in team.get_work_item(work).artifacts]
    with harness.authority.read_state() as state:
        key = state.get_agent(package["generatedBy"]["id"]).public_key
    assert has_valid_signature(package, key, package["generatedAt"])
    assert (await deputy.context(team.mission)).package == package
    harness.owner.redact_message(mission_id, message_id, "A secret")
    updated = (await deputy.context(team.mission)).package
    assert updated["previousContextPackageId"] == package["contextPackageId"]
    assert (updated["version"], "v2 tables" in json.dumps(updated)) == (2, False)
    get_schema_validator("context-package").validate(updated)


async def test_late_worker_gets_its_work_item_but_no_earlier_conversation(team):
    harness, mission_id = team.harness, expand_mission_id(team.mission)
    started = await team.start_work("build")
    harness.owner.post_message(mission_id, "For the Coordinator")
    harness.owner.post_message(mission_id, "Keep the old API", team.get_work_item(started.work).id)
    await team.worker.checkpoint(started.run, progress="The parser is done")
    await team.coordinator.reject(started.work, reason="Too slow")
    late = await team.login("late")
    with expect_rejection("MEMBERSHIP_REQUIRED"):
        await late.context(started.work)
    await team.coordinator.offer(started.work, to=["late"])
    package = (await late.context(started.work)).package
    assert "The parser is done" in package["summary"]
    assert [entry["description"] for entry in package["decisions"]] == [
        "The owner wrote: Keep the old API",
        "Agent planner failed build: Too slow",
    ]
    assert (await late.context(team.mission)).package["decisions"] == []
