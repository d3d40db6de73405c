import codecs
import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from missiondeck.common.alignment import Change, find_changes
from missiondeck.common.diffs import diff_contents, diff_texts, format_unified_diff
from missiondeck.common.source_text import escape_text
from missiondeck.common.word_diffs import find_word_changes, pair_lines
from missiondeck.text import to_single_line

LINE_LISTS = st.lists(st.sampled_from(["a\n", "b\n", "c\n", " d\n", "\n", "}\n"]), max_size=30)
FRAGMENTS = [
    *(text.encode() for text in "a \t\r\n\xa0\u200b\ufe0f⇥␣␍‹›é\u0301e\u0430"),
    *(b"\0", b"\xe9", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    " ‹no newline›".encode(),
]
CONTENTS = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map(b"".join)


def apply_changes(old, new, changes):
    result = list(old)
    for change in reversed(changes):
        result[change.old_start : change.old_end] = new[change.new_start : change.new_end]
    return result


def compute_lcs_length(old, new):
    lengths = [0] * (len(new) + 1)
    for old_line in old:
        previous = lengths[:]
        for index, new_line in enumerate(new):
            diagonal = previous[index] + 1 if old_line == new_line else 0
            lengths[index + 1] = max(diagonal, previous[index + 1], lengths[index])
    return lengths[-1]


def get_changed_lines(old, new):
    lines = diff_contents(old, new).format_unified()
    return [line for line in lines if line[0] in "+-\\"]


@given(LINE_LISTS, LINE_LISTS)
def test_applying_the_hunks_yields_the_new_text(old, new):
    hunks = diff_texts("".join(old), "".join(new)).iter_hunks()
    rows = [row for hunk in hunks for row in hunk.lines]
    removed = {row.line_number for row in rows if row.sign == "-"}
    patched = [line for number, line in enumerate(old, 1) if number not in removed]
    for row in rows:
        if row.sign == "+":
            patched.insert(row.line_number - 1, row.text + "\n")
    assert patched == new
    assert len(removed) == len(old) - compute_lcs_length(old, new)


@given(LINE_LISTS, LINE_LISTS, st.integers(1, 12))
def test_windowed_alignment_yields_the_new_sequence(old, new, window_size):
    assert apply_changes(old, new, find_changes(old, new, window_size)) == new


def test_scattered_edits_in_a_long_repetitive_file_are_minimal():
    generator = random.Random(1)
    old = [f"{generator.randrange(50)}\n" for _ in range(50_000)]
    new = list(old)
    for index in (49_990, 30_000, 10):
        new[index : index + 1] = [f"{(int(old[index]) + 1) % 50}\n"] * 2
    diff = diff_texts("".join(old), "".join(new))
    assert (diff.added_count, diff.removed_count) == (6, 3)
    assert apply_changes(old, new, diff.changes) == new


def test_inserted_function_is_one_change_that_starts_at_its_first_line():
    first, second, third = (f"fn {name}() {{\n    run();\n}}\n\n" for name in "abc")
    assert diff_texts(first + third, first + second + third).changes == [Change(4, 4, 4, 8)]


@given(CONTENTS, CONTENTS)
@example(b"", codecs.BOM_UTF8)
@example(b"a\n", b"a\r\n")
@example(b"a", "a ‹no newline›\n".encode())
def test_different_contents_have_different_text(first, second):
    first_text, second_text = (
        [to_single_line(line).rstrip() for line in diff_contents(None, content).format_unified()]
        for content in (first, second)
    )
    assert (first_text == second_text) == (first == second)
    assert bool(get_changed_lines(first, second)) or first == second


@given(st.text())
def test_escaped_text_needs_no_further_sanitizing(text):
    assert to_single_line(escape_text(text)) == escape_text(text)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("\tone\n", "    one\n", ["-⇥   one", "+    one"]),
        ("two\n", "two \n", ["-two", "+two␣"]),
        ("a b\n", "a\xa0b\n", ["-a b", "+a‹U+00A0›b"]),
        ("a\n", "a\r\n", ["-a", "+a␍"]),
        ("a\r\n", "b\r\n", ["\\ CRLF line endings", "-a", "+b"]),
        ("a\n", "\ufeffa\n", ["\\ was: UTF-8", "\\ now: UTF-8 with BOM"]),
        ("é\n", "e\u0301\n", ["-é", "+e‹U+0301›"]),
        ("ok\n", "ok\u200d\n", ["-ok", "+ok‹U+200D›"]),
        ("x\n", "p\u0430ss\n", ["-x", "+p‹U+0430›ss"]),
        ("-v\n", "\u2010v\n", ["--v ‹column 1 is U+002D›", "+\u2010v ‹column 1 is U+2010›"]),
        ("x\n", "привет 日本語 🚀\n", ["-x", "+привет 日本語 🚀"]),
    ],
)
def test_invisible_difference_is_drawn(old, new, expected):
    assert get_changed_lines(old.encode(), new.encode()) == expected


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_a_bom_is_text(encoding):
    note, line = get_changed_lines(None, "\ufeffgreetings\n".encode(encoding))
    assert (note.endswith("with BOM"), line) == (True, "+greetings")


def test_invalid_bytes_are_escaped_and_binary_content_is_hashed():
    assert get_changed_lines(None, b"caf\xe9\n") == ["+caf‹0xE9›"]
    old_note, new_note = get_changed_lines(b"\0a", b"\0b")
    assert "binary, 2 bytes, sha256:" in old_note and old_note[6:] != new_note[6:]


def test_missing_final_newline_is_a_change():
    assert format_unified_diff("a\n", "a", "old", "new")[3:] == ["-a", "+a ‹no newline›"]


def test_counts_added_and_removed_lines():
    diff = diff_texts("a\nb\n", "a\nc\nd\n")
    assert (diff.added_count, diff.removed_count) == (2, 1)
    assert diff.format_unified() == ["@@ -1,2 +1,3 @@", " a", "-b", "+c", "+d"]
    assert diff_texts("", "a\n").format_unified() == ["@@ -0,0 +1,1 @@", "+a"]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("xabcd", (range(2, 4), False)),
        ("axbcd", (range(2, 4), False)),
        ("abcxd", (range(1, 3), False)),
        ("abxcd", (range(1, 4), True)),
        ("axcd", (range(1, 3), True)),
        ("ad", (range(1, 1), True)),
    ],
)
def test_range_follows_its_lines(new, expected):
    assert diff_texts("a\nb\nc\nd\n", "\n".join(new) + "\n").map_range(1, 3) == expected


def test_similar_lines_are_paired_and_their_words_compared():
    old, new = ["parser = Parser()"], ["# A comment", "parser = Parser(prog)"]
    assert list(pair_lines(Change(0, 1, 0, 2), old, new)) == [(0, 1)]
    assert find_word_changes(old[0], new[1]) == [Change(16, 16, 16, 20)]
    assert find_word_changes(old[0], new[0]) == []
