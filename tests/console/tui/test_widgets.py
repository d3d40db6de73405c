import asyncio
import gc
from contextlib import asynccontextmanager

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck_console.presentation.lines import make_line
from missiondeck_console.tui.view import View
from missiondeck_console.tui.widgets.document import DocumentPane
from missiondeck_console.tui.widgets.form import FormDialog, FormField
from missiondeck_console.tui.widgets.list_filter import ListFilter, SectionHeading
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import VirtualList
from tests.support.console import start_console


@pytest.fixture
def show_widget(tmp_path):
    @asynccontextmanager
    async def start_with_widget(widget):
        async with start_console(tmp_path, size=(80, 24)) as ui:
            await ui.mount_widget(widget)
            yield ui

    return start_with_widget


def create_number_list(**options):
    return VirtualList(get_key=lambda n: n, render_item=lambda n: make_line(f"row {n}."), **options)


async def test_list_renders_only_visible_items(show_widget):
    rendered_items = set()
    rows = VirtualList(
        get_key=lambda n: n, render_item=lambda n: rendered_items.add(n) or make_line(f"row {n}.")
    )
    async with show_widget(rows) as ui:
        rows.set_items(range(100_000))
        await ui.press_keys("G", "k")
        await ui.wait_for_text("▶ row 99998.")
    assert len(rendered_items) < 100


async def test_list_update_keeps_the_selected_row_position(show_widget):
    async with show_widget(rows := create_number_list()) as ui:
        rows.set_items(range(100))
        await ui.press_keys("pagedown", "pagedown", "up", "up")
        rows_before = [row[:40] for row in ui.screen_text.split("\n")]
        rows.set_items(range(-50, 100))
        await ui.pilot.pause()
        assert [row[:40] for row in ui.screen_text.split("\n")] == rows_before


async def test_braces_jump_between_sections(show_widget):
    async with show_widget(rows := create_number_list()) as ui:
        rows.set_items([SectionHeading("A"), *range(50), SectionHeading("B"), *range(50, 100)])
        await ui.type_text("}")
        await ui.wait_for_text("▶ row 50.", "row 60.")
        await ui.type_text("{")
        await ui.wait_for_text("▶ row 0.")


async def test_markdown_joins_only_soft_line_breaks(show_widget):
    async with show_widget(document := DocumentPane()) as ui:
        document.open_document("a.md", b"one\ntwo\\\nthree")
        await ui.wait_for_text("one two  ", " three")


async def test_follow_tail_applies_only_on_the_last_item(show_widget):
    async with show_widget(rows := create_number_list(follow_tail=True)) as ui:
        rows.set_items(range(50))
        rows.set_items(range(60))
        await ui.wait_for_text("▶ row 59.")
        await ui.press_keys("up")
        rows.set_items(range(70))
        assert rows.selected_item == 58


async def test_filter_captures_letters_and_keeps_matching_headings(show_widget):
    async with show_widget(rows := create_number_list()) as ui:
        rows.set_items([SectionHeading("Small"), 1, 2, SectionHeading("Large"), 30, 41])
        await ui.press_keys("down", "down")
        assert rows.selected_item == 30
        await ui.press_keys("slash", "q", "backspace", "4", "enter")
        await ui.wait_for_text("Large", "▶ row 41.", "1 found")
        assert "Small" not in ui.screen_text
        await ui.press_keys("escape")
        await ui.wait_for_text("Small", "▶ row 41.")


def test_incremental_filter_equals_a_fresh_filter():
    items = [
        "loose ab",
        SectionHeading("A", "3"),
        "Ab c",
        "bc",
        "Straße",
        SectionHeading("B"),
        "c ab",
        "ca",
    ]
    list_filter = ListFilter(items, str)
    for query in ("a", "ab", "ab ", "ab c", "ab", "b", "bc", " ", "ß", "ßx", "ß", "", "c a"):
        assert list_filter.find_matches(query) == ListFilter(items, str).find_matches(query)
    assert list_filter.find_matches("C AB") == [
        SectionHeading("A"),
        "Ab c",
        SectionHeading("B"),
        "c ab",
    ]
    assert (list_filter.find_matches("oo"), list_filter.match_count) == (["loose ab"], 1)


async def test_click_selects_and_double_click_opens(show_widget):
    opened_items = []
    async with show_widget(rows := create_number_list(on_open=opened_items.append)) as ui:
        rows.set_items(range(9))
        await ui.pilot.click(rows, offset=(5, 3))
        assert (rows.selected_item, opened_items) == (3, [])
        await ui.pilot.double_click(rows, offset=(5, 5))
        assert opened_items == [5]


async def test_pane_keeps_its_scroll_position_until_the_content_key_changes(show_widget):
    async with show_widget(pane := TextPane()) as ui:
        pane.set_lines([make_line("first " + "word " * 900 + "last")], "one")
        await ui.press_keys("G")
        await ui.wait_for_text("last")
        pane.set_lines([make_line("first " + "word " * 900 + "final")], "one")
        await ui.wait_for_text("final")
        pane.set_lines([make_line("first " + "word " * 900)], "another")
        await ui.wait_for_text("first")


async def test_document_warns_of_hidden_text_and_goes_to_a_source_line(show_widget):
    text = "\ufeff# Plan\r\n\r\n<!-- psst -->\r\n\r\n" + "".join(
        f"- **n{n}**\r\n" for n in range(99)
    )
    async with show_widget(widget := DocumentPane()) as ui:
        widget.open_document("plan.md", text.encode())
        await ui.wait_for_text("hidden by other viewers: 1 HTML block", "psst", "• n0")
        await ui.type_text(":80\n")
        await ui.wait_for_text("80  - **n75**")
        assert widget.line_number == 80


