import asyncio
import os
import shutil
import stat
from pathlib import Path

import pytest

from missiondeck.agents.agent import Agent
from missiondeck.common.filesystem import UnreadableFileError
from missiondeck.missions.briefs import MissionBrief, WorkBrief
from missiondeck.missions.presence import read_presence
from missiondeck.missions.protocol import ids
from missiondeck.review.poll import review
from tests.support.agents import AgentTeam, expand_mission_id, list_need_kinds
from tests.support.missions import WorkspaceFixture, expect_rejection


async def test_publish_accepts_only_regular_files_inside_the_project(team, tmp_path):
    root, run = team.harness.root, (await team.start_work()).run
    (tmp_path / "secret").write_text("key")
    (root / "link").symlink_to(tmp_path / "secret")
    (root / "up").symlink_to(tmp_path)
    os.mkfifo(root / "pipe")
    outside_paths = ("../secret", str(tmp_path / "secret"), "link", "up/secret")
    for path in (*outside_paths, ".missiondeck/authority.sqlite"):
        with expect_rejection("AUTH_FORBIDDEN"):
            await team.worker.publish(run, files=[path])
    for path in ("pipe", "absent", "."):
        with pytest.raises(UnreadableFileError):
            await team.worker.publish(run, files=[path])
    assert not list((root / ".missiondeck").glob("artifacts/*/*"))


async def test_submit_stores_a_copy_of_each_file(team):
    root, started = team.harness.root, await team.start_work()
    (root / "src").mkdir()
    for name in ("src/早い.py", "log.txt"):
        (root / name).write_text(name)
    published = await team.worker.publish(started.run, files=["src/../src/早い.py"])
    await team.worker.submit(
        started.run, evidence="Ran it", proof=["./log.txt"], artifacts=published.artifacts
    )
    (root / "log.txt").write_text("rewritten")
    detail = await team.coordinator.show(started.work)
    assert [Path(info.path).read_text() for info in detail.artifacts] == ["src/早い.py", "log.txt"]
    assert [info.name for info in detail.artifacts] == ["src/早い.py", "log.txt"]
    assert detail.criteria[0].evidence[0].level == "self_reported"


async def test_evidence_without_proof_is_self_reported(team):
    started = await team.start_work()
    await team.submit_result(started.run)
    assert (await team.coordinator.show(started.work)).criteria[0].evidence[0].self_reported


async def test_rejected_plan_creates_no_work_item(team):
    with expect_rejection("AUTH_REQUIRED", "register nobody"):
        await team.coordinator.plan(team.mission, "build", WorkBrief(goal="Do"), to=["nobody"])
    with expect_rejection("INVALID_COMMAND", "not an ACP folder"):
        await team.coordinator.plan(team.mission, "build", WorkBrief(goal="Do"), folder="absent")
    assert (await team.coordinator.show(team.mission)).work == []


async def test_reads_are_limited_by_membership_and_visible_after(team):
    await team.coordinator.post(team.mission, "Before")
    for query in (team.worker.show, team.worker.events, team.worker.messages):
        with expect_rejection("MEMBERSHIP_REQUIRED"):
            await query(team.mission)
    assert (await team.worker.missions()).missions == []

    await team.coordinator.add_member(team.mission, "builder", roles=["observer"])
    await team.coordinator.post(team.mission, "After")
    assert [info.text for info in (await team.worker.messages(team.mission)).messages] == ["After"]
    assert (await team.worker.events(team.mission)).events[0].text == "made builder observer"
    with expect_rejection("AUTH_FORBIDDEN", "observer"):
        await team.worker.post(team.mission, "May I?")
    await team.coordinator.add_member(team.mission, "builder", visible_after=0)
    assert len((await team.worker.messages(team.mission)).messages) == 2

    await team.coordinator.remove_member(team.mission, "builder")
    with expect_rejection("MEMBERSHIP_REQUIRED"):
        await team.worker.messages(team.mission)
    with expect_rejection("MEMBERSHIP_REQUIRED", "would not receive"):
        await team.coordinator.post(team.mission, "Hello?", mentions=["builder"])


async def test_changed_membership_is_stale_until_next(team):
    await team.start_work()
    await team.coordinator.add_member(team.mission, "builder", roles=["worker", "reviewer"])
    with expect_rejection("MEMBERSHIP_STALE"):
        await team.worker.post(team.mission, "Late")
    await team.worker.next()
    await team.worker.post(team.mission, "Caught up")


