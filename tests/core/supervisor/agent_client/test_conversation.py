import asyncio
import stat

import pytest

from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.supervisor.agent_client.updates import (
    MessageUpdate,
    PlanEntry,
    PlanUpdate,
    ToolCallUpdate,
    Usage,
    UsageUpdate,
)
from tests.support.agent_client import wait_until


async def test_transcript_has_only_the_changed_entries_of_a_plan(driver):
    await driver.run_steps({"plan": ["Edit"]}, {"plan": ["Edit"]}, {"plan": ["Edit", "Test"]})
    assert driver.read_transcript()[1:] == [("plan", "[ ] Edit"), ("plan", "[ ] Test")]


async def test_turn_reports_typed_updates_and_stores_no_reasoning(driver, each_sandbox):
    steps = [{"think": "SECRET"}, {"plan": ["Edit"]}, {"say": "First."}, {"shell": "cat app.py"}]
    driver.set_script([*steps, {"say": "Got "}, {"say": "{prompt}"}], banner="Loaded settings.")
    client = await driver.start_client()
    assert await client.prompt("Start.") == ("end_turn", "Got Start.")
    assert driver.list_updates(PlanUpdate) == [PlanUpdate((PlanEntry("Edit", "pending"),))]
    assert [update[1:] for update in driver.list_updates(ToolCallUpdate)] == [
        ("cat app.py", "execute", "in_progress"),
        ("cat app.py", "execute", "completed"),
    ]
    assert driver.read_transcript() == [
        ("prompt", "Start."),
        ("plan", "[ ] Edit"),
        ("message", "First."),
        ("tool", "cat app.py"),
        ("output", "VERSION = 1"),
        ("message", "Got Start."),
    ]
    for path in driver.options.directory.iterdir():
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
        assert path.is_dir() or b"SECRET" not in path.read_bytes()


async def test_unknown_and_malformed_updates_are_dropped(driver):
    updates = [{"sessionUpdate": "from_the_future"}, {"sessionUpdate": "plan", "entries": 7}]
    steps = [{"update": update} for update in updates]
    assert await driver.run_steps(*steps, {"print": "a log line"}, {"say": "Fine."}) == "Fine."


@pytest.mark.parametrize("resume", ["resume", "load", None])
async def test_new_client_continues_the_session_without_its_replay(driver, resume):
    driver.set_script([{"say": "One."}], [{"say": "Two."}], resume=resume)
    first = await driver.start_client()
    await first.prompt("Start.")
    await first.stop()
    second = await driver.start_client()
    await second.prompt("Continue.")
    assert second.is_resumed == (second.session_id == first.session_id) == bool(resume)
    assert driver.list_updates(MessageUpdate) == [("One.",), ("Two.",)]


async def test_session_without_a_prompt_or_without_its_state_is_not_resumed(driver):
    driver.set_script()
    await (await driver.start_client()).stop()
    second = await driver.start_client()
    assert not second.is_resumed
    await second.prompt("Start.")
    await second.stop()
    (driver.options.directory / "state" / f"session-{second.session_id}").unlink()
    assert not (await driver.start_client()).is_resumed
    assert "could not be resumed" in driver.read_transcript()[-1][1]


async def test_cancelled_turn_leaves_the_session_usable(driver):
    driver.set_script([{"ask": "touch file"}], [{"say": "Next."}])
    client = await driver.start_client()
    turn = asyncio.create_task(client.prompt("Start."))
    await wait_until(lambda: driver.requests)
    await client.cancel()
    assert (await turn).stop_reason == "cancelled"
    assert await client.prompt("Continue.") == ("end_turn", "Next.")
    assert not (driver.worktree / "file").exists()


async def test_agent_that_switches_to_a_self_approving_mode_is_reset(driver):
    driver.decisions = ["deny"]
    await driver.run_steps({"mode": "auto"}, {"sleep": 0.5}, {"ask": "touch file"})
    assert len(driver.requests) == 1
    assert not (driver.worktree / "file").exists()


async def test_agent_with_only_self_approving_modes_gets_no_prompt(driver):
    driver.set_script(modes=["auto", "yolo"])
    with pytest.raises(AgentFaultError, match=r"Its modes are auto, yolo\. Set `mode`") as caught:
        await driver.start_client()
    assert not caught.value.is_retryable


async def test_tokens_are_counted_once_and_no_cost_is_not_zero(driver):
    streamed = {"inputTokens": 60, "outputTokens": 4, "totalTokens": 64}
    quota = {"quota": {"token_count": {"input_tokens": 7, "output_tokens": 3}}}
    driver.set_script(
        [{"update": {"sessionUpdate": "token_usage", "usage": streamed}}, {"usage": [100, 10]}],
        [{"result": {"_meta": quota}}],
        [{"cost": 0}],
    )
    client = await driver.start_client()
    await client.prompt("One.")
    await client.prompt("Two.")
    deltas = [update.delta for update in driver.list_updates(UsageUpdate)]
    assert deltas == [Usage(60, 4), Usage(40, 6), Usage(7, 3)]
    assert client.usage == Usage(107, 13, None)
    await client.prompt("Three.")
    assert client.usage.cost_usd == 0


@pytest.mark.parametrize(
    ("reported", "expected"), [(0.75, 0.75), (0.5, 0.5), (0.1, 0.6)], ids=["more", "same", "reset"]
)
async def test_running_cost_is_counted_once_across_a_resume(driver, reported, expected):
    driver.set_script([{"cost": 0.2}, {"cost": 0.5}, {"cost": 0.5}], [{"cost": reported}])
    for _ in range(2):
        client = await driver.start_client()
        await client.prompt("Continue.")
        await client.stop()
    deltas = [update.delta.cost_usd for update in driver.list_updates(UsageUpdate)]
    assert sum(deltas) == pytest.approx(expected) == client.usage.cost_usd
