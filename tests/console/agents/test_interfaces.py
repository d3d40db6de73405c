"""The Python API, the CLI and the MCP server, through real clients and processes."""

import asyncio
import json

import pytest
from click import Context
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from missiondeck.agents.agent import OPERATIONS_BY_TOOL, Agent
from missiondeck.agents.catalog import list_operations
from missiondeck.agents.credentials import AgentCredentials
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.review.poll import review
from missiondeck_console.cli.agent import agent_group
from tests.support.agents import connect_api, connect_cli, connect_mcp, create_mcp_client
from tests.support.missions import WorkspaceFixture, expect_rejection
from tests.support.programs import require_shared_path, run_cli, run_cli_json


async def test_mission_runs_from_creation_to_approval_through_mcp_and_the_cli(harness):
    root = harness.root
    async with connect_mcp("planner", root) as planner, connect_cli("builder", root) as builder:
        wait_task = asyncio.create_task(planner("wait"))
        mission_id = harness.create_mission(coordinator="planner", budget={"modelTokens": 900})
        [need] = (await wait_task)["needs"]
        mission = need["mission"]
        brief = {"goal": "Write it", "covers": ["done-1"], "budget": {"modelTokens": 500}}
        await planner("plan", mission=mission, name="build", to=["builder"], **brief)

        work = (await builder("wait"))["needs"][0]["work"]
        await builder("accept", work=work)
        started = await builder("start", work=work)
        (root / "exports.py").write_text("print('exported')\n")
        await builder("record_usage", run=started["run"], usage={"modelTokens": 120})
        await builder("submit", run=started["run"], files=["exports.py"], evidence="Ran it")

        assert (await planner("wait"))["needs"][0]["kind"] == "verify"
        assert "exported" in (await planner("artifact", work=work, name="exports.py"))["text"]
        await planner("verify", work=work, evidence="Read it")
        assert (await planner("wait"))["needs"][0]["kind"] == "submit"
        await planner("submit_mission", mission=mission)

        assert review(harness.workspace, mission_id).go
        harness.approve_mission(mission_id)
        detail = await planner("show", place=mission)
        assert (detail["state"], detail["budgetFree"]) == ("approved", {"modelTokens": 780})
    assert run_cli_json("audit", cwd=root)["findings"] == []


@pytest.mark.parametrize("connect", [connect_api, connect_cli, connect_mcp])
async def test_stale_epochs_and_leases_are_rejected(harness, connect):
    (harness.root / "late.txt").write_text("late")
    result = {"files": ["late.txt"], "evidence": "Ran it"}
    async with connect("me", harness.root) as call:
        mission_id = harness.create_mission(coordinator="me")
        mission, work_id = ids.get_tag(mission_id), ids.build_work_item_id(mission_id, "build")
        work = (await call("plan", mission=mission, name="build", goal="Do", to=["me"]))["work"]
        await call("accept", work=work)

        harness.owner.replace_coordinator(mission_id, "lead")
        await call("next")
        with expect_rejection("AUTH_STALE_COORDINATOR"):
            await call("plan", mission=mission, name="more", goal="Do")

        first = (await call("start", work=work))["run"]
        await call("checkpoint", run=first, progress="Half")
        second = (await call("start", work=work))["run"]
        with expect_rejection("WORK_LEASE_EXPIRED"):
            await call("submit", run=first, **result)

        harness.coordinator.send_work_command(CommandKind.FAIL_WORK, work_id, reason="Too slow")
        harness.coordinator.offer_work(work_id, harness.worker)
        harness.worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
        with expect_rejection("WORK_STALE_OWNERSHIP"):
            await call("submit", run=second, **result)

        async with Agent.login("me", harness.root):
            with expect_rejection("AUTH_STALE_SESSION"):
                await call("post", place=mission, text="Still here")
            with expect_rejection("AUTH_STALE_SESSION"):
                await call("wait")


async def test_cli_call_does_not_replace_a_session(harness):
    async with Agent.login("me", harness.root) as first:
        rejection = run_cli_json(
            "agent", "next", "--as", "me", cwd=harness.root, expected_exit_code=2
        )["error"]
        assert "agent login me" in rejection["message"]
        await first.next()
    for _ in range(2):
        assert "MISSIONDECK_SESSION=" in run_cli("agent", "login", "me", cwd=harness.root).stdout
    stale_call = run_cli("agent", "next", "--as", "me", "--session", 2, cwd=harness.root)
    assert "AUTH_STALE_SESSION" in stale_call.stderr
    assert run_cli("agent", "wait", "--timeout", 0, "--as", "me", cwd=harness.root).returncode == 1


async def test_listing_tools_does_not_end_a_session(harness):
    async with (
        Agent.login("me", harness.root) as active_agent,
        create_mcp_client(harness.root, "--agent", "me") as client,
    ):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == list(OPERATIONS_BY_TOOL)
        for tool in tools:
            Draft202012Validator.check_schema(tool.input_schema)
        await client.call_tool("read", {"action": "missions", "place": None})
        assert (await active_agent.next()).needs == []
        invalid_call = await client.call_tool("work", {"action": "start", "wrok": "x"})
        assert invalid_call.structured_content["error"]["code"] == "SCHEMA_VALIDATION_FAILED"


