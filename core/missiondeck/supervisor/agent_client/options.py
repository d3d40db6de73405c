"""The parameters of one coding agent's process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from missiondeck.supervisor.agent_client.presets import AgentProgram

# The name under which the agent sees missiondeck's MCP server.
MCP_SERVER_NAME = "missiondeck"


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    program: AgentProgram
    # The agent's working directory.
    worktree: Path
    project_root: Path
    store_directory: Path
    # Private to one run of one program: its session record, transcript and conversation state.
    directory: Path
    hidden_paths: Sequence[Path] = ()
    # Started outside the sandbox, once for each connection of the agent.
    mcp_command: Sequence[str] = ()
    # The start of the name of the directory in /tmp that holds the MCP socket.
    temporary_prefix: str = "missiondeck-mcp-"
    allow_all: bool = False
    # Filtered by the allow-list. None means the environment of this process.
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    idle_timeout_seconds: float = 30 * 60
