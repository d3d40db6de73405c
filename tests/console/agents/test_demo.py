import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

import pytest

from missiondeck.review.files import list_review_files
from missiondeck.review.poll import review
from missiondeck_console.demo.guide import GUIDED_SCRIPT, format_next_step
from missiondeck_console.demo.runner import start_demo
from tests.support.console import start_console
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json


def list_processes_in(directory):
    if not Path("/proc/self/cwd").exists():
        pytest.skip("needs /proc")
    commands = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):  # The process has exited, or belongs to another user.
            if os.readlink(f"/proc/{pid}/cwd").startswith(str(directory)):
                commands.append(Path(f"/proc/{pid}/cmdline").read_text())
    return commands


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_submitted_text(demo, mission_id, path):
    files = list_review_files(review(demo.workspace, mission_id)).files
    [file] = [file for file in files if file.change.path == path]
    return file.change.new.read_content().decode()


def test_headless_demo_ends_with_a_mission_that_is_go(tmp_path, monkeypatch):
    root = tmp_path / "shop"
    summary = run_cli_json("demo", "--dir", root, "--headless")
    assert (summary["dir"], summary["home"]) == (str(root), str(root / "home"))
    exports, retries, discounts, prices = summary["missions"]
    assert [entry["go"] for entry in summary["missions"]] == [True, False, True, True]
    assert (root / "home/agents.log").read_text() == ""
    monkeypatch.setenv("MISSIONDECK_HOME", str(root / "home"))

    for mission in (exports, discounts, prices):
        assert "python3 -m unittest passed" in run_cli("review", mission["id"], cwd=root).stdout
    runs = run_cli_json("runs", "list", cwd=root)["runs"]
    assert [run["state"] for run in runs] == ["submitted", "submitted"]
    assert "'$19.9' != '$19.90'" in run_cli("runs", "logs", runs[1]["id"], cwd=root).stdout
    checks = run_cli_json("review", retries["id"], cwd=root)["checks"]
    assert any("digest mismatch" in check["detail"] for check in checks if not check["go"])
    assert run_cli_json("audit", cwd=root)["findings"] == []
    status = run_cli_json("status", cwd=root)
    states = sorted((bool(row["parent"]), row["state"]) for row in status["missions"])
    assert states == [(False, "active"), *[(False, "awaiting_approval")] * 3, (True, "approved")]
    phases = sorted(row["phase"] for row in status["collaborations"] if row["valid"])
    assert phases == ["completed", "completed", "decision_review"]
    assert status["receipts"]["untrusted"] == 1
    assert len(list((root / ".missiondeck/receipts").iterdir())) == 5
    run_cli_json("adopt", ".acp/api-pagination", "--passphrase-stdin", cwd=root, stdin="demo\n")
    assert list_processes_in(root) == []


def test_demo_rejects_a_non_empty_directory(tmp_path):
    (root := tmp_path / "shop").mkdir()
    (root / "notes.txt").write_text("keep")
    process = run_cli("demo", "--dir", root, "--headless")
    assert process.returncode == 2
    assert "not an empty directory" in process.stderr
    assert os.listdir(root) == ["notes.txt"]


def test_agents_respond_to_change_requests_and_directives():
    with start_demo(step_seconds=0) as demo:
        workspace, owner = demo.workspace, demo.owner
        exports, retries = demo.mission_ids["exports"], demo.mission_ids["retries"]

        def build_submitted_condition(mission_id):
            return lambda: workspace.get_view(mission_id).mission.state == "awaiting_approval"

        demo.run_until(build_submitted_condition(exports), grants_requests=False)
        first_version = read_submitted_text(demo, exports, "shop/exports.py")
        for feedback in ("Defuse {tabs} too", "And again"):
            owner.request_changes(exports, review(workspace, exports).revision, feedback)
            demo.run_until(build_submitted_condition(exports), grants_requests=False)
            assert feedback in read_submitted_text(demo, exports, "docs/exports.md")
            assert review(workspace, exports).go
        assert read_submitted_text(demo, exports, "shop/exports.py") != first_version

        demo.run_until(
            lambda: bool(workspace.get_view(retries).awaiting_execution), grants_requests=False
        )
        demo.run_until(demo.is_idle)
        owner.post_message(retries, "Start on Monday")
        demo.run_until(build_submitted_condition(retries))
        assert any("“Start on Monday”" in entry.text for entry in workspace.list_messages(retries))
        assert [check.name for check in review(workspace, retries).checks if not check.go] == [
            "receipts"
        ]
        assert demo.log_path.read_text() == ""

        discounts = demo.mission_ids["discounts"]
        for feedback, path, expected in (
            ("shop/discounts.py:3: Use a table", "shop/discounts.py", "}  # TODO: Use a table\n"),
            ("Check the edge cases", "shop/checkout.py", "max(subtotal - discount, 0)"),
            ("shop/checkout.py:10: Limit it", "shop/checkout.py", "= min(compute_discount("),
            ("Support euros", "TODO.md", "- Support euros\n"),
        ):
            owner.request_changes(discounts, review(workspace, discounts).revision, feedback)
            demo.run_until(demo.is_idle)
            assert expected in read_submitted_text(demo, discounts, path)
            assert review(workspace, discounts).go
    assert not demo.root.exists()


