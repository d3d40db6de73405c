"""The diff page of the review screen, and the same diff on the command line."""

import asyncio
import json
import random
from copy import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from textual import events

from missiondeck.common.diffs import diff_texts
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.protocol import ids
from missiondeck.review import session as session_module
from missiondeck.review.changes.file_diff import diff_versions
from missiondeck.review.changes.model import FileVersion
from missiondeck.review.checks.model import Check
from missiondeck.review.poll import review
from missiondeck_console.presentation.diff_document import DiffDocument
from tests.support.console import start_console
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json

OLD_TEXT = "".join(f"line {number}\n" for number in range(1, 201)).encode()
NEW_TEXT = OLD_TEXT.replace(b"line 50\n", b"line 50 edited\n").replace(b"line 150\n", b"")


def resubmit_files(harness, mission_id, files, superseded="build", name="again"):
    superseded_id = ids.build_work_item_id(mission_id, superseded)
    harness.create_verified_work(mission_id, name, files=files, supersedes=superseded_id)
    harness.coordinator.submit_mission(mission_id)


def create_second_round(harness, old_files, new_files):
    mission_id = harness.create_submitted_mission(old_files)
    harness.owner.request_changes(mission_id, harness.get_mission(mission_id).revision, "Again")
    resubmit_files(harness, mission_id, new_files)
    return mission_id


def get_cursor_text(ui):
    return next(row for row in ui.screen_text.split("\n") if "▶" in row).partition("▶")[2]


def build_version(content, mode):
    return FileVersion(compute_digest(content), len(content), lambda: content, mode)


async def save_comment(ui, title, text):
    await ui.press_keys("c")
    await ui.wait_for_text(title)
    await ui.type_text(text)
    await ui.press_keys("ctrl+s")
    await ui.wait_for_text_removed(title)
    await ui.wait_for_text(text)


async def test_changes_context_and_layout(harness, visit):
    mission_id = create_second_round(harness, {"a.txt": OLD_TEXT}, {"a.txt": NEW_TEXT})
    async with visit("review", mission_id, size=(80, 24)) as ui:
        await ui.wait_for_text("1 file +199", "46 unchanged lines", "50 + line 50 edited")
        await ui.press_keys("]", "}", "}")
        assert "150 − line 150" in get_cursor_text(ui)
        await ui.press_keys("{", "k", "k", "k", "k", "enter")
        await ui.wait_for_text("26 unchanged lines", "line 27")
        await ui.press_keys("}", "|")
        await ui.wait_until(lambda: "edited" in get_cursor_text(ui))
        assert "50 − line 50" in get_cursor_text(ui)
        await ui.press_keys("x")
        await ui.wait_for_text("line 54")
        await ui.press_keys("d")
        await ui.wait_for_text("49 + line 49")
        await ui.press_keys("tab")
        await ui.wait_for_text("○ M a.txt", "enter read")


async def test_line_comments_reach_the_agent_and_return_with_their_state(harness, visit):
    mission_id = create_second_round(harness, {"a.txt": OLD_TEXT}, {"a.txt": NEW_TEXT})
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("line 50 edited")
        await ui.press_keys("]", "}", "j", "space", "j")
        await save_comment(ui, "Comment on a.txt:50-51", "Revert")
        await ui.press_keys("}")
        await save_comment(ui, "Comment on a.txt:150 (removed)", "Restore")
        await ui.press_keys("j", "j", "j")
        await save_comment(ui, "Comment on a.txt:150", "Rename")
        await ui.press_keys("R")
        await ui.wait_for_text("3 comments")
        await ui.type_text(f"\t{PASSPHRASE}\n")
        await ui.wait_for_text("Changes requested")
        assert harness.get_mission(mission_id).change_request.feedback.split("\n\n") == [
            "a.txt:50-51: Revert\n> line 50 edited\n> line 51",
            "a.txt:150 (removed): Restore\n> line 150",
            "a.txt:150: Rename\n> line 151",
        ]
        files = {"a.txt": NEW_TEXT.replace(b" edited", b"")}
        resubmit_files(harness, mission_id, files, "again", "third")
        await ui.wait_for_text("r review")
        await ui.press_keys("r")
        await ui.wait_for_text("lines 50-51 changed since", "line not changed", "Restore")


