"""The owner's requests to the supervisor. None needs the owner's key."""

import asyncio

from missiondeck.runs import control
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run
from missiondeck_console.presentation.lines import make_cell, make_line
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import FormDialog, FormField, FormValues
lazy from missiondeck.supervisor.agent_client.presets import list_programs


async def stop_run(context: ConsoleContext, directory: RunDirectory, run: Run) -> None:
    await asyncio.to_thread(control.stop_run, directory, run.id)
    context.notifier.show_message(f"Stopped, with its work kept: {run.title}")


async def resume_run(context: ConsoleContext, directory: RunDirectory, run: Run) -> None:
    await asyncio.to_thread(control.resume_run, directory, run.id)
    context.notifier.show_message(f"Resumed: {run.title}")


async def send_message(context: ConsoleContext, directory: RunDirectory, run: Run) -> None:
    async def submit_form(values: FormValues) -> None:
        await asyncio.to_thread(control.resume_run, directory, run.id, values["text"])

    effect = "It interrupts the current turn." if run.is_active else "It resumes the run."
    form = FormDialog(
        f"Message to {run.agent}",
        [FormField("text", "Text", kind="text")],
        body=[make_line((run.title, "accent")), make_line((effect, "muted"))],
        submit_label="send",
        on_submit=submit_form,
        draft_key=f"run message {run.id}",
    )
    if await context.dialogs.show_dialog(form):
        context.notifier.show_message("Sent.")


async def hand_over_run(context: ConsoleContext, directory: RunDirectory, run: Run) -> None:
    programs = await asyncio.to_thread(lambda: list_programs())
    options = [
        (
            make_line(
                make_cell(program.name, 16),
                ("" if program.is_installed() else "not installed", "muted"),
            ),
            program,
        )
        for program in sorted(programs, key=lambda program: not program.is_installed())
        if program.name != run.agent
    ]
    title = f"Hand the work over from {run.agent} to"
    if program := await choose_option(context, title, options):
        program.require_installed()  # Otherwise a working run would be replaced with a fault.
        await asyncio.to_thread(control.resume_run, directory, run.id, "", program.to_document())
        context.notifier.show_message(f"{program.name} continues in the same worktree.")
