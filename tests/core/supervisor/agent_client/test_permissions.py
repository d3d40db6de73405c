import asyncio

import pytest

from missiondeck.missions.setup import init_workspace
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from tests.support.agent_client import requires_bubblewrap, wait_until
from tests.support.missions import PASSPHRASE
from tests.support.programs import MISSIONDECK


async def test_edit_in_the_worktree_needs_no_permission(driver):
    await driver.run_steps({"edit": "src/new.py", "text": "x\n"})
    assert (driver.worktree / "src/new.py").read_text() == "x\n"
    assert driver.requests == []


@pytest.mark.parametrize(
    "path", ["../other.py", "link/app.py", ".claude/settings.json", ".MCP.json", "a/.git/config"]
)
async def test_other_edit_is_shown_as_a_diff(driver, without_bubblewrap, path):
    (driver.worktree / "link").symlink_to(driver.project.root)
    driver.decisions = ["deny"]
    await driver.run_steps({"edit": path, "text": "changed"})
    [request] = driver.requests
    assert request.paths == (str((driver.worktree / path).resolve()),)
    assert request.detail.endswith("+changed\n\\ No newline at end of file\n")
    assert ("-VERSION = 1\n" in request.detail) == path.startswith("link")
    assert (driver.project.root / "app.py").read_text() == "VERSION = 1\n"


async def test_decisions_apply_to_the_exact_command_and_survive_a_resume(driver):
    command = f"echo run >> log # {'[b]\x1b' * 20_000}"
    driver.set_script([{"ask": command}] * 4, [{"ask": command}, {"ask": f"{command} "}])
    driver.decisions = ["deny", "allow_once", "allow_run", "deny"]
    for _ in range(2):
        client = await driver.start_client()
        await client.prompt("Continue.")
        await client.stop()
    assert [request.detail for request in driver.requests] == [command] * 3 + [f"{command} "]
    assert (driver.worktree / "log").read_text() == "run\n" * 4


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"kind": "execute", "rawInput": {"command": ["sh", "-c", "a b"]}}, "sh -c 'a b'"),
        ({"kind": "execute", "rawInput": {"command": "ls", "cwd": "/etc"}}, '"cwd": "/etc"'),
        ({"kind": "execute", "title": "inbox (missiondeck MCP Server)"}, "inbox"),
        ({"kind": "edit", "title": "No path"}, "No path"),
        ({"kind": "edit", "rawInput": {"path": "app.py", "command": "rm app.py"}}, "rm app.py"),
        ({"kind": "fetch", "rawInput": {"url": "https://example.org"}}, "https://example.org"),
        ({"name": "mcp__missiondeck__other__inbox"}, "mcp__missiondeck__other__inbox"),
    ],
)
async def test_request_shows_what_would_run(driver, call, expected):
    driver.set_options(mcp_command=["true"])
    driver.decisions = ["deny"]
    message = await driver.run_steps({"tool": {"title": "Title"} | call}, {"say": "{output}"})
    assert message == "denied"
    assert expected in driver.requests[0].detail


async def test_turn_that_ends_on_a_denial_is_continued(driver):
    aborted = [{"ask": "true"}, {"result": {"stopReason": "cancelled"}}]
    driver.set_script(aborted, [{"say": "{prompt}"}])
    driver.decisions = ["deny"]
    result = await (await driver.start_client()).prompt("Start.")
    assert result.stop_reason == "end_turn"
    assert "The owner denied" in result.message


async def test_agent_that_can_ask_only_about_commands_is_accepted(driver):
    driver.set_script([{"ask": "true"}], modes=["auto", "acceptEdits"])
    driver.decisions = ["deny"]
    await (await driver.start_client()).prompt("Start.")
    assert [request.detail for request in driver.requests] == ["true"]


@pytest.mark.parametrize("allow_all", [False, pytest.param(True, marks=requires_bubblewrap)])
async def test_permanent_permission_is_given_only_with_allow_all(driver, allow_all):
    driver.set_script([{"ask": "touch file"}], permission_kinds=["allow_always", "reject_once"])
    driver.set_options(allow_all=allow_all)
    driver.decisions = ["allow_once"]
    await (await driver.start_client()).prompt("Start.")
    assert (driver.worktree / "file").exists() == allow_all
    assert ("no way to allow it only once" in str(driver.read_transcript())) != allow_all


async def test_waiting_for_the_owner_is_not_a_hang(driver):
    driver.set_script([{"ask": "true"}, {"say": "Finished."}])
    driver.set_options(idle_timeout_seconds=0.9)
    client = await driver.start_client()
    turn = asyncio.create_task(client.prompt("Start."))
    await wait_until(lambda: driver.requests)
    await asyncio.sleep(1.5)
    driver.decisions = ["allow_once"]
    assert (await turn).message == "Finished."


@requires_bubblewrap
async def test_allow_all_asks_nothing_in_the_sandbox(driver):
    driver.set_options(allow_all=True)
    await driver.run_steps({"ask": "touch file"})
    assert (driver.worktree / "file").exists()


async def test_allow_all_is_refused_without_a_sandbox(driver, without_bubblewrap):
    driver.set_options(allow_all=True)
    with pytest.raises(AgentFaultError, match="--allow-all needs a sandbox"):
        await driver.run_steps()
    assert (driver.clients[0].sandbox, driver.clients[0].pid) == ("unsandboxed", None)


async def test_mcp_server_runs_outside_the_sandbox_and_needs_no_permission(driver):
    root = driver.project.root
    driver.options.store_directory.rmdir()
    init_workspace(root, PASSPHRASE).close()
    driver.set_options(mcp_command=[MISSIONDECK, "mcp", "--agent", "relayed", "--dir", str(root)])
    step = {"mcp": "inbox", "arguments": {"action": "next"}}
    message = await driver.run_steps(step, {"say": "{output}"})
    assert message.startswith("{")
    assert "error" not in message
    assert driver.requests == []
