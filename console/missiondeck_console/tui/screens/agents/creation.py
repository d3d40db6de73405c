"""The form that starts a run from one sentence."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.runs.records import Run
from missiondeck_console.presentation.lines import BLANK_LINE, make_field, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.mission_labels import format_quote
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.screens.missions.signing import (
    SigningContext,
    open_or_create_workspace,
)
from missiondeck_console.tui.screens.missions.terms_form import (
    CHECKS_FIELD,
    ProposedTerms,
    prompt_and_sign_terms,
    split_lines,
)
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import FormField, FormValues
lazy from missiondeck.supervisor import start
lazy from missiondeck.supervisor.agent_client.presets import list_programs, resolve_program
lazy from missiondeck.supervisor.project_file import PROJECT_FILE_NAME, load_project_defaults

_SOLO = "one agent"
_ASK, _ALLOW_ALL = "ask me", "allow all, inside the sandbox"


async def prompt_for_run(signing_context: SigningContext, roots: Sequence[str]) -> None:
    context = signing_context.context
    options = [(make_line(shorten_path(root)), root) for root in roots]
    directory = await choose_option(context, "Start a run in", options) if roots[1:] else roots[0]
    if directory is None:
        return
    root, fields = await asyncio.to_thread(_build_form, directory)
    if (workspace := await open_or_create_workspace(signing_context, str(root))) is None:
        return
    with workspace:
        run = await prompt_and_sign_terms(
            signing_context,
            workspace,
            CommandKind.CREATE_MISSION,
            ("New run", "start"),
            [make_line(("in ", "muted"), (shorten_path(str(root)), "code"))],
            fields,
            lambda values: _build_terms(root, values),
        )
    if run:
        context.navigator.open_location(Location("run", run.id))


def _build_form(directory: str) -> tuple[Path, list[FormField]]:
    root = start.find_project_root(directory)
    defaults = load_project_defaults(root)
    checks_field = CHECKS_FIELD
    if defaults.checks:
        commands = "; ".join(check.command for check in defaults.checks)
        checks_field = CHECKS_FIELD._replace(hint=f"from {PROJECT_FILE_NAME}: {commands}")
    names = [program.name for program in list_programs()]
    teams = [f"{count} Workers and a Coordinator" for count in range(2, start.MAX_WORKER_COUNT + 1)]
    return root, [
        FormField("objective", "Objective", hint="Add a --version flag"),
        checks_field,
        FormField("agent", "Agent", resolve_program(defaults.agent).name, choices=names),
        FormField("team", "Team", choices=[_SOLO, *teams]),
        FormField("requests", "Requests", choices=[_ASK, _ALLOW_ALL]),
        FormField("budget", "Budget", hint="none, or modelTokens=500k", required=False),
    ]


def _build_terms(root: Path, values: FormValues) -> ProposedTerms[Run]:
    request = start.build_run_request(
        root,
        values["objective"],
        agent=values["agent"],
        checks=split_lines(values["checks"]),
        worker_count=0 if values["team"] == _SOLO else int(values["team"].split()[0]),
        allows_all=values["requests"] == _ALLOW_ALL,
        budget=values["budget"].split(),
    )
    request.program.require_installed()
    terms = request.list_terms()
    if values["budget"]:
        terms.append(("budget", values["budget"]))
    lines = [
        *format_quote(request.brief.objective, "accent"),
        BLANK_LINE,
        *(make_field(label, (text, "code")) for label, text in terms),
    ]
    if not request.brief.checks:
        lines += [BLANK_LINE, make_line(("With no check, nothing tests the result.", "warn"))]
    return ProposedTerms(lines, lambda owner: start.start_run(owner, request))
