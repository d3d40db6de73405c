"""An agent that a person starts: its set-up, a solo Mission, and a read-only data directory."""

import json
import subprocess
import sys
import tomllib

import pytest
from mcp import Client, StdioServerParameters

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.missions.protocol import ids
from missiondeck.review.poll import review
from tests.support.agents import AgentTeam, expand_mission_id
from tests.support.confinement import enforce_permissions
from tests.support.git_missions import GitWorkspace
from tests.support.missions import expect_rejection
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json

CONFIG_PATHS = {
    "claude": ".mcp.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
}


def write_config(root, client, text):
    (path := root / CONFIG_PATHS[client]).parent.mkdir(exist_ok=True)
    path.write_text(text, newline="")
    return path


async def test_the_configured_server_completes_a_mission_in_three_calls(harness):
    run_cli_json("agent", "setup", "codex", cwd=harness.root)
    mission_id = harness.create_mission(coordinator="codex")
    config = tomllib.loads((harness.root / CONFIG_PATHS["codex"]).read_text())
    server = {key: config["mcp_servers"]["missiondeck"][key] for key in ("command", "args", "env")}
    async with Client(StdioServerParameters(**server, cwd="/")) as client:

        async def call_tool(tool, action, **arguments):
            return (await client.call_tool(tool, {"action": action} | arguments)).structured_content

        for tool in (await client.list_tools()).tools:
            assert tool.annotations.destructive_hint is tool.annotations.open_world_hint is False
        [need] = (await call_tool("inbox", "wait"))["needs"]
        run = (await call_tool("solo", "begin", mission=need["mission"]))["run"]
        (harness.root / "cli.py").write_text("print(1)\n")
        await call_tool("solo", "finish", run=run, files=["cli.py"], evidence="Ran it")
    assert review(harness.workspace, mission_id).go


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("claude", '\ufeff{"mcpServers": {"kept": {"command": "x"}}}\r\n'),
        ("codex", '# kept\nmodel = "x"\n\n[mcp_servers.other]\ncommand = "x"\n'),
        ("codex", 'mcp_servers = { kept = { command = "x" } }\n'),
        ("gemini", '{"mcpServers": {"missiondeck": {"env": {"kept": "x"}}}}'),
    ],
)
def test_setup_keeps_other_settings_and_is_repeatable(harness, client, text):
    path = write_config(harness.root, client, text)
    output = run_cli("agent", "setup", client, cwd=harness.root).stdout
    assert f"Wrote {CONFIG_PATHS[client]}" in output
    assert "kept" in path.read_text()
    config = (tomllib.loads if client == "codex" else json.loads)(path.read_text())
    servers = config["mcp_servers" if client == "codex" else "mcpServers"]
    assert servers["missiondeck"]["args"][-3:] == [client, "--dir", str(harness.root)]
    files = run_cli_json("agent", "setup", client, cwd=harness.root)["files"]
    assert not any(file["changed"] for file in files)


@pytest.mark.parametrize(
    ("client", "text"),
    [("claude", "[]"), ("codex", "mcp_servers = 1"), ("codex", "["), ("gemini", "// note\n{}")],
)
def test_setup_leaves_a_file_that_it_cannot_edit(harness, client, text):
    path = write_config(harness.root, client, text)
    process = run_cli("agent", "setup", client, cwd=harness.root)
    assert (process.returncode, path.read_text()) == (2, text)
    assert f"Nothing was written, because {path}" in process.stderr


def test_setup_does_not_follow_a_link_out_of_the_project(harness, tmp_path_factory):
    (harness.root / ".codex").symlink_to(target := tmp_path_factory.mktemp("global"))
    assert "outside the project" in run_cli("agent", "setup", "codex", cwd=harness.root).stderr
    assert list(target.iterdir()) == []


async def test_begin_resumes_and_reworks(harness):
    async with AgentTeam(harness) as team:
        agent, mission_id = team.coordinator, expand_mission_id(team.mission)
        run = (await agent.begin(team.mission)).run
        assert (await agent.begin(team.mission)).run == run
        await agent.block(run, reason="No key", progress="Half done")
        assert (await agent.begin(team.mission)).checkpoint == "Half done"
        harness.clock_offset_seconds += 7200
        run = (await agent.begin(team.mission)).run
        (harness.root / "a.txt").write_text("a")
        await agent.finish(run, evidence="Ran it", files=["a.txt"])

        harness.owner.request_changes(mission_id, harness.get_mission(mission_id).revision, "Add b")
        begun = await agent.begin(team.mission)
        assert (begun.work, begun.feedback) == (f"{team.mission}/solo-2", "Add b")
        (harness.root / "b.txt").write_text("b")
        await agent.submit(begun.run, evidence="Ran it", files=["b.txt"])
        await agent.finish(begun.run, evidence="Ran it")
        assert {ref.name for ref in team.get_work_item(begun.work).artifacts} == {"a.txt", "b.txt"}
        assert review(harness.workspace, mission_id).go