async def test_markdown_beyond_the_nesting_limit_is_shown_as_source(show_widget):
    async with show_widget(widget := DocumentPane()) as ui:
        widget.open_document("deep.md", b">" * 30 + b" buried")
        await ui.wait_for_text("buried")


async def test_binary_document_shows_metadata(show_widget):
    async with show_widget(widget := DocumentPane()) as ui:
        widget.open_document("logo.png", b"\x89PNG\0")
        await ui.wait_for_text("image/png", "5 bytes")


async def test_confirmation_requires_the_typed_word(tmp_path):
    results = []

    async def ask_confirmation():
        form = FormDialog("Stop [/x]?", body=[make_line("It is final.")], confirmation_word="stop")
        results.append(await ui.context.dialogs.show_dialog(form) is not None)

    async with start_console(tmp_path) as ui:
        ui.context.tasks.spawn_task(ask_confirmation())
        await ui.wait_for_text("Stop [/x]?")
        await ui.press_keys("enter", "y", "enter", "space", "tab", "enter", "ctrl+s", "escape")
        await ui.wait_until(lambda: results)
        ui.context.tasks.spawn_task(ask_confirmation())
        await ui.wait_for_text("It is final.")
        await ui.type_text("stop\n")
        await ui.wait_until(lambda: results == [False, True])


async def test_rejected_form_keeps_all_values_except_secrets(tmp_path):
    submissions = []

    async def validate_passphrase(values):
        submissions.append(values)
        if values["secret"] != "right":
            raise MissiondeckError("Wrong passphrase.")

    fields = [
        FormField("why", "Why", kind="text"),
        FormField("size", "Size", choices=["small", "large"]),
        FormField("secret", "Passphrase", kind="secret"),
    ]
    async with start_console(tmp_path, size=(80, 24)) as ui:
        ui.context.tasks.spawn_task(
            ui.context.dialogs.show_dialog(
                FormDialog("Sign", fields, on_submit=validate_passphrase)
            )
        )
        await ui.wait_for_text("Passphrase")
        await ui.press_keys("a", "enter", "b", "tab", "right", "enter", *"guess")
        assert "guess" not in ui.screen_text
        await ui.press_keys("enter")
        await ui.wait_for_text("Wrong passphrase.")
        await ui.type_text("right\n")
        await ui.wait_for_text_removed("Passphrase")
    assert submissions[-1] == {"why": "a\nb", "size": "large", "secret": "right"}


async def test_widget_updated_while_hidden_shows_the_new_content(show_widget):
    pane = TextPane([make_line("earlier")])
    async with show_widget(widget := View(pane)) as ui:
        await ui.wait_for_text("earlier")
        widget.display = False
        await ui.wait_for_text_removed("earlier")
        pane.set_lines([make_line("later")])
        widget.display = True
        await ui.wait_until(lambda: "earlier" in ui.screen_text or "later" in ui.screen_text)
        assert "later" in ui.screen_text


async def test_cancelled_tasks_cause_no_unawaited_coroutine_warning(show_widget, recwarn):
    async with show_widget(pane := TextPane()) as ui:
        ui.context.tasks.spawn_task(asyncio.sleep(0))
        pane.load_lines(list)
        ui.app.workers.cancel_all()
        await ui.wait_until(lambda: not ui.app.workers)
        gc.collect()
    assert not [warning for warning in recwarn if "never awaited" in str(warning.message)]


async def test_shrinking_list_keeps_the_cursor_visible(show_widget):
    async with show_widget(rows := create_number_list()) as ui:
        rows.set_items(range(100))
        rows.select_key(20)
        await ui.wait_for_text("▶ row 20.")
        await ui.pilot.resize_terminal(80, 12)
        await ui.wait_for_text_removed("row 0.")
        await ui.wait_for_text("▶ row 20.")


async def test_form_grows_for_a_multiline_value(tmp_path):
    text = FormField("text", "Text", "\n".join(f"note {n}" for n in range(8)), kind="text")
    async with start_console(tmp_path, size=(80, 24)) as ui:
        ui.context.tasks.spawn_task(ui.context.dialogs.show_dialog(FormDialog("Send", [text])))
        await ui.wait_for_text("note 0", "note 7")
        await ui.type_text(" and more")
        await ui.wait_for_text("note 7 and more")


async def test_form_shrinks_its_body_for_a_long_error(tmp_path):
    async def reject_form(values):
        raise MissiondeckError("a\nb\nc\nd\nlast reason")

    body = [make_line(f"term {n}") for n in range(40)]
    async with start_console(tmp_path, size=(80, 24)) as ui:
        ui.context.tasks.spawn_task(
            ui.context.dialogs.show_dialog(
                FormDialog("Sign", [FormField("a", "Name")], body=body, on_submit=reject_form)
            )
        )
        await ui.wait_for_text("term 0")
        await ui.type_text("me\n")
        await ui.wait_for_text("term 0", "Name", "last reason", "esc cancel")


async def test_help_shows_a_scroll_hint_and_closes_on_q(tmp_path):
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await ui.press_keys("?")
        await ui.wait_for_text("pagedown scroll")
        await ui.press_keys("G")
        await ui.wait_for_text("Quit")
        await ui.press_keys("q")
        await ui.wait_for_text_removed("pagedown scroll")
        await ui.wait_for_text("Nothing to supervise")
