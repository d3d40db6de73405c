"""Conversion of an `OptionSpec` to a click option."""

import click

from missiondeck_console.cli.acp.dispatch import OptionSpec


def to_click_option(option: OptionSpec) -> click.Option:
    names = [option.flag, option.name]
    if option.convert is None:
        return click.Option(names, is_flag=True, help=option.help)
    is_path = option.name == "folder"
    return click.Option(
        names,
        type=option.convert,
        metavar="PATH" if is_path else None,
        shell_complete=click.Path(file_okay=False).shell_complete if is_path else None,
        required=option.required,
        multiple=option.is_repeatable,
        help=option.help,
    )