async def test_reassigned_coordinator_cannot_use_its_first_epoch(team):
    await team.coordinator.next()
    for name in ("builder", "planner"):
        team.harness.owner.replace_coordinator(expand_mission_id(team.mission), name)
    with expect_rejection("AUTH_STALE_COORDINATOR"):
        await team.offer_work()
    await team.coordinator.next()
    await team.offer_work()


async def test_messages_are_corrected_retracted_and_redacted(team):
    await team.start_work()
    mission, builder = team.mission, team.worker
    message_refs = [
        (await builder.post(mission, text, mentions=["planner"])).message for text in "abc"
    ]
    leaked_message = (await builder.post(mission, "password: hunter2")).message
    await builder.correct(mission, message_refs[0], "A", reason="Case")
    await builder.retract(mission, message_refs[1], reason="Wrong")
    await builder.redact(mission, message_refs[2], reason="Private")
    await team.coordinator.redact(mission, leaked_message, reason="A secret")
    states_and_texts = [
        (info.state, info.text) for info in (await builder.messages(mission)).messages
    ]
    assert states_and_texts == [
        ("corrected", "A"),
        ("retracted", "b"),
        ("redacted", None),
        ("redacted", None),
    ]
    assert await list_need_kinds(team.coordinator) == ["mention"]
    store_files = (team.harness.root / ".missiondeck").glob("authority.sqlite*")
    assert not any(b"hunter2" in path.read_bytes() for path in store_files)


async def test_renew_extends_the_lease(team):
    started = await team.start_work()
    await team.worker.renew(started.run, seconds=7200)
    assert team.get_work_item(started.work).lease.expires_at > started.lease_expires_at


async def test_record_usage_is_limited_by_the_budget(team):
    builder, started = team.worker, await team.start_work(budget={"modelTokens": 100})
    await builder.record_usage(started.run, usage={"modelTokens": 60})
    with expect_rejection("BUDGET_EXCEEDED"):
        await builder.record_usage(started.run, usage={"modelTokens": 60})
    assert (await builder.show(started.work)).budget_left == {"modelTokens": 40}


async def test_depend_adds_a_dependency_and_cancel_work_cancels(team):
    planner = team.coordinator
    await team.offer_work("build")
    later = await team.offer_work("later")
    await planner.depend(later, "build")
    assert (await planner.show(later)).item.depends_on == ["build"]
    await planner.cancel_work(later, reason="Not needed")
    assert team.get_work_item(later).state == "cancelled"


async def test_withdraw_reactivates_the_mission(team):
    await team.complete_work()
    await team.coordinator.submit_mission(team.mission)
    await team.coordinator.withdraw(team.mission, reason="One more thing")
    assert (await team.coordinator.show(team.mission)).state == "active"


async def test_child_owner_replaces_its_coordinator_and_cancels_it(team):
    planner, part = team.coordinator, await team.offer_work("part")
    brief = MissionBrief(objective="A part", done=["It works"], coordinator="builder")
    child = (await planner.create_child(part, brief)).child
    await planner.replace_coordinator(child, coordinator="dev")
    assert (await planner.show(child)).coordinator == "dev"
    await planner.cancel_child(child, reason="Too slow")
    assert team.get_work_item(part).state == "open"


async def test_terminate_fails_the_mission(team):
    await team.coordinator.terminate(team.mission, reason="Infeasible")
    assert (await team.coordinator.show(team.mission)).state == "failed"


async def test_agents_cannot_approve_a_root_mission(team):
    await team.complete_work()
    await team.coordinator.submit_mission(team.mission)
    revision = (await team.coordinator.show(team.mission)).revision
    with expect_rejection("AUTH_FORBIDDEN", "human owner"):
        await team.coordinator.approve_child(team.mission, revision=revision)
    with expect_rejection("AUTH_FORBIDDEN", "Coordinator"):
        await team.worker.withdraw(team.mission, reason="Mine now")


