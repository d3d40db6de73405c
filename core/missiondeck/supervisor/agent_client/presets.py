"""The coding agents that can be started: presets, the settings' agents, and any other command."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from missiondeck.common.settings import AgentSettings, get_settings_path, load_settings
from missiondeck.errors import MissiondeckError
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.text import format_excerpt


class UnknownAgentError(MissiondeckError):
    code = "UNKNOWN_AGENT"


class StateDirectory(NamedTuple):
    """A directory of the agent's, which the sandbox replaces with one that is private to a run."""

    # Relative to the home directory, unless absolute.
    path: str
    # The environment variable that overrides `path`.
    variable: str = ""
    # Glob patterns of the owner's entries that appear in it, read-only.
    settings: tuple[str, ...] = ()
    # The owner's files that stay writable, because a token refresh invalidates the old token.
    credentials: tuple[str, ...] = ()


class AgentPreset(NamedTuple):
    title: str = ""
    command: tuple[str, ...] = ()
    install_command: str = ""
    login_instruction: str = "Log in with the agent's own program"
    # The ids of modes that ask for permission, in order of preference.
    modes: tuple[str, ...] = ()
    # Glob patterns of the environment variables that are passed on.
    variables: tuple[str, ...] = ()
    environment: Mapping[str, str] = {}
    bubblewrap_environment: Mapping[str, str] = {}
    state_directories: tuple[StateDirectory, ...] = ()
    # Files in the home directory that are hidden from other programs.
    readable_files: tuple[str, ...] = ()
    session_metadata: Mapping[str, Any] = {}
    # Whether a killed process loses the part of its running cost total that it added.
    saves_cost_at_exit: bool = False
    has_own_sandbox: bool = False


_COMMON_SETTINGS = ("*.md", "*.sh", "*.py", "*.js", "agents", "commands", "hooks", "skills")

PRESETS = {
    "claude": AgentPreset(
        "Claude Code",
        ("claude-agent-acp",),
        "npm install -g @agentclientprotocol/claude-agent-acp",
        "Log in with `claude`, or set ANTHROPIC_API_KEY",
        modes=("default",),
        variables=(
            *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_EXECUTABLE", "DISABLE_TELEMETRY"),
            *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_DISABLE_*"),
            "CLAUDE_CODE_MAX_*",
        ),
        state_directories=(
            StateDirectory(
                ".claude",
                "CLAUDE_CONFIG_DIR",
                (*_COMMON_SETTINGS, "settings*.json", ".claude.json", "plugins", "rules"),
                (".credentials.json",),
            ),
        ),
        readable_files=(".claude.json",),
        session_metadata={"claudeCode": {"options": {"allowDangerouslySkipPermissions": False}}},
        saves_cost_at_exit=True,
    ),
    "codex": AgentPreset(
        "Codex",
        ("codex-acp",),
        "npm install -g @agentclientprotocol/codex-acp",
        "Log in with `codex login`",
        modes=("workspace-write", "read-only"),
        variables=("OPENAI_*", "CODEX_API_KEY", "CODEX_HOME", "CODEX_PATH"),
        environment={
            # A login shell would reset PATH, which starts with the project's toolchain.
            "CODEX_CONFIG": '{"allow_login_shell": false}',
            # A server named `missiondeck` in the owner's settings would replace the run's own.
            "DISABLE_MCP_CONFIG_FILTERING": "true",
        },
        # By default, a turn starts without the tools of a server that takes over a second.
        session_metadata={"mcpStartupAwaitTimeoutMs": 30_000},
        # Offers the mode `external-sandbox`, which asks before every command, to the settings.
        bubblewrap_environment={"CODEX_ACP_EXTERNAL_SANDBOX": "true"},
        state_directories=(
            StateDirectory(
                ".codex",
                "CODEX_HOME",
                (*_COMMON_SETTINGS, "*.toml", ".env", "hooks.json", "plugins", "prompts", "rules"),
                ("auth.json",),
            ),
        ),
        has_own_sandbox=True,
    ),
    "gemini": AgentPreset(
        "Gemini CLI",
        ("gemini", "--acp"),
        "npm install -g @google/gemini-cli",
        "Log in with `gemini`, or set GEMINI_API_KEY",
        modes=("default",),
        variables=(
            *("GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
            *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_USE_*"),
        ),
        state_directories=(
            StateDirectory(
                ".gemini",
                settings=(
                    *(*_COMMON_SETTINGS, "settings.json", ".env", "extensions", "policies"),
                    *("google_accounts.json", "trustedFolders.json"),
                ),
                credentials=("oauth_creds.json",),
            ),
        ),
    ),
    "opencode": AgentPreset(
        "opencode",
        ("opencode", "acp"),
        "npm install -g opencode-ai",
        "Log in with `opencode auth login`",
        variables=("OPENCODE_CONFIG", "OPENCODE_API_KEY", "ANTHROPIC_*", "OPENAI_*"),
        # It has no mode that asks, and allows everything by default.
        environment={"OPENCODE_PERMISSION": '{"edit": "ask", "bash": "ask", "webfetch": "ask"}'},
        state_directories=(
            # Read-only, since an entry of auth.json can name a remote configuration.
            StateDirectory(".local/share/opencode", settings=("auth.json",)),
            StateDirectory(".local/state/opencode", settings=("model.json",)),
        ),
    ),
}


class AgentProgram(NamedTuple):
    name: str
    command: tuple[str, ...]
    # The key in `PRESETS` whose rules apply, or None.
    preset_name: str | None = None
    # These three come from the settings, and extend the preset.
    mode: str | None = None
    variables: tuple[str, ...] = ()
    state_directories: tuple[str, ...] = ()

    @property
    def preset(self) -> AgentPreset:
        return PRESETS.get(self.preset_name or "", AgentPreset())

    @property
    def title(self) -> str:
        return PRESETS[self.name].title if self.name in PRESETS else self.name

    def is_installed(self, environment: Mapping[str, str] | None = None) -> bool:
        return self._find_executable(environment) is not None

    def require_installed(self, environment: Mapping[str, str] | None = None) -> str:
        """Return the absolute path of the executable on the PATH of `environment`."""
        if executable := self._find_executable(environment):
            return executable
        program = format_excerpt(self.command[0], 200)
        cause = f"{self.title} is not installed: no executable `{program}` was found."
        raise AgentFaultError("not_installed", cause, self.format_install_step())

    def format_install_step(self) -> str:
        if self.preset.install_command:
            return f"Install it with `{self.preset.install_command}`."
        return "Install it, or correct the agent's command."

    def to_document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "command": list(self.command),
            "preset": self.preset_name,
            "mode": self.mode,
            "variables": list(self.variables),
            "state_directories": list(self.state_directories),
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            document["name"],
            tuple(document["command"]),
            document.get("preset"),
            document.get("mode"),
            tuple(document.get("variables", ())),
            tuple(document.get("state_directories", ())),
        )

    def _find_executable(self, environment: Mapping[str, str] | None) -> str | None:
        # A relative entry would select a program from the working directory.
        search_path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(environment)))
        executable = shutil.which(os.path.expanduser(self.command[0]), path=search_path)
        return os.path.abspath(executable) if executable else None


