"""The root click group, and the table of commands."""

import atexit
import gc
from collections.abc import Callable
from typing import override

import click
lazy from click.shell_completion import CompletionItem

from missiondeck.errors import MissiondeckError
lazy from missiondeck_console.cli.acp.group import acp
lazy from missiondeck_console.cli.adopt import adopt, sync
lazy from missiondeck_console.cli.agent import agent_group
lazy from missiondeck_console.cli.approval import approve, request_changes, review
lazy from missiondeck_console.cli.audit import audit
lazy from missiondeck_console.cli.check import check_project
lazy from missiondeck_console.cli.completion import print_completion_script
lazy from missiondeck_console.cli.console import open_console
lazy from missiondeck_console.cli.demo import run_demo
lazy from missiondeck_console.cli.inbox import inbox_group
lazy from missiondeck_console.cli.key import key_group
lazy from missiondeck_console.cli.mcp import run_mcp_server
lazy from missiondeck_console.cli.merge import merge, rework, tag
lazy from missiondeck_console.cli.mission import mission_group
lazy from missiondeck_console.cli.receipts import receipts
lazy from missiondeck_console.cli.record import record
lazy from missiondeck_console.cli.runs.group import runs_group
lazy from missiondeck_console.cli.runs.start_command import start_agents
lazy from missiondeck_console.cli.search import search_project
lazy from missiondeck_console.cli.status import show_status
lazy from missiondeck_console.cli.transfer import export, import_
lazy from missiondeck_console.cli.verify import verify
lazy from missiondeck_console.cli.watch import watch_project
lazy from missiondeck_console.cli.workspace import init, join

# Each command's loader and help summary. A lambda defers the import until the command runs.
_COMMANDS: dict[str, tuple[Callable[[], click.Command], str]] = {
    "open": (lambda: open_console, "Open the console on the given paths, or on this directory."),
    "run": (lambda: start_agents, "Start coding agents on an objective."),
    "runs": (lambda: runs_group, "List, follow, stop and resume those agents."),
    "demo": (lambda: run_demo, "Watch scripted agents, then approve their work."),
    "status": (lambda: show_status, "Show what needs you and what is running."),
    "check": (lambda: check_project, "Validate everything without the cache, for CI."),
    "watch": (lambda: watch_project, "Print each change as it happens."),
    "search": (lambda: search_project, "Find text in Missions, folders and receipts."),
    "inbox": (lambda: inbox_group, "Snooze, dismiss or restore inbox rows."),
    "init": (lambda: init, "Create a workspace here, and pin its owner's key."),
    "key": (lambda: key_group, "Print, export, rotate or recover the owner's key."),
    "join": (lambda: join, "Join a shared workspace, and pin its owner's key."),
    "adopt": (lambda: adopt, "Create a Mission for a git branch or an ACP folder."),
    "sync": (lambda: sync, "Synchronize Missions with their branches and folders."),
    "review": (lambda: review, "Poll a Mission for go or no-go."),
    "approve": (lambda: approve, "Sign one revision and one set of Artifacts."),
    "request-changes": (lambda: request_changes, "Request changes to a submitted Mission."),
    "merge": (lambda: merge, "Land an approved commit on its target branch."),
    "rework": (lambda: rework, "Send approved work that no longer merges back to its agents."),
    "tag": (lambda: tag, "Sign the missing tag of an approved commit."),
    "verify": (lambda: verify, "Check an Approval or a range of commits, offline."),
    "record": (lambda: record, "Print a self-contained record of an Approval."),
    "mission": (lambda: mission_group, "Inspect Missions, and act on them as their owner."),
    "audit": (lambda: audit, "Replay every Group, to detect edited records."),
    "export": (lambda: export, "Write the whole workspace to a file."),
    "import": (lambda: import_, "Create a workspace here from an export."),
    "acp": (lambda: acp, "Write, step through and steer ACP folders."),
    "receipts": (lambda: receipts, "Check, read and write receipt envelopes."),
    "agent": (lambda: agent_group, "Act in Missions as a Coordinator or a Worker."),
    "mcp": (lambda: run_mcp_server, "Serve the agent operations to an MCP client."),
    "completion": (lambda: print_completion_script, "Print the tab completion script for a shell."),
}
_GC_ALLOCATION_THRESHOLD = 100_000
_ROOT_OPTIONS = ("-h", "--help", "--version")


class _LazyCommandGroup(click.Group):
    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        load_command, _ = _COMMANDS[cmd_name]
        return load_command()

    @override
    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Complete a command name, or else a path or option of the default command, `open`."""
        items = super().shell_complete(ctx, incomplete)
        if incomplete.startswith("-") and (open_command := self.get_command(ctx, "open")):
            open_context = click.Context(open_command, help_option_names=[])
            return items + open_command.shell_complete(open_context, incomplete)
        return items or [CompletionItem(incomplete, type="file")]

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="missiondeck")
def cli() -> None:
    """Supervise AI agents' work, and sign off on exactly what you reviewed.

    With no command, opens the console on the given paths, or on this directory.

    \b
    Examples:
      missiondeck demo                 watch scripted agents, then approve their work
      missiondeck ~/code/shop          open the console on a project
      missiondeck status --json        the same data, for a script
      missiondeck check                validate everything, for CI
    """


class CliUsageError(MissiondeckError):
    code = "USAGE"


def run_command(arguments: list[str]) -> int | None:
    """Run the command in `arguments`. The default command is `open`."""
    # Collections during imports and at exit free nothing, and take a fifth of a short command.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
    if not arguments or arguments[0] not in (*_COMMANDS, *_ROOT_OPTIONS):
        arguments = ["open", *arguments]
    try:
        exit_code: int | None = cli.main(arguments, "missiondeck", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        raise CliUsageError(_format_usage_error(error)) from error
    except click.Abort:
        raise KeyboardInterrupt from None
    return exit_code


def _format_usage_error(error: click.ClickException) -> str:
    context = error.ctx if isinstance(error, click.UsageError) else None
    hint = f" See '{context.command_path} --help'." if context else ""
    return error.format_message() + hint
