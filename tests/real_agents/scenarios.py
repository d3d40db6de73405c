"""Real coding agents against a scripted model. `test_real_agents.py` runs this file."""

import asyncio
import json
import os
import re
import runpy
import socket
import threading
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from missiondeck.missions.setup import init_workspace
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.supervisor.agent_client.presets import resolve_program
from tests.console.runs.test_team import plan_step, review_step
from tests.support.agent_client import ClientHarness, has_ended, wait_until
from tests.support.git_missions import shorten
from tests.support.missions import PASSPHRASE
from tests.support.programs import MISSIONDECK, require_shared_path
from tests.support.runs import RunProject

# With its default model, Codex sends its tools in a form that the scripted model does not read.
_CODEX_CONFIG = """
model = "scripted"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


@pytest.fixture(params=["claude", "codex"])
def agent_name(request, tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run test_real_agents.py."
    for name in list(os.environ):
        if name.upper().startswith(("ANTHROPIC", "CLAUDE", "CODEX", "OPENAI", "HTTP")):
            monkeypatch.delenv(name)
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    return request.param


@pytest.fixture
def serve_model(agent_name, tmp_path, monkeypatch, request):
    """Return a function that starts an HTTP server and makes it the agents' model."""

    def start_server(server):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        request.addfinalizer(server.server_close)
        request.addfinalizer(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "placeholder")
        (tmp_path / "user/.codex").mkdir()
        (tmp_path / "user/.codex/config.toml").write_text(_CODEX_CONFIG.format(url=url))

    return start_server


@pytest.fixture
async def driver(agent_name, tmp_path):
    driver = ClientHarness(tmp_path)
    driver.set_options(program=resolve_program(agent_name))
    yield driver
    await driver.stop_clients()


@pytest.fixture
def project(agent_name, tmp_path):
    project = RunProject(tmp_path / "project", {"app.py": "VERSION = 0\n", "legacy.py": "old\n"})
    yield project
    project.close()


def allow_requests(project):
    """Allow each permission request until the run submits, and return the requests' commands."""
    commands = []
    while (run := project.get_run()).state == "permission":
        [request] = run.permission_requests
        commands.append(request.detail)
        project.run_json("runs", "allow", request.id, "--wait")
    assert run.state == "submitted", run
    return commands


def create_scripted_model(*steps):
    module = runpy.run_path(str(require_shared_path("tools/scripted_model.py")))
    return module["create_server"](list(steps))


def create_team_model(coordinator_steps, **steps_by_work_name):
    """Return a model that replays a script for each WorkItem, and one for the Coordinator."""
    server = create_scripted_model()
    namespace = server.RequestHandlerClass.do_POST.__globals__
    select_step = namespace["select_step"]

    def select_team_step(_, step_index, conversation):
        match = re.search(r"only your WorkItem, `(\w+)`", json.dumps(conversation))
        steps = steps_by_work_name[match[1]] if match else coordinator_steps
        return select_step(steps, step_index, conversation)

    namespace["select_step"] = select_team_step
    return server


def create_failing_model(status):
    class RequestHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(status)

    return ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)


