"""The user's settings file. Every setting is optional."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
lazy from difflib import get_close_matches

from missiondeck.common import app_dirs
from missiondeck.common.filesystem import UnreadableFileError, read_bytes
from missiondeck.errors import MissiondeckError
lazy from missiondeck.common import toml_file


class SettingsError(MissiondeckError):
    code = "INVALID_SETTINGS"


class NotificationSettings(NamedTuple):
    bell: bool = True
    title: bool = True
    desktop: bool = True
    command: tuple[str, ...] = ()  # An argument vector, run without a shell.


class LimitSettings(NamedTuple):
    """Limits for each Agent. The rates and `open_proposals` apply to each Mission."""

    messages_per_minute: int = 60_000
    proposals_per_minute: int = 600
    open_proposals: int = 1000
    queued_work_items: int = 10_000


class AgentSettings(NamedTuple):
    command: tuple[str, ...] = ()
    mode: str | None = None
    variables: tuple[str, ...] = ()  # Glob patterns of the environment variables to pass on.
    state_directories: tuple[str, ...] = ()


class Settings(NamedTuple):
    theme: str | None = None
    stall_minutes: float = 30
    keys: Mapping[str, str] = {}  # Action id → space-separated key names.
    notifications: NotificationSettings = NotificationSettings()
    limits: LimitSettings = LimitSettings()
    sandbox_command: Sequence[str] = ()  # An argument vector that replaces bubblewrap.
    sandbox_shared_paths: Sequence[str] = ()  # Credentials that a sandbox may read.
    default_agent: str | None = None
    max_concurrent_runs: int = 16
    agents: Mapping[str, AgentSettings] = {}

    @property
    def stall_seconds(self) -> float:
        return self.stall_minutes * 60


class _ValueRule(NamedTuple):
    is_valid: Callable[[Any], bool]
    description: str


_STRING_RULE = _ValueRule(
    lambda value: isinstance(value, str) and bool(value.strip()), "a non-empty string"
)
_BOOLEAN_RULE = _ValueRule(lambda value: isinstance(value, bool), "true or false")
_TABLE_RULE = _ValueRule(lambda value: isinstance(value, dict), "a table")
_COMMAND_RULE = _ValueRule(
    lambda value: isinstance(value, list) and all(isinstance(part, str) for part in value),
    'a list such as ["program", "argument"]',
)
_STRING_LIST_RULE = _COMMAND_RULE._replace(description="a list of strings")
_TOP_LEVEL_RULES = {
    "theme": _STRING_RULE,
    "stall_minutes": _ValueRule(
        lambda value: type(value) in (int, float) and value > 0, "a number above 0"
    ),
    "keys": _TABLE_RULE,
    "notifications": _TABLE_RULE,
    "limits": _TABLE_RULE,
    "sandbox_command": _COMMAND_RULE,
    "sandbox_shared_paths": _STRING_LIST_RULE,
    "default_agent": _STRING_RULE,
    "max_concurrent_runs": _ValueRule(
        lambda value: type(value) is int and value > 0, "a whole number above 0"
    ),
    "agents": _TABLE_RULE,
}
_AGENT_RULES = {
    "command": _COMMAND_RULE,
    "mode": _STRING_RULE,
    "variables": _STRING_LIST_RULE,
    "state_directories": _STRING_LIST_RULE,
}
_LIMIT_RULES = dict.fromkeys(
    LimitSettings._fields,
    _ValueRule(lambda value: type(value) is int and 0 < value < 2**53, "an integer above 0"),
)
_NOTIFICATION_RULES = {
    "bell": _BOOLEAN_RULE,
    "title": _BOOLEAN_RULE,
    "desktop": _BOOLEAN_RULE,
    "command": _COMMAND_RULE,
}

_NAMED_KEYS = (
    "enter escape tab space backspace delete insert home end pageup pagedown up down left right"
)
_KEY_PATTERN = (
    r".|(alt\+)?(ctrl\+(shift\+)?)?[a-z0-9]"
    rf"|(alt\+)?(ctrl\+)?(shift\+)?({_NAMED_KEYS.replace(' ', '|')}|f[1-9]|f1[0-9]|f2[0-4])"
)
_KEY_SYNTAX_HINT = (
    f"Use a character, a name ({_NAMED_KEYS} f1 f2 …) or a chord such as ctrl+k or alt+ctrl+up."
)


def get_settings_path() -> Path:
    return app_dirs.get_config_directory() / "settings.toml"


def load_settings(
    *, themes: Collection[str] | None = None, binding_ids: Collection[str] | None = None
) -> Settings:
    """Return the validated settings, or the defaults if the file does not exist.

    The theme name and the action ids are checked only if `themes` and `binding_ids` are given.
    """
    path = get_settings_path()
    try:
        content = read_bytes(path)
    except UnreadableFileError as error:
        if error.is_missing:
            return Settings()
        raise
    try:
        document = toml_file.parse_toml(content, path)
    except toml_file.TomlError as error:
        raise SettingsError(str(error)) from error

    validator = _SettingsValidator(path, content.decode())
    validator.validate_table(document, _TOP_LEVEL_RULES, "setting")
    theme = document.get("theme")
    if theme is not None and themes is not None and theme not in themes:
        raise validator.build_error("theme", _format_unknown_name("theme", theme, themes))
    keys = _flatten_table(document.pop("keys", {}))
    validator.validate_keys(keys, keys if binding_ids is None else binding_ids)
    validator.validate_table(limits := document.pop("limits", {}), _LIMIT_RULES, "limit")
    document["limits"] = LimitSettings(**limits)
    notifications = document.pop("notifications", {})
    validator.validate_table(notifications, _NOTIFICATION_RULES, "notification setting")
    command = tuple(notifications.pop("command", ()))
    document["agents"] = validator.parse_agents(document.get("agents", {}))
    return Settings(
        **document, keys=keys, notifications=NotificationSettings(**notifications, command=command)
    )


class _SettingsValidator(NamedTuple):
    """Raises errors that name a line of `text`, the content of the file at `path`."""

    path: Path
    text: str

    def validate_table(
        self, table: Mapping[str, object], rules: Mapping[str, _ValueRule], noun: str
    ) -> None:
        for name, value in table.items():
            if name not in rules:
                raise self.build_error(name, _format_unknown_name(noun, name, rules))
            if not rules[name].is_valid(value):
                message = f"'{name}' must be {rules[name].description}, not {value!r:.80}."
                raise self.build_error(name, message)

    def validate_keys(self, keys: Mapping[str, str], action_ids: Collection[str]) -> None:
        self.validate_table(keys, dict.fromkeys(action_ids, _STRING_RULE), "action")
        for action_id, key_names in keys.items():
            for key_name in key_names.split():
                if not re.fullmatch(_KEY_PATTERN, key_name):
                    message = f"there is no key '{key_name}'. {_KEY_SYNTAX_HINT}"
                    raise self.build_error(action_id, message)

    def parse_agents(self, tables: Mapping[str, Any]) -> dict[str, AgentSettings]:
        self.validate_table(tables, dict.fromkeys(tables, _TABLE_RULE), "agent")
        for table in tables.values():
            self.validate_table(table, _AGENT_RULES, "agent setting")
        return {
            name: AgentSettings(
                tuple(table.get("command", ())),
                table.get("mode"),
                tuple(table.get("variables", ())),
                tuple(table.get("state_directories", ())),
            )
            for name, table in tables.items()
        }

    def build_error(self, name: str, message: str) -> SettingsError:
        # tomllib records no positions, so search for an assignment to `name` or its last component.
        lines = [line.partition("#")[0] for line in self.text.split("\n")]
        for key in (name, name.rpartition(".")[2]):
            assignment = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?\s*[=\].]""")
            for line_number, line in enumerate(lines, 1):
                if assignment.search(line):
                    return SettingsError(f"{self.path}:{line_number}: {message}")
        return SettingsError(f"{self.path}: {message}")


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join nested keys with dots: TOML parses an unquoted `inbox.snooze` as a nested table."""
    flattened = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flattened.update(_flatten_table(value, f"{prefix}{name}."))
        else:
            flattened[prefix + name] = value
    return flattened


def _format_unknown_name(noun: str, name: str, valid_names: Collection[str]) -> str:
    if matches := get_close_matches(name, valid_names, n=1):
        hint = f"Did you mean '{matches[0]}'?"
    else:
        hint = f"Use one of: {', '.join(sorted(valid_names))}."
    return f"there is no {noun} '{name}'. {hint}"
