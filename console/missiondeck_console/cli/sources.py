"""The options that select an SDK deployment, and its Artifacts and keys."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.missions.sources import require_source, validate_source_options
from missiondeck.text import to_single_line
from missiondeck_console.cli.output import format_finding, print_diagnostic
lazy from missiondeck.missions.interfaces import MissionSource
lazy from missiondeck.missions.workspace import Workspace

CommandCallback = Callable[..., Any]

_MAX_WARNING_COUNT = 5
_METAVAR_AND_HELP_BY_OPTION = {
    "artifacts": ("DIR", "An SDK deployment's Artifact directory, if not `artifacts` beside it."),
    "registry": ("FILE", "A key registry, against which a file of Events is verified."),
    "key": ("FILE", "The OpenSSH key to sign with on an SDK deployment, if not your default."),
}


def add_source_options(*names: str) -> Callable[[CommandCallback], CommandCallback]:
    """Add an option for each `SourceOptions` field in `names`, passed together as `options`."""

    def decorate_command(command: CommandCallback) -> CommandCallback:
        @wraps(command)
        def call_with_options(**arguments: Any) -> Any:
            options = SourceOptions(**{name: arguments.pop(name) for name in names})
            return command(**arguments, options=options)

        decorated: CommandCallback = call_with_options
        for name in reversed(names):
            metavar, help_text = _METAVAR_AND_HELP_BY_OPTION[name]
            path = click.Path(exists=True, file_okay=metavar == "FILE", dir_okay=metavar == "DIR")
            decorated = click.option(f"--{name}", type=path, metavar=metavar, help=help_text)(
                decorated
            )
        return decorated

    return decorate_command


def pass_source(*names: str) -> Callable[[CommandCallback], CommandCallback]:
    """Add `--source` and the options `names`. Pass that source, or the workspace, as `source`."""

    def decorate_command(command: CommandCallback) -> CommandCallback:
        @wraps(command)
        def call_with_source(source: str | None, options: SourceOptions, **arguments: Any) -> Any:
            with _open_selected_source(source, options) as opened_source:
                _print_source_findings(opened_source)
                return command(**arguments, source=opened_source)

        return click.option(
            "--source",
            metavar="PATH-OR-URL",
            help="An SDK database or a file of Events, in place of the workspace.",
        )(add_source_options(*names)(call_with_source))

    return decorate_command


def _print_source_findings(source: MissionSource) -> None:
    """Warn of invalid Events, because the output may be stale or lack a Mission."""
    findings = source.list_findings()
    for finding in findings[:_MAX_WARNING_COUNT]:
        print_diagnostic(to_single_line(format_finding(finding)))
    if (omitted_count := len(findings) - _MAX_WARNING_COUNT) > 0:
        print_diagnostic(f"and {omitted_count:,} more; `missiondeck check` lists them all")


def _open_selected_source(path_or_url: str | None, options: SourceOptions) -> MissionSource:
    if path_or_url is not None:
        return require_source(path_or_url, options)
    validate_source_options(options, ())
    return Workspace.find()
