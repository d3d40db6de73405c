from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.store import DocumentHistory
from tests.support.acp import build_folder
from tests.support.console import start_console


async def open_first_folder(ui):
    await ui.press_keys("3")
    await ui.wait_for_text("▶")
    await ui.press_keys("enter")
    await ui.wait_for_text("Overview", "seq ")


async def test_stepping_shows_past_state_and_live_mode_follows_log(tmp_path):
    folder = build_folder(tmp_path / "a", "revising", version=1)
    async with start_console(tmp_path) as ui:
        await open_first_folder(ui)
        await ui.wait_for_text("[revising]", "seq 4 of 4", "live")
        await ui.press_keys("left")
        await ui.wait_for_text("[reviewing]", "past", "Required Changes", "Ask for a login first.")
        folder.advance_step()
        await ui.wait_for_text("seq 3 of 5")
        await ui.press_keys("L")
        folder.advance_step()
        await ui.wait_for_text("seq 6 of 6")
        await ui.type_text("#1\n")
        await ui.wait_for_text("[drafting]", "waiting for platform")


async def test_document_page_shows_recorded_version_and_diff(tmp_path):
    folder = build_folder(tmp_path / "a", "revising", version=1)
    with DocumentHistory() as history:
        history.record_versions(read_folder(folder))
        folder.replace_text("proposal.md", "in a worker", "on the spot")
        folder.advance_step()
        history.record_versions(read_folder(folder))
    folder.write_file("proposal.md", folder.read_file("proposal.md"))
    async with start_console(tmp_path) as ui:
        await open_first_folder(ui)
        await ui.press_keys("full_stop")
        await ui.wait_for_text("on the spot")
        await ui.press_keys("d")
        await ui.wait_for_text(
            "− Build each export in a worker.", "+ Build each export on the spot."
        )
        await ui.press_keys("d", "left")
        await ui.wait_for_text("At seq 4", "in a worker")
        assert "on the spot" not in ui.screen_text


async def test_unknown_version_is_not_replaced_by_current_text(tmp_path):
    build_folder(tmp_path / "a", "revising").write_file("proposal.md", "Written afterwards.")
    async with start_console(tmp_path) as ui:
        await open_first_folder(ui)
        await ui.press_keys("g", "full_stop")
        await ui.wait_for_text("No version of proposal.md from seq 1 is known")


async def test_invalid_log_shows_error_row_after_valid_events(tmp_path):
    build_folder(tmp_path / "a", "reviewing", version=1).append_text("events.jsonl", '{"seq": 9}\n')
    async with start_console(tmp_path) as ui:
        await open_first_folder(ui)
        await ui.wait_for_text("✗ invalid", "invalid event", "events.jsonl:3", '{"seq": 9}')
        await ui.press_keys("left")
        await ui.wait_for_text("proposal_submitted from platform")


async def test_bracket_keys_open_adjacent_folders(tmp_path):
    for name in ("Alpha", "Beta"):
        build_folder(tmp_path / name, "reviewing", objective=f"Plan {name}")
    async with start_console(tmp_path) as ui:
        await open_first_folder(ui)
        await ui.press_keys("right_square_bracket")
        await ui.wait_for_text("Plan Beta")
        await ui.press_keys("left_square_bracket")
        await ui.wait_for_text("Plan Alpha")


async def test_stop_new_round_and_copy_prompt_dialogs(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing")
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await open_first_folder(ui)
        await ui.press_keys("S")
        await ui.wait_for_text("only a new round can follow")
        await ui.type_text("Wrong\n\n")
        await ui.wait_for_text("Type stop to confirm")
        assert read_folder(folder).phase == "reviewing"
        await ui.type_text("stop\n")
        await ui.wait_for_text("[blocked]")
        assert read_folder(folder).events[-1].summary.endswith("Wrong")

        await ui.press_keys("N")
        await ui.wait_for_text("a-round-2")
        await ui.type_text("Again\tstart\n")
        await ui.wait_for_text("No agent has joined")
        await ui.wait_until(lambda: len(ui.context.snapshot.folders) == 2)
        await ui.press_keys("p")
        await ui.wait_for_text("Copy the prompt for")
        await ui.type_text("sec\n")
        await ui.wait_for_text("Copied the prompt for security")
        assert f"--folder {tmp_path}/a-round-2 --participant security" in ui.app.clipboard


async def test_create_form_writes_valid_folder(tmp_path):
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await ui.press_keys("n")
        await ui.wait_for_text("New collaboration")
        await ui.type_text("Pick one\na, b\nDone")
        await ui.type_text("\t \t\tcreate\n")
        await ui.wait_for_text("[drafting]")
    collaboration = read_folder(tmp_path / ".acp" / "pick-one")
    assert (collaboration.valid, collaboration.participants, collaboration.primary.type) == (
        True,
        ("a", "b"),
        "design-spec",
    )
