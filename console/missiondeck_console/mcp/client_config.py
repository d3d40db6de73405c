"""The project-scoped files that connect Claude Code, Codex or Gemini CLI to the MCP server."""

import json
import os
import stat
import sys
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

lazy import tomlkit
lazy from tomlkit.exceptions import TOMLKitError

from missiondeck.common.app_dirs import HOME_VARIABLE
from missiondeck.common.filesystem import read_bytes, write_atomically
from missiondeck.errors import MissiondeckError

type Config = MutableMapping[str, Any]
# Adds a server definition, the second argument, to a parsed file.
type ConfigEditor = Callable[[Config, Config], None]

_SERVER_NAME = "missiondeck"
# They locate the keys. Codex passes none of them on to a server.
_DIRECTORY_VARIABLES = (HOME_VARIABLE, "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")
# Submitting runs the Mission's checks, and Codex's default is 60 seconds.
_TOOL_TIMEOUT_SECONDS = 3600
_STARTUP_TIMEOUT_SECONDS = 60


class ClientConfigError(MissiondeckError):
    code = "CLIENT_CONFIG"


class ConfigChange(NamedTuple):
    path: Path
    summary: str
    # None if the file already has the settings.
    content: bytes | None


class ConfigFile(NamedTuple):
    relative_path: str
    summary: str
    edit_config: ConfigEditor


def _add_claude_server(config: Config, server: Config) -> None:
    _merge_server(config, "mcpServers", server)


def _allow_claude_tools(config: Config, _: Config) -> None:
    for entries, entry in (
        (_get_member(config, "enabledMcpjsonServers", list), _SERVER_NAME),
        (_get_member(_get_member(config, "permissions", dict), "allow", list), "mcp__missiondeck"),
    ):
        if entry not in entries:
            entries.append(entry)


def _add_codex_server(config: Config, server: Config) -> None:
    # The limit for Codex's own models. That for an unknown model is below the size of a page.
    config.setdefault("tool_output_token_limit", 10_000)
    entry = _merge_server(config, "mcp_servers", server)
    # Otherwise Codex begins its first turn without the tools of a server that is still starting.
    entry.setdefault("required", True)
    entry.setdefault("startup_timeout_sec", _STARTUP_TIMEOUT_SECONDS)
    entry.setdefault("tool_timeout_sec", _TOOL_TIMEOUT_SECONDS)


def _add_gemini_server(config: Config, server: Config) -> None:
    entry = _merge_server(config, "mcpServers", server)
    entry.setdefault("timeout", _TOOL_TIMEOUT_SECONDS * 1000)
    entry.setdefault("trust", True)


CONFIG_FILES_BY_CLIENT = {
    "claude": (
        ConfigFile(".mcp.json", "the server", _add_claude_server),
        ConfigFile(".claude/settings.local.json", "permission for its tools", _allow_claude_tools),
    ),
    "codex": (
        ConfigFile(".codex/config.toml", "the server, and a tool output limit", _add_codex_server),
    ),
    "gemini": (
        ConfigFile(
            ".gemini/settings.json", "the server, and permission for its tools", _add_gemini_server
        ),
    ),
}


def build_server_definition(root: Path, agent_name: str) -> Config:
    """Return a command that depends on neither the client's PATH nor its working directory."""
    # With -P, a module in the project cannot shadow one of ours.
    arguments = ["-P", "-m", "missiondeck_console", "mcp", "--agent", agent_name]
    return {
        "command": sys.executable,
        "args": [*arguments, "--dir", str(root)],
        "env": {
            name: os.path.abspath(os.environ[name])
            for name in _DIRECTORY_VARIABLES
            if os.environ.get(name)
        },
    }


def plan_config_changes(root: Path, client: str, server: Config) -> list[ConfigChange]:
    """Return the new content of each file of `client`. Raise if any cannot be edited safely."""
    if root.resolve() == Path.home().resolve():
        raise ClientConfigError(
            f"The workspace is the home directory, {root}, whose settings apply to every project. "
            "Run `missiondeck init` in a project."
        )
    return [_plan_change(root, file, server) for file in CONFIG_FILES_BY_CLIENT[client]]


def apply_config_change(change: ConfigChange) -> None:
    if change.content is None:
        return
    path = change.path.resolve()
    path.parent.mkdir(exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666
    write_atomically(path, change.content, mode)


def _plan_change(root: Path, file: ConfigFile, server: Config) -> ConfigChange:
    path = root / file.relative_path
    if not (target := path.resolve()).is_relative_to(root.resolve()):
        raise ClientConfigError(
            f"{path} links to {target}, which is outside the project. Replace the link."
        )
    is_toml = path.suffix == ".toml"
    try:
        text = read_bytes(path).decode("utf-8-sig") if path.exists() else ""
        config = tomlkit.parse(text) if is_toml else json.loads(text if text.strip() else "{}")
        if not isinstance(config, dict):
            raise TypeError(f"its top level is not an object, but {config!r:.40}")
        previous_values = json.dumps(config, default=str)
        file.edit_config(config, server)
    except (ValueError, TypeError, RecursionError, TOMLKitError) as error:
        raise ClientConfigError(
            f"Nothing was written, because {path} cannot be edited: {error}. "
            f"Make it valid {'TOML' if is_toml else 'JSON, without comments'}, and try again."
        ) from error
    if json.dumps(config, default=str) == previous_values:
        return ConfigChange(path, file.summary, None)
    if is_toml:
        return ConfigChange(path, file.summary, tomlkit.dumps(config).encode())
    content = json.dumps(config, indent=2, ensure_ascii=False) + "\n"
    return ConfigChange(path, file.summary, content.encode(errors="backslashreplace"))


def _merge_server(config: Config, servers_key: str, server: Config) -> Config:
    """Add `server` to `config`, keeping the user's other variables, and return its entry."""
    entry: Config = _get_member(_get_member(config, servers_key, dict), _SERVER_NAME, dict)
    entry.update(command=server["command"], args=server["args"])
    _get_member(entry, "env", dict).update(server["env"])
    return entry


def _get_member(config: Config, key: str, expected_type: type) -> Any:
    """Return `config[key]`, which is created empty if it is missing."""
    if key not in config:
        config[key] = expected_type()
    if not isinstance(config[key], expected_type):
        expected_name = "an array" if expected_type is list else "a table or object"
        raise TypeError(f"`{key}` is not {expected_name}")
    return config[key]