async def test_mission_goes_from_run_to_a_verified_merge(project, serve_model, agent_name):
    # The name of the file comes from the comment, so the comment has reached the model.
    rework = {"shell": "rm -rf scratch; touch {{NOTE-[0-9]+}}"}
    model = create_scripted_model(
        {"shell": "sed -i s/0/1/ app.py"},
        {"text": "Set the version."},
        {"shell": "rm -rf legacy.py; sed -i s/1/2/ app.py"},
        {"text": "Fixed the check."},
        # The script counts replies, and Claude Code adds one of its own after an interrupted call.
        *(rework, rework, rework, {"text": "Added the note."}),
    )
    serve_model(model)
    base = project.run("rev-parse", "HEAD")
    options = ("--agent", agent_name, "--check", "grep 'VERSION = 2' app.py", "--wait")
    result = project.run_as_owner("run", "Raise the version", *options)
    project.mission, project.run_id = shorten(result["mission"]), result["run"]
    assert "rm -rf legacy.py" in allow_requests(project)[-1]
    assert "grep 'VERSION = 2' app.py" in project.list_prompts()[1]
    assert project.get_changes(project.mission) == {"app.py": "modified", "legacy.py": "deleted"}

    submitted_at = project.get_run().state_changed_at
    project.request_changes("--comment", "app.py:1=Explain this in NOTE-17.")
    run = project.wait_for_state("permission", after=submitted_at)
    processes = psutil.Process(run.pid).children(recursive=True)
    project.kill_supervisor()
    await wait_until(lambda: all(map(has_ended, processes)))
    project.resume_run()
    allow_requests(project)
    usage = project.get_run().usage
    # Every model call but the one that was interrupted, which neither agent has reported.
    assert usage.token_count == {"claude": 6, "codex": 7}[agent_name] * 1050
    assert (usage.cost_usd is None) == (agent_name == "codex")

    assert project.get_no_gos(project.mission) == {}
    project.approve(project.mission)
    project.run_json("merge", project.mission)
    assert project.run("ls-files").split() == ["NOTE-17", "app.py"]
    assert (project.root / "app.py").read_text() == "VERSION = 2\n"
    assert project.verify_clone(base) == ["exact"]


async def test_team_goes_through_a_conflict_to_a_verified_merge(project, serve_model, agent_name):
    end_turn = {"text": "Done."}
    review = [review_step(), end_turn]
    note_step = plan_step("note")
    note_step["arguments"]["goal"] = "Create {{NOTE-[0-9]+}}"
    # Claude Code adds a reply of its own after an interrupted call, which skips a step.
    write_right = {"shell": "echo 'VERSION = 2' > app.py"}
    model = create_team_model(
        [
            *(plan_step("left"), plan_step("right"), end_turn, *review, *review),
            *(plan_step("resolve"), end_turn, *review, note_step, end_turn, *review),
        ],
        left=[
            {"shell": "echo broken > app.py"},
            end_turn,
            {"shell": "echo 'VERSION = 1' > app.py"},
        ],
        right=[write_right] * 3,
        resolve=[{"shell": "grep '<<<' app.py && echo 'VERSION = 3' > app.py"}],
        note=[{"shell": "touch {{NOTE-[0-9]+}}"}],
    )
    serve_model(model)
    base = project.run("rev-parse", "HEAD")
    workers = ("--worker-agent", "codex", "--worker-agent", "claude")
    options = ("--agent", agent_name, *workers, "--check", "grep VERSION app.py", "--wait")
    result = project.run_as_owner("run", "Raise the version", *options)
    project.mission, project.run_id = shorten(result["mission"]), result["run"]

    # The request holds `right` back, so that the Coordinator's reviews have a fixed order.
    def list_states():
        return [run.state for run in project.runs.list_runs()]

    await wait_until(lambda: list_states() == ["idle", "finished", "permission"], 300)
    _, left, right = project.runs.list_runs()
    assert (left.agent, right.agent) == ("codex", "claude")
    assert "grep VERSION app.py" in project.list_prompts(left.id)[1]
    assert right.permission_requests[0].detail == write_right["shell"]
    processes = psutil.Process(project.runs.read_supervisor_pid()).children(recursive=True)
    project.kill_supervisor()
    await wait_until(lambda: all(map(has_ended, processes)))
    project.resume_run()
    while requests := project.runs.get_run(right.id).permission_requests:
        project.run_json("runs", "allow", requests[0].id, "--wait")
    run = project.wait_for_state("submitted")
    assert "conflict in app.py" in str(project.list_prompts())

    project.request_changes("--comment", "app.py:1=Explain this in NOTE-17.")
    project.wait_for_state("submitted", after=run.state_changed_at)
    assert project.get_no_gos(project.mission) == {}
    assert project.review(project.mission)["selfReportedCriteria"] == 0
    token_count = sum(run.usage.token_count for run in project.runs.list_runs())
    assert project.read_view().mission.ledger.used["modelTokens"] == token_count
    project.approve(project.mission)
    project.run_json("merge", project.mission)
    assert project.run("ls-files").split() == ["NOTE-17", "app.py", "legacy.py"]
    assert (project.root / "app.py").read_text() == "VERSION = 3\n"
    assert project.verify_clone(base) == ["exact"]


