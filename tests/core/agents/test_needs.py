import asyncio
import shutil

import pytest

from missiondeck.agents.agent import Agent
from missiondeck.agents.credentials import AgentCredentials
from missiondeck.agents.session import AgentSession
from missiondeck.common.timestamps import SECONDS_PER_DAY, SECONDS_PER_HOUR
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.briefs import MissionBrief, WorkBrief
from missiondeck.missions.domain.attention import list_attention_items
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from tests.support.acp import build_folder
from tests.support.agents import expand_mission_id, list_need_kinds, list_needs
from tests.support.missions import PASSPHRASE, expect_rejection


async def test_needs_follow_the_workflow_from_plan_to_submission(team):
    planner, builder = team.coordinator, team.worker
    assert (await list_need_kinds(planner), await list_need_kinds(builder)) == (["plan"], [])
    work = (await planner.plan(team.mission, "build", WorkBrief(goal="Do", covers=["done-1"]))).work
    assert await list_need_kinds(planner) == ["assign"]
    await planner.offer(work, to=["builder"])
    assert (await list_need_kinds(planner), await list_need_kinds(builder)) == ([], ["offer"])
    await builder.accept(work)
    assert await list_need_kinds(builder) == ["start"]
    run = (await builder.start(work)).run
    assert [(need.kind, need.run) for need in await list_needs(builder)] == [("continue", run)]
    await team.submit_result(run)
    assert (await list_need_kinds(planner), await list_need_kinds(builder)) == (["verify"], [])
    await planner.verify(work, evidence="Read it")
    assert await list_need_kinds(planner) == ["submit"]
    await planner.submit_mission(team.mission)
    assert await list_need_kinds(planner) == []
    assert list((team.harness.root / ".missiondeck/receipts" / team.mission).glob("handoff-*"))


async def test_unmet_criterion_produces_a_plan_need(team):
    mission = team.create_mission(done=["Fast", "Correct"])
    await team.complete_work(mission=mission)
    [need] = [need for need in await list_needs(team.coordinator) if need.mission == mission]
    assert need.kind == "plan"
    assert "done-2: Correct" in need.text
    assert "Fast" not in need.text


async def test_start_need_requires_verified_dependencies_and_execution_approval(team):
    first = await team.start_work("first")
    risky = await team.offer_work("risky", depends_on=["first"], risk="destructive")
    await team.worker.accept(risky)
    await team.submit_result(first.run)
    await team.coordinator.verify(first.work, evidence="Read it")
    assert await list_need_kinds(team.worker) == []
    with expect_rejection("APPROVAL_REQUIRED"):
        await team.worker.start(risky)
    team.harness.owner.grant_execution(
        team.harness.get_mission(team.get_work_item(risky).id), team.get_work_item(risky)
    )
    assert await list_need_kinds(team.worker) == ["start"]


async def test_blocked_failed_and_expired_work_produces_coordinator_needs(team):
    started = await team.start_work()
    await team.worker.block(started.run, reason="No access", progress="Half done")
    assert [(need.kind, need.text) for need in await list_needs(team.coordinator)] == [
        ("blocked", "No access")
    ]
    await team.coordinator.unblock(started.work)
    assert "Half done" in (await list_needs(team.worker))[0].text
    await team.worker.fail((await team.worker.start(started.work)).run, reason="Out of ideas")
    assert await list_need_kinds(team.coordinator) == ["failed"]
    await team.coordinator.offer(started.work, to=["builder"])
    assert "Out of ideas" in (await list_needs(team.worker))[0].text
    await team.worker.accept(started.work)
    await team.worker.start(started.work)
    team.harness.clock_offset_seconds += SECONDS_PER_HOUR + 1
    assert (await list_need_kinds(team.coordinator), await list_need_kinds(team.worker)) == (
        ["assign"],
        ["start"],
    )


async def test_revise_need_persists_until_work_is_planned(team):
    await team.complete_work()
    await team.coordinator.submit_mission(team.mission)
    mission = team.harness.get_mission(expand_mission_id(team.mission))
    team.harness.owner.request_changes(mission.id, mission.revision, "Add a header")
    assert [(need.kind, need.text) for need in await list_needs(team.coordinator)] == [
        ("revise", "Add a header")
    ]
    rework = await team.coordinator.plan(
        team.mission, "again", WorkBrief(goal="Add it"), to=["builder"], supersedes="build"
    )
    assert await list_need_kinds(team.coordinator) == []
    assert [criterion.id for criterion in (await team.coordinator.show(rework.work)).criteria] == [
        "done-1"
    ]
    await team.coordinator.cancel_work(rework.work, reason="Wrong approach")
    assert await list_need_kinds(team.coordinator) == ["revise"]


