"""Asking the owner, waiting for the answer, and erasing both."""

import asyncio
import sqlite3

import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.protocol import ids
from missiondeck.review.poll import review
from tests.support.agents import expand_mission_id, list_need_kinds, list_needs
from tests.support.missions import expect_rejection


def get_view(team):
    return team.harness.workspace.get_view(expand_mission_id(team.mission))


def answer_last_question(team, text):
    team.harness.owner.answer_question(get_view(team).questions[-1], text)


async def wait_for_question(team):
    while not get_view(team).questions:
        await asyncio.sleep(0.01)


def read_store_bytes(team):
    paths = team.harness.workspace.store_directory.glob("*.sqlite*")
    return b"".join(path.read_bytes() for path in paths)


async def test_ask_waits_for_the_answer(team):
    await team.start_work()
    task = asyncio.create_task(
        team.worker.ask(team.mission, "Which format?", choices=["CSV", "JSON"], wait=60)
    )
    await wait_for_question(team)
    [question] = get_view(team).questions
    assert (question.asker, question.text) == ("builder", "Which format?")
    assert question.choices == ("CSV", "JSON")
    answer_last_question(team, "JSON")
    result = await task
    assert (result.question, result.answer, result.advice) == (question.short_id, "JSON", None)
    assert audit(team.harness.workspace) == []


async def test_a_directive_interrupts_ask(team):
    task = asyncio.create_task(team.coordinator.ask(team.mission, "Which format?", wait=600))
    await wait_for_question(team)
    team.harness.owner.post_message(expand_mission_id(team.mission), "Stop")
    assert (await task).answer is None


async def test_wait_defers_an_active_run_and_renews_its_lease(team):
    started = await team.start_work()
    await team.worker.ask(team.mission, "Which format?")
    for _ in range(3):
        team.harness.clock_offset_seconds += 3300
        assert (await team.worker.wait(timeout=0)).needs == []
    assert await list_need_kinds(team.worker) == ["continue"]
    answer_last_question(team, "CSV")
    assert [need.kind for need in (await team.worker.wait()).needs] == ["answer", "continue"]
    await team.submit_result(started.run)


async def test_an_answer_unblocks_the_askers_work(team):
    started = await team.start_work()
    await team.worker.ask(team.mission, "Which key?")
    await team.worker.block(started.run, reason="No key")
    answer_last_question(team, "The staging key")
    assert await list_need_kinds(team.worker) == ["answer", "start"]
    assert audit(team.harness.workspace) == []


async def test_the_owner_unblocks_only_the_blockage_that_was_shown(team):
    started = await team.start_work()
    await team.worker.block(started.run, reason="No key")
    shown_item = team.get_work_item(started.work)
    team.harness.owner.unblock_work(shown_item, "Use the staging key")
    directive, start = await list_needs(team.worker)
    assert (directive.text, start.kind) == ("Use the staging key", "start")
    await team.worker.block((await team.worker.start(started.work)).run, reason="Drop the table?")
    with expect_rejection("REVISION_CONFLICT"):
        team.harness.owner.unblock_work(shown_item, "Yes")
    assert audit(team.harness.workspace) == []


@pytest.mark.parametrize("choices", [[" "], list("abcdefghij")])
async def test_invalid_choices_are_rejected(team, choices):
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        await team.coordinator.ask(team.mission, "Which?", choices=choices)


async def test_a_mention_of_the_owner_is_a_question(team):
    owner_id = team.harness.workspace.organization.owner.id
    for name in ("owner", owner_id, ids.shorten_id(owner_id)):
        posted = await team.coordinator.post(team.mission, f"Hello {name}", mentions=[name])
        question = get_view(team).questions[-1]
        assert (question.short_id, question.text) == (posted.question, f"Hello {name}")
    assert [need.kind for need in (await team.coordinator.wait()).needs] == ["plan"]


@pytest.mark.parametrize("result_field", ["message", "question"])
async def test_redacting_a_mention_erases_its_only_text(team, result_field):
    posted = await team.coordinator.post(team.mission, "Is hunter2 right?", mentions=["owner"])
    await team.coordinator.redact(team.mission, getattr(posted, result_field), reason="A secret")
    [question] = get_view(team).questions
    assert (question.text, question.is_open) == ("(redacted by planner)", True)
    assert b"hunter2" not in read_store_bytes(team)
    assert audit(team.harness.workspace) == []


async def test_redaction_closes_nothing_and_only_the_owner_erases_an_answer(team):
    await team.complete_work()
    await team.coordinator.submit_mission(team.mission)
    mission_id, workspace = expand_mission_id(team.mission), team.harness.workspace
    asked = await team.worker.ask(team.mission, "Is hunter2 right?", choices=["hunter3"])
    with expect_rejection("AUTH_FORBIDDEN"):
        await team.coordinator.redact(team.mission, asked.question, reason="Inconvenient")
    await team.worker.redact(team.mission, asked.question, reason="A secret")
    assert not review(workspace, mission_id).go
    answer_last_question(team, "It is hunter4")
    with expect_rejection("INVALID_STATE_TRANSITION"):
        await team.worker.redact(team.mission, asked.question, reason="Again")
    assert b"hunter4" in read_store_bytes(team)
    team.harness.owner.redact_message(mission_id, get_view(team).questions[0].id, "A secret")
    assert b"hunter" not in read_store_bytes(team)
    assert review(workspace, mission_id).go
    assert audit(workspace) == []


@pytest.mark.parametrize("original", ["Drop the table?", "Never"])
async def test_an_edited_question_or_answer_fails_verification(team, original):
    await team.complete_work()
    await team.coordinator.submit_mission(team.mission)
    await team.worker.ask(team.mission, "Drop the table?")
    answer_last_question(team, "Never")
    [path] = team.harness.workspace.store_directory.glob("*.sqlite")
    connection = sqlite3.connect(path)
    with connection:
        connection.execute("UPDATE texts SET body = replace(body, ?, 'Yes')", [original])
    connection.close()
    [question] = get_view(team).questions
    assert "(missing)" in (question.text, question.answer)
    assert not review(team.harness.workspace, expand_mission_id(team.mission)).go
