"""Results as MCP clients and the command line receive them: paged, and with unread directives."""

import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from missiondeck.agents.agent import OPERATIONS_BY_TOOL, Agent
from missiondeck.agents.catalog import list_operations
from missiondeck.agents.invocation import call_operation
from missiondeck.agents.paging import MAX_PAGE_SIZE, split_document
from missiondeck_console.cli.agent.output import format_document
from tests.support.agents import expand_mission_id
from tests.support.missions import expect_rejection

OPERATIONS = {
    operation.name: operation
    for operations_class in OPERATIONS_BY_TOOL.values()
    for operation in list_operations(operations_class)
}
CLIENT_LIMIT = 30_000


async def call_action(agent, action, **arguments):
    result = await call_operation(OPERATIONS[action], agent, arguments)
    assert len(json.dumps(result)) < CLIENT_LIMIT
    assert len("\n".join(format_document(result)).encode()) < CLIENT_LIMIT
    return result


async def read_all_pages(agent, action, **arguments):
    page_count = (await call_action(agent, action, **arguments))["pages"]
    return [
        await call_action(agent, action, **arguments, page=page)
        for page in range(1, page_count + 1)
    ]


long_texts = st.builds(
    str.__mul__, st.sampled_from(["a", "\n", "é\t", "😀", '", ']), st.integers(0, 9000)
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(long_texts, st.lists(long_texts, max_size=6), st.integers(0, 2000))
def test_pages_are_bounded_and_lose_nothing(objective, texts, key_count):
    objective += "x" * 400
    needs = [{"id": index, "text": text + "x" * 400} for index, text in enumerate(texts)]
    criteria = {f"done-{index}": "text" for index in range(key_count)}
    pages = split_document(
        {"mission": "m", "objective": objective, "needs": needs, "criteria": criteria}
    )
    assert all(len(json.dumps(page)) <= MAX_PAGE_SIZE for page in pages)
    assert {page["mission"] for page in pages} == {"m"}
    assert "".join(page["objective"] for page in pages) == objective
    assert {key: text for page in pages for key, text in page["criteria"].items()} == criteria
    fragments = [need for page in pages for need in page["needs"]]
    for need in needs:
        assert need["text"] == "".join(f["text"] for f in fragments if f["id"] == need["id"])


async def test_a_large_artifact_is_read_in_pages(team):
    started, text = await team.start_work(), "a\nläng 😀 line\n" * 3000
    await team.submit_result(started.run, text)
    arguments = {"work": started.work, "name": "result.txt"}
    pages = await read_all_pages(team.coordinator, "artifact", **arguments)
    assert "".join(page["text"] for page in pages) == text
    whole = await call_operation(OPERATIONS["artifact"], team.worker, arguments | {"page": "all"})
    assert whole["text"] == text
    with expect_rejection("INVALID_COMMAND"):
        await call_action(team.coordinator, "artifact", **arguments, page=len(pages) + 1)
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        await call_action(team.coordinator, "artifact", **arguments, page=0)


async def test_a_long_directive_is_complete_in_the_pages_of_next(team):
    text = "停止" * 10_000
    team.harness.owner.post_message(expand_mission_id(team.mission), text)
    pages = await read_all_pages(team.coordinator, "next")
    needs = [need for page in pages for need in page["needs"] if need["kind"] == "directive"]
    assert "".join(need["text"] for need in needs) == text


async def test_a_long_outcome_is_saved_whole(team):
    started, names = await team.start_work(), [f"{index}.txt" for index in range(450)]
    for name in names:
        (team.harness.root / name).write_text("same")
    result = await call_action(team.worker, "publish", run=started.run, files=names)
    path = Path(result["resultFile"])
    assert len(json.loads(path.read_text())["artifacts"]) == len(names)
    path.unlink()


async def test_every_result_has_the_directives_until_they_are_acknowledged(team):
    started = await team.start_work()
    team.harness.owner.post_message(expand_mission_id(team.mission), "Stop")
    await team.worker.post(team.mission, "Hello", mentions=["planner"])
    logged_out_worker = Agent.login("builder", team.harness.workspace, lazily=True)
    for agent in (team.coordinator, logged_out_worker):
        assert (await call_action(agent, "missions"))["directives"][0]["text"] == "Stop"
    [directive] = (await call_action(team.worker, "renew", run=started.run))["directives"]
    assert "directives" not in await call_action(team.worker, "ack", need=directive["id"])
    assert (await call_action(team.coordinator, "agents"))["unreadDirectives"] == 1


async def test_reading_directives_delivers_no_epoch(team):
    await team.start_work()
    await team.coordinator.add_member(team.mission, "builder", roles=["worker", "reviewer"])
    await call_action(team.worker, "missions")
    with expect_rejection("MEMBERSHIP_STALE"):
        await team.worker.post(team.mission, "Hello")
