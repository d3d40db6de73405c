from datetime import UTC, datetime, timedelta

from missiondeck.common.app_dirs import get_config_directory
from tests.support.acp import build_folder
from tests.support.console import start_console


async def test_empty_inbox_shows_instructions_until_a_folder_appears(tmp_path):
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await ui.wait_for_text("Nothing to supervise here yet", "missiondeck demo")
        build_folder(tmp_path / "a", "reviewing")
        await ui.wait_for_text("▶ running", "waiting for billing, security", "Latest")


async def test_attention_rows_sort_first_and_updates_keep_the_selection(tmp_path):
    build_folder(tmp_path / "a", "reviewing", objective="Alpha")
    beta_folder = build_folder(tmp_path / "b", "reviewing", objective="Beta")
    build_folder(
        tmp_path / "c", "drafting", start=datetime.now(UTC) - timedelta(hours=2, minutes=9)
    )
    async with start_console(tmp_path) as ui:
        await ui.wait_for_text("Inbox (1)", "▶ STALLED", "2h")
        await ui.press_keys("j")
        beta_folder.log_blocked_event()
        await ui.wait_for_text("Inbox (2)", "BLOCKED   Beta", "▶ running   Alpha")
        assert (
            ui.screen_text.index("BLOCKED")
            < ui.screen_text.index("STALLED")
            < ui.screen_text.index("Running")
        )


async def test_dismiss_restore_and_snooze_update_the_row(tmp_path):
    build_folder(tmp_path / "a", "blocked")
    async with start_console(tmp_path) as ui:
        await ui.press_keys("x")
        await ui.wait_for_text("Snoozed and dismissed")
        assert "Inbox (1)" not in ui.screen_text
        await ui.press_keys("u")
        await ui.wait_for_text("Inbox (1)")
        await ui.type_text("s4 h\n")
        await ui.wait_for_text("Snoozed for 4 hours", "Snoozed and dismissed")


async def test_agent_text_is_sanitized_in_rows_previews_dialogs_and_messages(tmp_path):
    build_folder(tmp_path / "a", "blocked", objective="[/x] [b] \x1b[2J \u202e 日本 🚀")
    expected_text = "[/x] [b] ␛[2J ‹U+202E› 日本 🚀"
    async with start_console(tmp_path, size=(160, 40)) as ui:
        await ui.wait_until(lambda: ui.screen_text.count(expected_text) == 2)
        await ui.press_keys("s")
        await ui.wait_for_text(f"Snooze {expected_text}")
        await ui.press_keys("enter")
        await ui.wait_for_text(f"changes: {expected_text}")


async def test_back_and_forward_restore_the_selected_event(tmp_path):
    build_folder(tmp_path / "a", "blocked")
    async with start_console(tmp_path) as ui:
        await ui.press_keys("enter")
        await ui.wait_for_text("Overview")
        await ui.press_keys("g", "escape")
        await ui.wait_for_text("Needs you")
        await ui.press_keys("alt+right")
        await ui.wait_for_text("seq 1 of")


async def test_search_hit_opens_the_document_line(tmp_path):
    build_folder(tmp_path / "a", "reviewing").append_text("proposal.md", "\n請求書を保存する\n")
    async with start_console(tmp_path) as ui:
        await ui.type_text("f請求書")
        await ui.wait_for_text("1 result", "proposal.md:")
        await ui.press_keys("enter")
        await ui.wait_for_text("5  請求書を保存する")


async def test_key_override_applies_to_dispatch_footer_and_help(tmp_path):
    build_folder(tmp_path / "a", "blocked")
    get_config_directory().mkdir()
    (get_config_directory() / "settings.toml").write_text('[keys]\n"inbox.dismiss" = "D"')
    async with start_console(tmp_path) as ui:
        await ui.wait_for_text("D dismiss")
        await ui.press_keys("x", "question_mark")
        await ui.wait_for_text("D                Dismiss this row")
        await ui.press_keys("escape", "D")
        await ui.wait_for_text("Snoozed and dismissed")


async def test_read_only_mode_hides_write_actions(tmp_path):
    build_folder(tmp_path / "a", "reviewing")
    async with start_console(tmp_path, read_only=True) as ui:
        await ui.wait_for_text("read-only", "Gates")
        await ui.press_keys("S", "n", "e", "ctrl+p")
        await ui.wait_for_text("Commands", "Copy the prompt")
        assert not any(word in ui.screen_text for word in ("Stop", "Create", "$EDITOR"))


async def test_palette_changes_the_theme(tmp_path):
    async with start_console(tmp_path) as ui:
        await ui.press_keys("ctrl+p")
        await ui.wait_for_text("Commands")
        await ui.type_text("theme\n")
        await ui.wait_for_text("high-contrast")
        await ui.type_text("light\n")
        await ui.wait_until(lambda: ui.context.theme.current.name == "light")


async def test_split_pane_stacks_in_a_narrow_terminal(tmp_path):
    build_folder(tmp_path / "a", "blocked")
    async with start_console(tmp_path, size=(200, 60)) as ui:
        view = ui.view
        assert view.detail.region.y == view.rows.region.y
        await ui.pilot.resize_terminal(80, 24)
        await ui.wait_until(lambda: view.detail.region.y > view.rows.region.y)


async def test_zoom_shows_one_pane_and_tab_switches_it(tmp_path):
    build_folder(tmp_path / "a", "blocked")
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await ui.wait_for_text("Needs you")
        await ui.press_keys("tab", "z")
        await ui.wait_for_text_removed("Needs you")
        await ui.press_keys("tab")
        await ui.wait_for_text("▶ BLOCKED")


async def test_long_section_heading_counts_rows_by_kind(tmp_path):
    for number in range(7):
        build_folder(tmp_path / f"blocked-{number}", "blocked")
    build_folder(tmp_path / "broken", "completed").replace_text(
        "readiness.md", "[resolved]", "[blocking]"
    )
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await ui.wait_for_text("7 blocked", "1 invalid")


async def test_copied_text_has_no_control_characters(tmp_path):
    build_folder(tmp_path / "a\x1b[201~", "reviewing")
    async with start_console(tmp_path) as ui:
        await ui.wait_for_text("Gates")
        await ui.press_keys("y")
        assert ui.app.clipboard.endswith("a␛[201~")
