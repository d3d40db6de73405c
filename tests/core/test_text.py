import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from missiondeck.text import format_duration, to_single_line, visible


def test_control_and_bidi_characters_are_replaced():
    assert visible("\x1b[2Jok\u202e\x9b") == "␛[2Jok‹U+202E›‹U+009B›"


def test_printable_text_in_any_script_is_unchanged():
    text = "[blocking] [/x] 設計\u3000担当 👩\u200d💻\n\tnext"
    assert visible(text) == text


def test_only_excess_selectors_and_joiners_are_replaced():
    legitimate_text = "葛\U000e0100 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 PDF\u200cها"
    assert visible(legitimate_text) == legitimate_text
    assert visible("a\U000e0100\u3164") == "a‹U+E0100›‹U+3164›"
    assert visible("😀\ufe01\U000e0101") == "😀\ufe01‹U+E0101›"
    assert visible("a\u200c\u200d\u200c") == "a\u200c\u200d‹U+200C›"


@given(st.text())
def test_single_line_has_no_control_characters(text):
    assert not {unicodedata.category(character) for character in to_single_line(text)} & {
        "Cc",
        "Cs",
        "Zl",
        "Zp",
    }


def test_duration_uses_the_largest_unit_and_is_not_negative():
    assert [format_duration(seconds) for seconds in (-5, 59, 60, 7200, 90000)] == [
        "0s",
        "59s",
        "1m",
        "2h",
        "1d",
    ]