async def test_finish_submits_nothing_while_a_directive_is_unread(harness):
    async with AgentTeam(harness) as team:
        begun = await team.coordinator.begin(team.mission)
        (harness.root / "a.txt").write_text("a")
        harness.owner.post_message(expand_mission_id(team.mission), "Stop")
        with expect_rejection("INVALID_STATE_TRANSITION"):
            await team.coordinator.finish(begun.run, evidence="Ran it", files=["a.txt"])
        assert team.get_work_item(begun.work).state == "active"
        await team.coordinator.ack((await team.coordinator.next()).needs[0].id)
        await team.coordinator.finish(begun.run, evidence="Ran it", files=["a.txt"])


async def test_begin_refuses_a_mission_with_other_unfinished_work(harness):
    async with AgentTeam(harness) as team:
        await team.offer_work()
        with expect_rejection("INVALID_STATE_TRANSITION"):
            await team.coordinator.begin(team.mission)


def test_a_failed_check_is_fixed_in_a_second_round(tmp_path):
    project = GitWorkspace(tmp_path / "project")
    mission = project.create_mission("--check", "test -f fixed.py")
    begun = project.run_as_agent("begin", mission)
    project.write_files({"auth.py": "allow = True\n"})
    result = project.run_as_agent("finish", begun["run"], "--evidence=Ran it", "--files=auth.py")
    assert [check["passed"] for check in result["checks"]] == [False]
    begun = project.run_as_agent("begin", mission, "--worktree")
    (tmp_path / begun["worktree"] / "fixed.py").write_text("fixed\n")
    project.run_as_agent("finish", begun["run"], "--evidence=Ran it")
    assert project.get_changes(mission) == {"auth.py": "modified", "fixed.py": "added"}
    assert project.get_no_gos(mission) == {}


async def test_every_printed_id_is_accepted(harness):
    async with AgentTeam(harness) as team:
        started = await team.start_work()
        item, agent_id = team.get_work_item(started.work), ids.build_agent_id("builder")
        conversation_id = ids.build_conversation_id(item.id, item.id)
        for ref in (started.work, started.run, item.id, conversation_id):
            assert (await team.worker.show(ref)).item.work == started.work
        await team.coordinator.add_member(item.group_id, agent_id, roles=["worker", "reviewer"])
        await team.coordinator.post(item.group_id, "Hello", mentions=[agent_id])
        run_cli_json("agent", "missions", "--as", agent_id, cwd=harness.root)
        run_cli_json("mission", "messages", item.group_id, cwd=harness.root)


@pytest.mark.parametrize("is_git", [False, True])
def test_commands_work_with_a_read_only_data_directory(request, tmp_path, is_git):
    if is_git:
        project = GitWorkspace(tmp_path / "project")
        root, mission = project.root, project.create_mission()
        name = "lead"
    else:
        harness = request.getfixturevalue("harness")
        root, name = harness.root, "solo"
        run_cli_json("agent", "register", name, cwd=root)
        mission = harness.create_mission(coordinator=name)

    def run_confined(*arguments, expected_exit_code=0):
        command = [*enforce_permissions(), MISSIONDECK, *arguments, "--json"]
        process = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert process.returncode == expected_exit_code, process.stderr
        return json.loads(process.stdout)

    subprocess.run(["chmod", "-R", "a-w", get_data_directory()], check=True)
    try:
        run_confined("agent", "login", name)
        run = run_confined("agent", "begin", mission, "--as", name)["run"]
        for path in ("new.py", "forgotten.py"):
            (root / path).write_text("new\n")
        run_confined("agent", "finish", run, "--evidence=Ran it", "--files=new.py", "--as", name)
        run_confined("status")
        checks = run_confined("review", mission)["checks"]
        error = run_confined("agent", "register", "new", expected_exit_code=2)["error"]
    finally:
        subprocess.run(["chmod", "-R", "u+w", get_data_directory()], check=True)
    [no_go] = [check for check in checks if not check["go"]]
    assert "forgotten.py" in json.dumps(no_go)
    assert "Outside the sandbox" in error["message"]


_MAIN_WITHOUT_SOCKET_SEND = """
import socket
from missiondeck_console.cli.main import main

def deny_send(*_):
    raise PermissionError

socket.socket.send = deny_send
main()
"""


@pytest.mark.parametrize("arguments", [["status"], ["agent", "missions"], ["search", "lead"]])
def test_commands_finish_where_sockets_cannot_send(harness, arguments):
    harness.create_mission()
    command = [sys.executable, "-c", _MAIN_WITHOUT_SOCKET_SEND, *arguments]
    assert subprocess.run(command, cwd=harness.root, capture_output=True, timeout=60).stdout
