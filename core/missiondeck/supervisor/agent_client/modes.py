"""Choosing a session mode in which the agent asks for permission."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.common.settings import get_settings_path
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.supervisor.agent_client.library import schema
from missiondeck.supervisor.agent_client.presets import AgentProgram
from missiondeck.text import format_excerpt

# For an agent without a preset, whose modes are known only by their ids.
_ASKING_MODES = ("default", "manual", "approve", "workspace-write", "read-only", "ask")
# It asks for all but the edits that need no permission anyway.
_FALLBACK_MODE = "acceptEdits"
_SELF_APPROVING_PATTERN = r"auto|accept|bypass|yolo|full|dontask|danger|^agent$"


class SessionModes(NamedTuple):
    current: str
    available: tuple[str, ...]
    # The id of the configuration option that selects the mode, if the agent uses one.
    option_id: str | None = None


def read_modes(
    state: schema.SessionModeState | None, options: Sequence[object] | None
) -> SessionModes | None:
    if state:
        return SessionModes(state.current_mode_id, tuple(mode.id for mode in state.available_modes))
    for option in options or ():
        if isinstance(option, schema.SessionConfigOptionSelect) and option.category == "mode":
            values = (
                choice.value
                for item in option.options
                for choice in (
                    item.options if isinstance(item, schema.SessionConfigSelectGroup) else [item]
                )
            )
            return SessionModes(option.current_value, tuple(values), option.id)
    return None


def select_mode(program: AgentProgram, modes: SessionModes) -> str:
    """Return the mode to set, or raise if the agent has none that is known to ask."""
    preferred = (program.mode,) if program.mode else program.preset.modes
    if not preferred:
        if not is_self_approving(modes.current):
            return modes.current
        preferred = (*_ASKING_MODES, _FALLBACK_MODE)
    for mode in preferred:
        if mode in modes.available:
            return mode
    raise AgentFaultError(
        "unsafe_mode",
        f"{program.title} has none of the modes {', '.join(preferred)}, so it could approve its"
        f" own actions. Its modes are {format_excerpt(', '.join(modes.available), 200)}.",
        f"Set `mode` to one that asks for permission, under [agents] in {get_settings_path()}.",
    )


def is_self_approving(mode: str) -> bool:
    return bool(re.search(_SELF_APPROVING_PATTERN, mode, re.IGNORECASE))