async def test_proposal_is_authorized_or_acknowledged(team):
    await team.start_work()
    for goal in ("Add tests", "Rewrite it all"):
        await team.worker.propose(team.mission, WorkBrief(goal=goal))
    accepted_proposal, ignored_proposal = await list_needs(team.coordinator)
    tests = await team.coordinator.authorize(
        team.mission, accepted_proposal.proposal, "tests", to=["builder"]
    )
    await team.coordinator.ack(ignored_proposal.id)
    assert team.get_work_item(tests.work).contract.goal == "Add tests"
    assert await list_need_kinds(team.coordinator) == []


async def test_acknowledged_need_reappears_when_its_subject_changes(team):
    started = await team.start_work()
    await team.worker.block(started.run, reason="Once")
    await team.coordinator.ack((await list_needs(team.coordinator))[0].id)
    assert await list_need_kinds(team.coordinator) == []
    await team.coordinator.unblock(started.work)
    await team.worker.block((await team.worker.start(started.work)).run, reason="Twice")
    assert await list_need_kinds(team.coordinator) == ["blocked"]


async def test_message_needs_survive_damaged_queue_files_and_a_new_login(team, home):
    await team.start_work()
    team.harness.owner.post_message(expand_mission_id(team.mission), "Mind the deadline")
    for text in ("Which format?", "Which zone?"):
        await team.worker.post(team.mission, text, mentions=["planner"])
    directive, first, second = await list_needs(team.coordinator)
    assert (directive.kind, first.kind) == ("directive", "mention")
    assert await list_need_kinds(team.worker) == ["continue"]
    await team.coordinator.post(team.mission, "CSV", answers=first.id)

    team.coordinator.session.save_queues()
    for queue in home.rglob("queue-*.json"):
        queue.write_text("{")
    AgentCredentials(team.harness.workspace, "planner").write_session_epoch(1)
    planner = Agent.resume("planner", team.harness.workspace)
    assert await list_needs(planner) == [directive, second]
    await planner.ack(directive.id)
    assert await list_needs(await team.login("planner")) == [second]


async def test_needs_are_round_robin_across_groups(team):
    quiet_mission = team.create_mission()
    for index in range(5):
        await team.offer_work(f"busy{index}")
    await team.offer_work(mission=quiet_mission)
    assert {need.mission for need in (await team.worker.next(limit=2)).needs} == {
        team.mission,
        quiet_mission,
    }
    served_missions = []
    for _ in range(4):
        team.harness.clock_offset_seconds += 1
        [need] = (await team.worker.next(limit=1)).needs
        served_missions.append(need.mission)
        await (team.worker.accept if need.kind == "offer" else team.worker.start)(need.work)
    assert served_missions[0] != served_missions[1]
    assert served_missions[2:] == served_missions[:2]


async def test_wait_returns_on_a_need_or_a_timeout(team):
    assert (await team.worker.wait(timeout=0.05)).needs == []
    wait_task = asyncio.create_task(team.worker.wait(timeout=60))
    work = await team.offer_work()
    assert [need.work for need in (await wait_task).needs] == [work]


async def test_expired_coordinator_lease_is_renewed_by_a_command_or_next(team):
    for step in (team.offer_work, team.coordinator.next):
        team.harness.clock_offset_seconds += 2 * SECONDS_PER_DAY
        await step()
        lease = team.harness.get_mission(expand_mission_id(team.mission)).coordinator
        assert lease.epoch == 1
        assert lease.expires_at > team.harness.now()


async def test_child_owner_requests_changes_and_approves(team):
    planner, builder = team.coordinator, team.worker
    work = (await planner.plan(team.mission, "part", WorkBrief(goal="Do", covers=["done-1"]))).work
    brief = MissionBrief(objective="A part", done=["It works"], coordinator="builder")
    child = (await planner.create_child(work, brief)).child
    child_work = await builder.plan(
        child, "do", WorkBrief(goal="Do", covers=["done-1"]), to=["builder"]
    )
    await builder.accept(child_work.work)
    await team.submit_result((await builder.start(child_work.work)).run)
    await builder.verify(child_work.work, evidence="Looks right to me")
    await builder.submit_mission(child)
    assert [(need.kind, need.mission) for need in await list_needs(planner)] == [("child", child)]

    submission = await planner.review_child(child)
    assert all(evidence.self_reported for evidence in submission.criteria[0].evidence)
    with expect_rejection("AUTH_FORBIDDEN"):
        await builder.approve_child(child, revision=submission.revision)
    await planner.request_changes(child, revision=submission.revision, feedback="Explain it")
    assert await list_need_kinds(builder) == ["revise"]
    await builder.submit_mission(child)
    with expect_rejection("REVISION_CONFLICT"):
        await planner.approve_child(child, revision=submission.revision)
    await planner.approve_child(child, revision=(await planner.review_child(child)).revision)
    assert await list_need_kinds(planner) == ["submit"]


