"""The options of the commands that create a Mission in a git project."""

import click

base_option = click.option(
    "--base", metavar="REF", help="The commit to start from. Default: the current branch."
)
check_option = click.option(
    "--check",
    "checks",
    metavar="COMMAND",
    multiple=True,
    help="A shell command that must pass on the submitted commit. Repeatable.",
)