async def test_search_covers_folded_files_and_long_lines(harness, visit):
    files = {"a.txt": OLD_TEXT, "b.min.js": b"x=1;" * 250_000 + b"Needle();", "c.txt": b"needle\n"}
    async with visit("review", harness.create_submitted_mission(files), size=(80, 24)) as ui:
        await ui.press_keys("]", "]")
        await ui.wait_for_text("folded: generated file")
        await ui.press_keys("g", "/")
        await ui.wait_for_text("Find in the diff")
        await ui.type_text("needle\n")
        await ui.wait_until(lambda: "x=1;" in ui.screen_text and "needle" in ui.screen_text)
        await ui.press_keys("n")
        await ui.wait_until(lambda: "1 + needle" in get_cursor_text(ui))
        await ui.press_keys("N")
        await ui.wait_until(lambda: "↪" in get_cursor_text(ui))


async def test_unchanged_part_of_a_long_line_is_elided(harness, visit):
    line = b"let q = 1; " * 90_000
    mission_id = create_second_round(harness, {"a.js": line + b"one\n"}, {"a.js": line + b"two\n"})
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("unchanged characters›", "one", "two")


async def test_only_confirmed_marks_fold_a_file(harness, visit):
    mission_id = harness.create_submitted_mission({"a.txt": b"alpha\n", "b.txt": b"beta\n"})
    run_cli_json("mission", "mark", mission_id, "b.txt", "--viewed", cwd=harness.root)
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("unconfirmed mark", "0 of 3 viewed", "alpha", "beta")
        await ui.press_keys("]", "v")
        await ui.wait_for_text_removed("alpha")
        await ui.press_keys("S")
        await ui.wait_for_text("Passphrase")
        await ui.type_text(f"{PASSPHRASE}\n")
        await ui.wait_for_text("Signed your marks", "1 of 3 viewed", "beta")
    resubmit_files(harness, mission_id, {"a.txt": b"omega\n"})
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("since you last looked", "− alpha", "+ omega", "unconfirmed mark")


async def test_check_log_opens_from_its_poll_line(harness, visit, monkeypatch):
    log = b"3 passed in 0.1s\n"
    check = Check("tests", "pytest", True, "passed", log_hashes=(compute_digest(log),))

    def add_check(*arguments, **options):
        result = review(*arguments, **options)
        return replace(result, checks=(*result.checks, check))

    monkeypatch.setattr(session_module, "review", add_check)
    mission_id = harness.create_submitted_mission({"a.txt": b"alpha\n", "pytest.log": log})
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("1 file +1", "folded: the log")
        await ui.press_keys("j", "enter")
        await ui.wait_for_text("3 passed in 0.1s")
        await ui.press_keys("escape")
        await ui.wait_for_text("alpha")


def test_command_line_signs_marks_and_sends_comments(harness):
    mission_id = create_second_round(harness, {"a=b:1.txt": OLD_TEXT}, {"a=b:1.txt": NEW_TEXT})
    signing = {"cwd": harness.root, "stdin": f"{PASSPHRASE}\n"}
    arguments = ("mission", "mark", mission_id, "a=b:1.txt", "--viewed")
    assert not run_cli_json(*arguments, cwd=harness.root)["artifacts"][0]["confirmed"]
    assert run_cli_json(*arguments, "--passphrase-stdin", **signing)["artifacts"][0]["confirmed"]
    output = run_cli("review", mission_id, "--diff", cwd=harness.root).stdout.splitlines()
    assert [line for line in output if line[1:].startswith("line") and line[0] != " "] == [
        "-line 50",
        "+line 50 edited",
        "-line 150",
    ]
    revision = harness.get_mission(mission_id).revision
    arguments = ("request-changes", mission_id, "--revision", revision, "--passphrase-stdin")
    run_cli_json(*arguments, "--comment", "a=b:1.txt:50=x = y?", **signing)
    feedback = harness.get_mission(mission_id).change_request.feedback
    assert feedback == "a=b:1.txt:50: x = y?\n> line 50 edited"


