"""Commits in the console: adoption, review, merge and sending back."""

import pytest

from missiondeck_console.presentation.location import Location
from tests.support.console import start_console
from tests.support.git import format_lines
from tests.support.git_missions import shorten
from tests.support.missions import PASSPHRASE

CHANGE = {"cli.py": None, "app.py": format_lines(30), "legacy.py": None, "logo.png": b"\x89PNG\0"}
# Prints, then blocks or fails only on a tree that has the file `slow` or `broken`.
CHECK = "echo testing; test ! -f slow || sleep 60; test ! -f broken"


async def enter_passphrase(ui):
    await ui.wait_for_text("Passphrase")
    await ui.type_text(f"{PASSPHRASE}\n")


def open_review(ui):
    ui.open_location(Location("review", ui.context.snapshot.missions[0].id))


@pytest.fixture
def approved(project):
    mission = project.create_mission("--check", CHECK)
    project.complete_work(mission, "flag", {"auth.py": "allow = True\n"})
    project.run_as_agent("submit-mission", mission)
    project.approve(mission)
    return mission


async def test_branch_is_adopted_approved_and_merged(project):
    base = project.run("rev-parse", "HEAD")
    tip = project.commit_on_branch("feature", CHANGE)
    async with start_console(project.root, size=(100, 24)) as ui:
        await ui.press_keys("2", "b")
        await ui.wait_for_text("Adopt which branch?", "feature  Change files")
        await ui.press_keys("enter")
        await ui.wait_for_text("Adopt feature")
        await ui.type_text("test -f app.py\t\n")
        await ui.wait_for_text(base, "refs/heads/feature", "test -f app.py  timeout")
        await enter_passphrase(ui)
        await ui.wait_for_text("awaiting approval", "follows feature", "r review")
        assert "integration-1" not in ui.screen_text
        await ui.press_keys("r")
        await ui.wait_for_text("main ← 3 files", "GO · test -f app.py passed", "0 of 3 viewed")
        await ui.wait_for_text("R app.py", "D legacy.py", "A logo.png")
        await ui.press_keys("A")
        await ui.wait_for_text(tip, "signed tag")
        assert ".json" not in ui.screen_text
        await enter_passphrase(ui)
        await ui.wait_for_text("Not merged yet", "M merge")
        await ui.press_keys("M")
        await ui.wait_for_text(f"Merged into main, now at {tip[:12]}")
        await ui.press_keys("y", "escape")
        assert ui.app.clipboard == f"git push origin main {project.run('tag')}"
        await ui.wait_for_text("Merged into main", "to push", "to verify")
        assert "M merge" not in ui.screen_text
        assert project.verify_clone(base) == ["exact"]
        await ui.press_keys("V")
        await ui.wait_for_text(f"exact     {tip[:12]}", "Verified: 1 commit, all approved.")
        project.commit_files({"unreviewed.py": "pass\n"})
        await ui.press_keys("escape", "V")
        await ui.wait_for_text("Not verified: 1 of 2 commits uncovered.")


async def test_merge_checks_show_their_log_and_can_be_cancelled(project, approved):
    tip = project.commit_files({"slow": ""})
    async with start_console(project.root, size=(80, 24)) as ui:
        open_review(ui)
        await ui.wait_for_text("M merge")
        await ui.press_keys("M")
        await ui.wait_for_text("main has moved", "Running check", "│ testing")
        await ui.press_keys("escape")
        await ui.wait_for_text("Running check", "▏ testing", "L log")
        await ui.press_keys("L")
        await ui.wait_for_text("│ testing")
        await ui.press_keys("escape", "M")
        await ui.wait_for_text("cancel the merge")
        await ui.press_keys("X")
        await ui.wait_for_text("Cancelled. Nothing was changed.")
    assert project.run("rev-parse", "main") == tip


@pytest.mark.parametrize(
    ("files", "reason"), [({"broken": ""}, "On the merged tree"), ({"auth.py": "x\n"}, "auth.py")]
)
async def test_failed_merge_is_sent_back(project, approved, files, reason):
    tip = project.commit_files(files)
    async with start_console(project.root, size=(80, 24)) as ui:
        open_review(ui)
        await ui.wait_for_text("M merge")
        await ui.press_keys("M")
        await ui.wait_for_text("✗ Not merged.", reason, "F send back")
        await ui.press_keys("F")
        await ui.wait_for_text("Send it back?")
        await ui.press_keys("tab")
        await enter_passphrase(ui)
        await ui.wait_for_text("no longer merges")
        follow_up = shorten(ui.view.location.target)
    assert follow_up != approved
    assert project.review(follow_up)["terms"]["git"]["base"] == tip


async def test_new_mission_signs_the_base_that_was_shown(project):
    project.run_json("agent", "register", "lead")
    shown_base = project.run("rev-parse", "HEAD")
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.press_keys("2", "n")
        await ui.wait_for_text("New Mission", "Checks", "Base")
        await ui.type_text("Add a flag\tIt works\tpytest -q\tnowhere")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text("no commit 'nowhere'")
        await ui.press_keys("ctrl+u", "ctrl+s")
        await ui.wait_for_text(shown_base, "pytest -q  timeout")
        await ui.press_keys("escape")
        await ui.wait_for_text("Done when", "It works")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text(shown_base)
        project.commit_files({"later.py": ""})
        await enter_passphrase(ui)
        await ui.wait_for_text("nothing planned")
        terms = project.review(shorten(ui.view.location.target))["terms"]
    assert (terms["git"]["base"], terms["checks"][0]["command"]) == (shown_base, "pytest -q")
