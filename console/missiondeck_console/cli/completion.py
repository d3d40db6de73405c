"""`missiondeck completion`: print a shell's tab completion script."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from missiondeck_console.cli.output import json_option, print_json

_COMPLETION_CLASSES = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_COMPLETION_CLASSES)))
@json_option
@click.pass_context
def print_completion_script(context: click.Context, shell: str, as_json: bool) -> int:
    """Print the tab completion script for a shell.

    \b
    Examples:
      eval "$(missiondeck completion bash)"      in ~/.bashrc
      eval "$(missiondeck completion zsh)"       in ~/.zshrc
      missiondeck completion fish | source       in ~/.config/fish/config.fish
    """
    root_command = context.find_root().command
    script = _COMPLETION_CLASSES[shell](
        root_command, {}, "missiondeck", "_MISSIONDECK_COMPLETE"
    ).source()
    if as_json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script)
    return 0
