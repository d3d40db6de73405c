"""Forms for the owner's Commands on an existing Mission. Each signs the state it displayed."""

import asyncio

from missiondeck.common.timestamps import SECONDS_PER_DAY, SECONDS_PER_HOUR
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, WorkItem
from missiondeck.missions.domain.view import MessageWithText
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck.text import format_count
from missiondeck_console.presentation import mission_labels, mission_messages, mission_work
from missiondeck_console.presentation.lines import BLANK_LINE, make_cell, make_field, make_line
from missiondeck_console.presentation.mission_context import MissionContext
from missiondeck_console.tui.screens.missions.signing import (
    SigningContext,
    WorkspaceSigningForm,
    require_writable_workspace,
)
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import FormField, FormValues

_APPROVAL_DURATIONS = {
    "1 hour": SECONDS_PER_HOUR,
    "4 hours": 4 * SECONDS_PER_HOUR,
    "1 day": SECONDS_PER_DAY,
    "15 minutes": SECONDS_PER_HOUR // 4,
}
_REASON_FIELD = FormField("reason", "Reason", hint="the agents will read this")


async def post_directive(
    signing_context: SigningContext, mission_context: MissionContext, work_id: str | None
) -> None:
    def send_command(owner: Owner, values: FormValues) -> None:
        owner.post_message(mission_context.mission.id, values["text"], work_id)

    work_suffix = f" › {ids.shorten_id(work_id)}" if work_id else ""
    body = [
        make_line((mission_context.mission.title + work_suffix, "accent")),
        make_line((mission_messages.NO_AUTHORITY_NOTICE, "muted")),
    ]
    form = WorkspaceSigningForm(
        signing_context,
        get_writable_workspace(signing_context, mission_context),
        CommandKind.POST_MESSAGE,
        send_command,
    )
    if await form.show_form(
        "Post a directive", "post", body, [FormField("text", "Text", kind="text")]
    ):
        signing_context.context.notifier.show_message("Posted.")


async def redact_message(
    signing_context: SigningContext, mission_context: MissionContext, entry: MessageWithText
) -> None:
    def send_command(owner: Owner, values: FormValues) -> None:
        owner.redact_message(mission_context.mission.id, entry.message.id, values["reason"])

    warning = make_line(
        ("Its text is erased permanently. Agents may already have read it.", "warn")
    )
    body = [
        warning,
        BLANK_LINE,
        mission_messages.format_byline(entry),
        *mission_messages.format_message_text(entry),
    ]
    form = WorkspaceSigningForm(
        signing_context,
        get_writable_workspace(signing_context, mission_context),
        CommandKind.REDACT_MESSAGE,
        send_command,
    )
    if await form.show_form("Redact this Message?", "redact", body, [_REASON_FIELD]):
        signing_context.context.notifier.show_message("Redacted.")


async def grant_execution(
    signing_context: SigningContext, mission_context: MissionContext, work_id: str | None
) -> None:
    workspace = get_writable_workspace(signing_context, mission_context)
    if (item := await _choose_pending_item(signing_context, mission_context, work_id)) is None:
        return

    def send_command(owner: Owner, values: FormValues) -> None:
        owner.grant_execution(
            mission_context.mission, item, seconds=_APPROVAL_DURATIONS[values["duration"]]
        )

    scope_notice = "This is for this holder and contract. A change to either voids it."
    body = [
        *mission_work.format_execution_terms(mission_context, item),
        BLANK_LINE,
        make_line((scope_notice, "muted")),
    ]
    form = WorkspaceSigningForm(
        signing_context, workspace, CommandKind.GRANT_EXECUTION, send_command
    )
    if await form.show_form(
        "Approve execution?",
        "sign",
        body,
        [FormField("duration", "For", choices=[*_APPROVAL_DURATIONS])],
    ):
        signing_context.context.notifier.show_message(
            f"{ids.shorten_id(item.holder or '')} may now run {item.name}."
        )


