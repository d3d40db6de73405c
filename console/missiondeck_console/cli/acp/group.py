"""The `acp` command group."""

import click

from missiondeck_console.cli.acp import steering_commands, timeline_commands
from missiondeck_console.cli.acp.dispatch import AGENT_COMMANDS
from missiondeck_console.cli.acp.options import to_click_option


@click.group(
    commands=[
        *(
            click.Command(
                name,
                callback=function,
                help=function.__doc__,
                params=list(map(to_click_option, options)),
            )
            for name, (function, options) in AGENT_COMMANDS.items()
        ),
        timeline_commands.show_log,
        timeline_commands.show_step,
        steering_commands.repair_folder,
        steering_commands.leave_note,
        steering_commands.stop_collaboration,
        steering_commands.start_new_round,
        steering_commands.print_prompts,
    ]
)
def acp() -> None:
    """Write, inspect and steer Agent Collaboration Protocol folders.

    init, append, next, wait and validate take the flags of the protocol's reference scripts.

    \b
    Example:
      missiondeck acp show --folder .acp/exports --at 4
    """