async def test_emitted_receipt_joins_the_mission_chain(team):
    started = await team.start_work()
    [dispatch] = (await team.worker.receipts_list(mission=team.mission)).receipts
    assert dispatch.work == started.work
    payload = {"schema": "acme.tests.v1", "passed": 3}
    emitted = await team.worker.receipts_emit(
        payload=payload, mission=team.mission, parents=[dispatch.id]
    )
    await team.worker.receipts_emit(payload=payload, parents=[emitted.receipt])
    await team.submit_result(started.run)
    await team.coordinator.verify(started.work, evidence="Read it")
    await team.coordinator.submit_mission(team.mission)
    assert review(team.harness.workspace, expand_mission_id(team.mission)).go

    log = Path(emitted.file)
    log.write_text(log.read_text().replace('"passed":3', '"passed":4', 1))
    [problem] = (await team.coordinator.receipts_list(mission=team.mission)).problems
    assert "digest mismatch" in problem


async def test_acp_operations_require_no_workspace(tmp_path):
    async with Agent.login("a", tmp_path) as first, Agent.login("b", tmp_path) as second:
        await first.acp_init("talk", objective="Agree", participants=["a", "b"], gates=["Agreed"])
        assert not (await second.acp_wait("talk", timeout=0.05)).ready
        await first.acp_append("talk", event="proposal_submitted", summary="Look")
        assert (await second.acp_wait("talk")).step == "review"
        [folder] = (await second.acp_list()).folders
        assert (folder.phase, folder.valid) == ("reviewing", True)


async def test_presence_reflects_active_work_and_expires(team):
    def get_status():
        return read_presence(team.harness.workspace)[ids.build_agent_id("builder")]

    assert get_status() == "online"
    await team.start_work()
    assert get_status() == "busy"
    team.harness.clock_offset_seconds += 1000
    assert get_status() == "offline"
    await team.login("builder")
    await team.worker.__aexit__()  # A replaced session cannot report Presence.
    assert get_status() == "online"


async def test_key_file_is_private_and_never_regenerated(team, home):
    [key] = home.glob("data/agents/*/builder/key.json")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    shutil.rmtree(key.parent)
    with expect_rejection("AUTH_REQUIRED", "MISSIONDECK_HOME"):
        await team.login("builder")


async def test_reserved_and_invalid_agent_names_are_rejected(team):
    for name in ("acp-bridge", "missiondeck.planner"):
        with expect_rejection("AUTH_FORBIDDEN", "built-in"):
            await team.login(name)
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        await team.login("../planner")


async def test_command_retries_while_the_shared_store_is_unavailable(postgres, tmp_path):
    harness = WorkspaceFixture(tmp_path / "shared", store=postgres.get_url())
    with harness.workspace:
        async with AgentTeam(harness) as team:
            wait_task = asyncio.create_task(team.worker.wait(timeout=60))
            postgres.stop()
            offer_task = asyncio.create_task(team.offer_work())
            await asyncio.to_thread(postgres.start)
            work = await offer_task
            assert [need.work for need in (await wait_task).needs] == [work]


async def test_sibling_work_is_named_by_reference_or_bare_name(team):
    first = await team.offer_work("first")
    foreign_work = await team.offer_work("first", team.create_mission())
    for index, name in enumerate([first, "first"]):
        later = await team.offer_work(f"later{index}", depends_on=[name])
        assert (await team.coordinator.show(later)).item.depends_on == ["first"]
    with expect_rejection("INVALID_COMMAND", "another Mission"):
        await team.coordinator.plan(
            team.mission, "again", WorkBrief(goal="Do"), supersedes=foreign_work
        )
    with expect_rejection("INVALID_COMMAND", "no WorkItem frist"):
        await team.coordinator.messages(f"{team.mission}/frist")


async def test_submit_rejects_two_versions_of_one_file(team):
    started, path = await team.start_work(), team.harness.root / "result.txt"
    path.write_text("draft")
    draft = (await team.worker.publish(started.run, files=[path.name])).artifacts
    path.write_text("final")
    with expect_rejection("SCHEMA_VALIDATION_FAILED", "2 versions of result.txt"):
        await team.worker.submit(started.run, files=[path.name], artifacts=draft, evidence="Ran it")
    await team.worker.submit(started.run, artifacts=draft, evidence="Ran it")
    assert (await team.coordinator.artifact(started.work, path.name)).text == "draft"


async def test_record_usage_accepts_zero_amounts(team):
    started = await team.start_work()
    await team.worker.record_usage(started.run, usage={"modelTokens": 5, "toolCalls": 0})
    assert (await team.coordinator.show(team.mission)).budget_free == {"modelTokens": 995}