async def replace_coordinator(
    signing_context: SigningContext, mission_context: MissionContext
) -> None:
    mission = mission_context.mission
    workspace = get_writable_workspace(signing_context, mission_context)
    current_name = ids.shorten_id(mission.coordinator.agent_id)
    names = sorted(await list_coordinator_names(workspace), key=current_name.__eq__)

    def send_command(owner: Owner, values: FormValues) -> str:
        owner.replace_coordinator(mission.id, values["agent"])
        return values["agent"]

    lease = mission_labels.format_expiry(mission.coordinator.expires_at, mission_context.now)
    body = [
        make_line((mission.title, "accent")),
        make_field("now", current_name, ("  lease ", "muted"), lease),
        BLANK_LINE,
        make_line(f"From then on, {current_name}'s Commands as Coordinator are rejected."),
    ]
    fields = [FormField("agent", "Coordinator", choices=names)]
    form = WorkspaceSigningForm(
        signing_context, workspace, CommandKind.ASSIGN_COORDINATOR, send_command
    )
    if await form.show_form("Replace the Coordinator?", "replace", body, fields):
        signing_context.context.notifier.show_message(
            f"{form.result} now coordinates {mission.title}."
        )


async def cancel_mission(signing_context: SigningContext, mission_context: MissionContext) -> None:
    mission = mission_context.mission

    def send_command(owner: Owner, values: FormValues) -> None:
        owner.cancel_mission(mission.id, values["reason"])

    counts = {
        "unfinished WorkItem": sum(
            item.state in UNFINISHED_WORK_STATES for item in mission_context.view.work_items
        ),
        "live child Mission": sum(child.mission.is_live for child in mission_context.children),
    }
    affected_summary = " and ".join(
        format_count(count, noun) for noun, count in counts.items() if count
    )
    consequence = f"This also ends {affected_summary}. " if affected_summary else ""
    body = [
        make_line((mission.title, "accent"), right=(ids.shorten_id(mission.id), "muted")),
        BLANK_LINE,
        make_line((f"{consequence}It cannot be undone.", "warn")),
    ]
    form = WorkspaceSigningForm(
        signing_context,
        get_writable_workspace(signing_context, mission_context),
        CommandKind.CANCEL_MISSION,
        send_command,
    )
    if await form.show_form("Cancel this Mission?", "sign", body, [_REASON_FIELD]):
        signing_context.context.notifier.show_message(f"Cancelled: {mission.title}")


async def cancel_work_item(
    signing_context: SigningContext, mission_context: MissionContext, item: WorkItem
) -> None:
    def send_command(owner: Owner, values: FormValues) -> None:
        owner.cancel_work_item(item.id, values["reason"])

    child_warning = " Its child Mission ends too." if item.child_id else ""
    body = [
        make_line((f"{mission_context.mission.title} › {item.name}", "accent")),
        *mission_labels.format_quote(item.contract.goal),
        BLANK_LINE,
        make_line((f"It cannot be undone.{child_warning}", "warn")),
    ]
    form = WorkspaceSigningForm(
        signing_context,
        get_writable_workspace(signing_context, mission_context),
        CommandKind.CANCEL_WORK,
        send_command,
    )
    if await form.show_form("Cancel this WorkItem?", "sign", body, [_REASON_FIELD]):
        signing_context.context.notifier.show_message(f"Cancelled {item.name}.")


def get_writable_workspace(
    signing_context: SigningContext, mission_context: MissionContext
) -> Workspace:
    return require_writable_workspace(
        signing_context, mission_context.source, mission_context.mission.id
    )


async def list_coordinator_names(workspace: Workspace) -> list[str]:
    agents = await asyncio.to_thread(workspace.list_agents)
    names = [
        ids.shorten_id(agent.id)
        for agent in agents
        if agent.card.status != "revoked"
        if not ids.is_system_agent(agent.id)
    ]
    if not names:
        raise MissiondeckError(
            f"{workspace.root} has no Agent to coordinate a Mission. "
            "Run: missiondeck agent register NAME"
        )
    return names


async def _choose_pending_item(
    signing_context: SigningContext, mission_context: MissionContext, work_id: str | None
) -> WorkItem | None:
    pending_items = [
        item
        for item in mission_context.view.work_items
        if item.id in mission_context.view.awaiting_execution
    ]
    pending_items = [item for item in pending_items if item.id == work_id] or pending_items
    if len(pending_items) == 1:
        return pending_items[0]
    options = [
        (make_line(make_cell(item.name, 24), item.contract.goal), item) for item in pending_items
    ]
    return await choose_option(signing_context.context, "Approve the execution of", options)