async def test_acp_folder_executes_work_and_is_pinned_again_after_an_edit(team):
    folder = build_folder(team.harness.root / "adr", "reviewing")
    brief = WorkBrief(goal="Decide", covers=["done-1"])
    work = (await team.coordinator.plan(team.mission, "adr", brief, folder="adr")).work
    assert await list_need_kinds(team.coordinator) == []
    folder.advance_to("completed")
    assert [need.kind for need in (await team.coordinator.wait(timeout=60)).needs] == ["verify"]
    await team.coordinator.verify(work, evidence="Read the ADR")

    folder.append_text("proposal.md", "\nAn afterthought.\n")
    proposal, _ = await list_needs(team.coordinator)
    await team.coordinator.authorize(team.mission, proposal.proposal, "adr-2")
    assert await list_need_kinds(team.coordinator) == ["verify"]
    shutil.rmtree(folder)
    assert "afterthought" in (await team.coordinator.artifact(f"{work}-2", "proposal.md")).text


async def test_cancelled_dependency_produces_a_stranded_need(team):
    first = await team.offer_work("first")
    second = await team.offer_work("second", depends_on=["first"])
    await team.worker.accept(second)
    await team.coordinator.cancel_work(first, reason="Not needed")
    assert [(need.kind, need.work) for need in await list_needs(team.coordinator)] == [
        ("stranded", second)
    ]
    [row] = list_attention_items(
        team.harness.workspace.get_view(expand_mission_id(team.mission)), team.harness.now()
    )
    assert row.reason == "second waits for first, which was cancelled"
    await team.coordinator.cancel_work(second, reason="Planned anew")
    assert await list_need_kinds(team.coordinator) == ["plan"]


@pytest.mark.parametrize(("role", "is_self_reported"), [("coordinator", True), ("worker", False)])
async def test_child_evidence_is_self_reported_if_the_approver_did_the_work(
    team, role, is_self_reported
):
    planner, holder = team.coordinator, getattr(team, role)
    part = (await planner.plan(team.mission, "part", WorkBrief(goal="Do", covers=["done-1"]))).work
    brief = MissionBrief(objective="Do", done=["Done"], coordinator=holder.name)
    child = (await planner.create_child(part, brief)).child
    work = (await holder.plan(child, "all", WorkBrief(goal="Do"), to=[holder.name])).work
    await holder.accept(work)
    (team.harness.root / "result.txt").write_text("done")
    await holder.submit((await holder.start(work)).run, evidence="Ran it", files=["result.txt"])
    await holder.verify(work, evidence="Read it")
    await holder.submit_mission(child)
    await planner.approve_child(child, revision=(await planner.review_child(child)).revision)
    assert [evidence.self_reported for evidence in team.get_work_item(part).evidence] == [
        is_self_reported
    ]


async def test_post_with_answers_declines_an_offer(team):
    work = await team.offer_work()
    [offer] = await list_needs(team.worker)
    for invalid_call in (team.worker.ack(work), team.worker.post(work, "No", answers=work)):
        with expect_rejection("SCHEMA_VALIDATION_FAILED", "is not a need"):
            await invalid_call
    await team.worker.post(work, "Not my field", mentions=["planner"], answers=offer.id)
    assert (await list_need_kinds(team.coordinator), await list_need_kinds(team.worker)) == (
        ["mention"],
        [],
    )
    await team.coordinator.offer(work, to=["planner"])


async def test_login_after_a_restore_discards_cached_queues(team, tmp_path):
    harness, mission = team.harness, expand_mission_id(team.mission)
    export_workspace(harness.workspace, tmp_path / "backup.zip")
    harness.owner.post_message(mission, "Lost with the disk")
    await team.coordinator.next()
    team.coordinator.session.save_queues()

    (restored := tmp_path / "restored").mkdir()
    import_workspace(restored, tmp_path / "backup.zip")
    with Workspace(restored) as workspace:
        owner = Owner.unlock(workspace, PASSPHRASE)
        owner.acknowledge_faults(workspace.verifier.verify_workspace())
        owner.post_message(mission, "Start again")
        async with Agent.login("planner", workspace) as planner:
            assert (await list_needs(planner))[0].text == "Start again"


async def test_saved_queue_is_restored_with_its_released_keys(team):
    work_id = team.get_work_item((await team.start_work()).work).id
    await team.coordinator.post(team.mission, "Hello", mentions=["builder"])
    await team.worker.next()
    session, group_id = team.worker.session, ids.get_group_id(work_id)
    session.save_queues()
    expected_keys = (
        "agent_id delivered membership_epoch coordinator_epoch holdings runs setbacks mail "
        "criteria_met changes_requested has_folders turn_times due_times mission_deadline"
    )
    assert set(session.credentials.read_queue(group_id)) == set(expected_keys.split())
    restored_queue = AgentSession(session.credentials, session.epoch).get_queue(group_id)
    assert restored_queue == session.get_queue(group_id)
    assert restored_queue.ownership_epochs == {work_id: 1}
