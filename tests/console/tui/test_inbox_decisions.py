"""Resolving inbox rows in place, at 80x24."""

import re

from missiondeck.missions.protocol import ids
from tests.support.acp import build_folder
from tests.support.busy_project import URGENT_TITLES, build_busy_project, submit_mission
from tests.support.console import start_console
from tests.support.git_missions import GitWorkspace
from tests.support.missions import PASSPHRASE, WorkspaceFixture
from tests.support.tampering import roll_back_store

ROW_PATTERN = re.compile(r"^ [▶ ] (?:[A-Z]{3,9}|running) +\S", re.MULTILINE)


def get_selected_title(ui):
    return ui.view.rows.selected_item.title


async def test_each_of_the_five_most_urgent_items_takes_at_most_three_keys(harness):
    build_busy_project(harness)
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("GO · 2 files +42 · $1.20", "No access to the paym")
        snapshot = ui.context.snapshot
        assert (len(snapshot.missions), len(snapshot.folders)) == (50, 200)
        assert tuple(row.title for row in snapshot.inbox[:5]) == URGENT_TITLES
        assert len(ROW_PATTERN.findall(ui.screen_text)) >= 12
        inbox_view = ui.view

        async def resolve_row(title, form_text, text=""):
            """Press `space`, `tab` after any text, and `enter`."""
            await ui.wait_until(lambda: get_selected_title(ui) == title)
            await ui.press_keys("space")
            await ui.wait_for_text(form_text, "Passphrase")
            await ui.type_text(text)
            await ui.press_keys("tab")
            await sign_form(title)

        async def sign_form(title):
            await ui.type_text(PASSPHRASE)
            await ui.press_keys("enter")
            await ui.wait_until(
                lambda: title not in [row.title for row in ui.context.snapshot.attention_rows]
            )

        hotfix, leak, migration, queue, rotation = URGENT_TITLES
        await resolve_row(hotfix, "payment sandbox", "Use the shared account")
        await ui.wait_until(lambda: get_selected_title(ui) == leak)
        await ui.press_keys("space")
        await ui.wait_for_text("check()")
        await ui.press_keys("A")
        await ui.wait_for_text("Passphrase")
        await sign_form(leak)
        await ui.wait_for_text("Approved revision")
        await ui.press_keys("escape")
        await ui.wait_until(lambda: ui.view is inbox_view)
        await resolve_row(migration, "Approve execution?")
        await resolve_row(queue, "Redis or Postgres", "Postgres")
        await resolve_row(rotation, "revoke the old keys", "Yes")


async def test_several_missions_are_approved_without_the_inbox(harness):
    submit_mission(harness, "Second", {"b.py": b"second = 2\n"})
    submit_mission(harness, "First", {"a.py": b"first = 1\n"}, urgency="high")
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("enter review")
        for text in ("first = 1", "second = 2"):
            await ui.press_keys("space")
            await ui.wait_for_text(text, "A approve")
            await ui.press_keys("A")
            await ui.wait_for_text("Passphrase")
            await ui.type_text(f"{PASSPHRASE}\n")
            await ui.wait_for_text("Signed by ada")
        await ui.wait_for_text("space inbox")
        await ui.press_keys("space")
        await ui.wait_for_text("Nothing needs you")


async def test_the_cursor_does_not_follow_a_resolved_row(harness):
    harness.clock_offset_seconds = -2400
    for title in ("Alpha", "Beta"):
        harness.create_mission(objective=title)
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("▶ STALLED   Alpha", "lead is offline", "space/D directive")
        await ui.press_keys("space")
        await ui.wait_for_text("Passphrase")
        await ui.type_text(f"Continue\t{PASSPHRASE}\n")
        await ui.wait_for_text("running   Alpha", "▶ STALLED   Beta")


async def test_a_blocked_folder_gets_a_new_round_in_place(tmp_path):
    for title in ("Alpha", "Beta"):
        build_folder(tmp_path / title, "blocked", objective=title)
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await ui.wait_for_text("▶ BLOCKED   Alpha", "space/N new round")
        await ui.press_keys("space")
        await ui.wait_for_text("Start a new round?")
        await ui.type_text("Ask legal\tstart\n")
        await ui.wait_for_text("▶ BLOCKED   Beta", "STALLED   Alpha")


async def test_a_merge_row_is_merged_in_place(tmp_path, home):
    project = GitWorkspace(tmp_path / "project")
    project.commit_on_branch("feature", {"auth.py": "allow = True\n"})
    project.approve(project.adopt_branch())
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.wait_for_text("▶ MERGE", "space/M merge")
        await ui.press_keys("space")
        await ui.wait_until(lambda: not ui.context.snapshot.inbox)
    assert (project.root / "auth.py").read_text() == "allow = True\n"


async def test_rows_name_their_project_if_there_are_several(tmp_path, home):
    WorkspaceFixture(tmp_path / "shop").create_submitted_mission()
    build_folder(tmp_path / "blog" / "topic", "blocked", objective="Pick a theme")
    async with start_console(tmp_path / "shop", tmp_path / "blog", size=(80, 24)) as ui:
        await ui.wait_for_text("shop › Ship exports", "blog › Pick a theme", "GO · 1 file +1")


async def test_the_cursor_follows_a_deleted_mission_to_its_fault(harness):
    harness.create_submitted_mission(objective="Survivor")
    group_id = ids.get_group_id(harness.create_submitted_mission(objective="Vanished"))
    async with start_console(harness.root) as ui:
        await ui.wait_for_text("APPROVE   Vanished")
        await ui.press_keys("G")
        with harness.workspace.store.begin_write(None) as queries:
            for table in ("records", "events"):
                queries.execute_sql(f"DELETE FROM {table} WHERE group_id = ?", (group_id,))
        await ui.wait_for_text("▶ TAMPERED  Vanished", "Restore a")


async def test_a_vanished_mission_shows_no_other_mission(harness):
    harness.create_mission(objective="Survivor")
    with roll_back_store(harness):
        mission_id = harness.create_mission(objective="Vanished")
    async with start_console(harness.root) as ui:
        await ui.wait_for_text("▶ TAMPERED", "space/c copy command")
        await ui.press_keys("j")
        await ui.wait_for_text("nothing planned")
        await ui.press_keys("k", "enter")
        await ui.wait_for_text_removed("nothing planned")
        assert ui.view.location.kind == "inbox"
        assert ids.shorten_id(mission_id) in ui.screen_text