async def test_permissions_mcp_and_usage_across_resumes(driver, serve_model, agent_name, tmp_path):
    model = create_scripted_model(
        # Codex asks for no other command that stays in its own sandbox.
        {"shell": "rm -rf app.py"},
        {"shell": f"rm -rf .gitignore {driver.project.root}/app.py; command -v python"},
        {"mcp": "inbox", "arguments": {"action": "next"}},
        *({"text": text} for text in ("One.", "Two.", "Three.")),
    )
    serve_model(model)
    venv.create(driver.project.root / ".venv", symlinks=True)
    # The owner has set up a server of the same name, and the run's own starts slowly.
    servers = {"mcpServers": {"missiondeck": {"command": "false"}}}
    (tmp_path / "user/.claude.json").write_text(json.dumps(servers))
    with (tmp_path / "user/.codex/config.toml").open("a") as stream:
        stream.write('[mcp_servers.missiondeck]\ncommand = "false"\n')
    mcp_command = ["sh", "-c", 'sleep 3; exec "$0" mcp --agent relayed', MISSIONDECK]
    (tmp_path / "user/.codex/skills").mkdir()
    driver.options.store_directory.rmdir()
    init_workspace(driver.project.root, PASSPHRASE).close()
    driver.set_options(mcp_command=mcp_command)
    driver.decisions = ["deny", "allow_once"]

    client = await driver.start_client()
    result = await client.prompt("Start.")
    assert (result.stop_reason, result.message) == ("end_turn", "One.")
    [denied, _] = driver.requests
    assert "rm -rf app.py" in denied.detail
    assert (driver.worktree / "app.py").exists()
    assert not (driver.worktree / ".gitignore").exists()
    assert f"{driver.worktree}/.venv/bin/python" in str(driver.read_transcript())
    assert (driver.project.root / "app.py").read_text() == "VERSION = 1\n"
    calls = [update for update in driver.updates if "inbox" in getattr(update, "title", "")]
    assert calls[-1].status == "completed"
    processes = psutil.Process(client.pid).children(recursive=True)
    await client.stop()
    await wait_until(lambda: all(map(has_ended, processes)))

    for expected in ("Two.", "Three."):
        client = await driver.start_client()
        assert client.is_resumed
        assert (await client.prompt("Continue.")).message.endswith(expected)
        # As when the supervisor is killed: neither side records a clean exit.
        psutil.Process(client.pid).kill()
    # The model was called six times, for 1,000 input and 50 output tokens each.
    assert client.usage[:2] == (6000, 300)
    if agent_name == "claude":
        deltas = [update.delta.cost_usd for update in driver.updates if hasattr(update, "delta")]
        first, *others = filter(None, deltas)
        assert others == pytest.approx([first / 4] * 2)
    else:
        assert client.usage.cost_usd is None


async def test_cancellation_of_a_waiting_request(driver, serve_model):
    serve_model(create_scripted_model({"shell": "rm -rf app.py"}))
    client = await driver.start_client()
    turn = asyncio.create_task(client.prompt("Start."))
    await wait_until(lambda: driver.requests or turn.done())
    await client.cancel()
    assert ((await turn).stop_reason, client.is_running) == ("cancelled", True)
    assert (await client.prompt("Continue.")).stop_reason == "end_turn"
    assert (driver.worktree / "app.py").exists()


async def test_shell_command_edits_the_worktree(driver, serve_model):
    serve_model(create_scripted_model({"shell": "echo x >> app.py; git status --short"}))
    driver.decisions = ["allow_once"]
    await (await driver.start_client()).prompt("Start.")
    assert (driver.worktree / "app.py").read_text() == "VERSION = 1\nx\n", driver.read_transcript()


@pytest.mark.parametrize(
    ("status", "kind"), [(None, "not_logged_in"), (401, "not_logged_in"), (429, "rate_limited")]
)
async def test_provider_errors_are_classified(driver, serve_model, status, kind):
    if status:
        serve_model(create_failing_model(status))
    with pytest.raises(AgentFaultError) as caught:
        print(await (await driver.start_client()).prompt("Start."))
    assert caught.value.kind == kind, caught.value
