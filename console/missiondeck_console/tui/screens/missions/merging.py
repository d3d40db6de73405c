"""Merging an approved commit from the console, and sending it back if it no longer merges."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Literal

from textual.widget import Widget

from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.review.merge import (
    LandingError,
    MergeResult,
    create_rework,
    format_push_command,
    load_approved_commit,
)
from missiondeck_console.presentation import git_status
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    make_field,
    make_line,
    make_paragraph,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.review_terms import format_checks
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.screens.missions.merge_job import MergeJob
from missiondeck_console.tui.screens.missions.merge_tracker import MergeTracker
from missiondeck_console.tui.screens.missions.merge_verification import show_merge_verification
from missiondeck_console.tui.screens.missions.signing import (
    SigningContext,
    WorkspaceSigningForm,
    require_writable_workspace,
)
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.dialog import CLOSE, TEXT_WIDTH, Dialog
from missiondeck_console.tui.widgets.form import FormField, FormValues
from missiondeck_console.tui.widgets.log_pane import LogPane

CANCEL_MERGE = Action("merge.cancel", "cancel the merge", "X", "Stop the checks, and merge nothing")
SEND_BACK = Action("merge.send-back", "send back", "F", "Send it back as a follow-up")
RETRY_MERGE = Action("merge.retry", "retry", "M", "Try the merge again")
VERIFY_BRANCH = Action("merge.verify", "verify", "V", "Verify the branch, as CI would")
COPY_PUSH = Action("merge.copy-push", "copy the push command", "y")

_REFRESH_INTERVAL_SECONDS = 0.1

type _NextStep = Literal["send_back", "retry", "verify"]


class MergeDialog(Dialog[_NextStep]):
    """Shows the progress, then the outcome of `job`. Closing it leaves the job running."""

    def __init__(self, job: MergeJob) -> None:
        super().__init__(f"Merge: {job.mission.title}")
        self._job = job
        self._status, self._log_pane = StaticLines(wrap=True), LogPane()
        self._drawn_state: object = None

    def compose_content(self) -> Iterable[Widget]:
        yield from (self._status, self._log_pane)

    def fit_content(self) -> None:
        free_height = self.available_height - self._status.measure_height(TEXT_WIDTH)
        self._log_pane.styles.height = max(1, free_height)

    def on_mount(self) -> None:
        self.update_content()
        self.set_interval(_REFRESH_INTERVAL_SECONDS, self.update_content)

    def update_content(self) -> None:
        job = self._job
        state = job.command, job.output, job.outcome, job.is_cancelled
        if state == self._drawn_state or not self.is_attached:
            return
        self._drawn_state = state
        self._status.set_lines(_format_status(job))
        has_failed_check = isinstance(job.outcome, LandingError) and job.outcome.failed_check
        self._log_pane.display = bool(has_failed_check or (job.command and job.outcome is None))
        self._log_pane.set_log(git_status.format_check_output(job.output), job.command)
        self.fit_content()
        self.refresh_hints()

    def get_actions(self) -> Iterable[BoundAction]:
        job = self._job
        if job.outcome is None:
            yield CANCEL_MERGE(self._cancel_merge)
        elif isinstance(job.outcome, MergeResult):
            command = format_push_command(job.mission.id, job.outcome.branch)
            yield VERIFY_BRANCH(lambda: self.close_dialog("verify"))
            yield COPY_PUSH(lambda: self.context.clipboard.copy_text(command))
        else:
            if isinstance(job.outcome, LandingError) and job.outcome.can_rework:
                yield SEND_BACK(lambda: self.close_dialog("send_back"))
            yield RETRY_MERGE(lambda: self.close_dialog("retry"))
        if self._log_pane.display:
            yield from self._log_pane.get_actions()
        yield CLOSE(self.close_dialog, "" if job.outcome else "continue in the background")

    def _cancel_merge(self) -> None:
        self._job.is_cancelled = True


async def merge_mission(
    signing_context: SigningContext,
    tracker: MergeTracker,
    get_source: Callable[[str], MissionSource],
    mission_id: str,
    *,
    is_squash: bool = False,
) -> None:
    """Merge `mission_id`, or show its merge that is running or has failed in the background."""
    context = signing_context.context
    source = await asyncio.to_thread(get_source, mission_id)
    workspace = require_writable_workspace(signing_context, source, mission_id)
    mission, _ = await asyncio.to_thread(load_approved_commit, workspace, mission_id)
    next_step: _NextStep | None = "retry"
    while next_step == "retry":
        if (job := tracker.jobs.get(mission_id)) is None:
            job = tracker.jobs[mission_id] = MergeJob(workspace, mission, is_squash)
            context.tasks.spawn_task(_run_job(context, tracker, job))
        elif job.on_finish:
            return  # A repeated key press.
        dialog = MergeDialog(job)
        job.on_finish = dialog.update_content
        next_step = await context.dialogs.show_dialog(dialog)
        job.on_finish = None
        if job.outcome:
            tracker.jobs.pop(mission_id, None)
    if next_step == "verify":
        await show_merge_verification(context, get_source, mission_id)
    elif next_step == "send_back" and job and isinstance(job.outcome, LandingError):
        await _send_back(signing_context, job, job.outcome)


async def _run_job(context: ConsoleContext, tracker: MergeTracker, job: MergeJob) -> None:
    await job.run_merge()
    mission, outcome = job.mission, job.outcome
    if isinstance(outcome, MergeResult):
        tracker.record_merge(mission.id)
        context.deck.request_rescan()
    if job.on_finish:
        job.on_finish()
    elif isinstance(outcome, MergeResult):
        tracker.jobs.pop(mission.id, None)
        command = format_push_command(mission.id, outcome.branch)
        context.notifier.show_message(f"Merged: {mission.title}. Next: {command}")
    elif job.is_cancelled:
        tracker.jobs.pop(mission.id, None)
    else:
        reason = outcome.reason if isinstance(outcome, LandingError) else outcome
        context.notifier.show_message(f"Not merged: {mission.title}. {reason}", "bad")


def _format_status(job: MergeJob) -> list[Line]:
    outcome, target = job.outcome, job.mission.git and job.mission.git.target
    if isinstance(outcome, MergeResult):
        state = "Already merged into" if outcome.was_already_merged else "Merged into"
        command = format_push_command(job.mission.id, outcome.branch)
        return [
            make_line(
                (f"✓ {state} {outcome.branch}", "ok bold"), f", now at {outcome.commit[:12]}"
            ),
            *(make_field("merged tree", check.summary) for check in outcome.checks),
            *(make_field("cleanup", step) for step in outcome.cleanup_steps),
            BLANK_LINE,
            make_line(("Nothing is pushed. With its tag, CI can verify the Approval:", "muted")),
            make_line(("$ ", "muted"), (command, "code"), wrap_indent=2),
        ]
    if isinstance(outcome, LandingError):
        advice = "Its agents can redo it on the new base." if outcome.can_rework else outcome.advice
        return [
            make_line(("✗ Not merged. ", "bad bold"), outcome.reason, wrap_indent=2),
            make_line("  ", (advice, "muted"), wrap_indent=2),
        ]
    if outcome and job.is_cancelled:
        return [make_line(("Cancelled. ", "warn bold"), "Nothing was changed.")]
    if outcome:
        return make_paragraph(str(outcome), "bad")
    if job.is_cancelled or not job.command:
        return [make_line(("Cancelling…" if job.is_cancelled else "Merging…", "muted"))]
    return [
        make_line((f"{target} has moved, so the checks run on the merged tree first.", "muted")),
        git_status.format_check_heading(job.mission, job.command),
    ]


async def _send_back(signing_context: SigningContext, job: MergeJob, error: LandingError) -> None:
    mission = job.mission

    def send_command(owner: Owner, values: FormValues) -> str:
        return create_rework(owner, mission.id, values["message"])

    assert mission.git
    body = [
        make_line((mission.title, "accent")),
        make_line(f"A follow-up Mission makes the same change on the tip of {mission.git.target}."),
        *format_checks(mission.checks),
    ]
    fields = [FormField("message", "Message", error.reason, kind="text", required=False)]
    form = WorkspaceSigningForm(
        signing_context, job.workspace, CommandKind.CREATE_FOLLOW_UP, send_command
    )
    if await form.show_form("Send it back?", "send", body, fields) and form.result:
        signing_context.context.navigator.open_location(Location("mission", form.result))