def list_programs() -> list[AgentProgram]:
    """Return the presets, then the other agents in the settings."""
    configured = load_settings().agents
    names = dict.fromkeys([*PRESETS, *configured])
    return [_build_program(name, configured.get(name, AgentSettings())) for name in names]


def resolve_program(name: str | None = None, command: str | None = None) -> AgentProgram:
    """Return the agent called `name`, the one that `command` starts, or the default agent."""
    if command is not None:
        if name is not None:
            raise UnknownAgentError("Pass either --agent or --agent-command, not both.")
        return _parse_command(command)
    programs = {program.name: program for program in list_programs()}
    if name is None:
        installed = (key for key, program in programs.items() if program.is_installed())
        name = load_settings().default_agent or next(installed, "claude")
    if name not in programs:
        raise UnknownAgentError(
            f"There is no agent '{format_excerpt(name)}'. Use one of {', '.join(programs)},"
            f" or add it under [agents] in {get_settings_path()}."
        )
    return programs[name]


def _build_program(name: str, settings: AgentSettings) -> AgentProgram:
    command = settings.command or PRESETS.get(name, AgentPreset()).command
    if not command:
        raise UnknownAgentError(
            f"{get_settings_path()}: [agents.{name}] has no command."
            ' Add one, such as command = ["program", "argument"].'
        )
    preset_name = name if name in PRESETS else _find_preset_name(command)
    return AgentProgram(
        name, command, preset_name, settings.mode, settings.variables, settings.state_directories
    )


def _parse_command(command: str) -> AgentProgram:
    try:
        words = shlex.split(command)
    except ValueError as error:
        excerpt = format_excerpt(command)
        raise UnknownAgentError(f"The agent command `{excerpt}` is invalid: {error}.") from error
    if not words or not words[0]:
        raise UnknownAgentError("The agent command is empty. Name the program to start.")
    # The agent starts in its worktree, where these files may not exist or may have been edited.
    arguments = tuple(
        os.path.abspath(word) if os.path.isfile(word) and (index or os.sep in word) else word
        for index, word in enumerate(words)
    )
    if preset_name := _find_preset_name(arguments):
        return resolve_program(preset_name)._replace(command=arguments)
    return AgentProgram(Path(arguments[0]).name, arguments)


def _find_preset_name(command: Sequence[str]) -> str | None:
    """Return the preset whose program `command` starts, directly or through `npx` or the like."""
    for name, preset in PRESETS.items():
        package = preset.install_command.rpartition(" ")[2]
        if Path(command[0]).name == preset.command[0] or any(package in word for word in command):
            return name
    return None
