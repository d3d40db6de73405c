"""Typed amounts, extensions and vouching, from the command line and from the console."""

from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support.console import start_console
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json


def run_signed(harness, *arguments):
    return run_cli_json(*arguments, "--passphrase-stdin", cwd=harness.root, stdin=PASSPHRASE)


def test_cli_accepts_typed_amounts_from_creation_to_extension(harness):
    root = harness.root
    run_cli_json("agent", "register", "solo", "--capability=code.python", cwd=root)
    vouched = run_signed(harness, "agent", "vouch", "solo", "code.python")
    assert vouched["verifiedCapabilities"] == ["code.python@1.0.0"]
    brief = ["--objective=Ship", "--done=Works", "--coordinator=solo", "--deadline=2h"]
    mission_id = run_signed(harness, "mission", "create", *brief, "--budget=$5 500k")["mission"]
    plan = ["agent", "plan", mission_id, "build", "--goal=Build", "--as=solo", "--deadline=1h"]
    run_cli_json(*plan, "--budget=$4", "--budget=toolCalls=1k", cwd=root)
    extend = ["mission", "extend", mission_id, "--work=build"]
    refused = run_cli(*extend, "--budget=0", cwd=root)
    assert (refused.returncode, "quote $ in a shell" in refused.stderr) == (2, True)
    deadline = run_signed(harness, *extend, "--budget=$2.50", "--deadline=3h")["deadline"]
    item = harness.get_work_item(ids.build_work_item_id(mission_id, "build"))
    assert item.ledger.limits == {"financialMicrounits": 6_500_000, "toolCalls": 1000}
    mission = harness.get_mission(mission_id)
    assert mission.ledger.limits == {"financialMicrounits": 6_500_000, "modelTokens": 500_000}
    assert mission.deadline == item.deadline == deadline


async def test_console_raises_an_exhausted_budget_from_its_row(harness):
    mission_id = harness.create_mission(budget="$5")
    work_id = harness.create_active_work(mission_id, budget="$5")
    usage = {"financialMicrounits": 5_000_000}
    harness.worker.send_leased_command(CommandKind.RECORD_USAGE, work_id, usageDelta=usage)
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("BUDGET", "extend")
        await ui.pilot.press("B")
        await ui.wait_for_text("Extend the limits", "5.00 USD of 5.00 USD")
        await ui.pilot.press(*"$3", "tab", *PASSPHRASE, "enter")
        await ui.wait_for_text_removed("BUDGET")
    for record in (harness.get_mission(mission_id), harness.get_work_item(work_id)):
        assert record.ledger.remaining == {"financialMicrounits": 3_000_000}
