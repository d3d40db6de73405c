"""The demo's agents on one machine, their owner on another, and a server that crashes."""

import asyncio
import json

import pytest

from missiondeck.missions.setup import OwnerKey, init_workspace, join_workspace
from missiondeck.review.poll import review
from missiondeck_console.demo.project import create_repository
from missiondeck_console.demo.runner import DemoRunner
from missiondeck_console.demo.scenario_schema import load_scenario
from tests.support.agents import AgentTeam, expand_mission_id
from tests.support.console import start_console
from tests.support.missions import PASSPHRASE, WorkspaceFixture
from tests.support.programs import run_cli, run_cli_json
from tests.support.receipts import build_status


@pytest.fixture
def demo(tmp_path, postgres):
    scenario = load_scenario()
    create_repository(tmp_path / "agents", scenario)
    with init_workspace(
        tmp_path / "agents", scenario.passphrase, store=postgres.get_url()
    ) as shared:
        demo = DemoRunner(shared, scenario)
        demo.home.mkdir()
        demo.populate_workspace()
        with demo.run_team(step_seconds=0):
            yield demo


async def test_mission_completes_across_a_server_crash(demo, postgres, tmp_path, monkeypatch):
    def has_verified_work():
        views = map(demo.workspace.get_view, demo.mission_ids.values())
        return any(item.state == "verified" for view in views for item in view.work_items)

    (laptop := tmp_path / "laptop").mkdir()
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "laptop home"))
    signed = {"cwd": laptop, "stdin": demo.scenario.passphrase}
    key = ["--key", demo.workspace.pin.key_file, "--passphrase-stdin"]
    run_cli_json("join", postgres.get_url(), *key, **signed)

    async with start_console(laptop) as screen:
        await screen.wait_until(lambda: screen.context.snapshot.missions)
        await asyncio.to_thread(demo.run_until, has_verified_work)
        assert not demo.is_idle()
        postgres.stop("immediate")
        await screen.wait_until(lambda: "offline since" in screen.screen_text.lower())
        assert screen.context.snapshot.missions
        postgres.start()
        await screen.wait_until(lambda: "offline" not in screen.screen_text.lower())
        await asyncio.to_thread(demo.run_until, demo.is_idle)
        await screen.wait_for_text("APPROVE")
    assert demo.log_path.read_text() == ""

    ready = next(entry for entry in demo.mission_ids.values() if review(demo.workspace, entry).go)
    poll = run_cli_json("review", ready, cwd=laptop)
    approve = ["approve", ready, "--revision", poll["revision"], "--passphrase-stdin"]
    approve += [f"--artifact={entry['hash']}" for entry in poll["artifacts"]]
    # The folder is on the agents' machine, so the owner cannot check it for drift.
    [no_go] = [entry for entry in poll["checks"] if not entry["go"]]
    assert run_cli(*approve, **signed).returncode == 2
    run_cli_json(*approve, f"--waive={no_go['id']}=Checked on its own host", **signed)

    assert demo.workspace.get_view(ready).approval_status == "verified"
    assert run_cli_json("audit", cwd=laptop)["findings"] == []


async def test_needs_human_receipt_and_its_answer_cross_hosts(postgres, tmp_path):
    harness = WorkspaceFixture(tmp_path / "server", store=postgres.get_url())
    (laptop := tmp_path / "laptop").mkdir()
    join_workspace(laptop, OwnerKey(harness.workspace.owner_key), postgres.get_url()).close()
    with harness.workspace:
        async with AgentTeam(harness) as team, start_console(laptop) as screen:
            await team.complete_work()
            await team.coordinator.submit_mission(team.mission)
            await screen.wait_for_text("APPROVE")
            call = await team.worker.receipts_emit(
                payload=build_status("needs_human"), mission=team.mission
            )
            await screen.wait_for_text("Renew the token")
        assert not run_cli_json("review", team.mission, cwd=laptop)["go"]
        assert not review(harness.workspace, expand_mission_id(team.mission)).go

        reply = ["receipts", "emit", "--producer=me", f"--parent={call.receipt}", "--out=me.jsonl"]
        run_cli_json(*reply, cwd=laptop, stdin=json.dumps({"schema": "acme.answer.v1"}))
        assert not run_cli_json("review", team.mission, cwd=laptop)["go"]

        answer = ["mission", "answer", team.mission, "Renewed", "--passphrase-stdin"]
        run_cli_json(*answer, cwd=harness.root, stdin=PASSPHRASE)
        assert run_cli_json("review", team.mission, cwd=laptop)["go"]
        assert review(harness.workspace, expand_mission_id(team.mission)).go
