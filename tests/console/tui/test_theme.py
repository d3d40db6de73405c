import pytest

from missiondeck.common.app_dirs import get_config_directory
from missiondeck.errors import MissiondeckError
from missiondeck_console.tui.theme import list_theme_names, load_theme


def compute_luminance(color):
    channels = [
        value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4
        for value in color.get_truecolor().normalized
    ]
    return sum(
        weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), channels, strict=True)
    )


def compute_contrast_ratio(first_color, second_color):
    darker, lighter = sorted((compute_luminance(first_color), compute_luminance(second_color)))
    return (lighter + 0.05) / (darker + 0.05)


def write_theme(text):
    (get_config_directory() / "themes").mkdir(parents=True)
    (get_config_directory() / "themes" / "mine.toml").write_text(
        text, encoding="utf-8-sig", newline="\r\n"
    )


@pytest.mark.parametrize(
    ("name", "min_ratio"), [("dark", 4.5), ("light", 4.5), ("high-contrast", 7)]
)
def test_text_meets_wcag_contrast_on_every_background(name, min_ratio):
    theme = load_theme(name)
    for style_name in theme.styles.keys() - {"rule", "cursor", "cursor-idle", "tab"}:
        for overlay in ("", "cursor", "cursor-idle"):
            style = theme.get_style(f"text {style_name} {overlay}")
            for background in (theme.background, theme.surface):
                assert (
                    compute_contrast_ratio(style.color, style.bgcolor or background) >= min_ratio
                ), (style_name, overlay)
    assert (
        compute_contrast_ratio(theme.get_style("tab").color, theme.get_style("tab").bgcolor)
        >= min_ratio
    )


def test_every_theme_defines_the_same_styles():
    assert len({frozenset(load_theme(name).styles) for name in list_theme_names()}) == 1


def test_no_color_selects_a_colorless_theme_with_a_reverse_cursor(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    theme = load_theme("light")
    assert theme.get_style("cursor").reverse
    assert all(not style.color or style.color.is_default for style in theme.styles.values())


def test_custom_theme_overrides_only_its_own_keys():
    write_theme('extends = "light"\n[styles]\naccent = "#aa0000"\n')
    theme = load_theme("mine")
    assert theme.get_style("accent").color.name == "#aa0000"
    assert theme.get_style("ok") == load_theme("light").get_style("ok")


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ('[styles]\nacent = "red"', "unknown name acent"),
        ('[styles]\naccent = "reddish"', "reddish"),
        ("styles = 1", "must be a table"),
        ("\nbackground = \n", "line 2"),
    ],
)
def test_invalid_theme_error_names_the_file_and_the_cause(text, expected_cause):
    write_theme(text)
    with pytest.raises(MissiondeckError, match=f"mine.toml.*{expected_cause}"):
        load_theme("mine")