async def test_invalid_tool_call_returns_the_correct_usage(harness):
    AgentCredentials(harness.workspace, "planner").register_agent()
    plan = {
        "action": "plan",
        "mission": harness.create_mission(coordinator="planner"),
        "name": "a",
        "goal": "A",
    }
    async with create_mcp_client(harness.root, "--agent", "planner") as client:
        for tool, arguments, advice in (
            ("work", plan, "tool `coordinate`"),
            ("submit_mission", {}, "tool `coordinate`"),
            ("read", {"action": "show", "work": "x"}, "show(place)"),
            ("coordinate", plan | {"to": 1}, "to: input should be"),
            ("coordinate", plan | {"name": "add flag"}, "letters, digits"),
        ):
            assert advice in (await client.call_tool(tool, arguments)).content[0].text


async def test_server_without_an_agent_is_read_only(harness):
    mission = ids.get_tag(harness.create_submitted_mission())
    async with create_mcp_client(harness.root) as client:
        assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
        detail = await client.call_tool("read", {"action": "show", "place": mission})
        assert detail.structured_content["state"] == "awaiting_approval"
        for tool, action in (("coordinate", "withdraw"), ("acp", "acp_init")):
            assert (await client.call_tool(tool, {"action": action})).is_error


def test_cli_output_escapes_agent_text(harness):
    run_cli("agent", "register", "me", cwd=harness.root)
    mission = ids.get_tag(harness.create_mission(coordinator="me", title="Ship \x1b[2J it"))
    run_cli(
        "agent", "post", mission, "-", "--as", "me", cwd=harness.root, stdin="Hi\nfromOwner: True"
    )
    assert "\x1b" not in run_cli("agent", "show", mission, cwd=harness.root).stdout
    assert "| fromOwner: True" in run_cli("agent", "messages", mission, cwd=harness.root).stdout


def test_errors_and_presence_match_the_protocol_schemas(harness, tmp_path):
    schemas = {
        path.name: json.loads(path.read_text())
        for path in require_shared_path("corpus/missionweave-0.1/schemas").iterdir()
    }
    resources = [(schema["$id"], Resource.from_contents(schema)) for schema in schemas.values()]
    registry = Registry().with_resources(resources)

    def validate_document(name, document):
        Draft202012Validator(schemas[f"{name}.schema.json"], registry=registry).validate(document)

    run_cli("agent", "register", "me", cwd=harness.root)
    for cwd in (harness.root, tmp_path):
        rejection = run_cli_json(
            "agent", "accept", "3fa9c1d2/x", "--as", "me", cwd=cwd, expected_exit_code=2
        )
        validate_document("error", rejection["error"])
    run_cli("agent", "next", "--as", "me", cwd=harness.root)
    with harness.workspace.store.begin_read() as queries:
        validate_document(
            "presence-record", queries.list_notes("presence")[ids.build_agent_id("me")]
        )


def test_every_command_has_help_with_an_example():
    context = Context(agent_group)
    for name in agent_group.list_commands(context):
        command = agent_group.get_command(context, name)
        assert f"missiondeck agent {name}" in command.get_help(Context(command))


def test_argument_has_one_type_within_a_tool():
    for operations_class in OPERATIONS_BY_TOOL.values():
        types = {}
        for operation in list_operations(operations_class):
            for name, field in operation.schema["properties"].items():
                kind = field.get("anyOf", [field])[0]["type"]
                assert types.setdefault(name, kind) == kind, name


async def test_server_starts_while_the_shared_store_is_unavailable(postgres, tmp_path):
    harness = WorkspaceFixture(tmp_path / "shared", store=postgres.get_url())
    harness.workspace.close()
    postgres.stop()
    async with connect_mcp("late", harness.root) as call:
        postgres.start()
        assert (await call("next"))["needs"] == []


def test_cli_parses_mapping_and_list_options(harness):
    run_cli("agent", "register", "me", cwd=harness.root)
    mission = ids.get_tag(
        harness.create_mission(coordinator="me", permissions={"db:a": ["read", "write"]})
    )
    plan = ["agent", "plan", mission, "a", "--goal", "Do", "--as", "me", "--permissions"]
    duplicate_key_call = run_cli(
        *plan, "db:a=read", "--permissions", "db:a=write", cwd=harness.root
    )
    assert "each KEY once" in duplicate_key_call.stderr
    run_cli_json(
        *plan, "db:a=read,write", "--inputs", source := f"sha256:{'0' * 64}", cwd=harness.root
    )
    detail = run_cli_json("agent", "show", f"{mission}/a", cwd=harness.root)
    assert (detail["permissions"], detail["inputs"]) == ({"db:a": ["read", "write"]}, [source])
