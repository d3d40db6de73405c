from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.style import Style

from missiondeck.text import get_hidden_character_pattern
from missiondeck_console.presentation.lines import (
    make_cell,
    make_field,
    make_heading,
    make_line,
    make_paragraph,
)
from missiondeck_console.tui import terminal
from missiondeck_console.tui.painter import Painter
from missiondeck_console.tui.services import build_editor_command
from missiondeck_console.tui.theme import load_theme
from missiondeck_console.tui.widgets.diff import render_diff
from missiondeck_console.tui.widgets.markdown import RenderedMarkdown
from missiondeck_console.tui.widgets.syntax import highlight_source

PAINTER = Painter(load_theme("dark"), Style())
HOSTILE_TEXT = "[blocking] [/x] \x1b]52;c;eA==\x07 \u202eevil"
MIXED_WIDTH_TEXT = st.text("ab c  日本語。🚀é", max_size=120)


def test_every_line_constructor_sanitizes_its_text():
    lines = [
        make_line(HOSTILE_TEXT),
        make_line(right=(HOSTILE_TEXT, "ok")),
        make_heading(HOSTILE_TEXT),
        make_cell(HOSTILE_TEXT, 70),
    ]
    for line in [
        *lines,
        make_field("x", HOSTILE_TEXT),
        *make_paragraph(HOSTILE_TEXT),
        *highlight_source(HOSTILE_TEXT),
    ]:
        assert "[blocking] [/x] ␛]52;c;eA==␇ ‹U+202E›evil" in PAINTER.fit_line(line, 99).text


@given(MIXED_WIDTH_TEXT, st.integers(8, 40), st.integers(0, 12))
def test_wrapped_rows_have_the_exact_width_and_keep_all_text(text, width, indent):
    rows = PAINTER.wrap_line(make_line(text, wrap_indent=indent), width)
    assert {cell_len(row.text) for row in rows} == {width}
    assert "".join(row.text for row in rows).replace(" ", "") == text.replace(" ", "")


@given(MIXED_WIDTH_TEXT, MIXED_WIDTH_TEXT, st.integers(1, 40))
def test_truncated_line_has_the_exact_width(left, right, width):
    assert cell_len(PAINTER.fit_line(make_line(left, right=right), width).text) == width
    assert make_cell(left, width).width == width


def test_markdown_shows_and_counts_hidden_constructs():
    markdown = RenderedMarkdown(
        "<!-- ship it -->\n\nList<T> [docs](http://evil.test) &#x202e;\n\n"
        "[note]: # (unseen)\n\n| a |\n|---|\n| b | dropped |\n"
    )
    rendered_text = "\n".join(row.plain_text for row in markdown.lines)
    for text in ("ship it", "List<T>", "http://evil.test", "‹U+202E›", "unseen", "dropped"):
        assert text in rendered_text
    assert sum(markdown.hidden_counts.values()) == 5


@given(st.text("#*-_>|`[]()<!&:1. \n~ax\x1b", max_size=80))
def test_markdown_is_sanitized_and_in_source_order(text):
    markdown = RenderedMarkdown(text)
    assert not any(get_hidden_character_pattern().search(row.plain_text) for row in markdown.lines)
    assert markdown.source_line_numbers == sorted(markdown.source_line_numbers)


@given(st.text("#\"'`{}\\ \nxf", max_size=60), st.sampled_from(["a.py", "a.md", "a.json", "a"]))
def test_highlighting_preserves_the_text_of_each_line(text, name):
    assert [row.plain_text for row in highlight_source(text, filename=name)] == text.split("\n")


def test_diff_shows_line_ending_changes():
    diff = render_diff(b"one\ntwo\n", b"one\ntwo\r\nthree")
    assert (diff.added_count, diff.removed_count) == (2, 1)
    assert [row.plain_text for row in diff.lines[2:]] == [
        "2 − two",
        "2 + two␍",
        "3 + three ‹no newline›",
    ]


def test_binary_diff_shows_metadata():
    assert "3 bytes" in "".join(row.plain_text for row in render_diff(b"\0", b"\0ab").lines)


def test_notification_is_sanitized_and_wrapped_for_tmux(monkeypatch):
    monkeypatch.setenv("TMUX", "on")
    sequence = terminal.format_notification_sequence("x", HOSTILE_TEXT)
    assert sequence.startswith("\x1bPtmux;\x1b\x1b]")
    assert (sequence.count("\x1b"), sequence.count("\a")) == (4, 1)


def test_editor_command_uses_the_editor_specific_line_argument():
    assert build_editor_command("vim -p", "/a b", 3) == ["vim", "-p", "+3", "/a b"]
    assert build_editor_command("code -w", "/a", 3) == ["code", "-w", "--goto", "/a:3"]


def test_emoji_variation_selector_is_removed():
    assert make_line("⚠\ufe0f late").plain_text == "⚠ late"
    assert make_cell("❤\ufe0f", 3).plain_text == "❤  "
