"""The command that follows an unfinished agent status. It is only displayed, and never run.

A `needs_*` status holds a request and no command. These are the invocations of the
grahama1970/agent-skills tools that serve each request, relative to a checkout of that repository.
"""

import shlex
from typing import Any

_SEARCH_COMMAND = ("skills/brave-search/run.sh", "web")
_ASK_PROGRAM = "skills/ask/run.sh"


def build_next_command(status: dict[str, Any]) -> str | None:
    """Return the next command of `status`, or None if it has none or its request is malformed."""
    state = status.get("state")
    if state == "continuing":
        return _find_first_command(status.get("not_done"))
    goal = status.get("goal")
    match state, status.get(state) if isinstance(state, str) else None:
        case "needs_brave_search", {"queries": [_, *_] as queries}:
            commands = [
                _join_arguments([*_SEARCH_COMMAND, text, "--count", "5"]) for text in queries
            ]
            return " && ".join(filter(None, commands)) if all(commands) else None
        case "needs_agent", {"question": question, "handler": handler}:
            return _build_ask_command("tau-dag", question, "escalation", goal, [handler])
        case "needs_webgpt", {"question": question}:
            return _build_ask_command("tau-dag", question, "escalation", goal, ["webgpt"])
        case "needs_roundtable", {"question": text, "immutable_goal": goal, "handlers": [*names]}:
            options = ("--dag-template", "roundtable", "--topology", "concurrent")
            return _build_ask_command("tau-dag", text, "roundtable", goal, names, *options)
        case "needs_competition", {
            "task": text,
            "immutable_goal": goal,
            "handlers": [*names],
            "criteria": [*criteria],
        }:
            criterion_options = _repeat_option("--criterion", criteria)
            return _build_ask_command(
                "compete", text, "competition", goal, names, *criterion_options
            )
    return None


def _find_first_command(remaining_items: object) -> str | None:
    for item in remaining_items if isinstance(remaining_items, list) else ():
        match item:
            case {"next_command": str(command)} if command.strip():
                return command
    return None


def _build_ask_command(
    subcommand: str, text: object, target: str, goal: object, handlers: list[Any], *options: object
) -> str | None:
    return _join_arguments(
        [
            *(_ASK_PROGRAM, subcommand, text, "--repo", "local/agent-skills"),
            *("--target", f"status-{target}", "--immutable-goal", goal),
            *_repeat_option("--handler", handlers),
            *options,
            *("--execute", "--json"),
        ]
    )


def _repeat_option(flag: str, values: list[Any]) -> list[Any]:
    return [argument for value in values for argument in (flag, value)]


def _join_arguments(arguments: list[Any]) -> str | None:
    """Return `arguments` quoted for a shell, or None unless all are strings."""
    return shlex.join(arguments) if all(isinstance(item, str) for item in arguments) else None