def test_agent_reads_the_diff_in_bounded_pages(harness):
    files = {"wide.txt": "🚀".encode() * 4000 + b"\n", "uv.lock": b"pinned\n"}
    mission_id = harness.create_submitted_mission(files)
    arguments = ("agent", "diff", f"{ids.shorten_id(mission_id)}/build")
    first = run_cli_json(*arguments, cwd=harness.root)
    pages = [
        first,
        *(
            run_cli_json(*arguments, "--page", number + 1, cwd=harness.root)
            for number in range(1, first["pages"])
        ),
    ]
    assert len(pages) > 1 and max(len(json.dumps(page)) for page in pages) < 30_000
    assert sum(page["text"].count("🚀") for page in pages) == 4000
    assert "folded: generated" in first["text"]
    assert "+pinned" in run_cli_json(*arguments, "--path", "uv.lock", cwd=harness.root)["text"]
    assert "no page 99" in run_cli(*arguments, "--page", 99, cwd=harness.root).stderr


@pytest.mark.parametrize(
    ("old", "new", "expected_notes"),
    [
        (
            (b"a", "100644"),
            (b"a", "100755"),
            ["mode 100644 → 100755 (executable)", "content unchanged"],
        ),
        (
            (b"a", "120000"),
            (b"a ", "120000"),
            ["was: symbolic link to a", "now: symbolic link to a␣"],
        ),
        ((b"1f", "160000"), (b"2e", "160000"), ["was: submodule at 1f", "now: submodule at 2e"]),
        (
            (b"a", "100644"),
            (b"a", "120000"),
            ["mode 100644 → 120000 (symbolic link)", "now: symbolic link to a"],
        ),
    ],
)
def test_modes_links_and_submodules_are_described(old, new, expected_notes):
    assert list(diff_versions(build_version(*old), build_version(*new)).notes) == expected_notes


@given(st.text("ab  日🚀é\t", max_size=80), st.integers(2, 30))
def test_wrapped_rows_fit_and_lose_no_character(text, width):
    line = DiffDocument(diff_texts("", text + "\n")).get_line("new", 0)
    starts = line.get_row_starts(width)
    rows = [line.text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    assert "".join(rows) == line.text and max(map(cell_len, rows)) <= width


async def test_outdated_preview_is_replaced_after_opening(harness):
    harness.create_submitted_mission({"a.txt": b"alpha\n"})
    async with start_console(harness.root, size=(140, 30)) as ui:
        await ui.wait_for_text("hashes match")
        await ui.wait_until_idle()
        harness.overwrite_blob(compute_digest(b"alpha\n"), b"other\n")
        await ui.press_keys("enter")
        await ui.wait_for_text("Summary", "✗ NO-GO  artifacts", "so it is not shown")


async def test_random_keys_and_sizes_keep_the_cursor_valid(harness, visit):
    old_files = {"a.py": OLD_TEXT, "b/c.txt": "日本語 ".encode() * 900, "d.bin": b"\0", "e": b"x"}
    new_files = {"a.py": NEW_TEXT, "b/c.txt": "日本 ".encode() * 900, "d.bin": b"\0\0", "e": b""}
    keys = [*"jk][}{|xodazvgG", "tab", "enter", "space", "pagedown", "pageup"]
    generator = random.Random(1)
    async with visit("review", create_second_round(harness, old_files, new_files)) as ui:
        pane = ui.view.diff_page.pane
        for size in ((80, 24), (20, 6), (170, 12), (7, 4)):
            await ui.pilot.resize_terminal(*size)
            for key in generator.choices(keys, k=60):
                ui.app.post_message(events.Key(key, key if len(key) == 1 else None))
                await asyncio.sleep(0.002)
            await ui.wait_until_idle()
            assert pane.current_row is not None and ui.app.is_running
