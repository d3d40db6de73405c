"""Themes. A theme is a TOML file that maps semantic style names to Rich styles."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.color import Color, ColorParseError
from rich.errors import StyleSyntaxError
from rich.style import Style
from textual.app import App
from textual.theme import Theme as TextualTheme

import missiondeck_themes
from missiondeck.common.app_dirs import get_config_directory
from missiondeck.common.toml_file import load_toml
from missiondeck.errors import MissiondeckError

BUILT_IN_DIRECTORY = Path(missiondeck_themes.__file__).parent
DEFAULT_THEME_NAME = "dark"


class Theme:
    """The parsed colours and styles of the TOML document `table`."""

    def __init__(self, name: str, table: dict[str, Any]) -> None:
        self.name = name
        self.dark = bool(table["dark"])
        self.background = Color.parse(str(table["background"]))
        self.surface = Color.parse(str(table["surface"]))
        self.styles = {key: Style.parse(str(value)) for key, value in table["styles"].items()}
        self._style_cache: dict[str, Style] = {}

    def get_style(self, style_names: str) -> Style:
        """Combine the space-separated `style_names`; a later name overrides an earlier one.

        A name is a key of `styles`, or a Rich attribute such as `bold` or `underline`.
        """
        if style_names not in self._style_cache:
            layers = (self.styles.get(name) or Style.parse(name) for name in style_names.split())
            self._style_cache[style_names] = Style.chain(Style.null(), *layers)
        return self._style_cache[style_names]

    def to_textual_theme(self) -> TextualTheme:
        """Return the colours for the parts that Textual draws: borders and text inputs."""
        colors = {name: _to_css_color(style.color) for name, style in self.styles.items()}
        return TextualTheme(
            name=f"missiondeck-{self.name}",
            dark=self.dark,
            ansi=self.background.is_default,
            primary=colors["accent"],
            accent=colors["accent"],
            foreground=colors["text"],
            background=_to_css_color(self.background),
            surface=_to_css_color(self.surface),
            variables={
                "rule": colors["rule"],
                "muted": colors["muted"],
                "ansi-background": "ansi_default",
                "ansi-foreground": "ansi_default",
                "input-cursor-foreground": colors["text"],
                "input-cursor-background": _to_css_color(self.background),
                "input-cursor-text-style": "reverse",
            },
        )


class ThemeManager:
    """Holds the current theme of `app`. `on_change` runs after a new theme is applied."""

    def __init__(self, app: App[None], theme: Theme, on_change: Callable[[], None]) -> None:
        self._app = app
        self._on_change = on_change
        self.current = theme

    def install_initial_theme(self) -> None:
        """Apply `current` before the app runs, without the cost of a stylesheet refresh."""
        self._app.register_theme(textual_theme := self.current.to_textual_theme())
        self._app.set_reactive(App.theme, textual_theme.name)
        self._app.stylesheet.set_variables(self._app.get_css_variables())

    def apply_theme(self, theme: Theme) -> None:
        self.current = theme
        self._app.register_theme(textual_theme := theme.to_textual_theme())
        self._app.ansi_color = textual_theme.ansi
        self._app.theme = textual_theme.name
        self._app.call_after_refresh(self._on_change)


def list_theme_names() -> list[str]:
    directories = (BUILT_IN_DIRECTORY, get_config_directory() / "themes")
    return sorted({path.stem for directory in directories for path in directory.glob("*.toml")})


def load_theme(name: str) -> Theme:
    """Load the custom or built-in theme `name`. If `NO_COLOR` is set, load `mono` instead."""
    if os.environ.get("NO_COLOR"):
        return Theme("mono", _load_built_in_table("mono"))
    custom_path = get_config_directory() / "themes" / f"{name}.toml"
    if custom_path.exists():
        return _load_custom_theme(custom_path)
    return Theme(name, _load_built_in_table(name))


def _load_custom_theme(path: Path) -> Theme:
    """Load the overrides in `path` on top of the built-in theme that its `extends` key names."""
    table = load_toml(path)
    base_table = _load_built_in_table(str(table.pop("extends", DEFAULT_THEME_NAME)))
    styles = table.get("styles", {})
    if not isinstance(styles, dict):
        raise MissiondeckError(f"{path}: styles must be a table, not {styles!r}. Use [styles].")
    for overrides, defaults in ((table, base_table), (styles, base_table["styles"])):
        if unknown_names := sorted(overrides.keys() - defaults.keys()):
            raise MissiondeckError(
                f"{path}: unknown name {unknown_names[0]}. Use one of: {', '.join(defaults)}."
            )
    try:
        return Theme(path.stem, base_table | table | {"styles": base_table["styles"] | styles})
    except (StyleSyntaxError, ColorParseError) as error:
        raise MissiondeckError(f"{path}: {error}") from error


def _load_built_in_table(name: str) -> dict[str, Any]:
    path = BUILT_IN_DIRECTORY / f"{name}.toml"
    if not path.exists():
        raise MissiondeckError(f"There is no theme {name}. Use {', '.join(list_theme_names())}.")
    return load_toml(path)


def _to_css_color(color: Color | None) -> str:
    if color is None or color.is_default:
        return "ansi_default"
    is_named = color.is_system_defined and not color.name.startswith("color(")
    return f"ansi_{color.name}" if is_named else color.get_truecolor().hex