async def test_guide_leads_from_a_permission_request_to_a_verified_merge(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    async def select_row(kind):
        await ui.press_keys("1")
        await ui.wait_until(lambda: (kind, mission_id) in map(get_row_identity, list_rows()))
        await ui.wait_until(lambda: ui.view.location.kind == "inbox")
        [row] = [row for row in list_rows() if get_row_identity(row) == (kind, mission_id)]
        ui.view.rows.select_key(row.key)

    def list_rows():
        return ui.context.snapshot.inbox

    get_row_identity = attrgetter("kind", "mission_id")
    with start_demo(step_seconds=0) as demo:
        mission_id = demo.mission_ids[GUIDED_SCRIPT]
        base = demo.workspace.get_view(mission_id).mission.git.base
        demo.run_until(demo.has_permission_request, grants_requests=False)
        guide = partial(format_next_step, mission_id)
        async with start_console(demo.root, size=(80, 24), format_banner=guide) as ui:
            ui.wait_until = partial(ui.wait_until, timeout=90)  # Agents and checks run meanwhile.
            await ui.wait_for_text("Demo 1/5", "space answers its request.")
            await select_row("permission")
            await ui.press_keys("space")
            await ui.wait_for_text("y allow once")
            await ui.press_keys("y")

            await ui.wait_for_text("Demo 2/5", "enter shows the diff.")
            await select_row("approve")
            await ui.press_keys("enter")
            await ui.wait_for_text("Line 11 can go negative", "11 +     return subtotal - discount")
            for _ in range(30):
                if "▶11 +" not in ui.screen_text:
                    await ui.press_keys("down")
            await ui.press_keys("c")
            await ui.wait_for_text("Comment on shop/checkout.py:11")
            await ui.type_text("It can be negative")
            await ui.press_keys("ctrl+s")
            await ui.wait_for_text("not sent yet")
            await ui.press_keys("R")
            await ui.wait_for_text("Request changes")
            await ui.type_text("\tdemo\n")

            await ui.wait_for_text("Demo 3/5", "enter shows the fix.")
            await select_row("approve")
            await ui.press_keys("enter")
            await ui.wait_for_text("max(subtotal - discount, 0)", "line changed since")
            await ui.press_keys("A")
            await ui.wait_for_text("Approve revision")
            await ui.type_text("demo\n")

            await ui.wait_for_text("Demo 4/5", "M merge ")
            await ui.press_keys("M")
            await ui.wait_for_text("Demo 5/5", "V verify ", "Merged into main, now at")
            await ui.press_keys("V")
            await ui.wait_for_text("Verified: 1 commit, all approved.")
    assert list_processes_in(tmp_path) == []
    assert "max(subtotal - discount, 0)" in (demo.root / "shop/checkout.py").read_text()
    monkeypatch.setenv("MISSIONDECK_HOME", str(demo.home))
    (demo.root / "owner.pub").write_text(run_cli("key", cwd=demo.root).stdout)
    arguments = ("verify", "--range", f"{base}..main", "--owner-key", "owner.pub")
    assert run_cli_json(*arguments, cwd=demo.root)["verified"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("program", ["team_process", "coding_agent"])
def test_agent_processes_exit_with_the_demo(tmp_path, monkeypatch, signal_number, program):
    temp_directory = tmp_path / "tmp"
    temp_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temp_directory))
    with subprocess.Popen([MISSIONDECK, "demo", "--headless"], stderr=subprocess.PIPE) as demo:
        wait_until(lambda: any(program in command for command in list_processes_in(temp_directory)))
        demo.send_signal(signal_number)
        assert demo.communicate(timeout=60)[1] == b""
    wait_until(lambda: not list_processes_in(temp_directory))
    if signal_number != signal.SIGKILL:
        assert (demo.returncode, list(temp_directory.iterdir())) == (128 + signal_number, [])
